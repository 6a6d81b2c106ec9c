"""Host the console for the daemon, in a child process that the first connection starts."""

import contextlib
import json
import logging
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator

from gradeline.jobs.job import Job
from gradeline.jobs.stage_registry import FORM_STAGES
from gradeline.monitoring.alarms import log
from gradeline.monitoring.status import DaemonStatus
from gradeline.subprocesses import start_module_process
from gradeline.transport.listeners import BIND_RETRY_S
from gradeline.web.address import prepare_address
from gradeline.web.options import ConsoleOptions, check_files, create_console_listener
from gradeline_stages.core.errors import UsageError

STATUS_INTERVAL_S = 0.5
ACCEPT_POLL_INTERVAL_S = 0.1
RESTART_DELAY_S = 2.0


@contextlib.contextmanager
def launch_console(job: Job, status: DaemonStatus) -> Iterator[None]:
    """Serve the console of `job` with the daemon's `status`, unless the config disables it."""
    options = create_console_options(job)
    if not options.settings.enabled:
        yield
        return
    check_files(options.settings)
    stop_event = threading.Event()
    thread = threading.Thread(
        target=_supervise_server, args=(options, status, stop_event), daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(2 * STATUS_INTERVAL_S)


def create_console_options(job: Job) -> ConsoleOptions:
    """Return the options of a console for the line that runs `job`."""
    config = job.config
    values: dict[str, object] = {"settings": config.console, "store": config.store.path}
    if job.rules is None:
        values["templates"] = config.templates
        values["stage_params"] = {k: v for k, v in config.params.items() if k in FORM_STAGES}
    else:
        values |= {
            "rule_file": job.rules.source_name,
            "classes": job.resources.classes,
            "fail_safe_grade": config.line.fail_safe_grade,
            "has_numbered_grades": config.modbus is not None,
        }
    return ConsoleOptions.model_validate(values)


def _supervise_server(
    options: ConsoleOptions, status: DaemonStatus, stop_event: threading.Event
) -> None:
    if (listener := _wait_for_listener(options, status, stop_event)) is None:
        return
    with listener:
        while not stop_event.is_set():
            try:
                if select.select([listener], [], [], ACCEPT_POLL_INTERVAL_S)[0]:
                    _run_server_process(listener, options, status, stop_event)
            except OSError as error:
                log("console_lost", logging.WARNING, why=str(error))
                stop_event.wait(RESTART_DELAY_S)


def _wait_for_listener(
    options: ConsoleOptions, status: DaemonStatus, stop_event: threading.Event
) -> socket.socket | None:
    """Listen and log the address, retrying with the `console` alarm. Returns None on a stop."""
    has_failed = False
    while True:
        try:
            with contextlib.ExitStack() as stack:
                listener = stack.enter_context(create_console_listener(options.settings))
                address = prepare_address(listener, options)
                stack.pop_all()
        except UsageError as error:
            if not has_failed:
                log("no_console", logging.WARNING, why=str(error))
            has_failed = True
            status.alarms.set_alarm("console", str(error))
        else:
            status.alarms.set_alarm("console", None)
            log("console", logging.INFO, **address)
            return listener
        if stop_event.wait(BIND_RETRY_S):
            return None


def _run_server_process(
    listener: socket.socket,
    options: ConsoleOptions,
    status: DaemonStatus,
    stop_event: threading.Event,
) -> None:
    """Run the server process on `listener`, and send it `status` until `stop_event` is set."""
    with start_module_process(
        "gradeline.web.server",
        str(listener.fileno()),
        stdin=subprocess.PIPE,
        stdout=sys.stderr,
        pass_fds=[listener.fileno()],
    ) as server:
        assert server.stdin is not None
        try:
            server.stdin.write(f"{json.dumps(options.model_dump(), default=str)}\n".encode())
            while not stop_event.is_set():
                server.stdin.write(f"{json.dumps(status.get_snapshot())}\n".encode())
                stop_event.wait(STATUS_INTERVAL_S)
        finally:
            server.kill()
