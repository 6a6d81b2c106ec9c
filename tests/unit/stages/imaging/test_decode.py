import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.io.decode import count_pages, from_array, read_image
from support.boards import KNOT, draw_board, save_image

IMAGE = draw_board(KNOT).image
SUFFIXES = [".jpg", ".png", ".bmp", ".ppm", ".webp", ".tif"]


def is_close(actual, expected=IMAGE):
    return actual.shape == expected.shape and cv2.absdiff(actual, expected).mean() < 3


def as_pillow(pixels):
    return Image.fromarray(pixels[..., ::-1])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_file_format_is_decoded(tmp_path, suffix):
    assert is_close(read_image(save_image(tmp_path / f"a{suffix}", IMAGE)))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("pixels", [IMAGE, IMAGE[..., 1]], ids=["colour", "grey"])
def test_high_bit_depths_are_scaled_to_eight_bits(tmp_path, suffix, bits, pixels):
    deep = pixels.astype(np.uint16) << (bits - 8)
    assert is_close(read_image(save_image(tmp_path / f"a{suffix}", deep)), pixels)


def test_a_stated_depth_keeps_a_dark_image_dark():
    dark = np.full((4, 4), 400, np.uint16)
    assert from_array(dark, bits=12).max() == 25


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_exif_orientation_is_applied(tmp_path, suffix, orientation, quarter_turns, has_alpha):
    exif, stored = Image.Exif(), as_pillow(np.rot90(IMAGE, quarter_turns))
    exif[0x0112] = orientation
    if has_alpha and suffix != ".jpg":
        stored.putalpha(255)
        stored.putpixel((0, 0), (0, 0, 0, 0))
    stored.save(tmp_path / f"a{suffix}", exif=exif, **{"quality": 95} if suffix != ".tif" else {})
    assert is_close(read_image(tmp_path / f"a{suffix}"))


@pytest.mark.parametrize("alpha", [0, 255])
def test_constant_alpha_is_ignored(tmp_path, alpha):
    with_alpha = np.dstack([IMAGE, np.full(IMAGE.shape[:2], alpha, np.uint8)])
    assert is_close(read_image(save_image(tmp_path / "a.png", with_alpha)))
    assert is_close(from_array(with_alpha))


def test_transparent_pixels_are_belt(tmp_path):
    with_alpha = np.dstack([IMAGE, np.full(IMAGE.shape[:2], 255, np.uint8)])
    with_alpha[100:120, 100:120, 3] = 0
    assert read_image(save_image(tmp_path / "a.png", with_alpha))[100:120, 100:120].max() == 0


def test_tiff_pages_are_read_by_number(tmp_path):
    pages, path = [IMAGE, IMAGE[::-1].copy(), IMAGE[:200].copy()], tmp_path / "a.tif"
    cv2.imwritemulti(str(path), pages)
    assert count_pages(path) == 3
    assert all(is_close(read_image(path, n), page) for n, page in enumerate(pages, 1))
    with pytest.raises(BadInputError, match="several pages"):
        read_image(path)


@pytest.mark.parametrize("writer", ["opencv", "pillow"])
def test_a_tiff_that_breaks_off_has_a_failing_page(tmp_path, writer):
    path = tmp_path / "a.tif"
    if writer == "opencv":
        cv2.imwritemulti(str(path), [IMAGE] * 3)
    else:
        as_pillow(IMAGE).save(path, save_all=True, append_images=[as_pillow(IMAGE)] * 2)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert is_close(read_image(path, 1))
    with pytest.raises(BadInputError, match="truncated"):
        read_image(path, count_pages(path))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.98])
def test_truncated_file_is_rejected(tmp_path, suffix, fraction):
    path = save_image(tmp_path / f"a{suffix}", IMAGE)
    path.write_bytes(path.read_bytes()[: max(int(path.stat().st_size * fraction), 20)])
    with pytest.raises(BadInputError, match="truncated or damaged"):
        read_image(path)


@pytest.mark.parametrize(("data", "message"), [(b"", "empty"), (b"hello", "not a JPEG")])
def test_unsupported_file_is_rejected_with_its_reason(tmp_path, data, message):
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(BadInputError, match=message):
        read_image(tmp_path / "a.png")


def test_an_oversized_file_is_refused_by_its_header(tmp_path):
    data = bytearray(save_image(tmp_path / "a.png", IMAGE).read_bytes())
    data[16:24] = struct.pack(">II", 30_000, 30_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(BadInputError, match=r"30000 x 30000 pixels.*400,000,000"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize(
    "array", [np.zeros((5, 5)), np.zeros(5, np.uint8), np.zeros((5, 5, 2), np.uint8)]
)
def test_invalid_array_is_rejected(array):
    with pytest.raises(BadInputError):
        from_array(array)


def test_jpeg_with_corrupt_scan_data_is_rejected(tmp_path):
    data = save_image(tmp_path / "a.jpg", IMAGE).read_bytes()
    for damaged in (data[:9000] + bytes(600) + data[9600:], data[:9000] + b"\xff\xd9"):
        (tmp_path / "a.jpg").write_bytes(damaged)
        with pytest.raises(BadInputError, match="damaged"):
            read_image(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes(data[:-2] + bytes(4) + data[-2:])
    assert is_close(read_image(tmp_path / "a.jpg"))


@pytest.mark.parametrize("width", [8, 9, 10, 11])
def test_a_tall_bmp_with_padded_rows_is_read_exactly(tmp_path, width):
    pixels = np.random.default_rng(0).integers(1, 256, (2100, width, 3), np.uint8)
    (tmp_path / "tall.bmp").write_bytes(cv2.imencode(".bmp", pixels)[1])
    np.testing.assert_array_equal(read_image(tmp_path / "tall.bmp"), pixels)
