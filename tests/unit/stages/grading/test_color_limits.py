"""Limits on the color of a piece."""

import pytest

from support.grading import grade_defects, parse_rules_text

RULES = """grades = ["A", "B", "C"]
[piece]
min_lightness = { A = 70, B = 55 }
max_chroma = { A = 35 }
max_hue = { A = 90, B = 120 }
"""


@pytest.mark.parametrize(
    ("color_lab", "expected_grade", "expected_reasons"),
    [
        ((75, 5, 30), "A", []),
        ((60, 5, 30), "B", ["not A: lightness 60, at least 70"]),
        ((75, 24, 32), "B", ["not A: chroma 40, limit 35"]),
        ((75, 0, -9), "C", ["not A: hue 270, limit 90", "not B: hue 270, limit 120"]),
    ],
)
def test_rules_sort_by_color(color_lab, expected_grade, expected_reasons):
    result = grade_defects(parse_rules_text(RULES), color_lab=color_lab)
    assert (result.status, result.grade, result.reasons) == ("ok", expected_grade, expected_reasons)


def test_result_without_a_color_is_reviewed_under_color_limits():
    assert grade_defects(parse_rules_text(RULES)).status == "review"
