"""The ZeroMQ feed of line blocks, for any frame grabber. docs/cameras.md has its format."""

import time
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from gradeline.sources.cameras.events import (
    POLL_INTERVAL_S,
    CameraStream,
    Disconnected,
    InvalidBlock,
    LineBlock,
    LinesLost,
)
from gradeline.transport.feed import FeedReceiver
from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.line_scan.pixel_formats import count_lines, get_pixel_format

DEFAULT_ADDRESS = "tcp://127.0.0.1:5555"
DISCONNECT_TIMEOUT_S = 2.0


class FeedHeader(msgspec.Struct):
    version: Literal[1]
    line: Annotated[int, msgspec.Meta(ge=0, le=2**52)]
    width: Annotated[int, msgspec.Meta(ge=16, le=65536)]
    format: str


def open_feed_stream(address: str) -> CameraStream:
    """Bind `address` (`DEFAULT_ADDRESS` if empty) and yield the events of the feed."""
    receiver = FeedReceiver(address or DEFAULT_ADDRESS)
    expected_line = None
    last_block_at = time.monotonic()
    try:
        while True:
            if (frames := receiver.receive(POLL_INTERVAL_S)) is None:
                # No data from a connected sender means that the belt has stopped.
                if (
                    not receiver.has_sender
                    and time.monotonic() - last_block_at > DISCONNECT_TIMEOUT_S
                ):
                    expected_line = None
                    yield Disconnected("no sender is connected to the feed")
                else:
                    yield None
                continue
            try:
                block, line_count = _parse_message(frames)
            except (BadInputError, msgspec.DecodeError, RecursionError) as error:
                yield InvalidBlock(str(error))
                continue
            assert block.line is not None
            if expected_line is not None and block.line != expected_line:
                is_gap = block.line > expected_line
                reason = f"line {block.line} came where {expected_line} was due"
                yield LinesLost(block.line - expected_line if is_gap else None, reason)
            expected_line = block.line + line_count
            last_block_at = time.monotonic()
            yield block
    finally:
        receiver.close()


def encode_feed_message(block: LineBlock) -> list[Any]:
    """Return the two ZeroMQ frames of `block`: the JSON header and the pixels."""
    header = FeedHeader(1, block.line or 0, block.width, block.pixel_format.name)
    return [msgspec.json.encode(header), block.data]


def _parse_message(frames: list[Any]) -> tuple[LineBlock, int]:
    if len(frames) != 2:
        raise BadInputError(f"a message has {len(frames)} parts, not a header and pixels")
    header = msgspec.json.decode(frames[0], type=FeedHeader)
    pixel_format = get_pixel_format(header.format)
    line_count = count_lines(len(frames[1]), header.width, pixel_format)
    return LineBlock(
        np.frombuffer(frames[1], np.uint8), header.width, pixel_format, header.line
    ), line_count
