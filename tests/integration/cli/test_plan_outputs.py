"""A batch's plans and lots in its overlays, its tables and the console."""

import cv2
import numpy as np
import pytest

from gradeline.jobs.loader import load_job
from gradeline.sources.files import find_images
from gradeline.web.context_factory import create_context
from gradeline.web.routes.history import get_piece
from gradeline.workflows.batch import BatchRun
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.plan import Plan, Section
from gradeline_stages.core.result import Result
from gradeline_stages.wood.plan_shapes import list_plan_shapes
from gradeline_stages.wood.rendering.plan import COLORS
from support.boards import KNOT, MM_PER_PX, draw_board
from support.console import parse_csv_rows

CUTTING_LIST = """
cross_cut = { kerf = 4, end_trim = 5, clearance = 5 }
product = [{ name = "short", grade = "A", length = 90, price = 2 }]
"""


def test_a_resumed_run_redraws_the_plan_and_keeps_the_lot(inspector, tmp_path):
    image = draw_board(KNOT).image
    cv2.imwrite(str(tmp_path / "board.png"), image)
    (tmp_path / "order.toml").write_text(CUTTING_LIST)
    output_directory = tmp_path / "out"

    def run_batch(cutting_list, lot):
        job = load_job(mm_per_px=MM_PER_PX, workers=1, cutting_list=cutting_list)
        files = find_images([tmp_path / "board.png"], job.accepts_pdf)
        with BatchRun(job, files, output_directory, lot=lot) as batch:
            ((result,),) = batch
        (path,) = (output_directory / "overlays").iterdir()
        overlay = cv2.imread(str(path)).astype(int)
        is_outline = np.abs(overlay - COLORS["ok"]).sum(axis=2) < 70
        return result, np.nonzero(is_outline)[0] * len(image) / len(overlay) * MM_PER_PX

    result, outline_rows_mm = run_batch(str(tmp_path / "order.toml"), Lot("N-1"))
    margin_mm = (len(image) * MM_PER_PX - result.length_mm) / 2
    sections = result.plan.sections
    expected = pytest.approx(
        [sections[0].from_mm + margin_mm, sections[-1].to_mm + margin_mm], abs=3
    )
    assert [outline_rows_mm.min(), outline_rows_mm.max()] == expected
    (face,) = get_piece(create_context([output_directory], None, None), 1).faces
    shape_rows_mm = [y for shape in face.plan_shapes for _, y in shape.outline]
    assert [min(shape_rows_mm), max(shape_rows_mm)] == expected

    result, outline_rows_mm = run_batch(None, Lot("N-2"))
    assert not len(outline_rows_mm)
    assert get_piece(create_context([output_directory], None, None), 1).plan is None
    assert parse_csv_rows((output_directory / "pieces.csv").read_text())[0]["lot"] == "N-1"


def test_a_strip_lies_on_the_other_side_of_a_mirrored_face():
    verdict = {"value": 1, "probability": 1, "grade": "A", "status": "ok", "reasons": []}
    strip = Section(from_mm=0, to_mm=30, product="p", product_number=1, **verdict)
    totals = {"value": 1, "uncut_value": 0, "yield_fraction": 1}
    plan = Plan(cutting_list="", axis="across", sections=[strip], mirrored_faces=["b"], **totals)
    faces = (Result(source="", piece_id="", width_mm=100, length_mm=900, face=n) for n in "ab")
    columns = [set(list_plan_shapes(plan, face)[0].points_mm[:, 0]) for face in faces]
    assert columns == [{0, 30}, {70, 100}]
