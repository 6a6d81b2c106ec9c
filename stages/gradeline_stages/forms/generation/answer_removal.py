"""Erase the answers that remain on a reference page that was built from filled copies."""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import (
    create_square_kernel,
    estimate_background,
    extract_strokes,
)
from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.generation.box_detection import compute_print_mask, find_shapes
from gradeline_stages.forms.generation.box_shape import (
    Shape,
    compute_median_size,
    group_by_size,
    group_chains,
)
from gradeline_stages.forms.generation.option_detection import find_options

_MAX_PEER_STEP_PX = 45 * PX_PER_MM
_MIN_PEER_COUNT = 3
_MARGIN_PX = 0.7 * PX_PER_MM
_MIN_WRITING_HEIGHT_PX = 3.5 * PX_PER_MM
_MAX_STROKE_WIDTH_PX = 13
_MIN_INK_DARKNESS = 25
_MIN_WRITING_DARKNESS = 60
_MIN_UNSHARED_FRACTION = 0.2  # of a stroke's area, for it to be writing
_MIN_PRINT_RATIO = 0.7  # of the darkness on the page to that in typical copies
_MIN_CROSS_FRACTION = 0.5  # of the width and the height of its cell
_MIN_TICK_DARKNESS = 2.0  # mean over an option, beyond that of its peers
_MIN_FILL_RATIO = 1.6  # of the darkness of a filled option to that of its peers


def erase_answers(page: np.ndarray, any_ink: np.ndarray | None) -> None:
    """Erase marks and writing from the (H, W) uint8 `page`, in place.

    `any_ink` is the darkness that the copies typically have, including the writing that `page`
    has fragments of. With None, there is one copy, and every box is cleared.
    """
    print_mask = compute_print_mask(page)
    shapes = find_shapes(page, print_mask)
    options = find_options(shapes, print_mask)
    for box in set(shapes) - set(options):
        if box.height > _MIN_WRITING_HEIGHT_PX:
            _erase_writing(box, page, any_ink)
    original = page.copy()
    for group in group_by_size(options):
        _erase_marks(group, original, page)


def _erase_writing(box: Shape, page: np.ndarray, any_ink: np.ndarray | None) -> None:
    """Erase each stroke in `box` that `page` has only a part of: print is whole in every copy."""
    if any_ink is None:
        box.crop(page, 2)[:] = np.percentile(box.crop(page), 75)
        return
    interior = box.crop(page, 3)
    if not interior.size:
        return
    typical = extract_strokes(255 - box.crop(any_ink, 3), _MAX_STROKE_WIDTH_PX)
    # In the cell of a comb, a digit that all copies have leaves a whole but pale stroke.
    min_darkness = np.maximum(_MIN_INK_DARKNESS, _MIN_PRINT_RATIO * typical * box.is_small)
    kept = extract_strokes(interior, _MAX_STROKE_WIDTH_PX) > min_darkness
    is_stroke = (typical > _MIN_WRITING_DARKNESS).view(np.uint8)
    is_unshared = is_stroke > cv2.dilate(kept.view(np.uint8), create_square_kernel(3))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_stroke)
    # Filler crosses nearly coincide, so a stroke as large as its cell gets no tolerance.
    is_large = (stats[:, 2:4] > _MIN_CROSS_FRACTION * np.array([box.width, box.height])).all(axis=1)
    is_unshared |= is_large[labels] & (is_stroke > kept)
    areas = stats[:, cv2.CC_STAT_AREA]
    is_writing = np.bincount(labels.ravel(), is_unshared.ravel()) > _MIN_UNSHARED_FRACTION * areas
    is_erased = cv2.dilate(is_writing[labels].view(np.uint8), create_square_kernel(3)) > 0
    interior[is_erased] = estimate_background(interior, _MAX_STROKE_WIDTH_PX)[is_erased]


def _erase_marks(options: list[Shape], original: np.ndarray, page: np.ndarray) -> None:
    """Replace each marked one of `options` by the median of its peers with the same label.

    Its peers are those of its row or its column, whichever resemble each other more.
    """
    width, height = (2 * round(side / 2 + _MARGIN_PX) for side in compute_median_size(options))
    windows = {
        option: Shape.from_center(
            round(option.center_x), round(option.center_y), width, height, False
        )
        for option in options
    }
    patches = {o: window.extract_patch(original, (width, height)) for o, window in windows.items()}
    backgrounds = {option: max(1, np.percentile(patch, 90)) for option, patch in patches.items()}
    inks = {o: (255 - 255.0 * patch / backgrounds[o]).clip(0) for o, patch in patches.items()}
    lines = [
        line
        for is_vertical in (False, True)
        for line in group_chains(options, is_vertical, _MAX_PEER_STEP_PX, lambda *_: True)
        if len(line) >= _MIN_PEER_COUNT
    ]
    models: dict[Shape, tuple[float, np.ndarray]] = {}
    # A lone round shape is more often a registration mark or a letter than a bubble.
    for line in lines if options[0].is_round else [*lines, options]:
        max_darkness = _MIN_FILL_RATIO * np.percentile([inks[o].mean() for o in line], 25)
        peers = [inks[option] for option in line if inks[option].mean() <= max_darkness]
        model = np.median(peers, axis=0)
        spread = float(
            np.median([_measure_excess(p, model) + _measure_excess(model, p) for p in peers])
        )
        for option in line:
            if option not in models or (spread < models[option][0] and line is not options):
                models[option] = (spread, model)
    center = np.s_[height // 3 : -height // 3, width // 3 : -width // 3]
    for option, (spread, model) in models.items():
        is_filled = inks[option].mean() > _MIN_FILL_RATIO * model.mean()
        # In an option with a label, a tick cannot be told from another label.
        is_ticked = model[center].max() < 2 * _MIN_INK_DARKNESS and _measure_excess(
            inks[option], model
        ) > max(_MIN_TICK_DARKNESS, 3 * spread)
        target = windows[option].crop(page)
        if (is_filled or is_ticked) and target.shape == model.shape:
            target[:] = backgrounds[option] * (1 - model / 255)


def _measure_excess(ink: np.ndarray, other: np.ndarray) -> float:
    """Return the mean darkness that `ink` has and `other` lacks within a pixel."""
    return float(
        (ink - cv2.dilate(other, create_square_kernel(3)) - _MIN_INK_DARKNESS).clip(0).mean()
    )
