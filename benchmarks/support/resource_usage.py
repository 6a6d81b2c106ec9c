"""Wall time, CPU time and peak memory of commands, servers and function calls, on Linux."""

import contextlib
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.support.commands import CURRENT

MEMORY_POLL_INTERVAL_S = 0.05
RESET_PEAK_MEMORY = "5"  # for /proc/PID/clear_refs


class ResourceUsage(NamedTuple):
    """CPU time and peak resident memory are summed over all processes."""

    wall_s: float
    cpu_s: float
    peak_mb: float


def measure_command(*arguments: object, max_lines: int | None = None) -> ResourceUsage:
    """Run `gradeline` with `arguments`, and terminate it after `max_lines` lines of output.

    Raises RuntimeError unless it exits with 0, since a failed piece takes less time.
    """
    command = CURRENT.build_command(*arguments)
    with tempfile.NamedTemporaryFile() as log:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        assert process.stdout is not None
        with process, track_peak_memory(process.pid) as peaks_mb:
            try:
                for line_count, _ in enumerate(process.stdout, 1):
                    if line_count == max_lines:
                        process.terminate()
            except BaseException:
                process.kill()
                raise
            _, exit_status, usage = os.wait4(process.pid, 0)
            wall_s = time.perf_counter() - start_time
        if exit_status:
            raise RuntimeError(f"gradeline {arguments[0]}: {Path(log.name).read_text()[-500:]}")
    return ResourceUsage(wall_s, usage.ru_utime + usage.ru_stime, sum(peaks_mb.values()))


def measure_call(function: Callable[[], object], repeat_count: int = 3) -> ResourceUsage:
    """Return the minimum over `repeat_count` calls. Memory is what `function` adds."""
    Path("/proc/self/clear_refs").write_text(RESET_PEAK_MEMORY)
    initial_mb = read_peak_mb(os.getpid())
    usages = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        cpu_before_s = time.process_time()
        function()
        wall_s = time.perf_counter() - start_time
        cpu_s = time.process_time() - cpu_before_s
        usages.append((wall_s, cpu_s, read_peak_mb(os.getpid()) - initial_mb))
    return ResourceUsage(*map(min, zip(*usages, strict=True)))


def measure_with_servers(
    servers: list[subprocess.Popen], measure: Callable[[], ResourceUsage]
) -> ResourceUsage:
    """Return the result of `measure`, plus the CPU time that `servers` use meanwhile."""
    cpu_before_s = get_server_cpu_s(servers)
    usage = measure()
    return usage._replace(cpu_s=usage.cpu_s + get_server_cpu_s(servers) - cpu_before_s)


def get_server_cpu_s(servers: list[subprocess.Popen]) -> float:
    """Return the CPU seconds so far of `servers` and their descendants."""
    parents = [psutil.Process(server.pid) for server in servers]
    children = [child for parent in parents for child in parent.children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in parents + children)


def get_child_cpu_s() -> float:
    """Return the CPU seconds of all child processes that have exited."""
    times = os.times()
    return times.children_user + times.children_system


@contextlib.contextmanager
def track_peak_memory(pid: int) -> Iterator[dict[int, float]]:
    """Yield a dict that a thread fills with the peak MB of `pid` and of its children, by pid.

    `ru_maxrss` would include the memory of this process before `exec`.
    """
    peaks_mb: dict[int, float] = {}
    stop = threading.Event()

    def poll_memory() -> None:
        while not stop.wait(MEMORY_POLL_INTERVAL_S):
            with contextlib.suppress(OSError, IndexError):  # a process has just exited
                children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
                for process_id in (pid, *map(int, children)):
                    peaks_mb[process_id] = read_peak_mb(process_id)

    thread = threading.Thread(target=poll_memory)
    thread.start()
    try:
        yield peaks_mb
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def run_in_background(*arguments: object) -> Iterator[subprocess.Popen]:
    """Run the command line `arguments` with its output discarded, and terminate it on exit."""
    with subprocess.Popen(
        [*map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_peak_mb(pid: int) -> float:
    """Return the peak resident memory of process `pid`, in MB."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
