"""Synthetic handwritten characters, as bright ink on black, with random variation."""

from functools import cache
from itertools import zip_longest

import cv2
import numpy as np

from gradeline_stages.characters.hypotheses import FILLER, SCRIBBLE
from gradeline_stages.synthetic.handwriting.strokes import VARIANTS

SUBPIXEL_BITS = 4
SUPERSAMPLING = 3  # OpenCV's lines are whole pixels wide, so they are drawn larger and then shrunk
# Catmull and Rom's spline: the weights of four points at steps between the middle two.
_STEPS = np.linspace(0, 1, 6)[:, None] ** np.arange(4)
_SPLINE = _STEPS @ np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2


def interpolate_curve(points: np.ndarray) -> np.ndarray:
    """Return points on the Catmull-Rom spline through the (n, 2) `points`."""
    padded = np.concatenate([points[:1], points, points[-1:]])
    control_points = padded[np.arange(len(points) - 1)[:, None] + np.arange(4)]
    return (_SPLINE @ control_points).reshape(-1, 2)


def draw_curves(ink: np.ndarray, curves: list[np.ndarray], pen_px: float) -> None:
    """Draw `curves`, each (n, 2) pixel coordinates, on `ink` with line width `pen_px`."""
    lines = [np.round(curve * 2**SUBPIXEL_BITS).astype(np.int32) for curve in curves]
    cv2.polylines(ink, lines, False, 255, max(round(pen_px), 1), cv2.LINE_8, SUBPIXEL_BITS)


@cache
def _parse_strokes(variant: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each stroke's points, from 0 to 1, and how often each counts: a corner counts twice."""
    strokes = [stroke.split() for stroke in variant.split(";")]
    return [
        (
            np.array([(int(point[0]), int(point[1], 16)) for point in points]) / 9,
            np.array([1 + point.endswith("!") for point in points]),
        )
        for points in strokes
    ]


def generate_scribble_curves(rng: np.random.Generator) -> list[np.ndarray]:
    """Return one or two random zigzag curves over the unit square."""
    curves = []
    for _ in range(rng.integers(1, 3)):
        turns = rng.integers(6, 16)
        points = np.stack([np.arange(turns) % 2, np.linspace(0, 1, turns)], 1) - 0.5
        angle = rng.uniform(0, np.pi)
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        curves.append(
            interpolate_curve((points + rng.normal(0, 0.08, points.shape)) @ rotation + 0.5)
        )
    return curves


def _add_writing_artifacts(curves: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Strokes stop short or end in hooks, and the pen is not always lifted between them."""
    drawn = []
    for curve, following in zip_longest(curves, curves[1:]):
        curve = curve[rng.integers(2) : len(curve) - rng.integers(2)]
        drawn.append(curve)
        drawn += [
            np.stack([end, end + rng.normal(0, 0.08, 2)])
            for end in curve[[0, -1]]
            if rng.random() < 0.25
        ]
        if following is not None and rng.random() < 0.3:
            nearer = min(following[[0, -1]], key=lambda end: np.abs(end - curve[-1]).sum())
            swing = (curve[-1] + nearer) / 2 + rng.normal(0, 0.06, 2)
            link = interpolate_curve(np.stack([curve[-1], swing, nearer]))
            drawn.append(link[: rng.integers(4, 2 * len(link))])
    return drawn


def draw_character(
    character: str,
    height_px: int,
    rng: np.random.Generator,
    pen_px: float | None = None,
    unsteadiness: float = 0.02,
    is_hasty: bool = False,
) -> np.ndarray:
    """Draw a digit, capital, mark, filler or scribble in a square of 1.5 * `height_px`.

    `pen_px` is the stroke width, and `unsteadiness` the standard deviation of the control points as
    a fraction of the height. `is_hasty` adds hooks, gaps and ligatures.
    """
    if character == SCRIBBLE:
        curves = generate_scribble_curves(rng)
    else:
        variants = VARIANTS["X" if character == FILLER else character]
        curves = []
        for points, repeats in _parse_strokes(variants[rng.integers(len(variants))]):
            jittered = points + rng.normal(0, unsteadiness, (1, 2))
            jittered += rng.normal(0, unsteadiness, points.shape)
            curves.append(interpolate_curve(jittered.repeat(repeats, 0)))
    if is_hasty:
        curves = _add_writing_artifacts(curves, rng)
    is_narrow = character.isdigit() or character in "IJ/"
    size = height_px * np.array([rng.uniform(0.5, 0.75) if is_narrow else rng.uniform(0.65, 1), 1])
    side = round(1.5 * height_px)
    pen_px = pen_px or height_px * rng.uniform(0.05, 0.09)
    if character in ".:":  # a dot is pressed, and wider than a stroke
        pen_px *= 1.6
    ink = np.zeros((SUPERSAMPLING * side, SUPERSAMPLING * side), np.uint8)
    curves = [SUPERSAMPLING * ((curve - 0.5) * size + side / 2) for curve in curves]
    draw_curves(ink, curves, SUPERSAMPLING * pen_px)
    return cv2.resize(ink, (side, side), interpolation=cv2.INTER_AREA)
