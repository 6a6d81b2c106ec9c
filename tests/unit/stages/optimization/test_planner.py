"""Plans for chosen pieces, and the errors of invalid cutting lists."""

import re

import pytest

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Correction
from gradeline_stages.grading.faces import combine_faces
from gradeline_stages.grading.grader import grade_result
from gradeline_stages.grading.review_reasons import add_review_reason
from gradeline_stages.optimization import patching
from gradeline_stages.optimization.planner import Planner
from support.grading import grade_defects, make_defect, parse_rules_text
from support.optimization import RULES, RULES_TEXT, create_cutting_list, plan_defects

FACE_RULES = parse_rules_text(RULES_TEXT + '[faces]\nnames = ["top", "bottom"]\ncombine = "best"')
DIE = {"name": "round", "across": 30, "along": 30, "cost": 0.5}


def create_table(*products, **tables):
    """Return a list whose products are of grade A at a price of 10, unless they say otherwise."""
    return (tables or {"cross_cut": {"kerf": 4}}) | {
        "product": [
            {"name": f"p{index}", "grade": "A", "price": 10} | product
            for index, product in enumerate(products)
        ]
    }


def get_intervals(plan):
    return [(section.from_mm, section.to_mm) for section in plan.sections]


def plan_faces(table, top_defects, bottom_defects):
    faces = [
        grade_defects(FACE_RULES, *defects, source=f"a_{name}.png")
        for name, defects in (("top", top_defects), ("bottom", bottom_defects))
    ]
    piece = combine_faces(faces, FACE_RULES)
    Planner(create_cutting_list(table, FACE_RULES)).set_plan(piece)
    return piece.plan


def test_a_range_of_lengths_fills_the_wood_between_the_trims_and_the_clearances():
    table = create_table(
        {"min_length": 150, "max_length": 900, "per": "m"},
        cross_cut={"kerf": 4, "end_trim": 10, "clearance": 5},
    )
    plan = plan_defects(table, make_defect("hole", 20, y=405))
    assert get_intervals(plan) == [(10, 390), (420, 990)]
    assert (plan.value, plan.uncut_value, plan.yield_fraction) == (9.5, 0, 0.95)


def test_lengths_in_inches_are_cut_exactly():
    table = create_table({"length": "1 ft"}, cross_cut={"kerf": "1/8"}, units="in")
    assert get_intervals(plan_defects(table)) == [(0, 304.8), (308, 612.8), (616, 920.8)]


@pytest.mark.parametrize("length", [5, 299.9])
def test_a_piece_shorter_than_every_product_has_no_sections(length):
    table = create_table({"length": 300}, cross_cut={"kerf": 4, "end_trim": 10})
    assert plan_defects(table, length=length).sections == []


def test_a_doubtful_section_is_sold_as_the_product_of_higher_expected_value():
    hole = make_defect("hole", 5, y=500, confidence=0.45)
    for price, expected in ((5, ("p0", 5.5, 0.55)), (6, ("p1", 6, 1))):
        table = create_table({"length": 1000}, {"length": 1000, "grade": "B", "price": price})
        (section,) = plan_defects(table, hole).sections
        assert (section.product, section.value, section.probability) == expected
        assert section.status == "review"


def test_only_the_section_with_the_uncertain_region_is_in_review():
    plan = plan_defects(create_table({"length": 498}), make_defect("hole", 5, confidence=0.45))
    assert [section.status for section in plan.sections] == ["review", "ok"]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"doubts": ["unlike the training wood"]}, "unlike the training wood"),
        ({"cut_sides": ["top"]}, "the frame cuts the top side"),
        ({"corrections": [Correction("me", "now", "grade", "x", "A", "C")]}, "graded manually"),
    ],
)
def test_a_review_reason_of_the_piece_applies_to_every_section(fields, reason):
    plan = plan_defects(create_table({"length": 498}), **fields)
    assert [(s.status, reason in s.reasons[-1]) for s in plan.sections] == [("review", True)] * 2


def test_a_filled_order_gets_the_surplus_price_and_gives_way_to_other_products():
    table = create_table(
        {"length": 498, "quantity": 3, "surplus_price": 1}, {"length": 1000, "price": 4}
    )
    planner = Planner(create_cutting_list(table))
    pieces = [grade_defects(RULES) for _ in range(3)]
    for piece in pieces:
        planner.set_plan(piece)
    assert [[(s.product, s.value) for s in piece.plan.sections] for piece in pieces] == [
        [("p0", 10), ("p0", 10)],
        [("p0", 10), ("p0", 1)],
        [("p1", 4)],
    ]


def test_a_product_of_another_width_is_not_cut():
    table = create_table(
        {"length": 1000, "width": 120},
        {"length": 1000, "max_width": 80},
        {"length": 1000, "width": 90, "per": "m2"},
    )
    assert [(s.product, s.value) for s in plan_defects(table).sections] == [("p2", 0.9)]


def test_a_product_can_require_a_grade_on_each_face():
    table = create_table({"length": 400, "faces": {"Bottom": "b"}})
    plan = plan_faces(table, [], [make_defect("hole", 20, y=100), make_defect("hole", 5, y=900)])
    assert get_intervals(plan) == [(110, 510), (514, 914)]


def test_ripping_avoids_the_defects_of_a_mirrored_face_on_the_other_side():
    table = create_table({"width": 60, "faces": {"bottom": "A"}}, rip={"kerf": 3})
    holes = [make_defect("hole", 20, x=90)]
    assert get_intervals(plan_faces(table | {"mirrored_faces": []}, [], holes)) == [(0, 60)]
    mirrored_table = table | {"mirrored_faces": ["bottom"]}
    assert get_intervals(plan_faces(mirrored_table, [], holes)) == [(20, 80)]
    with pytest.raises(UsageError, match="mirrored_faces: list those of the faces top, bottom"):
        plan_faces(table, [], holes)


def test_faces_of_different_lengths_put_every_section_in_review():
    faces = [
        grade_defects(FACE_RULES, source=f"a_{name}.png", length=length)
        for name, length in (("top", 1000), ("bottom", 2000))
    ]
    piece = combine_faces(faces, FACE_RULES)
    Planner(create_cutting_list(create_table({"length": 498}), FACE_RULES)).set_plan(piece)
    assert [section.status for section in piece.plan.sections] == ["review", "review"]


def test_a_review_reason_that_is_added_later_applies_to_every_section():
    piece = grade_defects(RULES)
    Planner(create_cutting_list(create_table({"length": 498}))).set_plan(piece)
    add_review_reason(piece, "the sorter has one id for 2 pieces")
    assert [section.status for section in piece.plan.sections] == ["review", "review"]
    assert [len(section.reasons) for section in piece.plan.sections] == [1, 1]


def test_a_piece_with_too_many_candidate_sections_is_refused():
    with pytest.raises(UsageError, match="step: 1 mm on a piece of 1e"):
        plan_defects(create_table({"length": 498}), length=1e12)


def test_ripping_keeps_clear_of_the_edges_of_a_crooked_and_tapered_board():
    table = create_table({"min_width": 20, "max_width": 100, "per": "m2"}, rip={"kerf": 30})
    assert get_intervals(plan_defects(table, crook_mm=8, taper_mm=-8)) == [(10, 90)]


def test_a_section_of_a_tapered_board_keeps_each_defect_s_distance_to_its_edge():
    # At y = 100 the left edge is at x = 8, so this crack is 5 mm from it, in the edge zone.
    crack = make_defect("crack", 2, 20, x=14, y=100)
    table = create_table({"length": 498}, {"length": 498, "grade": "B", "price": 5})
    plan = plan_defects(table, crack, taper_mm=40)
    assert [(s.product, s.grade) for s in plan.sections] == [("p1", "B"), ("p0", "A")]


def test_one_section_is_the_trim_of_the_same_lengths_and_prices():
    prices = {"A": 9, "B": 6, "C": 1}
    rules = parse_rules_text(
        RULES_TEXT + '[value]\nper = "m"\nprices = { A = 9, B = 6, C = 1 }\n'
        "[trimming]\nlengths = [300, 500, 800]\n"
    )
    table = create_table(
        *(
            {"grade": g, "price": p, "per": "m", "length": [300, 500, 800]}
            for g, p in prices.items()
        ),
        cross_cut={"kerf": 0, "step": 10, "one_section": True},
    )
    for y in range(50, 1000, 100):
        defects = make_defect("hole", 20, y=y), make_defect("knot", 15, y=(3 * y) % 1000)
        trim = grade_defects(rules, *defects).trim
        (section,) = plan_defects(table, *defects, rules=rules).sections
        assert (section.grade, section.value) == (trim.grade, trim.value)


def test_regrading_removes_the_plan():
    piece = grade_defects(RULES)
    Planner(create_cutting_list(create_table({"length": 300}))).set_plan(piece)
    assert "plan" in piece.to_dict()
    grade_result(piece, RULES)
    assert "plan" not in piece.to_dict()


def test_the_fewest_patches_that_meet_a_count_are_found_among_many_equal_knots():
    table = create_table({"grade": "B"}, patch={"classes": "knot", "die": [DIE]})
    plan = plan_defects(table, *(make_defect("knot", 8, y=50 * n) for n in range(1, 16)))
    assert (len(plan.patches), plan.value, plan.is_optimal) == (12, 4, True)


@pytest.mark.parametrize(("margin", "expected_die"), [(0, "round"), (2, "large")])
def test_a_die_covers_the_outline_of_an_oblique_defect_with_its_margin(margin, expected_die):
    large_die = {"name": "large", "across": 34, "along": 34, "cost": 1}
    table = create_table({}, patch={"classes": "hole", "margin": margin, "die": [DIE, large_die]})
    outline_mm = [(40, 90), (53, 97), (60, 110), (47, 103)]  # 28.3 mm long, in a box of 20 mm
    plan = plan_defects(table, make_defect("hole", 20, outline_mm=outline_mm))
    assert [patch.die for patch in plan.patches] == [expected_die]


def test_a_mirrored_face_must_be_one_of_the_cameras():
    table = create_table({"width": 40}, rip={"kerf": 3}, mirrored_faces=["botom"])
    with pytest.raises(UsageError, match="mirrored_faces: 'botom' is not one of top, bottom"):
        create_cutting_list(table).check_faces(["top", "bottom"])


def test_a_patch_search_that_reaches_its_node_limit_says_so(monkeypatch):
    monkeypatch.setattr(patching, "MAX_NODE_COUNT", 2)
    table = create_table({}, patch={"classes": "knot", "die": [DIE]})
    plan = plan_defects(table, *(make_defect("knot", 8, y=50 * n) for n in range(1, 6)))
    assert not plan.is_optimal


@pytest.mark.parametrize(
    ("product", "tables", "message"),
    [
        ({}, {}, "product[1].length: is required, or both min_length and max_length"),
        ({"length": 2.4}, {}, "product[1].length: 2.4 is not a fixed length from 10 to"),
        ({"length": "2,4 m"}, {}, "product[1].length: '2,4 m' has a comma"),
        ({"length": "8' 6"}, {}, """product[1].length: "8' 6" is not a length: write one as"""),
        ({"length": 300, "min_length": 20}, {}, "product[1].length: cannot be combined with min"),
        ({"min_length": 90, "max_length": 80}, {}, "product[1].min_length: 90 mm is above max"),
        ({"min_length": 90, "max_length": "90 m"}, {}, "product[1].size_step: gives more than"),
        ({"length": 300, "grade": "AA"}, {}, "product[1].grade: 'AA' is not a grade"),
        ({"length": 300, "grade": None}, {}, "product[1].grade: is required"),
        ({"length": 300, "price": -1}, {}, "product[1].price: Input should be greater"),
        ({"lenght": 300}, {}, "product[1]: unknown key 'lenght': did you mean 'length'?"),
        ({"length": 300, "exclude": "holes"}, {}, "product[1].exclude: 'holes' is not a class"),
        ({"length": 300, "faces": {"top": "A"}}, {}, "product[1].faces: 'top' is not in the"),
        ({"length": 300, "surplus_price": 1}, {}, "product[1].surplus_price: applies only with"),
        ({"length": 300}, {"cross_cut": {}}, "cross_cut.kerf: Field required"),
        ({"length": 300}, {"cross_cut": {"kerf": 4, "step": 0}}, "cross_cut.step: 0 is not"),
        ({"length": 300}, {"clip": {}}, "product[1].width: is required"),
        ({}, {"title": "no saw"}, "cross_cut: a list needs one of the tables"),
        ({}, {"patch": {"classes": "knot", "die": [DIE, DIE]}}, "patch.die[2].name: 'round' is"),
        ({}, {"patch": {"classes": "knot", "die": [DIE], "counts_as": "x"}}, "patch.counts_as"),
    ],
)
def test_an_invalid_list_is_rejected_with_its_key(product, tables, message):
    with pytest.raises(UsageError, match=re.escape(f"list.toml: {message}")):
        create_cutting_list(create_table(product, **tables))
