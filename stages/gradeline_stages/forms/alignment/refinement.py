"""Coarse-to-fine registration of a reference page to a scan, by tile matching and IRLS."""

from dataclasses import dataclass

import cv2
import numpy as np

from gradeline_stages.forms.alignment.reference import (
    PYRAMID_LEVELS,
    PyramidLevel,
    ReferencePage,
    Tiles,
)
from gradeline_stages.forms.alignment.transform import (
    MESH_STEP,
    TEMPLATE_LONG_SIDE,
    PageTransform,
    Scan,
    create_corners,
)
from gradeline_stages.kernels.tiles import match_tiles

MIN_MATCH_CORRELATION = 0.6  # normalized cross-correlation from which a tile counts as matched
_MAX_MESH_ITERATIONS = 3  # per level; a flat scan needs one
# Each pass is ((Gaussian sigma in x and y, in tiles), residual scale as a fraction of the search
# radius). A scanner stretches whole rows alike, or whole columns if the page was fed sideways.
_MESH_PASSES = (((2, 2), 1.0), ((8, 0.5), 0.7), ((0.5, 8), 0.5), ((0.8, 0.8), 0.3))

_MAX_COARSE_RESIDUAL_PX = 1.5  # of an inlier, in pixels of its level
_CONVERGED_OUTLIER_FRACTION = 0.02  # of the tiles; below it, the mesh iterations stop
_MAX_FINE_RESIDUAL = 2  # of an inlier, in template units
_LINE_TILE_WEIGHT = 0.2  # a tile with corners has weight 1
_MIN_WEIGHTED_CORRELATION = 0.3
_FINAL_RESIDUAL_SCALE_PX = 0.7  # of the last IRLS iteration, in pixels of the level
_MESH_REGULARIZATION = 0.02


@dataclass(frozen=True)
class AlignmentResult:
    """The registration of one reference page to a scan, and its quality."""

    reference: ReferencePage
    transform: PageTransform
    ink: np.ndarray  # of the scan at the last level, warped without the mesh
    correlations: np.ndarray  # (N,) peak correlation of each tile of the last level
    match_fraction: float  # weighted fraction of the reference's tiles that matched
    # The same at the coarse level, which is insensitive to small defects.
    coarse_match_fraction: float = 0.0


def align_coarse(
    scan: Scan, reference: ReferencePage, homography: np.ndarray, level: PyramidLevel
) -> AlignmentResult:
    """Refine a homography by matching the tiles of one pyramid level.

    Parameters
    ----------
    scan : Scan
    reference : ReferencePage
    homography : (3, 3) ndarray
        Initial map from template units to scan pixels. Its error must be within the search radius
        of `level`.
    level : PyramidLevel

    Returns
    -------
    AlignmentResult
        Without a mesh.
    """
    tiles = reference.tiles[level]
    estimate = PageTransform(homography)
    ink = reference.extract_scan_ink(scan, estimate, level)
    shifts, correlations = _measure_tile_shifts(
        reference.suppress_marks(ink, level), tiles, estimate, level
    )
    correction, residuals = _fit_homography(reference, level, shifts, correlations)
    inlier_correlations = np.where(
        residuals * level.scale_factor < _MAX_COARSE_RESIDUAL_PX, correlations, 0
    )
    return AlignmentResult(
        reference,
        PageTransform(homography @ correction),
        ink,
        correlations,
        _compute_match_fraction(tiles, inlier_correlations),
    )


def align_fine(scan: Scan, coarse: AlignmentResult) -> AlignmentResult:
    """Add a displacement mesh to the `coarse` alignment, for paper curl and scanner stretch.

    Returns the alignment at the finest pyramid level.
    """
    reference = coarse.reference
    transform = coarse.transform
    for level in PYRAMID_LEVELS[2:]:
        tiles = reference.tiles[level]
        ink = reference.extract_scan_ink(scan, transform, level)
        print_ink = reference.suppress_marks(ink, level)
        for _ in range(_MAX_MESH_ITERATIONS):
            shifts, correlations = _measure_tile_shifts(print_ink, tiles, transform, level)
            transform, residuals = _fit_mesh(transform, reference, level, shifts, correlations)
            is_matched = correlations > MIN_MATCH_CORRELATION
            outlier_count = np.count_nonzero((residuals * level.scale_factor > 1) & is_matched)
            if outlier_count < _CONVERGED_OUTLIER_FRACTION * len(correlations):
                break
    inlier_correlations = np.where(residuals < _MAX_FINE_RESIDUAL, correlations, 0)
    return AlignmentResult(
        reference,
        transform,
        ink,
        correlations,
        _compute_match_fraction(tiles, inlier_correlations),
        coarse.match_fraction,
    )


def _compute_match_fraction(tiles: Tiles, inlier_correlations: np.ndarray) -> float:
    # Straight lines get a low weight: words and corners are what distinguish two forms.
    weights = (
        np.where(tiles.has_detail, 1, _LINE_TILE_WEIGHT)
        * np.minimum(tiles.relative_contrast, 1) ** 2
    )
    return float(weights[inlier_correlations > MIN_MATCH_CORRELATION].sum() / max(weights.sum(), 1))


def _measure_tile_shifts(
    ink: np.ndarray, tiles: Tiles, transform: PageTransform, level: PyramidLevel
) -> tuple[np.ndarray, np.ndarray]:
    """Return each tile's (N, 2) shift in template units, with the mesh's, and correlation."""
    if not len(tiles.corners):
        return np.zeros((0, 2)), np.zeros(0)
    mesh_displacements = transform.sample_mesh(tiles.centers[None])[0]
    mesh_shifts = np.rint(mesh_displacements * level.scale_factor).astype(np.int64)
    matches = match_tiles(
        tiles.pixels,
        ink,
        tiles.corners + mesh_shifts,
        level.search_radius,
        level in PYRAMID_LEVELS[2:],
    )
    return (mesh_shifts + matches[:, :2]) / level.scale_factor, matches[:, 2]


def _compute_residuals(tiles: Tiles, errors: np.ndarray) -> np.ndarray:
    """Return the (N,) length of (N, 2) `errors`, in the metric of each structure tensor."""
    return np.sqrt(np.abs(np.einsum("ni,nij,nj->n", errors, tiles.structure_tensors, errors)))


def _compute_robust_weights(
    correlations: np.ndarray, residuals: np.ndarray, residual_scale: float
) -> np.ndarray:
    """Compute Geman-McClure weights for iteratively reweighted least squares.

    Parameters
    ----------
    correlations : (N,) ndarray
        Tiles below `_MIN_WEIGHTED_CORRELATION` get weight 0.
    residuals : (N,) ndarray
        Displacement error of each tile, in template units.
    residual_scale : float
        Residual at which the weight falls to one quarter.

    Returns
    -------
    weights : (N,) ndarray
    """
    return (
        np.clip(correlations - _MIN_WEIGHTED_CORRELATION, 0, 1) ** 2
        / (1 + (residuals / residual_scale) ** 2) ** 2
    )


def _fit_homography(
    reference: ReferencePage, level: PyramidLevel, shifts: np.ndarray, correlations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a homography to the tiles' `shifts` by IRLS, with a decreasing residual scale.

    Returns the (3, 3) correction in template units, and the (N,) residuals.
    """
    tiles = reference.tiles[level]
    corners = create_corners(*reference.size)
    jacobian = _compute_homography_jacobian(tiles.centers, reference.size)
    weighted_jacobian = jacobian.transpose(0, 2, 1) @ tiles.structure_tensors
    normal_matrices = (weighted_jacobian @ jacobian).reshape(-1, 64)
    right_sides = (weighted_jacobian @ shifts[..., None])[..., 0]
    regularization = np.diag([1, 1, 1, 1, 1, 1, 10, 10]) * 1e-4
    parameters = np.zeros(8)
    residuals = np.zeros(len(shifts))
    scale_ratio = level.search_radius / _FINAL_RESIDUAL_SCALE_PX
    for step in range(5, -1, -1):
        residual_scale = _FINAL_RESIDUAL_SCALE_PX * scale_ratio ** (step / 5) / level.scale_factor
        weights = _compute_robust_weights(correlations, residuals, residual_scale)
        parameters = np.linalg.solve(
            (weights @ normal_matrices).reshape(8, 8) + regularization, weights @ right_sides
        )
        residuals = _compute_residuals(tiles, shifts - jacobian @ parameters)
    moved_corners = corners + _compute_homography_jacobian(corners, reference.size) @ parameters
    return cv2.getPerspectiveTransform(corners, moved_corners.astype(np.float32)), residuals


def _compute_homography_jacobian(points: np.ndarray, size: tuple[float, float]) -> np.ndarray:
    """Return the (N, 2, 8) Jacobian of (N, 2) `points` for a homography near the identity."""
    x, y = ((points - np.array(size) / 2) / TEMPLATE_LONG_SIDE).T
    ones = np.ones_like(x)
    zeros = np.zeros_like(x)
    x_terms = [ones, x, y, zeros, zeros, zeros, x * x, x * y]
    y_terms = [zeros, zeros, zeros, ones, x, y, x * y, y * y]
    return np.array([x_terms, y_terms]).transpose(2, 0, 1)


def _fit_mesh(
    transform: PageTransform,
    reference: ReferencePage,
    level: PyramidLevel,
    shifts: np.ndarray,
    correlations: np.ndarray,
) -> tuple[PageTransform, np.ndarray]:
    """Fit the mesh to `shifts` by robust Gaussian kernel regression, from wide to narrow.

    Returns the updated transform and the (N,) residuals.
    """
    tiles = reference.tiles[level]
    if not len(shifts):
        return transform, np.zeros(0)
    shape = [int(side // MESH_STEP) + 1 for side in reversed(reference.size)]
    mesh = np.broadcast_to(transform.mesh, (*shape, 2))
    squared_dy, squared_dx = (
        ((np.arange(count)[:, None] + 0.5) * MESH_STEP - coordinates).astype(np.float32) ** 2
        for count, coordinates in zip(shape, tiles.centers.T[::-1], strict=True)
    )
    errors = shifts - transform.sample_mesh(tiles.centers[None])[0]
    for sigmas, scale_fraction in _MESH_PASSES[level is PYRAMID_LEVELS[-1] :]:
        weights = _compute_robust_weights(
            correlations,
            _compute_residuals(tiles, errors),
            scale_fraction * level.search_radius / level.scale_factor,
        )
        tensors = tiles.structure_tensors * weights[:, None, None]
        right_sides = (tensors @ errors[..., None])[..., 0]
        moments = np.array(
            [tensors[:, 0, 0], tensors[:, 0, 1], tensors[:, 1, 1], *right_sides.T], np.float32
        )
        sigmas_in_units = np.array(sigmas) * level.stride / level.scale_factor
        decay_rates = (-0.5 / sigmas_in_units**2).astype(np.float32)
        kernel_x, kernel_y = (
            np.exp(np.maximum(squared * rate, -20))
            for squared, rate in zip((squared_dx, squared_dy), decay_rates, strict=True)
        )
        xx, xy, yy, right_x, right_y = (kernel_y * moments[:, None]) @ kernel_x.T
        # Regularization: far from any tile, the mesh stays unchanged.
        xx, yy = xx + _MESH_REGULARIZATION, yy + _MESH_REGULARIZATION
        step = np.stack([yy * right_x - xy * right_y, xx * right_y - xy * right_x], axis=-1)
        mesh = mesh + step / (xx * yy - xy * xy)[..., None]
        transform = PageTransform(transform.homography, mesh)
        errors = shifts - transform.sample_mesh(tiles.centers[None])[0]
    return transform, _compute_residuals(tiles, errors)
