"""The grade shown in review, the status of a trimmed section, and faces of different sizes."""

import pytest

from gradeline.outputs.plant.modbus.handshake import encode_body
from gradeline_stages.grading.faces import combine_faces
from support.grading import grade_defects, make_defect, parse_rules_text

RULES = """
grades = ["A", "B", "C"]
[[rule]]
classes = ["knot"]
max_size = { A = 10, B = 40 }
"""
PRICES = "[value]\nprices = { A = 9, B = 5, C = 1 }\novergrading_factor = 9\n"
TRIMMED = parse_rules_text(RULES + PRICES + "[trimming]\nlengths = [800]")
END_KNOT = make_defect("knot", 60, y=50)


def test_review_shows_the_likeliest_grade_when_many_candidates_add_up():
    candidates = [make_defect("knot", 30, y=100 + 70 * n, confidence=0.4) for n in range(6)]
    result = grade_defects(parse_rules_text(RULES), candidates=candidates)
    assert result.grade_chances["A"] < 0.2
    assert (result.status, result.grade) == ("review", "B")
    assert result.reasons[0] == "not A: B is the likeliest grade"
    assert result.reasons[1].startswith("review: it may be A")


@pytest.mark.parametrize("confidence", [0.25, 0.35, 0.45])
@pytest.mark.parametrize("prices", ["", PRICES])
def test_the_reasons_explain_an_uncertain_region_at_most_once(confidence, prices):
    candidates = [make_defect("knot", 60, y=y, confidence=confidence) for y in (200, 400)]
    for count in (1, 2):
        result = grade_defects(parse_rules_text(RULES + prices), candidates=candidates[:count])
        is_certain = (result.status, result.grade) == ("ok", "A")
        assert " ".join(result.reasons).count("it may be") == (not is_certain)


def test_review_shows_the_likeliest_grade_whatever_the_prices():
    result = grade_defects(
        parse_rules_text(RULES + PRICES), make_defect("knot", 60, confidence=0.35)
    )
    assert (result.status, result.grade, result.grade_chances["A"]) == ("review", "A", 0.65)


def test_uncertain_section_of_an_ok_piece_is_in_review():
    result = grade_defects(TRIMMED, END_KNOT, make_defect("knot", 30, y=500, confidence=0.45))
    assert (result.status, result.trim.grade, result.trim.status) == ("ok", "A", "review")
    assert result.trim.grade_chances == {"A": 0.55, "B": 0.45}
    assert encode_body(result, 1, TRIMMED.grades, 0).trimmed_grade == 0


def test_certain_section_is_ok():
    result = grade_defects(TRIMMED, END_KNOT)
    assert (result.trim.grade, result.trim.status) == ("A", "ok")
    assert encode_body(result, 1, TRIMMED.grades, 0).trimmed_grade == 1


def test_review_reason_of_the_piece_applies_to_its_section():
    assert grade_defects(TRIMMED, END_KNOT, doubts=["novel"]).trim.status == "review"


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"top": (136, 2246), "bottom": (136, 4752)}, "length"),
        ({"top": (136, 3000), "bottom": (95, 3000)}, "width"),
        ({"top": (136, 3000), "bottom": (133, 3040)}, None),
        ({"top": (136, 3000), "edge": (45, 3000)}, None),
        ({"a": (136, 3000), "b": (45, 3000), "c": (136, 3000), "d": (45, 3000)}, None),
        ({"a": (136, 3000), "b": (45, 3000), "c": (95, 3000), "d": (45, 3000)}, "width"),
        ({"top": (136, 3000), "bottom": (136, 2000, "top")}, None),
        ({"top": (136, 3000, "top"), "bottom": (136, 2000)}, "length"),
    ],
)
def test_faces_of_different_sizes_cause_review(sizes, expected):
    rules = parse_rules_text(f"{RULES}[faces]\nnames = {list(sizes)}")
    faces = [
        grade_defects(rules, width=width, length=length, cut_sides=cuts, source=f"7_{name}.png")
        for name, (width, length, *cuts) in sizes.items()
    ]
    piece = combine_faces(faces, rules)
    assert piece.status == ("review" if expected else "ok")
    assert not expected or f"differ in {expected}" in piece.reasons[0]
