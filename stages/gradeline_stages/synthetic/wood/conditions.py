"""Adverse conditions for simulated scenes: shadows, clutter and touching boards."""

import cv2
import numpy as np

MAX_DARK_BELT_LEVEL = 40


def add_shadow(
    image: np.ndarray, center_px: tuple[float, float], radius_px: float, gain: float
) -> np.ndarray:
    """Return the BGR `image` under a Gaussian shadow that leaves `gain` of the light at its center.

    `radius_px` is the standard deviation of the shadow.
    """
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    weights = np.exp(-((x - center_px[0]) ** 2 + (y - center_px[1]) ** 2) / (2 * radius_px**2))
    return (image * (gain**weights)[..., None]).round().astype(np.uint8)


def add_clutter(image: np.ndarray, rng: np.random.Generator, count: int = 14) -> np.ndarray:
    """Return the BGR `image` with `count` dim bars and bright cables behind its piece.

    The belt of `image` must be dark. Holes in the piece stay as they are.
    """
    height, width = image.shape[:2]
    backdrop = image.copy()
    for index in range(count):
        is_cable = index % 4 == 3
        level = rng.uniform(90, 170) if is_cable else rng.uniform(8, 50)
        start_y, end_y = rng.integers(0, height, 2).tolist()
        cv2.line(
            backdrop,
            (0, start_y),
            (width, end_y if is_cable else start_y),
            (1.15 * level, level, 0.85 * level),
            3 if is_cable else int(rng.integers(10, 40)),
        )
    is_wood = (image.max(2) > MAX_DARK_BELT_LEVEL).astype(np.uint8)
    contours, _ = cv2.findContours(is_wood, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.copyTo(image, cv2.fillPoly(np.zeros_like(is_wood), contours, 1), backdrop)


def join_boards(left: np.ndarray, right: np.ndarray, margin_px: int) -> np.ndarray:
    """Return two upright scenes of one height side by side, with their boards touching.

    `margin_px` is the width of the belt beside each board.
    """
    return np.hstack([left[:, :-margin_px], right[:, margin_px:]])
