"""Conversion between GenICam pixel formats and gray or BGR lines at their native bit depth."""

from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.core.errors import BadInputError, suggest_closest
from gradeline_stages.kernels.lines import unpack_12_bit


class PixelFormat(NamedTuple):
    name: str
    code: int  # GenICam's; its third byte is the bits that a pixel takes
    bits: int  # in use, in each channel

    @property
    def stored_bits(self) -> int:
        return self.code >> 16 & 0xFF


BAYER_CONVERSIONS = {
    "BayerGR": cv2.COLOR_BayerGRBG2BGR,
    "BayerRG": cv2.COLOR_BayerRGGB2BGR,
    "BayerGB": cv2.COLOR_BayerGBRG2BGR,
    "BayerBG": cv2.COLOR_BayerBGGR2BGR,
}
PIXEL_FORMATS = [
    PixelFormat("Mono8", 0x01080001, 8),
    PixelFormat("Mono10", 0x01100003, 10),
    PixelFormat("Mono12", 0x01100005, 12),
    PixelFormat("Mono14", 0x01100025, 14),
    PixelFormat("Mono16", 0x01100007, 16),
    PixelFormat("Mono12p", 0x010C0047, 12),
    PixelFormat("Mono12Packed", 0x010C0006, 12),
    PixelFormat("RGB8", 0x02180014, 8),
    PixelFormat("BGR8", 0x02180015, 8),
    *(
        PixelFormat(f"{pattern}{bits}", first + offset, bits)
        for bits, first in ((8, 0x01080008), (10, 0x0110000C), (12, 0x01100010), (16, 0x0110002E))
        for offset, pattern in enumerate(BAYER_CONVERSIONS)
    ),
]
_FORMATS_BY_KEY: dict[str | int, PixelFormat] = {
    key: candidate
    for candidate in PIXEL_FORMATS
    for key in (candidate.name.lower(), candidate.code)
}
_FORMATS_BY_KEY |= {"rgb8packed": _FORMATS_BY_KEY["rgb8"], "bgr8packed": _FORMATS_BY_KEY["bgr8"]}


def get_pixel_format(name_or_code: str | int) -> PixelFormat:
    """Look up a format by GenICam name or code. Raises BadInputError if it is unsupported."""
    pixel_format = _FORMATS_BY_KEY.get(
        name_or_code.lower() if isinstance(name_or_code, str) else name_or_code
    )
    if pixel_format is None and isinstance(name_or_code, str):
        hint = suggest_closest(name_or_code, [candidate.name for candidate in PIXEL_FORMATS])
        raise BadInputError(f"the pixel format '{name_or_code:.40}' is not supported: {hint}")
    if pixel_format is None:
        raise BadInputError(f"the pixel format {name_or_code:#010x} is not supported")
    return pixel_format


def count_lines(size_bytes: int, width: int, pixel_format: PixelFormat) -> int:
    """Return the number of lines of `width` pixels in `size_bytes`, which must be whole."""
    count, remainder = divmod(8 * size_bytes, width * pixel_format.stored_bits)
    if remainder or not count or (pixel_format.stored_bits == 12 and width % 2):
        raise BadInputError(
            f"{size_bytes} bytes are not whole {pixel_format.name} lines of {width} pixels"
        )
    return count


class LineDecoder:
    """Decodes one stream. A Bayer line needs the next, so it comes out one line late."""

    def __init__(self, width: int, pixel_format: PixelFormat) -> None:
        self.width, self.pixel_format = width, pixel_format
        self._bayer = BAYER_CONVERSIONS.get(pixel_format.name[:7])
        self._buffered_lines: np.ndarray | None = None
        self._emitted_count = 0  # of the buffered lines, which start on an even row

    @property
    def is_fresh(self) -> bool:
        return self._buffered_lines is None

    def decode(self, data: np.ndarray) -> np.ndarray:
        """Decode `data`, flat uint8, to (H, W) or (H, W, 3) lines, which may share its memory."""
        pixel_format = self.pixel_format
        if pixel_format.stored_bits == 12:
            data = unpack_12_bit(data, pixel_format.name == "Mono12p")
        elif pixel_format.stored_bits == 16:
            data = data.view("<u2")
        if pixel_format.stored_bits == 24:
            pixels = data.reshape(-1, self.width, 3)
            return (
                cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixel_format.name == "RGB8" else pixels
            )
        mono = data.reshape(-1, self.width)
        return mono if self._bayer is None else self._demosaic(mono)

    def restart(self) -> int:
        """Reset after lost lines. Returns the number of buffered lines that are dropped."""
        dropped_count = (
            0 if self._buffered_lines is None else len(self._buffered_lines) - self._emitted_count
        )
        self._buffered_lines, self._emitted_count = None, 0
        return dropped_count

    def _demosaic(self, mosaic: np.ndarray) -> np.ndarray:
        if self._buffered_lines is not None:
            mosaic = np.concatenate([self._buffered_lines, mosaic])
        if len(mosaic) < 3:
            self._buffered_lines = mosaic
            return np.empty((0, self.width, 3), mosaic.dtype)
        pixels = cv2.cvtColor(mosaic, self._bayer)[self._emitted_count : -1]
        self._buffered_lines = mosaic[(len(mosaic) - 2) & ~1 :].copy()
        self._emitted_count = len(self._buffered_lines) - 1
        return pixels


def encode_lines(bgr: np.ndarray, pixel_format: PixelFormat, first_line: int = 0) -> np.ndarray:
    """Encode `bgr`, (H, W, 3) uint8, as flat bytes. `first_line` sets the Bayer row parity."""
    if pixel_format.stored_bits == 24:
        return (
            cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB) if pixel_format.name == "RGB8" else bgr
        ).reshape(-1)
    if pixel_format.name.startswith("Bayer"):
        second_row = {"GR": "BG", "RG": "GB", "GB": "RG", "BG": "GR"}[pixel_format.name[5:7]]
        channels = np.array(
            [["BGR".index(c) for c in row] for row in (pixel_format.name[5:7], second_row)]
        )
        y, x = np.indices(bgr.shape[:2])
        pixels = bgr[y, x, channels[(y + first_line) % 2, x % 2]].reshape(-1)
    else:
        pixels = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY).reshape(-1)
    if pixel_format.bits == 8:
        return pixels
    scaled = np.round(pixels * ((2**pixel_format.bits - 1) / 255)).astype("<u2")
    if pixel_format.stored_bits == 16:
        return scaled.view(np.uint8)
    a, b = scaled[::2], scaled[1::2]
    first, middle_bits = (a, a >> 8) if pixel_format.name == "Mono12p" else (a >> 4, a & 15)
    return np.column_stack([first, middle_bits | b << 4, b >> 4]).astype(np.uint8).reshape(-1)
