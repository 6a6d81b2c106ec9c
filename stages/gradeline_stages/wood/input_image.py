"""The pixels of a view, whose decoding the acquisition stage may have deferred."""

from dataclasses import replace

import numpy as np

from gradeline_stages.core.piece import Canvas, Piece, ReducedImage
from gradeline_stages.core.result import Point
from gradeline_stages.imaging.canvas import choose_working_scale
from gradeline_stages.imaging.io.decode import convert_input_errors
from gradeline_stages.imaging.io.jpeg import REDUCTION_FACTORS, decode_jpeg, decode_reduced_jpeg
from gradeline_stages.wood.resources import WoodResources


def is_finely_resolved(mm_per_px: Point, resources: WoodResources) -> bool:
    """Return whether `mm_per_px` is at least twice as fine as the model's scale, on both axes."""
    working_mm = sorted(resources.model.manifest.finest_mm_per_px)
    return 2 * min(mm_per_px) <= working_mm[0] and 2 * max(mm_per_px) <= working_mm[1]


def choose_image_scale(mm_per_px: Point, resources: WoodResources, is_across: bool) -> Point:
    """Return the working scale for an image at `mm_per_px`. Both are (x, y) in that image.

    `is_across` is whether the grain runs along x.
    """
    manifest = resources.model.manifest
    finest_mm = manifest.finest_mm_per_px[::-1] if is_across else manifest.finest_mm_per_px
    return choose_working_scale(mm_per_px, finest_mm, manifest.coarsest_mm_per_px)


def choose_registration_factor(mm_per_px: Point, resources: WoodResources, is_across: bool) -> int:
    """Return the factor by which registration reduces the sides of a JPEG in decoding it.

    The parameters are those of `choose_image_scale`.
    """
    return _choose_reduction_factor(mm_per_px, choose_image_scale(mm_per_px, resources, is_across))


def _choose_reduction_factor(mm_per_px: Point, max_mm_per_px: Point) -> int:
    max_factor = np.divide(max_mm_per_px, mm_per_px).min() * (1 + 1e-6)
    return next((factor for factor in REDUCTION_FACTORS if factor <= max_factor), 1)


def load_image(piece: Piece) -> np.ndarray:
    """Return `piece.image`, at full size, after decoding it if necessary. Raises BadInputError."""
    if piece.image is None:
        assert piece.jpeg is not None
        with convert_input_errors():
            piece.image = decode_jpeg(piece.jpeg)
    return piece.image


def load_reduced_image(piece: Piece, max_mm_per_px: Point) -> tuple[np.ndarray, Point]:
    """Return the image of `piece`, and the (x, y) size of its pixels in those of the full image.

    It is reduced, at most to `max_mm_per_px` (x, y), only if that saves time in decoding.
    """
    if piece.image is None:
        assert piece.jpeg is not None and piece.result.mm_per_px is not None
        factor = _choose_reduction_factor(piece.result.mm_per_px, max_mm_per_px)
        if factor > 1 and not (piece.reduced_image and piece.reduced_image.factor <= factor):
            with convert_input_errors():
                pixels = decode_reduced_jpeg(piece.jpeg, factor)
            piece.reduced_image = None if pixels is None else ReducedImage(pixels, factor)
        if factor > 1 and piece.reduced_image:
            return piece.reduced_image.pixels, (piece.reduced_image.factor,) * 2
    return load_image(piece), (1.0, 1.0)


def scale_input(canvas: Canvas, factors: Point) -> Canvas:
    """Return `canvas` as if its input image had `factors`, (x, y), times as many pixels."""
    if factors == (1, 1):
        return canvas
    return replace(
        canvas,
        to_image=canvas.to_image * np.array(factors)[:, None],
        bend_px=None if canvas.bend_px is None else canvas.bend_px * (1, *factors),
    )
