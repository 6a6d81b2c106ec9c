"""Rewrite the tables and the report of an `--out` directory after a change in the console.

As a module, it takes the directory and the descriptor of its queue lock, and rewrites them once.
"""

import contextlib
import fcntl
import os
import subprocess
import sys
import threading
from pathlib import Path

from gradeline.filenames import RESULTS_FILE, RUN_FILE
from gradeline.outputs.directory.reports import write_reports
from gradeline.subprocesses import start_module_process
from gradeline_stages.core.errors import UsageError

MAX_INLINE_BYTES = 1_000_000  # of results.jsonl


def update_reports(directory: Path) -> None:
    """Bring the tables and the report of `directory` up to date, even if this process is killed.

    Small ones are rewritten before this returns. Otherwise, or while the directory is locked, a
    process in its own session rewrites them.
    """
    if not (directory / RUN_FILE).exists():
        return
    with contextlib.suppress(OSError, UsageError):  # the other process tries again, and reports it
        if (directory / RESULTS_FILE).stat().st_size <= MAX_INLINE_BYTES:
            _write_locked(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
    _start_updater_process(directory)


def _start_updater_process(directory: Path) -> None:
    """Start one, unless another has yet to read the results: that one holds the queue lock."""
    queue_lock = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(queue_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        process = start_module_process(
            __name__,
            str(directory),
            str(queue_lock),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[queue_lock],
        )
        threading.Thread(target=process.wait, daemon=True).start()
    except BlockingIOError:
        pass
    finally:
        os.close(queue_lock)


def _write_locked(directory: Path, operation: int, queue_lock: int | None = None) -> None:
    with (directory / RUN_FILE).open("a") as run_lock:
        fcntl.flock(run_lock, operation)
        if queue_lock is not None:
            fcntl.flock(queue_lock, fcntl.LOCK_UN)
        write_reports(directory)


if __name__ == "__main__":
    try:
        _write_locked(Path(sys.argv[1]), fcntl.LOCK_EX, int(sys.argv[2]))
    except (OSError, UsageError) as error:
        sys.exit(f"gradeline: the tables in {sys.argv[1]} were not updated: {error}")
