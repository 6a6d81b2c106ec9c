"""Subpixel edges and line fitting for closed outer contours from `cv2.findContours`."""

import numpy as np

from gradeline_stages.kernels.compile import kernel


@kernel
def compute_pixel_edges(
    contour: np.ndarray, width: int, height: int, x_mm: float, y_mm: float
) -> tuple[np.ndarray, np.ndarray]:
    """Move each contour point from its pixel center to the pixel's outer edge.

    Parameters
    ----------
    contour : (N, 2) ndarray of int32
        Pixel coordinates (x, y).
    width, height : int
        Image size in pixels.
    x_mm, y_mm : float
        Pixel size in mm.

    Returns
    -------
    points : (N, 2) ndarray of float32
        Coordinates in mm.
    is_on_border : (N,) ndarray of bool
        Whether each pixel is on the image border.
    """
    count = len(contour)
    points = np.empty((count, 2), np.float32)
    is_on_border = np.empty(count, np.bool_)
    for i in range(count):
        x, y = contour[i, 0], contour[i, 1]
        next_index = i + 1 if i + 1 < count else 0
        points[i, 0] = (x + 0.5 - 0.5 * np.sign(contour[next_index, 1] - contour[i - 1, 1])) * x_mm
        points[i, 1] = (y + 0.5 + 0.5 * np.sign(contour[next_index, 0] - contour[i - 1, 0])) * y_mm
        is_on_border[i] = x == 0 or y == 0 or x == width - 1 or y == height - 1
    return points, is_on_border


@kernel
def fit_segments(points: np.ndarray, is_on_border: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Fit a total least squares line to the points between each pair of consecutive corners.

    Parameters
    ----------
    points : (N, 2) ndarray of float32
    is_on_border : (N,) ndarray of bool
    corners : (K, 2) ndarray of float32
        A subset of `points`, in contour order.

    Returns
    -------
    segments : (K, 6) ndarray of float64
        Centroid (x, y), unit direction (x, y), length in the units of `points`, and the fraction of
        the segment's points on the image border.
    """
    count = len(points)
    segments = np.zeros((len(corners), 6))
    point_index = 0
    while point_index < count - 1 and (
        points[point_index, 0] != corners[0, 0] or points[point_index, 1] != corners[0, 1]
    ):
        point_index += 1
    for segment_index in range(len(corners)):
        start = corners[segment_index]
        end = corners[(segment_index + 1) % len(corners)]
        n = sx = sy = sxx = sxy = syy = border_count = 0.0
        while n < count:
            x = np.float64(points[point_index, 0] - start[0])
            y = np.float64(points[point_index, 1] - start[1])
            n = n + 1
            sx = sx + x
            sy = sy + y
            border_count = border_count + is_on_border[point_index]
            sxx, sxy, syy = sxx + x * x, sxy + x * y, syy + y * y
            if n > 1 and points[point_index, 0] == end[0] and points[point_index, 1] == end[1]:
                break
            point_index = point_index + 1 if point_index + 1 < count else 0
        angle = 0.5 * np.arctan2(2 * (sxy - sx * sy / n), sxx - syy - (sx * sx - sy * sy) / n)
        dx, dy = np.cos(angle), np.sin(angle)
        chord = (end[0] - start[0]) * dx + (end[1] - start[1]) * dy
        sign = 1.0 if chord >= 0 else -1.0
        row = segments[segment_index]
        row[0], row[1], row[2], row[3] = start[0] + sx / n, start[1] + sy / n, sign * dx, sign * dy
        row[4] = abs(chord)
        row[5] = border_count / n
    return segments


@kernel
def measure_max_depth(corners: np.ndarray, lines: np.ndarray, with_midpoints: bool) -> float:
    """Return how far the deepest of `corners` lies inside all of `lines`.

    Parameters
    ----------
    corners : (N, 2) ndarray of float64
        A closed polygon.
    lines : (K, 3) ndarray of float64
        The outward unit normal and the offset of each side.
    with_midpoints : bool
        Whether the midpoints of the polygon's edges count too.
    """
    max_depth = -np.inf
    for index in range(len(corners)):
        for step in range(1 + with_midpoints):
            x = (corners[index, 0] + corners[index - step, 0]) / 2
            y = (corners[index, 1] + corners[index - step, 1]) / 2
            depth = np.inf
            for normal_x, normal_y, offset in lines:
                depth = min(depth, offset - x * normal_x - y * normal_y)
            max_depth = max(max_depth, depth)
    return max_depth
