"""Checks of the images in a PDF. PDFium draws whatever it can decode, and reports no damage."""

import contextlib
import math
import zlib

import imagecodecs
import numpy as np
import pypdfium2 as pdfium

from gradeline_stages.imaging.io import integrity
from gradeline_stages.imaging.io.jpeg import check_jpeg
from gradeline_stages.imaging.io.raster import MAX_PIXELS, check_size

# The longest run of zero bytes that an encoder writes, for filters without a checksum.
_MAX_ZERO_RUNS = {
    "ASCII85Decode": 8,
    "ASCIIHexDecode": 8,
    "LZWDecode": 8,
    "RunLengthDecode": 130,
    "JPXDecode": 255,
    "JBIG2Decode": 255,
}
_CHUNK_BYTES = 1 << 14
_MAX_INFLATED_BYTES = 4 * MAX_PIXELS
_DEFAULT_FAX_WIDTH = 1728
_JPEG_END = b"\xff\xd9"
_SYNC_FLUSH_MARKER = b"\0\0\xff\xff"


def check_image(image: pdfium.PdfImage) -> None:
    """Raise ValueError or `zlib.error` if the stream of `image` is damaged."""
    width, height = image.get_px_size()
    check_size(width, height)
    filters = image.get_filters()
    data, inflated_size = bytes(image.get_data()), None
    outer_filter = filters[0] if filters else ""
    if outer_filter == "FlateDecode":
        inflated_size = _check_flate(data, (4 * width + 1) * height)
    elif outer_filter in _MAX_ZERO_RUNS:
        integrity.check_zero_runs(data, _MAX_ZERO_RUNS[outer_filter])
    if filters == ["FlateDecode"] and inflated_size is not None:
        return _check_sample_count(image, inflated_size)
    data = bytes(image.get_data(decode_simple=True))
    if "DCTDecode" in filters:
        check_jpeg(append_jpeg_end_marker(data))
    elif "CCITTFaxDecode" in filters:
        _check_fax(data, width, height)
    elif set(filters) <= set(pdfium.PdfImage.SIMPLE_FILTERS):
        _check_sample_count(image, len(data))


def append_jpeg_end_marker(data: bytes) -> bytes:
    """Return `data` with the end marker that some writers omit. Missing blocks still fail."""
    is_zero_filled = data.endswith(bytes(3))
    return data if is_zero_filled or data.endswith(_JPEG_END) else data + _JPEG_END


def _check_sample_count(image: pdfium.PdfImage, byte_count: int) -> None:
    """Check that `byte_count` decompressed bytes fill `image`."""
    width, height = image.get_px_size()
    depth = image.get_metadata().bits_per_pixel
    # PDFium reports the depth after conversion, so the stored depth may be any lower one.
    row_sizes = [math.ceil(width * bits / 8) for bits in (1, 2, 3, 4, 6, 8, 12, 16) if bits < depth]
    # A PNG predictor adds a byte to each row, and a writer may add a line ending to the stream.
    is_lower_depth = any(
        0 <= byte_count - height * (size + extra) <= 2 for size in row_sizes for extra in (0, 1)
    )
    if byte_count < height * math.ceil(width * min(depth, 24) / 8) and not is_lower_depth:
        raise ValueError(f"an image of {width} x {height} pixels has only {byte_count} bytes")


def _check_flate(data: bytes, max_expected_size: int) -> int:
    """Return the inflated size of `data`, and verify its checksum if the writer included one."""
    with contextlib.suppress(imagecodecs.DeflateError):  # the fastest, for a regular stream
        return len(imagecodecs.deflate_decode(data, out=np.empty(max_expected_size, np.uint8)))
    for start, window_bits in ((0, zlib.MAX_WBITS), (2, -zlib.MAX_WBITS)):
        inflater, size = zlib.decompressobj(window_bits), 0
        for offset in range(start, len(data), _CHUNK_BYTES):
            size += len(inflater.decompress(data[offset : offset + _CHUNK_BYTES]))
            if size > _MAX_INFLATED_BYTES:
                raise ValueError(f"an image inflates to over {_MAX_INFLATED_BYTES:,} bytes")
            if inflater.eof:
                return size
    if data.endswith(_SYNC_FLUSH_MARKER):  # the caller checks that no sample is missing
        return size
    raise ValueError("the Deflate data of an image is incomplete")


def _check_fax(data: bytes, width: int, height: int) -> None:
    """PDFium does not expose the decoding parameters, so `data` must be valid under any of them."""
    for columns in dict.fromkeys((width, width + -width % 8, _DEFAULT_FAX_WIDTH)):
        for is_2d, has_eol, is_aligned in (
            (True, False, False),
            (True, False, True),
            (True, True, False),
            (False, True, False),
            (False, False, False),
            (False, False, True),
        ):
            with contextlib.suppress(ValueError):
                return integrity.check_ccitt(
                    data, columns, height, is_2d=is_2d, has_eol=has_eol, is_aligned=is_aligned
                )
    raise ValueError(f"the CCITT data of an image does not hold {height} valid rows")
