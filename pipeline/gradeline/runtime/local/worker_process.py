"""Start, monitor and kill one worker process."""

import atexit
import contextlib
import itertools
import os
import signal
import subprocess
from pathlib import Path

from gradeline.subprocesses import start_module_process
from gradeline.transport.memory_file import get_memory_file

WORKER_ENVIRONMENT = {
    # There is already a worker for each core.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Reuse freed image buffers: mapping them for every piece costs more than filling them.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
_STDERR_FD = 2
_worker_ids = itertools.count()
_prestarted: list[subprocess.Popen[bytes]] = []


def prestart_worker(module: str) -> None:
    """Start the next pool's first worker now, so that it imports `module` concurrently."""
    process = _start_process(module)
    _prestarted.append(process)
    atexit.register(process.kill)  # in case no pool is created


def _start_process(*modules: str) -> subprocess.Popen[bytes]:
    return start_module_process(
        "gradeline.runtime.local.worker",
        *modules,
        stdin=subprocess.PIPE,
        stdout=_STDERR_FD,  # a custom stage may print, and standard output is for results
        pass_fds=[get_memory_file()],
        default_env=WORKER_ENVIRONMENT,
    )


class WorkerProcess:
    """A child process that connects to the IPC server in `server_directory`."""

    def __init__(self, server_directory: Path) -> None:
        self.name = str(next(_worker_ids)).encode()
        self._process = _prestarted.pop() if _prestarted else _start_process()
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # `get_failure_reason` reports the exit
            self._process.stdin.write(bytes(server_directory / self.name.decode()))

    @property
    def cpu_s(self) -> float:
        """User and system CPU time, in seconds."""
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        user_ticks, system_ticks = map(int, fields[11:13])
        return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")

    def get_failure_reason(self) -> str | None:
        """Return a description if the process has exited or is stopped, and otherwise None."""
        if (status := self._process.poll()) is not None:
            return f"died ({signal.strsignal(-status) if status < 0 else f'status {status}'})"
        with contextlib.suppress(ChildProcessError):
            if os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT):
                return "was stopped"
        return None

    def kill(self) -> None:
        """Send SIGKILL, and wait for the exit."""
        self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()
