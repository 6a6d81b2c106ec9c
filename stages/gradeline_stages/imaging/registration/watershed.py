"""Segmentation of a piece by its edges, for uneven light and a cluttered dark background."""

import cv2
import numpy as np

from gradeline_stages.core.result import Point
from gradeline_stages.imaging.registration.background import BackgroundModel

CELL_MM = 4.0  # resolution of the markers and of the illumination
MIN_CORE_CELLS = 7  # clutter narrower than this is not part of the piece's marker
MAX_BELT_TOLERANCE = 0.25  # fraction of the background's tolerance that is certainly belt
MAX_GAP_BRIGHTNESS = 0.5  # relative to the surrounding wood
MIN_WOOD_WARMTH = 1.25  # red over blue, above which hue separates wood from machinery
PIECE, BELT = 1, 2
# Shading is multiplicative, so an edge has the same height in shadow after a logarithm.
LOG_TABLE = (np.log1p(np.arange(256) / 6) / np.log1p(255 / 6) * 255).astype(np.uint8)


def segment_by_watershed(
    pixels: np.ndarray, wood_mask: np.ndarray, background: BackgroundModel, mm_per_px: Point
) -> np.ndarray:
    """Return the uint8 foreground mask, by marker-based watershed on log intensity.

    `wood_mask` is the global threshold of the BGR `pixels` by `background`, whose belt is dark. It
    is returned unchanged if it holds no marker for the piece.
    """
    assert background.belt is not None
    size = pixels.shape[1::-1]
    coarse_size = [max(round(px * mm / CELL_MM), 1) for px, mm in zip(size, mm_per_px, strict=True)]
    gray = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    coarse = cv2.medianBlur(cv2.resize(gray, coarse_size, interpolation=cv2.INTER_LINEAR), 3)
    belt_level = float(background.belt.mean())
    is_lit = coarse > belt_level + 0.4 * (background.wood.mean() - belt_level)
    core = cv2.erode(is_lit.astype(np.uint8), np.ones((MIN_CORE_CELLS,) * 2, np.uint8))
    count, labels, stats, _ = cv2.connectedComponentsWithStats(core)
    if count < 2:
        return wood_mask
    core = (labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()).astype(np.uint8)

    is_belt = cv2.compare(gray, belt_level + MAX_BELT_TOLERANCE * background.tolerance, cv2.CMP_LE)
    markers = cv2.resize(core, size, interpolation=cv2.INTER_NEAREST_EXACT)
    if background.wood[2] > MIN_WOOD_WARMTH * background.wood[0]:
        # Machinery is gray or blue. Stained wood may be too, so the lit part is excluded.
        lit_part = cv2.dilate(core, np.ones((MIN_CORE_CELLS + 2,) * 2, np.uint8))
        is_cool = cv2.compare(
            cv2.extractChannel(pixels, 2), cv2.extractChannel(pixels, 0), cv2.CMP_LE
        )
        is_belt |= is_cool & (cv2.resize(lit_part, size, interpolation=cv2.INTER_NEAREST_EXACT) - 1)
    markers[cv2.erode(is_belt, np.ones((3, 3), np.uint8)) > 0] = BELT
    # OpenCV overwrites the outermost pixels with the boundary label.
    padded = cv2.copyMakeBorder(cv2.LUT(pixels, LOG_TABLE), 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    regions = cv2.watershed(padded, np.pad(markers, 1).astype(np.int32))[1:-1, 1:-1]
    piece = cv2.compare(regions, PIECE, cv2.CMP_EQ)

    # Splits and small holes have no marker: they are dark both locally and globally.
    surroundings = cv2.morphologyEx(coarse, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    threshold = cv2.resize(cv2.convertScaleAbs(surroundings, alpha=MAX_GAP_BRIGHTNESS), size)
    is_bright = cv2.compare(gray, threshold, cv2.CMP_GT)
    is_lit_wood = wood_mask & is_bright
    piece = (piece & (wood_mask | is_bright)) | (cv2.compare(regions, 0, cv2.CMP_LT) & is_lit_wood)
    # Other bright objects stay in the mask, apart from the piece: they may be further pieces.
    return piece | (is_lit_wood & ~cv2.dilate(piece, np.ones((7, 7), np.uint8)))
