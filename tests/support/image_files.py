"""Generated images, and damage to their files."""

import cv2
import numpy as np


def make_texture(height=128, width=192, seed=0):
    """Return BGR pixels with the noise and the gradients of a photograph."""
    generator = np.random.default_rng(seed)
    coarse = generator.uniform(70, 220, (6, 8, 3))
    smooth = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR)
    return (smooth + generator.normal(0, 4, smooth.shape)).clip(1, 255).astype(np.uint8)


def make_page(height=200, width=400, seed=0):
    """Return a bilevel page of text as gray pixels."""
    generator, page = np.random.default_rng(seed), np.full((height, width), 255, np.uint8)
    for y in range(20, height, 22):
        cv2.putText(page, str(generator.integers(10**17, 10**18)), (9, y), 0, 0.8, 0, 2)
    return np.where(page > 127, 255, 0).astype(np.uint8)


def zero_bytes(data, start, length):
    """Return `data` with `length` bytes from `start` overwritten with zeros."""
    return data[:start] + bytes(len(data[start : start + length])) + data[start + length :]
