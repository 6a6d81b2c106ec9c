"""Write tables as an xlsx workbook, a row at a time."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, Self

import xlsxwriter

MAX_ROW_COUNT = 1_048_576  # of a worksheet, with its header
MAX_COLUMN_COUNT = 16_384
MAX_SHEET_NAME_LENGTH = 31
MIN_COLUMN_WIDTH = 10  # in characters

RowAppender = Callable[[Iterable[object]], None]


class XlsxWorkbook:
    """A context manager that writes a workbook to `file`, a path or a binary stream, on exit.

    Rows are buffered in temporary files, so memory use does not depend on their count, and
    sheets may be filled in any interleaving. The stream need not be seekable.
    """

    def __init__(self, file: Path | BinaryIO) -> None:
        self._workbook = xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True})
        self._header_format = self._workbook.add_format({"bold": True, "num_format": "@"})
        # With the text format, a cell stays text when a user edits it.
        self._text_format = self._workbook.add_format({"num_format": "@"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._workbook.close()

    def add_sheet(self, name: str, columns: Sequence[str]) -> RowAppender:
        """Add a sheet with the header `columns`, and return a function that appends one row.

        Booleans and finite numbers keep their type, None and "" are empty cells, and any other
        value is text, never a formula or a link. `name` is adapted to the format's rules. Rows
        past `MAX_ROW_COUNT` continue on a new sheet with the same header.
        """
        if len(columns) > MAX_COLUMN_COUNT:
            raise ValueError(f"an xlsx sheet has {MAX_COLUMN_COUNT} columns, not {len(columns)}")
        sheet, row_index = self._create_worksheet(name, columns), 0

        def append_row(row: Iterable[object]) -> None:
            nonlocal sheet, row_index
            row_index += 1
            if row_index == MAX_ROW_COUNT:
                sheet, row_index = self._create_worksheet(name, columns), 1
            for column_index, value in enumerate(row):
                if isinstance(value, bool):
                    sheet.write_boolean(row_index, column_index, value)
                elif isinstance(value, int | float) and math.isfinite(value):
                    sheet.write_number(row_index, column_index, value)
                elif value is not None and (text := str(value)):
                    # A file name that is not UTF-8 holds surrogates, which XML cannot store.
                    text = text.encode(errors="backslashreplace").decode()
                    sheet.write_string(row_index, column_index, text, self._text_format)

        return append_row

    def _create_worksheet(
        self, name: str, columns: Sequence[str]
    ) -> xlsxwriter.worksheet.Worksheet:
        stem = re.sub(r"[^\w .-]|[^\x00-\uffff]", "_", name) or "_"
        used_names = {sheet.name.lower() for sheet in self._workbook.worksheets()}
        suffixes = ["", *(f" {number}" for number in range(2, len(used_names) + 2))]
        names = (stem[: MAX_SHEET_NAME_LENGTH - len(suffix)] + suffix for suffix in suffixes)
        sheet = self._workbook.add_worksheet(next(n for n in names if n.lower() not in used_names))
        sheet.freeze_panes(1, 0)
        for index, heading in enumerate(columns):
            sheet.set_column(index, index, max(MIN_COLUMN_WIDTH, len(heading) + 2))
            sheet.write_string(0, index, heading, self._header_format)
        return sheet
