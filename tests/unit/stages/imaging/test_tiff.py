"""A TIFF gives the pixels that its tags describe, or fails."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.io.decode import count_pages, read_image, read_image_size
from gradeline_stages.imaging.io.scans import read_scan
from support.image_files import make_page, make_texture, zero_bytes

BGR = make_texture()
RGB, GRAY = BGR[..., ::-1].copy(), BGR[..., 1].copy()
RGB_16 = RGB.astype(np.uint16) * 257
ALPHA = np.where(np.arange(GRAY.shape[1]) < 50, 128, np.full_like(GRAY, 255))
PALETTE = np.stack([np.arange(256), np.arange(256)[::-1], np.arange(256) // 2]).astype(np.uint16)
COMPRESSIONS = [None, "lzw", "zlib", "packbits", "zstd", "lzma", "jpeg", "png", "webp", "jpeg2000"]
FAX_ENCODINGS = [("group4", 0), ("group3", 0), ("group3", 1), ("group3", 5), ("tiff_ccitt", 0)]
LAYOUTS = {"strips": {"rowsperstrip": 48}, "tiles": {"tile": (48, 80)}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image.tif"


def assert_close(actual, expected, tolerance=1):
    assert actual.shape == expected.shape
    assert cv2.absdiff(actual, expected).max() <= tolerance


def get_segment(path, index):
    with tifffile.TiffFile(path) as file:
        return file.pages.first.dataoffsets[index], file.pages.first.databytecounts[index]


def shorten_segment(path, index):
    with tifffile.TiffFile(path, mode="r+") as file:
        page = file.pages.first
        sizes = list(page.databytecounts)
        sizes[index] //= 2
        page.tags["TileByteCounts" if page.is_tiled else "StripByteCounts"].overwrite(sizes)


def write_fax(path, page, compression, t4_options):
    # RowsPerStrip, FillOrder and T4Options
    tags = {278: 120, 266: 1 + t4_options % 2} | ({292: t4_options} if t4_options else {})
    Image.fromarray(page > 0).save(path, compression=compression, tiffinfo=tags)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_each_compression_is_decoded(path, compression, layout):
    tifffile.imwrite(path, RGB, compression=compression, **LAYOUTS[layout])
    assert_close(read_image(path), BGR, 40 if compression == "jpeg" else 0)


@pytest.mark.parametrize("damage", ["zeroed", "partly zeroed", "shortened"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_damaged_segment_fails(path, compression, layout, damage):
    tifffile.imwrite(path, RGB, compression=compression, **LAYOUTS[layout])
    offset, size = get_segment(path, 1)
    if damage == "shortened":
        shorten_segment(path, 1)
    elif damage == "zeroed" or (compression, layout) == (None, "tiles"):
        path.write_bytes(zero_bytes(path.read_bytes(), offset, size))
    else:
        path.write_bytes(zero_bytes(path.read_bytes(), offset + size // 2, size // 4))
    with pytest.raises(BadInputError, match="damaged"):
        read_image(path)


@pytest.mark.parametrize(("compression", "t4_options"), FAX_ENCODINGS)
def test_valid_fax_data_is_decoded(path, compression, t4_options):
    generator = np.random.default_rng(0)
    noise = [generator.random((130, 1 + 67 * n)) < n / 8 for n in range(9)]
    wide = np.arange(6000) > generator.integers(-500, 6500, (130, 1))
    for page in [make_page(), *(bits * np.uint8(255) for bits in (*noise, wide, ~wide))]:
        write_fax(path, page, compression, t4_options)
        assert_close(read_image(path), page, 0)


@pytest.mark.parametrize("damage", ["zeroed", "random", "shortened"])
@pytest.mark.parametrize(("compression", "t4_options"), FAX_ENCODINGS)
def test_damaged_fax_data_fails(path, compression, t4_options, damage):
    write_fax(path, make_page(), compression, t4_options)
    (offset, size), data = get_segment(path, 0), bytearray(path.read_bytes())
    start = offset + size // 2
    data[start : start + 64] = (
        bytes(64) if damage == "zeroed" else np.random.default_rng(0).bytes(64)
    )
    if damage == "shortened":
        shorten_segment(path, 0)
    else:
        path.write_bytes(data)
    with pytest.raises(BadInputError, match="CCITT data is invalid"):
        read_image(path)


SAMPLE_LAYOUTS = {
    "white is zero": (~GRAY, {"photometric": "miniswhite"}, GRAY),
    "white is zero, 16 bits": (~RGB_16[..., 1], {"photometric": "miniswhite"}, GRAY),
    "planar": (np.moveaxis(RGB, 2, 0), {"planarconfig": "separate", "photometric": "rgb"}, BGR),
    "planar tiles, 16 bits": (
        np.moveaxis(RGB_16, 2, 0),
        {"planarconfig": "separate", "photometric": "rgb", "tile": (48, 80), "compression": "lzw"},
        BGR,
    ),
    "big-endian predictor": (
        RGB_16, {"byteorder": ">", "compression": "zlib", "predictor": True}, BGR
    ),
    "BigTIFF": (RGB, {"bigtiff": True, "byteorder": ">"}, BGR),
    "packed 12 bits": (RGB_16 >> 4, {"bitspersample": 12}, BGR),
    "packed 12 bits, dark": (RGB_16 >> 7, {"bitspersample": 12}, BGR >> 3),
    "packed 10 bits": (RGB_16[..., 1] >> 6, {"bitspersample": 10}, GRAY),
    "packed 4 bits": (GRAY >> 4, {"bitspersample": 4}, (GRAY >> 4) * 17),
    "palette": (GRAY, {"colormap": PALETTE * 257}, PALETTE.T[GRAY][..., ::-1].astype(np.uint8)),
    "CMYK": (np.dstack([~RGB, 0 * GRAY]), {"photometric": "separated"}, BGR),
    "YCbCr": (
        cv2.cvtColor(BGR, cv2.COLOR_BGR2YCrCb)[..., [0, 2, 1]],
        {"photometric": "ycbcr", "subsampling": (1, 1), "compression": "lzw"},
        BGR,
    ),
    "infrared channel": (np.dstack([RGB, ALPHA]), {"extrasamples": ["unspecified"]}, BGR),
}  # fmt: skip


@pytest.mark.parametrize("name", SAMPLE_LAYOUTS)
def test_each_sample_layout_gives_the_same_pixels(path, name):
    samples, options, expected = SAMPLE_LAYOUTS[name]
    for _ in range(2):
        tifffile.imwrite(path, samples, append=True, **options)
    assert_close(read_image(path, 2), expected, 2)


@pytest.mark.parametrize("alpha_type", ["assocalpha", "unassalpha"])
def test_alpha_is_applied_once(path, alpha_type):
    over_black = (GRAY * (ALPHA / 255)).round().astype(np.uint8)
    stored = over_black if alpha_type == "assocalpha" else GRAY
    tifffile.imwrite(path, np.dstack([stored] * 3 + [ALPHA]), extrasamples=[alpha_type])
    assert_close(read_image(path)[..., 0].copy(), over_black)
    assert_close(read_scan(path), over_black + ~ALPHA)


@pytest.mark.parametrize("mode", ["RGB", "YCbCr"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_is_applied(path, orientation, mode):
    image = Image.fromarray(RGB)
    image.convert(mode).save(path, tiffinfo={274: orientation})
    image.getexif()[274] = orientation
    expected = ImageOps.exif_transpose(image)
    assert_close(read_image(path), np.array(expected)[..., ::-1].copy(), 3)
    assert read_image_size(path) == expected.size


@pytest.mark.parametrize("subfile_type", [1, 0], ids=["flagged", "unflagged"])
@pytest.mark.parametrize("divisors", [(1, 4), (1, 2, 4), (4, 1)])
def test_a_preview_is_not_a_page(path, divisors, subfile_type):
    with tifffile.TiffWriter(path) as writer:
        for image in (RGB, RGB[::-1]):
            for n in divisors:
                writer.write(image[::n, ::n], subfiletype=subfile_type * (n > 1))
    assert count_pages(path) == 2
    assert_close(read_image(path, 2), BGR[::-1].copy())


def test_a_smaller_page_with_other_content_is_a_page(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(make_page(seed=1))
        writer.write(make_page(seed=2)[::2, ::2])
    assert count_pages(path) == 2


@pytest.mark.parametrize("divisors", [(1, 4), (4, 1)], ids=["pyramid", "TIFF/EP"])
def test_the_full_image_is_read_from_a_tree_of_subifds(path, divisors):
    with tifffile.TiffWriter(path) as writer:
        for index, n in enumerate(divisors):
            writer.write(RGB[::n, ::n], subfiletype=int(n > 1), subifds=1 - index or None)
    assert_close(read_image(path), BGR)


def test_a_mask_subfile_is_the_alpha_of_its_page(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(GRAY)
        writer.write(ALPHA == 255, photometric="mask", subfiletype=4)
    assert_close(read_image(path), GRAY * (ALPHA == 255))


def test_reading_every_page_parses_a_bounded_number_of_ifds_per_page(path, monkeypatch):
    with tifffile.TiffWriter(path) as writer:
        for level in range(200):
            writer.write(np.full((8, 8), level, np.uint8))
    parsed, parse = [], tifffile.TiffPage.__init__
    monkeypatch.setattr(
        tifffile.TiffPage, "__init__", lambda *args, **kw: parsed.append(parse(*args, **kw))
    )
    assert [read_image(path, n + 1)[0, 0] for n in range(count_pages(path))] == list(range(200))
    assert 200 <= len(parsed) <= 4 * 200


def test_a_page_that_is_appended_later_is_counted(path):
    for page_count in (1, 2):
        tifffile.imwrite(path, GRAY, append=True)
        assert count_pages(path) == page_count


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint32])
def test_unsupported_sample_types_are_named(path, dtype):
    tifffile.imwrite(path, GRAY.astype(dtype))
    with pytest.raises(BadInputError, match="not 8 to 16 bits, unsigned"):
        read_image(path)
