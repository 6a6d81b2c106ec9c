"""Access to a registered scan, or a reference image, in template coordinates."""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import (
    compute_darkness,
    compute_min_background,
    estimate_background,
)
from gradeline_stages.forms.alignment.transform import (
    DETAIL_SCALE_FACTOR,
    PX_PER_MM,
    UNITS_PER_MM,
    PageTransform,
    Scan,
    Window,
    compute_units_per_px,
    sample_bilinear,
)

_BACKGROUND_SCALE_FACTOR = 1 / 4
_MAX_FILL_WIDTH_MM = 14
_MAX_STROKE_WIDTH_MM = 3

_MIN_BACKGROUND_FRACTION = 0.55  # of the illumination; a darker area is ink


class PageView:
    """A `scan`, its `transform` and its background; the page's `size` is in template units."""

    def __init__(self, scan: Scan, transform: PageTransform, size: tuple[float, float]) -> None:
        self.scan = scan
        self.transform = transform
        self.size = size
        # At this low resolution, the background is free of noise and of sharpening halos.
        coarse_view = transform.warp_page(scan, size, _BACKGROUND_SCALE_FACTOR)
        background = estimate_background(
            coarse_view, round(_MAX_FILL_WIDTH_MM * UNITS_PER_MM * _BACKGROUND_SCALE_FACTOR)
        )
        self._background = cv2.max(background, compute_min_background(coarse_view))

    @classmethod
    def from_reference_image(cls, image: np.ndarray) -> PageView:
        """Return the view of a grayscale reference `image` itself."""
        scale = compute_units_per_px(image)
        size = (image.shape[1] * scale, image.shape[0] * scale)
        return cls(Scan(image), PageTransform.from_reference_image(image), size)

    def sample_background(self, points: np.ndarray) -> np.ndarray:
        """Return the background's gray level at (rows, columns, 2) mesh-displaced `points`."""
        return sample_bilinear(self._background, points, _BACKGROUND_SCALE_FACTOR)

    def contains_cells(self, cells: np.ndarray) -> np.ndarray:
        """Return whether each of the (N, 4) `cells`, in template units, lies within the scan."""
        corners = self.transform.map_to_scan(cells[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
        tolerance_px = UNITS_PER_MM * self.transform.px_per_unit / 2
        limits = np.array(self.scan.gray.shape[::-1]) + tolerance_px
        return ((corners > -tolerance_px) & (corners < limits)).all(axis=(1, 2))

    def extract_ink(self, window: Window) -> np.ndarray:
        """Return the uint8 darkness of `window` at `DETAIL_SCALE_FACTOR`.

        Shadows and tints are removed.
        """
        gray = self.transform.warp_window(self.scan, window, DETAIL_SCALE_FACTOR)
        xs, ys = np.linspace(window[0], window[2], 16), np.linspace(window[1], window[3], 8)
        points = self.transform.apply_mesh(np.stack(np.meshgrid(xs, ys), axis=-1))
        illumination = cv2.resize(self.sample_background(points), gray.shape[::-1])
        local_background = estimate_background(
            cv2.blur(gray, (5, 5)), round(_MAX_STROKE_WIDTH_MM * PX_PER_MM)
        )
        # Anything much darker than the page's illumination is ink, regardless of its width.
        return compute_darkness(
            gray,
            cv2.max(
                local_background, cv2.convertScaleAbs(illumination, alpha=_MIN_BACKGROUND_FRACTION)
            ),
        )
