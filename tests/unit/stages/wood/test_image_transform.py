import cv2
import pytest

from gradeline.jobs.loader import load_job
from gradeline.runtime.executor import InlineExecutor
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.piece import Piece
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from gradeline_stages.wood.image_transform import measure_box
from support.boards import MM_PER_PX, draw_board

pytestmark = pytest.mark.slow
DEFECTS = [
    SyntheticDefect("dead_knot", 35, 450, 14, 26),
    SyntheticDefect("live_knot", 90, 90, 22, 20),
]


def grade_image(image, grain=None, mm_per_px=MM_PER_PX):
    job = load_job(mm_per_px=mm_per_px, grain=grain)
    return InlineExecutor(job).run(Piece(job.create_result("a.png", "a"), image=image))


def assert_detections_are_measured_back(result):
    assert len(result.defects) >= len(DEFECTS)
    for defect in result.defects:
        measured = measure_box(result, defect.bbox_px, defect.label)
        for name in ("x_mm", "y_mm", "across_mm", "along_mm"):
            assert getattr(measured, name) == pytest.approx(getattr(defect, name), abs=1), name


@pytest.mark.parametrize("options", [{}, {"skew_deg": 12}, {"skew_deg": -1}, {"crook_mm": 14}])
def test_the_box_of_a_detection_gives_its_position_and_size(inspector, options):
    result = grade_image(draw_board(*DEFECTS, size_mm=(140, 900), **options).image).result
    assert bool(result.image_transform.bend_px) == ("crook_mm" in options)
    assert_detections_are_measured_back(result)


def test_a_box_is_measured_with_the_grain_across_and_oblong_pixels(inspector):
    image = cv2.transpose(draw_board(*DEFECTS, size_mm=(140, 600), skew_deg=4).image)
    image = cv2.resize(image, None, fx=1, fy=2)
    piece = grade_image(image, "across", (MM_PER_PX, MM_PER_PX / 2))
    assert_detections_are_measured_back(piece.result)


def test_a_box_is_measured_on_each_piece_of_one_image(inspector):
    board = draw_board(*DEFECTS, size_mm=(140, 600)).image
    pieces = grade_image(cv2.hconcat([board, board])).with_siblings
    assert len(pieces) == 2
    for piece in pieces:
        assert_detections_are_measured_back(piece.result)


def test_a_box_is_clipped_to_the_piece_and_refused_beside_it(inspector):
    result = grade_image(draw_board().image).result
    assert measure_box(result, (0, 100, 1000, 20), "crack").across_mm == result.width_mm
    with pytest.raises(UsageError, match="outside the piece"):
        measure_box(result, (0, 100, 20, 20), "crack")
