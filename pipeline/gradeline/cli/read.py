"""`gradeline read`."""

from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli import options
from gradeline.cli.grade import run_batch
from gradeline.cli.terminal import print_notice
from gradeline_stages.core.errors import UsageError


def read(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="SCANS...", help="PDFs, images and directories.", readable=False),
    ],
    templates: options.TemplatesOption = None,
    config: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="The stage graph and its settings.")
    ] = "forms",
    tolerated_error: options.ToleratedErrorOption = None,
    workers: options.WorkersOption = None,
    cluster: options.ClusterOption = None,
    output_format: options.ExportFormatOption = options.ExportFormat.table,
    out: options.OutOption = None,
    answer_keys: Annotated[
        list[Path] | None,
        typer.Option(
            "--answer-key",
            metavar="FILE",
            help="Score against this filled sheet, or CSV of field, answer and weight.",
        ),
    ] = None,
    table_name: Annotated[
        str | None,
        typer.Option("--table", metavar="NAME", help="With --format csv: the rows of this table."),
    ] = None,
) -> None:
    """Read scanned paper forms. Exits 1 if a page is unreadable or fits no template."""
    from gradeline.jobs.loader import load_form_job
    from gradeline.outputs.formats.documents import create_row_tables

    job = load_form_job(templates, config, tolerated_error=tolerated_error, workers=workers)
    if answer_keys:
        from gradeline.workflows.answer_keys import add_answer_keys

        job = add_answer_keys(job, answer_keys)
        for template in job.resources.templates.values():
            names = [field.name for field in template.fields if field.correct]
            print_notice(f"{template.name}: scoring {len(names)} questions")
    tables = create_row_tables(job.field_names or [])
    if table_name is not None and output_format != options.ExportFormat.csv:
        raise UsageError("--table goes with --format csv")
    if table_name is not None and table_name not in tables:
        table_names = ", ".join(tables) or "none"
        raise UsageError(f"--table: '{table_name}' is not among the tables: {table_names}")
    run_batch(job, paths, output_format, out, cluster, table=tables.get(table_name or ""))
