"""A sheet of questions with its blank, and damaged scans of filled copies."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import cv2
import numpy as np

from gradeline_stages.models.mark_model import Appearance
from gradeline_stages.synthetic.forms import damage
from gradeline_stages.synthetic.marks.printing import CellDesign, draw_surroundings
from gradeline_stages.synthetic.marks.writer import Writer


class Damage(StrEnum):
    """What happens to a copy between the blank and the scan."""

    PENCIL = "pencil"
    CORRECTIONS = "corrections"  # frequent erasures, cancellations and stray ink
    SAME_ANSWER = "same answer"
    REPRINT = "reprint"
    PHOTOCOPY = "photocopy"
    DROPOUT = "dropout color"
    SHOW_THROUGH = "show-through"
    STREAK = "streak"
    FOLD = "fold"
    DUST = "dust"
    PHOTO = "photo"
    THRESHOLD = "black and white"
    DITHER = "dithering"


_EVENT_RATE = 0.06  # per question
_CORRECTIONS_EVENT_RATE = 0.45
# The palest ink that leaves a trace.
_MIN_DARKNESS = {
    Damage.THRESHOLD: 0.62,
    Damage.DITHER: 0.28,
    Damage.SHOW_THROUGH: 0.2,
    Damage.PHOTO: 0.15,
}
_DEFAULT_MIN_DARKNESS = 0.1


@dataclass(frozen=True)
class FilledCopy:
    """A scan, and the (questions, options) ground truth of its cells."""

    scan: np.ndarray  # (H, W) uint8; the blank's extent, at another resolution
    appearances: np.ndarray
    mark_classes: np.ndarray


@dataclass(frozen=True)
class Sheet:
    """A blank form. Images are (H, W) uint8 darkness."""

    design: CellDesign
    centers: np.ndarray  # (questions, options, 2), in pixels
    cells: np.ndarray  # (questions, options, 4), as imprecise as a template's boxes are
    surroundings: np.ndarray  # print beside the cells, in their color
    black_print: np.ndarray  # print that a scanner never drops
    tint: np.ndarray  # bands behind the cells

    @classmethod
    def generate(
        cls,
        rng: np.random.Generator,
        design: CellDesign,
        centers: np.ndarray,
        black_print: np.ndarray,
    ) -> Self:
        """Return a sheet of the shape of `black_print`, with cells of `design` at `centers`."""
        surroundings, tint = np.zeros((2, *black_print.shape), np.uint8)
        draw_surroundings(surroundings, design, centers, rng)
        if rng.random() < 0.2:
            level = int(rng.integers(8, 40))
            for row in centers[:: rng.integers(1, 3)]:
                corners = row[0] - design.pitch_px / 2, row[-1] + design.pitch_px / 2
                cv2.rectangle(tint, *np.array(corners, int), level, cv2.FILLED)
        scales = rng.uniform(0.75, 1.15) if rng.random() < 0.9 else rng.uniform(1.1, 1.7, 2)
        size = np.minimum(design.size_px * scales, design.pitch_px)
        cell_centers = centers + size * rng.normal(rng.normal(0, 0.025, 2), 0.012, centers.shape)
        cells = np.concatenate([cell_centers - size / 2, cell_centers + size / 2], axis=2)
        return cls(design, centers, cells, surroundings, black_print, tint)

    def draw_blank(self) -> np.ndarray:
        """Return the grayscale image of the unfilled sheet."""
        return ~cv2.max(cv2.max(self._draw_colored_print(), self.black_print), self.tint)

    def create_copy(
        self, rng: np.random.Generator, damages: Collection[Damage], scale: float
    ) -> FilledCopy:
        """Print, fill and scan a copy with `damages`, at `scale` times the blank's resolution."""
        min_darkness = max([_DEFAULT_MIN_DARKNESS, *(_MIN_DARKNESS.get(d, 0) for d in damages)])
        writer = Writer(rng, self.design, min_darkness, Damage.PENCIL in damages)
        option_count = self.centers.shape[1]
        favorite = int(rng.integers(option_count)) if Damage.SAME_ANSWER in damages else None
        event_rate = _CORRECTIONS_EVENT_RATE if Damage.CORRECTIONS in damages else _EVENT_RATE
        marks = [writer.choose_marks(option_count, favorite, event_rate) for _ in self.centers]
        ink = np.zeros_like(self.tint)
        page = self._print_copy(rng, damages)
        for centers, question_marks in zip(self.centers, marks, strict=True):
            for option, mark in enumerate(question_marks):
                if mark.appearance is not Appearance.NOTHING:
                    question_marks[option] = writer.draw_mark(ink, page, centers[option], mark)
        page = cv2.multiply(page, ~ink, scale=1 / 255)
        page = self._damage_paper(page, rng, damages)
        truth = np.array(marks)[..., :2].astype(int)
        return FilledCopy(scan_page(page, rng, damages, scale), truth[..., 0], truth[..., 1])

    def _draw_colored_print(self) -> np.ndarray:
        return cv2.max(self.design.draw_cells(self.tint.shape, self.centers), self.surroundings)

    def _print_copy(self, rng: np.random.Generator, damages: Collection[Damage]) -> np.ndarray:
        if Damage.DROPOUT in damages:
            return ~self.black_print
        design = self.design.create_reprint(rng) if Damage.REPRINT in damages else self.design
        if Damage.THRESHOLD in damages:
            design = replace(design, darkness=max(design.darkness, 0.85), label_darkness=1)
        darkness = replace(self, design=design)._draw_colored_print()
        darkness = cv2.max(darkness, self.black_print)
        gain = rng.uniform(0.7, 1.3)
        if Damage.PHOTOCOPY in damages:  # toner spreads unevenly
            darkness = cv2.GaussianBlur(darkness, (5, 5), rng.uniform(0.6, 1.3))
            grain = damage.generate_noise(darkness.shape, rng, int(rng.choice([2, 4])))
            darkness = cv2.multiply(darkness, 1 + rng.uniform(0.1, 0.4) * grain, dtype=cv2.CV_8U)
            gain = rng.uniform(0.9, 2.1)
            for top in rng.integers(len(darkness) - 4, size=len(darkness) // 80):  # banding
                band = darkness[top : top + rng.integers(2, 5)]
                band[:] = cv2.dilate(band, np.ones((1, rng.integers(3, 8)), np.uint8))
        tint = cv2.convertScaleAbs(self.tint, alpha=rng.choice([0, 1, rng.uniform(0.5, 1.3)]))
        return ~cv2.max(cv2.convertScaleAbs(darkness, alpha=gain), tint)

    def _damage_paper(
        self, page: np.ndarray, rng: np.random.Generator, damages: Collection[Damage]
    ) -> np.ndarray:
        height, width = page.shape
        if Damage.SHOW_THROUGH in damages:
            back = np.roll(self.draw_blank(), rng.integers(10, 200, 2), axis=(0, 1))
            for y in range(30, height, int(rng.integers(35, 120))):
                text = "".join(rng.choice([*"etaoinshrdlu  AXE47"], width // 14))
                cv2.putText(back, text, (0, y), 0, rng.uniform(0.7, 1.2), 0, 2)
            page = damage.add_show_through(page, back, rng.uniform(0.04, 0.2))
        if Damage.FOLD in damages:
            page = damage.add_fold(page, rng, int(rng.integers(1, 4)))
        if Damage.STREAK in damages:
            for x in rng.integers(width, size=rng.integers(1, 3)).tolist():
                level, width_px = rng.integers((20, 1), (220, 4)).tolist()
                page = damage.add_streak(page, (x, 0), (x, height), level, width_px)
        if Damage.DUST in damages:
            page = damage.add_specks(page, rng, int(page.size * rng.uniform(1e-4, 8e-4)))
        return page


def scan_page(
    page: np.ndarray, rng: np.random.Generator, damages: Collection[Damage], scale: float
) -> np.ndarray:
    """Return the grayscale `page` resized by `scale`, as a scanner or a camera delivers it."""
    page = cv2.GaussianBlur(page, (0, 0), rng.uniform(0.3, 0.55) / scale)
    page = cv2.resize(page, np.rint(np.array(page.shape[::-1]) * scale).astype(int))
    if Damage.PHOTO in damages:
        page = cv2.GaussianBlur(page, (0, 0), rng.uniform(0.3, 1.1))
        contrast = rng.uniform(0.6, 1)
        page = cv2.convertScaleAbs(page, alpha=contrast, beta=255 * (1 - contrast))
        page = damage.add_shadow(page, rng)
    if rng.random() < 0.3:  # unsharp masking
        amount = rng.uniform(0.3, 1.2)
        page = cv2.addWeighted(page, 1 + amount, cv2.blur(page, (5, 5)), -amount, 0)
    is_dithered = Damage.DITHER in damages
    page = cv2.convertScaleAbs(page, alpha=rng.uniform(0.94 if is_dithered else 0.85, 1.06))
    page = damage.add_noise(page, rng, rng.uniform(0, 4), 1)
    if is_dithered:
        gain = rng.uniform(1, 1.7)
        return damage.apply_dithering(~cv2.convertScaleAbs(~page, alpha=gain))
    if Damage.THRESHOLD in damages:
        page = damage.add_noise(page, rng, rng.uniform(0, 12), 1)
        return cv2.threshold(page, rng.uniform(150, 185), 255, cv2.THRESH_BINARY)[1]
    encoded = cv2.imencode(".jpg", page, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 98))])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)
