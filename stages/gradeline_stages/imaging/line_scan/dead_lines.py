"""Distinguish dead lines, which a camera or frame grabber filled with one value, from belt."""

from collections.abc import Iterator

import numpy as np

from gradeline_stages.imaging.line_scan.stitching import BeltSettings

SAMPLED_COLUMN_COUNT = 64
MIN_BELT_SAMPLES = 4
# A saturating counter of lines: up for belt that is not black, down for belt that is. The
# minimum is far from the threshold, so that a splice or a dim object on a black belt has no effect.
MIN_SCORE, MIN_DECISIVE_SCORE, MAX_SCORE = -1024, 8, 64
MIN_NOISE_FRACTION = 0.25  # of a line's samples that differ from the previous one
PATTERN_BYTES = 30  # a multiple of the period of a constant line in every pixel format
VARYING, CONSTANT, ZERO = range(3)  # kinds of line


class DeadLineDetector:
    """Learns from one stream whether its belt can produce an all-zero or a constant line."""

    def __init__(self, width_px: int, belt: BeltSettings) -> None:
        self._belt = belt
        self._columns = slice(None, None, max(width_px // SAMPLED_COLUMN_COUNT, 1))
        self._score = 0
        self._noise_score = 0  # likewise: up for bare belt with noise, down for uniform belt

    def split_lines(self, rows: np.ndarray) -> Iterator[tuple[int, int, bool]]:
        """Split a block into runs, and yield each as (start, stop, whether its lines are dead).

        Call `update` for a run that is not dead before taking the next.

        Parameters
        ----------
        rows : (line_count, bytes_per_line) ndarray of uint8
            Undecoded lines.
        """
        kinds = np.full(len(rows), VARYING)
        if self._noise_score + len(rows) >= MIN_DECISIVE_SCORE:
            kinds[_find_constant_lines(rows)] = CONSTANT
        is_zero = ~rows[:, :: max(rows.shape[1] // 7, 1)].any(axis=1)
        if is_zero.any():
            is_zero[is_zero] = rows[is_zero].max(axis=1) == 0
            is_black_belt = self._belt.is_dark and self._score + len(rows) < MIN_DECISIVE_SCORE
            kinds[is_zero] = VARYING if is_black_belt else ZERO
        starts = [0, *(np.flatnonzero(np.diff(kinds)) + 1).tolist()]
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
            yield start, stop, start < stop and self._is_dead(kinds[start])

    def update(self, raw_pixels: np.ndarray, pixels: np.ndarray) -> None:
        """Learn from lines that are not dead.

        Parameters
        ----------
        raw_pixels, pixels : (line_count, width) or (line_count, width, 3) ndarray
            The same lines before and after flat-field correction and conversion to 8 bits.
        """
        raw, corrected = (np.atleast_3d(p)[:, self._columns, -1] for p in (raw_pixels, pixels))
        level = self._belt.level
        belt_counts = (corrected <= level if self._belt.is_dark else corrected >= level).sum(axis=1)
        is_bare = belt_counts == raw.shape[1]
        is_noisy = (raw[:, 1:] != raw[:, :-1]).sum(axis=1) >= MIN_NOISE_FRACTION * raw.shape[1]
        self._noise_score = _add_votes(self._noise_score, np.where(is_noisy, 1, -1) * is_bare)
        if not self._belt.is_dark:
            return
        zero_counts = (raw == 0).sum(axis=1)
        # Flare lights even a black belt beside a piece, so only a bare line votes against black.
        is_nonzero = is_bare & (2 * zero_counts < belt_counts)
        is_black = (zero_counts >= MIN_BELT_SAMPLES) & (zero_counts >= 0.9 * belt_counts)
        votes = is_nonzero.astype(int) - (is_black | (is_bare & ~is_nonzero))
        self._score = _add_votes(self._score, votes)

    def _is_dead(self, kind: int) -> bool:
        if kind == ZERO:
            return not self._belt.is_dark or self._score >= MIN_DECISIVE_SCORE
        return bool(kind == CONSTANT) and self._noise_score >= MIN_DECISIVE_SCORE


def _find_constant_lines(rows: np.ndarray) -> np.ndarray:
    """Return the indices of the undecoded `rows` that repeat one pixel, other than saturation."""
    if rows.shape[1] < 2 * PATTERN_BYTES:
        return np.empty(0, int)
    probes = rows[:, :: PATTERN_BYTES * max(rows.shape[1] // (16 * PATTERN_BYTES), 1)]
    indices = np.flatnonzero((probes == probes[:, :1]).all(axis=1) & (probes[:, 0] != 0xFF))
    candidates = rows[indices]
    return indices[(candidates[:, PATTERN_BYTES:] == candidates[:, :-PATTERN_BYTES]).all(axis=1)]


def _add_votes(score: int, votes: np.ndarray) -> int:
    """Return the saturating counter `score` after `votes` of -1, 0 or 1, in order."""
    if votes.min() >= 0 or votes.max() <= 0:
        votes = votes.sum(keepdims=True)
    for vote in votes.tolist():
        score = min(max(score + vote, MIN_SCORE), MAX_SCORE)
    return score
