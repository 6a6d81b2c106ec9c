"""Gabor filtering, compared with direct convolution."""

import cv2
import numpy as np
import pytest

from gradeline_stages.features.gabor import compute_gabor_jets, create_gabor_bank

seeds = pytest.mark.parametrize("seed", range(4))


def compute_reference_gabor(gray, angle):
    y, x = np.mgrid[-4:5, -4:5]
    envelope = np.exp(-(x**2 + y**2) / 8)
    envelope /= envelope.sum()
    wave = envelope * np.exp(2j * np.pi / 4 * (x * np.cos(angle) + y * np.sin(angle)))
    wave -= wave.sum() * envelope
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(gray, 4, mode="edge"), (9, 9))
    return np.abs((windows * wave).sum((2, 3)))


@seeds
def test_gabor_jets_equal_full_convolution(seed):
    rng = np.random.default_rng(seed)
    images = rng.random((2, 3, *2 * rng.integers(4, 20, 2)), np.float32)
    jets = compute_gabor_jets(images, create_gabor_bank())
    gray = images[1].mean(0)
    half = cv2.resize(gray, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    for orientation in range(8):
        assert jets.fine[1, orientation] == pytest.approx(
            compute_reference_gabor(gray, orientation * np.pi / 8), abs=1e-5
        )
        assert jets.coarse[1, orientation] == pytest.approx(
            compute_reference_gabor(half, orientation * np.pi / 8), abs=1e-5
        )


@pytest.mark.parametrize("orientation", range(8))
@pytest.mark.parametrize(("wavelength", "scale"), [(4, "fine"), (8, "coarse")])
def test_grating_response_peaks_at_its_orientation_and_scale(orientation, wavelength, scale):
    y, x = np.mgrid[:32, :32]
    phase = (
        (x * np.cos(orientation * np.pi / 8) + y * np.sin(orientation * np.pi / 8))
        * 2
        * np.pi
        / wavelength
    )
    jets = compute_gabor_jets(np.cos(phase)[None, None].astype(np.float32), create_gabor_bank())
    energies = {name: getattr(jets, name)[0].mean((1, 2)) for name in ("fine", "coarse")}
    assert energies[scale].argmax() == orientation
    assert energies[scale].max() == max(values.max() for values in energies.values())


def test_gabor_response_to_constant_image_is_zero():
    assert (
        compute_gabor_jets(np.full((1, 3, 32, 32), 7, np.float32), create_gabor_bank()).fine.max()
        < 1e-5
    )
