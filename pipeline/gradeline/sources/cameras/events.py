"""The events of a line-scan camera stream: blocks of lines, lost lines and errors."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from gradeline_stages.imaging.line_scan.pixel_formats import PixelFormat

POLL_INTERVAL_S = 0.1  # an idle stream yields None this often, so that it can be stopped


class LineBlock(NamedTuple):
    data: np.ndarray  # uint8, and not reused by the source
    width: int
    pixel_format: PixelFormat
    line: int | None = None  # the belt's own count at the first line, if the source knows it


class LinesLost(NamedTuple):
    lines: int | None  # None if the count is unknown
    reason: str


class InvalidBlock(NamedTuple):
    """A malformed message. The line index of the next valid block reveals any lost lines."""

    reason: str


class Disconnected(NamedTuple):
    """The stream is open, but no sender is connected."""

    reason: str


CameraEvent = LineBlock | LinesLost | InvalidBlock | Disconnected | None
# None means no data yet. A stream raises OSError when its camera is lost, and is then reopened.
CameraStream = Generator[CameraEvent]


def copy_lines(
    payload: np.ndarray, width: int, height: int, pixel_format: PixelFormat, x_padding: int
) -> list[LineBlock]:
    """Return a copy of a frame's whole lines without padding: one block, or none if it has none.

    Parameters
    ----------
    payload : (N,) ndarray of uint8
        The bytes received. They hold fewer than `height` lines if encoder pulses stopped.
    x_padding : int
        Bytes after each line, which the last line may lack.
    """
    line_bytes = width * pixel_format.stored_bits // 8
    stride = line_bytes + x_padding
    line_count = min(height, (len(payload) + x_padding) // max(stride, 1))
    if not (line_count and line_bytes):
        return []
    lines = np.ndarray((line_count, line_bytes), np.uint8, payload, strides=(stride, 1))
    return [LineBlock(lines.flatten(), width, pixel_format)]


class FrameSequence:
    """Counts lost frames from frame ids, which in GigE Vision 1 wrap from 65535 to 1."""

    MAX_ID = 65535
    MAX_LATE_FRAMES = 1000  # a longer step back means that the camera restarted

    def __init__(self, frame_height: int) -> None:
        self._frame_height = frame_height
        self._last_id: int | None = None
        self._failed_count = 0  # since the frame `_last_id`

    def add_failed_frame(self) -> LinesLost:
        """Count an incomplete frame. Its id is not used: without the leader packet it is stale."""
        self._failed_count += 1
        return LinesLost(self._frame_height, "a frame came with packets missing")

    def add_frame(self, frame_id: int, blocks: list[LineBlock]) -> list[LineBlock | LinesLost]:
        """Return the `blocks` of a complete frame, after the loss of any frames before it.

        A late frame was already counted as lost, and gives nothing.
        """
        step = 1 if self._last_id is None else frame_id - self._last_id
        if max(frame_id, self._last_id or 0) <= self.MAX_ID:
            step = (step + self.MAX_ID // 2) % self.MAX_ID - self.MAX_ID // 2
        if -self.MAX_LATE_FRAMES < step <= 0:
            return []
        if step < 0:
            raise OSError(f"the camera's frame ids started over: {frame_id} after {self._last_id}")
        missing_count = step - 1 - self._failed_count
        self._last_id = frame_id
        self._failed_count = 0
        if missing_count <= 0:
            return [*blocks]
        lost_lines = missing_count * self._frame_height
        return [LinesLost(lost_lines, f"{missing_count} frames never came"), *blocks]
