"""A scanned PDF page gives the pixels that a viewer shows, or fails."""

import io
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.io.scans import read_scan
from support.image_files import make_page, make_texture, zero_bytes

PAGE, TEXTURE = make_page(200, 400), make_texture(200, 400)[..., 0].copy()
GRAY = b"/ColorSpace/DeviceGray/BitsPerComponent 8"
BILEVEL = b"/ColorSpace/DeviceGray/BitsPerComponent 1"


def encode_fax(compression):
    buffer = io.BytesIO()
    Image.fromarray(PAGE == 0).save(buffer, "TIFF", compression=compression)
    page = tifffile.TiffFile(io.BytesIO(buffer.getvalue())).pages.first
    return buffer.getvalue()[page.dataoffsets[0] :][: page.databytecounts[0]]


FAX = BILEVEL + b"/Filter/CCITTFaxDecode/DecodeParms<</Columns 400%s>>"
STREAMS = {
    "JPEG": (GRAY + b"/Filter/DCTDecode", cv2.imencode(".jpg", TEXTURE)[1].tobytes(), TEXTURE),
    "Flate": (GRAY + b"/Filter/FlateDecode", zlib.compress(TEXTURE), TEXTURE),
    "Flate without checksum": (GRAY + b"/Filter/FlateDecode", zlib.compress(TEXTURE)[:-4], TEXTURE),
    "LZW": (GRAY + b"/Filter/LZWDecode", imagecodecs.lzw_encode(TEXTURE.tobytes()), TEXTURE),
    "JPEG 2000": (GRAY + b"/Filter/JPXDecode", imagecodecs.jpeg2k_encode(TEXTURE), TEXTURE),
    "Group 4": (FAX % b"/K -1", encode_fax("group4"), PAGE),
    "Group 3": (FAX % b"/EndOfLine true", encode_fax("group3"), PAGE),
    "aligned Group 3": (FAX % b"/EncodedByteAlign true", encode_fax("tiff_ccitt"), PAGE),
    "uncompressed": (GRAY, TEXTURE.tobytes(), TEXTURE),
}


def write_pdf(path, *images):
    """Write a page that shows the first of `images`, each (keys, data). The second is object 6."""

    def format_stream(keys, data):
        return b"<<%s/Length %d>>stream\n%s\nendstream" % (keys, len(data), data)

    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 200]/Contents 4 0 R"
        b"/Resources<</XObject<</I 5 0 R>>>>>>",
        format_stream(b"", b"400 0 0 200 0 0 cm /I Do"),
        *(format_stream(b"/Subtype/Image/Width 400/Height 200" + k, data) for k, data in images),
    ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % pair for pair in enumerate(objects, 1))
    path.write_bytes(b"%PDF-1.5\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF")
    return path


def assert_shows(path, expected, side_px):
    page = cv2.resize(read_scan(path, side_px=side_px), (400, 200), interpolation=cv2.INTER_AREA)
    assert cv2.absdiff(page, expected).mean() < 12


@pytest.fixture(params=[None, 2000], ids=["rendered", "extracted"])
def side_px(request):
    return request.param


@pytest.mark.parametrize("is_inverted", [False, True])
@pytest.mark.parametrize("name", STREAMS)
def test_each_filter_is_decoded_with_its_polarity(tmp_path, name, is_inverted, side_px):
    keys, data, expected = STREAMS[name]
    if is_inverted and name != "JPEG 2000":
        keys, expected = keys + b"/Decode[1 0]", ~expected
    assert_shows(write_pdf(tmp_path / "a.pdf", (keys, data)), expected, side_px)


@pytest.mark.parametrize("name", [name for name in STREAMS if "without" not in name])
def test_a_zeroed_image_stream_fails(tmp_path, name, side_px):
    keys, data, _ = STREAMS[name]
    path = write_pdf(tmp_path / "a.pdf", (keys, zero_bytes(data, len(data) // 2, 1024)))
    with pytest.raises(BadInputError, match="damaged"):
        read_scan(path, side_px=side_px)


@pytest.mark.parametrize("name", ["JPEG", "Flate", "LZW", "Group 4", "uncompressed"])
def test_a_truncated_image_stream_fails(tmp_path, name, side_px):
    keys, data, _ = STREAMS[name]
    with pytest.raises(BadInputError, match="damaged"):
        read_scan(
            write_pdf(tmp_path / "a.pdf", (keys, data[: int(0.6 * len(data))])), side_px=side_px
        )


MASKED_IMAGES = {
    "soft mask": [(GRAY + b"/SMask 6 0 R", bytes(PAGE.size)), (GRAY, (~PAGE).tobytes())],
    "stencil mask": [
        (GRAY + b"/Mask 6 0 R", bytes(PAGE.size)),
        (b"/ImageMask true", np.packbits(PAGE).tobytes()),
    ],
    "color key": [(GRAY + b"/Mask[9 9]", np.minimum(PAGE, 9).tobytes())],
    "palette": [
        (
            b"/ColorSpace[/Indexed/DeviceGray 1<ff00>]/BitsPerComponent 1",
            np.packbits(~PAGE).tobytes(),
        )
    ],
}


@pytest.mark.parametrize("name", MASKED_IMAGES)
def test_masks_and_palettes_are_applied(tmp_path, name, side_px):
    assert_shows(write_pdf(tmp_path / "a.pdf", *MASKED_IMAGES[name]), PAGE, side_px)


@pytest.mark.parametrize("name", ["JPEG", "Flate"])
def test_a_stream_without_its_terminator_fails_only_if_it_lacks_pixels(tmp_path, name, side_px):
    def encode_stream(row_count):
        if name == "JPEG":
            data = STREAMS[name][1][:-2]
            return data[: len(data) * row_count // len(TEXTURE)]
        compressor = zlib.compressobj()
        return compressor.compress(TEXTURE[:row_count]) + compressor.flush(zlib.Z_SYNC_FLUSH)

    keys = STREAMS[name][0]
    assert_shows(write_pdf(tmp_path / "a.pdf", (keys, encode_stream(200))), TEXTURE, side_px)
    with pytest.raises(BadInputError, match="damaged"):
        read_scan(write_pdf(tmp_path / "b.pdf", (keys, encode_stream(190))), side_px=side_px)


def test_an_unsupported_alpha_channel_is_named(tmp_path, side_px):
    Image.fromarray(np.dstack([0 * PAGE, ~PAGE])).save(tmp_path / "a.pdf")
    with pytest.raises(BadInputError, match="SMaskInData"):
        read_scan(tmp_path / "a.pdf", side_px=side_px)
