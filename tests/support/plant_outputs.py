"""The daemon's side of the plant outputs, driven without grading."""

import contextlib
import os
import threading
import time

import psutil

from gradeline.daemon.lot_selector import LotSelector
from gradeline.monitoring.alarms import Alarms
from gradeline.monitoring.status import DaemonStatus
from gradeline.outputs.plant.manager import Delivery, OutputManager
from gradeline.settings.config import load_config
from gradeline.sources.input_queue import InputPiece
from gradeline.store.schema import open_for_writing
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord, format_timestamp
from gradeline_stages.core.result import Result
from support.polling import wait_until


def store_result(store, name, **keys):
    now = time.time()
    result = Result(
        source=name, piece_id=name, status="ok", grade="A", graded_at=format_timestamp(now), **keys
    )
    with contextlib.closing(open_for_writing(store)) as connection, connection:
        StoreWriter(connection).add_verdict(
            VerdictRecord(PieceEntry(name, name, None, now), result, now, {}, [])
        )
    return result


class Outputs:
    """The daemon's side of the outputs, without the grading."""

    def __init__(self, directory, text, has_store=True):
        (directory / "line.toml").write_text("store.path = 'store.db'\n" * has_store + text)
        self._store = directory / "store.db"
        self.status = DaemonStatus(Alarms(), "ready")
        self.lots = LotSelector(None, self.status)
        config, _ = load_config(directory / "line.toml")
        self.plant = OutputManager(config, self.status, print, self.lots.select_lot)
        self._lock = threading.Lock()
        self._is_closed = False
        threading.Thread(target=self._run, daemon=True).start()
        wait_until(lambda: self.plant.has_started)

    def _run(self):
        while not self._is_closed:
            with self._lock:
                self.status.last_tick_at = time.monotonic()
                self._is_closed or self.plant.poll_outputs()
            time.sleep(0.01)

    def deliver_results(self, *names, **keys):
        results = [store_result(self._store, name, **keys) for name in names]
        with self._lock:
            self.plant.deliver([Delivery(result, float("inf"), ["A"], 0) for result in results])

    def claim_id(self):
        with self._lock:
            return self.plant.claim_plc_id(InputPiece([], arrived_at=time.monotonic()), "piece")

    def get_alarm_message(self, name):
        return "".join(a["message"] for a in self.status.alarms.get_active() if a["alarm"] == name)

    def get_count(self, event):
        return self.status.alarms.get_counts().get(event, 0)

    def kill_process(self, name):
        """Returns once the process has released its sockets."""
        with self._lock:
            process = self.process(name)
            process.kill()
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)

    def process(self, name):
        return next(
            child for child in psutil.Process().children() if child.cmdline()[-1:] == [name]
        )

    def stop(self, timeout_s=0.1):
        with self._lock:
            self.plant.stop(timeout_s)
        wait_until(lambda: self.plant.has_ended)

    def close(self):
        with self._lock:
            self._is_closed = True
            self.plant.close()


def get_piece_ids(results):
    return [result["piece_id"] for result in results]
