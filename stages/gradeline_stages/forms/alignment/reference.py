"""The reference image of a page, preprocessed for registration: an ink pyramid and its tiles."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gradeline_stages.forms.alignment.initial_estimate import Keypoints
from gradeline_stages.forms.alignment.mark_suppression import MarkSuppressor
from gradeline_stages.forms.alignment.preprocessing import extract_strokes
from gradeline_stages.forms.alignment.transform import (
    PageTransform,
    Scan,
    compute_units_per_px,
    create_corners,
)
from gradeline_stages.kernels.tiles import normalize_tiles

# In template units:
_MAX_PRINT_WIDTH = 14
_BORDER_WIDTH = 16  # masked out, since it may show the scanner's lid or a table

_MIN_DETAIL_DETERMINANT = 0.1  # of a tile's structure tensor
_MIN_TILE_CONTRAST = 2.0  # standard deviation, in gray levels
_MIN_TILE_CONTRAST_FRACTION = 0.12  # of the 98th percentile of all tiles


@dataclass(frozen=True)
class PyramidLevel:
    """A scale at which tiles are matched.

    `scale_factor` is in pixels per template unit; the other lengths are in those pixels.
    """

    scale_factor: float
    tile_size: int
    stride: int
    search_radius: int

    @property
    def view_scale_factor(self) -> float:
        """The scale factor for ink extraction. Below 1/4, thin lines are lost to rounding."""
        return max(self.scale_factor, 1 / 4)


PYRAMID_LEVELS = (
    PyramidLevel(1 / 8, tile_size=24, stride=16, search_radius=8),
    PyramidLevel(1 / 4, tile_size=24, stride=24, search_radius=4),
    PyramidLevel(1 / 2, tile_size=24, stride=24, search_radius=6),
    PyramidLevel(1, tile_size=32, stride=32, search_radius=3),
)


@dataclass(frozen=True)
class Tiles:
    """The N square patches of a reference page that contain print, as parallel arrays."""

    pixels: np.ndarray  # (N, tile_size, tile_size), normalized for `match_tiles`
    corners: np.ndarray  # (N, 2) int: top left corners, in pixels of the level
    centers: np.ndarray  # (N, 2): centroids of the gradient energy, in template units
    relative_contrast: np.ndarray  # (N,): standard deviation over the median of all tiles
    # (N, 2, 2), of trace 1. A straight line constrains only the shift perpendicular to it.
    structure_tensors: np.ndarray

    @cached_property
    def has_detail(self) -> np.ndarray:
        """(N,) bool: whether each tile has edges in more than one direction."""
        return np.linalg.det(self.structure_tensors) > _MIN_DETAIL_DETERMINANT


class ReferencePage:
    """An unfilled page, with its ink and tiles at each pyramid level.

    Parameters
    ----------
    image : (H, W) ndarray of uint8
        The grayscale reference image.
    mark_cells : (N, 4) ndarray, optional
        Left, top, right and bottom of its boxes and bubbles, in pixels of `image`.
    """

    def __init__(self, image: np.ndarray, mark_cells: np.ndarray | None = None) -> None:
        self.scan = Scan(image)
        self.scale = compute_units_per_px(image)
        self.size = (image.shape[1] * self.scale, image.shape[0] * self.scale)
        self.transform = PageTransform.from_reference_image(image)
        self.inks = {
            level: self.extract_scan_ink(self.scan, self.transform, level)
            for level in PYRAMID_LEVELS
        }
        self.tiles = {level: _extract_tiles(ink, level) for level, ink in self.inks.items()}
        # The coarsest level has none: its few tiles that tell rows and rotations apart would be
        # clipped with the marks, and a periodic grid could then match upside down.
        self._suppressors = {
            level: MarkSuppressor(
                ink, mark_cells * self.scale * level.scale_factor, level.search_radius
            )
            for level, ink in self.inks.items()
            if mark_cells is not None and len(mark_cells) and level is not PYRAMID_LEVELS[0]
        }

    @cached_property
    def keypoints(self) -> Keypoints:
        """SIFT features of the whole page, computed on first use."""
        return Keypoints(self.scan, create_corners(*self.scan.gray.shape[::-1]))

    def extract_scan_ink(
        self, scan: Scan, transform: PageTransform, level: PyramidLevel
    ) -> np.ndarray:
        """Return the ink of `scan` at `level`, warped by the homography of `transform`."""
        return self.extract_view_ink(
            transform.warp_page(scan, self.size, level.view_scale_factor), level
        )

    def suppress_marks(self, ink: np.ndarray, level: PyramidLevel) -> np.ndarray:
        """Return `ink`, from `extract_scan_ink` at `level`, as its tiles are to be matched."""
        if (suppressor := self._suppressors.get(level)) is None:
            return ink
        is_coarse = level is PYRAMID_LEVELS[1]
        return suppressor.clip_marks(ink) if is_coarse else suppressor.remove_marks(ink)

    @staticmethod
    def extract_view_ink(view: np.ndarray, level: PyramidLevel) -> np.ndarray:
        """Return the smoothed ink at `level` of a grayscale `view` at its `view_scale_factor`."""
        ink = extract_strokes(view, round(_MAX_PRINT_WIDTH * level.view_scale_factor) + 2)
        border_px = round(_BORDER_WIDTH * level.view_scale_factor)
        ink[:border_px] = ink[:, :border_px] = ink[-border_px:] = ink[:, -border_px:] = 0
        if level.scale_factor < level.view_scale_factor:
            return cv2.pyrDown(cv2.add(ink, ink))
        return cv2.GaussianBlur(ink, (3, 3), 0)


def _extract_tiles(ink: np.ndarray, level: PyramidLevel) -> Tiles:
    tile_size = level.tile_size
    stride = level.stride
    ink = cv2.copyMakeBorder(ink, 0, tile_size, 0, tile_size, cv2.BORDER_CONSTANT)
    windows = sliding_window_view(ink, (tile_size, tile_size))[::stride, ::stride]
    contrast = windows.std(axis=(2, 3))
    # Low-contrast tiles contain only dust, a watermark or the edge of neighboring print.
    rows, columns = np.nonzero(
        contrast
        > max(_MIN_TILE_CONTRAST, _MIN_TILE_CONTRAST_FRACTION * np.percentile(contrast, 98))
    )
    pixels = windows[rows, columns].astype(np.float32)
    gradient_y, gradient_x = np.gradient(pixels, axis=(1, 2))
    gradients = np.stack([gradient_x, gradient_y], axis=1).reshape(len(pixels), 2, tile_size**2)
    tensors = gradients @ gradients.transpose(0, 2, 1)
    energy = np.square(gradient_x) + np.square(gradient_y)
    total_energy = energy.sum(axis=(1, 2))[:, None]
    energy_profiles = np.stack([energy.sum(axis=1), energy.sum(axis=2)], axis=1)
    first_moments = energy_profiles @ (np.arange(tile_size) + 0.5)
    corners = np.column_stack([columns, rows]) * stride
    centers = (corners + first_moments / total_energy) / level.scale_factor
    tile_contrast = contrast[rows, columns]
    relative_contrast = tile_contrast / (np.median(tile_contrast) if len(rows) else 1)
    return Tiles(
        normalize_tiles(pixels),
        corners,
        centers,
        relative_contrast,
        tensors / total_energy[..., None],
    )
