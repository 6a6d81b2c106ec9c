"""Syntax check of CCITT T.4 and T.6 (fax) data. Decoders conceal errors in it."""

import numpy as np

from gradeline_stages.kernels.compile import kernel

# Code words for run lengths 0 to 63, then 64 to 2560 in steps of 64 (T.4, tables 2 and 3).
# Each is written as a binary number with a leading 1 added, which preserves its length.
_WHITE_CODES = (
    309, 71, 23, 24, 27, 28, 30, 31, 51, 52, 39, 40, 72, 67, 116, 117, 106, 107, 167, 140, 136, 151,
    131, 132, 168, 171, 147, 164, 152, 258, 259, 282, 283, 274, 275, 276, 277, 278, 279, 296, 297,
    298, 299, 300, 301, 260, 261, 266, 267, 338, 339, 340, 341, 292, 293, 344, 345, 346, 347, 330,
    331, 306, 307, 308, 59, 50, 87, 183, 310, 311, 356, 357, 360, 359, 716, 717, 722, 723, 724, 725,
    726, 727, 728, 729, 730, 731, 664, 665, 666, 88, 667, 2056, 2060, 2061, 4114, 4115, 4116, 4117,
    4118, 4119, 4124, 4125, 4126, 4127,
)  # fmt: skip
_BLACK_CODES = (
    1079, 10, 7, 6, 11, 19, 18, 35, 69, 68, 132, 133, 135, 260, 263, 536, 1047, 1048, 1032, 2151,
    2152, 2156, 2103, 2088, 2071, 2072, 4298, 4299, 4300, 4301, 4200, 4201, 4202, 4203, 4306, 4307,
    4308, 4309, 4310, 4311, 4204, 4205, 4314, 4315, 4180, 4181, 4182, 4183, 4196, 4197, 4178, 4179,
    4132, 4151, 4152, 4135, 4136, 4184, 4185, 4139, 4140, 4186, 4198, 4199, 1039, 4296, 4297, 4187,
    4147, 4148, 4149, 8300, 8301, 8266, 8267, 8268, 8269, 8306, 8307, 8308, 8309, 8310, 8311, 8274,
    8275, 8276, 8277, 8282, 8283, 8292, 8293, 2056, 2060, 2061, 4114, 4115, 4116, 4117, 4118, 4119,
    4124, 4125, 4126, 4127,
)  # fmt: skip
_MAX_CODE_BITS = 13
_RUN_LENGTHS = np.full((2, 2 << _MAX_CODE_BITS), -1, np.int16)  # by color and code word
_RUN_LENGTHS[[[0], [1]], [_WHITE_CODES, _BLACK_CODES]] = [*range(64), *range(64, 2561, 64)]
_EOL_ZERO_BITS = 11
# Two-dimensional modes (T.4, table 4), by the number of zero bits that start the code word.
_HORIZONTAL_MODE, _PASS_MODE, _LAST_MODE = 2, 3, 5


@kernel
def _read_run(bits: np.ndarray, position: int, color: int) -> tuple[int, int]:
    """Return the run length at `position`, or -1 if it is invalid, and the position after it."""
    total, code = 0, 1
    while position < len(bits) and code < 1 << _MAX_CODE_BITS:
        code = 2 * code + bits[position]
        position += 1
        length = _RUN_LENGTHS[color, code]
        if length >= 64:  # a make-up code
            total, code = total + length, 1
        elif length >= 0:
            return total + length, position
    return -1, position


@kernel
def _count_zero_bits(bits: np.ndarray, position: int) -> int:
    """Return the number of consecutive zeros in `bits` from `position`."""
    end = position
    while end < len(bits) and not bits[end]:
        end += 1
    return end - position


@kernel
def count_valid_rows(
    bits: np.ndarray, width: int, height: int, is_2d: bool, has_eol: bool, is_aligned: bool
) -> int:
    """Parse rows until `height` is reached or one does not decode to exactly `width` pixels.

    Parameters
    ----------
    bits : (N,) ndarray of uint8
        The encoded data, one bit per element.
    is_2d : bool
        Whether rows may be coded relative to the previous row.
    has_eol : bool
        Whether rows start with an end-of-line code, as in Group 3.
    is_aligned : bool
        Whether rows start on a byte boundary.

    Returns
    -------
    row_count : int
        The number of valid rows.
    """
    # Columns at which the color changes, in the previous row and in the current one.
    max_count = min(2 * width, len(bits))
    reference, changes = np.full(max_count + 8, width), np.full(max_count + 8, width)
    position = 0
    for row in range(height):
        is_relative = is_2d
        if is_aligned:
            position += -position % 8
        if has_eol:
            zero_count = _count_zero_bits(bits, position)
            if zero_count >= _EOL_ZERO_BITS:
                position += zero_count + 1 + is_2d
                is_relative = is_2d and position <= len(bits) and bits[position - 1] == 0
            elif row:
                return row
            else:
                is_relative = False
        column, count, index = -1, 0, 0
        while column < width:
            mode = _count_zero_bits(bits, position) if is_relative else _HORIZONTAL_MODE
            if mode > _LAST_MODE or count > max_count:
                return row
            if is_relative:
                position += mode + 1
            if mode == _HORIZONTAL_MODE:
                for _ in range(1 + is_relative):
                    length, position = _read_run(bits, position, count % 2)
                    if length < 0:
                        return row
                    column = max(column, 0) + length
                    changes[count], count = column, count + 1
                continue
            # b1: the next change in the previous row that is to the opposite color.
            while index and reference[index - 1] > column:
                index -= 1
            while reference[index] <= column or index % 2 != count % 2:
                index += 1
            if mode == _PASS_MODE:
                column = reference[index + 1]
                continue
            offset = mode if mode < 2 else mode - 2
            if offset:
                position += 1
                if position <= len(bits) and not bits[position - 1]:
                    offset = -offset
            if reference[index] + offset < max(column, 0):
                return row
            column = reference[index] + offset
            changes[count], count = column, count + 1
        if column != width or position > len(bits):
            return row
        changes[count : count + 4] = width
        reference, changes = changes, reference
    return height
