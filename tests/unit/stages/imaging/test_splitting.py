"""Several pieces in one image, what is not a seam, and the grain's direction."""

import cv2
import numpy as np
import pytest

from gradeline import Inspector
from gradeline_stages.imaging.splitting.seams import find_end_seams
from gradeline_stages.synthetic.wood.scenes import DARK_BELT
from support.boards import KNOT, MM_PER_PX, draw_board
from support.scenes import MARGIN_PX, draw_face, draw_pair, draw_side_by_side

WIDE_MM = (220, 600)


def darken(face, factor):
    return (face * factor).astype(np.uint8)


def draw_jointed_pair():
    """Return two flush boards with the shadow of a joint between them."""
    left = draw_face()
    left[:, -2:] = darken(left[:, -2:], 0.35)
    return draw_side_by_side(left, draw_face(KNOT, seed=1), gap_mm=0)


SCENES = {
    "apart": draw_pair,
    "close": lambda: draw_pair(gap_mm=2),
    "light belt": lambda: draw_pair(belt_bgr=(200, 120, 60)),
    "staggered": lambda: draw_pair(gap_mm=0, offset_mm=40),
    "joint": draw_jointed_pair,
    "shades": lambda: draw_side_by_side(
        draw_face(), darken(draw_face(KNOT, seed=1), 0.7), gap_mm=0
    ),
}
FLUSH_SCENES = ("close", "joint", "shades")  # a crack from end to end looks the same


@pytest.mark.parametrize("name", SCENES)
def test_each_board_gets_its_own_result(inspector, name):
    results = list(inspector.grade_all(SCENES[name]()))
    expected_status = "review" if name in FLUSH_SCENES else "ok"
    assert [(r.piece_id, r.status, r.grade) for r in results] == [
        ("array", expected_status, "A"),
        ("array#2", expected_status, "C"),
    ]
    for result in results:
        assert (result.width_mm, result.length_mm) == pytest.approx((110, 300), abs=2.5)
        assert not result.cut_sides
    (knot,) = results[1].defects
    assert (knot.x_mm, knot.y_mm) == pytest.approx((50, 120), abs=3)
    left, top, width, height = knot.bbox_px
    expected = np.array(results[1].bbox_px[:2]) + np.divide((50, 120), MM_PER_PX)
    assert (left + width / 2, top + height / 2) == pytest.approx(tuple(expected), abs=7)


def test_touching_and_separate_boards_are_numbered_from_the_left(inspector):
    touching = np.hstack([draw_face(), darken(draw_face(seed=1), 0.7)])
    image = draw_side_by_side(touching, draw_face(size_mm=(80, 200), seed=2))
    results = list(inspector.grade_all(image))
    assert [result.width_mm for result in results] == pytest.approx([110, 110, 80], abs=2)
    assert [(r.piece_number, r.piece_count) for r in results] == [(1, 3), (2, 3), (3, 3)]


def test_single_result_for_several_pieces_is_in_review(inspector):
    result = inspector.grade(draw_pair())
    assert result.status == "review"
    assert "first of 2 pieces" in result.reasons[-1]


def test_step_at_one_end_without_a_line_causes_review(inspector):
    image = draw_side_by_side(draw_face(size_mm=WIDE_MM))
    image[: MARGIN_PX + 40, : image.shape[1] // 2] = DARK_BELT
    (result,) = inspector.grade_all(image)
    assert result.status == "review"
    assert "seam at x 110 mm" in result.reasons[-1]


@pytest.mark.parametrize(
    ("length_fraction", "meander_px", "width_px", "factor"),
    [(0.75, 0, 2, 0.15), (0.97, 8, 2, 0.15), (1, 8, 2, 0.4), (1, 0, 12, 0.5), (1, 0, 24, 0.5)],
    ids=["straight crack", "long crack", "closed crack", "streak", "wide streak"],
)
def test_crack_or_streak_is_not_a_seam(inspector, length_fraction, meander_px, width_px, factor):
    face = draw_face(size_mm=WIDE_MM)
    for y in range(int(len(face) * length_fraction)):
        left = 150 + round(meander_px * np.sin(y / 90))
        face[y, left : left + width_px] = darken(face[y, left : left + width_px], factor)
    (result,) = inspector.grade_all(draw_side_by_side(face))
    assert not any("seam" in reason for reason in result.reasons)


@pytest.mark.parametrize("width_mm", [140, 220])
@pytest.mark.parametrize("length_fraction", [0.9, 1])
@pytest.mark.parametrize("opening_px", [2, 6])
def test_straight_crack_never_gives_two_ok_pieces(inspector, width_mm, length_fraction, opening_px):
    face = draw_face(size_mm=(width_mm, 600))
    face[: int(len(face) * length_fraction), 100 : 100 + opening_px] = DARK_BELT
    results = list(inspector.grade_all(draw_side_by_side(face)))
    assert [result.grade for result in results if result.status == "ok"] in ([], ["C"])


def test_halves_of_a_broken_board_are_in_review(inspector):
    face = draw_face(size_mm=WIDE_MM)
    for y in range(len(face)):
        left = 150 + round(12 * np.sin(y / 90))
        face[y, left : left + 4] = DARK_BELT
    assert {result.status for result in inspector.grade_all(draw_side_by_side(face))} == {"review"}


@pytest.mark.parametrize("cut_px", [0, 2 * MARGIN_PX], ids=["whole", "section"])
def test_pair_with_no_seam_is_in_review_for_its_width(inspector, cut_px):
    face = draw_face(size_mm=(140, 300 if cut_px else 720))
    image = draw_side_by_side(face, face[:, ::-1], gap_mm=0)
    result = inspector(image[cut_px : len(image) - cut_px])
    assert result.status == "review"
    assert "at 280 mm wide, it may be several boards" in result.reasons[-1]


@pytest.mark.parametrize(("columns", "is_seam"), [([150], True), ([70, 150, 240], False)])
def test_faint_line_on_a_short_section_is_a_seam_only_if_alone(inspector, columns, is_seam):
    face = draw_face(size_mm=(220, 150))
    for column in columns:
        face[:, column : column + 2] = darken(face[:, column : column + 2], 0.6)
    (result,) = inspector.grade_all(draw_side_by_side(face))
    assert any("seam" in reason for reason in result.reasons) == is_seam


def test_glued_panel_stays_whole_with_seams_disabled(tmp_path):
    (tmp_path / "panel.toml").write_text("[params.registration]\nseams = false")
    inspector = Inspector(tmp_path / "panel.toml", mm_per_px=MM_PER_PX)
    (result,) = inspector.grade_all(draw_jointed_pair())
    assert result.width_mm == pytest.approx(220, abs=2)


@pytest.mark.parametrize(("grain", "expected"), [("down", "across"), ("across", "down")])
def test_wrong_grain_direction_is_named_as_the_cause(grain, expected):
    inspector = Inspector(mm_per_px=MM_PER_PX, grain=grain)
    images = {"down": draw_board().image, "across": cv2.transpose(draw_board().image)}
    assert inspector.grade(images[grain]).status == "ok"
    assert f"use --grain {expected}" in " ".join(inspector.grade(images[expected]).reasons)


def test_bar_behind_a_sheet_is_not_a_seam():
    top_end = [(0, 100), (500, 100), (500, 0), (560, 0), (560, 100), (1300, 100)]
    bottom_end = [(x, 1400 - y) for x, y in reversed(top_end)]
    assert find_end_seams(np.array(top_end + bottom_end, float), []) == []
