"""The questions that resolve a piece in review, each with its candidate answers."""

from dataclasses import dataclass

from gradeline.jobs.corrections import (
    CorrectionKind,
    apply_corrections,
    get_effective_class,
    get_regions_by_subject,
)
from gradeline.review.rule_lookup import RuleLookup
from gradeline.review.stored_results import load_field_validator
from gradeline.store.connection import StoreConnection
from gradeline_stages.core.corrections import get_active_corrections
from gradeline_stages.core.result import SOUND, Correction, Defect, Result
from gradeline_stages.forms.corrections import FieldValidator
from gradeline_stages.grading.rules.rule_set import Rules

MAX_EVALUATED_REGIONS = 16  # of one piece, largest first
MAX_REGION_OPTIONS = 4
MIN_PURITY_GAIN = 0.005


@dataclass(frozen=True)
class ReviewOption:
    """One candidate answer. `grade` is the piece's grade after it, for a region only."""

    value: str
    probability: float | None = None
    grade: str | None = None


@dataclass(frozen=True)
class ReviewQuestion:
    """A correction to ask for. Except in an audit, `options` start with the current value."""

    kind: CorrectionKind
    subject: str
    options: list[ReviewOption]


def list_questions(
    connection: StoreConnection, lookup: RuleLookup, result: Result, is_audit: bool = False
) -> list[ReviewQuestion]:
    """Return the questions for `result`, most informative first; none unless it is in review.

    With `is_audit`, a piece that is `ok` gets one for its grade, which does not reveal it.
    """
    if is_audit and result.status == "ok":
        options = list(map(ReviewOption, lookup.get_rules(result.rules).grades))
        return [ReviewQuestion("grade", result.rules, options)]
    if result.status != "review":
        return []
    if result.is_form:
        return _list_form_questions(result, load_field_validator(connection, result))
    rules = lookup.get_rules(result.rules)
    grades = sorted(rules.grades, key=lambda grade: grade != result.grade)
    options = [ReviewOption(grade, result.grade_chances.get(grade)) for grade in grades]
    return [*rank_region_questions(result, rules), ReviewQuestion("grade", rules.version, options)]


def rank_region_questions(result: Result, rules: Rules) -> list[ReviewQuestion]:
    """Return a question for each region of `result` that makes its grade under `rules` uncertain.

    They are sorted by the expected reduction in the Gini impurity of the grade distribution.
    """
    corrected_subjects = get_active_corrections(result.corrections or [], "region")
    regions = [
        (subject, region)
        for subject, region in get_regions_by_subject(result).items()
        if region.confidence >= rules.file.review.least_chance and subject not in corrected_subjects
    ]
    regions.sort(key=lambda item: -item[1].across_mm - item[1].along_mm)
    scored_questions = []
    for subject, region in regions[:MAX_EVALUATED_REGIONS]:
        probabilities = _get_candidate_classes(region, result)
        options = []
        weighted_purity = 0.0
        for label, probability in probabilities.items():
            correction = Correction("", "", "region", subject, None, label)
            outcome = apply_corrections(result, [correction], rules)
            weighted_purity += probability * _compute_purity(outcome)
            options.append(ReviewOption(label, probability, outcome.grade))
        gain = weighted_purity / sum(probabilities.values()) - _compute_purity(result)
        if gain > MIN_PURITY_GAIN:
            scored_questions.append((gain, ReviewQuestion("region", subject, options)))
    scored_questions.sort(key=lambda item: -item[0])
    return [question for _, question in scored_questions]


def _get_candidate_classes(region: Defect, result: Result) -> dict[str, float]:
    """Return probabilities by class: the effective class, the most probable ones, and `sound`."""
    probabilities = {region.label: region.confidence, SOUND: 1 - region.confidence}
    probabilities |= region.probabilities
    ranked_labels = sorted(probabilities, key=lambda label: -probabilities[label])
    labels = (get_effective_class(region, result), *ranked_labels[: MAX_REGION_OPTIONS - 1], SOUND)
    return {label: probabilities[label] for label in labels}


def _compute_purity(result: Result) -> float:
    """Return 1 - Gini impurity, which can rise even if the most probable grade stays the same."""
    return sum(probability**2 for probability in result.grade_chances.values())


def _list_form_questions(form: Result, validator: FieldValidator) -> list[ReviewQuestion]:
    """Ask for the fields in review, those of missing pages last, and then for an acceptance."""
    questions = []
    scanned_pages = {page.template_page for page in form.pages or []}
    page_numbers = validator.get_page_numbers()
    fields = form.fields or {}
    for name in sorted(fields, key=lambda name: page_numbers.get(name) not in scanned_pages):
        field = fields[name]
        if field.status != "review":
            continue
        probabilities: dict[str, float | None] = {field.value: field.confidence}
        for value, probability in field.alternatives:
            probabilities.setdefault(value, probability)
        for value in (field.suggestion or field.value, *validator.get_options(name)):
            probabilities.setdefault(value, None)
        options = [ReviewOption(value, probability) for value, probability in probabilities.items()]
        questions.append(ReviewQuestion("field", name, options))
    if form.doubts:
        questions.append(ReviewQuestion("grade", form.rules, [ReviewOption("ok")]))
    return questions
