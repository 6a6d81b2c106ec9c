"""`gradeline doctor`."""

from typing import Annotated

import typer

from gradeline.cli import options


def run_doctor(
    config: options.ConfigOption = None,
    width_mm: Annotated[
        float, typer.Option(min=30, max=4000, help="Of the wood on the line.")
    ] = 200,
    speed: Annotated[
        float | None,
        typer.Option(metavar="M_PER_MIN", help="The line's speed.", show_default="the config's"),
    ] = None,
) -> None:
    """Check this machine against a config, and time it. Exits 1 on any problem."""
    from gradeline.jobs.loader import load_job
    from gradeline.workflows.diagnostics import run_checks

    job = load_job(config)
    job = job.with_store(job.config.store.path or options.DEFAULT_STORE)
    all_passed = True
    for check in run_checks(job, width_mm, speed):
        outcome = "ok" if check.passed else "PROBLEM"
        print(f"{outcome:<8} {check.subject}: {check.detail}", flush=True)
        all_passed &= check.passed
    if not all_passed:
        raise typer.Exit(1)
