"""Drawn, moved and resized boxes, and corrections that outlive another model."""

import io
import json
import re
import zipfile

import pytest

from gradeline.jobs.corrections import apply_corrections
from gradeline.jobs.loader import load_job
from gradeline.outputs.directory.reader import read_results
from gradeline.outputs.directory.writer import ResultsDirectory
from gradeline.review.boxes import DrawnBox, create_box_correction
from gradeline.runtime.executor import InlineExecutor
from gradeline.sources.files import find_images
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Correction
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from support.boards import KNOT, MM_PER_PX, draw_board, save_image
from support.browser import expect, wait_until_answerable
from support.console import SIMPLE, parse_response, post_correction
from support.models import grade_into_store, save_biased_model

MARGIN_MM = 25  # of belt, around a simulated board
CLEAR, KNOTTY = 1, 2


@pytest.fixture
def boards_store(tmp_path, inspector):
    images = {"clear": draw_board().image, "knotty": draw_board(KNOT).image}
    return grade_into_store(tmp_path / "line.db", images, audit_fraction=1)


def get_piece(client, number):
    return parse_response(client.get(f"api/pieces/{number}"))


def list_defects(piece):
    return [r for face in piece["faces"] for r in face["regions"] if r["counts_as"] != "sound"]


def post_box(client, number, label, box, subject="", **options):
    """Correct the piece at its current revision, and return the response's piece or error."""
    revision = get_piece(client, number)["revision"]
    case = post_correction(
        client, number, "region", label, subject, **{"box": box, "revision": revision} | options
    )
    return case.get("piece", case)


def test_a_drawn_defect_regrades_the_piece_and_enters_the_training_set(serve, boards_store):
    client = serve(boards_store)
    piece = post_box(client, CLEAR, "dead_knot", [MARGIN_MM + 40, MARGIN_MM + 90, 20, 20])
    assert (piece["grade"], piece["sorter_grade"], piece["original"]["grade"]) == ("C", "A", "A")
    (defect,) = next(read_results(boards_store)).defects
    assert (defect.x_mm, defect.y_mm, defect.across_mm) == pytest.approx((50, 100, 20), abs=1)
    archive = zipfile.ZipFile(io.BytesIO(client.get("api/training-set.zip").content))
    (annotation,) = json.loads(archive.read("training-set/coco.json"))["annotations"]
    expected = [value / MM_PER_PX for value in (65, 115, 20, 20)]
    assert annotation["bbox"] == pytest.approx(expected, abs=0.1) and annotation["corrected_by"]
    withdrawn = post_correction(client, CLEAR, "region", None, list_defects(piece)[0]["subject"])
    assert (withdrawn["piece"]["grade"], withdrawn["piece"]["faces"][0]["regions"]) == ("A", [])


def test_a_resized_box_outlives_a_new_class_and_is_undone_alone(serve, boards_store):
    client = serve(boards_store)
    (knot,) = list_defects(get_piece(client, KNOTTY))
    subject, small_box = knot["subject"], [*knot["box"][:2], 10, 10]
    assert post_box(client, KNOTTY, "dead_knot", small_box, subject)["grade"] == "B"
    post_correction(client, KNOTTY, "region", "live_knot", subject)
    piece = post_box(client, KNOTTY, "live_knot", [*knot["box"][:2], 45, 45], subject)
    at = piece["corrections"][-1]["at"]
    piece = post_correction(client, KNOTTY, "region", None, subject, undoes=at)["piece"]
    (region,) = list_defects(piece)
    assert (region["subject"], region["counts_as"]) == (subject, "live_knot")
    assert region["box"] == pytest.approx(small_box, abs=0.1)


def test_a_box_drawn_over_a_detection_replaces_it(serve, boards_store):
    client = serve(boards_store)
    (knot,) = list_defects(get_piece(client, KNOTTY))
    piece = post_box(client, KNOTTY, "live_knot", knot["box"])
    assert [region["counts_as"] for region in list_defects(piece)] == ["live_knot"]


def test_an_invalid_or_stale_box_is_refused(serve, boards_store):
    client, box = serve(boards_store), [60, 90, 20, 20]
    for label, invalid_box, options, expected_message in [
        ("crack", [0, 0, 10, 10], {}, "outside the piece"),
        ("crack", [60, 90, -5, 20], {}, "greater than"),
        ("sound", box, {}, "a defect's class"),
        ("crak", box, {}, "did you mean 'crack'"),
        ("crack", box, {"revision": None}, "needs the piece's revision"),
    ]:
        error = post_box(client, CLEAR, label, invalid_box, status=422, **options)
        assert expected_message in error["detail"]
    revision = get_piece(client, CLEAR)["revision"]
    post_box(client, CLEAR, "resin", box, by="Day shift")
    error = post_box(client, CLEAR, "crack", box, revision=revision, status=409)
    assert "Day shift set" in error["detail"] and len(get_piece(client, CLEAR)["corrections"]) == 1


def test_a_box_belongs_to_its_own_face(inspector):
    original = inspector.grade_faces({"top": draw_board(KNOT).image, "bottom": draw_board().image})
    box = DrawnBox(tuple(MM_PER_PX * value for value in original.defects[0].bbox_px), "bottom")
    correction = Correction("anna", "", "region", "", "sound", "resin")
    corrections = [create_box_correction(correction, original, box)]
    result = apply_corrections(original, corrections, SIMPLE)
    expected = [("dead_knot", "top"), ("resin", "bottom")]
    assert [(defect.label, defect.face) for defect in result.defects] == expected
    assert apply_corrections(result, corrections, SIMPLE) == result  # as from an export
    with pytest.raises(UsageError, match="no face 'left'"):
        create_box_correction(correction, original, box._replace(face="left"))


def grade_directory(input_directory, output_directory, model=None):
    """Grade as `grade --out` does, in this process, and return the corrected results by id."""
    job = load_job(model=model, mm_per_px=MM_PER_PX)
    executor, directory = InlineExecutor(job), ResultsDirectory(output_directory, job)
    for file in find_images([input_directory], job.accepts_pdf):
        result = job.finalize_result(executor.run(job.create_piece(file)).result)
        directory.add([file], directory.describe_inputs([file]), result, {})
    directory.close()
    return {result.piece_id: result for result in read_results(output_directory)}


def list_labels(result):
    return sorted(defect.label for defect in result.defects)


def test_corrections_outlive_other_models_but_not_another_image(serve, tmp_path, inspector):
    inputs, out = tmp_path / "in", tmp_path / "out"
    second_knot = SyntheticDefect("dead_knot", 95, 220, 20, 20)
    for name in "abc":
        save_image(inputs / f"{name}.png", draw_board(KNOT, second_knot).image)
    grade_directory(inputs, out)
    resinous = save_biased_model(tmp_path / "resinous", resin=30)
    with pytest.raises(UsageError, match="choose another directory"):  # nothing is corrected yet
        grade_directory(inputs, out, resinous)
    client = serve(out)
    first, second = sorted(list_defects(get_piece(client, 1)), key=lambda r: r["box"])
    post_correction(client, 1, "region", "sound", first["subject"])
    post_correction(client, 1, "region", "live_knot", second["subject"])
    post_box(client, 1, "crack", [130, 40, 2, 30])
    post_correction(client, 3, "region", "sound", first["subject"])
    save_image(inputs / "c.png", draw_board(KNOT, second_knot, seed=1).image)

    results = grade_directory(inputs, out, resinous)
    assert list_labels(results["b"]).count("resin") >= 2 and not results["c"].corrections
    assert results["a"].model.startswith("resinous@")
    corrected = [d.label for d in results["a"].defects if d.subject]
    assert sorted(corrected) == ["crack", "live_knot"]
    assert list_labels(results["a"]).count("resin") == list_labels(results["b"]).count("resin") - 2

    client = serve(out)
    (row,) = parse_response(client.get("api/pieces", params={"search": "a"}))["pieces"]
    post_correction(client, row["number"], "region", "missing_knot", second["subject"])
    assert list_labels(grade_directory(inputs, out)["a"]) == ["crack", "missing_knot"]
    client = serve(out)
    assert sorted(r["counts_as"] for r in list_defects(get_piece(client, 1))) == [
        "crack",
        "missing_knot",
    ]


def to_screen(page, x_mm, y_mm):
    """Return the screen position of a point of the image, in mm from its corner."""
    return page.locator(".stage image").evaluate(
        """(image, [x, y]) => {
            const point = new DOMPoint(x, y).matrixTransform(image.getScreenCTM());
            return [point.x, point.y];
        }""",
        [x_mm, y_mm],
    )


def drag_mouse(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def drag_finger(page, start, end):
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    middle = [(a + b) / 2 for a, b in zip(start, end, strict=True)]
    for event_type, points in [
        ("touchStart", [start]),
        ("touchMove", [middle]),
        ("touchMove", [end]),
        ("touchEnd", []),
    ]:
        touch_points = [{"x": x, "y": y} for x, y in points]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("drag", [drag_mouse, drag_finger])
def test_a_defect_is_drawn_moved_and_resized(open_page, serve, boards_store, drag):
    client = serve(boards_store)
    page = open_page(f"piece?n={CLEAR}", client)
    tools = page.locator(".box-tools")
    page.get_by_role("button", name="Draw a defect").click()
    drag(page, to_screen(page, 60, 100), to_screen(page, 70, 112))
    expect(tools.get_by_role("button", name="Save")).to_be_disabled()
    select = page.get_by_label("Class of the box")
    select.focus()
    select.dispatch_event("pointerdown")
    select.select_option("dead_knot")
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Why grade B")).to_be_visible()
    assert list_defects(get_piece(client, CLEAR))[0]["box"] == pytest.approx(
        [60, 103, 10, 12], abs=1
    )

    page.get_by_role("button", name="Move or resize").click()
    drag(page, to_screen(page, 65, 109), to_screen(page, 75, 111))
    # The piece is shown on its side, so this handle is at its greatest y and its smallest x.
    x, y = get_center(page.locator(".box-handle").last)
    (x0, y0), (x1, y1) = to_screen(page, 70, 117), to_screen(page, 62, 127)
    drag(page, (x, y), (x + x1 - x0, y + y1 - y0))
    post_correction(client, CLEAR, "grade", None, by="Day shift")
    tools.get_by_role("button", name="Save").click()
    expect(tools).to_contain_text("Not saved: clear has changed since it was shown: Day shift")
    tools.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", name="Why grade C")).to_be_visible()
    (region,) = list_defects(get_piece(client, CLEAR))
    assert region["box"] == pytest.approx([62, 105, 18, 22], abs=1)


def test_an_audit_hides_the_verdict_and_is_measured(open_page, serve, boards_store):
    client = serve(boards_store)
    page = open_page("trends", client)
    page.get_by_role("link", name="Audit pieces (2)").click()
    expect(page.locator(".question")).to_contain_text("Audit")
    expect(page.locator(".heading .grade")).to_have_count(0)
    expect(page.locator("aside li")).to_contain_text(["knot, "])
    wait_until_answerable(page)
    page.keyboard.press("Enter")  # there is no default
    page.keyboard.press("3")
    expect(page.locator(".heading")).to_contain_text("clear")
    page.keyboard.press("d")
    expect(page.locator(".box-tools")).to_contain_text("Drag across the defect")
    expect(page.locator(".view .grade, .view .reasons")).to_have_count(0)
    page.get_by_role("button", name="Back").click()
    expect(page.locator(".question")).to_contain_text("Audit")
    wait_until_answerable(page)
    page.keyboard.press("2")
    expect(page.get_by_text("Nothing is in doubt")).to_be_visible()
    page.get_by_role("link", name="Trends").click()
    expect(page.locator(".audit b")).to_have_text(["50%", "1 to 99%", "1", "2 of 2"])
    expect(page.locator(".chart").nth(2).get_by_role("img").last).to_have_attribute(
        "title", re.compile("A 0%, B 50%, C 50%")
    )
    assert [(r.grade, r.sorter_grade) for r in read_results(boards_store)] == [
        ("B", "A"),
        ("C", "C"),
    ]
