"""Run the daemon under random faults, then reconcile the source, the store and every output.

Needs no data, but Mosquitto, the three plant extras and user namespaces: it runs in a private
network with only loopback, and keeps the store on a tmpfs that it can fill. Exits 1 if a piece was
lost, duplicated, out of order or graded from damaged pixels, or if memory grew.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.reliability.peers import (
    DaemonProcess,
    Verdict,
    read_stored_verdicts,
    start_peers,
    wait_until,
)
from benchmarks.reliability.sources import MM_PER_PX, DirectorySource, FeedSource

SOURCES = {"feed": FeedSource, "directory": DirectorySource}
MAX_PENDING = {"feed": 48, "directory": 600}  # a watched file waits for `settle_s`
MAX_OUTPUT_LAG = 2000  # verdicts that a peer may be behind before the source waits
DISK_SIZE = "4g"
OUTAGE_S = 3.0
KILL_FRACTION = 0.25  # of the pieces. Later, one daemon process runs on, to show its memory
KILL_PROBABILITY = 0.3  # that a fault within that fraction is a kill of the daemon
MAX_MEMORY_GROWTH = 1.05  # from the third quarter of that run to the fourth


class Soak:
    """One source, one store and three plant outputs, in `directory`."""

    def __init__(self, directory: Path, source_name: str, seed: int) -> None:
        self.source = SOURCES[source_name](directory, seed)
        self.fault_counts = Counter[str]()
        self.announced: list[Verdict] = []
        self.memory_mb: list[tuple[float, float]] = []  # the daemon; its children together
        self._max_pending = MAX_PENDING[source_name]
        self._random = random.Random(seed)
        self._disk = directory / "disk"
        self.store = self._disk / "store.db"
        self._disk.mkdir()
        subprocess.run(["mount", "-ttmpfs", f"-osize={DISK_SIZE}", "tmpfs", self._disk], check=True)
        self._config = directory / "line.toml"
        self._config.write_text(f"""mm_per_px = {MM_PER_PX}
console.enabled = false
line = {{ lines_from = "encoder", deadline_ms = 20000 }}
store = {{ path = "{self.store}", thumbnail_mb = 5 }}
camera = [{self.source.camera_table}]
[modbus]
[opcua]
[mqtt]""")
        self._store_outage = threading.Timer(0, int)
        self.peers = start_peers(directory)
        self._start_daemon()

    def run(self, piece_count: int, fault_interval: int) -> int:
        """Send `piece_count` pieces, with a fault about every `fault_interval` of them.

        Returns the exit status of the last daemon process.
        """
        while self.source.sent_count < piece_count:
            for _ in range(self._random.randrange(fault_interval // 2, 3 * fault_interval // 2)):
                if not wait_until(self._has_capacity, 120):
                    raise TimeoutError(f"stalled with {self.source.pending_count} pieces pending")
                self.source.send()
            self._sample_memory()
            self._inject_fault(self.source.sent_count < KILL_FRACTION * piece_count)
        wait_until(lambda: not self._store_outage.is_alive())
        self.source.send()  # so that each peer has a verdict to wait for after the last fault
        wait_until(lambda: self.source.pending_count == 0, 120)
        wait_until(lambda: self._get_output_lag() == 0, 120)
        return self.daemon.stop(signal.SIGTERM)

    def reconcile(self) -> list[str]:
        """Return every difference between the source, the store and the outputs."""
        stored = read_stored_verdicts(self.store)
        print("stored:", dict(Counter(verdict.failure or verdict.status for verdict in stored)))
        errors = self.source.reconcile(stored)
        errors += [f"{verdict} is not in the store" for verdict in {*self.announced} - {*stored}]
        received = {name: peer.get_received() for name, peer in self.peers.items()}
        received["stdout"] = [verdict[:2] for verdict in self.announced]
        for name, verdicts in received.items():
            errors += _reconcile_output(name, verdicts, stored)
        return errors

    def close(self) -> None:
        """End every child process, and unmount the disk."""
        if self.daemon.process.poll() is None:
            self.daemon.stop(signal.SIGKILL)
        for peer in self.peers.values():
            peer.close()
        subprocess.run(["umount", "--lazy", self._disk], check=True)

    def _start_daemon(self) -> None:
        self._indices: dict[str, int] = {}  # in this run's verdicts, by piece id
        self.daemon = DaemonProcess(self._config, self._handle_verdict)
        self.source.start_run(read_stored_verdicts(self.store, 10 * self._max_pending))
        self.memory_mb.clear()

    def _handle_verdict(self, verdict: Verdict) -> None:
        self._indices[verdict.piece_id] = len(self._indices) + 1
        self.announced.append(verdict)
        self.source.handle_verdict(verdict)

    def _get_output_lag(self) -> int:
        newest = (peer.get_received()[-1:] or [("", "")] for peer in self.peers.values())
        return len(self._indices) - min(self._indices.get(last[0][0], 0) for last in newest)

    def _has_capacity(self) -> bool:
        if self.source.pending_count >= self._max_pending:
            return False
        return self.source.sent_count % 50 != 0 or self._get_output_lag() < MAX_OUTPUT_LAG

    def _sample_memory(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            daemon = self.daemon.process
            children_bytes = sum(child.memory_info().rss for child in daemon.children())
            self.memory_mb.append((daemon.memory_info().rss / 1e6, children_bytes / 1e6))

    def _inject_fault(self, can_kill_daemon: bool) -> None:
        faults = self.source.faults | {
            "kill worker": partial(self._signal_child, ".worker", signal.SIGKILL),
            "stop worker": partial(self._signal_child, ".worker", signal.SIGSTOP),
            "kill Modbus process": partial(self._signal_child, "modbus", signal.SIGKILL),
            "reload": partial(self.daemon.process.send_signal, signal.SIGHUP),
            **{f"restart {name} peer": peer.restart for name, peer in self.peers.items()},
        }
        if not self._store_outage.is_alive():
            faults["lock store"] = self._lock_store
            faults["delete store"] = self._delete_store
            faults["fill disk"] = self._fill_disk
            if can_kill_daemon and self._random.random() < KILL_PROBABILITY:
                faults = {"kill daemon": self._kill_daemon}
        # The rarest fault so far, so that a short soak has all of them too.
        name = min(faults, key=lambda name: self.fault_counts[name] + 2 * self._random.random())
        self.fault_counts[name] += 1
        faults[name]()

    def _signal_child(self, argument: str, signal_number: int) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            wait_until(lambda: self.daemon.find_children(argument))
            self._random.choice(self.daemon.find_children(argument)).send_signal(signal_number)

    def _kill_daemon(self) -> None:
        self.source.stop_run()
        self.daemon.stop(signal.SIGKILL)
        self._start_daemon()

    def _end_outage_later(self, end_outage) -> None:
        self._store_outage = threading.Timer(OUTAGE_S, end_outage)
        self._store_outage.start()

    def _lock_store(self) -> None:
        connection = sqlite3.connect(self.store, timeout=60, check_same_thread=False)
        connection.execute("BEGIN IMMEDIATE")
        self._end_outage_later(connection.close)

    def _delete_store(self) -> None:
        for path in self._disk.glob("store.db*"):
            path.unlink(missing_ok=True)
        self._end_outage_later(lambda: wait_until(self.store.exists))

    def _fill_disk(self) -> None:
        def resize_disk(size: object) -> bool:
            command = ["mount", "--options-mode=ignore", f"-oremount,size={size}", self._disk]
            return subprocess.run(command, capture_output=True).returncode == 0

        if not wait_until(lambda: resize_disk(shutil.disk_usage(self._disk).used), 30):
            raise OSError(f"cannot shrink the tmpfs at {self._disk}")
        self._end_outage_later(partial(resize_disk, DISK_SIZE))


def _reconcile_output(name: str, received: list[tuple[str, str]], stored: list[Verdict]):
    """Compare the piece ids and statuses that output `name` delivered with the store's.

    MQTT delivers at least once. Modbus and standard output do not catch up after the daemon is
    killed, so they may lack the last verdicts of a killed run, and no others.
    """
    unique = list(dict.fromkeys(received))
    unique_set = set(unique)
    runs: dict[str, list[tuple[str, str]]] = {}
    for verdict in stored:
        runs.setdefault(verdict.piece_id.split("-")[-2], []).append(verdict[:2])
    if name in ("modbus", "stdout"):
        for verdicts in list(runs.values())[:-1]:
            while verdicts and verdicts[-1] not in unique_set:
                verdicts.pop()
    expected = [verdict for verdicts in runs.values() for verdict in verdicts]
    duplicate_count = len(received) - len(unique)
    print(
        f"{name}: {len(unique):,} received, {duplicate_count} duplicates, "
        f"{len(stored) - len(expected)} only in the store after a kill of the daemon"
    )
    errors = [f"{name} lacks {verdict}" for verdict in expected if verdict not in unique_set]
    if not errors and unique != expected:
        errors.append(f"{name} has another order, or a verdict that is not in the store")
    if duplicate_count and name != "mqtt":
        errors.append(f"{name} has {duplicate_count} duplicates")
    return errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", choices=SOURCES, default="feed")
    parser.add_argument("--pieces", type=int, default=100_000)
    parser.add_argument("--fault-interval", type=int, default=700, help="in pieces, on average")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=Path, help="where to keep the daemon's log")
    options = parser.parse_args()
    if "GRADELINE_SOAK_NAMESPACE" not in os.environ:
        os.environ["GRADELINE_SOAK_NAMESPACE"] = "1"
        unshare = ["unshare", "--map-root-user", "--net", "--mount"]
        os.execvp("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    started_at = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.closing(Soak(Path(directory), options.source, options.seed)) as soak,
    ):
        try:
            exit_status = soak.run(options.pieces, options.fault_interval)
        finally:
            if options.log:
                shutil.copy(soak.daemon.log_path, options.log)
        print(f"{soak.source.sent_count:,} pieces in {time.monotonic() - started_at:.0f} s")
        print("faults:", dict(soak.fault_counts))
        errors = soak.reconcile()
    if exit_status != 0:
        errors.append(f"the daemon's exit status is {exit_status}")
    quarters = np.array([np.median(part, 0) for part in np.array_split(soak.memory_mb, 4)])
    print("MB of the daemon and of its children, by quarter:", quarters.round().tolist())
    if (quarters[3] > MAX_MEMORY_GROWTH * quarters[2]).any():
        errors.append("memory grew in the last quarter")
    print(*errors[:20], f"{len(errors)} errors" if errors else "every piece reconciles", sep="\n")
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main())
