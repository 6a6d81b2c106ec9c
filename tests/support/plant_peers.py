"""The other ends of the plant outputs, for the tests and for benchmarks/outputs.py."""

import contextlib
import getpass
import json
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

from support.boards import KNOT, MM_PER_PX, draw_board, save_image
from support.cli import COMMAND
from support.daemon import DaemonProcess, reserve_port
from support.polling import wait_until

MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
OPCUA_CLIENT = Path(__file__).parents[2] / "deploy/opcua_client.py"


class Peer:
    """A process that can be restarted, and the file in which it keeps what it was given."""

    def __init__(self, log, *command):
        self.log = log
        self._command = list(map(str, command))
        self._count = self._counted_bytes = 0
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def close(self):
        self.process.kill()
        self.process.wait()

    def count(self):
        with contextlib.suppress(FileNotFoundError), self.log.open("rb") as file:
            file.seek(self._counted_bytes)
            self._count += file.read().count(b"\n")
            self._counted_bytes = file.tell()
        return self._count

    def get_verdicts(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


class MosquittoBroker(Peer):
    """Mosquitto, with a subscriber whose session outlasts the broker's restart."""

    def __init__(self, directory, second_listener=""):
        self.port = reserve_port()
        self.verdicts = []
        self.states = []
        self._ids = set()
        (directory / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\npersistence true\npersistence_location {directory}/\n"
            "max_queued_messages 0\nper_listener_settings true\n"
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\n{second_listener}"
        )
        super().__init__(None, MOSQUITTO, "-c", directory / "mosquitto.conf")
        self._subscribe()

    def _subscribe(self):
        from paho.mqtt.client import CallbackAPIVersion, Client

        def handle_message(_client, _user, message):
            content = json.loads(message.payload)
            if message.topic.endswith("/verdicts"):
                self.verdicts.append(content)
                self._ids.add(content["piece_id"])
            else:
                self.states.append(content)

        self._subscriber = client = Client(CallbackAPIVersion.VERSION2, "mes", clean_session=False)
        is_subscribed = threading.Event()
        client.on_message = handle_message
        client.on_subscribe = lambda *_: is_subscribed.set()
        client.reconnect_delay_set(0.1, 0.2)
        client.connect("127.0.0.1", self.port)
        client.subscribe("gradeline/#", 1)
        client.loop_start()
        wait_until(is_subscribed.is_set)

    def start(self):
        super().start()
        wait_until(lambda: _is_listening(self.port))

    def stop(self):
        """Not a kill: Mosquitto saves what it has acknowledged only now."""
        self.process.terminate()
        self.process.wait()

    def close(self):
        super().close()
        self._subscriber.loop_stop()

    def count(self):
        return len(self._ids)

    def get_verdicts(self):
        return self.verdicts


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run_through_restarts(directory, count):
    """Grade pieces for all three outputs. Each peer is away for the second third of them.

    Returns the daemon's verdicts, and what each peer took.
    """
    images = [
        save_image(directory / f"{n}.png", draw_board(*[KNOT] * n, size_mm=(80, 150)).image)
        for n in (0, 1)
    ]
    (directory / "in").mkdir()
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(contextlib.closing(MosquittoBroker(directory)))
        (directory / "line.toml").write_text(
            f"mm_per_px = {MM_PER_PX}\nworkers = 1\nmonitor.port = 0\nconsole.enabled = false\n"
            f"modbus.port = 0\nopcua.port = 0\nmqtt.port = {broker.port}\n"
            "[[camera]]\nsource = 'folder'\naddress = 'in'\nsettle_s = 0.01"
        )
        daemon = DaemonProcess(
            "run", "--config", directory / "line.toml", "--store", directory / "store.db"
        )
        stack.callback(daemon.process.wait)
        stack.callback(daemon.process.kill)
        sorter = Peer(
            log := directory / "sorter.jsonl",
            *(*COMMAND, "sorter", "--log", log, "--cycle-ms", 0),
            *("--port", daemon.wait_for_log_event("output_started", output="modbus")["port"]),
        )
        stack.callback(sorter.close)
        address = "opc.tcp://127.0.0.1:{port}".format(
            **daemon.wait_for_log_event("output_started", output="opcua")
        )
        client = Peer(log := directory / "opcua.jsonl", sys.executable, OPCUA_CLIENT, address, log)
        stack.callback(client.close)
        peers = {"modbus": sorter, "opcua": client, "mqtt": broker}

        def add_files(first, end):
            for index in range(first, end):
                (directory / f"in/{index:06d}.png").hardlink_to(images[index % 3 == 0])

        def wait_for_peers(min_count):
            wait_until(
                lambda: all(peer.count() >= min_count for peer in peers.values()), 60 + count / 10
            )

        add_files(0, count // 6)
        wait_for_peers(count // 6)
        add_files(count // 6, 2 * count // 3)
        wait_until(lambda: len(daemon.verdicts) >= count // 3, 60 + count / 10)  # in full flow
        sorter.close()
        client.close()
        broker.stop()
        wait_until(lambda: len(daemon.verdicts) >= 2 * count // 3, 60 + count / 10)
        for peer in peers.values():
            peer.start()
        add_files(2 * count // 3, count)
        wait_for_peers(count)
        return daemon.end(), {name: peer.get_verdicts() for name, peer in peers.items()}
