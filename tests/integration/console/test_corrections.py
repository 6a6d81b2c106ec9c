import io
import json
import shutil
import sqlite3
import zipfile

import pytest

from gradeline.outputs.directory.reader import read_results
from gradeline.store.schema import open_for_editing
from gradeline.store.writer import StoreWriter
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.result import Result
from gradeline_stages.datasets.loader import read_dataset
from support.boards import KNOT, draw_board, save_image
from support.cli import SCALE_OPTION, parse_json_lines, run_cli
from support.console import (
    KNOT_PX,
    LENIENT_ON_CRACKS,
    answer_first_question,
    create_store,
    find_piece_ids,
    parse_csv_rows,
    parse_response,
    post_correction,
)
from support.polling import wait_until


def test_review_asks_what_decides_the_grade(serve, store):
    client = serve(store)
    cases, params = [], {}
    while (case := parse_response(client.get("api/review", params=params)))["piece"]:
        params = {"after": case["piece"]["number"]}
        cases.append((params["after"], [question["kind"] for question in case["questions"]]))
    assert cases == [(5, ["grade"]), (4, ["region", "grade"]), (2, ["region", "grade"])]
    choices = parse_response(client.get("api/review/2"))["questions"][0]["choices"]
    assert [(choice["value"], choice["grade"]) for choice in choices] == [
        ("dead_knot", "C"),
        ("live_knot", "B"),
        ("sound", "A"),
    ]


def test_a_correction_regrades_and_shows_in_every_export(serve, store):
    client = serve(store)
    piece = answer_first_question(client, 2, "live_knot", by="Shift lead")
    assert (piece["status"], piece["grade"], piece["sorter_grade"]) == ("ok", "B", "reinspect")
    assert (piece["original"]["status"], piece["original"]["grade"]) == ("review", "C")
    (correction,) = piece["corrections"]
    assert (correction["by"], correction["was"], correction["now"]) == (
        "Shift lead",
        "dead_knot",
        "live_knot",
    )
    assert correction["at"] > piece["graded_at"]
    assert find_piece_ids(client, status="ok", grade="b", **{"class": "Live knot"}) == [2]
    assert find_piece_ids(client, **{"class": "dead_knot"}) == []
    exported = client.get("api/export").text
    assert parse_csv_rows(exported) == parse_csv_rows(
        run_cli("results", "--store", store, "--format", "csv").stdout
    )
    assert (
        parse_csv_rows(exported)[1]["grade"] == "B"
        and "Shift lead" in parse_csv_rows(exported)[1]["corrections"]
    )
    assert parse_csv_rows(client.get("api/export?format=defects").text)[0]["class"] == "live_knot"
    regraded = parse_json_lines(
        run_cli("regrade", store, "--rules", "en1611", "--format", "jsonl").stdout
    )[1]
    assert (regraded["defects"][0]["class"], regraded["corrections"]) == ("live_knot", [correction])
    shifts = parse_csv_rows(client.get("api/shifts.csv").text)
    totals = [sum(int(row[key]) for row in shifts) for key in ("pieces", "review", "ok B")]
    assert totals == [5, 2, 2]


def test_withdrawing_a_correction_restores_the_verdict_and_keeps_the_history(serve, store):
    client, original = serve(store), list(read_results(store))[3]
    totals = client.get("api/shifts").json()
    piece = answer_first_question(client, 4, "sound")
    assert (piece["grade"], piece["defects"]) == ("A", 0)
    post_correction(client, 4, "region", None, piece["corrections"][0]["subject"])
    restored = list(read_results(store))[3].to_dict()
    assert [correction["now"] for correction in restored.pop("corrections")] == ["sound", None]
    assert restored == original.to_dict()
    assert client.get("api/shifts").json() == totals


def test_a_manual_grade_resolves_a_review(serve, store):
    piece = answer_first_question(serve(store), 5, "B")
    assert (piece["status"], piece["grade"]) == ("ok", "B")
    assert piece["reasons"] == ["graded B by operator"]


@pytest.mark.parametrize(
    ("number", "kind", "subject", "value", "status", "expected_message"),
    [
        (2, "region", "19 x 21 mm at x 50, y 100", "live knott", 422, "did you mean 'live_knot'"),
        (2, "region", "19 x 21 mm at x 50, y 100", "", 422, "not a choice"),
        (2, "region", "elsewhere", "crack", 422, "has no region"),
        (2, "field", "total", "1", 422, "has no field"),
        (2, "grade", "", "Z", 422, "not a choice"),
        (99, "grade", "", "A", 404, "no piece"),
        (10**30, "grade", "", "A", 422, "number"),
    ],
)
def test_a_wrong_correction_changes_nothing(
    serve, store, number, kind, subject, value, status, expected_message
):
    assert (
        expected_message
        in post_correction(serve(store), number, kind, value, subject, status)["detail"]
    )
    assert not any(result.corrections for result in read_results(store))


def test_corrections_are_a_data_set_even_after_images_are_pruned(serve, store, tmp_path):
    client = serve(store)
    assert "corrected yet" in parse_response(client.get("api/training-set.zip"), 422)["detail"]
    answer_first_question(client, 2, "live_knot")
    answer_first_question(client, 4, "sound")
    answer_first_question(client, 5, "C")  # overruled, so some defect on it is not marked
    with open_for_editing(store) as connection:
        StoreWriter(connection).prune_thumbnails(older_than=1e18, max_bytes=0, max_rows=99)
    (tmp_path / "set.zip").write_bytes(client.get("api/training-set.zip").content)
    knotty, clear = read_dataset(tmp_path / "set.zip")
    x, y, width, height = KNOT_PX
    assert (knotty.labels, knotty.boxes.tolist()) == (
        ["live_knot"],
        [[x, y, x + width, y + height]],
    )
    assert clear.labels == []


def test_a_forms_fields_are_corrected_one_by_one(serve, form_store):
    client = serve(form_store)
    assert "rules" not in parse_response(client.get("api/about"))["views"]
    assert parse_csv_rows(client.get("api/export").text)[0]["total"] == ""
    assert "99" in post_correction(client, 1, "field", "711", "total")["warning"]
    assert post_correction(client, 1, "field", " 11 ", "total")["warning"] is None
    assert "type over" in post_correction(client, 1, "field", "<b>?</b>", "note", 422)["detail"]
    assert answer_first_question(client, 1, "=cmd()")["status"] == "ok"
    (row,) = parse_csv_rows(client.get("api/export").text)
    assert (row["status"], row["total"], row["note"]) == ("ok", "11", "'=cmd()")
    archive = zipfile.ZipFile(io.BytesIO(client.get("api/training-set.zip").content))
    labelled = parse_csv_rows(archive.read("training-set/fields.csv").decode())
    assert [(row["field"], row["value"]) for row in labelled] == [
        ("total", "11"),
        ("note", "'=cmd()"),
    ]
    assert archive.read(f"training-set/{labelled[0]['file']}").startswith(b"\xff\xd8")


@pytest.mark.parametrize(
    ("name", "typed_text", "expected_value", "expected_warning"),
    [
        ("species", " Oak", "oak", None),
        ("species", "oak, pine", "pine,oak", "not among spruce, pine"),
        ("treatment", "Wrapped, dried", "dried,wrapped", None),
        ("damaged", "no", "no", "not among yes"),
        ("truck", "er6494", "ER6494", None),
        ("ticket", "td-1", "td-1", None),
        ("rejects", "1o", "1O", "holds a letter"),
        ("total", "30", "30", None),
        ("total", "40", "40", "= total is out by 10"),
        ("rejects", "5", "5", None),  # the total is still in review
    ],
)
def test_a_typed_value_is_normalized_and_validated(
    serve, blank_note, tmp_path, name, typed_text, expected_value, expected_warning
):
    fields = {field.name: FieldReading("10", 1, "ok") for field in blank_note.fields}
    fields |= {"total": FieldReading("", 0, "review"), "species": FieldReading("oak", 0, "review")}
    form = Result(source="a", piece_id="a", template="note", rules="note@1", fields=fields)
    rules = json.dumps({"templates": {"note": blank_note.to_toml()}})
    client = serve(create_store(tmp_path / "forms.db", [form], [], rules))
    choices = parse_response(client.get("api/review"))["questions"][0]["choices"]
    assert [choice["value"] for choice in choices] == ["oak", "spruce", "pine", "birch", "beech"]
    warning = post_correction(client, 1, "field", typed_text, name)["warning"]
    assert expected_warning in warning if expected_warning else warning is None
    assert parse_csv_rows(client.get("api/export").text)[0][name] == expected_value


def test_a_batch_keeps_corrections_across_a_resumed_run(serve, tmp_path, inspector):
    image, out = save_image(tmp_path / "in/1.png", draw_board(KNOT).image), tmp_path / "out"
    grade = (
        "grade",
        tmp_path / "in",
        *SCALE_OPTION,
        "--out",
        out,
        "--workers",
        1,
        "--format",
        "jsonl",
    )
    run_cli(*grade)
    record = (out / "results.jsonl").read_bytes()
    client = serve(out)
    (face,) = parse_response(client.get("api/pieces/1"))["faces"]
    assert face["is_marked"] and client.get(face["picture"]).content.startswith(b"\xff\xd8")
    assert (
        post_correction(client, 1, "region", "crack", face["regions"][0]["subject"])["piece"][
            "grade"
        ]
        == "B"
    )
    wait_until(lambda: "-> crack" in (out / "pieces.csv").read_text())
    assert (out / "results.jsonl").read_bytes() == record

    shutil.copy(image, image.with_stem("2"))
    resumed = parse_json_lines(
        run_cli(*grade, "--min-confidence", 1).stdout
    )  # which rewrites every line
    assert not (out / "results.jsonl").read_bytes().startswith(record)
    assert [result["grade"] for result in resumed] == ["B", "C"]
    client = serve(out)
    assert parse_response(client.get("api/pieces/1"))["faces"][0]["is_marked"]
    assert find_piece_ids(client, piece="1") == [1]
    parse_response(client.post("api/rules/apply", json={"toml": LENIENT_ON_CRACKS}))
    assert [result.grade for result in read_results(out)] == ["A", "C"]
    wait_until(lambda: "22 mm" in (out / "report.html").read_text())
    parse_response(client.post("api/rules/roll-back", json={}))
    assert [result.grade for result in read_results(out)] == ["B", "C"]

    image.write_bytes(b"another file now")
    (face,) = parse_response(serve(out).get("api/pieces/1"))["faces"]
    assert face["picture"] and not face["is_marked"]  # its overlay


def test_a_piece_that_returns_to_its_directory_keeps_its_corrections(serve, store, tmp_path):
    knotty, record = list(read_results(store))[1], tmp_path / "results.jsonl"
    record.write_bytes(line := knotty.to_json())
    answer_first_question(serve(tmp_path), 1, "live_knot")
    knotty.fail("its file could not be read")
    record.write_bytes(knotty.to_json())
    assert find_piece_ids(serve(tmp_path)) == [2]
    record.write_text(json.dumps(json.loads(line) | {"a_later_key": 1}))
    assert [result.grade for result in read_results(tmp_path)] == ["B"]
    piece = parse_response(serve(tmp_path).get("api/pieces/1"))
    assert (piece["grade"], piece["original"]["grade"], len(piece["corrections"])) == ("B", "C", 1)


def test_a_crop_outside_the_directory_is_not_served(serve, form_store, tmp_path):
    (line,) = sqlite3.connect(form_store).execute("SELECT result FROM verdicts").fetchone()
    form = json.loads(line)
    form["fields"]["total"]["crop"], form["fields"]["note"]["crop"] = "../secret", "own.jpg"
    (out := tmp_path / "out").mkdir()
    for name, text in {
        "results.jsonl": json.dumps(form),
        "../secret": "no",
        "own.jpg": "yes",
    }.items():
        (out / name).write_text(text)
    client = serve(out)
    assert client.get("api/pieces/1/picture?part=note").text == "yes"
    assert client.get("api/pieces/1/picture?part=total").status_code == 404


@pytest.mark.parametrize(("grades", "expected_status"), [("CC", 422), ("ACA", 204)])
def test_a_piece_is_trained_on_only_if_its_last_grade_agrees_with_its_regions(
    serve, store, grades, expected_status
):
    client = serve(store)
    for grade in grades:
        post_correction(client, 5, "grade", grade)
    assert client.get("api/training-set").status_code == expected_status


def test_an_input_that_is_replaced_by_one_of_its_size_is_not_trained_on(serve, tmp_path, inspector):
    path, out = save_image(tmp_path / "in/1.bmp", draw_board(KNOT).image), tmp_path / "out"
    run_cli("grade", path, *SCALE_OPTION, "--out", out, "--workers", 1)
    client = serve(out)
    (face,) = parse_response(client.get("api/pieces/1"))["faces"]
    post_correction(client, 1, "region", "crack", face["regions"][0]["subject"])
    assert client.get("api/training-set").status_code == 204
    save_image(path, draw_board(KNOT).image[::-1])
    assert client.get("api/training-set").status_code == 422
    assert not parse_response(client.get("api/pieces/1"))["faces"][0]["is_marked"]

    table = out / "pieces.csv"
    table.write_text("")  # as after a power failure
    serve(out)
    assert "-> crack" in table.read_text()
