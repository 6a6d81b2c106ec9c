"""Damage, frames and resolution tags in image files."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.io.decode import read_image
from gradeline_stages.imaging.io.scans import read_scan
from support.image_files import make_page, make_texture, zero_bytes

TEXTURE = make_texture(256, 384)
ENCODINGS = {
    "baseline JPEG": ("JPEG", {"quality": 90}),
    "optimized JPEG": ("JPEG", {"quality": 90, "optimize": True}),
    "progressive JPEG": ("JPEG", {"quality": 90, "progressive": True}),
    "PNG": ("PNG", {}),
    "lossy WebP": ("WEBP", {"quality": 90}),
    "lossless WebP": ("WEBP", {"lossless": True, "method": 0, "quality": 0}),
    "BMP": ("BMP", {}),
    "PPM": ("PPM", {}),
    "TIFF": ("TIFF", {}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image"


def encode_image(pixels, encoding, **options):
    (image_format, defaults), buffer = ENCODINGS[encoding], io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **defaults | options)
    return buffer.getvalue()


@pytest.mark.parametrize("read", [read_image, read_scan])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_zeroed_data_fails(path, encoding, read):
    data = encode_image(TEXTURE, encoding)
    length = max(len(data) // 50, 512)
    for fraction in np.linspace(0.15, 0.9, 10):
        path.write_bytes(zero_bytes(data, int(fraction * len(data)), length))
        with pytest.raises(BadInputError, match="damaged"):
            read(path)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_preallocated_file_that_is_partly_written_fails(path, encoding):
    data = encode_image(TEXTURE, encoding)
    path.write_bytes(zero_bytes(data, int(0.41 * len(data)), len(data)))
    with pytest.raises(BadInputError, match="damaged"):
        read_image(path)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_uniform_background_is_not_damage(path, encoding):
    letterboxed = np.pad(TEXTURE, ((64, 64), (0, 0), (0, 0)))
    masked = np.pad(TEXTURE, ((200, 64), (40, 40), (0, 0)))
    images = [letterboxed, ~masked, masked, 0 * masked, np.pad(make_page(), 300)]
    for degrees in (0.1, 0.3, 1, 20):
        matrix = cv2.getRotationMatrix2D((200, 250), degrees, 1)
        images.append(cv2.warpAffine(masked, matrix, masked.shape[1::-1]))
    for image in images:
        path.write_bytes(encode_image(image, encoding))
        assert read_image(path).shape[:2] == image.shape[:2]


@pytest.mark.parametrize("encoding", ["BMP", "PPM", "TIFF"])
def test_a_zeroed_sector_that_is_shorter_than_a_row_fails(path, encoding):
    data = encode_image(make_texture(64, 2000), encoding)
    path.write_bytes(zero_bytes(data, 50 * 4096, 4096))
    with pytest.raises(BadInputError, match="filled with zeros"):
        read_image(path)


def test_an_mpo_gives_its_primary_image(path):
    preview = Image.fromarray(TEXTURE[::4, ::4])
    Image.fromarray(TEXTURE).save(path, "MPO", save_all=True, append_images=[preview])
    assert read_image(path).shape == TEXTURE.shape


@pytest.mark.parametrize("encoding", ["PNG", "lossy WebP", "PPM"])
def test_further_frames_are_not_dropped_silently(path, encoding):
    if encoding == "PPM":
        path.write_bytes(2 * encode_image(TEXTURE, encoding))
    else:
        frames = [Image.fromarray(~TEXTURE)]
        path.write_bytes(encode_image(TEXTURE, encoding, save_all=True, append_images=frames))
    with pytest.raises(BadInputError, match="save them as files"):
        read_image(path)


@pytest.mark.parametrize(("max_value", "dtype"), [(15, "u1"), (4095, ">u2")])
def test_the_maximum_value_of_a_pgm_is_white(path, max_value, dtype):
    samples = np.array([0, max_value // 5], dtype)
    path.write_bytes(b"P5\n# 3 cameras\n2 1\n%d\n" % max_value + samples.tobytes())
    assert read_image(path).tolist() == [[0, 51]]


@pytest.mark.parametrize(
    ("dpi", "expected_shape"),
    [((204, 98), (416, 400)), ((100, 200), (200, 800)), ((204, 196), (200, 400))],
)
@pytest.mark.parametrize("encoding", ["baseline JPEG", "PNG", "BMP", "TIFF"])
def test_a_scan_is_resampled_to_square_pixels(path, encoding, dpi, expected_shape):
    path.write_bytes(encode_image(make_page(200, 400), encoding, dpi=dpi))
    assert read_scan(path).shape == expected_shape
    assert read_image(path).shape == (200, 400)  # wood has its own scale for each axis


@pytest.mark.parametrize("encoding", ["baseline JPEG", "PNG", "TIFF"])
def test_resolution_tags_refer_to_the_axes_as_stored(path, encoding):
    exif = Image.Exif()
    exif[0x0112] = 6
    path.write_bytes(encode_image(make_page(200, 400), encoding, dpi=(200, 100), exif=exif))
    assert read_scan(path).shape == (400, 400)
