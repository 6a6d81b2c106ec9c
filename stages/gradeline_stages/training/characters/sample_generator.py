"""Generator of labeled training glyphs: handwritten, printed, simulated and reject classes."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gradeline_stages.characters.normalization import normalize_glyph
from gradeline_stages.datasets.formats.characters import CharacterSet
from gradeline_stages.models.character_model import CLASSES
from gradeline_stages.synthetic.handwriting.pen import (
    draw_character,
    draw_curves,
    generate_scribble_curves,
    interpolate_curve,
)
from gradeline_stages.training.characters import augmentation
from gradeline_stages.training.characters.augmentation import (
    CANVAS_PX,
    HEIGHT_PX,
    get_bounding_box,
    translate,
)

# Relative class frequencies. Digits matter most, and X is also the filler in digit fields.
_CLASS_WEIGHTS = dict.fromkeys("0123456789", 3.6) | {"X": 3.6, "+": 0.7}
_CLASS_WEIGHTS |= {"part": 6, "pair": 6, "scribble": 5, "other": 3}
CLASS_PROBABILITIES = np.array([_CLASS_WEIGHTS.get(class_name, 1.2) for class_name in CLASSES])
CLASS_PROBABILITIES /= CLASS_PROBABILITIES.sum()

OTHER_SIGNS = "adehmnr&%?@#$=<>£"  # none resembles a digit or a capital
DATASET_WEIGHTS = {"optdigits": 0.12}  # the default is 1; this data set is small
PRINTED_FRACTION = 0.1
SIMULATED_FRACTION = 0.25
UNAUGMENTED_FRACTION = 0.2


def _render_font(font_file: Path) -> dict[str, np.ndarray]:
    font = ImageFont.truetype(font_file, 64)
    glyphs = {}
    characters = [class_name for class_name in CLASSES if len(class_name) == 1]
    for character in (*characters, *OTHER_SIGNS):
        image = Image.new("L", (128, 128))
        ImageDraw.Draw(image).text((64, 64), character, 255, font, anchor="mm")
        if image.getbbox():
            glyphs[character] = augmentation.fit_to_canvas(np.asarray(image))
    return glyphs


class SampleGenerator:
    """Generate augmented glyphs from handwriting `datasets` (by name) and `fonts` (files)."""

    def __init__(self, datasets: dict[str, CharacterSet], fonts: tuple[Path, ...]) -> None:
        self._rng = np.random.default_rng(0)
        self._handwritten: dict[str, list[tuple[np.ndarray, float]]] = {
            dataset_name: [] for dataset_name in CLASSES
        }
        for dataset_name, (images, labels) in datasets.items():
            for label in np.unique(labels):
                source = images[labels == label], DATASET_WEIGHTS.get(dataset_name, 1)
                self._handwritten[CLASSES[label]].append(source)
        self._printed: dict[str, list[np.ndarray]] = {}
        for font in fonts:
            for character, glyph in _render_font(font).items():
                self._printed.setdefault(character, []).append(glyph)

    def generate(self, count: int, seed: int) -> CharacterSet:
        """Return `count` normalized glyphs, with labels that index `CLASSES`.

        Equal values of `seed` give equal samples.
        """
        self._rng = np.random.default_rng(seed)
        labels = self._rng.choice(len(CLASSES), count, p=CLASS_PROBABILITIES)
        return CharacterSet(
            np.stack([normalize_glyph(self._sample_class(CLASSES[label])) for label in labels]),
            labels,
        )

    def _sample_class(self, class_name: str) -> np.ndarray:
        reject_samplers = {
            "part": self._sample_part,
            "pair": self._sample_pair,
            "scribble": self._sample_scribble,
            "other": self._sample_other_sign,
        }
        if class_name in reject_samplers:
            ink = reject_samplers[class_name]()
        elif self._handwritten[class_name] and self._rng.random() < UNAUGMENTED_FRACTION:
            return self._sample_handwritten(class_name)
        else:
            ink = self._sample_character(class_name, self._sample_style())
        return augmentation.simulate_scan(ink, self._rng)

    def _choose_image(self, choices: np.ndarray | list[np.ndarray]) -> np.ndarray:
        return choices[self._rng.integers(len(choices))]

    def _sample_handwritten(self, class_name: str) -> np.ndarray:
        sources, weights = zip(*self._handwritten[class_name], strict=True)
        source_index = np.searchsorted(np.cumsum(weights), self._rng.uniform(0, sum(weights)))
        return self._choose_image(sources[source_index])

    def _sample_style(self) -> tuple[float, bool, float]:
        """Sample a style: a source selector from 0 to 1, whether to thin, and a pen width."""
        return self._rng.random(), self._rng.random() < 0.55, self._rng.uniform(1.3, 6.5)

    def _sample_character(self, class_name: str, style: tuple[float, bool, float]) -> np.ndarray:
        rng = self._rng
        (source_selector, is_thinned, pen_px) = style
        if source_selector < PRINTED_FRACTION and class_name in self._printed:
            ink = self._choose_image(self._printed[class_name])
            return augmentation.warp_randomly(ink, rng) if rng.random() < 0.5 else ink
        # Fillers are less regular than the data sets' capital X, so more are simulated.
        if (
            source_selector
            < PRINTED_FRACTION + SIMULATED_FRACTION * (2 if class_name == "X" else 1)
            or not self._handwritten[class_name]
        ):
            jitter = rng.uniform(0.015, 0.05)
            is_hasty = rng.random() < 0.55
            ink = draw_character(class_name, HEIGHT_PX, rng, pen_px, jitter, is_hasty)
            return augmentation.warp_randomly(augmentation.fit_to_canvas(ink), rng)
        ink = augmentation.warp_randomly(
            augmentation.fit_to_canvas(self._sample_handwritten(class_name)), rng
        )
        return augmentation.thin_strokes(ink, rng) if is_thinned else ink

    def _sample_class_names(self, count: int, excluded: str = "") -> list[str]:
        """Sample `count` distinct class names, either all digits or all capitals."""
        names = CLASSES[:10] if self._rng.random() < 0.6 else CLASSES[10:36]
        names = tuple(class_name for class_name in names if class_name not in excluded)
        return [names[index] for index in self._rng.permutation(len(names))[:count]]

    def _sample_part(self) -> np.ndarray:
        """Sample a part of a character, as from a wrong cut or a faint scan."""
        rng = self._rng
        (class_name,) = self._sample_class_names(1, excluded="1I")
        ink = self._sample_character(class_name, self._sample_style()).copy()
        x, y, width, height = get_bounding_box(ink)
        is_vertical = rng.random() < 0.75
        start, length = (x, width) if is_vertical else (y, height)
        kept_length = round(length * rng.uniform(0.25, 0.6))
        rows = ink.T if is_vertical else ink
        if rng.random() < 0.5:
            rows[start + kept_length :] = 0
        else:
            rows[: start + length - kept_length] = 0
        return ink

    def _sample_pair(self) -> np.ndarray:
        """Sample a character with all or most of its neighbor, or with a decimal point."""
        rng = self._rng
        style = self._sample_style()
        if rng.random() < 0.1:
            return augmentation.add_decimal_point(
                self._sample_character(CLASSES[rng.integers(10)], style), rng
            )
        names = self._sample_class_names(2)
        inks = [self._sample_character(names[index], style) for index in (0, rng.random() < 0.9)]
        boxes = [get_bounding_box(ink) for ink in inks]
        min_width = min(box[2] for box in boxes)
        gap = rng.uniform(-0.22 * min_width, 7) + 5 * (min_width < 14)
        double_canvas = np.zeros((CANVAS_PX, 2 * CANVAS_PX), np.uint8)
        double_canvas[:, :CANVAS_PX] = inks[0]
        second = np.pad(inks[1], ((0, 0), (0, CANVAS_PX)))
        boundary_x = boxes[0][0] + boxes[0][2]
        double_canvas = np.maximum(
            double_canvas, translate(second, boundary_x + gap - boxes[1][0], rng.normal(0, 3))
        )
        side = rng.integers(2)
        kept_fraction = rng.uniform(0.5, 1.6)
        if kept_fraction < 1 and boxes[side][2] > 20:
            kept_width = round(kept_fraction * boxes[side][2] + abs(gap))
            if side:
                double_canvas[:, boundary_x + kept_width :] = 0
            else:
                double_canvas[:, : max(boundary_x - kept_width, 0)] = 0
        x, y, width, height = get_bounding_box(double_canvas)
        scale = min(1, 0.9 * CANVAS_PX / max(width, 1))
        shift = CANVAS_PX / 2 - scale * np.array([x + width / 2, y + height / 2])
        return cv2.warpAffine(
            double_canvas, np.column_stack([np.eye(2) * scale, shift]), inks[0].shape
        )

    def _sample_scribble(self) -> np.ndarray:
        """Sample a character that is overwritten, struck through or scribbled out."""
        rng = self._rng
        style = self._sample_style()
        style = (rng.uniform(PRINTED_FRACTION, 1), *style[1:])
        variant_selector = rng.random()
        if variant_selector < 0.4:
            # Exclude 1 and I, which would be hidden by the other character.
            first, second = (
                self._sample_character(class_name, style)
                for class_name in self._sample_class_names(2, "1I")
            )
            if rng.random() < 0.4:  # a bolder correction
                second = cv2.dilate(second, np.ones((3, 3), np.uint8))
            return np.maximum(first, translate(second, *rng.normal(0, 4, 2)))
        ink = self._sample_character(self._sample_class_names(1)[0], style).copy()
        if variant_selector < 0.5:
            return np.maximum(ink, self._sample_character("X", style))
        if variant_selector < 0.62:
            ends = np.array([[-0.1, 0.5], [1.1, 0.5]])
            ends[:, 1] += np.array([1, -1]) * rng.uniform(-0.1, 0.45)
            curves = [ends + rng.normal(0, (0.04, 0.11)) for _ in range(rng.integers(2, 4))]
        else:
            curves = generate_scribble_curves(rng)
        size = HEIGHT_PX * rng.uniform(0.7, 1.1, 2)
        draw_curves(ink, [(curve - 0.5) * size + CANVAS_PX / 2 for curve in curves], style[2] * 0.8)
        return ink

    def _sample_other_sign(self) -> np.ndarray:
        """Sample a lowercase letter, a sign or a random curve."""
        rng = self._rng
        sign = OTHER_SIGNS[rng.integers(len(OTHER_SIGNS))]
        if sign in self._printed and rng.random() < 0.4:
            ink = augmentation.warp_randomly(self._choose_image(self._printed[sign]), rng)
            return augmentation.thin_strokes(ink, rng) if rng.random() < 0.5 else ink
        ink = np.zeros((CANVAS_PX, CANVAS_PX), np.uint8)
        strokes = [rng.uniform(14, 66, (rng.integers(3, 6), 2)) for _ in range(rng.integers(1, 4))]
        draw_curves(ink, [interpolate_curve(points) for points in strokes], rng.uniform(1, 5))
        return ink
