"""Check a machine and a config before a line depends on them."""

import os
import shutil
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from gradeline.daemon.job_registry import load_rule_set_jobs
from gradeline.jobs.job import Job
from gradeline.outputs.plant.registry import get_enabled_outputs
from gradeline.runtime.local.pool import LocalExecutor
from gradeline.sources.cameras.libaravis import load_aravis
from gradeline.sources.factory import create_live_source
from gradeline.store.schema import open_for_reading
from gradeline.workflows import benchmark
from gradeline_stages.core.errors import GradelineError
from gradeline_stages.kernels.compile import get_cache_directory

MIN_STORE_FREE_MB = 1000
SPEED_TEST_LENGTH_MM = 1000
SPEED_TEST_DURATION_S = 0.5


class CheckResult(NamedTuple):
    """The outcome of one check; `detail` is what it found, or the error message."""

    subject: str
    passed: bool
    detail: str


def run_checks(
    job: Job, belt_width_mm: float, speed_m_per_min: float | None
) -> Iterator[CheckResult]:
    """Yield the result of each check that applies to `job`.

    The speed check simulates pieces `belt_width_mm` wide. It fails below `speed_m_per_min` or, if
    that is None, below the config's belt speed.
    """
    config = job.config
    checks: dict[str, Callable[[], str]] = {
        "model and rules": lambda: f"{job.model_version}, {job.rules_version}",
        "kernel cache": _check_kernel_cache,
    }
    buffer_sizes_mb = [
        camera.socket_buffer_mb for camera in config.camera if camera.source == "aravis"
    ]
    if config.camera:
        checks["cameras"] = lambda: _check_cameras(job)
    else:
        checks["camera library"] = _check_camera_library
    if buffer_sizes_mb:
        checks["socket buffers"] = lambda: _check_socket_buffer(max(buffer_sizes_mb))
    if store := config.store.path:
        checks["store"] = lambda: _check_store(Path(store))
    if recording := config.recording:
        checks["recording"] = lambda: _check_free_space(
            Path(recording.folder), recording.keep_free_mb
        )
    if config.modbus or config.opcua or config.mqtt:
        checks["outputs"] = lambda: _check_outputs(job)
    if job.rules is not None:
        speed_m_per_min = speed_m_per_min or config.line.belt_speed_m_per_min
        checks["speed"] = lambda: _check_speed(job, belt_width_mm, speed_m_per_min)
    for subject, check in checks.items():
        try:
            yield CheckResult(subject, True, check())
        except (GradelineError, OSError) as error:
            yield CheckResult(subject, False, str(error))


def _check_cameras(job: Job) -> str:
    create_live_source(job)
    cameras = ", ".join(f"{camera.name} ({camera.source})" for camera in job.config.camera)
    return f"{cameras}: libraries, scales and calibrations are in order; none was opened"


def _check_outputs(job: Job) -> str:
    load_rule_set_jobs(job)
    names = ", ".join(get_enabled_outputs(job.config))
    return f"{names}: libraries, files and rule sets are in order; none was opened"


def _check_camera_library() -> str:
    try:
        load_aravis()
    except GradelineError:
        return "no Aravis; only GigE and USB3 cameras need it"
    return "Aravis 0.8 is installed"


def _check_kernel_cache() -> str:
    if (directory := get_cache_directory()) is None:
        raise GradelineError(
            "nowhere to write it, so every worker compiles for a minute: set NUMBA_CACHE_DIR"
        )
    return directory


def _check_socket_buffer(requested_mb: int) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, requested_mb << 20)
        granted = probe.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2  # Linux reports double
    if granted < requested_mb << 20:
        raise GradelineError(
            f"the kernel grants {granted / 2**20:.2f} of {requested_mb} MB: raise net.core.rmem_max"
        )
    return f"the kernel grants {requested_mb} MB"


def _check_store(path: Path) -> str:
    if path.exists():
        open_for_reading(path).close()
    return _check_free_space(path.parent, MIN_STORE_FREE_MB)


def _check_free_space(directory: Path, min_free_mb: float) -> str:
    existing = next(
        path for path in (directory.absolute(), *directory.absolute().parents) if path.exists()
    )
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise GradelineError(f"{existing} cannot be written")
    if (free_mb := shutil.disk_usage(existing).free / 1e6) < min_free_mb:
        raise GradelineError(f"only {free_mb:,.0f} MB are free in {existing}")
    return f"{free_mb / 1000:,.1f} GB are free in {existing}"


def _check_speed(job: Job, width_mm: float, needed_m_per_min: float | None) -> str:
    """Run a short throughput benchmark. Raises GradelineError below `needed_m_per_min`."""
    scale = benchmark.get_line_scale(job)
    pieces = benchmark.simulate_pieces((width_mm, SPEED_TEST_LENGTH_MM), scale)[:2]
    with LocalExecutor(job, job.replicas) as executor:
        sustained_m_per_min = benchmark.measure_throughput(
            executor, job, pieces, scale, SPEED_TEST_DURATION_S
        ).held_m_per_min
    detail = f"about {sustained_m_per_min:,.0f} m/min of wood {width_mm:g} mm wide"
    detail += f", at {benchmark.TARGET_UTILIZATION:.0%} load on {sum(job.replicas)} workers"
    if needed_m_per_min and sustained_m_per_min < needed_m_per_min:
        raise GradelineError(f"{detail}, and the line runs at {needed_m_per_min:g}")
    return detail
