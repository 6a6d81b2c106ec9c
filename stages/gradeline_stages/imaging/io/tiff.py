"""The pages of a TIFF file as pixels, interpreted by their tags."""

import contextlib
import functools
import logging
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.io.raster import (
    Raster,
    apply_orientation,
    check_size,
    compute_pixel_aspect,
)
from gradeline_stages.imaging.io.tiff_segments import read_samples, read_segments

_CHANNEL_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.MASK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
# In gray levels, after smoothing. A pencil mark that only one of two pages has differs by more.
_MAX_PREVIEW_DIFFERENCE = 20
_C2PA_MANIFEST_TAG = 52545  # content credentials, in an IFD of their own

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # damage is reported as an error


class _PageEntry(NamedTuple):
    offset: int  # of the image file directory (IFD)
    size: tuple[int, int]  # width and height, as stored
    mask_offset: int | None = None


def count_pages(path: Path) -> int:
    """Return the number of pages. If the IFD chain is broken, one more that cannot be read."""
    return len(_get_page_index(path))


def read_size(path: Path) -> tuple[int, int]:
    """Return the upright width and height of the first page."""
    with _open_file(path) as file:
        entry = _get_page_entry(path, 1)
        is_transposed = _get_orientation(_read_ifd(file, entry.offset)) > 4
    return entry.size[::-1] if is_transposed else entry.size


def is_compressed(path: Path, page_number: int) -> bool:
    """Return whether the samples of a page, counted from 1, are compressed."""
    with _open_file(path) as file:
        page = _read_ifd(file, _get_page_entry(path, page_number).offset)
    return page.compression != COMPRESSION.NONE


def read_page(path: Path, page_number: int | None) -> Raster:
    """Decode a page, counted from 1, or the only page if `page_number` is None."""
    if page_number is None and count_pages(path) > 1 and _get_page_entry(path, 2):
        raise BadInputError("a TIFF of several pages must be named .tif or .tiff")
    with _open_file(path) as file:
        return _decode_page(file, _get_page_entry(path, page_number or 1))


def _open_file(path: Path) -> TiffFile:
    # tifffile would read every page of these microscopy formats on opening.
    return TiffFile(path, is_lsm=False, is_ndpi=False, is_scanimage=False)


def _read_ifd(file: TiffFile, offset: int) -> TiffPage:
    file.filehandle.seek(offset)
    return TiffPage(file, 0)


def _get_orientation(page: TiffPage) -> int:
    return int(page.tags.valueof("Orientation", 1))


def _get_page_entry(path: Path, page_number: int) -> _PageEntry:
    entries = _get_page_index(path)
    if page_number > len(entries) or not (entry := entries[page_number - 1]):
        raise ValueError(f"the directory of page {page_number} is missing")
    return entry


def _get_page_index(path: Path) -> list[_PageEntry | None]:
    status = path.stat()
    return _build_page_index(
        path, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    )


@functools.lru_cache(maxsize=16)
def _build_page_index(path: Path, file_signature: tuple[int, ...]) -> list[_PageEntry | None]:
    """Return the pages, without previews and masks, and a final None if the IFD chain is broken.

    It is cached, because following the chain again for each page would take quadratic time.
    """
    entries: list[_PageEntry] = []
    previews: list[_PageEntry] = []
    with _open_file(path) as file:
        is_broken = False
        try:
            for page in _iterate_ifds(file):
                entry = _PageEntry(page.offset, (page.imagewidth, page.imagelength))
                if page.is_mask:
                    if entries and entries[-1].size == entry.size:
                        entries[-1] = entries[-1]._replace(mask_offset=page.offset)
                elif page.is_reduced:
                    previews.append(entry)
                elif entries and _is_preview(file, entries[-1], entry):
                    entries[-1] = entry
                elif not (entries and _is_preview(file, entry, entries[-1])):
                    entries.append(entry)
        except ValueError, TypeError, IndexError, struct.error:
            is_broken = True
    if not entries and previews and not is_broken:  # every page is flagged as reduced
        full_size = max(entry.size for entry in previews)
        entries = [entry for entry in previews if entry.size == full_size]
    return [*entries, None] if is_broken or not entries else [*entries]


def _iterate_ifds(file: TiffFile) -> Iterator[TiffPage]:
    """Yield each IFD of the main chain, and the SubIFDs of a preview."""
    layout, handle = file.tiff, file.filehandle
    offset, visited = file.pages.first.offset, set[int]()
    while offset and offset not in visited:
        page = _read_ifd(file, offset)
        if page.imagewidth and page.imagelength:
            yield page
        elif _C2PA_MANIFEST_TAG not in page.tags:
            raise ValueError(f"the IFD at offset {offset} has no image")
        if page.is_reduced:  # TIFF/EP stores the full image below its thumbnail
            yield from (_read_ifd(file, child) for child in page.subifds or ())
        visited.add(offset)
        handle.seek(offset)
        (tag_count,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
        handle.seek(offset + layout.tagnosize + tag_count * layout.tagsize)
        (offset,) = struct.unpack(layout.offsetformat, handle.read(layout.offsetsize))


def _is_preview(file: TiffFile, candidate: _PageEntry, original: _PageEntry) -> bool:
    """Return whether `candidate` is a copy of `original` at half its size or less.

    Some writers do not flag thumbnails and pyramid levels as reduced.
    """
    (width, height), (full_width, full_height) = candidate.size, original.size
    scale = max(candidate.size) / max(original.size)
    if scale > 0.51 or max(abs(scale * full_width - width), abs(scale * full_height - height)) > 2:
        return False
    with contextlib.suppress(Exception):  # a page that cannot be decoded fails when it is read
        images: list[np.ndarray] = []
        for entry in (candidate, original):
            raster = _decode_page(file, entry)
            gray = np.atleast_3d(raster.pixels)[..., raster.pixels.ndim - 2]  # or green
            gray = cv2.convertScaleAbs(
                gray, alpha=255 / (raster.white_level or np.iinfo(gray.dtype).max)
            )
            size = images[0].shape[::-1] if images else gray.shape[::-1]
            reduced = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
            images.append(cv2.GaussianBlur(reduced, (0, 0), 3))
        return bool(cv2.absdiff(*images).max() <= _MAX_PREVIEW_DIFFERENCE)
    return False


def _decode_page(file: TiffFile, entry: _PageEntry) -> Raster:
    page = _read_ifd(file, entry.offset)
    check_size(*entry.size)
    if page.sampleformat != 1 or page.bitspersample not in range(1, 17) or page.imagedepth > 1:
        raise BadInputError("its pixels are not 8 to 16 bits, unsigned")
    if page.photometric not in _CHANNEL_COUNTS or page.samplesperpixel > 8:
        raise BadInputError(
            f"TIFF photometric interpretation {page.photometric} with {page.samplesperpixel} "
            "samples per pixel is not supported: save it as gray or RGB"
        )
    is_converted = page.photometric == PHOTOMETRIC.CIELAB or (
        page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG
    )
    if is_converted or page.compression == COMPRESSION.OJPEG:
        raster = Raster(_convert_with_libtiff(page))
    else:
        raster = _interpret_samples(page, read_samples(page))
    alpha, orientation = raster.alpha, _get_orientation(page)
    if entry.mask_offset:
        is_opaque = read_samples(_read_ifd(file, entry.mask_offset))[..., 0] > 0
        alpha = is_opaque * (np.uint8(255) if alpha is None else alpha)
    return Raster(
        apply_orientation(raster.pixels, orientation),
        None if alpha is None else apply_orientation(alpha, orientation),
        raster.white_level,
        compute_pixel_aspect(*_read_resolution(page), orientation),
    )


def _read_resolution(page: TiffPage) -> tuple[float, float]:
    with contextlib.suppress(TypeError, ValueError, ZeroDivisionError):  # unset or malformed
        (x, x_divisor), (y, y_divisor) = map(page.tags.valueof, ("XResolution", "YResolution"))
        return x / x_divisor, y / y_divisor
    return 0, 0


def _interpret_samples(page: TiffPage, samples: np.ndarray) -> Raster:
    """Convert (H, W, samples per pixel) `samples` to gray or BGR, with their alpha."""
    max_value = 2**page.bitspersample - 1
    samples = samples.view(np.uint8) if samples.dtype == bool else samples
    channel_count = _CHANNEL_COUNTS[page.photometric]
    if page.photometric == PHOTOMETRIC.RGB and samples.shape[2] < 3:
        channel_count = 1
    pixels, alpha = samples[..., :channel_count], None
    if (channel_count, samples.shape[2]) == (3, 4):  # faster than a copy of the slice
        pixels = cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB)
    if page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
        pixels = max_value - pixels
    extra_types = page.extrasamples or (EXTRASAMPLE.UNASSALPHA,)
    for index, extra_type in zip(range(channel_count, samples.shape[2]), extra_types, strict=False):
        if alpha is None and extra_type != EXTRASAMPLE.UNSPECIFIED:
            alpha = cv2.convertScaleAbs(samples[..., index], alpha=255 / max_value)
            if extra_type == EXTRASAMPLE.ASSOCALPHA and alpha.min() < alpha.max():
                gain = np.float32(max_value) / np.maximum(samples[..., index, None], 1)
                pixels = np.minimum(pixels * gain + 0.5, max_value).astype(samples.dtype)
    if page.photometric == PHOTOMETRIC.PALETTE:
        colormap = np.asarray(page.colormap)
        palette = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8)
        return Raster(
            cv2.merge(
                [
                    cv2.LUT(pixels, np.resize(row, 256))
                    if pixels.dtype == np.uint8
                    else row[pixels]
                    for row in palette[::-1]
                ]
            ),
            alpha,
        )
    if page.photometric == PHOTOMETRIC.SEPARATED:
        *cmy, black = cv2.split(max_value - pixels)
        pixels = cv2.merge([cv2.multiply(ink, black, scale=1 / max_value) for ink in cmy])
    pixels = pixels[..., 0] if channel_count == 1 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    if page.bitspersample < 8:
        return Raster(cv2.convertScaleAbs(pixels, alpha=255 / max_value), alpha)
    return Raster(pixels, alpha, max_value if 8 < page.bitspersample < 16 else None)


def _convert_with_libtiff(page: TiffPage) -> np.ndarray:
    """Return unrotated BGR pixels for YCbCr, Lab and old-style JPEG, which tifffile leaves raw."""
    handle, layout = page.parent.filehandle, page.parent.tiff
    # A sparse copy of the file with only this page in it, so that the other pages cost no time.
    data = np.zeros(handle.size, np.uint8)
    ranges = [(0, 16), (page.offset, layout.tagnosize + len(page.tags) * layout.tagsize)]
    ranges += [(tag.valueoffset, tag.valuebytecount) for tag in page.tags]
    if page.compression == COMPRESSION.OJPEG:  # its tables may be anywhere
        ranges = [(0, handle.size)]
    for offset, size in ranges:
        handle.seek(offset)
        target = data[offset : offset + size]
        target[:] = np.frombuffer(handle.read(len(target)), np.uint8)
    for offset, segment in zip(page.dataoffsets, read_segments(page), strict=False):
        data[offset : offset + len(segment)] = np.frombuffer(segment, np.uint8)
    struct.pack_into(layout.offsetformat, data.data, layout.offsetsize, page.offset)
    rgba = imagecodecs.tiff_decode(data.data, asrgb=True)
    # libtiff applies the flips of the orientation, but not its transposition. This undoes them.
    flips = (_get_orientation(page) - 1) % 4 + 1
    return apply_orientation(cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGR), flips)
