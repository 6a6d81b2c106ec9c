"""The CSV tables and the report of an `--out` directory, derived from its results.jsonl."""

import contextlib
import csv
import json
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from gradeline.filenames import (
    DEFECTS_TABLE_FILE,
    DIRECTORY_STORE_FILE,
    DOCUMENTS_TABLE_FILE,
    PIECES_TABLE_FILE,
    REPORT_FILE,
    RULES_FILE,
    RUN_FILE,
    has_form_results,
)
from gradeline.outputs.directory.html_report import write_forms_report, write_wood_report
from gradeline.outputs.directory.reader import read_results
from gradeline.outputs.formats import documents
from gradeline.outputs.formats import writers as formats
from gradeline.store.changes import RULE_CHANGES
from gradeline.store.schema import open_for_reading
from gradeline_stages.core.escaping import escape_csv_formula
from gradeline_stages.core.files import replace_atomically
from gradeline_stages.core.result import Result

if TYPE_CHECKING:
    from gradeline_stages.grading.rules.rule_set import Rules

QUESTIONS_TABLE_FILE = "question-report.csv"
ROW_TABLE_FILE = "documents-{}.csv"  # of each table in a form, by its name
# Written only if it exists. The name is one that no user gives to a copy of documents.csv.
WORKBOOK_FILE = "gradeline-results.xlsx"


def write_reports(directory: Path) -> None:
    """Write the tables and the report of `directory`, with the console's corrections applied.

    A directory that has no stored rules keeps its existing report.
    """

    def tee_results(*writers: formats.RowWriter) -> Iterator[Result]:
        for result in read_results(directory):
            for write in writers:
                write(result)
            yield result

    if has_form_results(directory):
        columns = documents.FormColumns.collect(read_results(directory))
        questions = documents.QuestionReport()
        with _open_form_writers(directory, columns) as writers:
            results = tee_results(*writers, questions.add)
            write_forms_report(directory / REPORT_FILE, results, columns.field_names, questions)
        if columns.is_scored or (directory / QUESTIONS_TABLE_FILE).exists():
            with _open_csv(directory / QUESTIONS_TABLE_FILE) as file:
                rows = [documents.QUESTION_COLUMNS, *questions.list_rows()]
                csv.writer(file).writerows(map(escape_csv_formula, row) for row in rows)
        return
    with (
        _open_csv(directory / PIECES_TABLE_FILE) as pieces,
        _open_csv(directory / DEFECTS_TABLE_FILE) as defects,
    ):
        results = tee_results(
            formats.create_csv_writer(pieces, formats.PIECE_COLUMNS, formats.iter_piece_rows),
            formats.create_csv_writer(defects, formats.DEFECT_COLUMNS, formats.iter_defect_rows),
        )
        if rules := load_stored_rules(directory):
            write_wood_report(directory / REPORT_FILE, results, rules)
        deque(results, maxlen=0)  # fills the tables where no report consumed the results


@contextlib.contextmanager
def _open_form_writers(
    directory: Path, columns: documents.FormColumns
) -> Iterator[list[formats.RowWriter]]:
    """Yield the writers of the CSV tables of forms, and of the workbook if there is one."""
    tables = {DOCUMENTS_TABLE_FILE: documents.create_document_table(columns)}
    for name, table in documents.create_row_tables(columns.field_names).items():
        stem = re.sub(r"[^\w-]", "_", name)[:50]
        while ROW_TABLE_FILE.format(stem) in tables:
            stem += "_"
        tables[ROW_TABLE_FILE.format(stem)] = table
    with contextlib.ExitStack() as stack:
        writers = [
            formats.create_csv_writer(stack.enter_context(_open_csv(directory / name)), *table)
            for name, table in tables.items()
        ]
        if (directory / WORKBOOK_FILE).exists():
            from gradeline.outputs.formats.workbook import open_workbook_writer

            path = stack.enter_context(replace_atomically(directory / WORKBOOK_FILE))
            writers.append(stack.enter_context(open_workbook_writer(path, columns)))
        yield writers


def load_stored_rules(directory: Path) -> Rules | None:
    """Return the rules in force for the wood in `directory`, or None if none are stored.

    A rule change made in the console takes precedence over the rules of the run.
    """
    from gradeline.jobs.rule_text import get_source_name, parse_rules
    from gradeline_stages.grading.rules.rule_set import Rules

    if (directory / DIRECTORY_STORE_FILE).exists():
        with contextlib.closing(open_for_reading(directory / DIRECTORY_STORE_FILE)) as connection:
            if change := RULE_CHANGES.get_active(connection):
                return parse_rules(change.toml, get_source_name(change.version))
    if not (directory / RULES_FILE).exists():
        return None
    version = json.loads((directory / RUN_FILE).read_bytes())["rules"]
    return Rules(json.loads((directory / RULES_FILE).read_bytes()), get_source_name(version))


@contextlib.contextmanager
def _open_csv(path: Path) -> Iterator[TextIO]:
    """Yield a file that replaces `path` once it is complete."""
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        yield file
