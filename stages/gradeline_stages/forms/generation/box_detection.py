"""Detection of the boxes and bubbles on a reference page, at `DETAIL_SCALE_FACTOR`."""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import (
    apply_opening,
    create_line_kernel,
    create_square_kernel,
    extract_strokes,
    mm_to_odd_px,
)
from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.generation.box_shape import MAX_MARK_SIDE_PX, Shape, group_by_size

_MIN_SIDE_PX = 2.2 * PX_PER_MM
_MIN_SLOT_SIZE_PX = (3 * PX_PER_MM, 0.9 * PX_PER_MM)  # width and height
_MIN_SLOT_COUNT = 6  # of one size; fewer are gaps between letters or lines

_MAX_PRINT_WIDTH_MM = 1.6
_MIN_LOCAL_DARKNESS_FRACTION = 0.45  # of the local maximum
_MAX_SOLID_PRINT_GRAY = 140  # a darker pixel is print, whatever its surroundings
_MAX_TINT_GRAY = 243
_MIN_TINT_CONTRAST = 8
_MIN_SIDE_COVERAGE = 0.8  # fraction of a side that a straight line must cover
_MAX_THICK_FRACTION = 0.4  # of a ruled line, where other print touches it
_MIN_BUBBLE_SIDE_PX = 2.8 * PX_PER_MM  # more than the counter of a letter in a box
_MIN_SEGMENT_MM = 0.6
_MAX_LINE_GAP_MM = 1.2
_MIN_LINE_MM = 3
_MAX_ROUND_EXTENT = 0.87  # area of the convex hull over that of the bounding box
_MIN_BOX_EXTENT = 0.85
_MIN_SOLIDITY = 0.6  # area over that of the convex hull
_MIN_OVAL_EXTENT = 0.72
_MIN_OVAL_SYMMETRY = 0.88  # fraction of the area that its mirror images share


def compute_print_mask(page: np.ndarray) -> np.ndarray:
    """Binarize the print of a page with a threshold relative to the local maximum darkness.

    Parameters
    ----------
    page : (H, W) ndarray of uint8
        Grayscale.

    Returns
    -------
    print_mask : (H, W) ndarray of uint8
        1 on lines and letters, including faint ones; 0 elsewhere.
    """
    ink = extract_strokes(cv2.GaussianBlur(page, (3, 3), 0), round(_MAX_PRINT_WIDTH_MM * PX_PER_MM))
    local_maximum = cv2.dilate(ink, create_square_kernel(7))
    min_darkness = max(7, 0.09 * np.percentile(ink[::2, ::2], 99.7))
    is_stroke = (ink > min_darkness) & (ink > _MIN_LOCAL_DARKNESS_FRACTION * local_maximum)
    is_print = is_stroke | (page < _MAX_SOLID_PRINT_GRAY)
    return cv2.morphologyEx(is_print.view(np.uint8), cv2.MORPH_CLOSE, create_square_kernel(3))


def extract_rules(print_mask: np.ndarray, is_vertical: bool, min_length_mm: float) -> np.ndarray:
    """Return a mask of the ruled lines in `print_mask`, but not of lines through merged letters."""
    lines = apply_opening(print_mask, create_line_kernel(mm_to_odd_px(min_length_mm), is_vertical))
    is_thick = apply_opening(print_mask, create_line_kernel(mm_to_odd_px(1), not is_vertical))
    labels = cv2.connectedComponents(lines)[1]
    line_labels = labels[lines > 0]
    thick_areas = np.bincount(line_labels, is_thick[lines > 0], 1)
    is_rule = thick_areas < _MAX_THICK_FRACTION * np.bincount(line_labels, minlength=1)
    return is_rule[labels].view(np.uint8)


def find_shapes(page: np.ndarray, print_mask: np.ndarray) -> list[Shape]:
    """Find the innermost boxes and bubbles of a page.

    Outlines may be broken, and a box may lack its top or bottom side.

    Parameters
    ----------
    page : (H, W) ndarray of uint8
        Grayscale.
    print_mask : (H, W) ndarray of uint8
        From `compute_print_mask`.

    Returns
    -------
    list of Shape
    """
    horizontal_lines = _extract_lines(print_mask, is_vertical=False)
    vertical_lines = _extract_lines(print_mask, is_vertical=True)
    line_mask = cv2.dilate(horizontal_lines, create_line_kernel(7, is_vertical=False))
    line_mask |= cv2.dilate(vertical_lines, create_line_kernel(7, is_vertical=True))
    holes = [shape for shape in _find_holes(print_mask) if _has_thin_walls(shape, print_mask)]
    shapes = [shape for shape in holes if shape.height >= _MIN_SIDE_PX]
    for slots in group_by_size(shape for shape in holes if shape.height < _MIN_SIDE_PX):
        shapes += slots if len(slots) >= _MIN_SLOT_COUNT else []
    for slots in group_by_size(_find_bracket_pairs(print_mask)):
        shapes += slots if len(slots) >= _MIN_SLOT_COUNT else []
    closed_mask = _close_open_boxes(line_mask, horizontal_lines, vertical_lines)
    for walls, min_sides in ((line_mask, 4), (closed_mask, 3)):
        innermost = _select_innermost(shapes)
        shapes += [
            shape
            for shape in _find_holes(walls)
            if not shape.is_round
            and shape.height >= _MIN_SIDE_PX
            and (min_sides == 4 or shape.height < max(shape.width, 1.5 * MAX_MARK_SIDE_PX))
            and not any(_excludes(known, shape, min_sides == 4) for known in innermost)
            and _count_ruled_sides(shape, print_mask) >= min_sides
            and _has_thin_walls(shape, print_mask)
        ]
    innermost = _select_innermost(shapes)
    shapes += [
        candidate
        for candidate in _find_tinted_boxes(page)
        if not any(
            known.contains_center(candidate) or candidate.contains_center(known)
            for known in innermost
        )
    ]
    # Drop the cells of a table of bubbles, the counters of letters inside bubbles, and frames
    # around other boxes.
    circles = (s for s in shapes if s.is_round and min(s.width, s.height) > _MIN_BUBBLE_SIDE_PX)
    bubbles = [
        s for group in group_by_size(circles) if len(group) >= _MIN_SLOT_COUNT for s in group
    ]
    shapes = [s for s in shapes if s.is_round or not any(_encloses(s, b) for b in bubbles)]
    small_shapes = [shape for shape in shapes if shape.is_small]
    return _select_innermost(
        [
            candidate
            for candidate in shapes
            if not any(_encloses(other, candidate) for other in small_shapes)
        ]
    )


def _find_bracket_pairs(print_mask: np.ndarray) -> list[Shape]:
    """Find slots between two square brackets, which may hold a label."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(print_mask)
    brackets: tuple[list[Shape], list[Shape]] = ([], [])  # opening and closing
    for label, (x, y, width, height, _) in enumerate(stats.tolist()):
        if _MIN_SLOT_SIZE_PX[1] + 4 < height < MAX_MARK_SIDE_PX and 4 < width < 1.5 * height:
            mask = labels[y : y + height, x : x + width] == label
            for found, side in zip(brackets, (mask, mask[:, ::-1]), strict=True):
                edges = (side[:2].any(axis=0), side[-2:].any(axis=0), side[:, :2].any(axis=1))
                opening = side[height // 3 : -height // 3, 2 * width // 3 :]
                if min(edge.mean() for edge in edges) > _MIN_SIDE_COVERAGE and not opening.any():
                    found.append(Shape(x, y, x + width, y + height))
    slots = []
    for left in brackets[0]:
        partners = (
            right
            for right in brackets[1]
            if left.right < right.left < left.left + MAX_MARK_SIDE_PX
            and abs(right.top - left.top) + abs(right.bottom - left.bottom) < 5
        )
        if right := min(partners, key=lambda right: right.left, default=None):
            slots.append(Shape(left.left + 2, left.top + 2, right.right - 2, left.bottom - 2))
    return slots


def _find_tinted_boxes(page: np.ndarray) -> list[Shape]:
    """Find boxes without an outline: white on a tint, or tinted on white."""
    is_tinted = apply_opening(
        ((page < _MAX_TINT_GRAY) & (page > _MAX_SOLID_PRINT_GRAY)).view(np.uint8),
        create_square_kernel(7),
    )
    boxes = [
        shape
        for shape in _find_holes(is_tinted) + _find_holes(1 - is_tinted)
        if not shape.is_round and shape.height >= _MIN_SIDE_PX
    ]

    def has_contrast(box: Shape) -> bool:
        """Return False for the residue of a shadow, whose edges are gradual."""
        level = np.median(box.crop(page, inset=3))
        strips = _crop_side_strips(box, page, 0, 0.6)
        return all(abs(np.median(strip) - level) > _MIN_TINT_CONTRAST for strip in strips)

    return [box for box in boxes if box.crop(page, inset=3).std() < 3 and has_contrast(box)]


def _encloses(outer: Shape, inner: Shape) -> bool:
    return outer.contains_center(inner) and outer.width * outer.height > inner.width * inner.height


def _select_innermost(shapes: list[Shape]) -> list[Shape]:
    def count_enclosed(frame: Shape) -> int:
        """Count boxes twice: a single round hole may be the counter of a letter."""
        return sum(1 if shape.is_round else 2 for shape in shapes if _encloses(frame, shape))

    return [shape for shape in shapes if shape.is_small or count_enclosed(shape) < 2]


def _excludes(known: Shape, shape: Shape, may_divide: bool) -> bool:
    """Return whether `shape`, found on repaired lines, duplicates `known` or is text in it."""
    if known.is_small:
        return known.contains_center(shape) or (shape.is_small and shape.contains_center(known))
    is_box_in_frame = known.height > 3 * MAX_MARK_SIDE_PX and not known.has_similar_size(shape)
    is_cell = (
        may_divide and not known.has_similar_size(shape) and shape.height > known.height - PX_PER_MM
    )
    return known.contains_center(shape) and not is_cell and not is_box_in_frame


def _crop_side_strips(
    shape: Shape, print_mask: np.ndarray, inner_mm: float, outer_mm: float
) -> list[np.ndarray]:
    """Return an (along, across) strip of each side, from `inner_mm` to `outer_mm` outside it."""
    size = (
        round(shape.width + 2 * outer_mm * PX_PER_MM),
        round(shape.height + 2 * outer_mm * PX_PER_MM),
    )
    patch = shape.extract_patch(print_mask, size)
    depth = round((outer_mm - inner_mm) * PX_PER_MM)
    skip = round(outer_mm * PX_PER_MM) + 2
    return [np.rot90(patch, rotation)[skip:-skip, :depth] for rotation in range(4)]


def _count_ruled_sides(shape: Shape, print_mask: np.ndarray) -> int:
    """Count the sides that are straight lines, unlike letters that line repair has joined."""
    strips = _crop_side_strips(shape, print_mask, -0.2, 0.7)
    return sum(
        cv2.dilate(strip.copy(), create_line_kernel(3, False)).mean(axis=0).max()
        > _MIN_SIDE_COVERAGE
        for strip in strips
    )


def _has_thin_walls(shape: Shape, print_mask: np.ndarray) -> bool:
    """Return False for a white letter on black, or the counter of a bold O."""
    strips = _crop_side_strips(shape, print_mask, 0, 0.8)
    return sum(bool(strip.all(axis=1).mean() > 0.5) for strip in strips) < 3


def _extract_lines(print_mask: np.ndarray, is_vertical: bool) -> np.ndarray:
    """Return a mask of horizontal or vertical lines, with gaps repaired by closing."""

    def create_kernel(length_mm: float) -> np.ndarray:
        return create_line_kernel(mm_to_odd_px(length_mm), is_vertical)

    segments = apply_opening(print_mask, create_kernel(_MIN_SEGMENT_MM))
    # Joins a slightly skewed hairline.
    widened = cv2.dilate(segments, create_line_kernel(3, not is_vertical))
    return apply_opening(
        cv2.morphologyEx(widened, cv2.MORPH_CLOSE, create_kernel(_MAX_LINE_GAP_MM)),
        create_kernel(_MIN_LINE_MM),
    )


def _find_holes(walls: np.ndarray) -> list[Shape]:
    """Return the rectangular and oval holes of the binary mask `walls`."""
    contours, hierarchy = cv2.findContours(walls, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    shapes = []
    for contour, (*_, parent) in zip(contours, hierarchy[0] if contours else [], strict=True):
        x, y, width, height = cv2.boundingRect(contour)
        is_slot = _MIN_SLOT_SIZE_PX[0] < width < MAX_MARK_SIDE_PX and height > _MIN_SLOT_SIZE_PX[1]
        if parent < 0 or (min(width, height) < _MIN_SIDE_PX and not is_slot):
            continue
        hull = cv2.convexHull(contour)
        extent = cv2.contourArea(hull) / ((width - 1) * (height - 1))
        solidity = cv2.contourArea(contour) / cv2.contourArea(hull)
        is_round = max(width, height) <= 1.5 * MAX_MARK_SIDE_PX and extent < _MAX_ROUND_EXTENT
        if is_round:
            is_shape = solidity > _MIN_SOLIDITY and _is_oval(hull, x, y, width, height)
        else:
            is_shape = extent > _MIN_BOX_EXTENT and solidity > _MIN_SOLIDITY
        if is_shape:
            shapes.append(Shape(x, y, x + width, y + height, is_round))
    return shapes


def _is_oval(hull: np.ndarray, x: int, y: int, width: int, height: int) -> bool:
    """Return whether `hull` is an ellipse or a capsule, by its symmetry about both axes."""
    filled = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), hull - (x, y), 1)
    symmetric = filled & filled[::-1] & filled[:, ::-1]
    return filled.mean() > _MIN_OVAL_EXTENT and symmetric.sum() > _MIN_OVAL_SYMMETRY * filled.sum()


def _close_open_boxes(
    line_mask: np.ndarray, horizontal_lines: np.ndarray, vertical_lines: np.ndarray
) -> np.ndarray:
    """Join the free ends of adjacent vertical lines of equal height on one horizontal line."""
    closed = line_mask.copy()
    tolerance_px = round(PX_PER_MM)
    dilated_lines = cv2.dilate(horizontal_lines, create_square_kernel(tolerance_px))
    line_labels = cv2.connectedComponents(dilated_lines)[1]
    verticals = sorted(cv2.connectedComponentsWithStats(vertical_lines)[2][1:, :4].tolist())
    for index, (x, top, width, height) in enumerate(verticals):
        x += width // 2
        for other_x, other_top, other_width, other_height in verticals[index + 1 :]:
            other_x += other_width // 2
            ends = ((top, other_top), (top + height - 1, other_top + other_height - 1))
            is_misaligned = any(abs(y - other_y) > 2 * tolerance_px for y, other_y in ends)
            if height < 4 * tolerance_px or is_misaligned:
                continue
            for (y, other_y), free_ends in (ends, ends[::-1]):
                if 0 < line_labels[y, x] == line_labels[other_y, other_x]:
                    closing_y = max(free_ends, key=lambda end: abs(end - y))
                    xs, ys = (
                        (x, x, other_x, other_x),
                        (free_ends[0], closing_y, closing_y, free_ends[1]),
                    )
                    cv2.polylines(closed, [np.column_stack([xs, ys])], False, 1)
            break
    return closed
