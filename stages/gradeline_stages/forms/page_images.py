"""Images of whole pages, for review: a scan as it is stored, and its upright view."""

import cv2
import numpy as np

from gradeline_stages.core.fields import SCAN_NAME_PREFIX, PageLocation
from gradeline_stages.core.image_metadata import ImageMetadata, embed_metadata
from gradeline_stages.forms.alignment.transform import (
    PageTransform,
    apply_homography,
    compute_units_per_px,
    create_corners,
)

DEFAULT_SIDE_PX = 2000  # about 170 dpi on A4
JPEG_QUALITY = 70


def get_scan_name(template_page: int) -> str:
    """Return the name of a scan among a form's field crops. An unmatched scan is page 0."""
    return f"{SCAN_NAME_PREFIX}{template_page}"


def locate_page(transform: PageTransform, reference: np.ndarray, scan: np.ndarray) -> PageLocation:
    """Return where `transform` puts the (H, W) `reference` image in the (H, W) `scan`."""
    height, width = reference.shape
    corners = create_corners(width, height).astype(float) * compute_units_per_px(reference)
    fractions = apply_homography(transform.homography, corners) / scan.shape[1::-1]
    return PageLocation((width, height), [(x, y) for x, y in fractions.round(4).tolist()])


def rectify_page(scan: np.ndarray, location: PageLocation) -> np.ndarray:
    """Warp the page at `location` in `scan`, of any resolution, onto its reference image."""
    scan = limit_size(scan, round(1.5 * max(location.size_px)))  # the warp has no antialiasing
    corners = np.multiply(location.corners, scan.shape[1::-1]).astype(np.float32)
    homography = cv2.getPerspectiveTransform(corners, create_corners(*location.size_px))
    return cv2.warpPerspective(scan, homography, location.size_px, borderValue=255)


def limit_size(image: np.ndarray, side_px: int) -> np.ndarray:
    """Return `image`, reduced if its long side is over `side_px`."""
    if (scale := side_px / max(image.shape[:2])) >= 1:
        return image
    size = [max(round(scale * side), 1) for side in image.shape[1::-1]]
    interpolation = cv2.INTER_LINEAR if scale >= 0.5 else cv2.INTER_AREA  # the first is faster
    return cv2.resize(image, size, interpolation=interpolation)


def encode_scan(image: np.ndarray, is_preview: bool = False) -> bytes:
    """Return `image` as a JPEG, with `is_preview` in its metadata."""
    jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
    return embed_metadata(jpeg.tobytes(), ImageMetadata(is_preview=is_preview))
