"""Review questions, and the effect of their answers."""

import pytest

from gradeline.jobs.corrections import (
    apply_corrections,
    get_regions_by_subject,
)
from gradeline.review.questions import rank_region_questions
from gradeline_stages.core.result import Correction
from gradeline_stages.grading.faces import combine_faces
from support.console import SIMPLE_FILE
from support.grading import grade_defects, make_defect, parse_rules_text


@pytest.mark.slow
def test_a_region_on_one_face_regrades_the_whole_piece():
    rules = parse_rules_text(SIMPLE_FILE.read_text() + '[faces]\nnames = ["top", "bottom"]')
    top = grade_defects(rules, make_defect("crack", 12), source="7_top.png")
    bottom = grade_defects(
        rules, make_defect("dead_knot", 30, confidence=0.6), source="7_bottom.png"
    )
    piece = combine_faces([top, bottom], rules)
    (question,) = rank_region_questions(piece, rules)
    subject = question.subject
    assert get_regions_by_subject(piece)[subject].label == "dead_knot" and subject.startswith(
        "bottom: "
    )
    after = apply_corrections(
        piece, [Correction("", "", "region", subject, "dead_knot", "sound")], rules
    )
    assert (piece.grade, after.grade, after.status) == ("C", "B", "ok")
    assert (after.piece_id, [d.label for d in after.defects]) == (piece.piece_id, ["crack"])
