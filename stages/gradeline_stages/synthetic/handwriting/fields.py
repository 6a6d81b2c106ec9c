"""Characters set in a line or a comb, as the ink that the character reader is given."""

from collections.abc import Sequence

import cv2
import numpy as np

MARGIN_PX = 20


def _trim_columns(glyph: np.ndarray) -> np.ndarray:
    columns = np.flatnonzero(glyph.max(0) > 60)
    return glyph[:, columns[0] : columns[-1] + 1] if len(columns) else glyph[:, : len(glyph) // 2]


def _paste_glyphs(glyphs: Sequence[np.ndarray], lefts: Sequence[int], width: int) -> np.ndarray:
    ink = np.zeros((len(glyphs[0]) + 2 * MARGIN_PX, width + 2 * MARGIN_PX), np.uint8)
    for glyph, left in zip(glyphs, lefts, strict=True):
        region = ink[MARGIN_PX:-MARGIN_PX, MARGIN_PX + left :][:, : glyph.shape[1]]
        np.maximum(region, glyph, out=region)
    return ink


def write_in_box(
    glyphs: Sequence[np.ndarray], gaps_px: Sequence[int] | int, slant: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ink and box of equal-height `glyphs`; negative `gaps_px` overlap them."""
    glyphs = [_trim_columns(glyph) for glyph in glyphs]
    widths = np.array([glyph.shape[1] for glyph in glyphs])
    lefts = np.cumsum([MARGIN_PX, *np.maximum(widths + gaps_px, 1)[:-1]])
    ink = _paste_glyphs(glyphs, lefts.tolist(), (lefts + widths).max() + MARGIN_PX)
    height, width = ink.shape
    shear = np.array([[1, -slant, slant * height / 2], [0, 1, 0]], float)
    box = np.array([MARGIN_PX, MARGIN_PX, width - MARGIN_PX, height - MARGIN_PX])
    return cv2.warpAffine(ink, shear, (width, height)), box


def write_in_comb(glyphs: Sequence[np.ndarray], pitch_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ink and (n, 4) cells of `glyphs`, centered in cells of width `pitch_px`."""
    glyphs = [_trim_columns(glyph) for glyph in glyphs]
    starts = np.arange(len(glyphs)) * pitch_px
    lefts = [
        start + (pitch_px - glyph.shape[1]) // 2
        for start, glyph in zip(starts, glyphs, strict=True)
    ]
    cells = np.array([(start, 0, start + pitch_px, len(glyphs[0])) for start in starts])
    return _paste_glyphs(glyphs, lefts, len(glyphs) * pitch_px), cells + MARGIN_PX
