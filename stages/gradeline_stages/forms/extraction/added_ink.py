"""The ink that a scan has and its reference page lacks, across the whole page.

Images cover the page at one pixel per template unit.
"""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import (
    compute_darkness,
    create_square_kernel,
    estimate_background,
)
from gradeline_stages.forms.extraction.registered_page import PageView

_MAX_STROKE_WIDTH = 9
_REGISTRATION_TOLERANCE = 2
_PRINT_GAIN = 2.5  # bounds the darkness of print in a scan, relative to the reference
_MIN_INK_DARKNESS = 14
_NOISE_PERCENTILE = 80
_NOISE_FACTOR = 2.5  # of the darkness at `_NOISE_PERCENTILE`, from which a pixel is ink
_MAX_SOLID_PRINT_RATIO = 0.5  # of the paper's gray level
_TEXTURE_BLOCK_SIZE = 48
_TEXTURE_FACTOR = 2
_MAX_TEXTURE_DARKNESS = 60


class AddedInkExtractor:
    """Subtract the print of `reference_view` from registered scans."""

    def __init__(self, reference_view: PageView) -> None:
        darkness = _extract_darkness(reference_view)
        darkness = cv2.subtract(darkness, _estimate_noise(darkness))
        kernel = create_square_kernel(2 * _REGISTRATION_TOLERANCE + 1)
        dilated = cv2.dilate(darkness, kernel)
        self.print_envelope = cv2.convertScaleAbs(dilated, alpha=_PRINT_GAIN)
        gray = _warp_page(reference_view)
        is_solid = gray < _MAX_SOLID_PRINT_RATIO * np.median(gray[::8, ::8])
        self.print_envelope[cv2.dilate(is_solid.view(np.uint8), kernel) > 0] = 255

    def extract_masks(self, page: PageView) -> tuple[np.ndarray, np.ndarray]:
        """Return uint8 masks of the added ink of `page`, however pale, and of all its ink."""
        darkness = _extract_darkness(page)
        threshold = max(_MIN_INK_DARKNESS, _NOISE_FACTOR * _estimate_noise(darkness))
        added = cv2.subtract(darkness, self.print_envelope)
        texture_threshold = min(_TEXTURE_FACTOR * _estimate_texture(added), _MAX_TEXTURE_DARKNESS)
        return (added > max(threshold, texture_threshold)).view(np.uint8), (
            darkness > threshold
        ).view(np.uint8)


def _warp_page(page: PageView) -> np.ndarray:
    return page.transform.warp_window(page.scan, (0, 0, *page.size), 1)


def _estimate_texture(added: np.ndarray) -> float:
    """Return the peak darkness of what was added to most of the page, such as a watermark."""
    peaks = cv2.dilate(added, create_square_kernel(8))[4::8, 4::8]
    step = _TEXTURE_BLOCK_SIZE // 8
    return float(np.median(cv2.dilate(peaks, create_square_kernel(step))[::step, ::step]))


def _extract_darkness(page: PageView) -> np.ndarray:
    gray = _warp_page(page)
    # The blurred estimate is free of noise and halos; the other keeps the edge of a shadow sharp.
    background = cv2.min(
        estimate_background(cv2.blur(gray, (3, 3)), _MAX_STROKE_WIDTH),
        estimate_background(gray, _MAX_STROKE_WIDTH),
    )
    return compute_darkness(gray, background)


def _estimate_noise(darkness: np.ndarray) -> float:
    """Return the darkness of paper grain, from the quietest parts of the page."""
    sample = darkness[::3, ::3]
    rows, columns = (side // 8 for side in sample.shape)
    blocks = sample[: rows * 8, : columns * 8].reshape(rows, 8, columns, 8)[::2, :, ::2]
    pixels = np.sort(blocks.swapaxes(1, 2).reshape(-1, 64), axis=1)
    return float(np.median(pixels[:, 64 * _NOISE_PERCENTILE // 100]))
