"""The pages of a PDF as gray pixels."""

import atexit
import contextlib
import itertools
import re
import threading
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pypdfium2 as pdfium
from pypdfium2 import raw

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.io.integrity import check_zeroed_rows
from gradeline_stages.imaging.io.jpeg import decode_strictly
from gradeline_stages.imaging.io.pdf_images import append_jpeg_end_marker, check_image

DPI = 200
# A photo is often wrapped at 72 dpi, or at none: the page's stated size is not to be trusted.
LONG_SIDE_PX = (1600, 3400)
MAX_SCANNED_PIXELS = 40_000_000  # A4 at 600 dpi
# PDFium keeps every stream that it has read, so a file is opened afresh after about this much.
HELD_BYTES = 8 << 20
_IMAGE_KEY = re.compile(rb"/(SMaskInData|SMask|Mask|Decode)(?=\s*[\d\[])")
_JPEG_COLOR_SPACES = {raw.FPDF_COLORSPACE_DEVICEGRAY: "GRAY", raw.FPDF_COLORSPACE_DEVICERGB: "BGR"}


class _DocumentCache:
    """Keeps the last file open, because the cost of opening grows with the page count."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # PDFium is not safe for threads
        self._document: pdfium.PdfDocument | None = None
        self._identity: tuple[int, ...] = ()
        self._bytes_held = 0.0
        self.image_keys: set[bytes] = set()

    @contextlib.contextmanager
    def open_document(self, path: Path) -> Iterator[pdfium.PdfDocument]:
        with self._lock:
            status = path.stat()
            identity = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
            if self._identity != identity:
                self.image_keys = _find_image_keys(path)
                self._identity = ()
            try:
                if self._document is None or self._identity != identity or self._is_full:
                    self._document = self._reopen(path)
                    self._identity, self._bytes_held = identity, 0
                self._bytes_held += status.st_size / len(self._document)
                yield self._document
            except pdfium.PdfiumError as error:
                if error.err_code == raw.FPDF_ERR_PASSWORD:
                    raise BadInputError("the PDF needs a password") from error
                raise BadInputError("the PDF is truncated or damaged") from error

    def close(self) -> None:
        if self._document is not None:
            self._document.close()
            self._document = None

    @property
    def _is_full(self) -> bool:
        return self._bytes_held > HELD_BYTES

    def _reopen(self, path: Path) -> pdfium.PdfDocument:
        self.close()
        document = pdfium.PdfDocument(path.open("rb"), autoclose=True)
        document.init_forms()  # or what was typed into its fields is not drawn
        return document


_DOCUMENT_CACHE = _DocumentCache()
atexit.register(_DOCUMENT_CACHE.close)  # or the library closes it, with a warning


def open_pdf_document(path: Path) -> contextlib.AbstractContextManager[pdfium.PdfDocument]:
    """Return a context with exclusive access to the PDF at `path`, which stays cached."""
    return _DOCUMENT_CACHE.open_document(path)


def count_pdf_pages(path: Path) -> int:
    """Return the number of pages of the PDF at `path`."""
    with _DOCUMENT_CACHE.open_document(path) as document:
        return len(document)


def read_pdf_page(path: Path, page_number: int, as_scanned: bool = False) -> np.ndarray:
    """Render page `page_number` (from 1) of `path` at `DPI`, as (H, W) uint8.

    With `as_scanned`, a page that is a single image is extracted at its stored resolution, which is
    several times faster.
    """
    with (
        _DOCUMENT_CACHE.open_document(path) as document,
        contextlib.closing(document[page_number - 1]) as page,
    ):
        scan_image = _find_full_page_image(page) if as_scanned else None
        if (
            scan_image
            and (pixels := _extract_pixels(scan_image, _DOCUMENT_CACHE.image_keys)) is not None
        ):
            return np.ascontiguousarray(np.rot90(pixels, -page.get_rotation() // 90))
        for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
            check_image(image)
            if not image.get_filters():
                check_zeroed_rows(_to_gray(image.get_bitmap()))
        long_side = max(*page.get_size(), 1)
        scale = np.clip(long_side / 72 * DPI, *LONG_SIDE_PX) / long_side
        pixels = _to_gray(page.render(float(scale), grayscale=True))
        if b"SMaskInData" in _DOCUMENT_CACHE.image_keys and np.median(pixels) == 0:
            raise BadInputError(
                "the page renders black, because the alpha channel of its JPEG 2000 image "
                "(SMaskInData) is not supported: save the PDF without transparency"
            )
        return pixels


def _find_full_page_image(page: pdfium.PdfPage) -> pdfium.PdfImage | None:
    """Return the page's only visible object if it is an upright, opaque, full-page image."""
    visible_objects = list(
        itertools.islice((o for o in page.get_objects() if not _is_ocr_text(o)), 2)
    )
    if (
        len(visible_objects) != 1
        or visible_objects[0].type != raw.FPDF_PAGEOBJ_IMAGE
        or raw.FPDFPage_GetAnnotCount(page)
    ):
        return None
    scan_image = visible_objects[0]
    (width, height), (left, bottom, right, top) = scan_image.get_px_size(), page.get_bbox()
    full_page_matrix = (right - left, 0, 0, top - bottom, left, bottom)
    is_plain = (
        0 < width * height <= MAX_SCANNED_PIXELS
        and np.allclose(scan_image.get_matrix().get(), full_page_matrix, atol=2)
        and np.isclose(width * (top - bottom), height * (right - left), rtol=0.01)  # unlike a fax
        and scan_image.get_metadata().colorspace != raw.FPDF_COLORSPACE_UNKNOWN  # a stencil
        and not raw.FPDFPageObj_HasTransparency(scan_image)
    )
    return scan_image if is_plain else None


def _extract_pixels(image: pdfium.PdfImage, image_keys: set[bytes]) -> np.ndarray | None:
    """Return the gray pixels of `image` as they are stored, or None if a mask hides any."""
    if b"SMaskInData" in image_keys:
        return None
    if image_keys - {b"Decode"}:
        rendered = image.get_bitmap(render=True, scale_to_original=False).to_numpy()
        if rendered[1:-1, 1:-1, 3].min(initial=255) < 255:
            return None
    filters = image.get_filters()
    color_space = _JPEG_COLOR_SPACES.get(image.get_metadata().colorspace)
    if filters == ["DCTDecode"] and color_space and b"Decode" not in image_keys:
        # One pass both checks and decodes the usual scan.
        pixels = decode_strictly(append_jpeg_end_marker(bytes(image.get_data())), color_space)
        if pixels is not None and pixels.shape[1::-1] == image.get_px_size():
            return (
                pixels[..., 0]
                if color_space == "GRAY"
                else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
            )
    check_image(image)
    pixels = _to_gray(image.get_bitmap())
    if not filters:
        check_zeroed_rows(pixels)
    return pixels


def _find_image_keys(path: Path) -> set[bytes]:
    """Return which of the keys that change an image's appearance occur in the file.

    PDFium does not expose an image's dictionary. It is never compressed or encrypted.
    """
    keys, overlap = set[bytes](), b""
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            keys.update(_IMAGE_KEY.findall(overlap + chunk))
            overlap = chunk[-256:]
    return keys


def _is_ocr_text(item: pdfium.PdfObject) -> bool:
    return (
        item.type == raw.FPDF_PAGEOBJ_TEXT
        and raw.FPDFTextObj_GetTextRenderMode(item) == raw.FPDF_TEXTRENDERMODE_INVISIBLE
    )


def _to_gray(bitmap: pdfium.PdfBitmap) -> np.ndarray:
    pixels = bitmap.to_numpy()
    return pixels.copy() if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
