"""Size, slant and contrast normalization of one character."""

import cv2
import numpy as np

from gradeline_stages.features.glyphs import GLYPH_PX

GLYPH_EXTENT_FRACTION = 26 / 32  # the character's longer extent over the glyph's side
MAX_SLANT = 0.9  # pixels to the right per pixel up
MIN_INK_FRACTION = 0.25  # of the maximum darkness; fainter pixels do not count towards the extent


def estimate_slant(ink: np.ndarray) -> float:
    """Estimate the slant of (H, W) `ink` by second moments, in pixels right per pixel up."""
    moments = cv2.moments(ink)
    return min(max(-moments["mu11"] / (moments["mu02"] + 1e-6), -MAX_SLANT), MAX_SLANT)


def normalize_glyph(ink: np.ndarray, side: int = GLYPH_PX, deslant: bool = True) -> np.ndarray:
    """Scale, center and contrast-stretch the image of one character.

    Parameters
    ----------
    ink : (H, W) ndarray of uint8
        Darkness; 0 is paper.
    side : int
        Side of the output, in pixels.
    deslant : bool
        Whether to remove the slant with a shear.

    Returns
    -------
    glyph : (side, side) ndarray of uint8
    """
    y, x = np.nonzero(ink > MIN_INK_FRACTION * ink.max(initial=0))
    if not len(x):
        return np.zeros((side, side), np.uint8)
    slant = estimate_slant(ink) if deslant else 0.0
    deslanted_x = x + slant * y
    left, right, top, bottom = deslanted_x.min(), deslanted_x.max(), y[0], y[-1]
    extent = max(right - left, bottom - top) + 1
    # Supersample and then average, so that thin strokes are not lost to aliasing.
    supersampled_side = side * int(np.ceil(extent / (GLYPH_EXTENT_FRACTION * side)))
    scale = GLYPH_EXTENT_FRACTION * supersampled_side / extent
    center = (supersampled_side - 1) / 2
    to_glyph = np.array(
        [
            [scale, scale * slant, center - scale * (left + right) / 2],
            [0, scale, center - scale * (top + bottom) / 2],
        ]
    )
    glyph = cv2.warpAffine(
        ink, to_glyph, (supersampled_side, supersampled_side), flags=cv2.INTER_LINEAR
    )
    glyph = cv2.resize(glyph, (side, side), interpolation=cv2.INTER_AREA)
    return cv2.convertScaleAbs(glyph, alpha=255 / max(int(glyph.max()), 1))
