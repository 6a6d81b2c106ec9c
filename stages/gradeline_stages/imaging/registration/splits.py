"""Measurement of an open split: its opening, and its tip, which is narrower than a pixel."""

import numpy as np

from gradeline_stages.core.result import Point

MIN_TIP_BELT_FRACTION = 0.2  # of a pixel's color, the rest being that of the wood beside it
MAX_INTERRUPTION_MM = 4.0
FLANK_PX = 5


def measure_opening(polygon_mm: np.ndarray) -> float:
    """Return the maximum width of the split `polygon_mm`, (N, 2), across its principal axis."""
    centered = polygon_mm - polygon_mm.mean(0)
    across, along = (centered @ np.linalg.eigh(centered.T @ centered)[1]).T
    bins = ((along - along.min()) / 2).astype(int)
    low, high = np.full((2, bins.max() + 1), np.inf)
    np.minimum.at(low, bins, across)
    np.minimum.at(high, bins, -across)
    return float((-high - low).max())


def trace_tip(
    pixels: np.ndarray, polygon_px: np.ndarray, mm_per_px: Point, belt_bgr: np.ndarray
) -> np.ndarray:
    """Return `polygon_px`, (N, 2), extended along the line of `belt_bgr` beyond its tip.

    The polygon starts and ends at the split's mouth. The line is followed row by row, so only a
    split that runs along the grain is extended.
    """
    vectors_mm = (polygon_px - polygon_px[0]) * mm_per_px
    tip_index = int(np.linalg.norm(vectors_mm, axis=1).argmax())
    if abs(vectors_mm[tip_index, 0]) > abs(vectors_mm[tip_index, 1]):
        return polygon_px
    step = 1 if vectors_mm[tip_index, 1] > 0 else -1
    column, tip_row = polygon_px[tip_index].astype(int).tolist()
    path, last_row = [], tip_row
    for row in range(tip_row + step, len(pixels) if step > 0 else -1, step):
        if abs(row - last_row) * mm_per_px[1] > MAX_INTERRUPTION_MM or not (
            FLANK_PX <= column < pixels.shape[1] - FLANK_PX and 0 <= row < len(pixels)
        ):
            break
        window = pixels[row, column - FLANK_PX : column + FLANK_PX + 1] - belt_bgr
        # Distances from the belt's color, along the direction to the wood's.
        profile = window @ window.sum(0)
        offset = int(profile[FLANK_PX - 1 : FLANK_PX + 2].argmin()) - 1
        flank = min(profile[:3].sum(), profile[-3:].sum()) / 3
        if profile[FLANK_PX + offset] < (1 - MIN_TIP_BELT_FRACTION) * flank:
            column, last_row = column + offset, row
            path.append((column + 0.5, row + 0.5))
    return np.vstack([polygon_px[: tip_index + 1], *path, *path[-2::-1], polygon_px[tip_index:]])
