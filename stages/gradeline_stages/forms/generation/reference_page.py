"""Build a form's reference pages from scans of an unfilled form, or of filled copies."""

from collections.abc import Iterable
from functools import cached_property

import cv2
import numpy as np

from gradeline_stages.core.errors import UsageError
from gradeline_stages.forms.alignment.page_matching import find_alignments
from gradeline_stages.forms.alignment.preprocessing import (
    apply_opening,
    compute_darkness,
    compute_min_background,
    create_line_kernel,
    create_square_kernel,
    estimate_background,
    extract_strokes,
    is_blank_page,
    mm_to_odd_px,
    refine_background,
)
from gradeline_stages.forms.alignment.reference import ReferencePage
from gradeline_stages.forms.alignment.refinement import AlignmentResult
from gradeline_stages.forms.alignment.similarity import has_different_print
from gradeline_stages.forms.alignment.transform import (
    DETAIL_SCALE_FACTOR,
    PX_PER_MM,
    TEMPLATE_LONG_SIDE,
    PageTransform,
    Scan,
    apply_homography,
    create_corners,
)
from gradeline_stages.forms.generation.answer_removal import erase_answers
from gradeline_stages.forms.generation.box_detection import compute_print_mask, find_shapes
from gradeline_stages.forms.generation.box_shape import Shape
from gradeline_stages.forms.generation.captions import detect_orientation
from gradeline_stages.forms.generation.option_detection import find_options
from gradeline_stages.forms.generation.sheet_detection import locate_sheet
from gradeline_stages.forms.template.template import MAX_PAGES

REFERENCE_SIDE = round(TEMPLATE_LONG_SIDE * DETAIL_SCALE_FACTOR)
MAX_COPIES = 25  # of one page; more do not improve the reference
_MAX_SKEW_DEG = 10

_MAX_ANSWER_HEIGHT_MM = 16
_MAX_ANSWER_WIDTH_MM = 60
_MAX_PRINT_WIDTH_MM = 1
_ANSWER_MARGIN_PX = PX_PER_MM  # by which a tick overshoots its box
_MIN_PRINT_TONE = 12  # mean darkness around a stroke
_MIN_INK_DIFFERENCE = 60  # darkness, from 0 to 255
_MIN_ROTATION_GAIN = 1.03
_MIN_SHEAR_GAIN = 1.3  # letters of different lines may align by chance
_MIN_WHITE_GRAY = 251
_MIN_WHITE_FRACTION = 0.3  # of an evenly lit sheet


class PageCopies:
    """Scans of one page of a form, registered to the first, which is input number `scan_index`."""

    def __init__(self, scan: Scan, scan_index: int = 0) -> None:
        self.scan_index = scan_index
        self.scan_size = (scan.gray.shape[1], scan.gray.shape[0])
        sheet, self._to_reference = _rectify_sheet(scan)
        self.first_copy = ReferencePage(sheet)
        self.inks = [_compute_sheet_darkness(sheet)]

    def __len__(self) -> int:
        return len(self.inks)

    def map_to_reference(self, box: tuple[float, float, float, float]) -> Shape:
        """Map `box` (left, top, right, bottom) from the first scan to the reference image."""
        corners = apply_homography(self._to_reference, np.reshape(box, (2, 2)).astype(float))
        return Shape(*corners.clip(0, self.inks[0].shape[::-1]).ravel().tolist())

    def try_add(self, scan: Scan, alignment: AlignmentResult, is_known_copy: bool) -> bool:
        """Add `scan`, registered by `alignment`, and return True if it is a copy of this page.

        Unless `is_known_copy`, a scan that seems to be another unfilled page of the same layout is
        rejected.
        """
        sheet = alignment.transform.warp_window(
            scan, (0, 0, *alignment.reference.size), DETAIL_SCALE_FACTOR
        )
        ink = _compute_sheet_darkness(sheet)
        is_copy = (
            is_known_copy
            or self._has_other_answers(ink)
            or not (_is_evenly_lit(sheet) or has_different_print(scan, alignment))
        )
        if is_copy and len(self) < MAX_COPIES:
            self.inks.append(ink)
        return is_copy

    @cached_property
    def _answer_boxes(self) -> list[Shape]:
        page = 255 - self.inks[0]
        print_mask = compute_print_mask(page)
        shapes = find_shapes(page, print_mask)
        return [
            shape
            for shape in {*shapes, *find_options(shapes, print_mask)}
            if shape.height < mm_to_odd_px(_MAX_ANSWER_HEIGHT_MM)
            and shape.width < mm_to_odd_px(_MAX_ANSWER_WIDTH_MM)
        ]

    def _has_other_answers(self, ink: np.ndarray) -> bool:
        difference_mask = _compute_difference_mask(ink, self.inks[0])
        return any(
            _has_writing(box, difference_mask) or _has_other_fill(box, ink, self.inks[0])
            for box in self._answer_boxes
        )

    def build_reference_image(self, is_filled: bool = False) -> np.ndarray:
        """Return the print that nearly all copies share, as an (H, W) uint8 image on white.

        The answers that they share are erased. One copy is taken as blank unless `is_filled`.
        """
        # The median keeps print sharp. A low quantile removes answers that most copies share, after
        # a dilation that tolerates small misalignment. Long lines are kept regardless, since many
        # scans lose hairlines.
        median_rank = len(self) // 2
        low_rank = len(self) // 12
        median = _compute_order_statistic(self.inks, median_rank)
        dilated_inks = [cv2.dilate(ink, create_square_kernel(3)) for ink in self.inks]
        common = _compute_order_statistic(dilated_inks, low_rank)
        # In a bubble that most copies have filled, the dilation would leave a halo around the
        # label.
        tones = [cv2.blur(ink, (15, 15)) for ink in self.inks]
        low_tone = _compute_order_statistic(tones, low_rank)
        median_tone = _compute_order_statistic(tones, median_rank)
        is_shaded = low_tone + 10.0 < 0.65 * median_tone
        common[is_shaded] = _compute_order_statistic(self.inks, low_rank)[is_shaded]
        dilated_median = cv2.dilate(median, create_square_kernel(3))
        lines = [
            apply_opening(dilated_median, create_line_kernel(mm_to_odd_px(8), is_vertical))
            for is_vertical in (False, True)
        ]
        page = 255 - np.minimum(median, np.max([common, *lines], axis=0))
        if len(self) > 2:
            # Print that one copy has lost is thin, and no copy has other ink near it.
            strokes = extract_strokes(255 - median, mm_to_odd_px(_MAX_PRINT_WIDTH_MM))
            high_tone = _compute_order_statistic(tones, len(self) - 1 - len(self) // 5)
            is_lost = (low_tone < 0.3 * median_tone) & (
                median_tone > np.maximum(_MIN_PRINT_TONE, 0.7 * high_tone)
            )
            is_lost = cv2.dilate(is_lost.view(np.uint8), create_square_kernel(9)) & (strokes > 0)
            # An answer that one copy lacks looks the same, but differs between the other copies, or
            # is in a box that is whole.
            strokes = np.minimum(strokes, _compute_order_statistic(dilated_inks, low_rank + 1))
            for box in _find_innermost_boxes(page):
                box.crop(is_lost, -_ANSWER_MARGIN_PX)[:] = 0
            page = np.where(is_lost, np.minimum(page, 255 - strokes), page)
        if len(self) > 1 or is_filled:
            typical_rank = min(len(self) - 1, 3 * len(self) // 4)
            erase_answers(
                page, _compute_order_statistic(self.inks, typical_rank) if len(self) > 1 else None
            )
        return page


def group_scans_by_page(scans: Iterable[np.ndarray], are_copies: bool | None) -> list[PageCopies]:
    """Group scans by the page of the form that they show. Empty sheets are skipped.

    Parameters
    ----------
    scans : iterable of (H, W) ndarray of uint8
    are_copies : bool or None
        Whether scans that register to each other are filled copies of one page. None decides from
        their content.

    Returns
    -------
    list of PageCopies
        In order of first appearance.
    """
    pages: dict[ReferencePage, PageCopies] = {}
    for scan_index, scan in enumerate(map(Scan, scans)):
        if is_blank_page(scan):
            continue
        alignments = find_alignments(scan, list(pages)) if pages and are_copies is not False else []
        if not any(
            pages[alignment.reference].try_add(scan, alignment, bool(are_copies))
            for alignment in alignments[:1]
        ):
            if len(pages) == MAX_PAGES:
                raise UsageError(f"a template has at most {MAX_PAGES} different pages")
            page = PageCopies(scan, scan_index)
            pages[page.first_copy] = page
    return list(pages.values())


def _find_innermost_boxes(page: np.ndarray) -> list[Shape]:
    """Return the boxes and bubbles of `page` that are not frames around others."""
    shapes = find_shapes(page, compute_print_mask(page))
    return [
        box
        for box in shapes
        if not any(other.width < box.width / 2 and box.contains_center(other) for other in shapes)
    ]


def _compute_difference_mask(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a mask of the ink that one copy has and the other lacks within 3 pixels."""
    pairs = ((first, second), (second, first))
    return (
        np.max([cv2.subtract(a, cv2.dilate(b, create_square_kernel(7))) for a, b in pairs], axis=0)
        > _MIN_INK_DIFFERENCE
    )


def _has_writing(box: Shape, difference_mask: np.ndarray) -> bool:
    return bool(box.crop(difference_mask, inset=2).sum() > PX_PER_MM**2)


def _has_other_fill(box: Shape, first: np.ndarray, second: np.ndarray) -> bool:
    """Compare mean darkness, since all of a small bubble is near its outline or its label."""
    return bool(abs(box.crop(first).mean() - box.crop(second).mean()) > _MIN_INK_DIFFERENCE)


def _compute_order_statistic(images: list[np.ndarray], rank: int) -> np.ndarray:
    """Return the per-pixel order statistic of `images`; `rank` 0 is the minimum."""
    return np.partition(images, rank, axis=0)[rank]


def _rectify_sheet(scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """Return the cropped, upright and deskewed sheet, and the homography from `scan` to it."""
    homography, size = locate_sheet(scan, REFERENCE_SIDE)
    sheet = PageTransform(homography).warp_page(scan, size, 1)
    if quarter_turns := detect_orientation(sheet):
        corners = np.roll(create_corners(*size), -quarter_turns, axis=0)
        sheet = np.ascontiguousarray(np.rot90(sheet, quarter_turns))
        size = (sheet.shape[1], sheet.shape[0])
        homography = homography @ cv2.getPerspectiveTransform(create_corners(*size), corners)
    ink = extract_strokes(cv2.pyrDown(sheet), 9)
    horizontal_skew = _estimate_skew(ink, 0, _MIN_ROTATION_GAIN)
    vertical_skew = _estimate_skew(ink.T, -horizontal_skew, _MIN_SHEAR_GAIN)
    height, width = sheet.shape
    shear = np.array(
        [
            [1, vertical_skew, -vertical_skew * height / 2],
            [horizontal_skew, 1, -horizontal_skew * width / 2],
        ]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    deskewed = cv2.warpAffine(sheet, shear, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return deskewed, np.linalg.inv(homography @ np.vstack([shear, (0, 0, 1)]))


def _estimate_skew(ink: np.ndarray, default_slope: float, min_gain: float) -> float:
    """Return the slope of horizontal lines that gives the sharpest projection profile.

    It is `default_slope` unless another is `min_gain` times as sharp.
    """
    border_px = min(ink.shape) // 25  # the scanner's own edges are never skewed
    ink = ink[border_px:-border_px, border_px:-border_px]
    ys, xs = np.nonzero(ink > 24)
    weights = ink[ys, xs]

    def compute_sharpness(slope: float) -> float:
        rows = ys - slope * xs + ink.shape[1]
        histogram = np.bincount((rows * 4).astype(int), weights, minlength=16)
        profile = np.convolve(histogram, np.hanning(11))
        return float(np.square(profile[4:] - profile[:-4]).sum())

    coarse_slope = max(
        np.tan(np.radians(np.linspace(-1, 1, 101) * _MAX_SKEW_DEG)), key=compute_sharpness
    )
    slope = max(coarse_slope + np.linspace(-0.004, 0.004, 17), key=compute_sharpness)
    return (
        float(slope)
        if compute_sharpness(slope) > min_gain * compute_sharpness(default_slope)
        else default_slope
    )


def _is_evenly_lit(sheet: np.ndarray) -> bool:
    return bool(np.mean(sheet[::4, ::4] > _MIN_WHITE_GRAY) > _MIN_WHITE_FRACTION)


def _compute_sheet_darkness(sheet: np.ndarray) -> np.ndarray:
    """Return the darkness of `sheet`, with flat-field correction if it is unevenly lit."""
    if _is_evenly_lit(sheet):  # no flat-field correction, which would remove wide tints
        return 255 - sheet
    background = refine_background(
        estimate_background(cv2.blur(sheet, (9, 9)), mm_to_odd_px(15)), sheet, 11
    )
    return compute_darkness(sheet, cv2.max(background, compute_min_background(sheet)))
