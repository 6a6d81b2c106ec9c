"""Generate a draft template from scans of a form."""

from pathlib import Path

import numpy as np

from gradeline.sources.files import ImageFile, find_images
from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.forms.generation.draft import PageContent, draft_template
from gradeline_stages.forms.generation.reference_page import PageCopies, group_scans_by_page
from gradeline_stages.forms.template.template import MIN_SIDE_PX, Template
from gradeline_stages.imaging.io.pdf_layout import read_pdf_layout
from gradeline_stages.imaging.io.scans import PDF_SUFFIX, read_scan

MAX_NAME_LENGTH = 100
MAX_ASPECT_RATIO = 10
MIN_WIDGET_SIDE_PX = 8


def generate_template_from_files(
    paths: list[Path], name: str, text_type: str | None, is_filled: bool | None
) -> tuple[Template, list[int]]:
    """Return a template called `name` for the scans in `paths`, and each page's count of copies.

    `text_type` is the type given to boxes and combs; None infers it for each. `is_filled` says
    whether the scans are written on; None infers it from whether pages repeat.
    """
    if not 0 < len(name.strip()) <= MAX_NAME_LENGTH:
        raise UsageError(
            f"--name: expected 1 to {MAX_NAME_LENGTH} characters, got {len(name.strip())}"
        )
    files = find_images(paths, with_pdf=True)
    pages = group_scans_by_page(map(_read_scan, files), is_filled)
    if not pages:
        raise UsageError("every page is empty: a template needs the printed form")
    reference_images = [page.build_reference_image(bool(is_filled)) for page in pages]
    contents = [_read_page_content(files[page.scan_index], page) for page in pages]
    template = draft_template(name.strip(), reference_images, text_type, contents)
    return template, [len(page) for page in pages]


def _read_page_content(file: ImageFile, page: PageCopies) -> PageContent:
    """Return the text layer and the form fields of `page`, whose first copy is `file`."""
    if Path(file.path).suffix.lower() != PDF_SUFFIX:
        return PageContent()
    layout = read_pdf_layout(Path(file.path), file.page or 1, page.scan_size)
    widgets = [(widget, page.map_to_reference(widget.box)) for widget in layout.widgets]
    return PageContent(
        [(text, page.map_to_reference(box)) for text, box in layout.characters],
        [
            (widget, box)
            for widget, box in widgets
            if min(box.width, box.height) >= MIN_WIDGET_SIDE_PX
        ],
    )


def _read_scan(file: ImageFile) -> np.ndarray:
    try:
        scan = read_scan(Path(file.path), file.page)
    except BadInputError as error:
        raise UsageError(f"{file.source}: {error}") from error
    if not max(MIN_SIDE_PX, max(scan.shape) / MAX_ASPECT_RATIO) <= min(scan.shape):
        raise UsageError(
            f"{file.source}: {scan.shape[1]} x {scan.shape[0]} pixels is too small or too "
            "narrow for a page of a form"
        )
    return scan
