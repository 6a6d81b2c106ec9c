"""Parsing of table columns as numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence

import numpy as np

from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.tables import DataTable

MAX_MAGNITUDE = 1e30
AMBIGUOUS_MESSAGE = "may have a decimal mark or a thousands mark: save it as a plain number"
_STRIP_SYMBOLS = str.maketrans("\N{MINUS SIGN}", "-", " \xa0\u202f'\u2019%$€£")
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}
_NUMBER_PATTERNS = {
    separator: re.compile(
        rf"[-+]?(?=[{separator}]?\d)([1-9]\d?\d?([{thousands}]\d\d\d)+|\d*)([{separator}]\d*)?(e[-+]?\d+)?",
        re.IGNORECASE,
    )
    for separator, thousands in _THOUSANDS_SEPARATORS.items()
}


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal separator."""
    return any(
        pattern.fullmatch(cell.translate(_STRIP_SYMBOLS)) for pattern in _NUMBER_PATTERNS.values()
    )


def read_numbers(table: DataTable, column_indices: Sequence[int]) -> np.ndarray:
    """Parse the columns of `table` at `column_indices` to a (rows, columns) float array.

    A column that fits both decimal separators takes that of the other columns. Raises
    `UsageError` for a cell that is ambiguous or not a number.
    """
    columns = [
        [record[column_index].translate(_STRIP_SYMBOLS) for record in table.rows]
        for column_index in column_indices
    ]
    candidates = [
        [
            separator
            for separator, pattern in _NUMBER_PATTERNS.items()
            if all(map(pattern.fullmatch, set(cells)))
        ]
        for cells in columns
    ]
    unambiguous = {separators[0] for separators in candidates if len(separators) == 1}
    values = np.empty((len(table.rows), len(column_indices)))
    for position, (column_index, cells, separators) in enumerate(
        zip(column_indices, columns, candidates, strict=True)
    ):
        if not separators:
            raise _create_format_error(table, column_index, cells)
        separator = (
            separators[0]
            if len(separators) == 1
            else _infer_decimal_separator(table, column_index, cells, unambiguous)
        )
        to_decimal_point = str.maketrans(separator, ".", _THOUSANDS_SEPARATORS[separator])
        values[:, position] = [float(cell.translate(to_decimal_point)) for cell in cells]
        if (is_out_of_range := np.abs(values[:, position]) > MAX_MAGNITUDE).any():
            raise _create_cell_error(
                table,
                column_index,
                int(is_out_of_range.argmax()),
                f"is beyond the limit of {MAX_MAGNITUDE:g}",
            )
    return values


def _infer_decimal_separator(
    table: DataTable, column_index: int, cells: list[str], unambiguous: set[str]
) -> str:
    """Choose the separator of a column that has only integers and values such as 1.234."""
    rows_with_separator = (
        row_index for row_index, cell in enumerate(cells) if "." in cell or "," in cell
    )
    if (
        row_index := next(
            (
                row_index
                for row_index in rows_with_separator
                if cells[row_index] not in table.float_cells
            ),
            None,
        )
    ) is None:
        return "."
    if not table.separator:  # a workbook's numeric cells imply no format for its text cells
        raise _create_cell_error(table, column_index, row_index, AMBIGUOUS_MESSAGE)
    if len(unambiguous) == 1:
        return next(iter(unambiguous))
    default = "," if table.separator == ";" else "."
    if default in cells[row_index] and not unambiguous:
        return default
    raise _create_cell_error(table, column_index, row_index, AMBIGUOUS_MESSAGE)


def _create_format_error(table: DataTable, column_index: int, cells: list[str]) -> UsageError:
    for row_index, cell in enumerate(cells):
        if not is_number(cell):
            return _create_cell_error(
                table,
                column_index,
                row_index,
                "is not a number: fill it in, or drop its row or column",
            )
    row_index = next(
        row_index
        for row_index, cell in enumerate(cells)
        if not _NUMBER_PATTERNS["."].fullmatch(cell)
    )
    return _create_cell_error(
        table, column_index, row_index, "has a decimal comma, and others there have a point"
    )


def _create_cell_error(
    table: DataTable, column_index: int, row_index: int, message: str
) -> UsageError:
    location = f"{table.path}, line {table.lines[row_index]}, column '{table.header[column_index]}'"
    return UsageError(f"{location}: '{table.rows[row_index][column_index]:.40}' {message}")
