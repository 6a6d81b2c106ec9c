"""The scanned pages of a form: from a store, or from the input files."""

import contextlib
import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gradeline.review.images import DirectoryImages, ImageSource
from gradeline.review.stored_results import get_original_result
from gradeline.sources.watcher.source_keys import format_path_key
from gradeline.store.connection import StoreConnection
from gradeline.store.images import get_stored_image
from gradeline.store.queries import QueryFilter, find_pieces
from gradeline.store.source_keys import has_source_key
from gradeline_stages.core.errors import BadInputError
from gradeline_stages.core.fields import ScannedPage
from gradeline_stages.forms.alignment.dithering import remove_dither
from gradeline_stages.forms.page_images import encode_scan, get_scan_name, limit_size, rectify_page
from gradeline_stages.imaging.io.scans import read_scan

MAX_SIDE_PX = 3000
MAX_FAILED_NEIGHBOR_COUNT = 3  # on each side

DECODE_LOCK = threading.Lock()  # PDFium is not thread-safe


class FormScan(NamedTuple):
    """One scan of a form. `load` returns its (H, W) uint8 pixels, and is None if it is gone."""

    page: ScannedPage
    load: Callable[[], np.ndarray] | None

    def render_jpeg(self) -> bytes | None:
        """Return the page as a JPEG, upright if it was registered; None if it cannot be read."""
        if self.load is None:
            return None
        try:
            pixels = self.load()
        except BadInputError:
            return None
        location = self.page.location
        return encode_scan(
            rectify_page(pixels, location) if location else limit_size(pixels, MAX_SIDE_PX)
        )


def list_scans(connection: StoreConnection, images: ImageSource, row_id: int) -> list[FormScan]:
    """Return the scans of the form `row_id`, in the order in which they were scanned."""
    form = get_original_result(connection, row_id)
    if not form.is_form:
        return []
    return [
        FormScan(page, _find_loader(connection, images, row_id, page))
        for page in form.pages or [ScannedPage(form.source, form.page, 0)]
    ]


def find_unmatched_neighbors(connection: StoreConnection, row_id: int) -> list[int]:
    """Return the row ids of the scans next to the form `row_id` that failed, nearest first.

    One of them may be a page that the form lacks.
    """
    count = MAX_FAILED_NEIGHBOR_COUNT
    row_id_range = (max(row_id - count, 0), row_id + count)
    row_ids = find_pieces(connection, QueryFilter(), row_id_range, 2 * count + 1)
    results = {other: get_original_result(connection, other) for other in row_ids}
    failed = [other for other, result in results.items() if result.status == "failed"]
    return sorted(set(failed) - {row_id}, key=lambda other: (abs(other - row_id), -other))


def _find_loader(
    connection: StoreConnection, images: ImageSource, row_id: int, page: ScannedPage
) -> Callable[[], np.ndarray] | None:
    if jpeg := get_stored_image(connection, row_id, get_scan_name(page.template_page)):
        return lambda: cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    if isinstance(images, DirectoryImages):
        path = images.find_scan_file(page)
    else:
        path = _find_watched_file(connection, row_id, page)
    return functools.partial(_read_file, path, page.page) if path else None


def _find_watched_file(connection: StoreConnection, row_id: int, page: ScannedPage) -> Path | None:
    """Return the file of `page` if it has the size and mtime that the daemon saw."""
    with contextlib.suppress(OSError, ValueError):
        status = Path(page.source).stat()
        key = format_path_key(page.source, status.st_size, status.st_mtime_ns)
        if any(has_source_key(connection, row_id, k) for k in (key, f"{key}#{page.page}")):
            return Path(page.source)
    return None


def _read_file(path: Path, page: int | None) -> np.ndarray:
    with DECODE_LOCK:
        return remove_dither(read_scan(path, page, side_px=MAX_SIDE_PX))
