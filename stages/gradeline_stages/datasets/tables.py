"""Reading of CSV and xlsx tables, with title rows, empty rows and any common separator."""

import csv
import datetime
import io
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from gradeline_stages.core.errors import UsageError, suggest_closest
from gradeline_stages.core.schema import normalize_name

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
UNSUPPORTED_WORKBOOK_SUFFIXES = (".xls", ".ods")
SEPARATORS = "\t;,|"  # in order of precedence: next to a tab or semicolon, a comma is decimal
MAX_FILE_BYTES = 200_000_000  # of a file, or of a workbook once unpacked
MAX_CELL_COUNT = 20_000_000
SNIFF_ROW_COUNT = 100  # rows used to detect the separator and the header
_PARSE_ERRORS = (
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ParseError,
    KeyError,
    ValueError,
)

Rows = list[tuple[int, list[str]]]  # line number and cells


@dataclass(frozen=True)
class DataTable:
    path: Path
    header: list[str]
    rows: list[list[str]]  # stripped text; each row is as long as the header
    lines: list[int]  # the line number of each row, from 1
    separator: str  # empty for a workbook
    float_cells: set[str]  # the text of a workbook's cells whose type is float

    def find_column_index(self, name: str) -> int | None:
        """Return the index of the column `name`, ignoring case and spacing, or None."""
        indices = [index for index, heading in enumerate(self.header) if heading == name] or [
            index
            for index, heading in enumerate(self.header)
            if normalize_name(heading) == normalize_name(name)
        ]
        if len(indices) > 1:
            raise UsageError(f"{self.path}: {len(indices)} columns are named '{name}'")
        return indices[0] if indices else None

    def get_column_index(self, name: str) -> int:
        """Return the index of the column `name`. Raises `UsageError` if there is none."""
        if (index := self.find_column_index(name)) is None:
            raise UsageError(
                f"{self.path}: no column '{name}': {suggest_closest(name, self.header)}"
            )
        return index

    def get_column(self, name: str) -> list[str]:
        """Return the cells of the column `name`. Raises `UsageError` if there is none."""
        index = self.get_column_index(name)
        return [row[index] for row in self.rows]


def is_table(path: Path) -> bool:
    """Return whether `path` is a file with the suffix of a table."""
    return (
        path.suffix.lower() in TABLE_SUFFIXES + UNSUPPORTED_WORKBOOK_SUFFIXES and not path.is_dir()
    )


def read_table(path: Path, expected: Iterable[str] = (), has_header: bool = True) -> DataTable:
    """Read the table at `path`, without its title, empty rows and empty columns.

    `expected` lists column names that identify the header row and, in a workbook, the sheet.
    If none matches, the first full row of the first non-empty sheet is the header. Unless it
    `has_header`, every row is data, and the columns are named `column1`, `column2` and so on.
    """
    names = {normalize_name(name) for name in expected}
    float_cells: set[str] = set()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
        if path.suffix.lower() in UNSUPPORTED_WORKBOOK_SUFFIXES:
            raise UsageError(f"{path}: save this workbook as xlsx or CSV")
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            rows = _read_sheet_rows(path, names, float_cells)
            separator = ""
        else:
            rows, separator = _read_csv_rows(path)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 text; save it as CSV UTF-8 or as xlsx") from error
    except _PARSE_ERRORS as error:
        raise UsageError(f"{path}: not a readable table: {error}") from error
    if not rows:
        raise UsageError(f"{path}: the table is empty")
    if not has_header:
        column_count = max(len(row) for _, row in rows)
        rows.insert(0, (0, [f"column{index + 1}" for index in range(column_count)]))
    (_, header), *body = rows[_find_header_index(rows, names) :]
    body = [(line, row) for line, row in body if row != header]  # from concatenated files
    for line, row in body:
        if len(row) > len(header):
            raise UsageError(
                f"{path}, line {line}: '{row[-1]:.40}' is beyond the last column, '{header[-1]}'"
            )
        row += [""] * (len(header) - len(row))
    used_columns = [
        index for index, name in enumerate(header) if name or any(row[index] for _, row in body)
    ]
    cells = [[row[index] for index in used_columns] for _, row in body]
    lines = [line for line, _ in body]
    return DataTable(
        path, [header[index] for index in used_columns], cells, lines, separator, float_cells
    )


def _drop_empty_rows(path: Path, rows: Iterable[tuple[int, list[str]]]) -> Rows:
    """Return the non-empty rows, with stripped cells and no trailing empty cells."""
    non_empty_rows: Rows = []
    max_width = 0
    for line, row in rows:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            non_empty_rows.append((line, cells))
            max_width = max(max_width, len(cells))
            if max_width * len(non_empty_rows) > MAX_CELL_COUNT:
                raise UsageError(f"{path}: more than the limit of {MAX_CELL_COUNT:,} cells")
    return non_empty_rows


def _read_csv_rows(path: Path) -> tuple[Rows, str]:
    text = path.read_text(encoding="utf-8-sig")

    def create_reader(separator: str) -> Any:
        return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)

    def count_consistent_rows(separator: str) -> int:
        widths = Counter(len(row) for row in islice(create_reader(separator), SNIFF_ROW_COUNT))
        return max((count for width, count in widths.items() if width > 1), default=0)

    separator = max(SEPARATORS, key=count_consistent_rows)
    if not count_consistent_rows(separator):
        separator = "\t"  # one column, in which a comma is text
    lines = create_reader(separator)
    return _drop_empty_rows(path, ((lines.line_num, row) for row in lines)), separator


def _read_sheet_rows(path: Path, names: set[str], float_cells: set[str]) -> Rows:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise UsageError(f"{path}: unpacks to more than the limit of {MAX_FILE_BYTES:,} bytes")
    with path.open("rb") as file:
        first_sheet_rows: Rows = []
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # some writers store wrong dimensions
            texts = ([_format_cell(cell, float_cells) for cell in row] for row in sheet.iter_rows())
            rows = _drop_empty_rows(path, enumerate(texts, 1))
            if rows and (not names or _find_row_with_names(rows, names) is not None):
                return rows
            first_sheet_rows = first_sheet_rows or rows
    return first_sheet_rows


def _format_cell(cell: Any, float_cells: set[str]) -> str:
    value = cell.value
    number_format = cell.number_format or ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    elif isinstance(value, float):
        float_cells.add(str(value))
    if isinstance(value, int) and set(number_format) == {"0"}:
        return str(value).zfill(len(number_format))
    return "" if value is None else str(value)


def _find_row_with_names(rows: Rows, names: set[str]) -> int | None:
    match_counts = [len(names & set(map(normalize_name, row))) for _, row in rows[:SNIFF_ROW_COUNT]]
    return match_counts.index(max(match_counts)) if any(match_counts) else None


def _find_header_index(rows: Rows, names: set[str]) -> int:
    """Skip title rows, which are shorter than the median row or mostly empty."""
    if (index := _find_row_with_names(rows, names)) is not None:
        return index
    first_rows = [row for _, row in rows[:SNIFF_ROW_COUNT]]
    median_length = sorted(map(len, first_rows))[len(first_rows) // 2]
    filled_counts = [sum(map(bool, row)) for row in first_rows]
    is_full = [
        len(row) >= median_length and 2 * count > max(filled_counts)
        for row, count in zip(first_rows, filled_counts, strict=True)
    ]
    return is_full.index(max(is_full))
