"""Valid files with rare encodings or stale tags are decoded, not reported as damaged."""

import struct

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from gradeline_stages.imaging.io.decode import read_image
from gradeline_stages.imaging.io.scans import read_scan
from support.image_files import make_page, make_texture

IMAGE = cv2.GaussianBlur(make_texture(), (0, 0), 2)


def test_a_planar_jpeg_tiff_is_decoded(tmp_path):
    planes = [cv2.imencode(".jpg", IMAGE[..., channel])[1].tobytes() for channel in (2, 1, 0)]
    tifffile.imwrite(
        tmp_path / "a.tif",
        iter(planes),
        shape=(3, *IMAGE.shape[:2]),
        dtype=np.uint8,
        photometric="rgb",
        planarconfig="separate",
        compression="jpeg",
        rowsperstrip=len(IMAGE),
    )
    assert cv2.absdiff(read_image(tmp_path / "a.tif"), IMAGE).mean() < 2


def test_a_lerc_tiff_is_decoded(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE[..., ::-1], compression="lerc", rowsperstrip=50)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), IMAGE)


def test_an_rgb565_bmp_with_a_version_5_header_is_decoded(tmp_path):
    height, width = IMAGE.shape[:2]
    samples = cv2.cvtColor(IMAGE[::-1], cv2.COLOR_BGR2BGR565).tobytes()
    info = struct.pack("<IiiHHI20x3I", 124, width, height, 1, 16, 3, 0xF800, 0x7E0, 0x1F)
    header = struct.pack("<2sI4xI", b"BM", 138 + len(samples), 138) + info.ljust(124, b"\0")
    (tmp_path / "a.bmp").write_bytes(header + samples)
    assert cv2.absdiff(read_image(tmp_path / "a.bmp"), IMAGE).max() <= 8


@pytest.mark.parametrize("suffix", [".tif", ".jpg"])
@pytest.mark.parametrize(
    ("shape", "dpi", "expected_shape"),
    [
        ((566, 400), (300, 72), (566, 400)),
        ((566, 400), (200, 100), (566, 400)),
        ((283, 400), (200, 100), (566, 400)),
    ],
)
def test_only_stale_resolution_tags_are_ignored(tmp_path, suffix, shape, dpi, expected_shape):
    Image.fromarray(make_page(*shape)).save(tmp_path / f"a{suffix}", dpi=dpi)
    assert read_scan(tmp_path / f"a{suffix}").shape == expected_shape
