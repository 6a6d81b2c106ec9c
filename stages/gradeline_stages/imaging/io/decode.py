"""Image files and arrays to 8-bit grey or BGR pixels.

Pillow reads headers, so that an oversized file is refused unread; faster libraries decode.
"""

import contextlib
import os
import re
import stat
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import IO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, WebPImagePlugin  # noqa: F401  (adds WebP)

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.io import integrity
from gradeline_stages.imaging.io.jpeg import JPEG_START, decode_jpeg
from gradeline_stages.imaging.io.raster import Raster, check_size, compute_pixel_aspect

TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
SUFFIXES = TIFF_SUFFIXES | {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".pbm", ".ppm", ".pgm", ".pnm", ".webp",
}  # fmt: skip
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "WEBP")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# The magic number, width, height and maximum value of a binary PGM or PPM, with comments between.
_PNM_HEADER = re.compile(rb"P[56](?:(?:\s|#.*+)++(\d++)){3}\s")
_MAX_READ_BUFFERS = 1024  # IOV_MAX
_KEEP_DEPTH = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR  # unlike UNCHANGED, follows EXIF

Image.preinit()
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def read_image(path: Path, page: int | None = None, bits: int | None = None) -> np.ndarray:
    """Decode a file, or a page of one (from 1). Transparent pixels become dark belt."""
    return render_raster(read_raster(path, page), bits)


def read_deep_image(path: Path, page: int | None = None) -> np.ndarray:
    """As `read_image`, at the file's own depth."""
    raster = read_raster(path, page)
    if raster.alpha is None:
        return raster.pixels
    return _composite_alpha(raster.pixels, raster.alpha, over_white=False)


def read_raster(path: Path, page: int | None = None) -> Raster:
    """Decode a file, or a page of one (from 1). Raises BadInputError if it is damaged."""
    with open_input_file(path) as file:
        if tiff := _import_tiff_reader(file):
            return tiff.read_page(path, page)
        if page not in (None, 1):
            raise BadInputError(f"the file has no page {page}")
        if file.read(3) == JPEG_START:
            file.seek(0)
            return Raster(decode_jpeg(file.read(path.stat().st_size)))
        return _decode_with_opencv(file)


def render_raster(raster: Raster, bits: int | None = None, on_paper: bool = False) -> np.ndarray:
    """Return 8-bit pixels, composited over white if `on_paper`, and otherwise over black.

    `bits` is the depth in use in 16-bit samples, where the file declares no white level.
    """
    if raster.white_level:
        pixels = cv2.convertScaleAbs(raster.pixels, alpha=255 / raster.white_level)
    else:
        pixels = to_eight_bits(raster.pixels, bits)
    return pixels if raster.alpha is None else _composite_alpha(pixels, raster.alpha, on_paper)


def read_pixel_aspect(header: Image.Image) -> float:
    """Return the upright height of a pixel divided by its width, from a Pillow image's header."""
    exif = header.getexif() if "exif" in header.info else Image.Exif()
    resolution = header.info.get("jfif_density") or header.info.get("aspect")
    resolution = resolution or header.info.get("dpi", (0, 0))
    with contextlib.suppress(TypeError, ZeroDivisionError):  # a malformed tag
        if resolution[0] == resolution[1]:
            resolution = (
                exif.get(ExifTags.Base.XResolution, 0),
                exif.get(ExifTags.Base.YResolution, 0),
            )
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        return compute_pixel_aspect(resolution[0], resolution[1], orientation)
    return 1.0


def _import_tiff_reader(file: IO[bytes]) -> ModuleType | None:
    """Return the `tiff` module if `file` is a TIFF. Its libraries are slow to import."""
    is_tiff = file.read(4) in _TIFF_SIGNATURES
    file.seek(0)
    if not is_tiff:
        return None
    from gradeline_stages.imaging.io import tiff

    return tiff


def _decode_with_opencv(file: IO[bytes]) -> Raster:
    """Decode a PNG, BMP, PNM or WebP file."""
    header = _read_header(file)
    check_size(*header.size)
    if (frame_count := getattr(header, "n_frames", 1)) > 1:
        raise BadInputError(f"an animation of {frame_count} frames: save them as files or a TIFF")
    if header.format == "BMP" and (pixels := _read_bgr_rows(file, header)) is not None:
        integrity.check_zeroed_rows(pixels)
        return Raster(pixels, pixel_aspect=read_pixel_aspect(header))
    file.seek(0)
    data = file.read(os.fstat(file.fileno()).st_size)
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), _KEEP_DEPTH)
    if pixels is None and header.format == "BMP" and data[28:30] == b"\x10\0":
        # OpenCV rejects 16-bit bit fields in a version 4 or 5 header.
        pixels = cv2.cvtColor(np.asarray(header.convert("RGB")), cv2.COLOR_RGB2BGR)
    if pixels is None:
        raise BadInputError(f"the {header.format} data is truncated or damaged")
    alpha, white_level = None, None
    if header.has_transparency_data:
        alpha = np.asarray(ImageOps.exif_transpose(header).convert("RGBA").getchannel("A"))
    if header.format == "WEBP":
        integrity.check_webp(data, header.width * header.height)
    elif header.format != "PNG":
        if header.format == "BMP":
            integrity.check_bmp_run_lengths(data, header.info["compression"])
        integrity.check_zeroed_rows(pixels)
    if pnm := _PNM_HEADER.match(data):
        if _PNM_HEADER.match(data, pnm.end() + pixels.nbytes):
            raise BadInputError("a PNM file of several images: save them as files or a TIFF")
        white_level = int(pnm[1]) if int(pnm[1]) not in (255, 65535) else None
    return Raster(pixels, alpha, white_level, read_pixel_aspect(header))


def _read_bgr_rows(file: IO[bytes], header: ImageFile.ImageFile) -> np.ndarray | None:
    """Read a complete 24-bit BMP straight into its array. Returns None for any other BMP."""
    decoder, _, offset, layout = header.tile[0]
    if decoder != "raw" or not isinstance(layout, tuple) or layout[0] != "BGR":
        return None
    _, stride, direction = layout
    rows = np.empty((header.height, stride), np.uint8)
    for start in range(0, header.height, _MAX_READ_BUFFERS):
        buffers = list(rows[::direction][start : start + _MAX_READ_BUFFERS])
        if os.preadv(file.fileno(), buffers, offset + start * stride) < len(buffers) * stride:
            return None
    return np.ascontiguousarray(rows[:, : 3 * header.width]).reshape(header.height, -1, 3)


def read_file(path: Path, max_bytes: int) -> bytes:
    """Return the bytes of `path`. Raises BadInputError if unreadable or over `max_bytes`."""
    with open_input_file(path) as file:
        if path.stat().st_size > max_bytes:
            raise BadInputError(f"the file is larger than the limit of {max_bytes:,} bytes")
        return file.read()


def read_jpeg_bytes(path: Path) -> bytes | None:
    """Return the undecoded contents of `path` if it is a JPEG file, and otherwise None."""
    with open_input_file(path) as file:
        descriptor = file.fileno()
        if os.pread(descriptor, 3, 0) != JPEG_START:
            return None
        return file.read(os.fstat(descriptor).st_size)


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the (width, height) that `read_image` gives for `path`, from the header alone."""
    with open_input_file(path) as file:
        if tiff := _import_tiff_reader(file):
            return tiff.read_size(path)
        header = _read_header(file)
        has_exif = header.format == "JPEG" or "exif" in header.info  # to look would decode a PNG
        is_transposed = has_exif and header.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return header.size[::-1] if is_transposed else header.size


def count_pages(path: Path) -> int:
    """Pages in a TIFF. Where it breaks off, one more is counted, which fails when it is read."""
    with contextlib.suppress(BadInputError), open_input_file(path) as file:
        if tiff := _import_tiff_reader(file):
            return tiff.count_pages(path)
    return 1


def from_array(array: np.ndarray, bits: int | None = None, on_paper: bool = False) -> np.ndarray:
    """Check an array of grey, BGR or BGRA pixels, and bring it to 8 bits."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise BadInputError(f"an array of shape {array.shape} is not a grey, BGR or BGRA image")
    check_size(array.shape[1], array.shape[0])
    if array.ndim == 3 and array.shape[2] == 4:
        color, alpha = to_eight_bits(array[..., :3], bits), to_eight_bits(array[..., 3])
        return _composite_alpha(color, alpha, on_paper)
    return to_eight_bits(array, bits)


def to_eight_bits(pixels: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Scale uint16 `pixels` of depth `bits` to uint8. If `bits` is None, it is detected."""
    pixels = np.ascontiguousarray(pixels)
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype != np.uint16:
        raise BadInputError(f"{pixels.dtype} pixels are not supported: use 8 to 16 bits, unsigned")
    return cv2.convertScaleAbs(pixels, alpha=255 / (2 ** (bits or detect_bit_depth(pixels)) - 1))


def detect_bit_depth(pixels: np.ndarray) -> int:
    """8 for bytes; otherwise the least of 10, 12, 14 and 16 bits that holds every pixel."""
    if pixels.dtype == np.uint8:
        return 8
    used_bits = int(pixels.max()).bit_length()
    return max(10, used_bits + used_bits % 2)


def _composite_alpha(pixels: np.ndarray, alpha: np.ndarray, over_white: bool) -> np.ndarray:
    if over_white:
        return ~_composite_alpha(~pixels, alpha, over_white=False)
    # Frame grabbers often leave a fourth channel at zero, meaning nothing by it.
    if alpha.min() == alpha.max():
        return pixels
    return cv2.multiply(
        pixels, cv2.merge([alpha.astype(pixels.dtype)] * (pixels.size // alpha.size)), scale=1 / 255
    )


@contextlib.contextmanager
def open_input_file(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` for reading, and convert any exception in the block to BadInputError."""
    with convert_input_errors():
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise BadInputError(
                "a directory that cannot be listed, or is nested over 100 levels deep"
            )
        if not stat.S_ISREG(status.st_mode):
            raise BadInputError("not a regular file")
        if not status.st_size:
            raise BadInputError("the file is empty")
        with path.open("rb") as file, warnings.catch_warnings():
            yield file


@contextlib.contextmanager
def convert_input_errors() -> Iterator[None]:
    """Convert any exception in a block that reads or decodes a file to BadInputError."""
    try:
        yield
    except BadInputError:
        raise
    except Exception as error:  # Pillow's parsers raise all kinds
        if isinstance(error, OSError) and error.strerror:
            raise BadInputError(f"the file cannot be read: {error.strerror}") from error
        if "unknown pixel mode" in str(error):
            raise BadInputError("its pixels are not 8 to 16 bits, unsigned") from error
        raise BadInputError(f"the file is truncated or damaged: {str(error).strip()}") from error


def _read_header(file: IO[bytes]) -> ImageFile.ImageFile:
    # Image.open would apply Pillow's process-wide pixel limit, which a large sheet exceeds.
    warnings.simplefilter("ignore")
    file.seek(0)
    magic = file.read(16)
    file.seek(0)
    for name in _PILLOW_FORMATS:
        parse, accepts = Image.OPEN[name]
        if accepts and accepts(magic) is True:
            return parse(file, "")
    raise BadInputError("not a JPEG, PNG, BMP, PPM, WebP or TIFF image")
