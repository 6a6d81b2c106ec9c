"""The daemon and its peers as child processes, with what each of them has received."""

import json
import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

import paho.mqtt.client as mqtt
import psutil

GRADELINE = (sys.executable, "-m", "gradeline")
OPCUA_CLIENT = Path(__file__).parents[2] / "deploy/opcua_client.py"
MQTT_PORT = 1883


class Verdict(NamedTuple):
    """The parts of a result that the soak compares."""

    piece_id: str
    status: str
    failure: str | None  # the first words of a failed piece's reason
    findings_hash: int


def parse_verdict(line: bytes | str) -> Verdict:
    """Reduce a result's JSON `line` to a `Verdict`."""
    result = json.loads(line)
    failure = result["reasons"][0].partition(":")[0] if result["status"] == "failed" else None
    findings = [result[key] for key in ("status", "grade", "defects", "width_mm", "length_mm")]
    return Verdict(result["piece_id"], result["status"], failure, hash(json.dumps(findings)))


def read_stored_verdicts(store: Path, last: int = -1) -> list[Verdict]:
    """Return the `last` verdicts of `store`, or all of them, in the order of entry."""
    query = "SELECT result FROM verdicts ORDER BY piece DESC LIMIT ?"
    with closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True, timeout=60)) as connection:
        return [parse_verdict(line) for (line,) in connection.execute(query, (last,))][::-1]


def wait_until(condition: Callable[[], object], timeout_s: float = 300) -> bool:
    """Poll `condition`, and return whether it became true within `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


class DaemonProcess:
    """One run of `gradeline run`, which passes each announced verdict to `on_verdict`."""

    def __init__(self, config: Path, on_verdict: Callable[[Verdict], None]) -> None:
        self.log_path = config.with_name("daemon.log")
        command = [*GRADELINE, "run", "--config", config, "--format", "jsonl"]
        self.process = psutil.Popen(command, stdout=PIPE, stderr=PIPE)
        self._is_ready = False
        self._threads = [
            threading.Thread(target=self._read_verdicts, args=(on_verdict,)),
            threading.Thread(target=self._read_log),
        ]
        for thread in self._threads:
            thread.start()
        wait_until(lambda: self._is_ready or self.process.poll() is not None)
        if not self._is_ready:
            raise RuntimeError(f"the daemon did not start:\n{self.log_path.read_text()[-2000:]}")

    def find_children(self, argument: str) -> list[psutil.Process]:
        """Return the child processes that have an argument which ends with `argument`."""
        return [
            child
            for child in self.process.children()
            if child.status() != psutil.STATUS_ZOMBIE
            and any(word.endswith(argument) for word in child.cmdline())
        ]

    def stop(self, signal_number: int) -> int:
        """Send `signal_number`, wait for the end of the output, and return the exit status."""
        self.process.send_signal(signal_number)
        exit_status = self.process.wait()
        for thread in self._threads:
            thread.join()
        return exit_status

    def _read_verdicts(self, on_verdict: Callable[[Verdict], None]) -> None:
        for line in self.process.stdout:
            if line.endswith(b"\n"):  # SIGKILL can truncate the last line
                on_verdict(parse_verdict(line))

    def _read_log(self) -> None:
        with self.log_path.open("ab", buffering=0) as log:
            for line in self.process.stderr:
                log.write(line)
                self._is_ready |= b'"event":"ready"' in line.replace(b" ", b"")


class Peer:
    """A process that can be restarted. `log_path` is its record of what it has received."""

    def __init__(self, command: list[object], log_path: Path) -> None:
        self._command = [str(word) for word in command]
        log_path.touch()
        self._log = log_path.open("rb")
        self._received: list[tuple[str, str]] = []
        self._start()

    def restart(self) -> None:
        """Kill the process, and start it again."""
        self.close()
        self._start()

    def close(self) -> None:
        """Kill the process."""
        self.process.kill()
        self.process.wait()

    def get_received(self) -> list[tuple[str, str]]:
        """Return the piece id and status of each verdict so far, in the order of receipt."""
        while (line := self._log.readline()).endswith(b"\n"):
            record = json.loads(line)
            self._received.append((record["piece_id"], record["status"]))
        self._log.seek(-len(line), 1)
        return self._received

    def _start(self) -> None:
        self.process = psutil.Popen(self._command, stdout=DEVNULL, stderr=DEVNULL)


class MqttPeer(Peer):
    """Mosquitto, and a subscriber whose session persists across the broker's restarts."""

    def __init__(self, directory: Path) -> None:
        config = directory / "mosquitto.conf"
        config.write_text(
            f"listener {MQTT_PORT} 127.0.0.1\nallow_anonymous true\nuser root\n"
            f"persistence true\npersistence_location {directory}/\nmax_queued_messages 0\n"
        )
        program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        super().__init__([program, "-c", config], directory / "mqtt.jsonl")
        subscribed = threading.Event()
        self._client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "soak", clean_session=False)
        self._client.on_connect = lambda client, *_: client.subscribe("gradeline/verdicts", 1)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.on_message = lambda *event: self._received.append(
            parse_verdict(event[-1].payload)[:2]
        )
        self._client.reconnect_delay_set(1, 1)
        self._client.connect_async("127.0.0.1", MQTT_PORT)
        self._client.loop_start()
        subscribed.wait(60)

    def close(self) -> None:
        """Terminate the broker. Mosquitto saves its queue only when it stops in this way."""
        self.process.terminate()
        self.process.wait()


def start_peers(directory: Path) -> dict[str, Peer]:
    """Start a peer for each plant output, on its default port. Logs go in `directory`."""
    sorter_log = directory / "modbus.jsonl"
    opcua_log = directory / "opcua.jsonl"
    sorter = [*GRADELINE, "sorter", "--port", 5020, "--cycle-ms", 1, "--log", sorter_log]
    opcua_client = [sys.executable, OPCUA_CLIENT, "opc.tcp://127.0.0.1:4840", opcua_log]
    return {
        "modbus": Peer(sorter, sorter_log),
        "opcua": Peer(opcua_client, opcua_log),
        "mqtt": MqttPeer(directory),
    }
