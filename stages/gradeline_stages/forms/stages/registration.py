"""The registration stage: identify the template and page of a scan, and align it."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.core.piece import Piece
from gradeline_stages.forms.alignment.dropout import DropoutPage, find_dropout_pages
from gradeline_stages.forms.alignment.orientation import find_symmetry
from gradeline_stages.forms.alignment.page_matching import find_alignments
from gradeline_stages.forms.alignment.preprocessing import is_blank_page
from gradeline_stages.forms.alignment.print_comparison import PrintComparator
from gradeline_stages.forms.alignment.reference import PYRAMID_LEVELS, ReferencePage
from gradeline_stages.forms.alignment.refinement import AlignmentResult
from gradeline_stages.forms.alignment.similarity import (
    MIN_COMPETING_MATCH_RATIO,
    MIN_DECISIVE_SCORE,
    compare_candidates,
    has_different_print,
)
from gradeline_stages.forms.alignment.slip_detection import may_have_slipped
from gradeline_stages.forms.alignment.transform import (
    DETAIL_SCALE_FACTOR,
    PageTransform,
    Scan,
    compute_bounding_window,
    compute_units_per_px,
)
from gradeline_stages.forms.multiple_forms import (
    MAX_FORM_COUNT,
    assign_forms,
    erase_form,
    find_similar_window,
    locate_other_pages,
    locate_print,
)
from gradeline_stages.forms.resources import FormResources, FormStage
from gradeline_stages.forms.template.fields import MARK_TYPES, FormField
from gradeline_stages.forms.template.template import Template

_MIN_DETAIL_TILES = 3

_CROP_MARGIN_MM = 3


class FormRegistrationStage(FormStage):
    """Set the result's template and page, and `piece.extras["placement"]`.

    Further forms in the image become its siblings. A blank page gets the status `empty`; any
    other unmatched page raises BadInputError.
    """

    needs = ("image",)
    gives = ("placement",)

    def __init__(self, params: Any, resources: FormResources) -> None:
        super().__init__(params, resources)
        self.pages: dict[ReferencePage, _TemplatePage] = {}
        for template in resources.templates.values():
            for page_number, image in enumerate(template.pages, 1):
                reference = ReferencePage(image, _stack_mark_cells(template, page_number, 1))
                if (tile_count := _count_detail_tiles(reference)) < _MIN_DETAIL_TILES:
                    raise UsageError(
                        f"page {page_number} of {template.name} has too little print to register: "
                        f"{tile_count} detailed tiles, and the minimum is {_MIN_DETAIL_TILES}"
                    )
                self.pages[reference] = _TemplatePage(template, page_number, reference)
        self.dropouts = {
            reference: find_dropout_pages(reference, page.cells)
            for reference, page in self.pages.items()
        }

    @cached_property
    def dropout_pages(self) -> dict[ReferencePage, _TemplatePage]:
        """The pages as they look without their dropout color, prepared on first use."""
        return {
            dropout.reference: _TemplatePage(page.template, page.number, dropout.reference, dropout)
            for reference, page in self.pages.items()
            for dropout in self.dropouts[reference]
            if _count_detail_tiles(dropout.reference) >= _MIN_DETAIL_TILES
        }

    def __call__(self, piece: Piece) -> None:
        assert piece.image is not None
        scan = Scan(piece.image)
        forms: list[tuple[Piece, np.ndarray]] = []
        remainder: Scan | None = scan
        while remainder:
            form = self._register_form(remainder, piece)
            if not form and forms and (window := find_similar_window(scan, remainder, forms[0][1])):
                left, top, right, bottom = window
                crop = np.ascontiguousarray(remainder.gray[top:bottom, left:right])
                form = self._register_form(Scan(crop), piece, (left, top))
                for other, _ in [] if form else forms:
                    other.result.doubts.append("the image holds another form, which was not read")
            if not form:
                if forms and not window:
                    forms += self._list_unmatched_pages(scan, piece, forms)
                break
            if len(forms) == MAX_FORM_COUNT:
                raise BadInputError(f"the image holds more than {MAX_FORM_COUNT} forms")
            forms.append(form)
            remainder = erase_form(remainder, form[1])
        if forms:
            assign_forms(piece, forms)
        elif is_blank_page(scan):
            piece.result.status = "empty"
            piece.result.reasons = ["a blank page"]
        else:
            raise BadInputError(self._describe_mismatch())

    def _describe_mismatch(self) -> str:
        names = ", ".join(self.resources.templates)
        return f"fits no template ({names}): another form, or too little of it"

    def _list_unmatched_pages(
        self, scan: Scan, piece: Piece, forms: list[tuple[Piece, np.ndarray]]
    ) -> list[tuple[Piece, np.ndarray]]:
        """Return a failed copy of `piece`, with its outline, for each page beside the `forms`."""
        pages = []
        for outline in locate_other_pages(scan, [outline for _, outline in forms]):
            page = Piece(copy.deepcopy(piece.result), piece.path, piece.image)
            page.result.fail(self._describe_mismatch())
            pages.append((page, outline))
        return pages

    def _register_form(
        self, scan: Scan, piece: Piece, origin: tuple[int, int] = (0, 0)
    ) -> tuple[Piece, np.ndarray] | None:
        """Return a copy of `piece` for the best match in `scan`, and the outline of its print.

        `origin` is the position (x, y) of `scan` in the image of `piece`.
        """
        pages = self.pages
        alignments = find_alignments(scan, list(pages))
        if not alignments and is_blank_page(scan):
            return None
        if dropout_alignments := self._align_dropout_pages(scan, alignments):
            alignments = dropout_alignments
            pages = {
                alignment.reference: self.dropout_pages[alignment.reference]
                for alignment in alignments
            }
        if not alignments:
            return None
        alignment, competing_page, review_reasons = _select_and_verify(scan, alignments, pages)
        if review_reasons:
            # A periodic grid also matches well when it is off by a row, so try every estimate.
            alignments = find_alignments(scan, list(pages), is_exhaustive=True)
            alignment, competing_page, review_reasons = _select_and_verify(scan, alignments, pages)
        page = pages[alignment.reference]
        result = copy.deepcopy(piece.result)
        result.template, result.template_page = page.template.name, page.number
        if competing_page:
            other = pages[competing_page]
            result.doubts.append(
                f"the page could as well be page {other.number} of {other.template.name}"
            )
        result.doubts += review_reasons
        translation = np.array([[1, 0, origin[0]], [0, 1, origin[1]], [0, 0, 1]])
        placement: list[Any] = [
            translation @ alignment.transform.homography,
            alignment.transform.mesh,
        ]
        if page.dropout:
            placement.append(page.dropout.level)
        form = Piece(
            result, piece.path, piece.image, extras=piece.extras | {"placement": placement}
        )
        return form, locate_print(alignment) + np.array(origin, np.float32)

    def _align_dropout_pages(
        self, scan: Scan, alignments: list[AlignmentResult]
    ) -> list[AlignmentResult]:
        """Return the alignments of the pages whose dropout color is missing from `scan`.

        The search is skipped if the best of the ordinary `alignments` shows that color.
        """
        if alignments and not any(
            dropout.is_print_dropped(alignments[0])
            for dropout in self.dropouts[alignments[0].reference]
        ):
            return []
        best: dict[tuple[str, int], AlignmentResult] = {}
        for alignment in find_alignments(scan, list(self.dropout_pages)):
            page = self.dropout_pages[alignment.reference]
            if page.dropout and page.dropout.is_print_dropped(alignment):
                best.setdefault((page.template.name, page.number), alignment)
        return list(best.values())


class _TemplatePage:
    """Page `number` of `template`, whose `reference` lacks the pale print if it has a `dropout`."""

    def __init__(
        self,
        template: Template,
        number: int,
        reference: ReferencePage,
        dropout: DropoutPage | None = None,
    ) -> None:
        self.template = template
        self.number = number
        self.dropout = dropout
        fields = template.get_page_fields(number)
        windows = [compute_bounding_window(field.cells * reference.scale) for field in fields]
        self.field_boxes = np.reshape(windows, (-1, 4))
        self.cells = _stack_cells(fields, reference.scale)
        self.mark_cells = _stack_mark_cells(template, number, reference.scale)
        self.comparator = PrintComparator(reference, self.cells)
        self.symmetry = find_symmetry(reference)

    def verify_alignment(self, scan: Scan, alignment: AlignmentResult) -> list[str]:
        """Return the review reasons that apply to all fields of `scan` under `alignment`."""
        reasons = []
        if self.comparator.has_changed_text(alignment) or has_different_print(
            scan, alignment, self.field_boxes
        ):
            reasons.append("the print differs from the template's: this may be another form")
        if may_have_slipped(alignment, self.mark_cells):
            reasons.append("the page is too distorted to tell its rows and columns apart")
        if self.dropout and not self.dropout.can_locate_cells(alignment):
            reasons.append("the boxes have dropped out, and the rest does not show where they were")
        return reasons


def _count_detail_tiles(reference: ReferencePage) -> int:
    return int(reference.tiles[PYRAMID_LEVELS[-1]].has_detail.sum())


def get_dropout_level(piece: Piece) -> float | None:
    """Return the darkness below which the print of a registered `piece` dropped out, if it did."""
    return next(iter(piece.extras["placement"][2:]), None)


def get_page_transform(piece: Piece) -> PageTransform:
    """Return the transform that the registration stage stored in `piece`."""
    return PageTransform(*piece.extras["placement"][:2])


def crop_field(piece: Piece, resources: FormResources, field: FormField) -> np.ndarray:
    """Return a rectified grayscale crop of `field` from a registered `piece`, for review."""
    assert piece.image is not None and isinstance(piece.result.template, str)
    reference_image = resources.templates[piece.result.template].pages[field.page - 1]
    window = compute_bounding_window(
        field.cells * compute_units_per_px(reference_image), margin_mm=_CROP_MARGIN_MM
    )
    return get_page_transform(piece).warp_window(Scan(piece.image), window, DETAIL_SCALE_FACTOR)


def _stack_cells(fields: list[FormField], scale: float) -> np.ndarray:
    """Return the (N, 4) cells of all `fields`, multiplied by `scale`."""
    return np.vstack([np.zeros((0, 4)), *(field.cells for field in fields)]) * scale


def _stack_mark_cells(template: Template, page_number: int, scale: float) -> np.ndarray:
    """Return the (N, 4) boxes and bubbles of a page of `template`, multiplied by `scale`."""
    fields = template.get_page_fields(page_number)
    return _stack_cells([field for field in fields if field.type in MARK_TYPES], scale)


def _select_and_verify(
    scan: Scan, alignments: list[AlignmentResult], pages: dict[ReferencePage, _TemplatePage]
) -> tuple[AlignmentResult, ReferencePage | None, list[str]]:
    """Return `_select_page` of the upright `alignments`, and the review reasons of that page."""
    upright: dict[ReferencePage, AlignmentResult | None] = {}
    for alignment in alignments:
        symmetry = pages[alignment.reference].symmetry
        upright[alignment.reference] = (
            symmetry.select_orientation(scan, alignment) if symmetry else alignment
        )
    candidates = [upright[alignment.reference] or alignment for alignment in alignments]
    candidates.sort(key=lambda alignment: -alignment.match_fraction)
    best, competing_page = _select_page(scan, candidates)
    review_reasons = pages[best.reference].verify_alignment(scan, best)
    if upright[best.reference] is None:
        review_reasons.append("the print does not show whether the page is upside down")
    return best, competing_page, review_reasons


def _select_page(
    scan: Scan, alignments: list[AlignmentResult]
) -> tuple[AlignmentResult, ReferencePage | None]:
    """Return the best of `alignments`, and a page that is indistinguishable from it, if any."""
    best = alignments[0]
    competing_page = None
    for alignment in alignments[1:]:
        if alignment.match_fraction >= MIN_COMPETING_MATCH_RATIO * alignments[0].match_fraction:
            score = compare_candidates(scan, best, alignment.reference)
            if score <= -MIN_DECISIVE_SCORE:
                best = alignment
                competing_page = None
            elif score < MIN_DECISIVE_SCORE:
                competing_page = alignment.reference
    return best, competing_page
