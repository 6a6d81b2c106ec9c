"""Daemons, senders and belts for the tests."""

import atexit
import json
import signal
import socket
import subprocess
import threading
import urllib.error
import urllib.request

import numpy as np
import psutil
import zmq

from gradeline_stages.synthetic.wood.scenes import DARK_BELT
from support.boards import MM_PER_PX, draw_board
from support.cli import COMMAND
from support.polling import wait_until

WIDTH = 272  # of the image of a default board
ENCODER = f'mm_per_px = {MM_PER_PX}\nline.lines_from = "encoder"\nmonitor.port = 0\n'


class DaemonProcess:
    """A daemon, with its verdicts and its log as they come."""

    FORMAT = ("--format", "jsonl")

    def __init__(self, *arguments, prefix=(), **options):
        self.process = subprocess.Popen(
            [*prefix, *COMMAND, *map(str, arguments), *self.FORMAT],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )
        self.verdicts = []
        self.log = []
        self.notes = []
        self._readers = [
            threading.Thread(target=self._read, args=pair, daemon=True)
            for pair in ((self.process.stdout, self.verdicts), (self.process.stderr, self.log))
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, stream, records):
        for line in stream:
            if line.startswith("{") and line.endswith("}\n"):
                records.append(json.loads(line))
            else:
                self.notes.append(line.rstrip())

    def _wait(self, condition):
        wait_until(lambda: condition() or not any(reader.is_alive() for reader in self._readers))
        value = condition()
        assert value, (self.log, self.notes, self.verdicts[-3:])
        return value

    def wait_for_log_event(self, event, times=1, **details):
        expected = (details | {"event": event}).items()
        return self._wait(
            lambda: [entry for entry in self.log if expected <= entry.items()][times - 1 :]
        )[0]

    def wait_for_verdicts(self, count):
        self._wait(lambda: len(self.verdicts) >= count)

    def list_child_processes(self):
        return psutil.Process(self.process.pid).children()

    def get(self, path):
        port = self.wait_for_log_event("starting")["port"]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{port}{path}") as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def get_status(self):
        return json.loads(self.get("/status")[1])

    def end(self, ending=signal.SIGTERM):
        """Unless it is killed, the counts must reconcile, and no id may repeat."""
        if ending:
            self.process.send_signal(ending)
        self.process.wait(60)
        for reader in self._readers:
            reader.join(30)
        assert "Traceback" not in "".join(self.notes), self.notes
        if ending != signal.SIGKILL:
            statuses = [verdict["status"] for verdict in self.verdicts]
            counts = ", ".join(f"{s} {statuses.count(s)}" for s in ("ok", "review", "failed"))
            assert self.notes[-1].startswith(f"entered {len(statuses)}, {counts}"), self.notes
        assert len({verdict["piece_id"] for verdict in self.verdicts}) == len(self.verdicts)
        return self.verdicts


def reserve_port():
    """Return a loopback port that the kernel assigns to no other socket while this process lives.

    The reserving socket is bound and does not listen, so a server with SO_REUSEADDR can use the
    port, across restarts, and connections are refused while there is none.
    """
    reservation = socket.socket()
    atexit.register(reservation.close)
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation.getsockname()[1]


def reserve_address():
    return f"tcp://127.0.0.1:{reserve_port()}"


class FrameGrabber:
    """A frame grabber, written from the docs."""

    def __init__(self, address):
        self.socket = zmq.Context.instance().socket(zmq.PUSH)
        self.line = 0
        self.socket.linger = 2000
        self.socket.connect(address)

    def send(self, pixels, height=64, lose=()):
        for index, top in enumerate(range(0, len(pixels), height)):
            block = pixels[top : top + height]
            header = {"version": 1, "line": self.line, "width": block.shape[1], "format": "BGR8"}
            if index not in lose:
                self.socket.send_multipart([json.dumps(header).encode(), block.tobytes()])
            self.line += len(block)


def draw_bare_belt(lines, width=WIDTH):
    return np.full((lines, width, 3), DARK_BELT, np.uint8)


def draw_belt_with_boards(*defect_lists, **options):
    """Boards of 501 lines each, with their margins."""
    return np.concatenate([draw_board(*defects, **options).image for defects in defect_lists])


def extract_findings(verdict):
    keys = ("status", "grade", "reasons", "width_mm", "length_mm", "defects", "model", "rules")
    return {key: verdict[key] for key in keys}
