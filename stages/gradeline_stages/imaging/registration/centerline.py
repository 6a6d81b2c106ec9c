"""The center line of a piece: its crook, its width along its length, and straightening."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from gradeline_stages.core.result import Point
from gradeline_stages.imaging.registration.outline import Outline

MIN_LENGTH_MM = 400.0  # on a shorter piece, crook cannot be told from a rough edge
WIDTH_SECTION_COUNT = 10
STATION_COUNT = 9 * WIDTH_SECTION_COUNT
MIN_TOLERANCE_MM = 1.0
RELATIVE_TOLERANCE = 0.004  # of the width: a sheet does not lie flat
MM_PER_DEGREE = 700.0  # the polynomial gains one degree for each such length
MAX_DEGREE = 7
MIN_PARALLEL_STATIONS = 7
MIN_INLIER_FRACTION = 0.7
MAX_STRAIGHT_CROOK_MM = 1.0
MAX_WIDTH_DEFICIT_MM = 3.0
MAX_RELATIVE_WIDTH_DEFICIT = 0.01
TOLERANCE_FACTORS = (8, 4, 2, 1, 1)  # graduated non-convexity
_STATION_PAIRS = np.array(
    [(a, b) for a, b in itertools.combinations(range(0, STATION_COUNT, 5), 2) if b - a >= 10]
)


@dataclass(frozen=True)
class CenterLine:
    rows: np.ndarray  # (K,) frame rows from one end to the other, at the working scale
    offsets_mm: np.ndarray  # (K,) horizontal distance of the center line from its chord
    # (2, 2, 2): the left and right side once straightened, each as two points in frame mm.
    sides_mm: np.ndarray
    crook_mm: float
    taper_mm: float | None  # bottom width minus top width; None if the frame cuts a side
    is_reliable: bool  # whether the curve follows a side over most of the length
    widths_mm: list[float]  # median in each of `WIDTH_SECTION_COUNT` sections, from the top
    intact_width_mm: float  # at mid-length, if no wood were missing

    @property
    def is_rectangular(self) -> bool:
        return max(self.crook_mm, abs(self.taper_mm or 0) / 2) <= MAX_STRAIGHT_CROOK_MM

    def has_ambiguous_wane(self, outline_width_mm: float) -> bool:
        """Return whether wane along most of the length may have been fitted as a side.

        A curved center line may then follow the wane. A straight side that follows it makes
        `outline_width_mm`, from which wane is measured, less than the intact width.
        """
        tolerance_mm = max(MAX_WIDTH_DEFICIT_MM, MAX_RELATIVE_WIDTH_DEFICIT * outline_width_mm)
        return self.intact_width_mm - float(np.median(self.widths_mm)) > tolerance_mm and (
            self.crook_mm > MAX_STRAIGHT_CROOK_MM
            or self.intact_width_mm - outline_width_mm > tolerance_mm / 2
        )


def fit_center_line(
    contour: np.ndarray, outline: Outline, frame_width: int, mm_per_px: Point
) -> CenterLine | None:
    """Fit a polynomial center line to a piece's sides, ignoring bites and wane.

    Parameters
    ----------
    contour : (N, 2) ndarray of int
        Every boundary pixel of the piece, in a frame `frame_width` pixels wide.
    outline : Outline
        The fit with straight sides, which locates the ends.

    Returns
    -------
    center_line : CenterLine or None
        None if the piece is shorter than `MIN_LENGTH_MM`, or if neither side is visible.
    """
    if outline.length_mm < MIN_LENGTH_MM:
        return None
    top, bottom = int(contour[:, 1].min()), int(contour[:, 1].max())
    # Rows near the ends of a skewed piece cross an end instead of a side.
    corner_mm = outline.width_mm * abs(math.sin(outline.skew_rad))
    margin = (corner_mm + 5 + 0.02 * outline.width_mm) / mm_per_px[1]
    if bottom - top < 5 * margin:
        return None
    rows = np.linspace(top + margin, bottom - margin, STATION_COUNT).astype(int)
    columns = np.full((2, bottom + 1), frame_width, np.int32)
    np.minimum.at(columns[0], contour[:, 1], contour[:, 0])
    np.minimum.at(columns[1], contour[:, 1], frame_width - 1 - contour[:, 0])
    margins = columns[:, rows]
    sides = np.array([margins[0], frame_width - margins[1]]) * mm_per_px[0]
    is_visible = margins > 0
    if is_visible.mean(1).max() < MIN_INLIER_FRACTION:
        return None

    corner_rows = corner_mm / 2 / mm_per_px[1]
    first_row, last_row = top + corner_rows, bottom - corner_rows
    positions = (rows - first_row) / (last_row - first_row) * 2 - 1
    cos = math.cos(outline.skew_rad)
    tolerance_mm = max(MIN_TOLERANCE_MM, RELATIVE_TOLERANCE * outline.width_mm)
    if is_visible.all(0).mean() > 0.3:
        mean_width, half_taper = _fit_width(positions, sides[1] - sides[0], tolerance_mm)
        taper_mm = 2 * half_taper * cos
    else:
        mean_width, half_taper, taper_mm = outline.width_mm, 0.0, None
    widths = mean_width + half_taper * positions
    centers = np.where(is_visible, sides + np.outer((0.5, -0.5), widths), np.inf)
    degree = min(2 + int(outline.length_mm / MM_PER_DEGREE), MAX_DEGREE)
    coefficients, inlier_fraction = _fit_centers(
        chebvander(positions, degree), centers, tolerance_mm
    )

    curve = chebvander(np.linspace(-1, 1, STATION_COUNT), degree) @ coefficients
    offsets_mm = curve - np.linspace(curve[0], curve[-1], STATION_COUNT)
    # Clutter that touches a side does not widen the piece.
    measured_widths = np.minimum(sides[1] - sides[0], widths + tolerance_mm)
    sections = np.sort(measured_widths.reshape(WIDTH_SECTION_COUNT, -1))
    end_centers = np.array(
        [(curve[0], first_row * mm_per_px[1]), (curve[-1], last_row * mm_per_px[1])]
    )
    half_widths = np.array([(mean_width - half_taper, 0), (mean_width + half_taper, 0)]) / 2
    return CenterLine(
        rows=np.linspace(first_row, last_row, STATION_COUNT),
        offsets_mm=offsets_mm,
        sides_mm=np.array([end_centers - half_widths, end_centers + half_widths]),
        crook_mm=float(np.abs(offsets_mm).max()) * cos,
        taper_mm=taper_mm,
        is_reliable=inlier_fraction >= MIN_INLIER_FRACTION,
        widths_mm=(sections[:, sections.shape[1] // 2] * cos).round(1).tolist(),
        intact_width_mm=mean_width * cos,
    )


def _fit_width(
    positions: np.ndarray, widths: np.ndarray, tolerance_mm: float
) -> tuple[float, float]:
    """Return the intercept and slope of the intact width, by consensus over pairs of stations.

    Widths above a line count against it, because bites and wane only remove wood.
    """
    design = np.column_stack([np.ones(len(positions)), positions])
    is_inlier = np.ones(len(positions), bool)
    if np.ptp(widths) > tolerance_mm:
        first, second = _STATION_PAIRS.T
        slopes = (widths[second] - widths[first]) / (positions[second] - positions[first])
        residuals = (
            widths - widths[first, None] - slopes[:, None] * (positions - positions[first, None])
        )
        inliers = np.abs(residuals) <= tolerance_mm
        scores = inliers.sum(1) - 4 * (residuals > 2 * tolerance_mm).sum(1)
        is_inlier = inliers[scores.argmax()]
        # A wedge of wane fits a taper too, except where the sides are still parallel.
        excess = widths - np.sort(widths)[-MIN_PARALLEL_STATIONS]
        is_full_width = np.abs(excess) <= tolerance_mm
        is_overestimated = residuals[scores.argmax()] < -tolerance_mm
        if np.count_nonzero(is_full_width & is_overestimated) >= MIN_PARALLEL_STATIONS:
            is_inlier = is_full_width
    intercept, slope = _solve_least_squares(design, widths, is_inlier).tolist()
    return intercept, slope


def _fit_centers(
    design: np.ndarray, centers: np.ndarray, tolerance_mm: float
) -> tuple[np.ndarray, float]:
    """Return the coefficients of a robust fit to `centers`, and its fraction of inlier stations.

    `centers` is (2, K): the center that each side implies, or infinity. The two agree where both
    sides are intact; elsewhere the one nearer to the curve is used. The fit starts from each side
    in turn, and of two equally good curves the straighter wins.
    """
    if np.isfinite(centers).all():
        coefficients = _solve_least_squares(design, centers.mean(0), np.ones(len(design), bool))
        if np.abs(centers - design @ coefficients).max() <= tolerance_mm:
            return coefficients, 1.0
    fits = []
    for side in centers:
        if (is_visible := np.isfinite(side)).mean() < MIN_INLIER_FRACTION:
            continue
        curve = design[:, :3] @ _solve_least_squares(design[:, :3], side, is_visible)
        for factor in TOLERANCE_FACTORS:
            distances = np.abs(centers - curve)
            nearest = np.where(distances[0] < distances[1], *centers)
            is_intact = distances.max(0) <= tolerance_mm
            targets = np.where(is_intact, centers.mean(0), nearest)
            is_inlier = distances.min(0) <= max(factor * tolerance_mm, distances.min())
            coefficients = _solve_least_squares(design, targets, is_inlier)
            curve = design @ coefficients
        inlier_fraction = float((np.abs(centers - curve).min(0) <= tolerance_mm).mean())
        score = inlier_fraction - 0.01 * np.abs(coefficients[2:]).sum()
        fits.append((score, coefficients, inlier_fraction))
    return max(fits, key=lambda fit: fit[0])[1:]


def _solve_least_squares(design: np.ndarray, targets: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the ridge regression coefficients for the rows of `design` selected by `mask`."""
    selected = design[mask]
    penalties = 1e-9 + 0.02 * np.maximum(np.arange(design.shape[1]) - 2, 0) ** 2
    return np.linalg.solve(selected.T @ selected + np.diag(penalties), selected.T @ targets[mask])


def shift_rows(image: np.ndarray, offsets_px: np.ndarray) -> np.ndarray:
    """Return `image` with each row moved left by its entry of `offsets_px`, (H,).

    Offsets are rounded, so that no pixel is interpolated. The border is replicated.
    """
    width = image.shape[1]
    shifts = np.clip(offsets_px.round().astype(int), 1 - width, width - 1)
    shifted = np.empty_like(image)
    bounds = [0, *(np.flatnonzero(np.diff(shifts)) + 1).tolist(), len(image)]
    for start, stop in itertools.pairwise(bounds):
        source, target, shift = image[start:stop], shifted[start:stop], shifts[start]
        if shift >= 0:
            target[:, : width - shift], target[:, width - shift :] = (
                source[:, shift:],
                source[:, -1:],
            )
        else:
            target[:, -shift:], target[:, :-shift] = source[:, :shift], source[:, :1]
    return shifted
