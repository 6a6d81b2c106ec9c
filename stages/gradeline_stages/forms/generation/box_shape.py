"""A box or a bubble on a reference page, and the neighbor relations of such shapes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gradeline_stages.forms.alignment.transform import PX_PER_MM

MAX_MARK_SIDE_PX = 9 * PX_PER_MM

_MAX_SIZE_RATIO = 1.25  # between similar shapes
_MIN_SIZE_RATIO = 0.8
_MAX_MISALIGNMENT = 0.4  # of shapes in one row or column, in shape sizes


@dataclass(frozen=True)
class Shape:
    """The bounding box of an outline's interior, in pixels of the reference image."""

    left: float
    top: float
    right: float
    bottom: float
    is_round: bool = False

    @classmethod
    def from_center(cls, x: float, y: float, width: float, height: float, is_round: bool) -> Shape:
        """Create a shape of `width` by `height` pixels, centered on (`x`, `y`)."""
        return cls(x - width / 2, y - height / 2, x + width / 2, y + height / 2, is_round)

    @classmethod
    def enclose(cls, shapes: Iterable[Shape]) -> Shape:
        """Create the bounding box of `shapes`."""
        lefts, tops, rights, bottoms = zip(*(shape.edges for shape in shapes), strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    @property
    def edges(self) -> tuple[float, float, float, float]:
        return self.left, self.top, self.right, self.bottom

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def center_x(self) -> float:
        return (self.left + self.right) / 2

    @property
    def center_y(self) -> float:
        return (self.top + self.bottom) / 2

    @property
    def is_small(self) -> bool:
        """Whether it may be a check box or a bubble."""
        return self.is_round or max(self.width, self.height) <= MAX_MARK_SIDE_PX

    def contains_center(self, other: Shape) -> bool:
        """Return whether the center of `other` is inside this shape."""
        return self.left < other.center_x < self.right and self.top < other.center_y < self.bottom

    def has_similar_size(self, other: Shape) -> bool:
        """Return whether `other` has about the same width and height."""
        ratios = (self.width / other.width, self.height / other.height)
        return all(_MIN_SIZE_RATIO < ratio < _MAX_SIZE_RATIO for ratio in ratios)

    def extract_patch(self, image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Return the patch of `image` of `size` (width, height) about this shape's center."""
        return cv2.getRectSubPix(image, size, (self.center_x - 0.5, self.center_y - 0.5))

    def crop(self, image: np.ndarray, inset: float = 0) -> np.ndarray:
        """Return a view of this shape's area in `image`, less `inset` pixels on each side."""
        left, top = (max(0, round(edge + inset)) for edge in (self.left, self.top))
        return image[top : round(self.bottom - inset), left : round(self.right - inset)]


def find_neighbors(
    shapes: Sequence[Shape], is_vertical: bool, max_step_px: float
) -> list[tuple[Shape, Shape]]:
    """Pair each shape with the nearest aligned one to its right, or below it, if of similar size.

    `max_step_px` is the maximum distance between their centers.
    """
    edges = np.reshape([shape.edges for shape in shapes], (-1, 4))
    centers, sizes = (edges[:, :2] + edges[:, 2:]) / 2, edges[:, 2:] - edges[:, :2]
    along, across = (1, 0) if is_vertical else (0, 1)
    pairs = []
    for shape, center, size in zip(shapes, centers, sizes, strict=True):
        steps = centers[:, along] - center[along]
        is_aligned = np.abs(centers[:, across] - center[across]) < _MAX_MISALIGNMENT * size.min()
        steps[~is_aligned | (steps < size[along] / 2)] = np.inf
        if steps.min() <= max_step_px and shape.has_similar_size(shapes[steps.argmin()]):
            pairs.append((shape, shapes[steps.argmin()]))
    return pairs


def group_linked[Item](
    items: Iterable[Item], links: Iterable[tuple[Item, Item]]
) -> list[list[Item]]:
    """Return the connected components of `items` under `links`, each in the order of `items`."""
    components = DisjointSet(items)
    for first, second in links:
        components.merge(first, second)
    groups: dict[Item, list[Item]] = {}
    for item in components:
        groups.setdefault(components[item], []).append(item)
    return list(groups.values())


def group_chains(
    shapes: Iterable[Shape],
    is_vertical: bool,
    max_step_px: float,
    is_linked: Callable[[Shape, Shape], bool],
) -> list[list[Shape]]:
    """Return the rows or columns that neighboring `shapes` form where `is_linked` holds."""
    ordered = sorted(shapes, key=lambda shape: shape.center_y if is_vertical else shape.center_x)
    pairs = find_neighbors(ordered, is_vertical, max_step_px)
    return group_linked(ordered, (pair for pair in pairs if is_linked(*pair)))


def group_by_size(shapes: Iterable[Shape]) -> list[list[Shape]]:
    """Return `shapes` in groups whose members are similar in size to the group's first."""
    groups: list[list[Shape]] = []
    for shape in shapes:
        if group := next((group for group in groups if group[0].has_similar_size(shape)), None):
            group.append(shape)
        else:
            groups.append([shape])
    return groups


def compute_median_size(shapes: Iterable[Shape]) -> tuple[float, float]:
    """Return the median width and height of `shapes`."""
    width, height = np.median([(shape.width, shape.height) for shape in shapes], axis=0)
    return float(width), float(height)
