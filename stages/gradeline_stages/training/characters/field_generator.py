"""Simulated written fields, to calibrate and to measure the confidence of whole values."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from string import ascii_letters, ascii_uppercase, digits
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gradeline_stages.characters.hypotheses import FILLER, MARKS, SCRIBBLE, UNKNOWN, Alphabet
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.formats.characters import CharacterSet
from gradeline_stages.models.character_model import CLASSES
from gradeline_stages.synthetic.handwriting.fields import MARGIN_PX, write_in_box, write_in_comb
from gradeline_stages.synthetic.handwriting.pen import draw_character, draw_curves
from gradeline_stages.training.characters.augmentation import fit_to_canvas, thin_strokes

PX_PER_MM = 8
_ALPHABET_CYCLE: tuple[Alphabet, ...] = ("digits", "capitals", "digits", "mixed", "digits")
_HEIGHT_PX = 36  # of a capital
_SIDE_PX = 54  # of a glyph's image
# Characters outside each alphabet that a person would not take for one within it.
_FOREIGN_CHARACTERS = {"digits": "AEHKMRkm%$", "capitals": "ÖÜÉÅÑÇ&%?47", "mixed": "ÖÜÉÅÑÇ&%?"}


class FieldSample(NamedTuple):
    """The ink of a field, as the readers take it, and its ground truth."""

    ink: np.ndarray
    cells: np.ndarray
    value: str  # as symbols; SCRIBBLE or UNKNOWN where a character must not be read
    style: str


class FieldGenerator:
    """Compose fields of handwritten characters, simulated pen strokes or fonts.

    Parameters
    ----------
    datasets : dict of str to CharacterSet
        One split of `read_character_sets`.
    font_directory, word_directory : Path
        Font files that have both letter cases; UTF-8 word lists, with a word on each line.
    seed : int
    """

    def __init__(
        self,
        datasets: dict[str, CharacterSet],
        font_directory: Path,
        word_directory: Path,
        seed: int,
    ) -> None:
        self.rng = np.random.default_rng(seed)
        self.fonts = sorted(font_directory.glob("*.[ot]tf"))
        self.word_lists = [path.read_text().split() for path in sorted(word_directory.glob("*"))]
        if not (self.fonts and self.word_lists):
            raise UsageError(f"no fonts in {font_directory}, or no word lists in {word_directory}")
        self.images = {
            name: [
                images[labels == label] for images, labels in datasets.values() if label in labels
            ]
            for label, name in enumerate(CLASSES)
        }

    def iter_character_fields(self, count: int) -> Iterator[tuple[Alphabet, FieldSample]]:
        """Yield `count` fields with their types: combs and boxes in turn, and mostly digits."""
        for index in range(count):
            alphabet = _ALPHABET_CYCLE[index % len(_ALPHABET_CYCLE)]
            yield alphabet, self.generate_characters(alphabet, is_comb=index % 2 == 0)

    def generate_characters(self, alphabet: str, is_comb: bool) -> FieldSample:
        """Return a field of type `alphabet`. One in twelve has an unreadable character."""
        value = self._sample_value(alphabet, is_comb)
        style = str(self.rng.choice(["handwritten", "pen", "font"], p=[0.55, 0.15, 0.3]))
        font = self._choose(self.fonts)
        if not _has_glyphs(font, value):
            style = "handwritten"
        glyphs = [self._draw_glyph(symbol, style, font) for symbol in value]
        index = int(self.rng.integers(len(value)))
        if value[index].isalnum() and self.rng.random() < 1 / 12:
            symbol, glyphs[index] = self._corrupt_glyph(glyphs[index], value[index], alphabet)
            value = value[:index] + symbol + value[index + 1 :]
        if is_comb:
            ink, cells = write_in_comb(glyphs, int(self.rng.integers(46, 60)))
        else:
            mean_gap = self.rng.uniform(1, self._choose([8, 14, 28]))
            deviation = 1 if style == "font" else 2 + mean_gap / 4
            gaps = self.rng.normal(mean_gap, deviation, len(value))
            is_mark = np.array([symbol in MARKS for symbol in value])
            gaps = np.where(is_mark | np.roll(is_mark, -1), gaps.clip(3), gaps)
            ink, cells = write_in_box(
                glyphs, gaps.astype(int).tolist(), self.rng.normal(0.05, 0.15)
            )
        return FieldSample(self._degrade(ink), cells.reshape(-1, 4), value, style)

    def generate_text(self) -> FieldSample:
        """Return one line of free text. One in ten is partly struck out or scribbled over."""
        if self.rng.random() < 0.2:
            sample = self.generate_characters(self._choose(["digits", "capitals"]), False)
            if UNKNOWN not in sample.value:  # any character is valid in free text
                return sample
        font, value = self._choose(self.fonts), self._sample_phrase()
        while not _has_glyphs(font, value):
            font = self._choose(self.fonts)
        ink = np.pad(_render_text(font, value), MARGIN_PX)
        is_warped = self.rng.random() < 0.6
        if is_warped:
            ink = self._warp(ink)
        if self.rng.random() < 0.1:
            self._cancel_part(ink)
            value += SCRIBBLE
        box = np.array([[8, 8, ink.shape[1] - 8, ink.shape[0] - 8]])
        return FieldSample(self._degrade(ink), box, value, "warped font" if is_warped else "font")

    def _choose[Item](self, items: Sequence[Item]) -> Item:
        return items[int(self.rng.integers(len(items)))]

    def _sample_string(self, characters: str, min_length: int, max_length: int) -> str:
        length = self.rng.integers(min_length, max_length + 1)
        return "".join(self.rng.choice(list(characters), length))

    def _sample_word(self) -> str:
        """Return a word; a third have one random letter, which a language prior would correct."""
        word = self._choose(self._choose(self.word_lists))[:12]
        if self.rng.random() < 1 / 3:
            index = self.rng.integers(len(word))
            word = word[:index] + self._sample_string(ascii_letters[:26], 1, 1) + word[index + 1 :]
        return word

    def _sample_value(self, alphabet: str, is_comb: bool) -> str:
        number = self._sample_string(digits, 1, 6)
        if alphabet == "digits":
            suffix = self._choose(".,  "[: 2 if is_comb else 4]) + self._sample_string(digits, 2, 3)
            filled = FILLER * int(self.rng.integers(3)) + number[:2] if is_comb else number
            date = "/".join(f"{self.rng.integers(1, limit):02}" for limit in (29, 13, 99))
            return self._choose([number] * 4 + [filled] * 2 + [number[:3] + suffix] * 2 + [date])
        if alphabet == "mixed":
            return self._sample_string(ascii_uppercase + digits * 2, 3, 8)
        words = [self._sample_word().upper() for _ in range(self._choose([1, 1, 1, 2]))]
        words = ["".join(c for c in word if c in ascii_uppercase)[:8] or "A" for word in words]
        return " ".join(words)

    def _sample_phrase(self) -> str:
        first, second = self._sample_word(), self._sample_word()
        number = self._sample_string(digits, 1, 4)
        phrases = [
            first,
            first.title(),
            first.upper(),
            f"{first.title()} {second.title()}",
            f"{first.title()} {second}{self._choose(tuple('.,!?:'))}",
            f"{first.title()}{self._choose(['-', ', ', ' & ', '. ', '/'])}{second.title()}",
            f"{number} {first.title()}",
            f"{first.title()} {number}{self._sample_string('abc', 0, 1)}",
            f"{first[:5].lower()}@{second[:5].lower()}.com",
            f"{number}{self._choose(tuple('.,-'))}{self._sample_string(digits, 2, 2)}",
            self._sample_string(ascii_letters + digits, 1, 7),
        ]
        return self._choose(phrases)

    def _draw_glyph(self, symbol: str, style: str, font: Path) -> np.ndarray:
        character = "X" if symbol == FILLER else symbol
        if symbol == " ":
            return np.zeros((_SIDE_PX, _SIDE_PX), np.uint8)
        if style == "font":
            glyph = _render_text(font, character)
            return cv2.resize(glyph, (glyph.shape[1] * _SIDE_PX // len(glyph), _SIDE_PX))
        if style == "pen" or symbol in MARKS:
            return draw_character(symbol, _HEIGHT_PX, self.rng, 3, 0.03, is_hasty=symbol.isalnum())
        glyph = fit_to_canvas(self._choose(self._choose(self.images[character])))
        if self.rng.random() < 0.7:
            glyph = thin_strokes(glyph, self.rng)
        scale = _HEIGHT_PX / cv2.boundingRect(glyph)[3] * self.rng.uniform(0.88, 1.08)
        scale = min(scale, _SIDE_PX * 1.2 / len(glyph))
        shift = (_SIDE_PX - scale * len(glyph)) / 2 + self.rng.normal(0, 1.5)
        matrix = np.array([[scale, 0, shift], [0, scale, shift]])
        return cv2.warpAffine(glyph, matrix, (_SIDE_PX, _SIDE_PX))

    def _corrupt_glyph(
        self, glyph: np.ndarray, symbol: str, alphabet: str
    ) -> tuple[str, np.ndarray]:
        """Return a scribbled, overwritten or foreign replacement of `glyph`, and its symbol."""
        font, foreign = self._choose(self.fonts), self._choose(tuple(_FOREIGN_CHARACTERS[alphabet]))
        if self.rng.random() < 0.5 and _has_glyphs(font, foreign):
            style = "handwritten" if foreign in ascii_uppercase + digits else "font"
            return UNKNOWN, self._draw_glyph(foreign, style, font)
        other = self._choose([digit for digit in "234579" if digit != symbol])
        if symbol in "1I" or self.rng.random() < 0.5:  # a digit may hide a single stroke entirely
            other = SCRIBBLE
        overlay = draw_character(other, _HEIGHT_PX, self.rng, 3)
        return SCRIBBLE, np.maximum(cv2.resize(glyph, overlay.shape[::-1]), overlay)

    def _cancel_part(self, ink: np.ndarray) -> None:
        """Draw a line or a zigzag over a part of the text in `ink`."""
        left, _, width, _ = cv2.boundingRect(ink)
        length = self.rng.uniform(min(2 * _HEIGHT_PX, width), width)
        start = left + self.rng.uniform(0, width - length)
        is_zigzag = self.rng.random() < 0.5
        xs = np.linspace(start, start + length, int(length / 6) + 2 if is_zigzag else 3)
        ys = np.average(np.arange(len(ink)), weights=ink.sum(1)) + self.rng.normal(0, 2, len(xs))
        ys += is_zigzag * 0.4 * _HEIGHT_PX * (-1) ** np.arange(len(xs))
        draw_curves(ink, [np.column_stack([xs, ys])], self.rng.uniform(2, 3.5))

    def _sample_noise(self, shape: tuple[int, ...], period_px: float) -> np.ndarray:
        coarse = self.rng.standard_normal([int(side / period_px) + 2 for side in shape], np.float32)
        return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)

    def _warp(self, ink: np.ndarray) -> np.ndarray:
        """Apply a slant, a slope and an elastic distortion."""
        y, x = np.indices(ink.shape, np.float32)
        amplitude = float(self.rng.uniform(0.8, 2.6))
        slant, slope = self.rng.normal(0, (0.15, 0.012)).tolist()
        dx = amplitude * self._sample_noise(ink.shape, 16) + slant * (y - y.mean())
        dy = amplitude * self._sample_noise(ink.shape, 20) + slope * (x - x.mean())
        return cv2.remap(ink, x + dx, y + dy, cv2.INTER_LINEAR)

    def _degrade(self, ink: np.ndarray) -> np.ndarray:
        """Simulate dust, uneven pressure, a lower resolution and a bilevel scanner."""
        if self.rng.random() < 0.15:
            speck = self.rng.uniform(MARGIN_PX, np.subtract(ink.shape[::-1], MARGIN_PX))
            left, top = speck.astype(int)
            ink[top, left : left + self._choose([1, 2])] = 255  # smaller than a point
        image = ink.astype(np.float32)
        if self.rng.random() < 0.3:
            pressure = 0.4 * self._sample_noise(ink.shape, self.rng.uniform(3, 10))
            image *= (pressure + float(self.rng.uniform(0.7, 1.2))).clip(0, 1)
        scale = self.rng.uniform(0.4, 1)
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        image *= 255 / max(np.percentile(image[image > 30], 85), 1)
        if self.rng.random() < 0.3:
            image = np.float32(255) * (image > self.rng.uniform(80, 150))
        return cv2.convertScaleAbs(cv2.resize(image, ink.shape[::-1]))


@cache
def _load_font(path: Path) -> ImageFont.FreeTypeFont:
    """Load a font at the size where a capital is `_HEIGHT_PX` high."""
    _, top, _, bottom = ImageFont.truetype(path, 100).getbbox("H")
    return ImageFont.truetype(path, 100 * _HEIGHT_PX / (bottom - top))


def _render_text(font_path: Path, text: str) -> np.ndarray:
    font = _load_font(font_path)
    image = Image.new("L", (int(font.getlength(text)) + 24, 2 * _HEIGHT_PX))
    ImageDraw.Draw(image).text((12, 1.45 * _HEIGHT_PX), text, 255, font, anchor="ls")
    return np.array(image)


def _has_glyphs(font_path: Path, text: str) -> bool:
    """Return whether the font has a visible glyph for each character of `text` but spaces."""
    font = _load_font(font_path)
    missing = bytes(font.getmask("\uffff"))
    masks = (bytes(font.getmask(character)) for character in text.replace(" ", ""))
    return all(mask != missing and any(mask) for mask in masks)
