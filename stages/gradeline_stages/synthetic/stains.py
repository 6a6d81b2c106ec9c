"""Simulated stains on an image of wood."""

import cv2
import numpy as np

# The fractions of blue, green and red that each stain transmits.
STAIN_TRANSMITTANCES = {
    "blue": (0.9, 0.68, 0.52),
    "brown": (0.4, 0.52, 0.68),
    "oil": (0.5, 0.5, 0.5),
}


def draw_stain(
    image: np.ndarray, box_px: tuple[int, int, int, int], stain_type: str, blur_px: float = 3.0
) -> np.ndarray:
    """Return the BGR `image` with a stain of `stain_type`, a key of `STAIN_TRANSMITTANCES`.

    `box_px` is (left, top, right, bottom), and `blur_px` the Gaussian sigma of the stain's edge.
    """
    left, top, right, bottom = box_px
    density = np.zeros(image.shape[:2], np.float32)
    density[top:bottom, left:right] = 1
    density = cv2.GaussianBlur(density, (0, 0), blur_px)
    transmittance = np.array(STAIN_TRANSMITTANCES[stain_type], np.float32) ** density[..., None]
    return (image * transmittance).round().astype(np.uint8)
