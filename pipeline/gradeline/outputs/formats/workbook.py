"""Results as an xlsx workbook."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gradeline.outputs.formats import documents, writers
from gradeline.outputs.formats.xlsx import MAX_COLUMN_COUNT, XlsxWorkbook
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Result


@contextlib.contextmanager
def open_workbook_writer(
    file: Path | BinaryIO, columns: documents.FormColumns | None
) -> Iterator[writers.RowWriter]:
    """Yield a writer of results to a workbook, which is written to `file` on exit.

    Forms with `columns` have the sheet `documents`, one for each of their tables and, if they are
    scored, `questions`. With None, the sheets are those of wood: `pieces` and `defects`.
    """
    if columns is None:
        tables = [
            ("pieces", documents.ResultTable(writers.PIECE_COLUMNS, writers.iter_piece_rows)),
            ("defects", documents.ResultTable(writers.DEFECT_COLUMNS, writers.iter_defect_rows)),
        ]
    else:
        tables = [("documents", documents.create_document_table(columns))]
        tables += documents.create_row_tables(columns.field_names).items()
    if (count := len(tables[0][1].columns)) > MAX_COLUMN_COUNT:
        raise UsageError(f"xlsx holds {MAX_COLUMN_COUNT:,} columns, not {count:,}: use CSV")
    report = documents.QuestionReport()
    with XlsxWorkbook(file) as workbook:
        sheets = [(workbook.add_sheet(name, table.columns), table) for name, table in tables]

        def write(result: Result) -> None:
            report.add(result)
            for append_row, table in sheets:
                for row in table.iter_rows(result):
                    append_row(row)

        yield write
        if rows := report.list_rows():
            append_row = workbook.add_sheet("questions", documents.QUESTION_COLUMNS)
            for row in rows:
                append_row(row)
