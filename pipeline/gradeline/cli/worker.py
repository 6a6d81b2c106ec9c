"""`gradeline worker`."""

import os
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli import options
from gradeline_stages.core.errors import UsageError


def run_worker(
    connect: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The daemon's, as tcp://HOST:5560.")
    ],
    key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="From `gradeline keys`; needed off loopback."),
    ] = None,
    workers: options.WorkersOption = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="Be refused unless the daemon has this model.",
            show_default="the daemon's",
        ),
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="For its model, likewise, and stages of your own."),
    ] = None,
) -> None:
    """Lend this machine's cores to a daemon on another, until SIGTERM."""
    from gradeline.jobs.loader import load_job
    from gradeline.monitoring.alarms import log_to_standard_error
    from gradeline.runtime.remote.worker import RemoteWorker
    from gradeline.settings.config import load_config
    from gradeline.settings.remote import needs_keys, parse_tcp_address
    from gradeline.transport.keys import load_worker_key

    try:
        address = parse_tcp_address(connect)
    except ValueError as error:
        raise UsageError(f"--connect: {error}") from error
    if key is None and needs_keys(address):
        raise UsageError(f"--key: {address} needs one; make it with `gradeline keys` on the daemon")
    load_config("wood", workers=workers)  # validates --workers
    expected_job = load_job(config, model=model) if config or model else None
    process_count = workers or len(os.sched_getaffinity(0))
    stop_event = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop_event.set())
    log_to_standard_error()
    RemoteWorker(address, load_worker_key(key) if key else None, process_count, expected_job).run(
        stop_event
    )
