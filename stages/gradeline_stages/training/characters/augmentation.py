"""Data augmentation for characters: variation of writers, pens, forms and scanners.

`ink` is a (CANVAS_PX, CANVAS_PX) uint8 darkness image of a character that is `HEIGHT_PX` high,
unless a function says otherwise.
"""

import cv2
import numpy as np

from gradeline_stages.synthetic.handwriting.pen import draw_curves

CANVAS_PX = 80
HEIGHT_PX = 48
_CENTERED_COORDINATES = np.indices((CANVAS_PX, CANVAS_PX), np.float32).T.copy() - CANVAS_PX / 2

_DILATION_PROBABILITY = 0.08


def get_bounding_box(ink: np.ndarray) -> tuple[int, int, int, int]:
    """Return the left, top, width and height of the character, in pixels."""
    return cv2.boundingRect((ink > ink.max() // 3).view(np.uint8))


def fit_to_canvas(ink: np.ndarray) -> np.ndarray:
    """Scale and center a character image of any size on the canvas."""
    x, y, width, height = get_bounding_box(ink)
    scale = HEIGHT_PX / max(height, width / 1.2, 1)
    shift = CANVAS_PX / 2 - scale * np.array([x + (width - 1) / 2, y + (height - 1) / 2])
    to_canvas = np.column_stack([np.eye(2) * scale, shift])
    return cv2.warpAffine(ink, to_canvas, (CANVAS_PX, CANVAS_PX))


def translate(ink: np.ndarray, x: float, y: float) -> np.ndarray:
    """Shift `ink` right by `x` and down by `y` pixels."""
    return cv2.warpAffine(ink, np.array([[1.0, 0, x], [0, 1, y]]), ink.shape[::-1])


def _sample_smooth_noise(
    rng: np.random.Generator, knot_count: int, channels: int = 1
) -> np.ndarray:
    """Return smooth noise over the canvas, with a standard deviation of about 1."""
    coarse = rng.standard_normal((knot_count, knot_count, channels), np.float32)
    return cv2.resize(coarse, (CANVAS_PX, CANVAS_PX), interpolation=cv2.INTER_CUBIC)


def warp_randomly(ink: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random rotation, shear, horizontal stretch and elastic distortion."""
    rotation, slant, stretch = rng.normal(0, (0.08, 0.14, 0.17)).clip(-0.35, 0.35)
    matrix = np.array([[np.exp(stretch), slant + rotation], [-rotation, 1]], np.float32)
    coordinates = (_CENTERED_COORDINATES.reshape(-1, 2) @ matrix.T).reshape(CANVAS_PX, CANVAS_PX, 2)
    coordinates += _sample_smooth_noise(rng, 5, 2) * float(rng.uniform(0.5, 2.4))
    return cv2.remap(ink, coordinates + CANVAS_PX / 2, None, cv2.INTER_LINEAR)


def thin_strokes(ink: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate a finer pen: keep the pixels near the ridge of the distance transform."""
    distance = cv2.distanceTransform((ink > 90).view(np.uint8), cv2.DIST_L2, 3)
    distance = cv2.GaussianBlur(distance, (0, 0), 0.8)
    ridge_distance = cv2.GaussianBlur(cv2.dilate(distance, np.ones((3, 3), np.uint8)), (0, 0), 1.0)
    core = (distance - ridge_distance + float(rng.uniform(0.7, 1.2))).clip(0, None) * (ink > 90)
    return (core * 600).clip(0, 255).astype(np.uint8)


def add_decimal_point(ink: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a decimal point at the baseline that touches the character, or nearly does."""
    ink = ink.copy()
    _, top, _, height = get_bounding_box(ink)
    distance = cv2.distanceTransform((ink > 90).view(np.uint8), cv2.DIST_L2, 3)
    radius = max(float(np.median(distance.max(1)[top : top + height])) * rng.uniform(1, 1.5), 2.6)
    row = top + height - radius + rng.uniform(-2, 2)
    left, _, width, _ = get_bounding_box(ink[top + height * 3 // 4 :])
    offset = radius + rng.uniform(-0.5, 2)
    column = left + width + offset if rng.random() < 0.5 else left - offset
    return cv2.circle(ink, (round(column), round(row)), round(radius), 255, cv2.FILLED)


def _vary_pen_pressure(ink: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate a pen that skips, or uneven pressure."""
    noise = _sample_smooth_noise(rng, int(rng.integers(7, 24)))
    pressure = noise * 0.45 + float(rng.uniform(0.6, 1.2))
    return (ink * pressure.clip(0, 1)).astype(np.uint8)


def _add_line_artifact(ink: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a remnant of a printed line near one side, or erase the ink under such a line."""
    x, y, width, height = get_bounding_box(ink)
    is_horizontal = rng.random() < 0.6
    start, length = (y, height) if is_horizontal else (x, width)
    is_erased = rng.random() < 0.5
    inset = rng.uniform(0, 0.3) * length if is_erased else rng.uniform(-5, 2)
    position = start + inset if rng.random() < 0.4 else start + length - inset
    center = CANVAS_PX / 2 + rng.normal(0, 10)
    half_length = rng.uniform(2, 14)
    ends = (0, CANVAS_PX) if is_erased else (center - half_length, center + half_length)
    line = np.array([(end, position) for end in ends])
    mask = np.zeros_like(ink)
    draw_curves(mask, [line if is_horizontal else line[:, ::-1]], rng.uniform(1, 2.4))
    if is_erased:
        return cv2.subtract(ink, mask) if length > 14 else ink
    return np.maximum(ink, (mask * rng.uniform(0.3, 0.9)).astype(np.uint8))


def _add_specks(ink: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add dust, or the tip of a neighboring stroke."""
    ink = ink.copy()
    x, y, width, height = get_bounding_box(ink)
    starts = rng.uniform((x - 6, y - 4), (x + width + 6, y + height + 4), (rng.integers(1, 3), 2))
    draw_curves(ink, [start + rng.normal(0, 1.3, (2, 2)) for start in starts], rng.uniform(1, 3))
    return ink


def _resample(ink: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Downsample to a character height of 10 pixels or more, add noise, and maybe binarize."""
    side = round(CANVAS_PX * np.exp(rng.uniform(np.log(0.21), 0)))
    downsampled = cv2.resize(ink, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32)
    if rng.random() < 0.3:
        downsampled = cv2.GaussianBlur(downsampled, (0, 0), rng.uniform(0.4, 0.8))
    downsampled /= downsampled.max() + 1e-3
    downsampled += rng.standard_normal(downsampled.shape, np.float32) * float(rng.uniform(0, 0.1))
    if rng.random() < 0.35:
        downsampled = (downsampled > rng.uniform(0.28, 0.5)).astype(np.float32)
        if rng.random() < 0.5:  # interpolation, as from deskewing
            downsampled = translate(downsampled, *rng.uniform(-0.5, 0.5, 2))
    return cv2.convertScaleAbs(
        np.where(downsampled > rng.uniform(0.2, 0.3), downsampled, 0), alpha=200
    )


def simulate_scan(ink: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply random pen, form and scanner artifacts. The result may be smaller than the canvas."""
    if rng.random() < _DILATION_PROBABILITY:
        ink = cv2.dilate(ink, np.ones((3, 3), np.uint8))
    augmentations = (
        (0.3, _vary_pen_pressure),
        (0.2, _add_line_artifact),
        (0.12, _add_specks),
        (0.85, _resample),
    )
    for probability, augment in augmentations:
        if rng.random() < probability:
            ink = augment(ink, rng)
    return ink
