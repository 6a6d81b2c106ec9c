"""`gradeline regrade` and the console's Preview and Apply agree on corrected pieces."""

import json
import sqlite3

import pytest

from gradeline.outputs.directory.reader import read_results
from support.cli import parse_json_lines, run_cli
from support.console import (
    LENIENT_ON_CRACKS,
    answer_first_question,
    parse_response,
    post_correction,
)

NOVEL_PIECE = 5
EXPECTED_REASONS = ["review: the surface is unlike the training data"]


@pytest.fixture
def regrade_leniently(tmp_path):
    """Return a function that runs `gradeline regrade` on a path, under other rules."""
    rules_path = tmp_path / "simple.toml"
    rules_path.write_text(LENIENT_ON_CRACKS)
    return lambda path: parse_json_lines(
        run_cli("regrade", path, "--rules", rules_path, "--format", "jsonl").stdout
    )


@pytest.fixture
def results_directory(store, tmp_path):
    directory = tmp_path / "results"
    directory.mkdir()
    result_lines = (result.to_json() + b"\n" for result in read_results(store))
    (directory / "results.jsonl").write_bytes(b"".join(result_lines))
    return directory


def test_review_reasons_return_on_every_path_when_a_manual_grade_lapses(
    serve, results_directory, regrade_leniently
):
    client, draft = serve(results_directory), {"toml": LENIENT_ON_CRACKS}
    answer_first_question(client, 2, "live_knot")
    assert post_correction(client, NOVEL_PIECE, "grade", "A")["piece"]["status"] == "ok"

    regraded = regrade_leniently(results_directory)
    assert (regraded[-1]["status"], regraded[-1]["reasons"]) == ("review", EXPECTED_REASONS)
    preview = parse_response(client.post("api/rules/preview", json=draft))
    previewed = {row["piece_id"]: (row["status"], row["grade"]) for _, row in preview["examples"]}
    assert previewed == {"cracked": ("ok", "A"), "novel": ("review", "A")}
    assert preview["in_review"] == [1, 2]
    parse_response(client.post("api/rules/apply", json=draft))
    assert [result.to_dict() for result in read_results(results_directory)] == regraded


def test_manual_grade_holds_again_under_the_rules_it_was_given_under(serve, results_directory):
    client = serve(results_directory)
    post_correction(client, NOVEL_PIECE, "grade", "B")
    parse_response(client.post("api/rules/apply", json={"toml": LENIENT_ON_CRACKS}))
    output = run_cli("regrade", results_directory, "--rules", "simple", "--format", "jsonl").stdout
    assert (parse_json_lines(output)[-1]["status"], parse_json_lines(output)[-1]["grade"]) == (
        "ok",
        "B",
    )


def test_export_of_a_manual_grade_keeps_its_review_reasons(
    serve, store, tmp_path, regrade_leniently
):
    client = serve(store)
    post_correction(client, NOVEL_PIECE, "grade", "A")
    (tmp_path / "export.jsonl").write_text(client.get("api/export?format=jsonl").text)
    assert regrade_leniently(tmp_path / "export.jsonl")[-1]["reasons"] == EXPECTED_REASONS


def test_manual_grade_stored_without_doubts_returns_to_review(
    serve, store, tmp_path, regrade_leniently
):
    """Version 0.2.0 cleared `doubts` when it stored a manual grade."""
    post_correction(serve(store), NOVEL_PIECE, "grade", "A")
    line = json.dumps(list(read_results(store))[-1].to_dict() | {"doubts": []})
    with sqlite3.connect(store) as connection:
        connection.execute("UPDATE verdicts SET result = ? WHERE piece = ?", (line, NOVEL_PIECE))
    assert regrade_leniently(store)[-1]["reasons"] == EXPECTED_REASONS
    (tmp_path / "export.jsonl").write_text(line)
    assert regrade_leniently(tmp_path / "export.jsonl")[0]["status"] == "review"
