"""Detection of check boxes and bubbles, including those that are faint, broken or marked."""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import create_square_kernel
from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.generation.box_shape import Shape, compute_median_size, group_by_size

_MIN_GROUP_SIZE = 5  # options of one size that are needed to model their outline
_MAX_SHARED_LINE_PX = 0.7 * PX_PER_MM
_MARGIN_PX = round(1.2 * PX_PER_MM)
_MIN_OUTLINE_FREQUENCY = 0.5  # of a pixel among the options
_MAX_SURROUND_FREQUENCY = 0.15
# A score is the fraction of the outline that is print, less that of its surround.
_MIN_SCORE_IN_LINE = 0.8  # for a candidate in the row or the column of other options
_MIN_SCORE_IN_GRID = 0.45  # for one in both
_SECTOR_COUNT = 8
_MIN_SECTOR_COVERAGE = 0.2  # of the outline
_MAX_MISALIGNMENT = 0.25  # in option sizes
_MAX_NEIGHBOR_DISTANCE_PX = 25 * PX_PER_MM


def find_options(shapes: list[Shape], print_mask: np.ndarray) -> list[Shape]:
    """Return the small `shapes` that are no cells of a ruled table, and others that are like them.

    `print_mask` is from `compute_print_mask`.
    """
    edges = np.reshape([shape.edges for shape in shapes], (-1, 4))

    def shares_side(shape: Shape) -> bool:
        gaps = np.maximum(edges[:, :2] - shape.edges[2:], shape.edges[:2] - edges[:, 2:])
        return bool(np.count_nonzero(gaps.max(axis=1) < _MAX_SHARED_LINE_PX) > 1)

    options = [s for s in shapes if s.is_small and (s.is_round or not shares_side(s))]
    missed = _find_missed_options(options, print_mask)
    cells = [shape for shape in shapes if shape.is_small and shape not in options]
    return options + [m for m in missed if not any(cell.contains_center(m) for cell in cells)]


def _find_missed_options(options: list[Shape], print_mask: np.ndarray) -> list[Shape]:
    """Return further options, by matched filtering with the outline that `options` share.

    The interior is ignored, so a filled bubble matches, and a printed number does not.
    """
    is_occupied = np.zeros(print_mask.shape, bool)
    for option in options:
        option.crop(is_occupied, -0.3 * option.height)[:] = True
    matches = []
    for group in sorted(group_by_size(options), key=len, reverse=True):
        if len(group) < _MIN_GROUP_SIZE:
            break
        size = np.array(compute_median_size(group))
        is_round = sum(shape.is_round for shape in group) > len(group) / 2
        centers = np.array([(shape.center_x, shape.center_y) for shape in group])
        candidates = _match_outline(group, is_round, print_mask)
        for x, y, score in 2 * candidates:  # a match may be the neighbor that another needs
            distances = np.abs(centers - (x, y))
            is_aligned = distances[:, ::-1] < _MAX_MISALIGNMENT * size.min()
            has_neighbor = (is_aligned & (distances < _MAX_NEIGHBOR_DISTANCE_PX)).any(axis=0)
            min_score = _MIN_SCORE_IN_GRID if has_neighbor.all() else _MIN_SCORE_IN_LINE
            if has_neighbor.any() and score > min_score and not is_occupied[int(y), int(x)]:
                matches.append(Shape.from_center(x, y, size[0], size[1], is_round))
                matches[-1].crop(is_occupied, -0.3 * size[1])[:] = True
                if score > _MIN_SCORE_IN_LINE:
                    centers = np.vstack([centers, (x, y)])
    return matches


def _match_outline(
    group: list[Shape], is_round: bool, print_mask: np.ndarray
) -> list[tuple[float, float, float]]:
    """Return the center and score of each local maximum of the match, best first."""
    width, height = (round(side) | 1 for side in compute_median_size(group))
    size = (width + 2 * _MARGIN_PX, height + 2 * _MARGIN_PX)
    frequency = np.mean([shape.extract_patch(print_mask, size) for shape in group], axis=0)
    interior = np.zeros(frequency.shape, np.uint8)
    if is_round:
        box = ((size[0] // 2, size[1] // 2), (width - 4, height - 4), 0)
        cv2.ellipse(interior, box, 1, cv2.FILLED)
    else:
        interior[_MARGIN_PX + 2 : -_MARGIN_PX - 2, _MARGIN_PX + 2 : -_MARGIN_PX - 2] = 1
    outline = (frequency > _MIN_OUTLINE_FREQUENCY) & (interior == 0)
    covered = cv2.dilate(outline.view(np.uint8) | interior, create_square_kernel(5))
    surround = (frequency < _MAX_SURROUND_FREQUENCY) & (covered == 0)
    if outline.sum() < width + height or not surround.any():
        return []
    kernel = outline / outline.sum() - surround / surround.sum()
    scores = cv2.filter2D(print_mask, cv2.CV_32F, kernel)
    scores /= max(0.5, float(np.median([scores[int(s.center_y), int(s.center_x)] for s in group])))
    is_peak = (scores > _MIN_SCORE_IN_GRID) & (
        scores == cv2.dilate(scores, np.ones((height, width)))
    )
    peaks = cv2.connectedComponentsWithStats(is_peak.view(np.uint8))[3][1:]
    ys, xs = np.nonzero(outline)
    angles = np.arctan2((ys - size[1] // 2) / height, (xs - size[0] // 2) / width)
    sectors = np.rint(angles / (2 * np.pi) * _SECTOR_COUNT).astype(int) % _SECTOR_COUNT

    def is_enclosed(x: float, y: float) -> bool:
        """Return False for text, which lacks the top and the bottom of an outline."""
        hits = cv2.getRectSubPix(print_mask, size, (round(x), round(y)))[outline]
        return bool(
            (np.bincount(sectors, hits) >= _MIN_SECTOR_COVERAGE * np.bincount(sectors)).all()
        )

    matches = [
        (x + 0.5, y + 0.5, float(scores[round(y), round(x)]))
        for x, y in peaks.tolist()
        if is_enclosed(x, y)
    ]
    return sorted(matches, key=lambda match: -match[2])
