"""Corrections follow their input files to another directory."""

from gradeline_stages.synthetic.forms.scanning import write_scans
from support.cli import parse_json_lines, run_cli
from support.console import find_piece_ids, post_correction


def test_corrected_form_is_resumed_after_its_directory_is_renamed(serve, tmp_path):
    write_scans(tmp_path, count=1, seed=0)
    options = ("--template", "template", "--workers", 1, "--format", "jsonl", "--out", "out")
    run_cli("read", "scans", *options, cwd=tmp_path)
    post_correction(serve(tmp_path / "out"), 1, "field", "AB1234", "truck")
    (tmp_path / "scans").rename(tmp_path / "archive")

    resumed = run_cli("read", "archive", *options, cwd=tmp_path)
    assert "2 resumed" in resumed.stderr
    (form,) = parse_json_lines(resumed.stdout)
    assert form["fields"]["truck"]["value"] == "AB1234"
    assert {part["source"] for part in (form, *form["pages"])} == {"archive/note-001.pdf"}
    assert find_piece_ids(serve(tmp_path / "out")) == [1]
