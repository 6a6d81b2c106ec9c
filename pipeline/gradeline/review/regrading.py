"""Apply other rules to stored results, without pixels."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from gradeline.jobs.corrections import regrade_piece
from gradeline.outputs.directory.reader import StoredResult
from gradeline_stages.core.corrections import get_active_corrections
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Result
from gradeline_stages.grading.rules.rule_set import Rules

UNKNOWN_REVIEW_REASONS = "its manual grade was stored without the review reasons that it overrode"


@dataclass
class RegradeSummary:
    """Totals of a regrading. `transitions` counts (old, new) grades, or statuses without one."""

    transitions: Counter[tuple[str, str]] = field(default_factory=Counter)
    previous_review_count: int = 0
    previous_value: float = 0.0
    unpriced_count: int = 0  # pieces whose earlier grade has no price


def regrade_results(
    stored_results: Iterable[StoredResult], rules: Rules, summary: RegradeSummary
) -> Iterator[Result]:
    """Yield each piece's result under `rules`, and count the differences in `summary`.

    This is the one path behind `gradeline regrade` and the console's Preview and Apply. Faces that
    were joined stay joined, and others are joined if `rules` say how.
    """
    pieces: Iterable[list[StoredResult]] = ([stored] for stored in stored_results)
    if rules.faces is not None:
        pieces = rules.faces.group_by_piece(stored_results, _get_face_source)
    for parts in pieces:
        for current, _ in parts:
            if current.is_form:
                raise UsageError(
                    f"{current.piece_id} is a form: read its scan again by the new template"
                )
            summary.previous_review_count += current.status == "review"
            _add_previous_value(current, rules, summary)
        old_grade = "+".join(sorted({_get_outcome_label(part.current) for part in parts}))
        result = regrade_piece([_restore_findings(part, rules) for part in parts], rules)
        summary.transitions[old_grade, _get_outcome_label(result)] += 1
        yield result


def _get_face_source(stored: StoredResult) -> tuple[str, tuple[int | None, int]]:
    """Return the source, page and piece number that pair faces. The daemon's are never paired."""
    result = stored.current
    return "" if result.graded_at else result.source, (result.page, result.piece_number)


def _restore_findings(stored: StoredResult, rules: Rules) -> Result:
    """Return the piece's original result, with its current list of corrections."""
    current, original = stored
    if original is not None:
        original.corrections = current.corrections
        return original
    # Version 0.2.0 cleared `doubts` with a manual grade, and an export has no original.
    manual_grades = get_active_corrections(current.corrections or [], "grade")
    may_lack_doubts = current.software_version is msgspec.UNSET and current.rules in manual_grades
    if may_lack_doubts and not current.doubts and rules.version not in manual_grades:
        (current.faces or [current])[0].doubts.append(UNKNOWN_REVIEW_REASONS)
    return current


def _get_outcome_label(result: Result) -> str:
    return result.grade or f"({result.status})"


def _add_previous_value(result: Result, rules: Rules, summary: RegradeSummary) -> None:
    """Add the stored value or, if there is none, that of the old grade at the new prices."""
    if result.value is not None:
        summary.previous_value += result.value
    elif rules.prices and result.grade in rules.grades and result.width_mm and result.length_mm:
        grade_index = rules.grades.index(str(result.grade))
        summary.previous_value += float(
            rules.prices.compute_value(grade_index, result.width_mm, result.length_mm)
        )
    elif result.grade is not None:
        summary.unpriced_count += 1
