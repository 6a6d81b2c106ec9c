"""Metrics of a line of text: height, slant, spacing and pen."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np

from gradeline_stages.characters.segmentation.components import ConnectedComponent, estimate_height

CANDIDATE_SLANTS = np.linspace(-0.4, 0.9, 14)
SHARPNESS_EXPONENT = 20  # higher values weight the sharpest projections more
DEFAULT_SPACING = 0.15
_MAX_SPURIOUS_SLANT = 0.3  # of upright print that has diagonal strokes, as a 7 has
MIN_FULL_HEIGHT = 0.75  # in line heights; a shorter component is punctuation or a fragment

_MIN_CHARACTER_HEIGHT_FRACTION = 0.6  # of the mass-weighted median height
_PEN_DARKNESS_QUANTILE = 0.8
_MAX_PRINTED_SLANT = 0.05


@dataclass(frozen=True)
class LineMetrics:
    """Metrics of the text in one field.

    `height` and `pen_width` are in pixels, `slant` in pixels to the right per pixel up, and
    `pen_darkness` from 0 to 255.
    """

    characters: list[ConnectedComponent]  # the components of roughly full height
    height: float
    slant: float
    pen_width: float
    pen_darkness: float

    @classmethod
    def from_components(cls, components: list[ConnectedComponent]) -> LineMetrics:
        """Estimate the metrics from a non-empty list of components."""
        median_height = estimate_height(components)
        characters = [
            component
            for component in components
            if component.height >= _MIN_CHARACTER_HEIGHT_FRACTION * median_height
        ]
        ink = ConnectedComponent.merge(characters)
        darkness = float(np.quantile(ink.darkness, _PEN_DARKNESS_QUANTILE))
        # A stroke's area is its width times half its perimeter.
        perimeter = sum(
            cv2.arcLength(contour, closed=True)
            for component in characters
            for contour in cv2.findContours(component.image, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[
                0
            ]
        )
        pen_width = 2 * ink.mass / darkness / max(perimeter, 1)
        # Exclude straight strokes: a slash is taller and more slanted than the text.
        curved = [
            component for component in characters if component.compute_straightness(pen_width) < 0.5
        ] or characters
        height = float(np.median([component.height for component in curved]))
        return cls(
            characters,
            height,
            _estimate_slant(ConnectedComponent.merge(curved), height),
            pen_width,
            darkness,
        )

    @cached_property
    def spans(self) -> dict[ConnectedComponent, tuple[float, float]]:
        """The deslanted left and right x coordinates of each character, in pixels."""
        return {
            component: component.get_deslanted_span(self.slant) for component in self.characters
        }

    @cached_property
    def center_range(self) -> tuple[float, float]:
        """The x coordinates of the centers of the first and last characters."""
        centers = [component.center[0] for component in self.characters]
        return min(centers), max(centers)

    @cached_property
    def spacing(self) -> float:
        """The lower median of the gaps between characters, in line heights."""
        gaps = [(b[0] - a[1]) / self.height for a, b in pairwise(sorted(self.spans.values()))]
        return (
            max(float(np.quantile(gaps, 0.5, method="lower")), 0)
            if len(gaps) > 1
            else DEFAULT_SPACING
        )

    @cached_property
    def is_printed(self) -> bool:
        """Whether the characters are upright and aligned to one pixel, as in machine print."""
        tops_and_bottoms = np.array(sorted(component.box for component in self.characters))[:, 1::2]
        steps = np.abs(np.diff(tops_and_bottoms, axis=0)).max(1, initial=0)
        if len(steps) < 2:
            return False
        if steps.max() <= 1:
            return abs(self.slant) < _MAX_SPURIOUS_SLANT
        return np.quantile(steps, 0.3) <= 1 and abs(self.slant) < _MAX_PRINTED_SLANT

    def is_broken(self, components: list[ConnectedComponent]) -> bool:
        """Return whether most of `components` are fragments, as from a dry pen or a faint scan."""
        short_count = sum(
            component.height < MIN_FULL_HEIGHT * self.height for component in components
        )
        return short_count > max(len(components) / 2, 3)

    @property
    def is_single_line(self) -> bool:
        """Whether each character overlaps its neighbor vertically."""
        boxes = sorted(component.box for component in self.characters)
        return all(a[1] < b[3] and b[1] < a[3] for a, b in pairwise(boxes))

    def get_relative_y(self, component: ConnectedComponent, row: float) -> float:
        """Return `row` relative to the neighbors of `component`: 0 at top, 1 at baseline."""
        others = [other for other in self.characters if other is not component] or [component]
        neighbors = sorted(others, key=lambda other: math.dist(other.center, component.center))[:2]
        top, bottom = np.mean([other.box[1::2] for other in neighbors], 0)
        return float((row - top) / (bottom - top))


def _estimate_slant(ink: ConnectedComponent, height: float) -> float:
    """Estimate the slant as the shear that gives the sharpest vertical projection profile."""
    sheared_x = (ink.x + CANDIDATE_SLANTS[:, None] * ink.y) / max(height / 20, 1)
    columns = (sheared_x - sheared_x.min()).astype(int)
    sharpness = [
        np.square(np.bincount(column_indices, ink.darkness)).sum() for column_indices in columns
    ]
    return float(
        np.average(CANDIDATE_SLANTS, weights=(sharpness / np.max(sharpness)) ** SHARPNESS_EXPONENT)
    )
