"""The Modbus register map, which the daemon and the sorter simulator share."""

import struct
from enum import IntFlag
from typing import NamedTuple

from gradeline.outputs.plant.messages import VerdictRegisters

MAP_VERSION = 1
STATUSES = ("", "ok", "review", "failed", "empty")  # by their numbers
GRADE_NAME_BYTES = 16
PIECE_ID_BYTES = 64

# What the PLC writes.
CONTROL, PLC_HEARTBEAT, RULE_SET, PLC_ID_HIGH, PLC_ID_LOW = WRITABLE = range(100, 105)

# The cutting plan: the verdict's sequence number and a header, then the sections.
PLAN_SEQUENCE, PLAN_SECTION_COUNT, PLAN_SECTIONS = 200, 202, 210
SECTION_WORD_COUNT = 5
MAX_SECTION_COUNT = 100  # so that the offered verdict fits in `delivery_state.RECORD_BYTES`
PLAN = range(PLAN_SEQUENCE, PLAN_SECTIONS + SECTION_WORD_COUNT * MAX_SECTION_COUNT)


class Flag(IntFlag):
    READY = 1
    BUSY = 2
    FAULT = 4
    VALID = 8
    LATE = 16
    ALARM = 32
    RULE_SET_REFUSED = 64


class Control(IntFlag):
    ACK = 1
    SKIP_LATE = 2


class StatusRegisters(NamedTuple):
    """What the PLC reads from address 0 on."""

    map_version: int
    heartbeat: int
    flags: int
    rule_set: int
    waiting: int
    run: int


_LAYOUT = struct.Struct(f">5HI6x2I10H16x{GRADE_NAME_BYTES}s{PIECE_ID_BYTES}s")
READABLE = _LAYOUT.size // 2
_WORDS = struct.Struct(f">{READABLE}H")


def encode_registers(status_registers: StatusRegisters, body: VerdictRegisters) -> tuple[int, ...]:
    """Return the `READABLE` 16-bit words from address 0: the status, then the verdict `body`."""
    return _WORDS.unpack(_LAYOUT.pack(*status_registers, *body))


def decode_registers(registers: list[int]) -> tuple[StatusRegisters, VerdictRegisters]:
    """Parse `READABLE` 16-bit words. The inverse of `encode_registers`."""
    values = _LAYOUT.unpack(_WORDS.pack(*registers))
    status_field_count = len(StatusRegisters._fields)
    return StatusRegisters(*values[:status_field_count]), VerdictRegisters(
        *values[status_field_count:]
    )


def clamp_to_word(number: float | None) -> int:
    """Round `number` and clamp it to 0..65535. None gives 0."""
    return min(max(round(number or 0), 0), 0xFFFF)


def encode_text_field(text: str, max_bytes: int) -> bytes:
    """Return at most the last `max_bytes` of `text` in UTF-8: an id ends with its counter."""
    return text.encode()[-max_bytes:].decode(errors="ignore").encode()


def decode_text_field(field: bytes) -> str:
    """Return the text of the NUL-padded UTF-8 `field`."""
    return field.rstrip(b"\0").decode(errors="replace")
