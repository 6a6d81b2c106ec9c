"""Line-scan acquisition: decode, flat-field correct and stitch lines, and reconnect on errors."""

import bisect
import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gradeline.monitoring.alarms import Alarms, log
from gradeline.monitoring.drift import IlluminationMonitor
from gradeline.settings.config import Config
from gradeline.settings.line import CameraSettings, LineSettings
from gradeline.sources.cameras.events import (
    CameraEvent,
    CameraStream,
    Disconnected,
    InvalidBlock,
    LineBlock,
    LinesLost,
)
from gradeline.sources.cameras.synchronizer import CameraSynchronizer, Observation
from gradeline.sources.input_queue import InputQueue, View
from gradeline.transport.shared_images import SHARED_IMAGES
from gradeline_stages.core.result import Point
from gradeline_stages.imaging.io.decode import to_eight_bits
from gradeline_stages.imaging.line_scan.calibration import Calibration, FlatFieldCorrector
from gradeline_stages.imaging.line_scan.dead_lines import DeadLineDetector
from gradeline_stages.imaging.line_scan.pixel_formats import LineDecoder, get_pixel_format
from gradeline_stages.imaging.line_scan.stitching import BeltSettings, StitchedPiece, Stitcher

REOPEN_DELAY_S = 1.0
STALL_THRESHOLD_S = 1.0
LIGHT_BELT_LEVEL = 190
MAX_TIMED_BLOCKS = 100_000


@dataclass(frozen=True)
class LineCamera:
    """A camera's settings, scale and calibration, and the function that opens its stream."""

    settings: CameraSettings
    mm_per_px: Point
    calibration: Calibration | None
    open: Callable[[], CameraStream]
    belt_mm_per_line: float  # converts lines to belt positions; the same for cameras on one encoder


def create_belt_settings(line: LineSettings) -> BeltSettings:
    """Return the stitcher's parameters for the config table `line`."""
    is_dark = line.belt == "dark"
    return BeltSettings(
        is_dark=is_dark,
        level=line.belt_level or (BeltSettings.level if is_dark else LIGHT_BELT_LEVEL),
        end_gap_mm=line.end_gap_mm,
        side_gap_mm=line.side_gap_mm,
        min_piece_mm=line.least_piece_mm,
        max_length_mm=line.longest_mm,
        section_mm=line.section_mm,
        max_expected_length_mm=line.piece_length_mm[1] if line.piece_length_mm else None,
    )


class LineStream:
    """Converts consecutive blocks of one width and pixel format into stitched pieces."""

    def __init__(
        self,
        first_block: LineBlock,
        mm_per_px: Point,
        calibration: Calibration | None,
        belt: BeltSettings,
    ) -> None:
        self.decoder = LineDecoder(first_block.width, first_block.pixel_format)
        self.stitcher = Stitcher(first_block.width, mm_per_px, belt, SHARED_IMAGES.allocate_image)
        self._corrector = (
            FlatFieldCorrector(calibration, first_block.pixel_format.bits) if calibration else None
        )
        self._block_ends: deque[tuple[int, float]] = deque(maxlen=MAX_TIMED_BLOCKS)
        self._dead_line_detector = DeadLineDetector(first_block.width, belt)
        self.dead_line_count = 0

    def push(self, block: LineBlock) -> list[StitchedPiece]:
        """Return the pieces that end in `block`. Its dead lines are treated as lost."""
        rows = block.data.reshape(-1, block.width * block.pixel_format.stored_bits // 8)
        pieces = []
        for start, stop, is_dead in self._dead_line_detector.split_lines(rows):
            if is_dead:
                self.dead_line_count += stop - start
                pieces += self.skip_lost_lines(stop - start)
            else:
                data = rows[start:stop].reshape(-1)
                line = (block.line or 0) + start
                pieces += self._push_lines(LineBlock(data, block.width, block.pixel_format, line))
        return pieces

    def _push_lines(self, block: LineBlock) -> list[StitchedPiece]:
        data = block.data
        pixel_format = block.pixel_format
        if (
            pixel_format.name.startswith("Bayer")
            and (block.line or 0) % 2
            and self.decoder.is_fresh
        ):
            # After a gap, decoding must start on the pattern's first line.
            data = data[block.width * pixel_format.stored_bits // 8 :]
            pieces = self.skip_lost_lines(1)
            return pieces + self._push_lines(block._replace(data=data, line=0))
        raw = self.decoder.decode(data)
        if not len(raw):
            return []
        pixels = self._corrector(raw) if self._corrector else to_eight_bits(raw, pixel_format.bits)
        self._dead_line_detector.update(raw, pixels)
        self._block_ends.append((self.stitcher.line + len(pixels), time.monotonic()))
        return self.stitcher.push(pixels)

    def get_receive_time(self, line: float) -> float:
        """Return the monotonic time at which the line with index `line` was received."""
        index = bisect.bisect(
            self._block_ends, line, hi=len(self._block_ends) - 1, key=lambda block_end: block_end[0]
        )
        return self._block_ends[index][1]

    def skip_lost_lines(self, line_count: int | None) -> list[StitchedPiece]:
        """Skip `line_count` lost lines (None if unknown), and return the pieces that end."""
        buffered_count = self.decoder.restart()
        return self.stitcher.skip_lost_lines(
            None if line_count is None else line_count + buffered_count
        )


def warm_up_lines() -> None:
    """Load the compiled kernels, so that the first block is not delayed by them."""
    calibration = Calibration(dead_columns=[], dark=[[0]] * 16, gains=[[1]] * 16)
    for pixel_format in map(get_pixel_format, ("Mono8", "Mono12p", "Mono16")):
        for is_writable, correction in itertools.product((True, False), (None, calibration)):
            block = LineBlock(np.zeros(4 * pixel_format.stored_bits, np.uint8), 16, pixel_format)
            block.data.flags.writeable = is_writable  # to numba, another type
            LineStream(block, (1, 1), correction, BeltSettings()).push(block)


class LineScanner:
    """Acquires pieces from one camera and reports them to the synchronizer."""

    def __init__(
        self,
        camera: LineCamera,
        config: Config,
        synchronizer: CameraSynchronizer,
        input_queue: InputQueue,
        alarms: Alarms,
    ) -> None:
        self._camera = camera
        self._config = config
        self._name = camera.settings.name
        self._synchronizer = synchronizer
        self._input_queue = input_queue
        self._alarms = alarms
        self._stream: LineStream | None = None
        self._illumination_monitors: dict[int, IlluminationMonitor] = {}
        self._start_mm = 0.0  # the belt's travel at the stream's first line
        self._last_event_at = float("inf")
        self._stall_interval = (0.0, 0.0)
        self._is_misconfigured = False

    def run(self) -> None:
        """Acquire until the input queue is stopping, reopening the camera after any error."""
        while not self._input_queue.stopping.is_set():
            try:
                with contextlib.closing(self._camera.open()) as events:
                    for event in events:
                        self._handle_event(event)
                        if self._input_queue.stopping.is_set():
                            break
            except Exception as error:  # reopening is the only recovery from any error
                self._alarms.set_alarm("camera_lost", str(error) or repr(error), self._name)
                self._is_misconfigured = not isinstance(error, OSError)
                self._last_event_at = float("inf")
                self._end_stream("the camera was lost")
                self._input_queue.stopping.wait(REOPEN_DELAY_S)
        self._end_stream("the daemon stopped")

    def _handle_event(self, event: CameraEvent) -> None:
        pieces = []
        now = time.monotonic()
        # Lines received after a stall have waited in a buffer: their deadline runs from its start.
        if now - self._last_event_at > STALL_THRESHOLD_S:
            self._stall_interval = (self._last_event_at, now)
        self._last_event_at = now
        if isinstance(event, Disconnected):
            self._alarms.set_alarm("camera_lost", event.reason, self._name)
            self._end_stream("the camera was lost")
        elif event is None and not self._is_misconfigured:
            self._alarms.set_alarm("camera_lost", None, self._name)
        elif isinstance(event, InvalidBlock):
            self._alarms.raise_alarm("bad_block", event.reason, self._name)
        elif isinstance(event, LinesLost):
            self._alarms.raise_alarm("lost_lines", event.reason, self._name)
            self._alarms.increment("lost_lines", event.lines or 0)
            if event.lines is None:
                self._end_stream("the stream started over")
            elif self._stream:
                pieces = self._stream.skip_lost_lines(event.lines)
        elif event is not None:
            stream = self._get_stream_for_block(event)
            first_line = stream.stitcher.line
            previous_dead_count = stream.dead_line_count
            pieces = stream.push(event)
            if dead_count := stream.dead_line_count - previous_dead_count:
                reason = f"{dead_count} lines are all zero or constant, unlike the belt"
                self._alarms.raise_alarm("lost_lines", reason, self._name)
                self._alarms.increment("lost_lines", dead_count)
            self._alarms.increment("lines", stream.stitcher.line - first_line - dead_count)
            self._is_misconfigured = False
            self._alarms.set_alarm("camera_lost", None, self._name)
            blocked_message = (
                "something longer than longest_mm is under the camera, so no piece is seen"
            )
            self._alarms.set_alarm(
                "view_blocked", blocked_message if stream.stitcher.is_overrun else None, self._name
            )
        self._report_pieces(pieces)

    def _get_stream_for_block(self, block: LineBlock) -> LineStream:
        camera = self._camera
        if (
            self._stream
            and (self._stream.decoder.width, self._stream.decoder.pixel_format) != block[1:3]
        ):
            self._end_stream("the width or the pixel format changed")
        if self._stream is None:
            self._stream = LineStream(
                block, camera.mm_per_px, camera.calibration, create_belt_settings(self._config.line)
            )
            self._start_mm = (
                self._synchronizer.get_travel_mm()
                if block.line is None
                else block.line * camera.belt_mm_per_line
            )
            if block.width not in self._illumination_monitors:
                monitor = IlluminationMonitor(
                    self._name, block.width, camera.mm_per_px[0], self._config.monitor, self._alarms
                )
                self._illumination_monitors = {block.width: monitor}
            log("streaming", camera=self._name, width=block.width, format=block.pixel_format.name)
        return self._stream

    def _end_stream(self, reason: str) -> None:
        if self._stream:
            pieces = self._stream.skip_lost_lines(None)
            error_message = f"incomplete: {reason} while it was being scanned"
            self._report_pieces(
                [
                    piece._replace(error_message=error_message) if piece.error_message else piece
                    for piece in pieces
                ]
            )
            self._stream = None
        self._report_pieces([])

    def _report_pieces(self, pieces: list[StitchedPiece]) -> None:
        stream = self._stream
        travel_mm = None
        if stream:
            travel_mm = self._start_mm + stream.stitcher.line * self._camera.belt_mm_per_line
        self._synchronizer.report(
            self._name, travel_mm, [self._create_observation(piece) for piece in pieces]
        )

    def _create_observation(self, piece: StitchedPiece) -> Observation:
        assert self._stream is not None
        settings = self._camera.settings
        width = self._stream.decoder.width
        scale_ratio = self._camera.belt_mm_per_line / self._camera.mm_per_px[1]
        start, end = (
            self._start_mm + mm * scale_ratio - settings.offset_mm for mm in piece.along_mm
        )
        view = View(
            f"{self._name} at {start / 1000:.3f} m",
            self._name,
            self._camera.mm_per_px,
            piece.pixels,
            error_message=piece.error_message,
        )
        left, right = piece.across_px
        if piece.pixels is not None:
            self._illumination_monitors[width].update(
                piece.pixels[:, left - piece.left_px : right - piece.left_px], left
            )
        center = (left + right) / 2 / width
        now = time.monotonic()
        detected_at = (
            self._stall_interval[0]
            if now - self._stall_interval[1] < STALL_THRESHOLD_S / 4
            else now
        )
        passed_at = self._stream.get_receive_time(
            sum(piece.along_mm) / 2 / self._camera.mm_per_px[1]
        )
        lateral_position = 1 - center if settings.mirrored else center
        return Observation(view, (start, end), lateral_position, detected_at, passed_at)
