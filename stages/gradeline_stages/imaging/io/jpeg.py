"""JPEG decoding that reports corrupt data. OpenCV would decode it into false defects."""

import re

import cv2
import numpy as np
import simplejpeg

from gradeline_stages.imaging.io.integrity import check_zero_runs
from gradeline_stages.imaging.io.raster import check_size

REDUCTION_FACTORS = (8, 4, 2, 1)  # by a smaller inverse DCT
JPEG_START = b"\xff\xd8\xff"
# Some cameras leave a few stray bytes before a marker, which do no harm.
_DAMAGE_WARNING = re.compile(r"Premature|Inconsistent prog|Corrupt JPEG data: (?!\d extraneous)")
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # other than those within a scan
_DHT, _EOI, _SOS = 0xC4, 0xD9, 0xDA
_MAX_ZERO_RUN = 48  # two blocks in which every coefficient is -1
_MAX_REFINEMENT_ZERO_RUN = 256  # correction bits are not entropy-coded


def decode_jpeg(data: bytes) -> np.ndarray:
    """Return the main image as upright gray or BGR pixels. Raises ValueError if it is damaged."""
    if (pixels := decode_reduced_jpeg(data, 1)) is not None:
        return pixels
    check_jpeg(data)
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if pixels is None:
        raise ValueError("the JPEG data cannot be decoded")
    return pixels


def decode_reduced_jpeg(data: bytes, factor: int) -> np.ndarray | None:
    """Return gray or BGR pixels, with each side divided by `factor`, one of `REDUCTION_FACTORS`.

    A partial last row or column is dropped. Returns None if the file is unusual or has EXIF data,
    and raises ValueError if it is damaged.
    """
    height, width, color_space, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    check_size(width, height)
    if color_space not in ("Gray", "YCbCr") or _has_exif(data):
        return None
    size = {"min_width": -(-width // factor), "min_height": -(-height // factor)}
    pixels = decode_strictly(
        data, "GRAY" if color_space == "Gray" else "BGR", **size if factor > 1 else {}
    )
    if pixels is None:
        return None
    pixels = np.ascontiguousarray(pixels[: max(height // factor, 1), : max(width // factor, 1)])
    return pixels[..., 0] if color_space == "Gray" else pixels


def _has_exif(data: bytes) -> bool:
    """Return whether a segment before the first scan of `data` holds EXIF data."""
    marker = _MARKER.search(data)
    while marker and marker[0][1] != _SOS:
        start = marker.end()
        if data.startswith(b"Exif\0", start + 2):
            return True
        marker = _MARKER.search(data, start + int.from_bytes(data[start : start + 2]))
    return False


def read_jpeg_size(data: bytes) -> tuple[int, int]:
    """Return the stored (width, height). Raises ValueError, or BadInputError if it is too large."""
    height, width, _, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    check_size(width, height)
    return width, height


def check_jpeg(data: bytes) -> None:
    """Raise ValueError if `data` is damaged, by decoding it at the smallest scale."""
    decode_strictly(data, "GRAY", min_width=1, min_height=1)


def decode_strictly(data: bytes, color_space: str, **options: int) -> np.ndarray | None:
    """Return `simplejpeg.decode_jpeg(data, color_space, **options)`, of shape (H, W, C).

    Raises ValueError if the data is damaged. Returns None if it is only unusual, in which case a
    lenient decoder may read it.
    """
    _check_scans(data)
    try:
        return simplejpeg.decode_jpeg(data, color_space, strict=True, **options)
    except ValueError as error:
        if _DAMAGE_WARNING.search(str(error)):
            raise
        return None


def _check_scans(data: bytes) -> None:
    """Check for a missing end marker, and for zeroed entropy-coded data, which often decodes.

    Zero bits repeat the first symbol of a Huffman table. An encoder writes a long run of them only
    for a uniform area, where that symbol is the end of a block.
    """
    first_symbols: dict[int, bytes] = {}  # by the class and index of the table
    marker, is_first_scan = _MARKER.search(data), True
    while marker and (code := marker[0][1]) != _EOI:
        start = marker.end()
        end = start + int.from_bytes(data[start : start + 2])
        segment = data[start + 2 : end]
        if code == _SOS and is_first_scan:
            if data.rfind(b"\xff\xd9", end) >= 0 > data.find(bytes(_MAX_ZERO_RUN), end):
                return
            is_first_scan = False
        marker = _MARKER.search(data, end)
        while code == _DHT and segment:
            first_symbols[segment[0]] = segment[17:18]
            segment = segment[17 + sum(segment[1:17]) :]
        if code == _SOS and marker and len(segment) >= 6:
            first_coefficient, last_coefficient, approximation = segment[-3:]
            symbols = {first_symbols.get(0x10 | tables & 15, b"\0") for tables in segment[2:-3:2]}
            if first_coefficient < last_coefficient and symbols != {b"\0"}:
                max_length = _MAX_REFINEMENT_ZERO_RUN if approximation >> 4 else _MAX_ZERO_RUN
                check_zero_runs(data[end : marker.start()], max_length)
    if not marker:
        raise ValueError("the JPEG data has no end marker")
