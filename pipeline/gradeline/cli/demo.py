"""`gradeline demo`."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli import options
from gradeline.cli.grade import run_batch
from gradeline.cli.run import run
from gradeline.cli.terminal import print_notice
from gradeline_stages.core.errors import UsageError

MM_PER_PX = 0.7
SIMULATED_DIRECTORY = "simulated"
CUTTING_LIST = "demo"  # its products name the grades of the default rules


class Subject(StrEnum):
    wood = "wood"
    forms = "forms"


def run_demo(
    subject: Annotated[Subject, typer.Argument(case_sensitive=False)] = Subject.wood,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the results, and the input with its truth.")
    ] = Path("gradeline-demo"),
    count: Annotated[int, typer.Option(min=1, max=10_000, help="Pieces to simulate.")] = 12,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    rules: options.RulesOption = None,
    live: Annotated[
        bool, typer.Option("--live", help="Run a simulated line with its console, until Ctrl-C.")
    ] = False,
    output_format: options.FormatOption = options.OutputFormat.table,
) -> None:
    """Simulate wood and grade it, or forms and read them, and write the report."""
    if subject == Subject.forms:
        if rules or live:
            raise UsageError("--rules and --live are for wood, not for forms")
        _read_forms(out, count, seed, output_format)
    elif live:
        _run_live_demo(out, rules)
    else:
        _grade_wood(out, count, seed, rules, output_format)


def _grade_wood(out: Path, count: int, seed: int, rules: str | None, output_format: str) -> None:
    from gradeline.jobs.loader import load_job
    from gradeline_stages.synthetic.wood.scenes import generate_scenes, write_dataset

    job = load_job(rules=rules, mm_per_px=MM_PER_PX, cutting_list=None if rules else CUTTING_LIST)
    dataset_directory = out / SIMULATED_DIRECTORY
    _clear_previous_demo(out)
    print_notice(f"simulating {count} pieces at {MM_PER_PX} mm/px in {dataset_directory}")
    run_batch(
        job,
        write_dataset(dataset_directory, generate_scenes(count, MM_PER_PX, seed)),
        output_format,
        out,
    )
    print_notice(f"to list their cuts: gradeline optimize {out} --cutting-list {CUTTING_LIST}")


def _read_forms(out: Path, count: int, seed: int, output_format: str) -> None:
    from gradeline.jobs.loader import load_form_job
    from gradeline_stages.synthetic.forms.scanning import write_scans

    _clear_previous_demo(out)
    print_notice(
        f"simulating {count} delivery notes of two pages, some with faults, "
        f"in {out / SIMULATED_DIRECTORY}"
    )
    scans = write_scans(out / SIMULATED_DIRECTORY, count, seed)
    run_batch(load_form_job([out / SIMULATED_DIRECTORY / "template"]), scans, output_format, out)


def _run_live_demo(out: Path, rules: str | None) -> None:
    """Write the config of a simulated line to `out`, as an example, and run it."""
    import tomlkit

    from gradeline.monitoring.alarms import LOGGER
    from gradeline.settings.presets import find_toml
    from gradeline.web.address import format_address

    def filter_log_record(record: logging.LogRecord) -> bool:
        if record.msg == "console":
            address = format_address(vars(record)["details"])
            print_notice(f"open {address} in a browser; Ctrl-C ends the line")
        return record.levelno > logging.INFO

    line = tomlkit.parse(find_toml("simulated-line", "config").read_text(encoding="utf-8"))
    line["rules"] = str(find_toml(rules or "simple", "rules").resolve())
    if not rules:
        line["cutting_list"] = CUTTING_LIST
    config = out / "simulated-line.toml"
    # Neither is a real line's port.
    line |= {"monitor": {"port": 0}, "console": {"port": _select_console_port(config)}}
    out.mkdir(parents=True, exist_ok=True)
    config.write_text(tomlkit.dumps(line), encoding="utf-8")
    LOGGER.addFilter(filter_log_record)
    run(str(config), out / "simulated-line.db", options.OutputFormat.table)


def _select_console_port(config: Path) -> int:
    """Return the console's port in `config` if it is free, so that open pages recover; else any."""
    import socket

    from gradeline_stages.core.schema import read_toml

    try:
        listener = socket.create_server(("127.0.0.1", read_toml(config)["console"]["port"]))
    except OSError, KeyError, UsageError:
        listener = socket.create_server(("127.0.0.1", 0))
    with listener:
        return int(listener.getsockname()[1])


def _clear_previous_demo(out: Path) -> None:
    """Delete an earlier demo's results in `out`. Raises UsageError if it holds any others."""
    from gradeline.outputs.directory.lock import clear_results

    demo_directories = ((SIMULATED_DIRECTORY, "images"), (SIMULATED_DIRECTORY, "scans"))
    clear_results(out, lambda source: Path(source).parent.parts[-2:] in demo_directories)
