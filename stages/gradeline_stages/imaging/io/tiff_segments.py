"""The strips or tiles of a TIFF page, checked and decoded into samples.

tifffile and libtiff fill a missing or short segment with zeros, so each one is checked here.
"""

import copy
import math
from collections.abc import Iterator

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, FILLORDER, PHOTOMETRIC, TIFF, TiffPage

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.io import integrity
from gradeline_stages.imaging.io.jpeg import check_jpeg, decode_strictly
from gradeline_stages.imaging.io.raster import check_size

_CCITT = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
# The longest run of zero bytes that an encoder writes, for formats without a checksum.
_MAX_ZERO_RUNS: dict[int, int] = {
    COMPRESSION.LZW: 8,
    COMPRESSION.PACKBITS: 130,
    COMPRESSION.ZSTD: 255,
    COMPRESSION.JPEG2000: 255,
}


def read_samples(page: TiffPage) -> np.ndarray:
    """Return the samples of `page` as stored, of shape (H, W, samples per pixel).

    Raises ValueError, or the codec's error, if a segment is damaged.
    """
    plane_count, _, height, width, sample_count = page.shaped
    samples = np.empty((plane_count, height, width, sample_count), page.dtype)
    is_byte_stream = page.compression not in (*TIFF.IMAGE_COMPRESSIONS, *_CCITT)
    decoder = page
    if is_byte_stream:  # decompressed here, and only unpacked by tifffile
        decoder = copy.copy(page)
        decoder.compression, decoder.fillorder = COMPRESSION.NONE, FILLORDER.MSB2LSB
    for index, data in enumerate(read_segments(page)):
        _, (plane, _, top, left, _), shape = decoder.decode(None, index)
        target = samples[plane, top : top + shape[1], left : left + shape[2]]
        if page.compression == COMPRESSION.JPEG:
            segment = _decode_jpeg_segment(page, data)
            if segment is not None:
                target[:] = _crop_segment(segment, target.shape)
                continue
        elif is_byte_stream:
            data = _decompress_segment(page, data, shape, target.shape[0])
        else:
            _check_coded_segment(page, data, shape)
        segment = decoder.decode(data, index, jpegtables=page.jpegtables)[0]
        assert segment is not None
        target[:] = _crop_segment(segment[0], target.shape)
    if page.compression == COMPRESSION.NONE and not page.extrasamples:
        for plane_samples in samples:
            _check_uncompressed_plane(page, plane_samples)
    return samples[0] if plane_count == 1 else np.stack(list(samples[..., 0]), axis=2)


def read_segments(page: TiffPage) -> Iterator[bytes]:
    """Yield the compressed strips or tiles. Raises ValueError if one is missing or zeroed."""
    if page.is_tiled:
        check_size(page.tilewidth, page.tilelength)
    file, count = page.parent.filehandle, math.prod(page.chunked)
    if (listed_count := min(len(page.dataoffsets), len(page.databytecounts))) < count:
        raise ValueError(f"the TIFF page lists {listed_count} of its {count} strips or tiles")
    for index in range(count):
        offset, size = page.dataoffsets[index], page.databytecounts[index]
        if page.compression == COMPRESSION.NONE:  # its size is known, and often overstated
            size = min(size, file.size - offset)
        if not offset or size <= 0 or offset + size > file.size:
            raise ValueError(f"strip or tile {index + 1} of {count} is not in the file")
        file.seek(offset)
        data = file.read(size)
        if max_length := _MAX_ZERO_RUNS.get(page.compression):
            integrity.check_zero_runs(data, max_length)
        yield data


def _decompress_segment(
    page: TiffPage, data: bytes, shape: tuple[int, ...], row_count: int
) -> bytes:
    """Return the bytes of a segment of `shape`, whose first `row_count` rows are in the image."""
    if page.fillorder == FILLORDER.LSB2MSB:
        data = bytes(imagecodecs.bitorder_decode(data))
    row_size = math.ceil(shape[2] * shape[3] * page.bitspersample / 8)
    full_size = row_size * (page.tilelength or page.rowsperstrip)
    if page.compression == COMPRESSION.NONE:
        data = data[:full_size]
    elif page.compression == COMPRESSION.LERC:  # its decoder returns an array
        data = imagecodecs.lerc_decode(data).tobytes()
    elif page.compression in TIFF.DECOMPRESSORS:
        data = TIFF.DECOMPRESSORS[page.compression](data, out=full_size + 2)
    else:
        raise BadInputError(f"TIFF compression {page.compression} is not supported")
    # The last segment may be padded with whole rows, and any segment with one byte.
    excess = len(data) - row_count * row_size
    if excess < 0 or (page.compression != COMPRESSION.NONE and excess % row_size > 1):
        raise ValueError(f"a strip or tile has {len(data)} bytes, not {row_count * row_size}")
    return data


def _crop_segment(segment: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if (cropped := segment[: shape[0], : shape[1]]).shape != shape:
        raise ValueError(f"a strip or tile has shape {segment.shape}, not {shape}")
    return cropped


def _decode_jpeg_segment(page: TiffPage, data: bytes) -> np.ndarray | None:
    """Check a segment. Return its (H, W, C) samples, or None if tifffile must decode them."""
    data = page.jpegtables[:-2] + data[2:] if page.jpegtables else data
    if page.shaped[-1] == 1 and page.bitspersample == 8:  # gray, or one plane of several
        return decode_strictly(data, "GRAY")
    if page.photometric == PHOTOMETRIC.YCBCR and page.shaped[-1] == 3:
        return decode_strictly(data, "RGB")
    check_jpeg(data)
    return None


def _check_coded_segment(page: TiffPage, data: bytes, shape: tuple[int, ...]) -> None:
    if page.compression == COMPRESSION.WEBP:
        integrity.check_webp(data, shape[1] * shape[2])
    elif page.compression in _CCITT:
        is_group_3 = page.compression == COMPRESSION.CCITTFAX3
        integrity.check_ccitt(
            bytes(imagecodecs.bitorder_decode(data))
            if page.fillorder == FILLORDER.LSB2MSB
            else data,
            width=shape[2],
            height=shape[1],
            is_2d=bool(page.tags.valueof("T4Options", 0) & 1)
            if is_group_3
            else page.compression == COMPRESSION.CCITTFAX4,
            has_eol=is_group_3,
            is_aligned=page.compression == COMPRESSION.CCITTRLE,
        )


def _check_uncompressed_plane(page: TiffPage, samples: np.ndarray) -> None:
    """Check (H, W, C) `samples` for zeroed rows, and for zeroed tiles between textured ones."""
    if page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED):
        return
    # Where zero is white, a blank margin is more likely than a zeroed last strip.
    is_black = page.photometric != PHOTOMETRIC.MINISWHITE
    integrity.check_zeroed_rows(samples, page.rowsperstrip if is_black else None)
    if not page.is_tiled:
        return
    for top in range(0, samples.shape[0], page.tilelength):
        for left in range(0, samples.shape[1], page.tilewidth):
            rows, columns = slice(top, top + page.tilelength), slice(left, left + page.tilewidth)
            if samples[top, left].any() or samples[rows, columns].any():
                continue
            borders = (
                samples[max(top - 1, 0) : top, columns],
                samples[rows.stop : rows.stop + 1, columns],
                samples[rows, max(left - 1, 0) : left],
                samples[rows, columns.stop : columns.stop + 1],
            )
            if sum(border.all() and integrity.is_textured(border) for border in borders) >= 2:
                raise ValueError(f"the tile at x = {left}, y = {top} is filled with zeros")
