"""Reduced JPEG decoding gives area averages, and reports damage."""

import cv2
import numpy as np
import pytest

from gradeline_stages.imaging.io.jpeg import REDUCTION_FACTORS, decode_jpeg, decode_reduced_jpeg
from support.image_files import make_texture, zero_bytes


@pytest.mark.parametrize("factor", REDUCTION_FACTORS)
@pytest.mark.parametrize("shape", [(128, 192), (125, 185), (129, 199)])
def test_pixels_are_the_averages_of_whole_cells(shape, factor):
    data = cv2.imencode(".jpg", make_texture(*shape)[..., 0])[1].tobytes()
    height, width = np.array(shape) // factor
    cells = decode_jpeg(data)[: height * factor, : width * factor]
    expected = cells.reshape(height, factor, width, factor).mean((1, 3))
    np.testing.assert_allclose(decode_reduced_jpeg(data, factor), expected, atol=1.5)


@pytest.mark.parametrize("factor", REDUCTION_FACTORS)
def test_truncated_or_zeroed_data_is_reported(factor):
    data = cv2.imencode(".jpg", make_texture())[1].tobytes()
    for damaged in (data[:4000], data[:4000] + b"\xff\xd9", zero_bytes(data, 4000, 512)):
        with pytest.raises(ValueError, match=r"end marker|Corrupt|zero bytes"):
            decode_reduced_jpeg(damaged, factor)


def test_only_exif_data_before_the_first_scan_prevents_a_reduced_decoding():
    data = cv2.imencode(".jpg", np.full((32, 32, 3), 99, np.uint8))[1].tobytes()
    thumbnail_segment = b"\xff\xe2" + (len(data) + 2).to_bytes(2) + data
    exif_segment = b"\xff\xe1\x00\x08Exif\0\0"
    assert decode_reduced_jpeg(data[:2] + thumbnail_segment + exif_segment + data[2:], 2) is None
    assert decode_reduced_jpeg(data + exif_segment, 2).shape == (16, 16, 3)
