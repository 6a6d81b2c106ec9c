"""Score two models against the grades that operators have settled."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from gradeline.jobs.corrections import regrade_piece
from gradeline.review.proportions import SIGNIFICANCE_LEVEL, compute_sign_test_p_value
from gradeline.review.rule_lookup import RuleLookup
from gradeline.review.stored_results import get_result
from gradeline.store.connection import StoreConnection
from gradeline.store.models import MAX_SCORED_PIECES, ModelReading
from gradeline_stages.core.corrections import get_active_corrections
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Result
from gradeline_stages.grading.rules.rule_set import Rules

Conclusion = Literal["better", "worse", "undecided"]


@dataclass
class ModelScore:
    """Counts of one model's verdicts on the scored pieces."""

    agreed_count: int = 0
    over_graded_count: int = 0
    review_count: int = 0  # every piece that is not ok
    wrong_ok_count: int = 0
    sole_agreed_count: int = 0  # where the other model is wrong


@dataclass
class ModelComparison:
    """The scores of a baseline and a candidate on the same `piece_count` pieces."""

    piece_count: int = 0
    seen_count: int = 0  # left out, because one of the models was trained on them
    baseline: ModelScore = field(default_factory=ModelScore)
    candidate: ModelScore = field(default_factory=ModelScore)

    @property
    def conclusion(self) -> Conclusion:
        """How the candidate's agreement compares with the baseline's, by McNemar's exact test."""
        wins, losses = self.candidate.sole_agreed_count, self.baseline.sole_agreed_count
        if compute_sign_test_p_value(wins, losses) >= SIGNIFICANCE_LEVEL:
            return "undecided"
        return "better" if wins > losses else "worse"


def compare_models(
    connection: StoreConnection,
    lookup: RuleLookup,
    reading_pairs: Iterable[tuple[ModelReading, ModelReading]],
) -> ModelComparison:
    """Score `reading_pairs`, each of one piece by the baseline and by the candidate.

    A piece counts if it is `ok` after a correction. Its grade is then the ground truth, and both
    readings are graded under its rules.
    """
    comparison = ModelComparison()
    for readings in reading_pairs:
        truth = get_result(connection, readings[0].row_id)
        corrections = truth.corrections or []
        is_corrected = any(get_active_corrections(corrections, k) for k in ("region", "grade"))
        if not (truth.status == "ok" and truth.grade and is_corrected):
            continue
        if any(reading.is_seen for reading in readings):
            comparison.seen_count += 1
            continue
        rules = lookup.get_rules(truth.rules)
        verdicts = [v for r in readings if (v := _grade_reading(r.faces_json, rules))]
        if len(verdicts) < len(readings):
            continue
        comparison.piece_count += 1
        agreed_count = sum(grade == truth.grade for _, grade in verdicts)
        better_grades = rules.grades[: rules.grades.index(truth.grade)]
        scores = (comparison.baseline, comparison.candidate)
        for score, (status, grade) in zip(scores, verdicts, strict=True):
            score.agreed_count += grade == truth.grade
            score.sole_agreed_count += grade == truth.grade and agreed_count == 1
            score.over_graded_count += grade in better_grades
            score.review_count += status != "ok"
            score.wrong_ok_count += status == "ok" and grade != truth.grade
    return comparison


@functools.lru_cache(2 * MAX_SCORED_PIECES)
def _grade_reading(faces_json: str, rules: Rules) -> tuple[str, str | None] | None:
    """Return the status and grade, or None without faces or if `rules` do not fit the model."""
    if not (faces := msgspec.json.decode(faces_json, type=list[Result])):
        return None
    try:
        result = regrade_piece(faces, rules)
    except UsageError:
        return None
    return result.status, result.grade
