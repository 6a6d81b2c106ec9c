"""The segmentation stage: remove the printed form, and extract each field's ink."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from gradeline_stages.core.piece import Piece
from gradeline_stages.forms.alignment.dropout import remove_pale_print
from gradeline_stages.forms.alignment.transform import (
    DETAIL_SCALE_FACTOR,
    Scan,
    compute_bounding_window,
    compute_units_per_px,
    to_window_pixels,
)
from gradeline_stages.forms.extraction.handwriting import FIELD_HIDDEN, extract_handwriting
from gradeline_stages.forms.extraction.mark_features import HAS_INK_COLUMN, MarkFeatureExtractor
from gradeline_stages.forms.extraction.registered_page import PageView
from gradeline_stages.forms.extraction.typed_text import find_checked_cells, find_typed_value
from gradeline_stages.forms.extraction.unexplained_ink import UnexplainedInkDetector
from gradeline_stages.forms.extraction.writing_area import WritingArea
from gradeline_stages.forms.resources import FormResources, FormStage
from gradeline_stages.forms.stages.registration import get_dropout_level, get_page_transform
from gradeline_stages.forms.template.fields import MARK_TYPES, FormField
from gradeline_stages.imaging.io.scans import read_scan_texts
from gradeline_stages.models.mark_model import Appearance, load_shipped_mark_model

_BARCODE_MARGIN_MM = 4
_BARCODE_OVERSAMPLING = 1.5  # relative to the scan's resolution

# Every field has the key "doubt". Mark fields have "marks"; others have "pixels" and "cells".
# A text field that was filled in a PDF also has "typed", and a mark field "checked".
FieldInk = dict[str, Any]


class FormSegmentationStage(FormStage):
    """Set `piece.extras["ink"]` to the `FieldInk` of each field, by name."""

    needs = ("image", "placement")
    gives = ("ink",)

    def __init__(self, params: Any, resources: FormResources) -> None:
        super().__init__(params, resources)
        self.pages = {
            (template.name, page_number): _PageSegmenter(
                image, template.get_page_fields(page_number)
            )
            for template in resources.templates.values()
            for page_number, image in enumerate(template.pages, 1)
        }
        self.dropout_pages: dict[tuple[str, int, float], _PageSegmenter] = {}

    def __call__(self, piece: Piece) -> None:
        assert piece.image is not None
        page = self._get_segmenter(*get_page_key(piece), get_dropout_level(piece))
        transform = get_page_transform(piece)
        inks = page.extract_field_inks(PageView(Scan(piece.image), transform, page.size))
        if piece.path:
            height, width = piece.image.shape
            path = Path(os.fsdecode(piece.path))
            typed_texts = read_scan_texts(path, piece.result.page, (width, height))
            for name, area in page.writing_areas.items():
                inks[name]["typed"] = find_typed_value(typed_texts, area.template_cells, transform)
            for group, _ in page.mark_groups if typed_texts else []:
                for name, cells in group.items():
                    inks[name]["checked"] = find_checked_cells(typed_texts, cells, transform)
        piece.extras["ink"] = inks

    def _get_segmenter(self, name: str, number: int, dropout_level: float | None) -> _PageSegmenter:
        if dropout_level is None:
            return self.pages[name, number]
        key = (name, number, dropout_level)
        if key not in self.dropout_pages:
            template = self.resources.templates[name]
            image = remove_pale_print(template.pages[number - 1], dropout_level)
            self.dropout_pages[key] = _PageSegmenter(image, template.get_page_fields(number))
        return self.dropout_pages[key]


def get_page_key(piece: Piece) -> tuple[str, int]:
    """Return the template name and page number of a registered `piece`."""
    template_name = piece.result.template
    page_number = piece.result.template_page
    assert isinstance(template_name, str) and isinstance(page_number, int)
    return template_name, page_number


class _PageSegmenter:
    def __init__(self, reference_image: np.ndarray, fields: list[FormField]) -> None:
        reference_view = PageView.from_reference_image(reference_image)
        scale = compute_units_per_px(reference_image)
        self.size = reference_view.size
        self.barcode_cells: dict[str, np.ndarray] = {}
        self.writing_areas: dict[str, WritingArea] = {}
        cells_by_size: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
        for field in fields:
            cells = field.cells * scale
            if field.type in MARK_TYPES:
                cells_by_size[round(np.log2((cells[0, 2:] - cells[0, :2]).min()))][field.name] = (
                    cells
                )
            elif field.type == "barcode":
                self.barcode_cells[field.name] = cells
            else:
                may_have_dots = field.type in ("digits", "mixed", "text") and field.marks != ""
                self.writing_areas[field.name] = WritingArea(cells, reference_view, may_have_dots)
        self.mark_groups = [
            (group, MarkFeatureExtractor([*group.values()], reference_view))
            for group in cells_by_size.values()
        ]
        mark_cells = {name: cells for group, _ in self.mark_groups for name, cells in group.items()}
        self.ink_detector = UnexplainedInkDetector(
            reference_view, mark_cells, self.writing_areas, self.barcode_cells
        )

    def extract_field_inks(self, page: PageView) -> dict[str, FieldInk]:
        inks: dict[str, FieldInk] = {}
        for name, area in self.writing_areas.items():
            pixels, review_reason = extract_handwriting(area, page)
            inks[name] = {"pixels": pixels, "cells": area.cells, "doubt": review_reason}
        for name, cells in self.barcode_cells.items():
            scale_factor = float(
                np.clip(
                    _BARCODE_OVERSAMPLING * page.transform.px_per_unit,
                    DETAIL_SCALE_FACTOR,
                    3 * DETAIL_SCALE_FACTOR,
                )
            )
            window = compute_bounding_window(cells, margin_mm=_BARCODE_MARGIN_MM)
            inks[name] = {
                "pixels": page.transform.warp_window(page.scan, window, scale_factor),
                "cells": to_window_pixels(window, cells, scale_factor),
                "doubt": "" if page.contains_cells(cells).all() else FIELD_HIDDEN,
            }
        for group, extractor in self.mark_groups:
            features = extractor.extract_features(page, load_shipped_mark_model())
            for name, cells in group.items():
                inks[name] = {"marks": features[: len(cells)], "doubt": ""}
                features = features[len(cells) :]
        findings = self.ink_detector.inspect_page(
            page,
            {name: inks[name]["pixels"] for name in self.writing_areas},
            {
                name: ink["marks"][:, Appearance.NOTHING] < 0.5
                for name, ink in inks.items()
                if "marks" in ink
            },
        )
        for name, has_ink in findings.inked_cells.items():
            inks[name]["marks"][:, HAS_INK_COLUMN] = has_ink
        for name, review_reason in findings.review_reasons.items():
            inks[name]["doubt"] = inks[name]["doubt"] or review_reason
        return inks
