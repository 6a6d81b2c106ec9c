"""Calibrate a line-scan camera from image files, or interactively from the camera."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gradeline.sources.cameras.events import CameraStream, LineBlock, LinesLost
from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.core.result import Point
from gradeline_stages.imaging.io.decode import detect_bit_depth, read_deep_image
from gradeline_stages.imaging.line_scan.calibration import (
    Calibration,
    FlatFieldCorrector,
    calibrate_levels,
    measure_scale,
)
from gradeline_stages.imaging.line_scan.pixel_formats import LineDecoder

FLAT_FIELD_LINES = 256
PROMPTS = {
    "dark": "Cap the lens",
    "flat": "Uncap the lens, and move a plain white surface under the camera",
    "target": "Lay the target on the belt just before the camera, ready to run it past",
}


def calibrate_camera(
    files: dict[str, Path | None],
    target_mm: Point | None,
    open_camera: Callable[[], CameraStream] | None,
    target_lines: int,
    prompt_user: Callable[[str], None],
) -> Calibration:
    """Return the flat-field calibration and, if `target_mm` is given, the scale.

    Parameters
    ----------
    files : dict
        Image files under "dark", "flat" and "target". None means capture it from the camera.
    target_mm : (float, float) or None
        Size of the rectangular target, across and along the belt.
    open_camera : callable or None
        Opens the camera's stream.
    target_lines : int
        Number of lines to capture of the target.
    prompt_user : callable
        Shows an instruction, and returns when the user has followed it.
    """
    images = {}
    camera_bits = None
    for name, file in files.items():
        if name == "target" and target_mm is None:
            if file:
                raise UsageError("--target needs --target-mm ACROSS,ALONG")
        elif file:
            try:
                images[name] = read_deep_image(file)
            except BadInputError as error:
                raise UsageError(f"--{name}: {file}: {error}") from error
        elif open_camera:
            prompt_user(PROMPTS[name])
            images[name], camera_bits = _capture_lines(
                open_camera, target_lines if name == "target" else FLAT_FIELD_LINES
            )
        else:
            raise UsageError(f"give --{name} FILE, or a --config whose camera can take it")
    if len({image.dtype for image in images.values()}) > 1:
        raise UsageError("the images differ in depth: take them all in one pixel format")
    bits = camera_bits or detect_bit_depth(images["flat"])
    calibration = calibrate_levels(images["dark"], images["flat"], bits)
    if target_mm:
        calibration.mm_per_px = measure_scale(
            FlatFieldCorrector(calibration, bits)(images["target"]), target_mm
        )
    return calibration


def _capture_lines(
    open_camera: Callable[[], CameraStream], line_count: int
) -> tuple[np.ndarray, int]:
    """Return `line_count` decoded lines, and their bit depth."""
    decoded_blocks: list[np.ndarray] = []
    decoder = None
    with contextlib.closing(open_camera()) as blocks:
        while sum(map(len, decoded_blocks)) < line_count:
            event = next(blocks)
            if isinstance(event, LinesLost):
                raise BadInputError(f"lines were lost, so try again: {event.reason}")
            if isinstance(event, LineBlock):
                decoder = decoder or LineDecoder(event.width, event.pixel_format)
                decoded_blocks.append(decoder.decode(event.data))
    assert decoder is not None
    return np.concatenate(decoded_blocks)[:line_count], decoder.pixel_format.bits
