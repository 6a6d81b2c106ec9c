"""Validate an operator's answer, and store it as a correction."""

import time
from dataclasses import dataclass

from gradeline.jobs.corrections import (
    CorrectionKind,
    apply_corrections,
    get_effective_class,
    get_regions_by_subject,
)
from gradeline.outputs.formats.parser import parse_result
from gradeline.review.boxes import DrawnBox, create_box_correction
from gradeline.review.errors import ConflictError
from gradeline.review.revisions import check_revision, find_correction_before
from gradeline.review.rule_lookup import RuleLookup
from gradeline.review.stored_results import (
    get_original_result,
    get_result_line,
    load_field_validator,
)
from gradeline.store.audits import set_audit_outcome
from gradeline.store.connection import StoreConnection
from gradeline.store.images import pin_images
from gradeline.store.queries import get_version_content
from gradeline.store.writer import StoreWriter, format_timestamp
from gradeline_stages.characters.hypotheses import UNKNOWN
from gradeline_stages.core.corrections import get_active_corrections
from gradeline_stages.core.errors import UsageError, suggest_closest
from gradeline_stages.core.result import SOUND, Correction, Result
from gradeline_stages.forms.corrections import apply_form_corrections
from gradeline_stages.forms.manual_entry import DISMISSED, apply_manual_entry, list_template_pages
from gradeline_stages.grading.rules.rule_set import Rules

MAX_CORRECTIONS_PER_PIECE = 5000


@dataclass(frozen=True)
class ReviewAnswer:
    """An operator's `value` for `subject`. None withdraws the earlier correction."""

    author: str
    kind: CorrectionKind
    subject: str  # a region's subject or a field's name; ignored for a grade
    value: str | None
    revision: str | None = None  # of the piece that the operator saw
    undoes: str | None = None  # the timestamp of the correction to undo; `value` is then ignored
    box: DrawnBox | None = None  # of the region `subject` or, without one, of a new region


@dataclass(frozen=True)
class PendingCorrection:
    """A corrected result that is not stored yet."""

    row_id: int
    base_line: str  # the stored line that it was computed from
    result: Result
    warning: str | None  # a field rule that the value violates
    grade_error: int | None = None  # the manual grade's index minus that of the first verdict


def prepare_correction(
    connection: StoreConnection, lookup: RuleLookup, row_id: int, answer: ReviewAnswer
) -> PendingCorrection:
    """Compute the result of the piece `row_id` after `answer`, without changing the store.

    Raises `NotFoundError` if there is no such piece, `ConflictError` if `answer` is stale, and
    `UsageError` if it is invalid.
    """
    line = get_result_line(connection, row_id)
    current = parse_result(line)
    if answer.revision:
        check_revision(current, answer.revision)
    original = get_original_result(connection, row_id)
    is_failed_scan = original.is_form and original.status == "failed"
    if current.status in ("empty", "failed") and not (is_failed_scan and answer.kind == "template"):
        raise UsageError(f"a piece that is {current.status} has nothing to correct")
    if len(current.corrections or []) >= MAX_CORRECTIONS_PER_PIECE:
        raise UsageError(f"a piece can have at most {MAX_CORRECTIONS_PER_PIECE:,} corrections")
    rules = None if current.is_form else lookup.get_rules(current.rules)
    rules_json = get_version_content(connection, current.rules) if is_failed_scan else None
    correction = _create_correction(answer, current, rules, rules_json)
    if answer.undoes:
        previous = find_correction_before(current, correction, answer.undoes)
        correction.now = previous.now if previous else None
        correction.region = previous.region if previous else None
    corrections = [*(current.corrections or []), correction]
    if rules is not None:
        result = apply_corrections(original, corrections, rules)
        grade_error = None
        has_manual_grade = rules.version in get_active_corrections(corrections, "grade")
        if has_manual_grade and result.grade and original.grade and original.grade in rules.grades:
            grade_error = rules.grades.index(result.grade) - rules.grades.index(original.grade)
        return PendingCorrection(row_id, line, result, None, grade_error)
    validator = load_field_validator(connection, current)
    if correction.kind == "field" and correction.now:
        correction.now = validator.normalize_value(correction.subject, correction.now)
    if is_failed_scan:
        result = apply_manual_entry(original, corrections, rules_json)
    else:
        result = apply_form_corrections(original, corrections, validator)
    warning = None if correction.now is None else validator.get_warning(correction.subject, result)
    return PendingCorrection(row_id, line, result, warning)


def save_correction(connection: StoreConnection, pending: PendingCorrection) -> None:
    """Store `pending` within the caller's transaction, and exempt its images from pruning.

    Raises `ConflictError` if the piece has changed since `prepare_correction` read it.
    """
    if get_result_line(connection, pending.row_id) != pending.base_line:
        raise ConflictError(f"another console has just changed piece number {pending.row_id}")
    StoreWriter(connection).replace_verdict(pending.row_id, pending.result)
    pin_images(connection, pending.row_id)
    set_audit_outcome(connection, pending.row_id, pending.grade_error)


def _create_correction(
    answer: ReviewAnswer, result: Result, rules: Rules | None, templates_json: str | None
) -> Correction:
    """`templates_json` has the templates that a failed scan can be keyed in by; else it is None."""
    subject = answer.subject
    allowed_values = None
    current_values: dict[str, str | None]
    if answer.kind == "field":
        current_values = {name: field.value for name, field in (result.fields or {}).items()}
    elif answer.kind == "template":
        if templates_json is None:
            raise UsageError("kind: 'template' is only for a scan of a form that failed")
        subject = ""
        choice = get_active_corrections(result.corrections or [], "template").get(subject)
        current_values = {subject: choice.now if choice else None}
        allowed_values = [*list_template_pages(templates_json), DISMISSED]
    elif answer.kind == "region":
        current_values = {
            name: get_effective_class(region, result)
            for name, region in get_regions_by_subject(result).items()
        }
        if answer.box and not subject:
            current_values[subject] = SOUND
        allowed_values = [*(result.classes or (rules.classes if rules else [])), SOUND]
    else:
        subject = result.rules
        current_values = {subject: result.grade or result.status}
        allowed_values = list(rules.grades) if rules else ["ok"]
    if subject not in current_values:
        raise UsageError(f"this piece has no {answer.kind} '{subject}'")
    value = answer.value and answer.value.strip()
    if value and UNKNOWN in value and value == current_values[subject]:
        raise UsageError(f"'{UNKNOWN}' stands for what could not be read: type over it")
    if allowed_values and value is not None and value not in allowed_values:
        hint = suggest_closest(value, allowed_values)
        raise UsageError(f"'{value}' is not a choice here: {hint}")
    timestamp = format_timestamp(time.time())
    correction = Correction(
        answer.author, timestamp, answer.kind, subject, current_values[subject], value
    )
    if answer.box:
        return create_box_correction(correction, result, answer.box)
    previous = get_active_corrections(result.corrections or [], answer.kind).get(subject)
    if previous and value is not None:
        correction.region = previous.region  # another class keeps a corrected box
    return correction
