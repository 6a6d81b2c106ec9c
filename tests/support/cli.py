"""Run the command line, and parse its output."""

import json
import subprocess
import sys

from support.boards import MM_PER_PX

SCALE_OPTION = ("--mm-per-px", MM_PER_PX)
COMMAND = (sys.executable, "-m", "gradeline")


def run_cli(*arguments, status=0, prefix=(), **options):
    """Run `gradeline` with `arguments`, after the command `prefix`; assert the exit `status`."""
    process = subprocess.run(
        [*prefix, *COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert "Traceback" not in process.stderr, process.stderr
    assert process.returncode == status, process.stderr
    return process


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def run_grade(*arguments, **options):
    return parse_json_lines(
        run_cli("grade", *arguments, *SCALE_OPTION, "--format", "jsonl", **options).stdout
    )
