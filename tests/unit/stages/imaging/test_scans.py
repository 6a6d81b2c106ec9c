"""Scans come as grey pixels from every kind of file."""

import io

import cv2
import numpy as np
import pypdfium2
import pytest
from PIL import Image

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.io import pdf
from gradeline_stages.imaging.io.scans import count_scan_pages, read_pages, read_scan
from gradeline_stages.synthetic.forms.scanning import encode_jpeg, write_pdf


def write_uniform_pdf(path, *levels):
    return write_pdf(path, (encode_jpeg(np.full((60, 40), level, np.uint8)) for level in levels))


def test_pdf_pages_are_read_in_order_across_reopenings(tmp_path, monkeypatch):
    monkeypatch.setattr(pdf, "HELD_BYTES", 1000)
    pages = list(read_pages(write_uniform_pdf(tmp_path / "a.PDF", 10, 90, 170, 250)))
    assert [int(page[99, 99]) for page in pages] == [10, 90, 170, 250]
    assert pages[0].ndim == 2 and len(pages[0]) == 2339


@pytest.mark.parametrize(
    ("mode", "rotation"), [("1", 0), ("L", 90), ("P", 180), ("RGB", 270), ("CMYK", 0), ("RGBA", 0)]
)
def test_extracted_page_matches_rendered_page(tmp_path, mode, rotation):
    pixels = np.full((400, 200), 255, np.uint8)
    pixels[:160, :80] = 0
    image = Image.fromarray(pixels).convert(mode)
    if mode == "RGBA":  # black all over, and clear where the paper shows
        image = Image.fromarray(np.dstack([0 * pixels] * 3 + [~pixels]))
    image.save(tmp_path / "a.pdf")
    with pypdfium2.PdfDocument(tmp_path / "a.pdf") as document:
        document[0].set_rotation(rotation)
        document.save(tmp_path / "b.pdf")
    rendered = read_scan(tmp_path / "b.pdf")
    extracted = read_scan(tmp_path / "b.pdf", side_px=2000)
    assert mode == "RGBA" or extracted.size == pixels.size
    assert cv2.absdiff(cv2.resize(rendered, extracted.shape[::-1]), extracted).mean() < 5


def test_replaced_pdf_is_reopened(tmp_path):
    assert read_scan(write_uniform_pdf(tmp_path / "a.pdf", 10))[99, 99] == 10
    assert read_scan(write_uniform_pdf(tmp_path / "a.pdf", 30, 200), 2)[99, 99] == 200


def test_invalid_pdf_is_one_page_that_raises_its_error(tmp_path):
    content = write_uniform_pdf(tmp_path / "a.pdf", 10, 20).read_bytes()
    for name, data, message in [
        ("cut.pdf", content[:300], "truncated"),
        ("empty.pdf", b"", "empty"),
        ("text.pdf", b"hello", "not a"),
        ("two.png", content, "must be named .pdf"),
    ]:
        (tmp_path / name).write_bytes(data)
        assert count_scan_pages(tmp_path / name) == 1
        with pytest.raises(BadInputError, match=message):
            read_scan(tmp_path / name)


def test_transparent_paper_is_white(tmp_path):
    ink = np.zeros((20, 20, 4), np.uint8)
    ink[5, 5, 3] = 255
    cv2.imwrite(str(tmp_path / "a.png"), ink)
    page = read_scan(tmp_path / "a.png")
    assert (page[0, 0], page[5, 5]) == (255, 0)


@pytest.mark.parametrize(("mode", "orientation"), [("L", 1), ("RGB", 2), ("RGB", 6), ("CMYK", 1)])
def test_reduced_jpeg_follows_exif_orientation(tmp_path, mode, orientation):
    page = np.full((400, 200), 255, np.uint8)
    exif = Image.Exif()
    data = io.BytesIO()
    page[:80, :80], exif[0x0112] = 0, orientation
    Image.fromarray(page).convert(mode).save(data, "JPEG", exif=exif)
    (tmp_path / "a.jpg").write_bytes(data.getvalue())
    reduced = read_scan(tmp_path / "a.jpg", side_px=150)
    assert mode == "CMYK" or reduced.shape == ((100, 200) if orientation == 6 else (200, 100))
    assert reduced[5, 5 if orientation == 1 else -5] < 30 and reduced[-5, 5] > 225


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_truncated_jpeg_is_rejected(tmp_path, mode):
    data = io.BytesIO()
    Image.linear_gradient("L").convert(mode).save(data, "JPEG")
    (tmp_path / "a.jpg").write_bytes(data.getvalue()[:-200])
    with pytest.raises(BadInputError, match="truncated"):
        read_scan(tmp_path / "a.jpg")
