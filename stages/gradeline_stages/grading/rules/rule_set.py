"""A rule file, checked and ready to apply."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gradeline_stages.core.errors import UsageError, suggest_closest
from gradeline_stages.core.result import EDGE_DEFECT, SOUND, SURFACE_CLASSES, WANE, Result
from gradeline_stages.core.schema import normalize_name, read_toml, validate_table
from gradeline_stages.grading.rules.face_plan import FacePlan
from gradeline_stages.grading.rules.grades import Grades, RuleError
from gradeline_stages.grading.rules.limits import (
    COLOR_ATTRIBUTES,
    build_limit_table,
    expand_groups,
    parse_limits,
)
from gradeline_stages.grading.rules.pricing import create_loss_matrix, create_price_list
from gradeline_stages.grading.rules.schema import RuleFile


class Rules:
    """Validated rules from `table`, a rule file's content, with `source_name` as its path."""

    def __init__(self, table: dict[str, Any], source_name: str) -> None:
        self.source_name = source_name
        self.file = file = validate_table(RuleFile, table, source_name)
        try:
            _check_groups(file)
            self.grades = Grades(file.grades)
            self.limits = parse_limits(file, self.grades)
            self.prices = create_price_list(file, self.grades)
            self.losses = create_loss_matrix(file, self.grades)
            self.faces = FacePlan(file.faces, self.grades) if file.faces else None
            self._key_by_class = self._collect_class_keys()
        except RuleError as error:
            raise UsageError(f"{source_name}: {error}") from None
        self.limits_color = any(limit.kind[4:] in COLOR_ATTRIBUTES for limit in self.limits)
        self.as_json = file.model_dump_json(exclude_defaults=True)
        digest = hashlib.sha256(self.as_json.encode()).hexdigest()
        self.version = f"{Path(source_name).stem}@{digest[:12]}"
        self.table = build_limit_table(self.limits, file.small_pieces == "pro_rata")
        self.classes = [*self._key_by_class, SOUND]
        self.members = np.array(
            [[c in limit.classes for c in self.classes] for limit in self.limits]
        )
        self._indices = {label: index for index, label in enumerate(self.classes)}
        if EDGE_DEFECT in self._indices:  # wane is an edge defect unless the rules name it
            self._indices.setdefault(WANE, self._indices[EDGE_DEFECT])
        self._not_assessed_cache: dict[tuple[str, ...], list[str]] = {}

    @classmethod
    def load(cls, path: Path) -> Rules:
        """Load the rule file at `path`. Raises UsageError."""
        return cls(read_toml(path), str(path))

    def get_class_index(self, label: str) -> int:
        """Return the column of `label` in `members`; that of `SOUND` if it has no rule."""
        if label not in self._indices:
            self._indices[label] = self._indices.get(normalize_name(label), self._indices[SOUND])
        return self._indices[label]

    def explain_unmentioned_classes(self, result: Result) -> list[str]:
        """Return a review reason for each class in `result` that is neither limited nor allowed.

        A class counts if it labels a region from `result.threshold` up, or if its probability in
        a region exceeds the uncertainty that `review.least_certainty` permits.
        """
        max_probability = 1 - self.file.review.least_certainty
        labels: dict[str, None] = {}
        for region in result.regions:
            if region.confidence >= result.threshold:
                labels[region.label] = None
            for label, probability in region.probabilities.items():
                if probability > max_probability:
                    labels[label] = None
        return [
            f"{label} was found, and the rules neither limit it nor list it under `allowed`"
            for label in labels
            if label != SOUND and self.get_class_index(label) == self._indices[SOUND]
        ]

    def check_classes(self, reported: Iterable[str]) -> list[str]:
        """Raise UsageError if the rules limit a class that is not among the `reported` ones.

        Returns the classes in `not_assessed` that the model does not detect.
        """
        key = tuple(reported)
        if key not in self._not_assessed_cache:
            model_classes = {normalize_name(label) for label in key}
            not_assessed = expand_groups(self.file.not_assessed, self.file.groups)
            # Stored results and anomaly models lack these.
            not_assessed += tuple(
                label
                for label in SURFACE_CLASSES
                if label in self._key_by_class and label not in not_assessed
            )
            for label, rule_key in self._key_by_class.items():
                if (
                    label not in model_classes
                    and label not in not_assessed
                    and rule_key != "allowed"
                ):
                    raise UsageError(
                        f"{self.source_name}: {rule_key}: the model cannot see '{label}': "
                        f"{suggest_closest(label, model_classes)} "
                        "If not, list it under `not_assessed`."
                    )
            self._not_assessed_cache[key] = [
                label for label in not_assessed if label not in model_classes
            ]
        return self._not_assessed_cache[key]

    def _collect_class_keys(self) -> dict[str, str]:
        """Each class that has a limit or is allowed, and a key that says so."""
        keys: dict[str, str] = {}
        for limit in self.limits:
            for label in limit.classes:
                keys.setdefault(label, f"{limit.key.partition('.')[0]}.classes")
        for label in expand_groups(self.file.allowed, self.file.groups):
            if label in keys:
                raise RuleError("allowed", f"'{label}' is also limited, by {keys[label]}")
            keys[label] = "allowed"
        for number, rule in enumerate(self.file.rule, 1):  # those whose every limit is "any"
            for label in expand_groups(rule.classes, self.file.groups):
                keys.setdefault(label, f"rule[{number}].classes")
        if SOUND in keys:
            raise RuleError(keys[SOUND], f"'{SOUND}' is wood with no defect, not a class")
        return keys


def _check_groups(file: RuleFile) -> None:
    for group, members in file.groups.items():
        if nested := [member for member in members if member in file.groups and member != group]:
            raise RuleError(f"groups.{group}", f"holds the group '{nested[0]}': list its classes")
        if not members:
            raise RuleError(f"groups.{group}", "is empty")
