"""Connected components of a field's ink."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from gradeline_stages.characters.normalization import estimate_slant

MAX_PAPER_DARKNESS = 28  # darkness runs from 0 (white) to 255 (black)
MIN_PEN_DARKNESS = 50  # a component whose maximum darkness is lower is discarded as a stain
STROKE_EDGE_FRACTION = 0.27  # binarization threshold, as a fraction of the pen's darkness
LINE_REMNANT_DISTANCE_MM = 0.45  # maximum distance from a cell's edge of a printed line's remnant

_MAX_STRAIGHT_ASPECT_RATIO = 0.2  # deslanted width, less the pen's width, over height
_MAX_GAP_SAMPLES = 300  # pixels of each component that `compute_gap` compares


def soft_threshold(value: float, threshold: float, softness: float) -> float:
    """Return a logistic approximation of `value > threshold`, from 0 to 1.

    `softness` is the scale of the logistic function, in the units of `value`.
    """
    return 0.5 + 0.5 * math.tanh((value - threshold) / softness / 2)


@dataclass(frozen=True, eq=False)
class ConnectedComponent:
    """A set of ink pixels: a connected component, a part of one, or a union of several.

    `x`, `y` and `darkness` are parallel (N,) arrays.
    """

    x: np.ndarray
    y: np.ndarray
    darkness: np.ndarray

    @classmethod
    def merge(cls, components: Sequence[ConnectedComponent]) -> ConnectedComponent:
        """Return the union of one or more components."""
        if len(components) == 1:
            return components[0]
        return cls(
            *map(np.concatenate, zip(*((c.x, c.y, c.darkness) for c in components), strict=True))
        )

    def select_pixels(self, mask: np.ndarray) -> ConnectedComponent:
        """Return the pixels that the (N,) boolean `mask` selects."""
        return ConnectedComponent(self.x[mask], self.y[mask], self.darkness[mask])

    @cached_property
    def box(self) -> tuple[int, int, int, int]:
        """Bounding box (left, top, right, bottom) in pixels; right and bottom are exclusive."""
        return int(self.x.min()), int(self.y.min()), int(self.x.max()) + 1, int(self.y.max()) + 1

    @property
    def width(self) -> int:
        return self.box[2] - self.box[0]

    @property
    def height(self) -> int:
        return self.box[3] - self.box[1]

    @property
    def extent(self) -> int:
        """The longer side of the bounding box, in pixels."""
        return max(self.width, self.height)

    @property
    def center(self) -> tuple[float, float]:
        """The (x, y) center of the bounding box, in pixels."""
        return (self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2

    @cached_property
    def mass(self) -> float:
        """The sum of the pixels' darkness."""
        return float(self.darkness.sum())

    @cached_property
    def image(self) -> np.ndarray:
        """The uint8 darkness within the bounding box, padded by one pixel."""
        image = np.zeros((self.height + 2, self.width + 2), np.uint8)
        image[self.y - self.box[1] + 1, self.x - self.box[0] + 1] = self.darkness
        return image

    @cached_property
    def slant(self) -> float:
        """The slant, in pixels to the right per pixel up."""
        return estimate_slant(self.image)

    def get_deslanted_span(self, slant: float) -> tuple[float, float]:
        """Return the left and right x coordinates after a shear that removes `slant`."""
        deslanted_x = self.x + slant * self.y
        return float(deslanted_x.min()), float(deslanted_x.max()) + 1

    def compute_straightness(self, pen_width: float) -> float:
        """Return a score from 0 to 1 that is 1 for a single straight downstroke."""
        left, right = self.get_deslanted_span(self.slant)
        return soft_threshold(
            _MAX_STRAIGHT_ASPECT_RATIO, (right - left - pen_width) / self.height, 0.02
        )

    def compute_gap(self, other: ConnectedComponent, max_gap: float) -> float:
        """Return the distance to `other` in pixels, clipped to `max_gap`."""
        (left, top, right, bottom) = self.box
        other_box = other.box
        if (
            max(
                other_box[0] - right, left - other_box[2], other_box[1] - bottom, top - other_box[3]
            )
            >= max_gap
        ):
            return max_gap
        # Subsampling bounds the cost for components of any size.
        sample, other_sample = (
            slice(None, None, len(component.x) // _MAX_GAP_SAMPLES + 1)
            for component in (self, other)
        )
        dx = self.x[sample, None] - other.x[other_sample]
        dy = self.y[sample, None] - other.y[other_sample]
        squared_distances = dx**2 + dy**2
        return min(float(np.sqrt(squared_distances.min())) - 1, max_gap)

    def compute_cell_masks(self, cells: np.ndarray) -> np.ndarray:
        """Test which pixels lie in which cells.

        Parameters
        ----------
        cells : (M, 4) ndarray
            Left, top, right and bottom, in pixels.

        Returns
        -------
        masks : (M, N) ndarray of bool
        """
        left, top, right, bottom = cells.T[:, :, None] - 0.5
        return (self.x >= left) & (self.x < right) & (self.y >= top) & (self.y < bottom)


def find_components(ink: np.ndarray, bounds: np.ndarray) -> list[ConnectedComponent]:
    """Binarize `ink` and return its connected components.

    Parameters
    ----------
    ink : (H, W) ndarray of uint8
        Darkness; 0 is paper.
    bounds : (4,) ndarray
        Left, top, right and bottom of the field, in pixels. The maximum darkness within them sets
        the threshold.

    Returns
    -------
    components : list of ConnectedComponent
        From the whole image, including the margin outside `bounds`.
    """
    left, top, right, bottom = np.round(bounds).astype(int).clip(0)
    pen_darkness = int(ink[top:bottom, left:right].max(initial=0))
    if pen_darkness < MIN_PEN_DARKNESS:
        return []
    is_ink = ink > max(MAX_PAPER_DARKNESS, STROKE_EDGE_FRACTION * pen_darkness)
    labels = cv2.connectedComponents(is_ink.view(np.uint8))[1]
    y, x = np.nonzero(is_ink)
    order = np.argsort(labels[y, x], kind="stable")
    x, y = x[order], y[order]
    starts = np.flatnonzero(np.diff(labels[y, x])) + 1
    parts = zip(*(np.split(values, starts) for values in (x, y, ink[y, x])), strict=True)
    return [ConnectedComponent(*part) for part in parts if part[2].max() >= MIN_PEN_DARKNESS]


def estimate_height(components: list[ConnectedComponent]) -> float:
    """Return the typical character height in pixels: the mass-weighted median of `components`."""
    by_height = sorted(components, key=lambda component: component.height)
    cumulative_masses = np.cumsum([component.mass for component in by_height])
    return by_height[np.searchsorted(cumulative_masses, cumulative_masses[-1] / 2)].height


def is_line_remnant(component: ConnectedComponent, cells: np.ndarray, px_per_mm: float) -> bool:
    """Return whether `component` lies entirely along an edge of one of the (M, 4) `cells`."""
    max_distance = LINE_REMNANT_DISTANCE_MM * px_per_mm + 0.5
    (left, top, right, bottom) = component.box
    return any(
        length > 2 * (end - start)
        and ((start > edges - max_distance) & (end < edges + max_distance)).any()
        for start, end, length, edges in (
            (left, right, component.height, cells[:, ::2]),
            (top, bottom, component.width, cells[:, 1::2]),
        )
    )


def merge_nearby_components(
    components: list[ConnectedComponent], max_gap_px: float
) -> list[ConnectedComponent]:
    """Merge components that are at most `max_gap_px` apart (single linkage, by dilation)."""
    union = ConnectedComponent.merge(components)
    kernel_size = round(max_gap_px) + 1
    dilated = cv2.dilate(union.image, np.ones((kernel_size, kernel_size), np.uint8))
    labels = cv2.connectedComponents(dilated)[1][1:, 1:]
    groups = defaultdict(list)
    for component in components:
        groups[labels[component.y[0] - union.box[1], component.x[0] - union.box[0]]].append(
            component
        )
    return [ConnectedComponent.merge(group) for group in groups.values()]
