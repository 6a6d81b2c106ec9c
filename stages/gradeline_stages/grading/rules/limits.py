"""Turn a rule file's tables into single limits: one for each rule, statistic and grade."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradeline_stages.grading.rules.grades import Grades, RuleError
from gradeline_stages.grading.rules.quantities import Dimension, Quantity, parse_quantity
from gradeline_stages.grading.rules.schema import Rule, RuleFile
from gradeline_stages.kernels import limits as codes

ZERO = Quantity()
COLOR_ATTRIBUTES = ("lightness", "chroma", "hue")  # CIELAB in polar form: L*, C* and h in degrees


@dataclass(frozen=True)
class Limit:
    key: str  # in the file, without the grade
    name: str
    kind: str  # max_size, max_count, min_width, ...
    grade: int = 0
    bound: Quantity = ZERO
    classes: tuple[str, ...] = ()
    measure: str = "mean_diameter"
    per: str = "piece"
    ignore: Quantity = ZERO
    zone: str = "anywhere"
    zone_width: Quantity = ZERO
    exceptions: int = 0
    file_index: int = 0  # its index in the order of the file

    @property
    def dimension(self) -> Dimension:
        if self.kind[4:] in COLOR_ATTRIBUTES:
            return "number"
        if self.kind == "max_count":
            return "count"
        if self.kind == "max_area_percent":
            return "percent"
        return "area" if self.measure == "area" else "length"


KINDS = {
    "max_size": codes.SIZE,
    "max_count": codes.COUNT,
    "max_sum": codes.SUM,
    "max_area_percent": codes.AREA_PERCENT,
    "min_width": codes.MIN_WIDTH,
    "max_width": codes.MAX_WIDTH,
    "min_length": codes.MIN_LENGTH,
    "max_length": codes.MAX_LENGTH,
    "max_crook": codes.MAX_ATTRIBUTE,
    **{f"min_{name}": codes.MIN_ATTRIBUTE for name in COLOR_ATTRIBUTES},
    **{f"max_{name}": codes.MAX_ATTRIBUTE for name in COLOR_ATTRIBUTES},
}
# Of a piece, in the order in which the kernels receive them.
ATTRIBUTES = ("crook", *COLOR_ATTRIBUTES)
MEASURES = {
    "across": codes.ACROSS,
    "along": codes.ALONG,
    "mean_diameter": codes.MEAN_DIAMETER,
    "area": codes.AREA,
    "depth": codes.DEPTH,
}
RATES = {
    "piece": codes.PER_PIECE,
    "m2": codes.PER_M2,
    "metre_of_width": codes.PER_METER_OF_WIDTH,
    "worst_metre": codes.WORST_METER,
}
ZONES = {"anywhere": codes.ANYWHERE, "edge": codes.EDGE_ZONE, "end": codes.END_ZONE}
DEFECT_KINDS = tuple(KINDS)[:4]


def parse_limits(file: RuleFile, grades: Grades) -> list[Limit]:
    """Return every limit in `file`, sorted by index in `grades`. Raises RuleError."""
    limits: list[Limit] = []
    for number, rule in enumerate(file.rule, 1):
        limits += _parse_rule(rule, f"rule[{number}]", file, grades)
    for kind, table in file.piece:
        template = Limit(f"piece.{kind}", f"the piece's {kind[4:]}", kind)
        limits += _parse_grade_table(template, table, file.units, grades)
    if not limits:
        raise RuleError("rule", "there are no limits, so every piece would get the best grade")
    limits = [replace(limit, file_index=index) for index, limit in enumerate(limits)]
    return sorted(limits, key=lambda limit: limit.grade)


def build_limit_table(limits: list[Limit], is_pro_rata: bool) -> np.ndarray:
    """Return `limits` as a structured array for the kernels; `is_pro_rata` scales rates."""
    rows = [
        (
            *(limit.grade, KINDS[limit.kind], _get_measure_code(limit), RATES[limit.per]),
            *(ZONES[limit.zone], limit.exceptions, is_pro_rata),
            *(limit.bound, limit.ignore, limit.zone_width),
        )
        for limit in limits
    ]
    return np.array(rows, codes.LIMIT)


def _get_measure_code(limit: Limit) -> int:
    attribute = limit.kind[4:]
    return ATTRIBUTES.index(attribute) if attribute in ATTRIBUTES else MEASURES[limit.measure]


def expand_groups(names: list[str], groups: dict[str, list[str]]) -> tuple[str, ...]:
    """Return `names` with each key of `groups` replaced by its classes, without repeats."""
    return tuple(dict.fromkeys(label for name in names for label in groups.get(name, [name])))


def _parse_quantity_at(
    key: str, raw_value: Any, dimension: Dimension, units: str
) -> Quantity | None:
    try:
        return parse_quantity(raw_value, dimension, units)
    except (ValueError, OverflowError) as error:
        raise RuleError(key, error) from None


def parse_finite_quantity(key: str, raw_value: Any, dimension: Dimension, units: str) -> Quantity:
    """Like `parse_quantity`, but reject "any", and raise RuleError for `key`."""
    if (quantity := _parse_quantity_at(key, raw_value, dimension, units)) is None:
        raise RuleError(key, '"any" has no meaning here')
    return quantity


def _parse_rule(rule: Rule, key: str, file: RuleFile, grades: Grades) -> Iterator[Limit]:
    if not any(getattr(rule, kind) for kind in DEFECT_KINDS):
        raise RuleError(key, f"sets no limit: give one of {', '.join(DEFECT_KINDS)}")
    if rule.per != "piece" and not (rule.max_count or rule.max_sum):
        raise RuleError(f"{key}.per", "applies to max_count and max_sum, and the rule has neither")
    if rule.edge_zone is not None and rule.end_zone is not None:
        raise RuleError(key, "has both edge_zone and end_zone: write a rule for each")
    name = rule.name or ", ".join(rule.classes)
    base = Limit(key, name, "max_size", classes=expand_groups(rule.classes, file.groups))
    base = replace(base, measure=rule.measure)
    ignore = parse_finite_quantity(
        f"{key}.ignore_up_to", rule.ignore_up_to, base.dimension, file.units
    )
    base = replace(base, ignore=ignore)
    for zone, raw_value in (("edge", rule.edge_zone), ("end", rule.end_zone)):
        if raw_value is not None:
            zone_width = parse_finite_quantity(
                f"{key}.{zone}_zone", raw_value, "length", file.units
            )
            base = replace(base, zone=zone, zone_width=zone_width)
    exceptions = grades.index_table(rule.exceptions, f"{key}.exceptions")
    for kind in DEFECT_KINDS:
        per = rule.per if kind in ("max_count", "max_sum") else "piece"
        template = replace(base, key=f"{key}.{kind}", kind=kind, per=per)
        for limit in _parse_grade_table(template, getattr(rule, kind), file.units, grades):
            if kind != "max_size" or not (allowed := exceptions.pop(limit.grade, None)):
                yield limit
                continue
            yield replace(limit, exceptions=allowed.count)
            up_to_key = f"{key}.exceptions.{grades[limit.grade]}.up_to"
            if (
                up_to := _parse_quantity_at(up_to_key, allowed.up_to, limit.dimension, file.units)
            ) is not None:
                if _is_below(up_to, limit.bound):
                    raise RuleError(
                        up_to_key, "is smaller than the max_size that it is an exception to"
                    )
                yield replace(limit, bound=up_to)
    if exceptions:
        raise RuleError(f"{key}.exceptions", f"grade {grades[min(exceptions)]} has no max_size")


def _parse_grade_table(
    template: Limit, table: dict[str, Any], units: str, grades: Grades
) -> list[Limit]:
    """Return a limit for each grade in `table`. Only the worst grades may be omitted."""
    limits: list[Limit] = []
    for expected, (grade, raw_value) in enumerate(grades.index_table(table, template.key).items()):
        if grade != expected:
            raise RuleError(
                template.key, f'grade {grades[expected]} is missing: give it a limit, or "any"'
            )
        key = f"{template.key}.{grades[grade]}"
        if (bound := _parse_quantity_at(key, raw_value, template.dimension, units)) is None:
            continue
        if grade == len(grades) - 1:
            raise RuleError(
                key, 'the last grade takes all that is left: add one after it, such as "reject"'
            )
        if error_message := _validate_bound(
            template,
            bound,
            limits[-1].bound if limits and limits[-1].grade == grade - 1 else None,
            grade,
        ):
            raise RuleError(key, error_message)
        limits.append(replace(template, grade=grade, bound=bound))
    return limits


def _validate_bound(
    template: Limit, bound: Quantity, better_bound: Quantity | None, grade: int
) -> str | None:
    """Return an error message if `bound` is invalid, given the next better grade's bound."""
    if template.kind == "max_area_percent" and bound.constant > 100:
        return "is over 100%"
    if template.kind == "max_size" and any(bound) and _is_below(bound, template.ignore):
        return "is smaller than ignore_up_to, so it would never apply"
    is_stricter = better_bound is None or _is_below(bound, better_bound)
    if grade and is_stricter and template.kind in DEFECT_KINDS:
        return "is stricter than the better grade's limit; grades go best first"
    return None


def _is_below(first: Quantity, second: Quantity) -> bool:
    return first != second and _is_within(first, second)


def _is_within(first: Quantity, second: Quantity) -> bool:
    return all(a <= b for a, b in zip(first, second, strict=True))
