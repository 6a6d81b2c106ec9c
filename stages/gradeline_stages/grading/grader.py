"""The one path from a piece's findings to its grade."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from msgspec import UNSET

from gradeline_stages.core.result import Result, Trim
from gradeline_stages.grading.explanations import explain_uncertainty, explain_violations
from gradeline_stages.grading.rules.face_plan import FacePlan
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.grading.sampling import SAMPLE_COUNT, GradeSampler
from gradeline_stages.grading.trimming import find_best_section

REVIEW_REASON_PREFIX = "review: "  # stored in results


def grade_result(result: Result, rules: Rules) -> None:
    """Set the verdict of the single-face `result` by `rules`, replacing any earlier one.

    An empty or failed result keeps its status.
    """
    result.rules = rules.version
    result.plan = UNSET
    not_assessed = (
        rules.check_classes(result.classes) if result.classes else rules.file.not_assessed
    )
    result.not_assessed = list(not_assessed)
    if result.status in ("empty", "failed"):
        return
    sampler = GradeSampler(result, rules)
    evaluation = sampler.evaluate_limits()
    grades = sampler.sample_grades()
    chosen_grade = choose_grade(evaluation.grade, grades, rules, result)
    result.misses, result.reasons = explain_violations(
        sampler, evaluation, min(chosen_grade, evaluation.grade)
    )
    set_verdict(
        result,
        rules,
        (evaluation.grade, chosen_grade),
        grades,
        lambda sample_index: explain_uncertainty(sampler, evaluation, sample_index),
    )
    sample_index = find_sample_for_grade(chosen_grade, evaluation.grade, grades)
    compute_value(result, rules, chosen_grade, [sampler], None, sample_index)


def choose_grade(nominal_grade: int, grades: np.ndarray, rules: Rules, result: Result) -> int:
    """Return the grade index to report: in review the likeliest, else that of minimum loss.

    `grades` holds the sampled grade indices. `nominal_grade` wins ties, and then the worse grade.
    """
    if not (_list_review_reasons(result, rules) or _is_uncertain(nominal_grade, grades, rules)):
        return choose_min_loss_grade(nominal_grade, grades, rules)
    counts = np.bincount(grades, minlength=len(rules.grades)).tolist()
    return max(range(len(counts)), key=lambda grade: (counts[grade], grade == nominal_grade, grade))


def choose_min_loss_grade(nominal_grade: int, grades: np.ndarray, rules: Rules) -> int:
    """Return the grade of minimum expected loss over the sampled `grades`.

    `nominal_grade`, that of the regions as reported, wins ties, and applies if `rules` has no
    losses.
    """
    if rules.losses is None:
        return nominal_grade
    losses = np.bincount(grades, minlength=len(rules.grades)) @ rules.losses
    return nominal_grade if losses[nominal_grade] <= losses.min() + 1e-9 else int(losses.argmin())


def find_sample_for_grade(chosen_grade: int, nominal_grade: int, grades: np.ndarray) -> int | None:
    """Return the index in `grades` nearest to `chosen_grade`, or None if that is nominal.

    Trimming uses this sample, so that it agrees with the grade.
    """
    return None if chosen_grade == nominal_grade else int(np.abs(grades - chosen_grade).argmin())


def set_verdict(
    result: Result,
    rules: Rules,
    nominal_and_chosen: tuple[int, int],
    grades: np.ndarray,
    explain_sample: Callable[[int], str],
) -> None:
    """Set the grade, grade probabilities, status and review reasons of `result`.

    `grades` holds the (SAMPLE_COUNT,) sampled grade indices. `explain_sample` describes how the
    sample with a given index differs from the regions as reported.
    """
    nominal_grade, chosen_grade = nominal_and_chosen
    names = rules.grades
    counts = np.bincount(grades, minlength=len(names)).tolist()
    result.grade = names[chosen_grade]
    result.grade_chances = _compute_grade_probabilities(grades, rules)
    review_reasons = _list_review_reasons(result, rules)
    is_uncertain = _is_uncertain(nominal_grade, grades, rules)
    result.status = "review" if review_reasons or is_uncertain else "ok"
    if is_uncertain or chosen_grade != nominal_grade:
        runner_up = max(
            (g for g in range(len(names)) if g != nominal_grade), key=counts.__getitem__
        )
        # In review the chosen grade is the likeliest, so the alternative is the nominal one.
        is_likeliest = result.status == "review" and chosen_grade != nominal_grade
        alternative = nominal_grade if is_likeliest else runner_up
        explanation = "by the costs alone"
        if counts[runner_up]:
            explanation = (
                f"it may be {names[alternative]} ({counts[alternative] / SAMPLE_COUNT:.0%}), "
                + explain_sample(int((grades == runner_up).argmax()))
            )
        if chosen_grade != nominal_grade:
            criterion = "is the likeliest grade" if is_likeliest else "has the least expected loss"
            choice_reason = f"{names[chosen_grade]} {criterion}"
            skipped_grades = [
                f"not {names[g]}: {choice_reason}" for g in range(nominal_grade, chosen_grade)
            ]
            result.reasons += skipped_grades or [
                f"read as {names[nominal_grade]}, but {choice_reason}"
            ]
        if is_uncertain:
            review_reasons.append(explanation)
        else:
            result.reasons[-1] += f"; {explanation}"
    result.reasons += [REVIEW_REASON_PREFIX + reason for reason in review_reasons]


def _list_review_reasons(result: Result, rules: Rules) -> list[str]:
    """Return the review reasons of `result` that do not depend on the sampled grades."""
    reasons = result.doubts + rules.explain_unmentioned_classes(result)
    if rules.file.piece.max_crook and all(
        face.crook_mm is UNSET for face in result.faces or [result]
    ):
        reasons.append("the rules limit crook, which could not be measured on this piece")
    if rules.limits_color and not all(
        face.color_lab for face in result.faces or [result] if face.width_mm
    ):
        reasons.append("the rules limit colour, which was not measured on this piece")
    return reasons


def _is_uncertain(grade: int, grades: np.ndarray, rules: Rules) -> bool:
    """Return whether too few of the sampled `grades` equal the index `grade` to accept it."""
    certainty = grades.tolist().count(grade) / SAMPLE_COUNT
    return certainty < rules.file.review.least_certainty


def _compute_grade_probabilities(grades: np.ndarray, rules: Rules) -> dict[str, float]:
    counts = np.bincount(grades, minlength=len(rules.grades)).tolist()
    return {name: n / SAMPLE_COUNT for name, n in zip(rules.grades, counts, strict=True) if n}


def compute_value(
    result: Result,
    rules: Rules,
    grade: int,
    samplers: list[GradeSampler],
    face_plan: FacePlan | None,
    sample_index: int | None,
) -> None:
    """Set the value of `result` at the index `grade`, and its most valuable trim.

    The last three parameters are those of `find_best_section`. The status is from all samples.
    """
    result.value = result.trim = None
    prices = rules.prices
    if prices is None:
        return
    assert result.width_mm is not None and result.length_mm is not None
    result.value = round(float(prices.compute_value(grade, result.width_mm, result.length_mm)), 4)
    if not prices.trim_lengths_mm or {"top", "bottom"} & set(result.cut_sides):
        return
    size_mm = (result.width_mm, result.length_mm)
    if section := find_best_section(samplers, face_plan, prices, size_mm, sample_index):
        result.trim = Trim(
            *(rules.grades[section.grade], section.top_mm, section.bottom_mm, section.value),
            get_section_status(section.grade, section.sampled_grades, result, rules),
            _compute_grade_probabilities(section.sampled_grades, rules),
        )


def get_section_status(
    grade: int, sampled_grades: np.ndarray, result: Result, rules: Rules
) -> Literal["ok", "review"]:
    """Return the status of a section of `result` that is sold at the index `grade`.

    `sampled_grades` holds the section's (SAMPLE_COUNT,) grade indices. Samples that are better than
    `grade` count in its favor only if it is also the grade of the whole piece, which is then `ok`.
    """
    is_piece_grade = result.status == "ok" and rules.grades[grade] == result.grade
    if is_piece_grade:
        sampled_grades = np.maximum(sampled_grades, grade)
    is_uncertain = _is_uncertain(grade, sampled_grades, rules)
    return "review" if is_uncertain or _list_review_reasons(result, rules) else "ok"
