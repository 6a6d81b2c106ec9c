"""`gradeline status`."""

import json
from typing import Annotated

import typer

from gradeline.cli import options


def show_status(
    config: options.ConfigOption = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, show_default="the config's")] = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Ask a running daemon how it is doing. Exits 1 unless it is healthy."""
    from gradeline.outputs.formats.writers import escape_control_characters
    from gradeline.settings.config import load_config
    from gradeline.workflows.daemon_status import fetch_daemon_status

    monitor = load_config(config or "wood")[0].monitor
    status = fetch_daemon_status(monitor.host, port or monitor.port)
    lines = ["{state} for {uptime_s} s, with {model} and {rules}".format(**status)]
    for key in ("pieces", "ok_by_grade", "events"):
        counts = ", ".join(f"{name} {count}" for name, count in status[key].items())
        lines.append(f"{key}: {counts or 'none'}".replace("_", " "))
    lines += ["alarm: {alarm} {camera}: {message}".format(**alarm) for alarm in status["alarms"]]
    lines += [f"unhealthy: {problem}" for problem in status["problems"]] or ["healthy"]
    print(json.dumps(status) if as_json else "\n".join(map(escape_control_characters, lines)))
    if status["problems"]:
        raise typer.Exit(1)
