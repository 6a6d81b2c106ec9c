"""The JSON-lines protocol between the daemon and an output process."""

from typing import Any, NamedTuple

import msgspec

from gradeline_stages.core.lot import Lot

STATE_INTERVAL_S = 0.1


class Start(msgspec.Struct, tag=True):
    settings: dict[str, Any]
    store: str | None
    started_at: float  # of the daemon, by the wall clock


class Verdict(msgspec.Struct, tag=True):
    sequence: int  # from 1 at the daemon's start
    line: msgspec.Raw  # the result


class VerdictRegisters(NamedTuple):
    """The values of a verdict's Modbus registers, in address order. Zero while Valid is clear."""

    sequence: int = 0
    plc_id: int = 0
    grade: int = 0
    status: int = 0
    graded_as: int = 0
    rule_set: int = 0
    width_mm: int = 0
    length_mm: int = 0
    defects: int = 0
    trimmed_grade: int = 0
    trim_from_mm: int = 0
    trim_to_mm: int = 0
    grade_name: bytes = b""
    piece_id: bytes = b""


class SorterVerdict(msgspec.Struct, tag=True):
    """A verdict as register values, small enough for the daemon to retain a full queue of them."""

    sequence: int
    deadline: float | None  # by the monotonic clock, which all processes share
    body: VerdictRegisters
    plan_words: tuple[int, ...] = ()  # from `registers.PLAN_SECTION_COUNT` on

    def is_late(self, now: float) -> bool:
        """Return whether the deadline is before the monotonic time `now`."""
        return self.deadline is not None and now > self.deadline


class Checkpoint(msgspec.Struct):
    """What a new process needs to resume delivery. The counts are totals for the daemon's run."""

    # Each verdict up to this one is delivered, dropped, skipped or in `offered`.
    settled_sequence: int = 0
    delivered: int = 0
    dropped: int = 0
    skipped: int = 0  # late, and discarded at the PLC's request
    late: int = 0
    # Modbus: the verdict that the PLC has read and not acknowledged, and the PLC's registers.
    offered: SorterVerdict | None = None
    was_offered_late: bool = False
    written_registers: dict[int, int] = {}
    # MQTT: `graded_at` of the newest verdict that the broker has acknowledged.
    acknowledged_until: str | None = None

    def drop_through(self, sequence: int) -> None:
        """Count each unsettled verdict up to and including `sequence` as dropped."""
        if sequence > self.settled_sequence:
            self.dropped += sequence - self.settled_sequence
            self.settled_sequence = sequence


class State(msgspec.Struct, tag=True):
    """The daemon's state. The event loop sends it, so it is also the loop's heartbeat."""

    state: str = "starting"
    faults: list[str] = []
    alarms: list[str] = []
    is_busy: bool = False
    model: str = ""
    rules: str = ""
    rule_set: int = 0
    lot: Lot | None = None

    @property
    def is_ready(self) -> bool:
        return self.state == "ready" and not self.faults


class Stop(msgspec.Struct, tag=True):
    timeout_s: float  # how long the peer may make no progress on pending verdicts


class Listening(msgspec.Struct, tag=True):
    port: int | None


class Report(msgspec.Struct, tag=True):
    """The reply to each `State`."""

    error_message: str | None
    checkpoint: Checkpoint


class OutputExit(msgspec.Struct, tag=True):
    reason: str | None = None  # unless it was told to stop


class PlcId(msgspec.Struct, tag=True):
    number: int
    written_at: float  # by the monotonic clock


class RuleSetRequest(msgspec.Struct, tag=True):
    number: int


class LotRequest(msgspec.Struct, tag=True):
    lot: Lot | None
    channel: str  # the name of the output


Command = Start | Verdict | SorterVerdict | State | Stop
Request = PlcId | RuleSetRequest | LotRequest
Reply = Listening | Report | OutputExit | Request


def encode_message(message: Command | Reply) -> bytes:
    """Return `message` as one line of JSON."""
    return msgspec.json.encode(message) + b"\n"
