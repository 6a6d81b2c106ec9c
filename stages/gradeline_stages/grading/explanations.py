"""Format the reasons for a grade: limit violations and sources of uncertainty."""

import numpy as np

from gradeline_stages.core.result import SOUND, Defect, LimitViolation
from gradeline_stages.grading.rules.formatting import RATE_SUFFIXES
from gradeline_stages.grading.rules.limits import DEFECT_KINDS, Limit
from gradeline_stages.grading.rules.quantities import MM_PER_UNIT
from gradeline_stages.grading.sampling import GradeSampler, LimitEvaluation

MEASURE_WORDS = {"across": " across", "along": " along", "depth": " deep"}


def explain_violations(
    sampler: GradeSampler, evaluation: LimitEvaluation, below_grade: int
) -> tuple[list[LimitViolation], list[str]]:
    """Return the violations in `evaluation` of grades better than the index `below_grade`.

    They are returned as records in mm, and as text in the rule file's units.
    """
    rules = sampler.rules
    violations = []
    reasons = []
    for row, (fails, total, amount) in enumerate(evaluation.outcomes.tolist()):
        limit = rules.limits[row]
        if limit.grade >= below_grade:
            break
        if not fails:
            continue
        weights = evaluation.weights[row].tolist()
        # Under a count, the largest defect stands for the rest.
        members = sorted(
            (index for index, weight in enumerate(weights) if weight),
            key=lambda index: (-weights[index], -sampler.defects[index].across_mm),
        )
        if limit.kind == "max_size":  # the largest that is not let off as an exception
            members.insert(0, members.pop(limit.exceptions))
            total = weights[members[0]]
        violation = LimitViolation(
            grade=rules.grades[limit.grade],
            rule=limit.name,
            measured=round(total, 4),
            limit=round(amount, 4),
            unit=_format_unit(limit, "mm") + RATE_SUFFIXES[limit.per],
            defects=[sampler.region_indices[index] for index in members],
        )
        deciding_defect = sampler.defects[members[0]] if members else None
        violations.append(violation)
        text = _format_violation(violation, limit, deciding_defect, rules.file.units)
        reasons.append(f"not {violation.grade}: {text}")
    return violations, reasons


def explain_uncertainty(
    sampler: GradeSampler, evaluation: LimitEvaluation, sample_index: int
) -> str:
    """Describe the region that differs most between `evaluation` and sample `sample_index`."""
    sample_evaluation = sampler.evaluate_limits(sample_index)
    if sample_evaluation.grade == evaluation.grade:
        return "as the frame cuts the piece, so its full size is unknown"
    is_boundary_limit = sampler.rules.table["grade"] == min(
        sample_evaluation.grade, evaluation.grade
    )
    rows = is_boundary_limit & (sample_evaluation.outcomes[:, 0] != evaluation.outcomes[:, 0])
    changes = np.abs(sample_evaluation.weights[rows] - evaluation.weights[rows])
    if not changes.size:
        return "as several regions are uncertain"
    region = sampler.defects[int(changes.max(0).argmax())]
    class_probabilities = region.probabilities or {
        region.label: region.confidence,
        SOUND: 1 - region.confidence,
    }
    probabilities = ", ".join(
        f"{name} {probability:.0%}"
        for name, probability in sorted(class_probabilities.items(), key=lambda pair: -pair[1])
        if probability >= sampler.rules.file.review.least_chance
    )
    units = sampler.rules.file.units
    size = " x ".join(
        f"{mm / MM_PER_UNIT[units]:.3g}" for mm in (region.across_mm, region.along_mm)
    )
    error = f" ±{region.size_error:.0%}" if region.size_error else ""
    position = _format_position(region, units)
    return f"by the region of {size} {units}{error} {position} ({probabilities})"


def _format_unit(limit: Limit, units: str) -> str:
    words = {"length": units, "area": f"{units}²", "count": "defects", "percent": "% of the area"}
    return words.get(limit.dimension, "")


def _format_position(defect: Defect, units: str) -> str:
    digits, mm = (0, 1.0) if units == "mm" else (1, MM_PER_UNIT[units])
    return f"at x {defect.x_mm / mm:.{digits}f}, y {defect.y_mm / mm:.{digits}f} {units}"


def _format_violation(
    violation: LimitViolation, limit: Limit, deciding_defect: Defect | None, units: str
) -> str:
    unit = _format_unit(limit, units)
    scale = MM_PER_UNIT[units] ** {"length": 1, "area": 2}.get(limit.dimension, 0)
    measured, bound = _format_distinguishably(
        violation.measured / scale, violation.limit / scale, 1 if units == "mm" else 2
    )
    if limit.kind not in DEFECT_KINDS or deciding_defect is None:
        word = "at least" if limit.kind.startswith("min") else "limit"
        suffix = f" {unit}".rstrip()
        return f"{limit.kind[4:]} {measured}{suffix}, {word} {bound}{suffix}"
    position = _format_position(deciding_defect, units)
    zone = "" if limit.zone == "anywhere" else f" in the {limit.zone} zone"
    if limit.kind == "max_size":
        suffix = MEASURE_WORDS.get(limit.measure, "")
        allowed = f"limit {bound} {unit}" if violation.limit else "none allowed"
        if limit.exceptions:
            allowed += f", {len(violation.defects)} over it and {limit.exceptions} let off"
        measurement = f"{deciding_defect.label} {measured} {unit}{suffix}{zone}"
        return f"{measurement}, {allowed} ({limit.name}; {position})"
    if limit.kind == "max_count":
        amount = f"count {measured}{RATE_SUFFIXES[limit.per]}{zone}, limit {bound}"
    elif limit.kind == "max_sum":
        amount = f"sum {measured} {unit}{RATE_SUFFIXES[limit.per]}{zone}, limit {bound} {unit}"
    else:
        amount = f"{measured}{unit}{zone}, limit {bound}%"
    return f"{limit.name}: {amount} (largest: {deciding_defect.label} {position})"


def _format_distinguishably(measured: float, bound: float, digits: int) -> tuple[str, str]:
    """Format `measured` and `bound` with `digits` decimals, or more if needed to differ."""
    while digits < 6 and round(measured, digits) == round(bound, digits):
        digits += 1
    return f"{round(measured, digits):.10g}", f"{round(bound, max(digits, 3)):.10g}"
