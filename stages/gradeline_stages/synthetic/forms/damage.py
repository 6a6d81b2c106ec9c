"""What printers, scanners and handling do to a page, an (H, W) uint8 grayscale image."""

from functools import cache

import cv2
import numpy as np
from PIL import Image

_NOISE_TILE_PX = 1024


def add_streak(
    page: np.ndarray, start: tuple[int, int], end: tuple[int, int], gray_level: int, width_px: int
) -> np.ndarray:
    """Return `page` with a scanner's streak or a fold from `start` to `end`, (x, y) in pixels."""
    line = cv2.line(np.full_like(page, 255), start, end, gray_level, width_px, cv2.LINE_AA)
    return np.minimum(page, line)


def add_show_through(page: np.ndarray, back: np.ndarray, opacity: float) -> np.ndarray:
    """Return `page` with the mirror image of its `back` side at `opacity`, from 0 to 1."""
    darkness = cv2.GaussianBlur(~back[:, ::-1], (0, 0), 1)
    return cv2.multiply(page, ~cv2.convertScaleAbs(darkness, alpha=opacity), scale=1 / 255)


def apply_dithering(page: np.ndarray) -> np.ndarray:
    """Return `page` in black and white, by Floyd-Steinberg error diffusion, as a fax is."""
    return np.array(Image.fromarray(page).convert("1").convert("L"))


def generate_noise(shape: tuple[int, ...], rng: np.random.Generator, grain_px: int) -> np.ndarray:
    """Return read-only float32 noise of `shape` and unit variance, smooth over `grain_px`."""
    tile = _create_noise_tile(grain_px)
    if max(shape) >= _NOISE_TILE_PX:
        tile = np.tile(tile, np.array(shape) // _NOISE_TILE_PX + 1)
    top, left = rng.integers(np.array(tile.shape) - shape)
    return tile[top : top + shape[0], left : left + shape[1]]


@cache
def _create_noise_tile(grain_px: int) -> np.ndarray:
    tile = np.random.default_rng(grain_px).standard_normal((_NOISE_TILE_PX,) * 2, np.float32)
    tile = cv2.GaussianBlur(tile, (0, 0), grain_px / 2)
    return (tile - tile.mean()) / tile.std()


def add_noise(page: np.ndarray, rng: np.random.Generator, std: float, grain_px: int) -> np.ndarray:
    """Return `page` with Gaussian noise of `std` gray levels, smooth over `grain_px`."""
    return cv2.addWeighted(page, 1, generate_noise(page.shape, rng, grain_px), std, 0, dtype=0)


def add_fold(page: np.ndarray, rng: np.random.Generator, width_px: int) -> np.ndarray:
    """Return `page` with a crease across it: a dark line, with a shadow on one side."""
    height, width = page.shape
    y = rng.uniform(0.15, 0.85) * height
    ends = np.array([[0, y], [width, y + rng.normal(0, 0.02) * width]], int)
    shading = np.full_like(page, 255)
    darkness = rng.uniform(10, 50)
    for offset in range(8 * width_px):
        level = 255 - darkness * (1 - offset / (8 * width_px)) ** 2
        cv2.line(shading, *(ends + np.array([0, offset])), level, 1)
    shading = add_streak(shading, ends[0], ends[1], int(rng.integers(90, 220)), width_px)
    return cv2.multiply(page, shading, scale=1 / 255)


def add_shadow(page: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `page` with a shadow over one side, as of the phone that takes its photo."""
    size = np.array(page.shape[::-1]) // 4
    light = np.full(size[::-1], 255, np.uint8)
    corners = np.array([[0, 0], [rng.random(), 0], [rng.random(), 1], [0, 1]]) * size
    cv2.fillConvexPoly(light, corners.astype(np.int32), int(rng.integers(130, 230)), cv2.LINE_AA)
    light = cv2.resize(cv2.blur(light, (int(rng.integers(1, 16)),) * 2), page.shape[::-1])
    return cv2.multiply(page, light, scale=1 / 255)


def add_specks(page: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
    """Return `page` with `count` specks of dust or toner, each up to 3 pixels wide."""
    page = page.copy()
    for x, y, width, height, level in rng.integers((*page.shape[::-1], 3, 3, 160), size=(count, 5)):
        page[y : y + height + 1, x : x + width + 1] = level
    return page
