"""The messages between the daemon and its shadow process. Each request gets one reply."""

from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import msgspec

from gradeline.jobs.resource_specs import WoodResourceSpec
from gradeline.jobs.stages import StageSpec
from gradeline.store.models import ModelReading


class ModelSpec(msgspec.Struct):
    """A model with the line's rules, and the contents of its seen.npz, if it has one."""

    resources: WoodResourceSpec
    fingerprints_file: bytes | None


class LoadRequest(msgspec.Struct, tag=True):
    """Build `stages` for both models. `thumbnail_stage` is None if the store keeps no images."""

    stages: list[StageSpec]
    thumbnail_stage: StageSpec | None
    line: ModelSpec
    shadow: ModelSpec


class GradeRequest(msgspec.Struct, tag=True):
    """Grade the views that follow. `line_grades` has the line's grade of each piece in them."""

    line_grades: list[str | None]


class ReadRequest(msgspec.Struct, tag=True):
    """Read one corrected piece that a model has yet to read, with both models."""


class ShadowVerdict(msgspec.Struct):
    """The shadow model's verdict. It has a JSON line and images only if the grades differ."""

    status: str
    grade: str | None
    result_line: str = ""
    thumbnails: list[tuple[str | None, bytes]] = []


class Reply(msgspec.Struct):
    verdicts: list[ShadowVerdict] = []
    readings: list[ModelReading] = []
    error_message: str | None = None


Request = LoadRequest | GradeRequest | ReadRequest


def send_message(channel: Connection, message: Request | Reply, frames: Sequence[Any] = ()) -> None:
    """Send `message`, followed by the buffers `frames`, which are not copied."""
    channel.send_bytes(msgspec.msgpack.encode((message, len(frames))))
    for frame in frames:
        channel.send_bytes(frame)


def receive_message(channel: Connection, message_type: Any) -> tuple[Any, list[bytes]]:
    """Return the next message of `message_type`, and its frames. Raises EOFError at the end."""
    message, frame_count = msgspec.msgpack.decode(
        channel.recv_bytes(), type=tuple[message_type, int]
    )
    return message, [channel.recv_bytes() for _ in range(frame_count)]
