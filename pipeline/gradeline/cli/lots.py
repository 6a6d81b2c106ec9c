"""`gradeline lots`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli.results import SinceOption, UntilOption, parse_timestamp
from gradeline.cli.terminal import print_notice, print_table
from gradeline_stages.core.errors import UsageError


class GroupingName(StrEnum):
    lot = "lot"
    supplier = "supplier"


class ReportFormat(StrEnum):
    table = "table"
    csv = "csv"
    xlsx = "xlsx"


def report_lots(
    results: Annotated[Path, typer.Argument(help="A store, a results.jsonl or its directory.")],
    by: Annotated[
        GroupingName, typer.Option(case_sensitive=False, help="An xlsx has a sheet for each.")
    ] = GroupingName.lot,
    since: SinceOption = None,
    until: UntilOption = None,
    output_format: Annotated[
        ReportFormat, typer.Option("--format", case_sensitive=False, help="For standard output.")
    ] = ReportFormat.table,
) -> None:
    """Report count, grade mix, volume, yield and value by lot or by supplier."""
    from gradeline.outputs.formats import lot_report
    from gradeline.store.queries import QueryFilter
    from gradeline.workflows.lot_totals import read_lot_totals

    if output_format == ReportFormat.xlsx and sys.stdout.isatty():
        raise UsageError("--format xlsx writes a binary file: add > lots.xlsx")
    span = QueryFilter(parse_timestamp(since, "--since"), parse_timestamp(until, "--until"))
    totals = read_lot_totals(results, span)
    if not totals:
        print_notice("no piece that matches has a lot")
    if output_format == ReportFormat.xlsx:
        lot_report.write_lot_workbook(totals, sys.stdout.buffer)
    elif output_format == ReportFormat.csv:
        lot_report.write_csv_table(lot_report.create_lot_table(totals, by.value), sys.stdout)
    else:
        print_table(lot_report.create_lot_table(totals, by.value))
