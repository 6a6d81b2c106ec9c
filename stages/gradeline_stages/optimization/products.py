"""The products of a cutting list: their grades, sizes and prices."""

import math
from dataclasses import dataclass

import numpy as np

from gradeline_stages.core.errors import suggest_closest
from gradeline_stages.grading.interval_runs import AXES
from gradeline_stages.grading.rules.grades import RuleError
from gradeline_stages.grading.rules.limits import expand_groups, parse_finite_quantity
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.kernels.limits import TOLERANCE
from gradeline_stages.optimization.schema import ProductTable

DIMENSION_NAMES = ("width", "length")  # by axis
MIN_SIZE_MM = 10
MAX_SIZE_MM = 100_000
MAX_SIZE_COUNT = 2000  # on one axis
MAX_FORMATTED_SIZES = 8


@dataclass(frozen=True)
class Sizes:
    """The widths or lengths of a product, in mm: those `listed`, or else any in the range."""

    listed: tuple[float, ...] = ()
    min_mm: float = 0.0
    max_mm: float = math.inf

    def __str__(self) -> str:
        if 0 < len(self.listed) <= MAX_FORMATTED_SIZES:
            return ", ".join(f"{size:g}" for size in self.listed)
        if self.listed:
            return f"{len(self.listed)} from {self.listed[0]:g} to {self.listed[-1]:g}"
        return f"from {self.min_mm:g}" + (f" to {self.max_mm:g}" if self.max_mm < math.inf else "")

    def get_sold_size(self, size_mm: float) -> float:
        """Return the size that is paid for in a piece of `size_mm`, or 0 if it does not qualify."""
        if self.listed:
            return max((size for size in self.listed if size <= size_mm + TOLERANCE), default=0)
        return size_mm if self.min_mm - TOLERANCE <= size_mm <= self.max_mm + TOLERANCE else 0


@dataclass(frozen=True)
class Product:
    name: str
    grade: int  # index of the worst grade that the piece may have
    face_grades: dict[str, int]  # the same, by face name
    excluded_classes: tuple[str, ...]
    sizes: tuple[Sizes, Sizes]  # by axis; always listed on an axis that is cut
    price: float
    per: str
    quantity: int | None
    surplus_price: float

    def get_price(self, produced_count: int) -> float:
        """Return the price of the next section, after `produced_count` have been made."""
        is_filled = self.quantity is not None and produced_count >= self.quantity
        return self.surplus_price if is_filled else self.price


def parse_length(key: str, raw_value: object, units: str, min_mm: float = 0) -> float:
    """Return `raw_value` in mm, or raise RuleError for `key` if it is below `min_mm`."""
    try:
        quantity = parse_finite_quantity(key, raw_value, "length", units)
    except RuleError:
        if isinstance(raw_value, str) and "," in raw_value:
            raise
        raise RuleError(  # the rules' message suggests forms that are not fixed lengths
            key,
            f'{raw_value!r} is not a length: write one as 2400, "2.4 m", "3 1/2 in" or '
            '"8 ft + 6 in"',
        ) from None
    if quantity.of_width or quantity.of_length or not min_mm <= quantity.constant <= MAX_SIZE_MM:
        raise RuleError(
            key,
            f"{raw_value!r} is not a fixed length from {min_mm:g} to {MAX_SIZE_MM:,} mm "
            f"(a number without a unit is in {units})",
        )
    return round(quantity.constant, 3)


def parse_classes(key: str, names: list[str], rules: Rules) -> tuple[str, ...]:
    """Return the classes and groups `names` as classes of `rules`, or raise RuleError for `key`."""
    known_names = [*rules.classes[:-1], *rules.file.groups]
    for name in names:
        if name not in known_names:
            hint = suggest_closest(name, known_names)
            raise RuleError(key, f"'{name}' is not a class or a group of the rules: {hint}")
    classes = expand_groups(names, rules.file.groups)
    return tuple(label for label in classes if label in rules.classes)


def parse_product(
    table: ProductTable, key: str, rules: Rules, units: str, cut_axes: tuple[int, ...]
) -> Product:
    """Return the product of `table`, which is at `key` in its file. Raises RuleError."""
    if table.grade is None and not table.faces:
        raise RuleError(f"{key}.grade", f"is required: one of {', '.join(rules.grades)}")
    if table.surplus_price > table.price:
        raise RuleError(f"{key}.surplus_price", f"is above the price, {table.price:g}")
    if table.surplus_price and table.quantity is None:
        raise RuleError(f"{key}.surplus_price", "applies only with a quantity")
    face_names = {name.casefold(): name for name in (rules.faces.names if rules.faces else ())}
    face_grades = {}
    for face, grade in table.faces.items():
        if face.casefold() not in face_names:
            hint = suggest_closest(face, face_names.values())
            raise RuleError(f"{key}.faces", f"'{face}' is not in the rules' faces.names: {hint}")
        face_grades[face_names[face.casefold()]] = rules.grades.get_index(
            grade, f"{key}.faces.{face}"
        )
    widths, lengths = (
        _parse_sizes(table, key, DIMENSION_NAMES[axis], units, axis in cut_axes) for axis in AXES
    )
    return Product(
        name=table.name,
        grade=rules.grades.get_index(table.grade or rules.grades[-1], f"{key}.grade"),
        face_grades=face_grades,
        excluded_classes=parse_classes(f"{key}.exclude", table.exclude, rules),
        sizes=(widths, lengths),
        price=table.price,
        per=table.per,
        quantity=table.quantity,
        surplus_price=table.surplus_price,
    )


def _parse_sizes(table: ProductTable, key: str, dimension: str, units: str, is_cut: bool) -> Sizes:
    min_key, max_key = f"min_{dimension}", f"max_{dimension}"
    bounds = {
        name: parse_length(f"{key}.{name}", getattr(table, name), units, MIN_SIZE_MM)
        for name in (min_key, max_key)
        if getattr(table, name) is not None
    }
    if (raw_sizes := getattr(table, dimension)) not in (None, []):
        if bounds:
            raise RuleError(f"{key}.{dimension}", f"cannot be combined with {next(iter(bounds))}")
        sizes = {
            parse_length(f"{key}.{dimension}", raw_size, units, MIN_SIZE_MM)
            for raw_size in (raw_sizes if isinstance(raw_sizes, list) else [raw_sizes])
        }
        return Sizes(tuple(sorted(sizes)))
    min_mm, max_mm = bounds.get(min_key, 0), bounds.get(max_key, math.inf)
    if min_mm > max_mm:
        raise RuleError(f"{key}.{min_key}", f"{min_mm:g} mm is above {max_key}, {max_mm:g} mm")
    if not is_cut:
        return Sizes((), min_mm, max_mm)
    if len(bounds) < 2:
        raise RuleError(f"{key}.{dimension}", f"is required, or both {min_key} and {max_key}")
    step_mm = parse_length(f"{key}.size_step", table.size_step, units, 1)
    if (max_mm - min_mm) / step_mm > MAX_SIZE_COUNT:
        raise RuleError(f"{key}.size_step", f"gives more than {MAX_SIZE_COUNT} {dimension}s")
    return Sizes((*np.arange(min_mm, max_mm - TOLERANCE, step_mm).round(3).tolist(), max_mm))
