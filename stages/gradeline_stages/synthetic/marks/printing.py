"""Random designs of boxes, bubbles and slots, and their print. Images are uint8 darkness."""

from dataclasses import dataclass, replace
from functools import cache
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Self

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_SUPERSAMPLING = 2
_GLYPH_PX = 48


@dataclass(frozen=True)
class CellDesign:
    """How the options of a form are printed. Lengths without a unit are fractions of `size_px`."""

    size_px: np.ndarray  # width and height of the outline
    pitch_px: np.ndarray
    is_round: bool
    line_width: float
    darkness: float  # from 0 to 1
    labels: tuple[str, ...]  # one for each option; empty strings if there are none
    label_size: np.ndarray
    label_offset: np.ndarray
    label_weight: int
    label_darkness: float  # relative to the outline's
    font_index: int

    @classmethod
    def generate(cls, rng: np.random.Generator, side_px: float, option_count: int) -> Self:
        """Return a random design, in which a square cell is `side_px` wide."""
        aspect_ratio = rng.choice([1, rng.uniform(1.1, 1.7), rng.uniform(2, 4)], p=[0.7, 0.2, 0.1])
        size_px = side_px * aspect_ratio ** np.array([0.5, -0.5])
        is_round = bool(rng.random() < 0.6)
        alphabet = rng.choice([ascii_uppercase] * 3 + [digits, ascii_lowercase])
        has_labels = rng.random() < (0.8 if is_round else 0.3)
        labels = rng.choice([*alphabet], option_count, replace=False).tolist()
        is_table = not is_round and rng.random() < 0.1
        gaps_px = side_px * rng.uniform(0.15, rng.choice([0.6, 1.3]), 2) * (not is_table)
        return cls(
            size_px,
            size_px + gaps_px,
            is_round,
            line_width=rng.uniform(0.025, rng.choice([0.07, 0.13])) / aspect_ratio**0.3,
            darkness=min(1, rng.uniform(0.25, 1.5)),
            labels=tuple(labels if has_labels else [""] * option_count),
            label_size=rng.uniform(0.38, 0.68) * np.array([rng.uniform(0.85, 1.15), 1]),
            label_offset=rng.normal(0, 0.025, 2),
            label_weight=int(rng.choice([0, 0, 1, 2])),
            label_darkness=min(1, rng.uniform(0.4, 2)),
            font_index=int(rng.integers(2)),
        )

    def create_reprint(self, rng: np.random.Generator) -> Self:
        """Return this design with labels of another position, size, weight and perhaps font."""
        return replace(
            self,
            line_width=self.line_width * rng.uniform(0.7, 1.5),
            label_size=self.label_size * rng.uniform(0.88, 1.15),
            label_offset=self.label_offset + rng.uniform(-0.1, 0.1, 2),
            label_weight=max(0, self.label_weight + int(rng.integers(-1, 3))),
            font_index=int(rng.integers(2)),
        )

    def draw_cells(self, shape: tuple[int, int], centers: np.ndarray) -> np.ndarray:
        """Return an image of `shape` with cells at (questions, options, 2) `centers`, in pixels."""
        image = np.zeros(shape, np.uint8)
        for label, option_centers in zip(self.labels, centers.swapaxes(0, 1), strict=True):
            tile = self._draw_tile(label)
            for center in option_centers:
                paste_patch(image, tile, center)
        return image

    def _draw_tile(self, label: str) -> np.ndarray:
        size = _SUPERSAMPLING * self.size_px
        half_shape = _SUPERSAMPLING * np.ceil(0.7 * self.size_px).astype(int)
        tile = np.zeros(2 * half_shape[::-1], np.uint8)
        level = round(255 * self.darkness)
        line_px = max(1, round(self.line_width * np.sqrt(size.prod())))
        radii = np.rint((size - line_px) / 2).astype(int)
        if self.is_round:
            cv2.ellipse(tile, half_shape.tolist(), radii.tolist(), 0, 0, 360, level, line_px)
        else:
            cv2.rectangle(tile, half_shape - radii, half_shape + radii, level, line_px)
        if label:
            glyph = _draw_glyph(label, self.font_index, self.label_weight)
            scales = self.label_size * size.min() / (0.72 * _GLYPH_PX)
            glyph = cv2.resize(glyph, None, fx=scales[0], fy=scales[1])
            glyph = cv2.convertScaleAbs(glyph, alpha=self.darkness * self.label_darkness)
            paste_patch(tile, glyph, half_shape + self.label_offset * size.min())
        return cv2.resize(tile, 2 * half_shape // _SUPERSAMPLING, interpolation=cv2.INTER_AREA)


def paste_patch(image: np.ndarray, patch: np.ndarray, center: np.ndarray) -> None:
    """Combine `patch` with `image` by their maximum, in place, at `center` (x, y)."""
    left, top = round(center[0] - patch.shape[1] / 2), round(center[1] - patch.shape[0] / 2)
    patch = patch[max(0, -top) :, max(0, -left) :]
    region = image[max(0, top) :, max(0, left) :][: len(patch), : patch.shape[1]]
    np.maximum(region, patch[: len(region), : region.shape[1]], out=region)


def draw_surroundings(
    image: np.ndarray, design: CellDesign, centers: np.ndarray, rng: np.random.Generator
) -> None:
    """Print row numbers, rules and arrows beside the cells at `centers` (..., 2), in place."""
    level = round(255 * design.darkness)
    side_px = design.size_px.min()
    for row, center in enumerate(centers[:, 0], 1):
        right = center - design.size_px * (0.5, -0.25) - (side_px * 1.3, 0)
        cv2.putText(image, f"{row:2}.", right.astype(int), 0, side_px / 50, level, 1, cv2.LINE_AA)
    for center in rng.choice(centers.reshape(-1, 2), rng.choice([0, 3, 6])):
        direction = np.eye(2)[rng.integers(2)] * rng.choice([-1, 1])
        start = center + direction * design.size_px * rng.uniform(0.52, 0.8)
        across = np.abs(direction[::-1])
        gap_px = (design.pitch_px - design.size_px) @ np.abs(direction)
        if rng.random() < 0.3 and gap_px > 0.7 * side_px:
            half_width = across * design.size_px / 2
            corners = [start - half_width, start + half_width, start + direction * side_px / 2]
            cv2.fillConvexPoly(image, np.array(corners, np.int32), level, cv2.LINE_AA)
        elif gap_px > 0.3 * side_px:
            ends = start + np.outer([-1, 1], across * design.pitch_px * rng.uniform(0.4, 3))
            cv2.line(image, *ends.astype(int), level, int(rng.integers(1, 4)), cv2.LINE_AA)


@cache
def _draw_glyph(character: str, font_index: int, weight: int) -> np.ndarray:
    """Return `character` in one of the fonts of Pillow and OpenCV, cropped to its ink."""
    image = Image.new("L", (2 * _GLYPH_PX,) * 2)
    if font_index:
        ImageDraw.Draw(image).text((16, 16), character, 255, ImageFont.load_default(_GLYPH_PX))
    glyph = np.array(image)
    if not font_index:
        cv2.putText(glyph, character, (16, 64), cv2.FONT_HERSHEY_COMPLEX, 1.7, 255, 1, cv2.LINE_AA)
    glyph = cv2.dilate(glyph, np.ones((weight + 1,) * 2, np.uint8))
    x, y, width, height = cv2.boundingRect(glyph)
    return glyph[y : y + height, x : x + width]
