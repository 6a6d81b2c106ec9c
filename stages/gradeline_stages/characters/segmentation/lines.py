"""Split the ink of an open box into lines of text, by its horizontal projection profile."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np

from gradeline_stages.characters.segmentation.components import ConnectedComponent, estimate_height

_CANDIDATE_SLOPES = np.array(sorted(np.linspace(-0.1, 0.1, 21), key=abs))
_MIN_SHARPNESS_GAIN = 1.03  # over no slope
_MAX_VALLEY_RATIO = 0.5  # between two lines, of the lower peak of the profile
_MIN_SPLIT_FRACTION = 0.25  # of a component's pixels in each of two lines, for it to be cut
# In character heights:
_MIN_SLOPED_WIDTH = 5
_PROFILE_SIGMA = 0.25
_MIN_LINE_PITCH = 0.9
_MIN_CHARACTER_HEIGHT = 0.5


def split_lines(components: list[ConnectedComponent]) -> list[list[ConnectedComponent]]:
    """Return the non-empty `components` of each line from top to bottom, sheared to be level."""
    height = estimate_height(components)
    slope = _estimate_slope(ConnectedComponent.merge(components), height)
    components = [replace(c, y=c.y - np.rint(slope * c.x).astype(int)) for c in components]
    # Dots and accents must not make a line of their own.
    bodies = ConnectedComponent.merge(
        [c for c in components if c.height >= _MIN_CHARACTER_HEIGHT * height]
    )
    top = bodies.box[1]
    profile = cv2.GaussianBlur(
        np.bincount(bodies.y - top).astype(float)[:, None],
        (1, 0),
        0,
        sigmaY=_PROFILE_SIGMA * height,
        borderType=cv2.BORDER_CONSTANT,
    )[:, 0]
    peaks = _find_line_peaks(profile, _MIN_LINE_PITCH * height)
    boundaries = [top + _find_valley(profile, upper, lower) for upper, lower in pairwise(peaks)]
    lines: list[list[ConnectedComponent]] = [[] for _ in peaks]
    for component in components:
        indices = np.searchsorted(boundaries, component.y)
        counts = np.bincount(indices)
        if np.count_nonzero(counts > _MIN_SPLIT_FRACTION * len(indices)) == 1 or (
            component.height < (1 + _MIN_CHARACTER_HEIGHT) * height
        ):
            lines[counts.argmax()].append(component)
        else:
            for index in np.flatnonzero(counts):
                lines[index].append(component.select_pixels(indices == index))
    return [line for line in lines if line]


def _estimate_slope(ink: ConnectedComponent, height: float) -> float:
    """Return the slope that gives the sharpest horizontal projection profile."""
    if ink.width < _MIN_SLOPED_WIDTH * height:
        return 0.0
    step = len(ink.x) // 3000 + 1
    rows = (ink.y[::step] - _CANDIDATE_SLOPES[:, None] * ink.x[::step]) / max(height / 6, 1)
    sharpness = np.array([np.square(np.bincount(r)).sum() for r in (rows - rows.min()).astype(int)])
    is_sharper = sharpness.max() > _MIN_SHARPNESS_GAIN * sharpness[0]
    return float(_CANDIDATE_SLOPES[sharpness.argmax()]) if is_sharper else 0.0


def _find_line_peaks(profile: np.ndarray, min_distance: float) -> list[int]:
    """Return the ascending rows of the peaks that a deep valley separates from any higher one."""
    padded = np.pad(profile, 1)
    candidates = np.flatnonzero((profile > padded[:-2]) & (profile >= padded[2:]))
    peaks: list[int] = []
    for row in sorted(candidates.tolist(), key=lambda row: -profile[row]):
        if all(
            abs(row - peak) >= min_distance
            and profile[min(row, peak) : max(row, peak)].min() < _MAX_VALLEY_RATIO * profile[row]
            for peak in peaks
        ):
            peaks.append(row)
    return sorted(peaks)


def _find_valley(profile: np.ndarray, start: int, end: int) -> int:
    """Return the middle of the rows from `start` to `end` where `profile` is lowest."""
    return start + int(np.median(np.flatnonzero(profile[start:end] == profile[start:end].min())))
