"""Rules, defects and graded results, without images."""

import tomllib

from gradeline_stages.core.result import Defect, Result
from gradeline_stages.grading.grader import grade_result
from gradeline_stages.grading.rules.rule_set import Rules


def parse_rules_text(text):
    return Rules(tomllib.loads(text), "test.toml")


def make_defect(label, across, along=None, x=50, y=100, confidence=1.0, **fields):
    return Defect(label, confidence, (0, 0, 1, 1), x, y, across, along or across, **fields)


def grade_defects(rules, *defects, width=100, length=1000, source="a.png", **fields):
    result = Result(
        source=source,
        piece_id="a",
        width_mm=width,
        length_mm=length,
        defects=list(defects),
        **fields,
    )
    grade_result(result, rules)
    return result
