"""Supervise one output process, and restart it with exponential backoff. No method blocks."""

import contextlib
import os
import socket
import subprocess
import time
from collections import deque

import msgspec

from gradeline.monitoring.alarms import Alarms, log
from gradeline.outputs.plant.delivery_state import CheckpointFile
from gradeline.outputs.plant.messages import (
    Checkpoint,
    Listening,
    OutputExit,
    Reply,
    Report,
    Request,
    SorterVerdict,
    Start,
    State,
    Stop,
    Verdict,
    encode_message,
)
from gradeline.outputs.plant.registry import OUTPUT_TYPES
from gradeline.subprocesses import start_module_process

MAX_RETAINED_BYTES = 64 << 20
MAX_UNSENT_BYTES = 2 * MAX_RETAINED_BYTES  # the refill of a new process, and as much again
# Timeouts count `State` messages, not seconds, so that a paused daemon does not trigger them.
MAX_HEARTBEAT_LAG = 30
MAX_MISSED_HEARTBEATS_AT_STOP = 200
MAX_MISSED_HEARTBEATS = 600
INITIAL_BACKOFF_S = 0.5
MAX_BACKOFF_S = 10.0
_REPLY_DECODER: msgspec.json.Decoder[Reply] = msgspec.json.Decoder(Reply)


class OutputProcess:
    """Retains each verdict until the peer has it, and refills a new process with the rest."""

    def __init__(self, name: str, start: Start, alarms: Alarms) -> None:
        self._name = name
        self._start = start
        self._alarms = alarms
        self.output_type = OUTPUT_TYPES[name]
        self.has_reported = self.has_ended = False
        self._checkpoint_file = CheckpointFile.create()
        self._checkpoint = Checkpoint()
        self._retained: deque[tuple[int, bytes]] = deque()  # sequence number and message
        self._retained_bytes = self._last_sequence = 0
        self._unsent = bytearray()
        self._stop: Stop | None = None
        self._backoff_s = INITIAL_BACKOFF_S
        self._restart_at: float | None = None
        self._unread = b""
        self._is_listening = self._has_exited = self._is_last_process = self._is_closed = False
        self._missed_heartbeats = 0  # sent since the last reply of any type
        self._heartbeat_lag = 0  # sent and not yet answered
        self._spawn()

    def send(self, message: Verdict | SorterVerdict | State | Stop) -> None:
        """Queue `message`, which `flush` writes."""
        line = encode_message(message)
        if isinstance(message, State):
            self._missed_heartbeats += 1
            self._heartbeat_lag += self._is_listening
        elif isinstance(message, Stop):
            self._stop = message
        else:
            self._store_for_redelivery(message.sequence, line)
        if self._is_listening:
            self._unsent += line
            if len(self._unsent) > MAX_UNSENT_BYTES:
                self._handle_failure("its process takes no verdicts")

    def flush(self) -> None:
        """Write as many queued bytes as the socket accepts."""
        if self._unsent:
            with contextlib.suppress(BlockingIOError, ConnectionError):
                del self._unsent[: self._socket.send(self._unsent)]

    def receive(self) -> list[Request]:
        """Return the peer's requests, and restart the process if it has exited or hung."""
        if self._restart_at is not None:
            self._restart_if_due(self._restart_at)
            return []
        is_open = self._read()
        *lines, self._unread = self._unread.split(b"\n")
        requests = [
            request
            for line in lines
            if (request := self._handle_reply(_REPLY_DECODER.decode(line)))
        ]
        max_missed_heartbeats = MAX_MISSED_HEARTBEATS
        if self._stop:
            max_missed_heartbeats = (
                MAX_HEARTBEAT_LAG if self._is_listening else MAX_MISSED_HEARTBEATS_AT_STOP
            )
        if not is_open:
            self._handle_failure("its process died")
        elif self._missed_heartbeats > max_missed_heartbeats:
            self._handle_failure("its process hung")
        elif self._heartbeat_lag > MAX_HEARTBEAT_LAG:
            self._alarms.set_alarm(self._name, "its process does not keep up")
        return requests

    def close(self) -> None:
        """Kill the process, and count as dropped the verdicts that the peer can no longer get."""
        if self._is_closed:
            return
        self._is_closed = True
        self._kill_process()
        if not (self.output_type.reads_store and self._start.store):
            checkpoint = self._checkpoint_file.load()
            checkpoint.drop_through(self._last_sequence)
            checkpoint.dropped += checkpoint.offered is not None
            self._apply_checkpoint(checkpoint)
        os.close(self._checkpoint_file.descriptor)

    def _store_for_redelivery(self, sequence: int, line: bytes) -> None:
        self._retained.append((sequence, line))
        self._last_sequence = sequence
        self._retained_bytes += len(line)
        while self._retained_bytes > MAX_RETAINED_BYTES and len(self._retained) > 1:
            self._discard_oldest()

    def _discard_oldest(self) -> None:
        self._retained_bytes -= len(self._retained.popleft()[1])

    def _apply_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Add the growth of its totals to the daemon's counters, and release settled verdicts."""
        previous = self._checkpoint
        self._checkpoint = checkpoint
        name = self._name
        alarms = self._alarms
        dropped_count = checkpoint.dropped - previous.dropped
        alarms.increment(f"{name}_delivered", checkpoint.delivered - previous.delivered)
        alarms.increment(f"{name}_dropped", dropped_count + checkpoint.skipped - previous.skipped)
        if dropped_count:
            alarms.raise_alarm(
                "output_lost", f"{name}: {dropped_count} verdicts did not reach the peer"
            )
        if checkpoint.late > previous.late:
            alarms.raise_alarm("late", "verdicts reach the sorter after their deadline")
        if self.output_type.reads_store and not self._start.store:
            return  # these are the only history that a new process can get
        while self._retained and self._retained[0][0] <= checkpoint.settled_sequence:
            self._discard_oldest()

    def _restart_if_due(self, restart_at: float) -> None:
        """During a stop, restart only once, and only if verdicts are pending."""
        if not self._stop:
            if time.monotonic() > restart_at:
                self._spawn()
            return
        checkpoint = self._checkpoint
        has_pending = checkpoint.offered or checkpoint.settled_sequence < self._last_sequence
        if has_pending and not (self._has_exited or self._is_last_process):
            self._is_last_process = True
            self._spawn()
        else:
            self.has_ended = True

    def _spawn(self) -> None:
        self._socket, child_socket = socket.socketpair()
        descriptor = self._checkpoint_file.descriptor
        with child_socket:
            self._process = start_module_process(
                "gradeline.outputs.plant.child",
                str(descriptor),
                self._name,
                stdin=child_socket.fileno(),
                stdout=subprocess.DEVNULL,
                pass_fds=[descriptor],
            )
            self._socket.sendall(encode_message(self._start))
        self._socket.setblocking(False)
        self._restart_at = None
        self._unread = b""
        self._has_exited = False
        self._missed_heartbeats = self._heartbeat_lag = 0

    def _kill_process(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()
        self._is_listening = False
        self._unsent.clear()
        self._apply_checkpoint(self._checkpoint_file.load())

    def _read(self) -> bool:
        try:
            while data := self._socket.recv(1 << 16):
                self._unread += data
        except BlockingIOError:
            return True
        except ConnectionError:
            pass
        return False

    def _handle_reply(self, reply: Reply) -> Request | None:
        self.has_reported = True
        self._missed_heartbeats = 0
        match reply:
            case Listening():
                self._is_listening = True
                self._unsent = bytearray().join(line for _, line in self._retained)
                if self._stop:
                    self._unsent += encode_message(self._stop)
                log("output_started", output=self._name, port=reply.port)
            case Report():
                self._backoff_s = INITIAL_BACKOFF_S
                self._heartbeat_lag = max(self._heartbeat_lag - 1, 0)
                if self._heartbeat_lag <= MAX_HEARTBEAT_LAG:
                    self._alarms.set_alarm(self._name, reply.error_message)
                self._apply_checkpoint(reply.checkpoint)
            case OutputExit():
                self._has_exited = True
                if reply.reason:
                    self._alarms.set_alarm(self._name, reply.reason)
            case _:
                return reply
        return None

    def _handle_failure(self, reason: str) -> None:
        if not self._has_exited:
            self._alarms.set_alarm(self._name, reason)
            self._alarms.raise_alarm("output_lost", f"{self._name}: {reason}")
        self._kill_process()
        self.has_reported = True
        self._restart_at = time.monotonic() + self._backoff_s
        self._backoff_s = min(2 * self._backoff_s, MAX_BACKOFF_S)
