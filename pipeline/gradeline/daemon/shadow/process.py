"""Start the shadow process at a low priority, and send it requests."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

from gradeline.daemon.shadow import protocol
from gradeline.runtime.local.worker_process import WORKER_ENVIRONMENT
from gradeline.settings.line import MAX_NICENESS
from gradeline.subprocesses import start_module_process
from gradeline_stages.core.errors import GradelineError

REPLY_TIMEOUT_S = 600.0  # a saturated line leaves it almost no CPU time


class ShadowProcess:
    """A child process that reads the store `store_path`.

    `niceness` is added to the daemon's. At `MAX_NICENESS` it has Linux's idle policy.
    """

    def __init__(self, store_path: Path, niceness: int) -> None:
        self._channel, child_channel = Pipe()
        with child_channel:
            self._process = start_module_process(
                "gradeline.daemon.shadow.worker",
                str(child_channel.fileno()),
                str(store_path),
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                pass_fds=[child_channel.fileno()],
                default_env=WORKER_ENVIRONMENT,
            )
        pid = self._process.pid
        os.setpriority(os.PRIO_PROCESS, pid, os.nice(0) + niceness)
        if niceness == MAX_NICENESS:
            os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
        # Where Linux schedules sessions as groups, a priority applies only within the session.
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid}/autogroup").write_text(str(niceness))

    def send_request(self, request: protocol.Request, frames: Sequence[Any] = ()) -> protocol.Reply:
        """Return the reply to `request` and its `frames`. Raises GradelineError on any failure."""
        try:
            protocol.send_message(self._channel, request, frames)
            if not self._channel.poll(REPLY_TIMEOUT_S):
                raise GradelineError(f"its process did not reply within {REPLY_TIMEOUT_S:g} s")
            reply, _ = protocol.receive_message(self._channel, protocol.Reply)
        except (EOFError, OSError) as error:
            raise GradelineError("its process died") from error
        if reply.error_message:
            raise GradelineError(reply.error_message)
        return reply

    def kill(self) -> None:
        """Send SIGKILL, which also ends a request that another thread is waiting on."""
        self._process.kill()

    def close(self) -> None:
        """Kill the process, and wait for its exit."""
        self.kill()
        self._process.wait()
        self._channel.close()
