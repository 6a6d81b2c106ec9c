"""Publish every verdict to an MQTT broker at least once, in order, catching up after an outage."""

import time
from collections import deque

import msgspec

from gradeline.outputs.plant.base import PlantOutput, SendReply
from gradeline.outputs.plant.delivery_state import CheckpointFile
from gradeline.outputs.plant.messages import Start, Verdict
from gradeline.outputs.plant.mqtt.checkpoint import CursorFile
from gradeline.outputs.plant.mqtt.connection import BrokerConnection, BrokerLimits
from gradeline.outputs.plant.replay_buffer import Cursor, ReplayBuffer
from gradeline.settings.plant import MqttSettings

RETRY_S = 1.0
STATUS_KEYS = ("state", "faults", "alarms", "model", "rules")
ESSENTIAL_KEYS = ("format_version", "piece_id", "status", "grade", "sorter_grade", "state", "ready")


class MqttOutput(PlantOutput[Verdict]):
    def __init__(
        self, start: Start, send_reply: SendReply, checkpoint_file: CheckpointFile
    ) -> None:
        super().__init__(send_reply, checkpoint_file)
        self._settings = MqttSettings(**start.settings)
        self._replay_buffer = ReplayBuffer(start.store)
        self._cursor_file = CursorFile(
            start.store, start.started_at, self.checkpoint.acknowledged_until
        )
        self._broker: BrokerConnection | None = None
        self._limits = BrokerLimits()
        self._sequences: dict[
            Cursor, int
        ] = {}  # of the verdicts that `_replay_buffer` has in memory
        # Each with its packet id, or None if no form of it fits the broker's packet size.
        self._unacknowledged: deque[tuple[int | None, Cursor]] = deque()
        self._is_behind = True
        self._status = b""
        self._error_message: str | None = None
        self._retry_at = 0.0

    async def open(self) -> None:
        self._cursor_file.save()

    async def handle_verdict(self, verdict: Verdict) -> None:
        if not (self._replay_buffer.has_store or self._sequences):
            self.checkpoint.drop_through(verdict.sequence - 1)
        evicted_cursors = self._replay_buffer.add(bytes(verdict.line))
        assert self._replay_buffer.newest is not None
        self._sequences[self._replay_buffer.newest] = verdict.sequence
        for cursor in evicted_cursors:
            sequence = self._sequences.pop(cursor, 0)
            if not self._replay_buffer.has_store:
                self.checkpoint.drop_through(sequence)
        self._is_behind = True
        self._publish()

    async def run_periodic_tasks(self) -> None:
        timeout_s = self._settings.timeout_s
        if self._broker is None:
            if time.monotonic() >= self._retry_at:
                callbacks = (self._on_connected, self._on_acknowledged, self._on_lost)
                self._broker = BrokerConnection(self._settings, self._limits, *callbacks)
        elif self._broker.has_timed_out(timeout_s):
            self._on_lost(f"no answer for {timeout_s:g} s")
        self._publish_status()
        self._publish()
        self._cursor_file.save_if_due()

    def get_error_message(self) -> str | None:
        broker = f"{self._settings.host}:{self._settings.broker_port}"
        return (
            self._error_message
            and f"verdicts do not reach the broker at {broker}: {self._error_message}"
        )

    def get_progress(self) -> Cursor | None:
        has_pending = self._is_behind or (self._broker and self._broker.in_flight)
        return self._cursor_file.furthest_cursor if has_pending else None

    async def close(self) -> None:
        self._cursor_file.save()
        if self._broker and self._broker.free_slots:  # otherwise the broker sends the last will
            self._broker.publish_offline_status()

    def _on_connected(self) -> None:
        self._status = b""
        self._publish_status()
        self._publish()
        if not (self._is_behind or self._unacknowledged):
            self._error_message = None

    def _on_acknowledged(self) -> None:
        self._commit_acknowledged()
        self._publish_status()
        if len(self._unacknowledged) <= self._limits.window // 2:
            self._publish()
        if not (self._is_behind or self._unacknowledged):
            self._error_message = None

    def _on_lost(self, reason: str | None) -> None:
        """With `why=None`, connect again without an alarm."""
        if self._broker:
            self._broker.disconnect()
        self._broker = None
        self._is_behind = True
        self._unacknowledged.clear()
        self._cursor_file.rewind()
        if reason:
            self._error_message = reason
            self._retry_at = time.monotonic() + RETRY_S

    def _commit_acknowledged(self) -> None:
        """Advance the cursor and the checkpoint to the first verdict that is still in flight."""
        assert self._broker is not None
        checkpoint = self.checkpoint
        unacknowledged = self._unacknowledged
        while unacknowledged and unacknowledged[0][0] not in self._broker.in_flight:
            packet_id, cursor = unacknowledged.popleft()
            if self._cursor_file.advance(cursor, self._limits.rewind_s):
                checkpoint.acknowledged_until = cursor.graded_at
                checkpoint.delivered += packet_id is not None
                checkpoint.dropped += packet_id is None
            sequence = self._sequences.get(cursor, 0)
            checkpoint.settled_sequence = max(checkpoint.settled_sequence, sequence)
            self._error_message = None

    def _publish(self) -> None:
        broker = self._broker
        if not (broker and broker.free_slots and self._is_behind):
            return
        last = self._unacknowledged[-1][1] if self._unacknowledged else self._cursor_file.cursor
        items = self._replay_buffer.get_after(last, broker.free_slots)
        self._is_behind = bool(items) and items[-1].cursor != self._replay_buffer.newest
        for cursor, line in items:
            payload = _truncate_to_fit(line, broker.max_payload_bytes)
            self._unacknowledged.append((broker.send_verdict(payload) if payload else None, cursor))
        self._commit_acknowledged()

    def _publish_status(self) -> None:
        state = self.state
        broker = self._broker
        header = {"format_version": 1, "ready": state.is_ready}
        status = msgspec.json.encode(header | {key: getattr(state, key) for key in STATUS_KEYS})
        if broker and broker.free_slots and status != self._status:
            self._status = status
            if payload := _truncate_to_fit(status, broker.max_payload_bytes):
                broker.send_status(payload)


def _truncate_to_fit(message: bytes, max_bytes: int) -> bytes | None:
    """Return the JSON object `message` in at most `max_bytes`, or None if that is impossible.

    Lists and objects are removed first, and then every key but `ESSENTIAL_KEYS`.
    """
    if len(message) <= max_bytes:
        return message
    items = msgspec.json.decode(message).items()
    scalars = {key: value for key, value in items if not isinstance(value, list | dict)}
    essentials = {key: value for key, value in items if key in ESSENTIAL_KEYS}
    for fields in (scalars, essentials):
        if len(payload := msgspec.json.encode(fields | {"abridged": True})) <= max_bytes:
            return payload
    return None
