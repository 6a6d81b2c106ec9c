"""Samples from a table: a label column, and numbers in the others."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gradeline_stages.comparison.inputs.samples import Samples, normalize_class_name
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.datasets.numbers import is_number, read_numbers
from gradeline_stages.datasets.tables import DataTable, read_table

IDENTIFIER = re.compile(
    r"|#|(.*[ _.-])?id|(?-i:.*[a-z]I[dD])|index|no\.|nr\.?|row([ _.]?names?)?|unnamed: 0", re.I
)
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.I)
MIN_COUNTER_ROWS = 20
MAX_CATEGORIES = 50


def read_feature_tables(
    path: Path,
    test_path: Path | None,
    label: str | None,
    *,
    features: Sequence[str] = (),
    ignored: Sequence[str] = (),
    group: str | None = None,
    report: LogCallback,
) -> tuple[Samples, Samples | None]:
    """Read the training samples at `path` and any test samples at `test_path`.

    `label` and `group` name columns. `features` defaults to the numeric columns that are not
    `ignored`; the test table must have them too. `report` receives warnings.
    """
    if label is None:
        choices = ", ".join(read_table(path).header[:30])
        raise UsageError(f"{path}: name the column of the classes with --label: one of {choices}")
    table = _read_labeled_rows(path, label, report)
    roles = {table.get_column_index(name) for name in (label, *ignored, *filter(None, [group]))}
    column_indices = list(dict.fromkeys(table.get_column_index(name) for name in features))
    if clashing := roles.intersection(column_indices):
        name = table.header[clashing.pop()]
        raise UsageError(f"'{name}' cannot be a feature and also the label, the group or ignored")
    others = [
        column_index for column_index in range(len(table.header)) if column_index not in roles
    ]
    column_indices = column_indices or _select_feature_columns(table, others, report)
    names = [table.header[column_index] for column_index in column_indices]
    categories = [_list_categories(table, column_index) for column_index in column_indices]
    columns = tuple(
        column
        for name, column_categories in zip(names, categories, strict=True)
        for column in [f"{name} = {category}" for category in column_categories] or [name]
    )
    group_names = (
        None if group is None else list(map(normalize_class_name, table.get_column(group)))
    )
    groups = None if group_names is None else np.unique(group_names, return_inverse=True)[1]
    train = Samples(
        _encode_features(table, column_indices, categories),
        _get_labels(table, label),
        groups,
        columns,
    )
    if test_path is None:
        return train, None
    table = _read_labeled_rows(test_path, label, report)
    values = _encode_features(table, [table.get_column_index(name) for name in names], categories)
    if group and group_names and table.find_column_index(group) is not None:
        shared = set(group_names).intersection(map(normalize_class_name, table.get_column(group)))
        if shared:
            report(f"warning: {len(shared)} values of '{group}' are in both tables")
    known = {row.tobytes() for row in train.values}
    if copies := sum(row.tobytes() in known for row in values):
        report(f"warning: {copies} of the {len(values)} test rows are also in the training table")
    return train, Samples(values, _get_labels(table, label), None, columns)


def _is_text(cells: list[str]) -> bool:
    sample = cells[:: len(cells) // 200 + 1]
    return 2 * sum(map(is_number, sample)) <= len(sample)


def _list_categories(table: DataTable, column_index: int) -> list[str]:
    """The words of a column of text; none for one of numbers."""
    cells = [row[column_index] for row in table.rows if row[column_index]]
    words = sorted(set(map(normalize_class_name, cells))) if _is_text(cells) else []
    if len(words) > MAX_CATEGORIES:
        raise UsageError(
            f"{table.path}: '{table.header[column_index]}' holds {len(words):,} different texts: "
            f"a feature takes numbers, or at most {MAX_CATEGORIES} categories"
        )
    return words


def _encode_features(
    table: DataTable, column_indices: list[int], categories: list[list[str]]
) -> np.ndarray:
    """Return the (rows, features) values, with one-hot encoding of text columns."""
    columns = list(zip(column_indices, categories, strict=True))
    numbers = iter(
        read_numbers(table, [column_index for column_index, words in columns if not words]).T
    )
    return np.column_stack(
        [
            np.equal.outer([normalize_class_name(row[column_index]) for row in table.rows], words)
            if words
            else next(numbers)
            for column_index, words in columns
        ]
    ).astype(np.float64)


def _get_labels(table: DataTable, label: str) -> np.ndarray:
    return np.array(table.get_column(label), object)


def _read_labeled_rows(path: Path, label: str, report: LogCallback) -> DataTable:
    """Without totals, and rows that have no label or nothing else, as footnotes do."""
    table = read_table(path, [label])
    column_index, rows, lines, others = table.get_column_index(label), [], [], []
    for line, row in zip(table.lines, table.rows, strict=True):
        is_total = line == table.lines[-1] and TOTAL.fullmatch(row[0])
        if row[column_index] and sum(map(bool, row)) > 1 and not is_total:
            rows.append(row)
            lines.append(line)
        else:
            others.append(line)
    if not rows:
        raise UsageError(f"{path}: no row has both a label and values")
    if others:
        what = f"rows of totals, or with no label or values: {len(others)}, from line {others[0]}"
        report(f"{path}: left out {what}")
    return replace(table, rows=rows, lines=lines)


def _select_feature_columns(
    table: DataTable, candidates: list[int], report: LogCallback
) -> list[int]:
    """Return the numeric `candidates`, except constants and identifiers, which leak labels."""
    column_indices, reasons = [], []
    for column_index in candidates:
        name, cells = (
            table.header[column_index],
            [row[column_index] for row in table.rows if row[column_index]],
        )
        if _is_text(cells):
            reasons.append(f"'{name}' (not numbers)")
        elif IDENTIFIER.fullmatch(name) or _is_row_counter(cells):
            reasons.append(f"'{name}' (an identifier)")
        elif len(set(cells)) == 1 and len(cells) == len(table.rows):
            reasons.append(f"'{name}' (constant)")
        else:
            column_indices.append(column_index)
    if reasons:
        report(f"not used as features: {', '.join(reasons)}; --features overrides this")
    if not column_indices:
        raise UsageError(f"{table.path}: no column of numbers is left: name some with --features")
    return column_indices


def _is_row_counter(cells: list[str]) -> bool:
    cells = [cell.removesuffix(".0") for cell in cells]
    if len(cells) < MIN_COUNTER_ROWS or not all(c.isdecimal() and len(c) < 18 for c in cells):
        return False
    steps = np.diff(np.sort([int(cell) for cell in cells]))
    return bool(steps.all() and (steps == 1).mean() > 0.9)
