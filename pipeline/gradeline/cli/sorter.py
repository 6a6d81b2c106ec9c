"""`gradeline sorter`: a simulated PLC, for commissioning and tests."""

from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli import options
from gradeline.cli.terminal import print_notice
from gradeline_stages.core.errors import UsageError


def run_sorter(
    config: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="Take the address from its [modbus].")
    ] = None,
    host: Annotated[str | None, typer.Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, show_default="5020")] = None,
    rule_set: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="Ask for this rule set.")
    ] = 0,
    lug_s: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0.001, help="Write a new piece id this often."),
    ] = None,
    cycle_ms: Annotated[float, typer.Option(min=0, help="Between two polls.")] = 5,
    skip_late: Annotated[
        bool, typer.Option("--skip-late", help="Have late verdicts left out.")
    ] = False,
    count: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop after so many verdicts.")
    ] = None,
    log: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Append JSON lines here; a restart then repeats none."),
    ] = None,
    output_format: options.FormatOption = options.OutputFormat.table,
) -> None:
    """Play a sorter: poll the daemon over Modbus TCP, and print and acknowledge each verdict.

    It takes the verdicts that a real sorter would get, so never run both.
    """
    import contextlib
    import itertools
    import sys

    from gradeline.settings.config import load_config
    from gradeline.settings.plant import ModbusSettings
    from gradeline_stages.core.extras import require_extra

    require_extra("modbus", "gradeline sorter", "pymodbus")
    from gradeline.outputs.plant.modbus.simulator import SorterSimulator
    from gradeline.outputs.plant.modbus.simulator_log import (
        create_sorter_log_writer,
        read_last_logged,
    )

    settings = load_config(config)[0].modbus if config else ModbusSettings()
    if settings is None:
        raise UsageError(f"{config} has no [modbus] table")
    if not (port or settings.port):
        raise UsageError(f"{config} has port = 0: give --port as the log's output_started has it")
    plc = SorterSimulator(
        host or settings.host, port or settings.port, print_notice, rule_set, lug_s, skip_late
    )
    with contextlib.ExitStack() as stack:
        writers = [create_sorter_log_writer(output_format, sys.stdout)]
        if log:
            plc.last_taken = read_last_logged(log)
            writers.insert(0, create_sorter_log_writer("jsonl", stack.enter_context(log.open("a"))))
        stack.callback(plc.close)
        for verdict in itertools.islice(plc.iter_verdicts(cycle_ms / 1000), count):
            for write in writers:
                write(verdict)
        plc.acknowledge()
