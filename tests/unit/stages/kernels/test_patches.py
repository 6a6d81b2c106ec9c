"""Patch resampling, compared with OpenCV."""

import cv2
import numpy as np
import pytest

from gradeline_stages.kernels import patches

seeds = pytest.mark.parametrize("seed", range(4))


@seeds
def test_patches_equal_area_resize_with_replicated_border(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (70, 90, 3), np.uint8)
    left, top = rng.integers(-20, 60, 2)
    width, height = rng.integers(8, 60, 2)
    window = np.array([[left, top, left + width, top + height]], float)
    padded = np.pad(image, ((80, 80), (80, 80), (0, 0)), "edge")[80 + top :, 80 + left :]
    expected = cv2.resize(padded[:height, :width] / 2, (8, 8), interpolation=cv2.INTER_AREA)
    actual = patches.resample_patches(image.reshape(70, -1), window, 8, 0.5)[0]
    assert actual.transpose(1, 2, 0) == pytest.approx(expected, abs=0.01)


def test_mixed_channels_equal_matrix_product_and_its_block_means():
    rng = np.random.default_rng(0)
    colors, matrix = rng.random((2, 3, 8, 14), np.float32), rng.random((3, 3), np.float32)
    fine, coarse = patches.mix_channels(colors, matrix)
    assert fine == pytest.approx(np.einsum("oc,nchw->nohw", matrix, colors), rel=1e-5)
    means = fine[..., :12].reshape(2, 3, 2, 4, 3, 4).mean((3, 5))
    assert coarse == pytest.approx(means.repeat(2, 2).repeat(2, 3), rel=1e-5)


def test_enlarged_box_keeps_its_center():
    boxes = np.array([[10, 20, 14, 40]], np.float32)
    assert patches.enlarge_boxes(boxes, 1.5, 2.0).tolist() == [[7, 13, 17, 47]]


def test_merged_planes_are_rounded_and_interleaved():
    planes = np.random.default_rng(0).uniform(0, 255, (2, 3, 5, 9)).astype(np.float32)
    assert (patches.merge_planes(planes) == planes.round().transpose(0, 2, 3, 1)).all()
