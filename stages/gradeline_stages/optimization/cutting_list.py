"""A cutting list, validated against the rules whose grades it names."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gradeline_stages.core.errors import UsageError
from gradeline_stages.grading.interval_runs import ACROSS, ALONG, Saw
from gradeline_stages.grading.rules.grades import RuleError
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.kernels.limits import TOLERANCE
from gradeline_stages.optimization.products import (
    DIMENSION_NAMES,
    MAX_SIZE_COUNT,
    parse_classes,
    parse_length,
    parse_product,
)
from gradeline_stages.optimization.schema import CuttingListFile, PatchTable, SawTable

VALID_OPERATIONS = (["cross_cut"], ["cross_cut", "rip"], ["rip"], ["clip"], ["patch"])
MAX_EXCLUDED_CLASSES = 63  # the bits of an int64 mask


@dataclass(frozen=True)
class Die:
    """An elliptical die, by its diameters."""

    name: str
    across_mm: float
    along_mm: float
    cost: float

    def contains(self, offsets_mm: np.ndarray) -> bool:
        """Return whether it covers all points at the (..., 2) `offsets_mm` from its center."""
        radii = np.linalg.norm(2 * offsets_mm / (self.across_mm, self.along_mm), axis=-1)
        return bool((radii <= 1 + TOLERANCE).all())


@dataclass(frozen=True)
class Patcher:
    classes: tuple[str, ...]
    dies: list[Die]  # cheapest first
    margin_mm: float
    max_count: int
    patch_class: str | None  # under which the rules limit patches


class CuttingList:
    """The content of `file`, whose path is `source_name`. Raises UsageError.

    Attributes
    ----------
    saws : dict of int to Saw
        By the axis on which its cuts are positioned.
    sizes : dict of int to (K,) ndarray
        By the same axes, the sizes of all products in ascending order.
    is_listed : dict of int to (K, products) ndarray of bool
        Whether each of those is a size of each product.
    products_by_size : dict of int to (K, M) ndarray of int
        The indices of the products of each size, padded with those of other products.
    """

    def __init__(self, file: CuttingListFile, rules: Rules, source_name: str) -> None:
        self.file, self.rules, self.source_name = file, rules, source_name
        digest = hashlib.sha256(file.model_dump_json(exclude_defaults=True).encode()).hexdigest()
        self.version = f"{Path(source_name).stem}@{digest[:12]}"
        try:
            self.saws = _parse_saws(file)
            self.patcher = _parse_patcher(file.patch, rules, file.units) if file.patch else None
            self.products = [
                parse_product(table, f"product[{number}]", rules, file.units, tuple(self.saws))
                for number, table in enumerate(file.product, 1)
            ]
            _check_unique_names("product", [product.name for product in self.products])
            self.sizes = {axis: self._collect_sizes(axis) for axis in self.saws}
            self.excluded_classes = sorted({c for p in self.products for c in p.excluded_classes})
            if len(self.excluded_classes) > MAX_EXCLUDED_CLASSES:
                raise RuleError("product.exclude", f"over {MAX_EXCLUDED_CLASSES} classes in all")
        except RuleError as error:
            raise UsageError(f"{source_name}: {error}") from None
        self.is_listed = {
            axis: np.column_stack([np.isin(sizes, p.sizes[axis].listed) for p in self.products])
            for axis, sizes in self.sizes.items()
        }

        self.products_by_size = {
            axis: np.argsort(~is_listed, kind="stable")[:, : is_listed.sum(axis=1).max()]
            for axis, is_listed in self.is_listed.items()
        }
        if rules.faces:
            self.check_faces(rules.faces.names)

    def with_rules(self, rules: Rules) -> CuttingList:
        """Return the same list under other `rules`. Raises UsageError if it does not fit them."""
        return CuttingList(self.file, rules, self.source_name)

    def check_faces(self, face_names: list[str]) -> None:
        """Raise UsageError unless the list fits a line whose several faces are `face_names`."""
        self.check_piece_faces(face_names)
        if unknown_names := set(self.file.mirrored_faces or ()) - set(face_names):
            raise UsageError(
                f"{self.source_name}: mirrored_faces: '{min(unknown_names)}' is not one of "
                f"{', '.join(face_names)}"
            )

    def check_piece_faces(self, face_names: list[str]) -> None:
        """Raise UsageError unless the list covers a piece with the several faces `face_names`."""
        names = ", ".join(face_names)
        if self.patcher:
            raise UsageError(f"{self.source_name}: patch: needs one face, and there are {names}")
        if ACROSS in self.saws and self.file.mirrored_faces is None:
            raise UsageError(
                f"{self.source_name}: mirrored_faces: list those of the faces {names} whose "
                "images have left and right exchanged, or write []"
            )

    def _collect_sizes(self, axis: int) -> np.ndarray:
        sizes = sorted({size for product in self.products for size in product.sizes[axis].listed})
        if len(sizes) > MAX_SIZE_COUNT:
            raise RuleError(
                "product",
                f"{len(sizes)} different {DIMENSION_NAMES[axis]}s, over the limit of "
                f"{MAX_SIZE_COUNT}: raise size_step",
            )
        return np.array(sizes)


def _parse_saws(file: CuttingListFile) -> dict[int, Saw]:
    operations = [name for name in ("cross_cut", "rip", "clip", "patch") if getattr(file, name)]
    if operations not in VALID_OPERATIONS:
        raise RuleError(
            ", ".join(operations) or "cross_cut",
            "a list needs one of the tables [cross_cut], [rip], [clip] and [patch], "
            "or [rip] with [cross_cut]",
        )
    saws = {}
    if across_table := file.rip or file.clip:
        saws[ACROSS] = _parse_saw(across_table, operations[-1], "edge_trim", file.units)
    if file.cross_cut:
        saws[ALONG] = _parse_saw(file.cross_cut, "cross_cut", "end_trim", file.units)
    return saws


def _parse_saw(table: SawTable, key: str, trim_key: str, units: str) -> Saw:
    kerf, trim, clearance, min_waste = (
        parse_length(f"{key}.{name}", getattr(table, name), units)
        for name in ("kerf", trim_key, "clearance", "min_waste")
    )
    step = parse_length(f"{key}.step", table.step, units, 0.1)
    return Saw(kerf, trim, clearance, min_waste, step, table.one_section)


def _parse_patcher(table: PatchTable, rules: Rules, units: str) -> Patcher:
    dies = [
        Die(
            die.name,
            parse_length(f"patch.die[{number}].across", die.across, units, 1),
            parse_length(f"patch.die[{number}].along", die.along, units, 1),
            die.cost,
        )
        for number, die in enumerate(table.die, 1)
    ]
    _check_unique_names("patch.die", [die.name for die in dies])
    if table.counts_as and table.counts_as not in rules.classes[:-1]:
        raise RuleError("patch.counts_as", f"'{table.counts_as}' is not a class of the rules")
    return Patcher(
        parse_classes("patch.classes", table.classes, rules),
        sorted(dies, key=lambda die: (die.cost, die.across_mm * die.along_mm)),
        parse_length("patch.margin", table.margin, units),
        table.max_count,
        table.counts_as,
    )


def _check_unique_names(key: str, names: list[str]) -> None:
    for index, name in enumerate(names):
        if name in names[:index]:
            raise RuleError(f"{key}[{index + 1}].name", f"'{name}' is given twice")
