"""Stains, anomalous patches, shading and the color of a piece."""

import cv2
import numpy as np
import pytest

from gradeline_stages.core.result import Defect
from gradeline_stages.imaging.shading import estimate_shading
from gradeline_stages.synthetic.stains import STAIN_TRANSMITTANCES, draw_stain
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from gradeline_stages.wood.discoloration import convert_to_lab, merge_stains
from support.boards import KNOT, MM_PER_PX, draw_board

WIDTH_MM, LENGTH_MM, MARGIN_MM = 140, 600, 25


def draw_long_board(*defects, seed=0):
    return draw_board(*defects, size_mm=(WIDTH_MM, LENGTH_MM), seed=seed).image


def to_box_px(*box_mm):
    return tuple(round((mm + MARGIN_MM) / MM_PER_PX) for mm in box_mm)


def apply_random_shading(image, seed):
    """Dim `image` by up to 55%, along a smooth wave of random direction and phase."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(image.shape[:2]) * MM_PER_PX
    angle, phase = rng.uniform(0, 2 * np.pi, 2)
    wave = np.sin((x * np.cos(angle) + y * np.sin(angle)) / 110 + phase)
    return (image * np.exp(-0.4 * (1 + wave))[..., None]).round().astype(np.uint8)


def get_area_mm2(result, label):
    return sum(defect.area_mm2 for defect in result.defects if defect.label == label)


@pytest.mark.parametrize("stain_type", STAIN_TRANSMITTANCES)
@pytest.mark.parametrize("fraction", [0.1, 0.6, 0.85])
def test_stain_is_a_discoloration_with_its_area(inspector, stain_type, fraction):
    box_px = to_box_px(0, 0, WIDTH_MM, fraction * LENGTH_MM)
    result = inspector(draw_stain(draw_long_board(), box_px, stain_type))
    expected_mm2 = fraction * WIDTH_MM * LENGTH_MM
    assert get_area_mm2(result, "discoloration") == pytest.approx(expected_mm2, rel=0.15)
    assert result.status == "review"  # the default rules never mention the class


@pytest.mark.parametrize("bgr", [(60, 200, 90), (250, 250, 250), (170, 90, 220)])
def test_foreign_patch_is_an_anomaly_and_means_review(inspector, bgr):
    image = draw_long_board()
    left, top, right, bottom = to_box_px(30, 200, 100, 330)
    image[top:bottom, left:right] = bgr
    result = inspector(image)
    assert get_area_mm2(result, "anomaly") == pytest.approx(70 * 130, rel=0.25)
    assert result.status == "review"


@pytest.mark.parametrize("seed", range(6))
def test_shading_preserves_defects_and_grade(inspector, seed):
    image = draw_long_board(KNOT, seed=seed)
    expected, result = inspector(image), inspector(apply_random_shading(image, seed))
    assert (result.status, result.grade) == (expected.status, expected.grade)
    assert [defect.label for defect in result.defects] == ["dead_knot"]
    assert result.defects[0].across_mm == pytest.approx(expected.defects[0].across_mm, abs=2)


@pytest.mark.parametrize(("seed", "stain_type"), list(enumerate(STAIN_TRANSMITTANCES)))
def test_shading_preserves_a_stain(inspector, seed, stain_type):
    image = draw_stain(draw_long_board(seed=seed), to_box_px(30, 200, 110, 400), stain_type)
    result = inspector(apply_random_shading(image, seed))
    assert get_area_mm2(result, "discoloration") == pytest.approx(80 * 200, rel=0.2)


@pytest.mark.parametrize("stain_type", STAIN_TRANSMITTANCES)
def test_stain_is_found_by_a_mono_camera(inspector, stain_type):
    image = draw_stain(draw_long_board(), to_box_px(30, 200, 110, 400), stain_type)
    result = inspector(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
    assert get_area_mm2(result, "discoloration") == pytest.approx(80 * 200, rel=0.2)


def test_face_that_is_stained_all_over_is_in_review(inspector):
    result = inspector((draw_long_board() * (0.88, 0.7, 0.6)).astype(np.uint8))
    assert "colour or brightness" in " ".join(result.doubts)


def test_steeper_tone_curve_is_not_novel(inspector):
    image = (180 * (draw_long_board() / 180) ** 1.8).clip(0, 255).astype(np.uint8)
    assert inspector(image).doubts == []


@pytest.mark.parametrize(("side_mm", "expected"), [(20, "discoloration"), (50, "blue_stain")])
def test_detected_blue_stain_in_a_patch_is_counted_once(side_mm, expected):
    outline_mm = [(20, 20), (80, 20), (80, 80), (20, 80)]
    patch = Defect("discoloration", 1, (0, 0, 1, 1), 50, 50, 60, 60, 3600, outline_mm=outline_mm)
    inside, outside = (
        Defect("blue_stain", 0.9, (0, 0, 1, 1), 50, y_mm, side_mm, side_mm, side_mm**2)
        for y_mm in (50, 200)
    )
    merged = merge_stains([inside, outside], [patch], threshold=0.5)
    assert [(defect.label, defect.area_mm2) for defect in merged] == [
        ("blue_stain", side_mm**2),
        (expected, 3600),
    ]


def test_mild_shading_is_left_on_the_canvas():
    face = draw_board(size_mm=(140, 200), margin_mm=0).image
    wood_bgr = np.median(face, (0, 1))
    mild, strong = (
        (face * np.exp(np.linspace(0, -spread, len(face)))[:, None, None]).astype(np.uint8)
        for spread in (0.3, 0.8)
    )
    assert estimate_shading(mild, face.shape[1], wood_bgr) is None
    assert np.ptp(estimate_shading(strong, face.shape[1], wood_bgr)) == pytest.approx(0.75, abs=0.2)


def test_color_is_that_of_the_wood_without_the_belt(inspector):
    image = draw_long_board()
    left, top, right, bottom = to_box_px(0, 0, WIDTH_MM, LENGTH_MM)
    expected = convert_to_lab(np.median(image[top:bottom, left:right], (0, 1)))
    assert inspector(image).color_lab == pytest.approx(expected, abs=1.5)


def test_lab_matches_the_published_value_of_srgb_red():
    assert convert_to_lab((0, 0, 255)) == pytest.approx((53.2, 80.1, 67.2), abs=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_knot_does_not_make_a_small_piece_novel(inspector, seed):
    knot = SyntheticDefect("dead_knot", 28, 28, 14, 14)
    result = inspector(draw_board(knot, size_mm=(56, 56), seed=seed).image)
    assert not any("texture" in doubt for doubt in result.doubts)
