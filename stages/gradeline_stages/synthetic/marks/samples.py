"""Small simulated sheets, registered and ready for the code that reads real ones."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.forms.alignment.dithering import remove_dither
from gradeline_stages.forms.alignment.transform import MESH_STEP, PageTransform, Scan
from gradeline_stages.forms.extraction.mark_features import MarkFeatureExtractor
from gradeline_stages.forms.extraction.registered_page import PageView
from gradeline_stages.synthetic.marks.printing import CellDesign
from gradeline_stages.synthetic.marks.sheet import Damage, FilledCopy, Sheet, scan_page

_CELL_SIDE_PX = 36
_COPIES_PER_SHEET = 2
_DAMAGE_PROBABILITIES = {
    Damage.PENCIL: 0.35,
    Damage.SAME_ANSWER: 0.08,
    Damage.REPRINT: 0.35,
    Damage.PHOTOCOPY: 0.35,
    Damage.SHOW_THROUGH: 0.1,
    Damage.STREAK: 0.06,
    Damage.FOLD: 0.06,
    Damage.DUST: 0.3,
}
_CAPTURE_PROBABILITIES = {None: 0.4, Damage.PHOTO: 0.22, Damage.THRESHOLD: 0.18, Damage.DITHER: 0.2}
_DROPOUT_PROBABILITY = 0.05


class RegisteredCopy(NamedTuple):
    """A simulated copy, with the extractor of its blank and an imperfectly registered view."""

    copy: FilledCopy
    extractor: MarkFeatureExtractor
    page: PageView


def generate_copies(
    rng: np.random.Generator, count: int, correction_rate: float
) -> Iterator[RegisteredCopy]:
    """Yield `count` copies of sheets of up to 12 questions, each with random damage.

    `correction_rate` is the fraction of them that have frequent corrections.
    """
    damage_rates = _DAMAGE_PROBABILITIES | {Damage.CORRECTIONS: correction_rate}
    for _ in range(count // _COPIES_PER_SHEET):
        sheet = _generate_sheet(rng)
        units_per_px = rng.uniform(9, 22) / _CELL_SIDE_PX
        size = np.array(sheet.tint.shape[::-1]) * units_per_px
        is_dropped = rng.random() < _DROPOUT_PROBABILITY
        blank = ~sheet.black_print if is_dropped else _degrade_blank(sheet, rng)
        blank_view = _create_view(blank, size, rng, 0)
        extractor = MarkFeatureExtractor([sheet.cells.reshape(-1, 4) * units_per_px], blank_view)
        for _ in range(_COPIES_PER_SHEET):
            damages = [kind for kind, rate in damage_rates.items() if rng.random() < rate]
            damages += [Damage.DROPOUT] * is_dropped
            capture_index = rng.choice(4, p=[*_CAPTURE_PROBABILITIES.values()])
            damages += filter(None, [[*_CAPTURE_PROBABILITIES][capture_index]])
            is_bilevel = Damage.THRESHOLD in damages or Damage.DITHER in damages
            copy = sheet.create_copy(rng, damages, rng.uniform(0.55 if is_bilevel else 0.28, 1.1))
            error = rng.uniform(0.01, 0.07) * _CELL_SIDE_PX * units_per_px
            yield RegisteredCopy(
                copy, extractor, _create_view(remove_dither(copy.scan), size, rng, error)
            )


def _generate_sheet(rng: np.random.Generator) -> Sheet:
    option_count, question_count = rng.integers((1, 3), (6, 13)).tolist()
    design = CellDesign.generate(rng, _CELL_SIDE_PX, option_count)
    margin = 1.5 * design.size_px + (_CELL_SIDE_PX, 0)
    grid = np.stack(np.meshgrid(range(option_count), range(question_count)), axis=-1)
    centers = np.rint(margin + grid * design.pitch_px)
    shape = (centers[-1, -1] + 1.5 * design.size_px).astype(int)[::-1]
    return Sheet.generate(rng, design, centers, np.zeros(shape, np.uint8))


def _degrade_blank(sheet: Sheet, rng: np.random.Generator) -> np.ndarray:
    """Return the blank as a template has it: rendered, scanned, or built from filled copies."""
    blank = sheet.draw_blank()
    variation = rng.random()
    if variation < 0.12:
        filled = sheet.create_copy(rng, [], 1).scan
        weight = rng.uniform(0.1, 0.4)
        blank = cv2.addWeighted(blank, 1 - weight, filled, weight, 0)
    if variation < 0.45:
        return scan_page(blank, rng, [Damage.PHOTO] * (rng.random() < 0.3), rng.uniform(0.3, 1))
    return cv2.resize(blank, None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA)


def _create_view(
    image: np.ndarray, size: np.ndarray, rng: np.random.Generator, error: float
) -> PageView:
    """Return a view of `image`, whose registration is off by about `error` template units."""
    shape = (size[::-1] // MESH_STEP).astype(int) + 1
    mesh = rng.normal(rng.normal(0, error / 2, 2), error, (*shape, 2)).astype(np.float32)
    homography = np.diag([*(image.shape[::-1] / size), 1])
    return PageView(Scan(image), PageTransform(homography, mesh), (size[0], size[1]))
