"""Files that a released version wrote open whole, with the values that it gave."""

import contextlib
import csv
import hashlib
import io
import json
import os
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import gradeline
from gradeline.outputs.directory.reader import read_results
from gradeline_stages.classifiers.inference.classifier import PortableClassifier
from gradeline_stages.datasets.loader import read_dataset
from gradeline_stages.imaging.line_scan.calibration import Calibration, FlatFieldCorrector
from gradeline_stages.training.segmenter.weights import pack_weights, unpack_weights
from support.boards import MM_PER_PX
from support.cli import SCALE_OPTION, parse_json_lines, run_cli
from support.models import save_biased_model

RELEASED = Path(__file__).parent
JSONL = ("--format", "jsonl")
FIRST_IMAGE_MTIME_S = 1_700_000_000


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Copy the fixtures, since opening one may migrate it, and change to that directory."""
    directory = shutil.copytree(RELEASED, tmp_path / "released")
    monkeypatch.chdir(directory)
    return directory


def read_expected(name):
    return parse_json_lines((RELEASED / "expected" / name).read_text())


def assert_contains(actual, expected, path="$"):
    """Assert that `actual` equals `expected`, apart from keys that later versions added."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{path}[{index}]")
    else:
        assert actual == expected, path


def assert_same_detections(results, expected_results):
    """Compare inference results, within the rounding differences between processors."""
    for result, expected in zip(results, expected_results, strict=True):
        assert_contains(result, {k: expected[k] for k in ("status", "grade", "model", "rules")})
        for defect, expected_defect in zip(result["defects"], expected["defects"], strict=True):
            assert defect["class"] == expected_defect["class"]
            assert defect["bbox_px"] == pytest.approx(expected_defect["bbox_px"], abs=2)
            assert defect["confidence"] == pytest.approx(expected_defect["confidence"], abs=0.05)


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def test_store_has_its_verdicts_and_corrections(released):
    results = parse_json_lines(run_cli("results", "--store", "store.db", *JSONL).stdout)
    assert_contains(results, read_expected("store.jsonl"))


def test_store_drops_second_readings(released):
    line = Path("wood-results/results.jsonl").read_text().splitlines()[1]
    expected = [d for d in json.loads(line)["defects"] if not d.get("second_reading")]
    assert len(expected) < len(json.loads(line)["defects"])
    with contextlib.closing(sqlite3.connect("store.db")) as connection, connection:
        connection.execute("UPDATE verdicts SET result = ? WHERE piece = 1", (line,))
    assert (
        parse_json_lines(run_cli("results", "--store", "store.db", *JSONL).stdout)[0]["defects"]
        == expected
    )


def test_console_shows_rule_changes_and_original_verdicts_of_store(released, serve):
    client = serve(released / "store.db")
    (expected_rules,) = read_expected("store-rules.json")
    rules = client.get("api/rules").json()
    assert_contains(rules, {key: expected_rules[key] for key in ("version", "toml", "history")})
    piece = client.get("api/pieces/2").json()
    assert (piece["grade"], piece["original"]["grade"]) == ("B", "C")
    assert client.get(piece["faces"][0]["picture"]).content.startswith(b"\xff\xd8")


def test_daemon_appends_to_store(released):
    run_cli(
        "replay",
        "images",
        *SCALE_OPTION,
        "--model",
        "detector",
        "--workers",
        1,
        "--store",
        "store.db",
    )
    results = parse_json_lines(run_cli("results", "--store", "store.db", *JSONL).stdout)
    assert_contains(results[:4], read_expected("store.jsonl"))
    assert len({result["piece_id"] for result in results}) == 8


def test_wood_results_have_their_corrections(released):
    results = parse_json_lines(
        run_cli("regrade", "wood-results", "--rules", "simple", *JSONL).stdout
    )
    expected_results = read_expected("wood-results.jsonl")
    for expected in expected_results:
        expected["defects"] = [d for d in expected["defects"] if not d.get("second_reading")]
    assert_contains(results, expected_results)


def test_console_drops_second_readings_of_wood_results(released, serve):
    assert "second_reading" in Path("wood-results/results.jsonl").read_text()
    results = parse_json_lines(serve(released / "wood-results").get("api/export?format=jsonl").text)
    assert [len(result["defects"]) for result in results] == [0, 1, 1, 2]
    assert [len(result.get("corrections", [])) for result in results] == [0, 1, 0, 1]


def restore_input_index(directory):
    """Restore what git does not keep: the images' mtimes, and the digests of their paths."""
    index_path = directory / "wood-results/.inputs.jsonl"
    entries = [line.split() for line in index_path.read_text().splitlines()]
    for index, path in enumerate(sorted(directory.glob("images/*"))):
        os.utime(path, (FIRST_IMAGE_MTIME_S + index,) * 2)
        identity = ascii((str(path.parent.resolve()), path.name, None))
        entries[index][0] = hashlib.sha256(identity.encode()).hexdigest()[:24]
    index_path.write_text("".join(" ".join(entry) + "\n" for entry in entries))


def test_wood_results_resume_with_their_corrections(released):
    restore_input_index(released)
    shutil.copy("images/2-knot.jpg", "images/5-new.jpg")
    options = ("--model", "detector", "--workers", 1, "--out", "wood-results")
    assert "4 resumed" in run_cli("grade", "images", *SCALE_OPTION, *options).stderr
    pieces = read_csv("wood-results/pieces.csv")
    assert [piece["grade"] for piece in pieces] == ["A", "B", "B", "B", "C"]
    defect_classes = [defect["class"] for defect in read_csv("wood-results/defects.csv")]
    assert defect_classes == ["live_knot", "resin", "dead_knot", "resin", "dead_knot"]


def test_wood_results_keep_their_corrections_and_other_pieces_under_another_model(released):
    restore_input_index(released)
    model = save_biased_model(released / "other", sound=-1)
    options = ("--model", model, "--workers", 1, "--out", "wood-results")
    run_cli("grade", "images/2-knot.jpg", *SCALE_OPTION, *options)
    results = {result.piece_id: result for result in read_results(Path("wood-results"))}
    assert [name for name in results if results[name].model.startswith("other@")] == ["2-knot"]
    assert len(results) == 4
    assert [defect.label for defect in results["2-knot"].defects] == ["live_knot"]


def test_wood_results_keep_their_corrections_when_the_images_move(released, serve):
    restore_input_index(released)
    Path("images").rename("moved")
    run_cli(
        "grade",
        "moved",
        *SCALE_OPTION,
        "--model",
        "detector",
        "--workers",
        1,
        "--out",
        "wood-results",
    )
    pieces = read_csv("wood-results/pieces.csv")
    assert [piece["source"] for piece in pieces] == sorted(map(str, Path("moved").iterdir()))
    assert [piece["grade"] for piece in pieces] == ["A", "B", "B", "B"]
    piece = serve(released / "wood-results").get("api/pieces/2").json()
    assert (piece["source"], piece["original"]["grade"]) == ("moved/2-knot.jpg", "C")


def test_form_results_have_their_corrections_and_crops(released, serve):
    client = serve(released / "form-results")
    assert_contains(
        parse_json_lines(client.get("api/export?format=jsonl").text),
        read_expected("form-results.jsonl"),
    )
    (crop_path,) = released.glob("form-results/crops/*")
    assert client.get("api/pieces/1/picture?part=signature").content == crop_path.read_bytes()


def test_form_results_keep_their_pages_and_corrections_when_newer_models_add_a_form(released):
    pages = ("template/page-1.png", "template/page-2.png")
    run_cli("read", *pages, "--template", "template", "--workers", 1, "--out", "form-results")
    old, new = read_results(Path("form-results"))
    assert (old.model, old.fields["truck"].value) == ("characters@1d38e6f8b4f2", "AB1234")
    assert new.model.startswith("forms@")


def test_template_keeps_its_version_and_fields(released):
    pages = ("template/page-1.png", "template/page-2.png")
    (form,) = parse_json_lines(
        run_cli("read", *pages, "--template", "template", "--workers", 1, *JSONL).stdout
    )
    (expected,) = read_expected("form-results.jsonl")
    assert form["rules"] == "delivery-note@3fae92d57435"
    assert list(form["fields"]) == list(expected["fields"])


@pytest.mark.parametrize(
    "version",
    ["simple@ec2b15837e07", "en635@a3d26b688679", "en1611@08a3a410d20b", "ps1@a4d215c760a2"],
)
def test_rule_preset_keeps_its_version(version):
    inspector = gradeline.Inspector(mm_per_px=MM_PER_PX, rules=version.partition("@")[0])
    assert inspector(RELEASED / "images/1-clear.jpg").rules == version


def replay_recording():
    (recipe_directory,) = Path().glob("recording/recipes/*")
    shutil.copytree("detector", recipe_directory, dirs_exist_ok=True)
    return run_cli("replay", "recording", "--workers", 1, *JSONL)


def test_recording_replays_with_its_own_model_and_rules(released):
    process = replay_recording()
    assert_same_detections(parse_json_lines(process.stdout), read_expected("detector.jsonl"))
    assert "differ" not in process.stderr


def test_replay_reports_each_verdict_that_differs_from_the_recording(released):
    piece_path = min(released.glob("recording/2*/*.json"))
    recorded = json.loads(piece_path.read_text()) | {"grade": "B"}
    piece_path.write_text(json.dumps(recorded))
    process = replay_recording()
    (event,) = (json.loads(x) for x in process.stderr.splitlines() if "verdict_differs" in x)
    assert event["piece_id"] == recorded["piece_id"]
    assert (event["grade"], event["recorded_grade"]) == ("A", "B")
    assert process.stderr.rstrip().endswith("differ from the recording 1")
    software_version = run_cli("--version").stdout.split()[-1]
    assert {result["software_version"] for result in parse_json_lines(process.stdout)} == {
        software_version
    }


def test_calibration_corrects_illumination_and_dead_column():
    calibration = Calibration.load(RELEASED / "calibration.json")
    assert (calibration.mm_per_px, calibration.dead_columns) == ((0.7, 0.5), [7])
    response = np.linspace(0.7, 1, 160)[None, :, None] * np.ones((4, 1, 3))
    response[:, 7] = 0
    corrected = FlatFieldCorrector(calibration, 8)((4 + 220 * response).astype(np.uint8))
    assert corrected == pytest.approx(np.full(corrected.shape, 187), abs=2)


def test_map_is_a_labelled_dataset():
    labels = [sorted(image.labels) for image in read_dataset(RELEASED / "map") if image.labels]
    assert labels == [["dead_knot"], ["crack"], ["dead_knot", "resin"]]


@pytest.mark.parametrize("name", ["detector", "anomaly-model"])
def test_model_keeps_its_version_and_detections(name):
    inspector = gradeline.Inspector(mm_per_px=MM_PER_PX, model=RELEASED / name)
    results = [result.to_dict() for result in inspector.grade_all(RELEASED / "images")]
    assert_same_detections(results, read_expected(f"{name}.jsonl"))


def test_whole_image_model_keeps_its_version_and_probabilities(released):
    results = parse_json_lines(
        run_cli("classify", "images", "--model", "whole-image-model", *JSONL).stdout
    )
    for result, expected in zip(results, read_expected("whole-image-model.jsonl"), strict=True):
        assert (result["model"], result["class"]) == (expected["model"], expected["class"])
        assert result["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)
        assert result["novelty"] == pytest.approx(expected["novelty"], abs=0.05)


def test_training_loads_every_array_of_detector_weights():
    classes = json.loads((RELEASED / "detector/manifest.json").read_text())["classes"]
    weights_path = RELEASED / "detector/weights.npz"
    network = unpack_weights(weights_path.read_bytes(), classes, classes)
    loaded, expected = np.load(io.BytesIO(pack_weights(network))), np.load(weights_path)
    assert sorted(loaded) == sorted(expected)
    for key in expected:
        np.testing.assert_array_equal(loaded[key], expected[key], err_msg=key)


(CLASSIFIER_VALUES,) = read_expected("classifiers.json")


@pytest.mark.parametrize("type_name", CLASSIFIER_VALUES["probabilities"])
def test_classifier_keeps_its_probabilities_and_array_keys(type_name):
    arrays = dict(np.load(RELEASED / f"classifiers/{type_name}.npz"))
    classifier = PortableClassifier.from_arrays(arrays)
    probabilities = classifier.predict_proba(np.array(CLASSIFIER_VALUES["features"]))
    expected = np.array(CLASSIFIER_VALUES["probabilities"][type_name])
    assert probabilities == pytest.approx(expected, abs=1e-4)
    saved = classifier.to_arrays()
    assert (str(saved["kind"]), sorted(saved)) == (type_name, sorted(arrays))
