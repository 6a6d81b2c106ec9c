"""Evaluate grading limits on a piece: once, or per Monte Carlo sample.

Every limit assigns each region a weight, and the total may not exceed a bound. Grade 0 is the
best. The kernels have these parameters in common; lengths are in mm.

limits : (L,) ndarray of LIMIT
    Sorted by grade.
members : (L, C) ndarray of bool
    Whether each limit applies to each class. The last class is the background.
regions : (N, 7) ndarray of float64
    Sorted by y. Columns: center x and y, size across and along the grain, area, standard
    deviation of the log size, and the index of the region's random sequence.
probabilities : (N, C) ndarray of float64
    Class probabilities of each region.
draws : (2, R, S) ndarray of float64
    R sequences of S uniform variates in [0, 1], and of S standard normal variates.
labels : (N,) ndarray of int64
    Class index of each region.
scales : (N,) ndarray of float64
    Factor applied to each region's size.
piece : (10 + A,) ndarray of float64
    Width; y of the top and bottom; 1 for each of the left, right, top and bottom sides that the
    frame cuts; assumed total width and length; half of the difference between the widths at
    the ends; then the attributes, such as crook, that a limit selects by its `measure`.
"""

from typing import NamedTuple

import numpy as np

from gradeline_stages.kernels.compile import inline_kernel, kernel

SIZE, COUNT, SUM, AREA_PERCENT, MIN_WIDTH, MAX_WIDTH, MIN_LENGTH, MAX_LENGTH = range(8)
MIN_ATTRIBUTE, MAX_ATTRIBUTE = 8, 9
ACROSS, ALONG, MEAN_DIAMETER, AREA, DEPTH = range(5)
PER_PIECE, PER_M2, PER_METER_OF_WIDTH, WORST_METER = range(4)
ANYWHERE, EDGE_ZONE, END_ZONE = range(3)
X, Y, ACROSS_MM, ALONG_MM, AREA_MM2, SIZE_ERROR, DRAW = range(7)
WIDTH, TOP, BOTTOM, CUT_LEFT, CUT_RIGHT, CUT_TOP, CUT_BOTTOM, FULL_WIDTH, FULL_LENGTH = range(9)
HALF_TAPER, FIRST_ATTRIBUTE = 9, 10
OUT_OF_FRAME_MM = 10_000.0
TOLERANCE = 1e-6  # a value equal to its bound passes despite rounding in unit conversion

# Each quantity is (a constant, a fraction of the width, a fraction of the length).
LIMIT = np.dtype(
    [
        *[(name, np.int64) for name in ("grade", "kind", "measure", "per", "zone", "exceptions")],
        ("pro_rata", np.int64),
        *[(name, np.float64, 3) for name in ("bound", "ignore", "reach")],
    ]
)


class FaceArrays(NamedTuple):
    """One face and its rules. The module docstring describes the fields."""

    limits: np.ndarray
    members: np.ndarray
    regions: np.ndarray
    probabilities: np.ndarray
    draws: np.ndarray
    piece: np.ndarray


@inline_kernel
def _evaluate_quantity(terms: np.ndarray, piece: np.ndarray) -> float:
    """Return the value of `terms`, (constant, width fraction, length fraction), for `piece`."""
    return terms[0] + terms[1] * piece[FULL_WIDTH] + terms[2] * piece[FULL_LENGTH]


@inline_kernel
def _compute_border_distances(
    regions: np.ndarray, i: int, piece: np.ndarray
) -> tuple[float, float]:
    """Return the distances in mm from the center of region `i` to the nearest edge and end."""
    x, y = regions[i, X], regions[i, Y]
    left = np.inf if piece[CUT_LEFT] else x
    right = np.inf if piece[CUT_RIGHT] else piece[WIDTH] - x
    top = np.inf if piece[CUT_TOP] else y - piece[TOP]
    bottom = np.inf if piece[CUT_BOTTOM] else piece[BOTTOM] - y
    return min(left, right), min(top, bottom)


@inline_kernel
def _measure_region(
    measure: int, regions: np.ndarray, i: int, scale: float, piece: np.ndarray
) -> float:
    """Return the `measure` of region `i`, enlarged by `scale`, in mm or mm²."""
    across, along = regions[i, ACROSS_MM] * scale, regions[i, ALONG_MM] * scale
    if measure == ACROSS:
        return across
    if measure == ALONG:
        return along
    if measure == MEAN_DIAMETER:
        return (across + along) / 2
    if measure == AREA:
        return regions[i, AREA_MM2] * scale * scale
    from_edge, from_end = _compute_border_distances(regions, i, piece)
    depth = min(max(from_edge, 0.0) + across / 2, max(from_end, 0.0) + along / 2)
    return depth if depth < np.inf else min(across, along)


@inline_kernel
def _evaluate_limit(
    limit: np.void,
    is_member: np.ndarray,
    regions: np.ndarray,
    labels: np.ndarray,
    scales: np.ndarray,
    piece: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, float]:
    """Fill `weights`, (N,), and return their total (or rate) and the bound of `limit`.

    For a SIZE limit, the weights are the sizes that exceed it and the total is their count. For a
    minimum, the total and the bound are negated.
    """
    limit_type = limit["kind"]
    bound = _evaluate_quantity(limit["bound"], piece)
    length = piece[BOTTOM] - piece[TOP]
    weights[:] = 0
    if limit_type >= MIN_ATTRIBUTE:
        value = piece[FIRST_ATTRIBUTE + limit["measure"]]
        return (-value, -bound) if limit_type == MIN_ATTRIBUTE else (value, bound)
    if limit_type >= MIN_WIDTH:
        side = piece[FULL_WIDTH if limit_type <= MAX_WIDTH else FULL_LENGTH]
        if limit_type <= MAX_WIDTH:
            side += piece[HALF_TAPER] if limit_type == MAX_WIDTH else -piece[HALF_TAPER]
        return (-side, -bound) if limit_type in (MIN_WIDTH, MIN_LENGTH) else (side, bound)
    ignored_size = _evaluate_quantity(limit["ignore"], piece)
    zone_width = _evaluate_quantity(limit["reach"], piece)
    total = 0.0
    for i in range(len(labels)):
        if not is_member[labels[i]]:
            continue
        size = _measure_region(limit["measure"], regions, i, scales[i], piece)
        if ignored_size > 0 and size <= ignored_size + TOLERANCE:
            continue
        if limit["zone"] != ANYWHERE:
            from_edge, from_end = _compute_border_distances(regions, i, piece)
            is_edge = limit["zone"] == EDGE_ZONE
            half_extent = regions[i, ACROSS_MM if is_edge else ALONG_MM] * scales[i] / 2
            if (from_edge if is_edge else from_end) - half_extent >= zone_width - TOLERANCE:
                continue
        if limit_type == SIZE:
            weights[i] = size if size > bound + TOLERANCE else 0
            total += weights[i] > 0
        else:
            area = _measure_region(AREA, regions, i, scales[i], piece)
            weights[i] = 1.0 if limit_type == COUNT else size if limit_type == SUM else area
            total += weights[i]
    if limit_type == SIZE:
        return total, float(limit["exceptions"])
    if limit_type == AREA_PERCENT:
        return 100 * total / (piece[WIDTH] * length), bound
    if limit["per"] == PER_PIECE:
        return total, bound
    if limit["per"] == WORST_METER:
        total = _find_max_meter_total(regions, weights)
        units = min(length / 1000, 1.0)
    else:
        units = piece[WIDTH] / 1000 * (length / 1000 if limit["per"] == PER_M2 else 1)
    return total / (units if limit["pro_rata"] else max(units, 1.0)), bound


@kernel
def _find_max_meter_total(regions: np.ndarray, weights: np.ndarray) -> float:
    """Return the maximum total of `weights` in a 1 m sliding window; zero those outside it."""
    worst, worst_first, worst_last, first, total = 0.0, 0, 0, 0, 0.0
    for last in range(len(weights)):
        total += weights[last]
        while regions[last, Y] - regions[first, Y] > 1000 + TOLERANCE:
            total -= weights[first]
            first += 1
        if total > worst + TOLERANCE:
            worst, worst_first, worst_last = total, first, last
    weights[:worst_first] = 0
    weights[worst_last + 1 :] = 0
    return worst


@kernel
def find_best_grade(
    limits: np.ndarray,
    members: np.ndarray,
    regions: np.ndarray,
    labels: np.ndarray,
    scales: np.ndarray,
    piece: np.ndarray,
    weights: np.ndarray,
) -> int:
    """Return the index of the first grade whose limits all hold. `weights` is a work buffer."""
    grade = 0
    for row in range(len(limits)):
        limit = limits[row]
        if limit["grade"] > grade:
            break
        if limit["grade"] < grade:
            continue
        total, bound = _evaluate_limit(limit, members[row], regions, labels, scales, piece, weights)
        grade += total > bound + TOLERANCE
    return grade


@kernel
def evaluate_limits(
    face: FaceArrays, labels: np.ndarray, scales: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray]:
    """Evaluate every limit. The module docstring describes the parameters.

    Returns
    -------
    grade : int
        Index of the best grade whose limits all hold.
    outcomes : (L, 3) ndarray of float64
        1 if the limit is violated, the measured total, and the limit's value.
    weights : (L, N) ndarray of float64
        Contribution of each region to each total.
    """
    limits, members, regions, piece = face.limits, face.members, face.regions, face.piece
    weights = np.empty((len(limits), len(labels)))
    outcomes = np.empty((len(limits), 3))
    for row in range(len(limits)):
        limit = limits[row]
        total, bound = _evaluate_limit(
            limit, members[row], regions, labels, scales, piece, weights[row]
        )
        fails = 1.0 if total > bound + TOLERANCE else 0.0
        outcomes[row] = fails, abs(total), _evaluate_quantity(limit["bound"], piece)
    grade = find_best_grade(limits, members, regions, labels, scales, piece, np.empty(len(labels)))
    return grade, outcomes, weights


@inline_kernel
def _fill_sample(
    regions: np.ndarray,
    probabilities: np.ndarray,
    draws: np.ndarray,
    sample_index: int,
    labels: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Implement `draw_sample`, into `labels` and `scales`."""
    _, sequence_count, sample_count = draws.shape
    for i in range(len(regions)):
        offset, row = divmod(int(regions[i, DRAW]), sequence_count)
        column = (sample_index + offset) % sample_count
        label, remainder = 0, draws[0, row, column] - probabilities[i, 0]
        while remainder > 0 and label < probabilities.shape[1] - 1:
            label += 1
            remainder -= probabilities[i, label]
        labels[i], scales[i] = label, np.exp(regions[i, SIZE_ERROR] * draws[1, row, column])


@kernel
def draw_sample(
    regions: np.ndarray, probabilities: np.ndarray, draws: np.ndarray, sample_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw one Monte Carlo sample of the regions' classes and sizes.

    Classes use inverse transform sampling, and scales are log-normal.

    Returns
    -------
    labels : (N,) ndarray of int64
    scales : (N,) ndarray of float64
    """
    labels, scales = np.empty(len(regions), np.int64), np.empty(len(regions))
    _fill_sample(regions, probabilities, draws, sample_index, labels, scales)
    return labels, scales


@kernel
def grade_samples(face: FaceArrays) -> np.ndarray:
    """Return the (S,) grades of `face` under each Monte Carlo sample.

    Odd samples assume that a piece cut by the frame continues for `OUT_OF_FRAME_MM`.
    """
    limits, members, regions, probabilities, draws, piece = face
    grades = np.empty(draws.shape[2], np.int64)
    labels = np.empty(len(regions), np.int64)
    scales, weights = np.empty(len(regions)), np.empty(len(regions))
    # A limit on classes that no region may have always holds.
    is_relevant = np.empty(len(limits), np.bool_)
    for row in range(len(limits)):
        is_relevant[row] = limits[row]["kind"] >= MIN_WIDTH
        for label in range(members.shape[1]):
            for i in range(len(regions) if members[row, label] else 0):
                is_relevant[row] |= probabilities[i, label] > 0
    limits, members = limits[is_relevant], members[is_relevant]
    extended_piece = piece.copy()
    extended_piece[FULL_WIDTH] += OUT_OF_FRAME_MM * max(piece[CUT_LEFT], piece[CUT_RIGHT])
    extended_piece[FULL_LENGTH] += OUT_OF_FRAME_MM * max(piece[CUT_TOP], piece[CUT_BOTTOM])
    for sample_index in range(len(grades)):
        _fill_sample(regions, probabilities, draws, sample_index, labels, scales)
        assumed_piece = extended_piece if sample_index % 2 else piece
        grades[sample_index] = find_best_grade(
            limits, members, regions, labels, scales, assumed_piece, weights
        )
    return grades
