import cv2
import numpy as np
import pytest

from gradeline import Inspector
from gradeline_stages.grading.grader import grade_result
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.synthetic.wood.conditions import add_clutter, add_shadow, join_boards
from gradeline_stages.synthetic.wood.surface import BARK, END_SPLIT, SyntheticDefect
from support.boards import KNOT, MM_PER_PX, draw_board

pytestmark = pytest.mark.slow  # each case runs the whole wood pipeline

LONG_MM = (140, 2000)
SHEET_MM = (400, 600)
MARGIN_PX = 36  # of `draw_board`
BELT = (24, 24, 20)
BITE = SyntheticDefect("edge_defect", 0, 900, 20, 40)


def list_labels(result):
    return sorted(defect.label for defect in result.defects)


def list_positions(result):
    return np.array(sorted((defect.y_mm, defect.x_mm) for defect in result.defects))


def regrade(result, **tables):
    allowed = ["live_knot", "dead_knot"]
    grade_result(result, Rules({"grades": ["A", "B"], "allowed": allowed, **tables}, "test"))
    return result.status, result.grade


@pytest.mark.parametrize("crook_mm", [0, 3, -6, 15])
def test_crook_is_measured_and_is_not_a_defect(inspector, crook_mm):
    result = inspector(draw_board(size_mm=LONG_MM, crook_mm=crook_mm, seed=1).image)
    assert (result.grade, result.defects, result.doubts) == ("A", [], [])
    assert (result.crook_mm, result.width_mm) == pytest.approx((abs(crook_mm), 140), abs=1)


@pytest.mark.parametrize("seed", range(5))
def test_defects_and_grade_are_invariant_to_crook_and_position(inspector, seed):
    rng = np.random.default_rng(seed)
    defects = (BITE, SyntheticDefect("dead_knot", *rng.uniform((30, 1100), (110, 1800)), 19, 21))
    expected = inspector(draw_board(*defects, size_mm=LONG_MM, seed=seed).image)
    scene = draw_board(
        *defects,
        size_mm=LONG_MM,
        seed=seed,
        crook_mm=rng.uniform(4, 15) * rng.choice([-1, 1]),
        skew_deg=rng.uniform(-3, 3),
        margin_mm=rng.uniform(20, 50),
    )
    result = inspector(scene.image)
    for each in (result, expected):  # simulated grain has pale marks near the model's threshold
        each.defects = [defect for defect in each.defects if defect.label != "quartzity"]
    assert list_labels(result) == list_labels(expected) == ["dead_knot", "edge_defect"]
    assert result.grade == expected.grade
    assert list_positions(result) == pytest.approx(list_positions(expected), abs=3)


@pytest.mark.parametrize("grain", ["down", "across"])
def test_boxes_on_crooked_board_refer_to_input_image(grain):
    scene = draw_board(BITE, KNOT._replace(y=1200), size_mm=LONG_MM, crook_mm=14)
    image, axes = (scene.image, [0, 1]) if grain == "down" else (cv2.transpose(scene.image), [1, 0])
    defects = Inspector(mm_per_px=MM_PER_PX, grain=grain)(image).defects
    corners = [defect.bbox_px[:2] for defect in sorted(defects, key=lambda defect: defect.y_mm)]
    assert np.array(corners) == pytest.approx(scene.boxes[:, axes], abs=5)


def test_taper_is_measured_and_is_not_a_defect(inspector):
    result = inspector(draw_board(size_mm=LONG_MM, taper_mm=12, crook_mm=5).image)
    assert result.defects == []
    assert (result.taper_mm, result.crook_mm) == pytest.approx((12, 5), abs=1)
    assert result.widths_mm == pytest.approx(np.linspace(134.6, 145.4, 10), abs=1.2)


def test_bite_depth_is_measured_from_tapered_side(inspector):
    result = inspector(draw_board(BITE._replace(y=200), size_mm=LONG_MM, taper_mm=16).image)
    regrade(result, rule=[{"classes": "edge_defect", "measure": "depth", "max_size": {"A": 1}}])
    assert result.misses[0].measured == pytest.approx(9.6, abs=1.2)


@pytest.mark.parametrize(
    ("key", "passing", "failing"),
    [("max_crook", "0.5% of length", 6), ("min_width", 133, 137), ("max_width", 147, 143)],
)
def test_rules_limit_crook_and_extreme_widths(tmp_path, key, passing, failing):
    (tmp_path / "unedged.toml").write_text("[params.registration]\nmax_taper_mm = 20")
    inspector = Inspector(tmp_path / "unedged.toml", mm_per_px=MM_PER_PX)
    result = inspector(draw_board(size_mm=LONG_MM, taper_mm=10, crook_mm=8).image)
    assert regrade(result, piece={key: {"A": passing}}) == ("ok", "A")
    assert regrade(result, piece={key: {"A": failing}}) == ("ok", "B")
    assert result.reasons[0].startswith(f"not A: {key[4:]} ")


def test_crook_limit_forces_review_if_crook_is_unknown(inspector):
    result = inspector(draw_board(margin_mm=0).image)
    assert regrade(result, piece={"max_crook": {"A": 6}})[0] == "review"


@pytest.mark.parametrize("y_mm", [50, 450])
@pytest.mark.parametrize("opening_mm", [2, 3, 8])
def test_open_end_split_is_a_crack(inspector, y_mm, opening_mm):
    split = SyntheticDefect(END_SPLIT, 60, y_mm, opening_mm, 100)
    (crack,) = inspector(draw_board(split, size_mm=(140, 500)).image).defects
    assert (crack.label, crack.confidence) == ("crack", 1)
    assert (crack.along_mm, crack.y_mm) == pytest.approx((100, y_mm), abs=12)
    assert crack.opening_mm == pytest.approx(opening_mm, abs=1)


@pytest.mark.parametrize("belt_bgr", [(235, 235, 235), (170, 90, 30)], ids=["white", "blue"])
def test_end_split_on_a_light_belt_has_its_length(inspector, belt_bgr):
    split = SyntheticDefect(END_SPLIT, 60, 60, 2.5, 120)
    (crack,) = inspector(draw_board(split, belt_bgr=belt_bgr).image).defects
    assert (crack.label, crack.along_mm) == ("crack", pytest.approx(120, abs=18))


def test_split_that_opens_at_a_side_is_a_crack(inspector):
    wedge = np.array([(MARGIN_PX - 1, 100), (MARGIN_PX - 1, 122), (MARGIN_PX + 36, 260)])
    (crack,) = inspector(cv2.fillPoly(draw_board().image, [wedge], BELT)).defects
    assert crack.label == "crack"
    assert crack.along_mm == pytest.approx(112, abs=12)


@pytest.mark.parametrize("label", ["wane", BARK])
@pytest.mark.parametrize("crook_mm", [0, 9])
def test_wane_is_distinguished_from_bite_and_crook(inspector, label, crook_mm):
    wane = SyntheticDefect(label, 140, 1300, 28, 800)
    result = inspector(draw_board(BITE, wane, size_mm=LONG_MM, crook_mm=crook_mm).image)
    assert list_labels(result) == ["edge_defect", "wane"]
    assert (result.width_mm, result.crook_mm) == pytest.approx((140, crook_mm), abs=1)
    defect = max(result.defects, key=lambda defect: defect.along_mm)
    assert (defect.across_mm, defect.along_mm) == pytest.approx((14, 800), rel=0.15)


@pytest.mark.parametrize("fraction", [0.4, 0.75])
def test_wedge_of_wane_is_not_taper(inspector, fraction):
    image = draw_board(size_mm=(140, 1000), seed=1).image
    wedge = np.array([(0, 0), (24, 0), (0, round(fraction * 1000 / MM_PER_PX))]) + MARGIN_PX - 1
    result = inspector(cv2.fillPoly(image, [wedge], BELT))
    assert list_labels(result) == ["wane"]
    assert (result.width_mm, result.taper_mm, result.crook_mm) == pytest.approx((140, 0, 0), abs=2)


def test_wedge_of_wane_along_a_whole_side_forces_review(inspector):
    image = draw_board(size_mm=(140, 700), seed=1).image
    wedge = np.array([(0, 0), (26, 0), (0, 1002)]) + MARGIN_PX - 1
    result = inspector(cv2.fillPoly(image, [wedge], BELT))
    assert result.status == "review"
    assert "wane along a whole side" in result.reasons[-1]


@pytest.mark.parametrize("depths_mm", [(10, 0), (12, 12)], ids=["one side", "both sides"])
def test_concave_wane_along_whole_length_forces_review(inspector, depths_mm):
    image = draw_board(size_mm=(140, 900), seed=1).image
    board = image[MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX]
    profile = 1 - np.linspace(-1.04, 1.04, len(board))[:, None] ** 2
    x_mm = np.arange(board.shape[1]) * MM_PER_PX
    board[
        (x_mm < depths_mm[0] * profile.clip(0)) | (x_mm[::-1] < depths_mm[1] * profile.clip(0))
    ] = BELT
    result = inspector(image)
    assert result.status == "review"
    assert any("narrower than its full" in doubt for doubt in result.doubts)


@pytest.mark.parametrize(("length_mm", "gain"), [(150, 0.4), (600, 0.62)], ids=["bark", "bevel"])
def test_dark_strip_along_a_whole_side_is_wane(inspector, length_mm, gain):
    image = draw_board(size_mm=(140, length_mm), seed=1).image
    strip = image[MARGIN_PX:-MARGIN_PX, MARGIN_PX : MARGIN_PX + 20]
    strip[:] = strip * gain
    (wane,) = [defect for defect in inspector(image).defects if defect.label == "wane"]
    assert (wane.across_mm, wane.along_mm) == pytest.approx((14, length_mm), rel=0.15)


def test_shade_of_a_rounded_edge_is_not_wane(inspector):
    image = draw_board(size_mm=(140, 600), seed=1).image
    strip = image[MARGIN_PX:-MARGIN_PX, MARGIN_PX : MARGIN_PX + 8]
    strip[:] = strip * 0.68
    assert "wane" not in list_labels(inspector(image))


def test_rules_without_wane_limit_it_as_edge_defect(inspector):
    result = inspector(draw_board(SyntheticDefect("wane", 0, 150, 24, 200)).image)
    assert list_labels(result) == ["wane"]
    rule = {"classes": "edge_defect", "measure": "depth", "max_size": {"A": 5}}
    assert regrade(result, rule=[rule]) == ("ok", "B")


@pytest.mark.parametrize("rim_px", [1, 2, 4])
@pytest.mark.parametrize("seed", range(2))
def test_thin_rim_of_belt_is_not_a_defect(rim_px, seed):
    image = draw_board(mm=0.25, size_mm=(140, 200), seed=seed).image
    result = Inspector(mm_per_px=0.25)(image[150:-150, 100 - rim_px : rim_px - 100])
    assert (result.status, result.grade, result.defects) == ("ok", "A", [])
    assert result.cut_sides == ["top", "bottom"]
    assert result.width_mm == pytest.approx(140, abs=1)


def test_glare_on_wood_that_fills_frame_is_not_a_hole(inspector):
    image = draw_board(margin_mm=0).image
    rng = np.random.default_rng(0)
    for x, y in rng.integers(30, 170, (5, 2)).tolist():
        cv2.ellipse(image, (x, 2 * y), (5, 14), 0, 0, 360, (165, 190, 205), -1)
    image[:150, :6] = rng.normal(0, 16, (150, 6, 1)) + np.array((175, 180, 185))
    assert not {"hole", "edge_defect", "wane"} & set(list_labels(inspector(image)))


@pytest.mark.parametrize("seed", range(4))
def test_sheet_is_outlined_in_shadow_against_clutter(inspector, seed):
    rng = np.random.default_rng(seed)
    scene = draw_board(BITE._replace(y=450), size_mm=SHEET_MM, seed=seed, margin_mm=60)
    image = add_clutter(scene.image, rng)
    image = add_shadow(image, (rng.uniform(100, 600), 60), 130, gain=0.2)
    result = inspector(image)
    assert (result.width_mm, result.length_mm) == pytest.approx(SHEET_MM, abs=2.5)
    gaps = [d for d in result.defects if d.label in ("hole", "edge_defect", "wane")]
    assert [gap.label for gap in gaps] == ["edge_defect"]
    assert (gaps[0].across_mm, gaps[0].along_mm) == pytest.approx((10, 40), abs=4)


@pytest.mark.parametrize("center_px", [(130, 250), (MARGIN_PX, 250), (130, MARGIN_PX)])
@pytest.mark.parametrize("radius_px", [20, 60])
def test_deep_shadow_is_never_a_certain_gap(inspector, center_px, radius_px):
    shaded = add_shadow(draw_board().image, center_px, radius_px, gain=0.02)
    result = inspector(np.maximum(shaded, np.array(BELT, np.uint8)))
    assert not [d for d in result.defects if d.confidence == 1 and not d.probabilities]
    assert result.status == "review" or list_labels(result) in (["dead_knot"], ["missing_knot"])


def test_simulated_boards_touch():
    image = join_boards(draw_board().image, draw_board(seed=1).image, MARGIN_PX)
    assert np.count_nonzero(image[250, :, 2] > 100) == 400
    assert image[250, MARGIN_PX:-MARGIN_PX, 2].min() > 100
