"""Stitching of line blocks into pieces. The result is independent of the block height."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.core.result import Point
from gradeline_stages.kernels import lines
from gradeline_stages.kernels.lines import CONTINUES, DAMAGED, FIRST, ID, LAST, LEFT, RIGHT

CELL_MM = 1.5
MARGIN_MM = 8.0
MIN_RUN_MM = 6.0
MAX_HIDDEN_PIECES = 1000  # reported for one run of lost lines
MAX_LENGTH_RATIO = 1.3  # of the expected maximum, above which a damaged track is several pieces
BEGINS_CUT, ENDS_CUT = 1, 2  # bits of a track's CONTINUES: it is a section of a ribbon
LOST_LINES = "incomplete: lines of it were lost"


@dataclass(frozen=True)
class BeltSettings:
    """Thresholds that separate pieces from the belt and from each other."""

    is_dark: bool = True
    level: int = 56  # wood is above it in red on a dark belt, and below it in blue on a light one
    end_gap_mm: float = 10.0
    side_gap_mm: float = 5.0
    min_piece_mm: float = 20.0
    max_length_mm: float = 8000.0
    section_mm: float | None = None
    max_expected_length_mm: float | None = None


class StitchedPiece(NamedTuple):
    """A piece with a margin of belt. `pixels` is None if `error_message` is set."""

    pixels: np.ndarray | None
    error_message: str | None
    along_mm: Point  # from the stream's first line
    across_px: tuple[int, int]  # of the piece itself
    left_px: int  # of `pixels`


def _allocate_image(shape: tuple[int, ...]) -> np.ndarray:
    return np.empty(shape, np.uint8)


class Stitcher:
    """Cuts pieces out of lines of `width_px` pixels, at the scale `mm_per_px`, (x, y).

    `allocate_image` returns the uint8 array of a given shape that a piece's pixels are copied to.
    """

    def __init__(
        self,
        width_px: int,
        mm_per_px: Point,
        belt: BeltSettings,
        allocate_image: Callable[[tuple[int, ...]], np.ndarray] = _allocate_image,
    ) -> None:
        self._allocate_image = allocate_image
        self.line = 0  # the next one
        self._width_px, self._mm_per_px, self._belt = width_px, mm_per_px, belt
        self._cell_px = max(1, min(round(CELL_MM / mm_per_px[0]), width_px))
        self._gaps = (
            max(1, round(belt.side_gap_mm / mm_per_px[0] / self._cell_px)),
            max(2, self._to_line_count(belt.end_gap_mm)),
            round(MIN_RUN_MM / mm_per_px[0] / self._cell_px),
        )
        # Less belt than this between wood and lost lines may be only a dark band on the wood.
        self._min_clearance_lines = self._gaps[1] // 2
        self._margin = min(self._to_line_count(MARGIN_MM), self._gaps[1])
        # Open tracks each keep cells of their own, old or new, so there are at most two a cell.
        self._tracks = np.zeros(
            (2 * (width_px // self._cell_px + 1), lines.TRACK_COLUMNS), np.int64
        )
        self._counters = np.zeros(2, np.int64)
        self._aliases: dict[int, list[int]] = {}
        self._blocks: deque[tuple[int, np.ndarray, np.ndarray]] = deque()
        self._resumed_at = 0
        self._recent_lengths_mm: deque[float] = deque(maxlen=50)  # the lengths of whole pieces

    def push(self, pixels: np.ndarray) -> list[StitchedPiece]:
        """Add a block of lines and return the pieces that it completes.

        `pixels` is (H, W) or (H, W, 3) uint8. It is not copied, so must not be modified later.
        """
        channels = pixels.size // len(pixels) // self._width_px
        belt = self._belt
        channel = channels - 1 if belt.is_dark else 0
        rows = pixels.reshape(len(pixels), -1)
        cells = lines.find_wood_cells(
            rows, channels, channel, self._cell_px, belt.level, belt.is_dark
        )
        section = self._to_line_count(belt.section_mm or 0)
        # A ribbon has no leading edge to miss.
        last_damaged_line = (
            -1
            if section and not self._resumed_at
            else self._resumed_at + self._min_clearance_lines - 1
        )
        ended, merged = lines.track_lines(
            cells, self.line, self._tracks, self._counters, self._gaps, section, last_damaged_line
        )
        self._blocks.append((self.line, pixels, cells))
        self.line += len(pixels)
        pieces = []
        processed_count = 0
        for ended_count, removed_id, surviving_id in merged:
            pieces += self._create_pieces(ended[processed_count:ended_count])
            processed_count = ended_count
            self._aliases.setdefault(surviving_id, []).extend(
                [removed_id, *self._aliases.pop(removed_id, [])]
            )
        pieces += self._create_pieces(ended[processed_count:])
        first_lines = [
            first
            for first in self._open_tracks[:, FIRST]
            if not self._is_too_long(first, self.line - self._gaps[1] - 1)
        ]
        oldest = min(first_lines, default=self.line) - self._margin
        while self._blocks and self._blocks[0][0] + len(self._blocks[0][1]) <= oldest:
            self._blocks.popleft()
        return pieces

    def skip_lost_lines(self, count: int | None) -> list[StitchedPiece]:
        """Record `count` lost lines and return the pieces that this completes.

        If `count` is None (unknown), every open track ends.
        """
        ended, continuing = [], []
        resumes_at = self.line + (count or 0)
        for track in self._open_tracks.copy():
            is_affected = track[LAST] >= self.line - self._min_clearance_lines
            is_affected |= (
                track[DAMAGED] and self.line - self._resumed_at < self._min_clearance_lines
            )
            track[DAMAGED] |= is_affected
            if is_affected and count is not None:
                track[LAST] = resumes_at - 1 - self._gaps[1] + self._min_clearance_lines
                continuing.append(track)
            else:
                ended.append(track)
        pieces = self._create_pieces(ended)
        self._counters[0] = len(continuing)
        self._open_tracks[:] = np.reshape(continuing, self._open_tracks.shape)
        self._blocks.clear()
        self.line = self._resumed_at = resumes_at
        return pieces

    @property
    def is_overrun(self) -> bool:
        """Whether an open track is longer than `max_length_mm`."""
        return any(self._is_too_long(track[FIRST], track[LAST]) for track in self._open_tracks)

    @property
    def _open_tracks(self) -> np.ndarray:
        return self._tracks[: self._counters[0]]

    def _to_line_count(self, mm: float) -> int:
        return math.ceil(mm / self._mm_per_px[1] - 1e-9)

    def _is_too_long(self, first: int, last: int) -> bool:
        return (last + 1 - first) * self._mm_per_px[1] > self._belt.max_length_mm

    def _create_pieces(self, ended: list[np.ndarray]) -> list[StitchedPiece]:
        pieces = []
        for track in (track.tolist() for track in ended):
            ids = [track[ID], *self._aliases.pop(track[ID], [])]
            left, right = track[LEFT] * self._cell_px, (track[RIGHT] + 1) * self._cell_px
            along = (track[FIRST] * self._mm_per_px[1], (track[LAST] + 1) * self._mm_per_px[1])
            # The length of a damaged track is unknown, so only its width can mark it as dirt.
            length = math.inf if track[DAMAGED] else along[1] - along[0]
            if min((right - left) * self._mm_per_px[0], length) < self._belt.min_piece_mm:
                continue
            is_section = bool(track[CONTINUES])
            across = (left, right)
            if track[DAMAGED]:
                ends = np.linspace(
                    *along,
                    min(self._estimate_piece_count(along[1] - along[0]), MAX_HIDDEN_PIECES) + 1,
                ).tolist()
                pieces += [
                    StitchedPiece(None, LOST_LINES, span, across, left) for span in pairwise(ends)
                ]
            elif self._is_too_long(track[FIRST], track[LAST]):
                error_message = (
                    f"longer than the limit of {self._belt.max_length_mm:g} mm: did the belt stop?"
                )
                pieces.append(StitchedPiece(None, error_message, along, across, left))
            else:
                pixels, left_px = self._crop_track(track, ids)
                pieces.append(StitchedPiece(pixels, None, along, across, left_px))
                self._recent_lengths_mm.extend([length] * (not is_section))
        return pieces

    def _estimate_piece_count(self, length_mm: float) -> int:
        """Estimate how many pieces a damaged track of `length_mm` holds: lost lines hide gaps."""
        if self._belt.section_mm:
            return max(1, round(length_mm / self._belt.section_mm))
        has_full_history = len(self._recent_lengths_mm) == self._recent_lengths_mm.maxlen
        longest = self._belt.max_expected_length_mm or (
            max(self._recent_lengths_mm) if has_full_history else math.inf
        )
        return 1 if length_mm < MAX_LENGTH_RATIO * longest else max(2, int(length_mm / longest))

    def _crop_track(self, track: list[int], ids: list[int]) -> tuple[np.ndarray, int]:
        """Return the crop of `track` with its margin, other pieces erased, and its left column."""
        top = track[FIRST] - (0 if track[CONTINUES] & BEGINS_CUT else self._margin)
        bottom = track[LAST] + 1 + (0 if track[CONTINUES] & ENDS_CUT else self._margin)
        margin = math.ceil(MARGIN_MM / self._mm_per_px[0] / self._cell_px)
        left = max(track[LEFT] - margin, 0)
        right = track[RIGHT] + 1 + margin
        columns = slice(left * self._cell_px, right * self._cell_px)
        parts = [
            (pixels[rows, columns], cells[rows, left:right])
            for first, pixels, cells in self._blocks
            if first < bottom and first + len(pixels) > top
            for rows in [slice(max(top - first, 0), bottom - first)]
        ]
        pixel_parts, cell_parts = zip(*parts, strict=True)
        cells = np.concatenate(cell_parts)
        pixels = self._allocate_image((len(cells), *pixel_parts[0].shape[1:]))
        np.concatenate(pixel_parts, out=pixels)
        is_other = (cells != 0) & (cells != ids[0])
        if is_other.any() and (is_other := is_other & ~np.isin(cells, ids)).any():
            self._erase_other_pieces(pixels, cells, is_other)
        return pixels, columns.start

    def _erase_other_pieces(
        self, pixels: np.ndarray, cells: np.ndarray, is_other: np.ndarray
    ) -> None:
        near_other = cv2.dilate(is_other.astype(np.uint8), np.ones((5, 3), np.uint8)) > 0
        by_cell = pixels[:, : cells.shape[1] * self._cell_px]
        belt = by_cell[:, :: self._cell_px][(cells == 0) & ~near_other]
        if len(belt):
            erase_mask = (near_other & ((cells == 0) | is_other)).repeat(self._cell_px, axis=1)
            by_cell[erase_mask] = np.median(belt[:: len(belt) // 2000 + 1], axis=0)
