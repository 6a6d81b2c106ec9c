"""`gradeline grade`."""

import contextlib
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gradeline.cli import options
from gradeline.cli.terminal import get_workbook_stream, print_notice, with_progress
from gradeline.filenames import REPORT_FILE
from gradeline_stages.core.lot import Lot, create_lot

if TYPE_CHECKING:
    from gradeline.jobs.job import Job
    from gradeline.outputs.formats.documents import ResultTable
    from gradeline.outputs.formats.writers import RowWriter


def grade(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Image files and directories.", readable=False),
    ],
    config: options.ConfigOption = None,
    rules: options.RulesOption = None,
    model: options.ModelOption = None,
    mm_per_px: options.ScaleOption = None,
    workers: options.WorkersOption = None,
    cluster: options.ClusterOption = None,
    min_confidence: options.ConfidenceOption = None,
    grain: options.GrainOption = None,
    output_format: options.FormatOption = options.OutputFormat.table,
    out: options.OutOption = None,
    lot: options.LotOption = None,
    order: options.OrderOption = None,
    supplier: options.SupplierOption = None,
    thickness_mm: options.ThicknessOption = None,
) -> None:
    """Grade image files and directories. Exits 1 if any piece failed."""
    from gradeline.runtime.local.worker_process import prestart_worker

    if not cluster:
        prestart_worker("gradeline_stages.wood.warm_up")
    from gradeline.jobs.loader import load_job

    job = load_job(
        config,
        rules=rules,
        model=model,
        grain=grain,
        mm_per_px=mm_per_px,
        workers=workers,
        min_confidence=min_confidence,
    )
    run_batch(
        job, paths, output_format, out, cluster, create_lot(lot, order, supplier, thickness_mm)
    )


def run_batch(
    job: Job,
    paths: list[Path],
    output_format: str,
    out: Path | None,
    cluster: str | None = None,
    lot: Lot | None = None,
    table: ResultTable | None = None,
) -> None:
    """Run `job` on the images in `paths`, and print the results and a summary.

    `out` is the results directory and `cluster` the address of a Dask scheduler, if any. New
    results are in `lot`. A `table` is printed as CSV, in place of the results. Exits with status 1
    if any result is `failed`.
    """
    from gradeline.outputs.formats.summary import ResultSummary
    from gradeline.sources.files import find_images
    from gradeline.workflows.batch import BatchRun

    files = find_images(paths, job.accepts_pdf)
    summary = ResultSummary()
    start_time = time.monotonic()
    with BatchRun(job, files, out, cluster=cluster, lot=lot) as batch:
        id_width = max(len(file.piece_id) for file in files)
        with _open_writer(job, output_format, out, id_width, table) as write:
            for result in batch.iter_results(with_progress):
                write(result)
                summary.add(result)
        sys.stdout.flush()
    counts, *other_lines = summary.format_lines(job.grades)
    resumed = (
        f" ({batch.resumed_count} resumed from the earlier run)" if batch.resumed_count else ""
    )
    unit = job.view_noun + "s" * (batch.result_count != 1)
    counts_label = "" if job.result_noun == job.view_noun else f"{job.result_noun}s "
    elapsed_s = time.monotonic() - start_time
    print_notice(
        f"{batch.result_count} {unit} in {elapsed_s:.1f} s{resumed}: {counts_label}{counts}"
    )
    if batch.other_lot_count:
        print_notice(f"{batch.other_lot_count} resumed pieces keep the lot of their earlier run")
    for line in other_lines:
        print_notice(line)
    if out is not None:
        print_notice(f"report: {out / REPORT_FILE}")
    if summary.statuses["failed"]:
        raise typer.Exit(1)


def _open_writer(
    job: Job, output_format: str, out: Path | None, id_width: int, table: ResultTable | None
) -> contextlib.AbstractContextManager[RowWriter]:
    """Return a context with the writer of standard output. `id_width` is that of the longest id."""
    from gradeline.outputs.formats import writers
    from gradeline.outputs.formats.documents import get_form_columns

    if table:
        return contextlib.nullcontext(writers.create_csv_writer(sys.stdout, *table))
    columns = get_form_columns(job)
    if output_format == options.ExportFormat.xlsx:
        from gradeline.outputs.directory.reports import WORKBOOK_FILE
        from gradeline.outputs.formats.workbook import open_workbook_writer

        if out:
            (out / WORKBOOK_FILE).touch()  # the directory keeps it up to date once it exists
        if not (out and sys.stdout.isatty()):
            return open_workbook_writer(get_workbook_stream(), columns)
        output_format = options.ExportFormat.table
    return contextlib.nullcontext(
        writers.create_stream_writer(output_format, sys.stdout, id_width, columns)
    )
