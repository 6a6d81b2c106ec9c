"""`gradeline results`."""

import csv
import json
import sys
from dataclasses import replace
from datetime import datetime, time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from gradeline.cli import options
from gradeline.cli.terminal import get_workbook_stream, print_notice, print_table
from gradeline_stages.core.errors import UsageError

TIME_HELP = (
    "A date or a time, as in 2027-03-01 or 2027-03-01T06:00; local unless it says otherwise."
)
SinceOption = Annotated[str | None, typer.Option(metavar="TIME", help=TIME_HELP)]
UntilOption = Annotated[str | None, typer.Option(metavar="TIME", help="Up to, but without, this.")]


class StatusName(StrEnum):
    ok = "ok"
    review = "review"
    empty = "empty"
    failed = "failed"


def list_results(
    store: Annotated[Path, typer.Option(metavar="FILE", help="The daemon's store.")],
    since: SinceOption = None,
    until: UntilOption = None,
    status: Annotated[StatusName | None, typer.Option(case_sensitive=False)] = None,
    grade: Annotated[str | None, typer.Option()] = None,
    defect_class: Annotated[str | None, typer.Option("--class", help="With such a defect.")] = None,
    piece: Annotated[str | None, typer.Option(metavar="ID")] = None,
    lot: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=10**12, help="Only the newest.")
    ] = None,
    defects: Annotated[
        bool, typer.Option("--defects", help="With --format csv: a row for each defect.")
    ] = False,
    shifts: Annotated[bool, typer.Option("--shifts", help="Totals by shift, not pieces.")] = False,
    shift_starts: Annotated[
        str, typer.Option(metavar="HH:MM,...", help="In local time.")
    ] = "06:00,14:00,22:00",
    output_format: options.ExportFormatOption = options.ExportFormat.table,
) -> None:
    """List, export or total the verdicts in a store, even while a daemon writes to it."""
    from gradeline.outputs.formats.store_export import create_line_writer, export_workbook
    from gradeline.store.journal import get_journal_path, read_pending_verdicts
    from gradeline.store.queries import QueryFilter, iter_result_lines, resolve_grade_name
    from gradeline.store.schema import open_for_reading
    from gradeline.store.shifts import compute_shift_totals, format_shift_rows
    from gradeline_stages.core.schema import normalize_name

    if defects and (shifts or output_format != options.ExportFormat.csv):
        raise UsageError("--defects goes with --format csv, and not with --shifts")
    is_workbook = output_format == options.ExportFormat.xlsx
    if is_workbook and shifts:
        raise UsageError("--shifts goes with --format table, csv or jsonl")
    if shifts and any((status, grade, defect_class, piece, lot, last)):
        raise UsageError("--shifts totals every piece: only --since and --until narrow it")
    time_range = parse_timestamp(since, "--since"), parse_timestamp(until, "--until")
    connection = open_for_reading(store)
    if next(read_pending_verdicts(store), None):
        print_notice(
            f"newer verdicts wait in {get_journal_path(store)}, until a daemon imports them"
        )
    grade = grade and resolve_grade_name(connection, grade)
    query_filter = QueryFilter(
        *time_range,
        status,
        grade,
        defect_class and normalize_name(defect_class),
        piece,
        last,
        lot=lot,
    )
    if shifts:
        totals = compute_shift_totals(connection, query_filter, _parse_shift_starts(shift_starts))
        _print_shifts(format_shift_rows(totals), output_format)
        return
    if next(iter_result_lines(connection, replace(query_filter, last=1)), None) is None:
        print_notice("no piece in the store matches")
    if is_workbook:
        return export_workbook(connection, query_filter, get_workbook_stream())
    write = create_line_writer(
        connection, query_filter, "defects" if defects else output_format, sys.stdout
    )
    for line in iter_result_lines(connection, query_filter):
        write(line)


def parse_timestamp(text: str | None, option: str) -> datetime | None:
    """Parse the ISO 8601 `text` of `option`, in local time unless it has a zone."""
    try:
        return datetime.fromisoformat(text.strip()).astimezone() if text else None
    except ValueError, OverflowError:
        raise UsageError(
            f"{option}: '{text}' is not a time: write the year first, as in 2027-03-01T06:00"
        ) from None


def _parse_shift_starts(text: str) -> list[time]:
    from gradeline.settings.console import parse_shift_starts

    try:
        return parse_shift_starts(text)
    except ValueError as error:
        raise UsageError(f"--shift-starts: {error}") from None


def _print_shifts(table: list[list[Any]], output_format: str) -> None:
    header, *rows = table
    if output_format == options.ExportFormat.table:
        print_table([header, *rows])
    elif output_format == options.ExportFormat.csv:
        csv.writer(sys.stdout).writerows([header, *rows])
    else:
        sys.stdout.writelines(
            json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows
        )
