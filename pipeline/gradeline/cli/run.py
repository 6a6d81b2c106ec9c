"""`gradeline run`."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from gradeline.cli import options
from gradeline.cli.terminal import print_notice
from gradeline_stages.core.lot import Lot, create_lot

if TYPE_CHECKING:
    from gradeline.daemon.daemon import Source
    from gradeline.jobs.job import Job
    from gradeline_stages.core.result import Result


def run(
    config: Annotated[str, typer.Option(metavar="NAME|FILE", help="With a [[camera]] table.")],
    store: options.StoreOption = None,
    output_format: options.FormatOption = options.OutputFormat.table,
    lot: options.LotOption = None,
    order: options.OrderOption = None,
    supplier: options.SupplierOption = None,
    thickness_mm: options.ThicknessOption = None,
) -> None:
    """Grade a live line until SIGTERM. SIGHUP reloads the model and the rules."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the daemon installs its handler
    from gradeline.jobs.loader import load_job
    from gradeline.sources.factory import create_live_source

    job = load_job(config)
    job = job.with_store(store or job.config.store.path or options.DEFAULT_STORE)
    run_daemon(
        job,
        lambda: load_job(config),
        create_live_source(job),
        output_format,
        is_live=True,
        has_console=True,
        has_monitor=True,
        lot=create_lot(lot, order, supplier, thickness_mm),
    )


def run_daemon(
    job: Job,
    reload_job: Callable[[], Job],
    source: Source,
    output_format: str,
    *,
    is_live: bool,
    has_console: bool,
    has_monitor: bool,
    lot: Lot | None,
) -> int:
    """Run the daemon until `source` ends or a signal stops it; return the count of failed pieces.

    Exits with status 1 if an input or a verdict was lost.

    Parameters
    ----------
    reload_job : callable
        Loads the job again, on SIGHUP.
    output_format : str
        Of the results on standard output.
    is_live : bool
        Whether to drop output lines rather than wait for a slow reader.
    has_console, has_monitor : bool
        Whether to serve the console, and the monitoring endpoints.
    lot : Lot or None
        The lot to start in. With None, the store's current lot continues.
    """
    from gradeline.daemon.console_model import apply_console_changes
    from gradeline.daemon.daemon import Daemon
    from gradeline.monitoring.alarms import Alarms, log_to_standard_error
    from gradeline.outputs.formats.documents import get_form_columns
    from gradeline.outputs.formats.writers import create_stream_writer
    from gradeline.outputs.stdout import StdoutWriter
    from gradeline.web.launcher import launch_console

    job.check_lot(lot)
    log_to_standard_error()
    write = create_stream_writer(
        output_format, sys.stdout, id_width=24, form_columns=get_form_columns(job)
    )

    def print_results(results: list[Result]) -> None:
        for result in results:
            write(result)
        sys.stdout.flush()

    alarms = Alarms()
    # A live line must not block on standard output. A replay accepts the backpressure.
    stdout_writer = StdoutWriter(print_results, alarms) if is_live else None
    store = job.config.store.path if has_console else None
    job = apply_console_changes(job, store)
    daemon = Daemon(
        job,
        lambda: apply_console_changes(reload_job(), store, is_reload=True),
        stdout_writer or print_results,
        alarms,
    )
    with launch_console(job, daemon.status) if has_console else contextlib.nullcontext():
        daemon.run([source], has_monitor=has_monitor, has_console=has_console, lot=lot)
    is_stdout_blocked = stdout_writer is not None and not stdout_writer.close()
    counts = daemon.status.get_counts()
    count_names = ("entered", "ok", "review", "failed", *["empty"] * bool(counts["empty"]))
    if not_assessed := job.not_assessed:
        print_notice(f"not assessed: {', '.join(not_assessed)}")
    events = alarms.get_counts()
    losses = {"lost": events["lost_inputs"], "not stored": events["dropped_results"]}
    extras = losses | {
        "differ from the recording": events.get("replay_differences", 0),
        "shadow graded": events.get("shadow_graded", 0),
        "shadow skipped": events.get("shadow_skipped", 0),
    }
    totals = {name: counts[name] for name in count_names} | {
        name: count for name, count in extras.items() if count
    }
    print_notice(", ".join(f"{name} {count}" for name, count in totals.items()))
    if is_stdout_blocked:
        os._exit(1)  # Python would wait for standard output forever
    if any(losses.values()):
        raise typer.Exit(1)
    return counts["failed"]
