"""Color kernels, compared with NumPy and OpenCV."""

import cv2
import numpy as np
import pytest

from gradeline_stages.kernels import color

seeds = pytest.mark.parametrize("seed", range(4))


@seeds
def test_median_color_equals_lower_median_under_mask(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (20, 31, 3), np.uint8)
    mask = rng.integers(0, 2, (20, 31), np.uint8)
    lower_median = np.quantile(image[mask > 0], 0.5, axis=0, method="lower")
    assert (color.compute_median_color(image, mask) == lower_median).all()


@seeds
def test_color_range_mask_equals_median_filtered_threshold(seed):
    image = np.random.default_rng(seed).integers(0, 256, (20, 31, 3), np.uint8)
    low, high = np.array([10, 20, 30], np.uint8), np.array([230, 240, 220], np.uint8)
    expected = cv2.medianBlur(~cv2.inRange(image, low, high), 3)
    assert (color.mask_outside_color_range(image.reshape(20, -1), low, high) == expected).all()


@seeds
def test_gains_multiply_with_saturation(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (20, 31, 3), np.uint8)
    rows = image.reshape(20, -1).copy()
    gains = rng.uniform(0.5, 2, 3).astype(np.float32)
    color.apply_gains(rows, gains, 30)
    expected = np.hstack([np.minimum(image[:, :30] * gains, 255), image[:, 30:]])
    assert rows == pytest.approx(expected.reshape(20, -1), abs=0.51)


def test_column_downsampling_equals_bilinear_resize():
    image = np.random.default_rng(0).integers(0, 256, (9, 40, 3), np.uint8)
    assert (
        color.downsample_columns(image.reshape(9, -1)).ravel() == cv2.resize(image, (20, 9)).ravel()
    ).all()


@seeds
def test_color_distances_equal_chebyshev_distances(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (18, 30, 3), np.uint8)
    belt = rng.integers(0, 256, 3)
    assert (color.compute_color_distances(image, belt) == np.abs(image - belt).max(2)).all()


@seeds
def test_border_colors_equal_means_of_side_thirds(seed):
    image = np.random.default_rng(seed).integers(0, 256, (18, 30, 3), np.uint8)
    transposed = image.transpose(1, 0, 2)
    sides = image[:2], image[-2:], transposed[:2], transposed[-2:]
    means = [third.mean((0, 1)) for side in sides for third in np.split(side, 3, axis=1)]
    assert color.compute_border_colors(image) == pytest.approx(np.array(means), abs=0.51)


@seeds
def test_flipping_image_swaps_brighter_half(seed):
    image = np.random.default_rng(seed).integers(0, 256, (301, 41, 3), np.uint8)
    right, lower = color.compare_half_brightness(image.reshape(301, -1))
    assert color.compare_half_brightness(image[:, ::-1].reshape(301, -1)) == (not right, lower)
    assert color.compare_half_brightness(image[::-1].copy().reshape(301, -1)) == (right, not lower)
