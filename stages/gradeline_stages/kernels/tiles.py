"""Template matching of small tiles by normalized cross-correlation (NCC)."""

import numpy as np

from gradeline_stages.kernels.compile import kernel

# Breaks ties, as along a ruled line, in favor of the smaller displacement.
_MAX_DISTANCE_PENALTY = 0.03
# A tile with this correlation within one pixel of its expected position skips the full search.
_EARLY_EXIT_CORRELATION = 0.85


@kernel
def _compute_dot_product(first: np.ndarray, second: np.ndarray) -> float:
    total = np.float32(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return total  # type: ignore[return-value]


@kernel
def _interpolate_peak(scores: np.ndarray, index: int) -> float:
    """Return the subpixel position of the peak at `scores[index]`, by parabolic interpolation."""
    if not 0 < index < len(scores) - 1:
        return index
    curvature = scores[index - 1] - 2 * scores[index] + scores[index + 1]
    offset = 0.5 * (scores[index - 1] - scores[index + 1]) / curvature if curvature < 0 else 0.0
    return index + min(0.5, max(-0.5, offset))


@kernel
def _copy_elements(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@kernel
def _compute_squared_deviations(window: np.ndarray, width: int, side: int) -> np.ndarray:
    """Return the sum of squared deviations from the mean of each `side` x `side` square.

    `window` is a flattened `width` x `width` image. Uses running sums.
    """
    span = width - side + 1
    deviations = np.empty((span, span))
    sums = np.zeros(width + 1)
    squares = np.zeros(width + 1)
    for y in range(width):
        entering = window[y * width :]
        for x in range(width):
            sums[x] += entering[x]
            squares[x] += entering[x] ** 2
        if y >= side - 1:
            total, total_squares = sums[:side].sum(), squares[:side].sum()
            for x in range(span):
                deviations[y - side + 1, x] = total_squares - (total / side) ** 2
                total += sums[x + side] - sums[x]
                total_squares += squares[x + side] - squares[x]
            leaving = window[(y - side + 1) * width :]
            for x in range(width):
                sums[x] -= leaving[x]
                squares[x] -= leaving[x] ** 2
    return deviations


@kernel
def _match_tile(
    tile: np.ndarray, image: np.ndarray, left: int, top: int, search_radius: int
) -> tuple[float, float, float]:
    """Return the (dx, dy, correlation) of the best match of `tile` around (`left`, `top`)."""
    side = len(tile)
    span = 2 * search_radius + 1
    width = side + 2 * search_radius
    # Padding the tile to the window's row stride makes each correlation one dot product.
    wide_tile = np.zeros(side * width, np.float32)
    window = np.zeros((width + 1) * width, np.float32)
    first = max(0, search_radius - left)
    last = min(width, image.shape[1] + search_radius - left)
    for y in range(max(0, search_radius - top), min(width, image.shape[0] + search_radius - top)):
        _copy_elements(
            image[top - search_radius + y, left - search_radius + first :],
            window[y * width + first :],
            last - first,
        )
    for y in range(side):
        _copy_elements(tile[y], wide_tile[y * width :], side)
    deviations = _compute_squared_deviations(window, width, side)
    scores = np.empty((span, span))
    best, best_x, best_y = -np.inf, search_radius, search_radius
    for y in range(span):
        for x in range(span):
            # One gray level of added noise keeps the correlation with blank paper low.
            scores[y, x] = _compute_dot_product(wide_tile, window[y * width + x :]) / np.sqrt(
                deviations[y, x] + side**2
            )
            penalized_score = (
                scores[y, x]
                - _MAX_DISTANCE_PENALTY
                * ((x - search_radius) ** 2 + (y - search_radius) ** 2)
                / search_radius**2
            )
            if penalized_score > best:
                best, best_x, best_y = penalized_score, x, y
    across, down = scores[best_y], scores[:, best_x]
    return (
        _interpolate_peak(across, best_x) - search_radius,
        _interpolate_peak(down, best_y) - search_radius,
        across[best_x],
    )


@kernel
def match_tiles(
    tiles: np.ndarray,
    image: np.ndarray,
    corners: np.ndarray,
    search_radius: int,
    try_nearby_first: bool,
) -> np.ndarray:
    """Find the subpixel displacement of each tile by normalized cross-correlation.

    Parameters
    ----------
    tiles : (N, S, S) ndarray of float32
        Zero mean and unit norm, from `normalize_tiles`.
    image : (H, W) ndarray of uint8
        Treated as 0 outside its bounds.
    corners : (N, 2) ndarray of int
        Expected top left (x, y) of each tile.
    search_radius : int
        Maximum displacement on each axis, in pixels.
    try_nearby_first : bool
        Search within one pixel first, which is faster if few tiles are displaced.

    Returns
    -------
    matches : (N, 3) ndarray of float32
        Displacement (x, y) in pixels, and the correlation there.
    """
    matches = np.zeros((len(tiles), 3), np.float32)
    for n in range(len(tiles)):
        x, y, score = _match_tile(
            tiles[n],
            image,
            corners[n, 0],
            corners[n, 1],
            min(search_radius, 1) if try_nearby_first else search_radius,
        )
        if try_nearby_first and (score < _EARLY_EXIT_CORRELATION or max(abs(x), abs(y)) > 0.5):
            x, y, score = _match_tile(tiles[n], image, corners[n, 0], corners[n, 1], search_radius)
        matches[n, 0], matches[n, 1], matches[n, 2] = x, y, score
    return matches


def normalize_tiles(tiles: np.ndarray) -> np.ndarray:
    """Return `tiles`, (N, S, S), as float32 with zero mean and unit norm each."""
    centered = tiles.astype(np.float32) - tiles.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
    return centered / (np.linalg.norm(centered, axis=(1, 2), keepdims=True) + np.float32(1e-6))
