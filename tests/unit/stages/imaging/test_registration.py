import cv2
import numpy as np
import pytest

from gradeline import Inspector
from gradeline_stages.synthetic.wood.scenes import draw_belt
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from support.boards import KNOT, MM_PER_PX, draw_board

pytestmark = pytest.mark.slow  # each case runs the whole wood pipeline

BELTS = {
    "dark": (24, 24, 20),
    "white": (240, 240, 240),
    "grey": (95, 95, 95),
    "blue": (170, 90, 30),
}
belts = pytest.mark.parametrize("belt", BELTS.values(), ids=BELTS)


def to_gray(image):
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def assert_is_the_knot(result):
    (knot,) = result.defects
    assert knot.label == KNOT.label
    assert (knot.x_mm, knot.y_mm) == pytest.approx((KNOT.x, KNOT.y), abs=2)
    assert (knot.across_mm, knot.along_mm) == pytest.approx((KNOT.across, KNOT.along), rel=0.2)


@belts
@pytest.mark.parametrize("skew", [0, 1, -4, 20])
@pytest.mark.parametrize("convert", [np.asarray, to_gray])
def test_measurements_are_invariant_to_skew_and_belt_color(inspector, belt, skew, convert):
    scene = draw_board(KNOT, skew_deg=skew, belt_bgr=belt)
    result = inspector(convert(scene.image))
    assert (result.width_mm, result.length_mm) == pytest.approx((140, 300), abs=1.5)
    assert result.skew_deg == pytest.approx(skew, abs=0.2)
    assert result.cut_sides == []
    assert_is_the_knot(result)
    x, y, width, height = result.defects[0].bbox_px
    assert (x, y, x + width, y + height) == pytest.approx(scene.boxes[0], abs=4)


@pytest.mark.parametrize("scale", [(0.275, 0.686), (0.1, 0.25), (1.0, 1.0), (0.9, 0.4)])
def test_measurements_are_invariant_to_pixel_size(scale):
    fine = draw_board(KNOT, mm=0.25, skew_deg=3).image
    image = cv2.resize(
        fine, None, fx=0.25 / scale[0], fy=0.25 / scale[1], interpolation=cv2.INTER_AREA
    )
    result = Inspector(mm_per_px=scale)(image)
    assert (result.width_mm, result.length_mm, result.skew_deg) == pytest.approx(
        (140, 300, 3), abs=1.5
    )
    assert_is_the_knot(result)


def test_horizontal_grain_gives_same_measurements():
    scene = draw_board(KNOT)
    result = Inspector(mm_per_px=MM_PER_PX, grain="across")(cv2.transpose(scene.image))
    assert (result.width_mm, result.length_mm) == pytest.approx((140, 300), abs=1.5)
    assert_is_the_knot(result)
    assert result.defects[0].bbox_px[:2] == pytest.approx(scene.boxes[0, 1::-1], abs=4)


@pytest.mark.parametrize("convert", [np.asarray, to_gray])
@pytest.mark.parametrize("expected", [KNOT, SyntheticDefect("dead_knot", 70, 150, 50, 60)])
def test_piece_filling_frame_is_cut_on_all_sides(inspector, convert, expected):
    result = inspector(convert(draw_board(expected, margin_mm=0).image))
    assert (result.width_mm, result.length_mm) == pytest.approx((140, 300), abs=1)
    assert len(result.cut_sides) == 4
    assert result.defects[0].across_mm == pytest.approx(expected.across, rel=0.35)


@pytest.mark.parametrize("skew", [0, 1, 6])
def test_frame_border_is_reported_as_cut_side_not_defect(inspector, skew):
    result = inspector(draw_board(size_mm=(140, 600), skew_deg=skew).image[200:500])
    assert result.cut_sides == ["top", "bottom"]
    assert (result.width_mm, result.skew_deg) == pytest.approx((140, skew), abs=1)
    assert result.defects == []


@belts
@pytest.mark.parametrize("convert", [np.asarray, to_gray])
def test_holes_and_notches_are_measured(inspector, belt, convert):
    expected_defects = [
        SyntheticDefect("hole", 70, 60, 14, 18),
        SyntheticDefect("edge_defect", 0, 180, 24, 70),
        SyntheticDefect("edge_defect", 140, 300, 50, 60),
    ]
    result = inspector(convert(draw_board(*expected_defects, belt_bgr=belt, skew_deg=2).image))
    assert (result.width_mm, result.length_mm) == pytest.approx((140, 300), abs=1.5)
    defects = sorted(result.defects, key=lambda defect: defect.y_mm)
    assert [defect.label for defect in defects] == [expected.label for expected in expected_defects]
    sizes = np.array([(defect.across_mm, defect.along_mm) for defect in defects])
    assert sizes == pytest.approx(np.array([(14, 18), (12, 70), (25, 30)]), abs=2.5)


def test_chamfered_corner_is_edge_defect(inspector):
    image = draw_board().image
    cv2.fillPoly(image, [np.array([(30, 30), (95, 30), (30, 95)])], BELTS["dark"])
    (corner,) = inspector(image).defects
    assert corner.label == "edge_defect"
    assert (corner.across_mm, corner.along_mm) == pytest.approx((37, 37), abs=3)


def test_dirt_on_belt_is_ignored(inspector):
    image = draw_board(margin_mm=40).image
    for x, y in [(20, 100), (30, 300), (285, 200)]:
        cv2.circle(image, (x, y), 7, (70, 90, 100), -1)
    result = inspector(image)
    assert (result.status, result.defects) == ("ok", [])
    assert result.width_mm == pytest.approx(140, abs=1.5)


@belts
@pytest.mark.parametrize("convert", [np.asarray, to_gray])
@pytest.mark.parametrize("fall_off", [0, 0.25])
def test_an_empty_belt_gets_no_grade(inspector, belt, convert, fall_off):
    image = draw_belt((500, 300), belt, np.random.default_rng(0))
    image = (image * (1 - fall_off * np.linspace(-1, 1, 500)[:, None] ** 2)).astype(np.uint8)
    result = inspector(cv2.imdecode(cv2.imencode(".jpg", convert(image))[1], cv2.IMREAD_ANYCOLOR))
    assert (result.status, result.grade) == ("empty", None)


def test_second_piece_forces_review(inspector):
    result = inspector(np.hstack([draw_board().image, draw_board(size_mm=(100, 300)).image]))
    assert result.status == "review"
    assert "first of 2 pieces" in result.reasons[-1]


@pytest.mark.parametrize("gains", [(0.85, 1.0, 1.1), (1.1, 0.95, 0.9), (0.75, 0.75, 0.75)])
def test_grade_is_invariant_to_moderate_illumination_change(inspector, gains):
    result = inspector((draw_board(KNOT).image * gains).clip(0, 255).astype(np.uint8))
    assert (result.status, result.grade) == ("ok", "C")
    assert_is_the_knot(result)


@pytest.mark.parametrize(
    "gains",
    [(0.25,) * 3, (0.12,) * 3, (1.2, 0.75, 0.55), (0.3, 0.4, 0.55)],
    ids=["dim", "dead", "blue", "brown"],
)
def test_abnormal_illumination_or_stain_forces_review(inspector, gains):
    result = inspector((draw_board().image * gains).astype(np.uint8))
    assert result.status == "review"
    assert "colour or brightness" in " ".join(result.reasons)


def test_unknown_texture_forces_review(inspector):
    image = draw_board().image
    speckle = cv2.GaussianBlur(np.random.default_rng(0).normal(1, 0.7, (420, 190)), (0, 0), 1)
    image[40:460, 40:230] = (speckle[..., None] * (122, 180, 212)).clip(0, 255)
    assert "texture is unlike" in " ".join(inspector(image).reasons)


@pytest.mark.parametrize(("scale", "message"), [(0.01, "too small"), (100, "too large")])
def test_implausible_scale_fails(scale, message):
    result = Inspector(mm_per_px=scale)(draw_board().image)
    assert result.status == "failed"
    assert message in result.reasons[0]


@pytest.mark.parametrize("seed", range(30))
def test_random_image_is_review_or_empty(inspector, seed):
    rng = np.random.default_rng(seed)
    blocks = rng.integers(0, 256, (*rng.integers(1, 12, 2), 3), np.uint8)
    image = cv2.resize(blocks, rng.integers(22, 400, 2), interpolation=int(rng.integers(3)))
    result = inspector(image)
    assert result.status in ("review", "empty"), result.reasons


@pytest.mark.parametrize(
    ("fraction", "label"), [(0.3, "edge_defect"), (0.6, "wane"), (0.8, "wane")]
)
def test_long_wane_does_not_reduce_width(inspector, fraction, label):
    image = draw_board().image
    image[round(250 - 214 * fraction) : round(250 + 214 * fraction), :64] = BELTS["dark"]
    result = inspector(image)
    assert result.width_mm == pytest.approx(140, abs=1.5)
    assert [(d.label, round(d.across_mm, -1)) for d in result.defects] == [(label, 20)]


def test_slanted_end_is_not_a_defect(inspector):
    image = draw_board().image
    cv2.fillPoly(image, [np.array([(0, 450), (272, 432), (272, 501), (0, 501)])], BELTS["dark"])
    image[446:455, 70:74] = (122, 180, 212)  # a splinter
    assert inspector(image).defects == []


@pytest.mark.parametrize("belt", [BELTS["white"], BELTS["blue"]])
@pytest.mark.parametrize("shade", [0.93, 0.7])
def test_hole_is_detected_when_belt_is_in_shadow(inspector, belt, shade):
    image = cv2.circle(
        draw_board(belt_bgr=belt).image, (130, 200), 14, tuple(np.multiply(belt, shade)), -1
    )
    assert [d.label for d in inspector(image).defects] == ["hole"]


@pytest.mark.parametrize(
    ("crop", "y"),
    [(np.s_[40:460, 40:230], 200), (np.s_[150:400], 0)],
    ids=["no belt beside", "at the cut"],
)
def test_hole_is_detected_in_cropped_frame(inspector, crop, y):
    result = inspector(cv2.circle(draw_board().image[crop].copy(), (100, y), 30, BELTS["dark"], -1))
    assert (result.skew_deg, result.defects[0].label) == (pytest.approx(0, abs=0.2), "hole")
    assert result.defects[0].across_mm == pytest.approx(42, abs=2)


def test_strip_split_from_edge_forces_review(inspector):
    image = draw_board().image
    image[:, 44:48] = BELTS["dark"]
    assert inspector(image).status == "review"
