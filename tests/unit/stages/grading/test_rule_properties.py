import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradeline.settings.presets import find_toml
from gradeline_stages.grading.faces import combine_faces
from gradeline_stages.grading.rules.rule_set import Rules
from support.grading import grade_defects, make_defect, parse_rules_text

LABELS = ["live_knot", "dead_knot", "crack", "resin", "hole", "edge_defect", "quartzity"]
sizes = st.integers(10, 700).map(lambda tenths: tenths / 10)
defects = st.builds(
    make_defect, st.sampled_from(LABELS), sizes, sizes, st.integers(0, 200), st.integers(0, 3000)
)
PIECE = {"width": 200, "length": 3000}


def create_full_rules(units="mm", extra_tables=""):
    def scale(mm, power=1):
        return repr(mm / (25.4 if units == "in" else 1) ** power)

    return parse_rules_text(f"""
units = "{units}"
grades = ["A", "B", "C", "D"]
groups = {{ knots = ["live_knot", "dead_knot"] }}
[[rule]]
classes = ["knots"]
ignore_up_to = {scale(4)}
max_size = {{ A = {scale(20)}, B = "10% of width + {scale(15)}", C = {scale(50)} }}
exceptions = {{ B = {{ count = 1, up_to = {scale(45)} }} }}
max_count = {{ A = 1, B = 2, C = 4 }}
per = "worst_metre"
[[rule]]
classes = ["crack", "resin"]
measure = "along"
end_zone = {scale(300)}
max_sum = {{ A = {scale(20)}, B = "2% of length" }}
[[rule]]
classes = ["hole"]
measure = "area"
edge_zone = {scale(40)}
max_size = {{ A = {scale(200, 2)}, B = {scale(900, 2)} }}
[[rule]]
classes = ["edge_defect"]
measure = "depth"
max_size = {{ A = {scale(20)}, B = {scale(50)} }}
[[rule]]
classes = ["quartzity"]
max_area_percent = {{ A = 0.1, B = 0.3 }}
{extra_tables}""")


ALL_RULES = [
    create_full_rules(),
    *(Rules.load(find_toml(n, "rules")) for n in ("simple", "en635", "en1611", "ps1")),
]
for_each_rule_set = pytest.mark.parametrize("rules", ALL_RULES, ids=lambda rules: rules.version)


def compute_grade_index(rules, defect_list):
    return rules.grades.index(grade_defects(rules, *defect_list, **PIECE).grade)


@for_each_rule_set
@given(st.lists(defects, max_size=6), defects)
def test_adding_a_defect_never_improves_a_grade(rules, defect_list, extra_defect):
    assert compute_grade_index(rules, [extra_defect, *defect_list]) >= compute_grade_index(
        rules, defect_list
    )


@for_each_rule_set
@given(st.lists(defects, max_size=5), defects, st.floats(0, 30), st.floats(0, 30))
def test_enlarging_a_defect_never_improves_a_grade(rules, defect_list, defect, wider, longer):
    larger = msgspec.structs.replace(
        defect, across_mm=defect.across_mm + wider, along_mm=defect.along_mm + longer
    )
    assert compute_grade_index(rules, [larger, *defect_list]) >= compute_grade_index(
        rules, [defect, *defect_list]
    )


@for_each_rule_set
@given(st.lists(defects, max_size=6))
def test_every_better_grade_is_explained(rules, defect_list):
    result = grade_defects(rules, *defect_list, **PIECE)
    assert {miss.grade for miss in result.misses} == set(
        rules.grades[: rules.grades.index(result.grade)]
    )
    assert all(miss.measured > miss.limit and miss.defects for miss in result.misses)


IN_INCHES = create_full_rules("in")


@given(st.lists(defects, max_size=6))
def test_millimetres_and_inches_agree(defect_list):
    assert compute_grade_index(IN_INCHES, defect_list) == compute_grade_index(
        ALL_RULES[0], defect_list
    )


@given(st.integers(1, 200), st.sampled_from([2, 8, 16, 32]), st.integers(1, 7))
def test_a_value_exactly_at_a_limit_passes(over, under, parts):
    limit = f'{{ A = "{over}/{under} in" }}'
    rules = parse_rules_text(
        f'grades = ["A", "B"]\n[[rule]]\nclasses = "k"\nmax_size = {limit}\nmax_sum = {limit}'
    )
    mm = round(over / under * 25.4, 6)
    assert grade_defects(rules, *[make_defect("k", mm / parts)] * parts).grade == "A"
    assert grade_defects(rules, make_defect("k", mm + 0.01)).grade == "B"


PRICES, LENGTHS = {"A": 10, "B": 6, "C": 3, "D": 1}, [1200, 1800, 2450, 3000, 3300]
TRIMMING = f"""
[value]
per = "m"
prices = {{ A = 10, B = 6, C = 3, D = 1 }}
[trimming]
lengths = {LENGTHS}
step = 100
"""
TRIMMED = create_full_rules(extra_tables=TRIMMING)


@given(st.lists(defects, max_size=8))
@pytest.mark.slow
def test_trimming_equals_brute_force(defect_list):
    def compute_value(top, length):
        inside = [
            msgspec.structs.replace(d, y_mm=d.y_mm - top)
            for d in defect_list
            if abs(d.y_mm - top - length / 2) < (length + d.along_mm) / 2 - 1e-6
        ]
        return (
            PRICES[grade_defects(ALL_RULES[0], *inside, width=200, length=length).grade]
            * length
            / 1000
        )

    cuts = [(top, n) for n in LENGTHS if n <= 3000 for top in [*range(0, 3000 - n, 100), 3000 - n]]
    trim = grade_defects(TRIMMED, *defect_list, **PIECE).trim
    assert trim.value == pytest.approx(max(compute_value(*cut) for cut in cuts))
    assert trim.value == pytest.approx(compute_value(trim.from_mm, trim.to_mm - trim.from_mm))


def test_a_board_that_the_frame_cuts_is_not_trimmed():
    assert grade_defects(TRIMMED, **PIECE, cut_sides=["top"]).trim is None


FACES = '[faces]\nnames = ["top", "bottom"]\n'
BEST = FACES + 'combine = "best"\nother_at_least = { A = "B", B = "C" }'
KNOT_OF = {"A": 10, "B": 30, "C": 50, "D": 60}


def grade_two_faces(rules, top, bottom):
    faces = [
        grade_defects(rules, *defect_list, source=f"x/7_{name}.png", **PIECE)
        for name, defect_list in (("TOP", top), ("bottom", bottom))
    ]
    return combine_faces(faces, rules)


@pytest.mark.parametrize(
    ("table", "faces", "expected"),
    [
        (FACES, "AC", "C"),
        (FACES, "BA", "B"),
        (BEST, "BA", "A"),
        (BEST, "AC", "B"),
        (BEST, "AD", "C"),
        (BEST, "DD", "D"),
    ],
)
def test_faces_combine(table, faces, expected):
    rules = create_full_rules(extra_tables=table)
    piece = grade_two_faces(rules, *([make_defect("live_knot", KNOT_OF[face])] for face in faces))
    assert (piece.piece_id, piece.status, piece.grade) == ("7", "ok", expected)
    assert [face.grade for face in piece.faces] == list(faces)
    assert {miss.grade for miss in piece.misses} == set("ABCD"[: "ABCD".index(expected)])
    assert all(miss.face for miss in piece.misses)


def test_uncertainty_on_a_non_deciding_face_causes_no_review():
    uncertain, rules = (
        make_defect("live_knot", 30, confidence=0.5),
        create_full_rules(extra_tables=FACES),
    )
    assert grade_two_faces(rules, [uncertain], [make_defect("live_knot", 50)]).status == "ok"
    assert grade_two_faces(rules, [uncertain], []).status == "review"


def test_trimming_avoids_defects_on_both_faces():
    rules = create_full_rules(extra_tables=TRIMMING + FACES)
    trim = grade_two_faces(
        rules, [make_defect("live_knot", 60, y=200)], [make_defect("live_knot", 60, y=2800)]
    ).trim
    assert (trim.grade, trim.to_mm - trim.from_mm) == ("A", 2450)
    assert np.all(np.diff([230, trim.from_mm, trim.to_mm, 2770]) >= 0)


# With no review, since a piece in review shows its likeliest grade, whatever the prices.
PRICED = create_full_rules(
    extra_tables="[value]\nprices = { A = 10, B = 6, C = 3, D = 1 }\n[review]\nleast_certainty = 0"
)
uncertain = st.builds(
    lambda defect, p: msgspec.structs.replace(defect, confidence=p / 10, size_error=0.15),
    defects,
    st.integers(1, 10),
)


@given(st.lists(uncertain, max_size=6), uncertain)
def test_adding_an_uncertain_defect_never_improves_a_priced_grade(defect_list, extra_defect):
    assert compute_grade_index(PRICED, [extra_defect, *defect_list]) >= compute_grade_index(
        PRICED, defect_list
    )
