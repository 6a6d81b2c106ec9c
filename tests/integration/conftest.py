import shutil
import subprocess

import pytest

from support.cli import COMMAND
from support.daemon import DaemonProcess


@pytest.fixture
def start(inspector):
    """Starts daemons, and kills those that a failed test leaves."""
    started = []

    def start(*arguments, **options):
        started.append(DaemonProcess(*arguments, **options))
        return started[-1]

    yield start
    for daemon in started:
        daemon.process.kill()
        daemon.process.wait()


@pytest.fixture
def live(start, tmp_path):
    def live(config, **options):
        (tmp_path / "line.toml").write_text(f"console.port = 0\n{config}")
        daemon = start(
            "run", "--config", tmp_path / "line.toml", "--store", tmp_path / "store.db", **options
        )
        daemon.wait_for_log_event("ready")
        return daemon

    return live


@pytest.fixture
def network_namespace():
    """A command prefix: a network with only loopback, mounts of its own, and no CAP_NET_RAW."""
    if not all(map(shutil.which, ("unshare", "nsenter", "setpriv", "ip"))):
        pytest.skip("needs util-linux and iproute2")
    holder = subprocess.Popen(
        [
            "unshare",
            "--map-root-user",
            "--net",
            "--mount",
            "sh",
            "-c",
            "ip link set lo up && echo up && exec cat",
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    with holder:
        if holder.stdout.readline() != b"up\n":
            pytest.skip("needs user namespaces")
        enter = [
            "nsenter",
            f"--target={holder.pid}",
            "--user",
            "--net",
            "--mount",
            "--preserve-credentials",
        ]
        yield [*enter, "setpriv", "--bounding-set=-net_raw", "--inh-caps=-net_raw"]


@pytest.fixture
def simulate():
    started = []

    def simulate(*arguments, prefix=()):
        started.append(subprocess.Popen([*prefix, *COMMAND, "simulate", *map(str, arguments)]))
        return started[-1]

    yield simulate
    for process in started:
        process.kill()
        process.wait()
