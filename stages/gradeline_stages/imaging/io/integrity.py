"""Detection of damage that decoders accept, above all of data overwritten with zeros.

Each check raises ValueError with the cause.
"""

import contextlib
import struct

import cv2
import numpy as np

# Darker samples, as a fraction of the brightest one near them, may be background.
_FOREGROUND_FRACTION = 0.15
_EDGE_DEPTH_ROWS = 8
_MIN_CUT_PX = 16
_BMP_RLE_COMPRESSIONS = (1, 2)
_MAX_BMP_RLE_ZERO_RUN = 260  # 255 literal pixels, padding, and the escape codes around them
_PROBE_STEP_PX, _PROBES_PER_RUN = 32, 4


def check_zero_runs(data: bytes, max_length: int) -> None:
    """Check that `data` has no run of over `max_length` zero bytes, other than final padding."""
    start = data.find(bytes(max_length + 1))
    if start >= 0 and (start == 0 or start < len(data.rstrip(b"\0"))):
        raise ValueError(f"the compressed data has a run of over {max_length} zero bytes")


def check_ccitt(
    data: bytes, width: int, height: int, *, is_2d: bool, has_eol: bool, is_aligned: bool
) -> None:
    """Check that fax data encodes `height` rows of `width` pixels."""
    from gradeline_stages.kernels.ccitt import count_valid_rows

    bits = np.unpackbits(np.frombuffer(data, np.uint8))
    row_count = count_valid_rows(bits, width, height, is_2d, has_eol, is_aligned)
    if row_count < height:
        raise ValueError(f"the CCITT data is invalid at row {row_count + 1} of {height}")


def check_webp(data: bytes, pixel_count: int) -> None:
    """Check the bitstream of a WebP file, which has no checksum."""
    position = 12
    while position + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, position)
        payload = data[position + 8 : position + 8 + size]
        position += 8 + size + size % 2
        if name == b"VP8 ":
            # A uniform area is encoded as one zero byte for about 10,000 pixels.
            check_zero_runs(payload + b"\1", 128 + pixel_count // 8192)
        elif name == b"VP8L" and bytes(64) in payload:
            import imagecodecs

            # Zeros are the shortest code word, so the decoder finishes before the data does.
            with contextlib.suppress(imagecodecs.WebpError, ValueError):
                imagecodecs.webp_decode(payload[:-16])
                break
    else:
        return
    raise ValueError("the WebP data has a run of zero bytes, and is longer than its image")


def check_bmp_run_lengths(data: bytes, compression: int) -> None:
    """Check BMP `data` of a run-length `compression`, in which zeros decode as empty rows."""
    if compression in _BMP_RLE_COMPRESSIONS:
        (pixel_offset,) = struct.unpack_from("<I", data, 10)
        has_end_marker = data.rstrip(b"\0").endswith(b"\0\1")
        stream = data[pixel_offset:] + (b"" if has_end_marker else b"\1")
        check_zero_runs(stream, _MAX_BMP_RLE_ZERO_RUN)


def check_zeroed_rows(pixels: np.ndarray, rows_per_strip: int | None = None) -> None:
    """Check uncompressed `pixels`, (H, W) or (H, W, C), for rows overwritten with zeros.

    Black rows are valid pixels, so they count as damage only where they cut off a textured
    image: on both sides, in the middle of a row, or at a multiple of `rows_per_strip` in an image
    that has no black margin opposite. A black background or a letterbox does none of these.
    """
    height = len(pixels)
    probes = np.atleast_3d(pixels)[:, ::_PROBE_STEP_PX, -1] == 0
    if not probes.any():
        return
    _check_zeroed_runs(pixels, probes)
    is_zero = probes.all(axis=1)
    if not is_zero.any():
        return
    is_zero[is_zero] = ~pixels[is_zero].reshape(is_zero.sum(), -1).any(axis=1)
    bands = np.flatnonzero(np.diff(is_zero, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in bands.tolist():
        above, below = _classify_edge(pixels[:start][::-1]), _classify_edge(pixels[stop:])
        is_whole_strips = (
            rows_per_strip
            and not (is_zero[0] and is_zero[-1])
            and all(row % rows_per_strip == 0 or row == height for row in (start, stop))
        )
        is_cut = (above and below) or (is_whole_strips and (above or below))
        if is_cut or "mid_row" in (above, below):
            raise ValueError(f"rows {start + 1} to {stop} are filled with zeros")


def _check_zeroed_runs(pixels: np.ndarray, probes: np.ndarray) -> None:
    """Check for a run of zeros one row high in a textured area, as a zeroed disk sector leaves.

    A lens cannot resolve such a line. `probes` tells which of every `_PROBE_STEP_PX`th pixel is 0.
    """
    is_isolated = probes[1:-1] & ~probes[:-2] & ~probes[2:]
    if not is_isolated.any():
        return
    footprint = np.ones((1, _PROBES_PER_RUN), np.uint8)
    run_starts = cv2.erode(is_isolated.astype(np.uint8), footprint, anchor=(0, 0), borderValue=0)
    for row, probe in np.argwhere(run_starts).tolist():
        left = probe * _PROBE_STEP_PX
        window = pixels[row : row + 3, left : left + (_PROBES_PER_RUN - 1) * _PROBE_STEP_PX]
        if not window[1].any() and all(is_textured(side, min_levels=8) for side in window[::2]):
            raise ValueError(f"part of row {row + 2} is filled with zeros")


def is_textured(samples: np.ndarray, min_levels: int = 16) -> bool:
    """Return whether `samples` look like sensor data, and not like a drawing or a dark margin."""
    return len(np.unique(samples)) >= min_levels and int(samples.max()) >= 64


def _classify_edge(rows: np.ndarray) -> str | None:
    """Return where a zero band cuts `rows`, nearest first: "row", "mid_row" or None."""
    if len(rows) <= _EDGE_DEPTH_ROWS or not is_textured(rows[1:_EDGE_DEPTH_ROWS]):
        return None
    rows = np.atleast_3d(rows[: _EDGE_DEPTH_ROWS + 1]).max(axis=2)
    counts = (rows > _FOREGROUND_FRACTION * rows.max()).sum(axis=1)
    if counts[1] < max(0.97 * counts[-1], 0.1 * rows.shape[1]):
        return None
    # A cut leaves zeros on one side and intact pixels on the other. A slanted edge fades instead.
    for nearest, second in (rows[:2], rows[:2, ::-1]):
        cut = np.flatnonzero(nearest)[0]
        is_intact = nearest[cut : cut + 8].mean() > 0.6 * second[cut : cut + 8].mean()
        if is_intact and np.count_nonzero(second[:cut]) > _MIN_CUT_PX:
            return "mid_row"
    return "row"
