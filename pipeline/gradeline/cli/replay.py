"""`gradeline replay`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gradeline.cli import options
from gradeline.cli.run import run_daemon
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.lot import create_lot

if TYPE_CHECKING:
    from gradeline.jobs.job import Job


def replay(
    folder: Annotated[Path, typer.Argument(help="A recording, or a directory of images.")],
    rate: Annotated[
        float | None,
        typer.Option(
            metavar="PIECES_PER_S",
            min=0.001,
            max=100_000,
            help="As on a line: a piece may be late or shed.",
            show_default="as fast as they are graded",
        ),
    ] = None,
    loop: Annotated[
        bool, typer.Option("--loop", help="Start over at the end, until stopped.")
    ] = False,
    config: options.ConfigOption = None,
    rules: options.RulesOption = None,
    model: options.ModelOption = None,
    templates: options.TemplatesOption = None,
    mm_per_px: options.ScaleOption = None,
    workers: options.WorkersOption = None,
    min_confidence: options.ConfidenceOption = None,
    grain: options.GrainOption = None,
    store: options.StoreOption = None,
    outputs: Annotated[
        bool,
        typer.Option(
            "--outputs", help="Drive the Modbus, OPC UA and MQTT of a config that has cameras."
        ),
    ] = False,
    console: Annotated[
        bool, typer.Option("--console", help="Serve the console; it needs --store.")
    ] = False,
    shadow: Annotated[
        Path | None,
        typer.Option(
            metavar="MODEL", help="Also grade with this model, to compare; it needs --store."
        ),
    ] = None,
    output_format: options.FormatOption = options.OutputFormat.table,
    lot: options.LotOption = None,
    order: options.OrderOption = None,
    supplier: options.SupplierOption = None,
    thickness_mm: options.ThicknessOption = None,
) -> None:
    """Send a recording or a directory through the daemon. Exits 1 if any piece failed.

    A recording brings its own model, rules and scale, unless options give others.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from gradeline.daemon.job_registry import DEFAULT_HANG_TIMEOUT_S
    from gradeline.jobs.loader import load_job
    from gradeline.sources.factory import create_replay_source

    if console and not store:
        raise UsageError("--console shows what is in the store: give --store too")
    shadow_table = None
    if shadow:
        from gradeline_stages.wood.model_loader import find_model_directory

        if templates or not store:
            raise UsageError("--shadow compares models of wood in a store: give --store too")
        shadow_table = {"model": str(find_model_directory(shadow).resolve())}

    def load_replay_job() -> Job:
        return load_job(
            config or ("forms" if templates else None),
            templates=templates or None,
            rules=rules,
            model=model,
            grain=grain,
            mm_per_px=mm_per_px,
            workers=workers,
            min_confidence=min_confidence,
            shadow=shadow_table,
        )

    overrides = {
        "model": model or config,
        "rules": rules or config,
        "params": grain or config,
        "scale": mm_per_px,
    }
    recorded_settings = {name for name, option in overrides.items() if not option}
    # A replay with a live line's config must not write to its store, recording or outputs.
    job = load_replay_job().with_store(store).with_config(recording=None)
    if job.config.camera:
        job = job.with_config(remote=None)
        if not outputs:
            job = job.with_config(modbus=None, opcua=None, mqtt=None)
    if not rate and job.config.hang_timeout_s is None:
        job = job.with_config(hang_timeout_s=DEFAULT_HANG_TIMEOUT_S)
    source = create_replay_source(folder, job, recorded_settings, rate, loop)
    has_console = console or bool(store and _should_serve(job, "console"))
    failed_count = run_daemon(
        job,
        load_replay_job,
        source,
        output_format,
        is_live=False,
        has_console=has_console,
        has_monitor=_should_serve(job, "monitor"),
        lot=create_lot(lot, order, supplier, thickness_mm),
    )
    if failed_count:
        raise typer.Exit(1)


def _should_serve(job: Job, table: str) -> bool:
    """Return whether the config sets `table` and has no camera, whose line may use the port."""
    return table in job.config.model_fields_set and not job.config.camera
