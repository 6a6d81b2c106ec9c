"""`gradeline bench`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gradeline.cli import options
from gradeline.cli.terminal import print_notice
from gradeline_stages.core.errors import UsageError

if TYPE_CHECKING:
    from gradeline.jobs.job import Job

SIZING_M_PER_MIN = (60, 180, 600)


def run_bench(
    images: Annotated[
        Path | None,
        typer.Argument(metavar="[PATH]", help="Images of your own wood.", show_default="simulated"),
    ] = None,
    width_mm: Annotated[float, typer.Option(min=40, max=4000, help="Of simulated pieces.")] = 200,
    length_mm: Annotated[float, typer.Option(min=40, max=12_000, help="Along the belt.")] = 3000,
    speed: Annotated[
        float | None,
        typer.Option(metavar="M_PER_MIN", min=0.1, help="Also say what this speed needs."),
    ] = None,
    config: options.ConfigOption = None,
    rules: options.RulesOption = None,
    model: options.ModelOption = None,
    mm_per_px: options.ScaleOption = None,
    workers: options.WorkersOption = None,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="To measure for.")] = 3,
    sizing: Annotated[
        bool, typer.Option("--sizing", help="Print a table for typical lines instead.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Measure what line speed this machine holds. Run it while the machine is idle."""
    from gradeline.jobs.loader import load_job
    from gradeline.workflows.benchmark import (
        choose_scale,
        load_pieces,
        measure_capacity,
        simulate_pieces,
    )

    job = load_job(config, rules=rules, model=model, mm_per_px=mm_per_px, workers=workers)
    if job.rules is None:
        raise UsageError("bench measures a line of wood; `gradeline read` says how long forms took")
    if sizing:
        return _print_sizing(job, seconds)
    scale = choose_scale(job, is_overridden=bool(mm_per_px), has_images=images is not None)
    pieces = load_pieces(images, scale) if images else simulate_pieces((width_mm, length_mm), scale)
    input_description = images or f"simulated pieces of {width_mm:g} x {length_mm:g} mm"
    print_notice(
        f"measuring on {input_description} at {scale[0]:g} x {scale[1]:g} mm/px, "
        f"with {job.model_version}"
    )
    metrics = measure_capacity(job, pieces, scale, seconds, speed)
    text = (
        "this machine holds {holds_m_per_min:,.0f} m/min, or {holds_pieces_per_min:,.0f} pieces a "
        "minute, with time to spare\n"
        "at its peak of {peak_m_per_min:,.0f} m/min its {workers} worker(s) kept {busy_cores:.1f} "
        "cores busy, and a piece took {cpu_ms_a_piece:,.0f} ms of a core\n"
        "{speed_m_per_min:,.0f} m/min needs {needs_cores:.2f} such cores, and "
        "{needs_mbit_per_s:,.0f} Mbit/s for its pixels in 8-bit colour"
    )
    print(
        json.dumps({name: round(value, 2) for name, value in metrics.items()})
        if as_json
        else text.format(**metrics)
    )


def _print_sizing(job: Job, seconds: float) -> None:
    """Print the cores and bandwidth that each typical line needs, as a Markdown table."""
    from gradeline.workflows.benchmark import measure_typical_lines

    speeds = "".join(f" {speed} m/min: cores | Mbit/s |" for speed in SIZING_M_PER_MIN)
    print(f"| Width, mm | mm/px | Core-ms a metre |{speeds}")
    print("|---" * (3 + 2 * len(SIZING_M_PER_MIN)) + "|")
    for width_mm, mm_per_px, measurement in measure_typical_lines(job, seconds):
        needs = "".join(
            f" {measurement.estimate_cores(speed):.2f} |"
            f" {measurement.estimate_mbit_per_s(speed):,.0f} |"
            for speed in SIZING_M_PER_MIN
        )
        cpu_ms = 1000 * measurement.cpu_s
        print(f"| {width_mm:,} | {mm_per_px:g} | {cpu_ms:.0f} |{needs}", flush=True)
