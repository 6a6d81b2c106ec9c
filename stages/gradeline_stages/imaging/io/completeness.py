"""Detection of a preallocated image file that decodes although part of it was not written."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gradeline_stages.imaging.io.scans import has_paper_aspect_ratio

MIN_ZERO_TAIL_BYTES = 32
MAX_PADDING_BYTES = 4096  # zeros with which a writer may fill its last block
MAX_MARGIN_FRACTION = 0.25  # of an uncompressed scan, in which white paper can be stored as zero
BLACK_BORDER_FRACTION = 0.2  # of the side pixels; with more at zero, zero is the background
MIN_BELT_LEVEL, MAX_DARK_BELT_LEVEL = 4, 64  # noise can take a darker belt to zero
MAX_MARGIN_DIFFERENCE_ROWS = 2  # of a centered image
EDGE_ROWS = 8
CORNER_PX = 4
# Decoders of these formats find the end marker missing, and zeros after it are padding.
SELF_TERMINATING_MAGICS = (b"\xff\xd8\xff", b"\x89PNG", b"%PDF")
TIFF_MAGICS = (b"II", b"MM")


class Incompleteness(NamedTuple):
    reason: str
    is_certain: bool  # if not, the image may also be complete


_REASON = "the file is partly filled with zeros, as if its writer had not finished"
_POSSIBLE, _CERTAIN = Incompleteness(_REASON, False), Incompleteness(_REASON, True)


def find_unwritten_data(
    path: Path, page: int | None, pixels: np.ndarray, is_paper: bool = False
) -> Incompleteness | None:
    """Look for zeros in a file that are not the background of its image.

    Parameters
    ----------
    pixels : (H, W) or (H, W, 3) ndarray of uint8
        The decoded file, or its `page` (from 1).
    is_paper : bool
        Whether it shows paper, around which zeros can be the scanner's backing.

    Returns
    -------
    Incompleteness or None
        None if there are no such zeros.
    """
    with path.open("rb", buffering=0) as file:
        header = file.read(26)
        if header.startswith(SELF_TERMINATING_MAGICS):
            return None
        size = os.fstat(file.fileno()).st_size

        def has_zero_tail(byte_count: int) -> bool:
            tail = os.pread(file.fileno(), byte_count, max(size - byte_count, 0))
            return tail.count(0) == len(tail)

        has_short_tail = has_zero_tail(MIN_ZERO_TAIL_BYTES)
        has_long_tail = has_short_tail and has_zero_tail(MAX_PADDING_BYTES)
        exceeds_margin = (
            is_paper and has_long_tail and has_zero_tail(int(size * MAX_MARGIN_FRACTION))
        )
    rows = np.atleast_3d(pixels)[:: -1 if _is_bottom_up(header) else 1]  # in file order
    if header.startswith(b"RIFF"):  # WebP, whose decoder turns zeros into plausible pixels
        return _POSSIBLE if has_short_tail and rows[-1].max() >= MIN_BELT_LEVEL else None
    is_zero = ~rows[:, rows.shape[1] // 2].any(axis=1)
    if is_zero.any():
        is_zero &= ~rows[:, :: max(rows.shape[1] // 16, 1)].any(axis=(1, 2))
        is_zero[is_zero] = ~rows[is_zero].any(axis=(1, 2))
    if not is_zero.any():
        is_cut = exceeds_margin if is_paper else has_short_tail and _is_cut(rows, has_long_tail)
        return _POSSIBLE if is_cut else None
    if header.startswith(TIFF_MAGICS):
        from gradeline_stages.imaging.io.tiff import is_compressed

        if is_compressed(path, page or 1):  # its black rows are not zero bytes
            return None
    if is_zero.all():
        return _POSSIBLE
    if is_paper:
        return _POSSIBLE if has_short_tail and _is_page_cut(rows, is_zero) else None
    return _classify_zero_rows(rows, is_zero)


def _is_bottom_up(header: bytes) -> bool:
    """Return whether `header` is that of a BMP with a positive height."""
    is_core_header = header[14:15] == b"\x0c"  # OS/2, whose height is unsigned
    return header.startswith(b"BM") and (is_core_header or header[25] < 0x80)


def _has_black_sides(rows: np.ndarray, row_indices: np.ndarray | slice) -> bool:
    sides = rows[:, [0, -1]][row_indices]
    return bool(np.mean(~sides.any(axis=2)) >= BLACK_BORDER_FRACTION)


def _is_cut(rows: np.ndarray, has_long_tail: bool) -> bool:
    """Return whether a zero tail is within the last row, a color plane or a palette image."""
    if _has_black_sides(rows, slice(None)):
        return False
    if has_long_tail:  # unless palette entry 0 is the background
        return not np.array_equal(rows[0], rows[-1])
    corner = rows[-3:, -CORNER_PX:].max(axis=1)
    # If only some channels are zero, a color plane is cut, perhaps several rows earlier.
    expected_levels = np.median(rows[:, -1], axis=0) if corner[-1].any() else corner[0]
    return bool(((corner[-1] == 0) & (expected_levels >= MIN_BELT_LEVEL)).any())


def _is_page_cut(rows: np.ndarray, is_zero: np.ndarray) -> bool:
    """Return whether the zero rows that end `rows` leave less than a whole sheet of paper."""
    first, last = np.flatnonzero(~is_zero)[[0, -1]]
    content = rows[first : last + 1]
    left, right = np.flatnonzero(content.any(axis=(0, 2)))[[0, -1]]
    is_whole_sheet = has_paper_aspect_ratio(len(content), right + 1 - left)
    return bool(is_zero[-1]) and not is_whole_sheet and _is_abrupt(content[::-1])


def _classify_zero_rows(rows: np.ndarray, is_zero: np.ndarray) -> Incompleteness | None:
    """Tell unwritten rows from black belt. `rows` are (H, W, C), and `is_zero` is (H,)."""
    nonzero_indices = np.flatnonzero(~is_zero)
    first, last = nonzero_indices[[0, -1]]
    content = rows[first : last + 1]
    if (is_zero[0] and is_zero[-1]) or _has_black_sides(rows, nonzero_indices):
        is_centered = abs(first - (len(rows) - 1 - last)) <= MAX_MARGIN_DIFFERENCE_ROWS
        is_letterboxed = is_centered and _is_abrupt(content)
        is_cut = is_zero[-1] and not is_letterboxed and _is_abrupt(content[::-1])
        return _POSSIBLE if is_cut else None
    if len(nonzero_indices) < len(content):
        return _POSSIBLE
    edge = (content[::-1] if is_zero[-1] else content)[:EDGE_ROWS]
    sides = edge[1:, [0, -1]].max(axis=2)
    if ((sides >= MIN_BELT_LEVEL) & (sides <= MAX_DARK_BELT_LEVEL)).all(axis=0).any():
        has_partial_row = is_zero[-1] and edge[0, 0].any() and not edge[0, -CORNER_PX:].any()
        return _CERTAIN if has_partial_row and sides[:, 1].all() else _POSSIBLE
    return _POSSIBLE if _is_abrupt(edge) else None


def _is_abrupt(rows: np.ndarray) -> bool:
    """Return whether `rows` start at full intensity. The end of a real piece is blurred or skewed.

    The first row may be partly written, so only its nonzero pixels count.
    """
    if len(rows) < EDGE_ROWS:
        return True
    levels = rows[:EDGE_ROWS].max(axis=2)
    sums = levels.sum(axis=1)
    is_first_intact = sums[0] > 0.8 * levels[1, levels[0] > 0].sum()
    return bool(is_first_intact and sums[1] > 0.8 * sums[-1])
