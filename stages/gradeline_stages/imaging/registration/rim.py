"""Detection of a rim of belt that is too thin to estimate the background from."""

import cv2
import numpy as np

from gradeline_stages.core.result import Point

RIM_MM = 4.0  # a rim up to this wide is widened
PADDING_MM = 10.0
SAMPLE_COUNT = 24
MIN_RIM_CONTRAST = 0.3  # of the brightest channel of the wood
MIN_RIM_FRACTION = 0.85  # of the side's length


def widen_rim(
    image: np.ndarray, mm_per_px: Point, sides: list[int]
) -> tuple[np.ndarray, tuple[int, int]] | None:
    """Pad `image` with the belt's color on each of `sides` that shows a thin rim of belt.

    `sides` holds indices into (left, right, top, bottom). Returns the padded image and the (x, y)
    position of `image` in it, or None if there is no such rim.
    """
    padding, belt = [0] * 4, None
    for side in sides:
        lines = image if side >= 2 else image.swapaxes(0, 1)
        lines = lines[::-1] if side % 2 else lines
        pixel_mm = mm_per_px[side // 2]
        step = max(lines.shape[1] // SAMPLE_COUNT, 1)
        outer = lines[0, step // 2 :: step]
        inner = lines[min(int(RIM_MM / pixel_mm) + 1, len(lines) - 1), step // 2 :: step]
        if cv2.norm(outer, inner, cv2.NORM_L1) < 15 * outer.size:
            continue
        outer, inner = (line.reshape(len(line), -1).astype(float) for line in (outer, inner))
        color = np.median(outer, axis=0)
        contrast = np.abs(inner - color).max(1)
        is_rim = (contrast > MIN_RIM_CONTRAST * inner.max(1)) & (
            np.abs(outer - color).max(1) < 0.25 * contrast
        )
        is_wood_colored = color[-1] > 1.2 * color[0] + 20  # a dark growth ring, or bark
        if is_rim.mean() >= MIN_RIM_FRACTION and not is_wood_colored:
            padding[side], belt = round(PADDING_MM / pixel_mm), color
    if belt is None:
        return None
    left, right, top, bottom = padding
    padded = cv2.copyMakeBorder(
        image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=belt.tolist()
    )
    return padded, (left, top)
