"""The `gradeline` command: registers the subcommands and maps errors to exit statuses."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from gradeline.cli import (
    bench,
    calibrate,
    check,
    classify,
    compare,
    console,
    demo,
    doctor,
    evaluate,
    grade,
    keys,
    lots,
    optimize,
    read,
    regrade,
    replay,
    results,
    retrain,
    run,
    simulate,
    sorter,
    status,
    store_maintenance,
    template,
    train,
    worker,
)
from gradeline.cli.map import map_regions
from gradeline.cli.terminal import print_notice
from gradeline.store.connection import StoreError
from gradeline_stages.core.errors import GradelineError, UsageError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "grade": grade.grade,
    "regrade": regrade.regrade,
    "optimize": optimize.optimize,
    "check": check.check,
    "template": template.generate_template,
    "read": read.read,
    "evaluate": evaluate.evaluate,
    "train": train.train,
    "retrain": retrain.retrain,
    "map": map_regions,
    "classify": classify.classify,
    "compare": compare.compare,
    "run": run.run,
    "replay": replay.replay,
    "console": console.run_console,
    "worker": worker.run_worker,
    "keys": keys.manage_keys,
    "sorter": sorter.run_sorter,
    "simulate": simulate.simulate,
    "calibrate": calibrate.calibrate,
    "results": results.list_results,
    "lots": lots.report_lots,
    "backup": store_maintenance.run_backup,
    "restore": store_maintenance.run_restore,
    "archive": store_maintenance.run_archive,
    "status": status.show_status,
    "doctor": doctor.run_doctor,
    "bench": bench.run_bench,
}
for name, command in COMMANDS.items():
    app.command(name)(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"gradeline {version('gradeline')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Grade wood and read paper forms, and explain every verdict."""


def _skip_final_collection() -> None:
    """Freeze all objects, unless Triton is loaded, which would report its own as leaked."""
    if "triton" not in sys.modules:  # PyTorch's optimizers import it
        gc.freeze()


def main() -> None:
    """Run the command line. A usage error exits with status 2, and any other error with 1."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin on workers' cores
    # Collecting during the imports and at exit would take a tenth of a short run.
    gc.set_threshold(20_000)
    atexit.register(_skip_final_collection)
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="gradeline")
    except (GradelineError, OSError, StoreError) as error:
        print_notice(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
