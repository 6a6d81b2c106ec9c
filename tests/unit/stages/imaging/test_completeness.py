"""Unwritten zeros are told from black belt and from a scanner's backing."""

import cv2
import numpy as np
import pytest
from PIL import Image

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.io.completeness import find_unwritten_data
from gradeline_stages.imaging.io.decode import read_image
from support.image_files import make_page, make_texture, zero_bytes

WOOD = make_texture(200, 320)
ON_DARK_BELT = np.pad(WOOD, ((0, 0), (32, 32), (0, 0)), constant_values=15)
ON_BLACK_BELT = cv2.blur(np.pad(WOOD, ((30, 90), (32, 32), (0, 0))), (3, 3))
UNCOMPRESSED_SUFFIXES = [".bmp", ".ppm", ".tif"]


def inspect_file(path, is_paper=False):
    return find_unwritten_data(path, None, read_image(path), is_paper)


@pytest.mark.parametrize("suffix", UNCOMPRESSED_SUFFIXES)
@pytest.mark.parametrize("image", [ON_DARK_BELT, ON_BLACK_BELT, WOOD], ids=["dark", "black", "no"])
@pytest.mark.parametrize("row_count", [101, 150])
def test_a_file_that_stops_between_rows_is_incomplete(tmp_path, suffix, image, row_count):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(image).save(path)
    data = path.read_bytes()
    path.write_bytes(data[: -row_count * image[0].size].ljust(len(data), b"\0"))
    assert inspect_file(path)


@pytest.mark.parametrize("suffix", UNCOMPRESSED_SUFFIXES)
def test_black_belt_is_not_unwritten_data(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    letterboxed = np.pad(WOOD, ((50, 50), (0, 0), (0, 0)))
    full_width = ON_BLACK_BELT[:, 40:-40]
    for image in (ON_DARK_BELT, ON_BLACK_BELT, letterboxed, full_width, full_width[50:]):
        Image.fromarray(image).save(path)
        assert inspect_file(path) is None


def test_black_rows_of_a_compressed_tiff_are_not_unwritten_data(tmp_path):
    image = np.pad(ON_DARK_BELT, ((0, 50), (0, 0), (0, 0)))
    Image.fromarray(image).save(tmp_path / "a.tif", compression="tiff_lzw")
    assert inspect_file(tmp_path / "a.tif") is None


@pytest.mark.parametrize("suffix", [".bmp", ".tif"])
@pytest.mark.parametrize(("page_height", "is_complete"), [(566, True), (450, False)])
def test_a_black_backing_needs_a_whole_sheet(tmp_path, suffix, page_height, is_complete):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(np.pad(make_page(page_height, 400), ((40, 150), (0, 48)))).save(path)
    assert (inspect_file(path, is_paper=True) is None) == is_complete


def test_a_partly_written_bmp_with_alpha_fails(tmp_path):
    data = cv2.imencode(".bmp", cv2.cvtColor(WOOD, cv2.COLOR_BGR2BGRA))[1].tobytes()
    (tmp_path / "a.bmp").write_bytes(zero_bytes(data, int(0.412 * len(data)), len(data)))
    with pytest.raises(BadInputError, match="filled with zeros"):
        read_image(tmp_path / "a.bmp")


@pytest.mark.parametrize("length", [512, 1 << 20])
def test_a_zeroed_run_length_bmp_fails(tmp_path, length):
    path, gray = tmp_path / "a.bmp", WOOD[..., 0]
    Image.fromarray(gray).save(path)
    header = bytearray(path.read_bytes()[: -gray.size])
    header[30] = 1  # RLE8
    rows = [np.column_stack([np.ones_like(row), row]).tobytes() for row in gray[::-1]]
    data = bytes(header) + b"\0\0".join(rows) + b"\0\1"
    path.write_bytes(data)
    assert np.array_equal(read_image(path), gray)
    path.write_bytes(zero_bytes(data, len(data) // 2, length))
    with pytest.raises(BadInputError, match="zero bytes"):
        read_image(path)
