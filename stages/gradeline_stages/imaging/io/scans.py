"""Scans and photos of paper as grey pixels, from image files and PDFs."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import ExifTags, JpegImagePlugin

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.io import decode
from gradeline_stages.imaging.io.jpeg import JPEG_START, decode_jpeg, decode_strictly
from gradeline_stages.imaging.io.raster import Raster, apply_orientation, check_size

if TYPE_CHECKING:
    from gradeline_stages.imaging.io.pdf_fields import TypedText

PDF_SUFFIX = ".pdf"
# Registration absorbs a smaller difference between the resolutions, as in 204 x 196 dpi.
# A larger one than that of 408 x 98 dpi is an invalid tag.
_MIN_ASPECT_CORRECTION, _MAX_ASPECT_CORRECTION = 1.05, 4.5
_PAPER_ASPECT_RATIOS = (2**0.5, 11 / 8.5, 14 / 8.5)  # ISO 216, Letter and Legal
_PAPER_ASPECT_TOLERANCE = 0.015
_MAX_PAGE_ASPECT_RATIO = 1.8


def read_scan(
    path: Path, page: int | None = None, bits: int | None = None, side_px: int | None = None
) -> np.ndarray:
    """Read `page` (from 1) of `path` as (H, W) uint8 with square pixels, composited over white.

    `bits` is the depth in use in 16-bit samples. With `side_px`, the image is decoded at the
    fastest size whose long side is not reduced below that.
    """
    with decode.open_input_file(path) as file:
        start = file.read(1024)
        if _is_pdf(start):
            from gradeline_stages.imaging.io.pdf import count_pdf_pages, read_pdf_page

            if page is None and count_pdf_pages(path) > 1:
                raise BadInputError("a PDF of several pages must be named .pdf")
            return read_pdf_page(path, page or 1, as_scanned=side_px is not None)
        if start.startswith(JPEG_START):
            raster = _decode_reduced_jpeg(start + file.read(), side_px)
        else:
            raster = decode.read_raster(path, page)
    pixels = _to_gray(decode.render_raster(raster, bits, on_paper=True))
    return _resample_to_square_pixels(pixels, raster.pixel_aspect)


def read_scan_texts(path: Path, page: int | None, size_px: tuple[int, int]) -> list[TypedText]:
    """Return what was typed into the fields of `page` (from 1), if `path` is a fillable PDF.

    `size_px` is the width and height of the page as `read_scan` returned it.
    """
    with decode.open_input_file(path) as file:
        if not _is_pdf(file.read(1024)):
            return []
        from gradeline_stages.imaging.io.pdf_fields import read_typed_texts

        return read_typed_texts(path, page or 1, size_px)


def read_pages(path: Path) -> Iterator[np.ndarray]:
    """Yield each page of `path` as (H, W) uint8."""
    count = count_scan_pages(path)
    for page in [None] if count == 1 else range(1, count + 1):
        yield read_scan(path, page)


def convert_scan_array(array: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Convert a gray, BGR or BGRA `array` of depth `bits` to (H, W) uint8, over white."""
    return _to_gray(decode.from_array(array, bits, on_paper=True))


def count_scan_pages(path: Path) -> int:
    """Return the page count of `path`. An unreadable file has one page, which fails when read."""
    suffix = path.suffix.lower()
    if suffix == PDF_SUFFIX:
        from gradeline_stages.imaging.io.pdf import count_pdf_pages

        with contextlib.suppress(BadInputError), decode.open_input_file(path):
            return count_pdf_pages(path)
    return decode.count_pages(path) if suffix in decode.TIFF_SUFFIXES else 1


def has_paper_aspect_ratio(height: int, width: int) -> bool:
    """Return whether `height` and `width` have the ratio of a standard sheet, either way up."""
    ratio = max(height, width) / min(height, width)
    return any(abs(ratio / paper - 1) < _PAPER_ASPECT_TOLERANCE for paper in _PAPER_ASPECT_RATIOS)


def _is_pdf(start: bytes) -> bool:
    return start.lstrip(b"\xef\xbb\xbf\0 \t\r\n").startswith(b"%PDF-")


def _to_gray(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)


def _resample_to_square_pixels(pixels: np.ndarray, pixel_aspect: float) -> np.ndarray:
    """Enlarge the axis of lower resolution. `pixel_aspect` is a pixel's height over its width."""
    scale = max(pixel_aspect, 1 / pixel_aspect)
    if not _MIN_ASPECT_CORRECTION < scale < _MAX_ASPECT_CORRECTION:
        return pixels
    height, width = pixels.shape
    size = (width, round(height * scale)) if pixel_aspect > 1 else (round(width * scale), height)
    if has_paper_aspect_ratio(height, width) and max(size) > _MAX_PAGE_ASPECT_RATIO * min(size):
        return pixels  # the tags are stale: the image was already resampled
    check_size(*size)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def _decode_reduced_jpeg(data: bytes, side_px: int | None) -> Raster:
    try:
        header = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    except SyntaxError:  # a header that Pillow does not support
        return Raster(decode_jpeg(data))
    width, height = header.size
    check_size(width, height)
    pixel_aspect = decode.read_pixel_aspect(header)
    divisor = next((n for n in (8, 4, 2) if side_px and max(width, height) >= n * side_px), 1)
    pixels = decode_strictly(
        data, "GRAY", fastdct=True, min_width=-(-width // divisor), min_height=-(-height // divisor)
    )
    if pixels is None:
        return Raster(decode_jpeg(data), pixel_aspect=pixel_aspect)
    orientation = header.getexif().get(ExifTags.Base.Orientation, 1)
    return Raster(apply_orientation(pixels[..., 0], orientation), pixel_aspect=pixel_aspect)
