"""A simulated person who answers questions, changes answers, and leaves stray ink."""

from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.models.mark_model import Appearance, MarkClass
from gradeline_stages.synthetic.forms.damage import generate_noise
from gradeline_stages.synthetic.handwriting.pen import SUBPIXEL_BITS, interpolate_curve
from gradeline_stages.synthetic.marks.printing import CellDesign, paste_patch

# Curves are in units of the cell's size, from its center.
_STROKE_SHAPES: dict[str, list[list[tuple[float, float]]]] = {
    "tick": [[(-0.35, 0), (-0.1, 0.35), (-0.1, 0.35), (0.5, -0.55)]],
    "cross": [[(-0.42, -0.42), (0, 0), (0.42, 0.42)], [(0.42, -0.42), (0, 0), (-0.42, 0.42)]],
    "slash": [[(-0.42, 0.42), (0, 0), (0.42, -0.42)]],
    "dash": [[(-0.48, 0), (0, 0), (0.48, 0)]],
}
_FILL_STYLES = ("solid", "hatching", "spiral")
_MAX_FAINT_RATIO = 0.36  # darkness of an erasure or a faint mark, over the writer's pen
# Of a visible mark, after a scanner's blur:
_MIN_TRACE_RATIO = 0.8  # darkness over `min_darkness`
_MIN_ANSWER_TRACE = 0.16  # darkness of an answer
_MIN_TRACE_AREA = 0.04  # fraction of the cell


class Mark(NamedTuple):
    """The ink in one cell, and its ground truth."""

    appearance: Appearance
    mark_class: MarkClass
    relative_darkness: float = 1


_NO_MARK = Mark(Appearance.NOTHING, MarkClass.EMPTY)


class Writer:
    """One person's pen and habits.

    Parameters
    ----------
    rng : Generator
    design : CellDesign
    min_darkness : float
        From 0 to 1. Paler ink would leave no trace on the scan, so none is drawn.
    is_pencil : bool
    """

    def __init__(
        self, rng: np.random.Generator, design: CellDesign, min_darkness: float, is_pencil: bool
    ) -> None:
        self.rng = rng
        self.design = design
        self.min_darkness = min_darkness
        darkness = rng.uniform(0.33, 0.75) if is_pencil else rng.uniform(0.55, 1)
        self.darkness = max(darkness, min(1, 1.35 * min_darkness))
        self.grain = rng.uniform(0.1, 0.35) if is_pencil else rng.uniform(0, 0.12)
        side_px = float(np.sqrt(design.size_px.prod()))
        self.pen_px = side_px * rng.uniform(0.035 + 0.03 * any(design.labels), 0.13)
        self.unsteadiness = rng.uniform(0.02, 0.08)
        fill_probability = 0.7 if design.is_round else 0.3
        self.fill_probability = (
            rng.uniform(0.2, 0.9) if rng.random() < 0.12 else rng.random() < fill_probability
        )
        is_flat = bool(design.size_px[0] > 2 * design.size_px[1])
        self.stroke_shapes = [str(rng.choice(["tick", "cross", "cross", "slash"]))]
        self.stroke_shapes += ["dash"] * is_flat + ["tick", "cross"] * (rng.random() < 0.25)
        self.fill_style = rng.choice(_FILL_STYLES, p=[0.6, 0.25, 0.15])

    def choose_marks(
        self, option_count: int, favorite: int | None, event_rate: float
    ) -> list[Mark]:
        """Return the marks of one question.

        `favorite` is the option that the writer always chooses, if any. `event_rate` is the
        probability of a correction or of stray ink.
        """
        rng = self.rng
        marks = [_NO_MARK] * option_count
        is_fill = rng.random() < self.fill_probability
        answer = Mark(Appearance.FILL if is_fill else Appearance.STROKE, MarkClass.MARKED)
        options = rng.permutation(option_count).tolist()
        answer_count = rng.choice(4, p=[0.14, 0.76, 0.07, 0.03])
        if favorite is not None:
            options.sort(key=lambda option: option != favorite)
            answer_count = 1
        for option in options[:answer_count]:
            marks[option] = answer
        if answer_count < option_count and rng.random() < event_rate:
            marks[options[-1]] = self._choose_event(answer, is_answered=answer_count > 0)
        return marks

    def _choose_event(self, answer: Mark, is_answered: bool) -> Mark:
        rng = self.rng
        is_fill = answer.appearance is Appearance.FILL
        event = rng.choice(["cancel", "other", "erase", "faint", "stray"], p=[0.3, 0.1] + [0.2] * 3)
        min_ratio = max(self.min_darkness / self.darkness, 0.1)
        if event in ("erase", "faint") and min_ratio < _MAX_FAINT_RATIO:
            ratio = rng.uniform(min_ratio, _MAX_FAINT_RATIO)
            if event == "faint" and not is_fill:
                return Mark(Appearance.STROKE, MarkClass.UNCLEAR, ratio)
            if is_fill or event == "erase":
                is_replaced = is_answered and is_fill and ratio < 0.3
                mark_class = MarkClass.EMPTY if is_replaced else MarkClass.UNCLEAR
                return Mark(Appearance.ERASURE, mark_class, ratio)
        if event == "cancel":
            if is_fill and rng.random() < 0.75:
                return Mark(Appearance.STRUCK_FILL, MarkClass.CANCELLED)
            return Mark(Appearance.SCRIBBLE, MarkClass.UNCLEAR if is_fill else MarkClass.CANCELLED)
        if event == "other" and (is_answered or not is_fill):
            return Mark(Appearance.STROKE if is_fill else Appearance.FILL, MarkClass.UNCLEAR)
        return Mark(Appearance.STRAY, MarkClass.UNCLEAR)

    def draw_mark(self, ink: np.ndarray, page: np.ndarray, center: np.ndarray, mark: Mark) -> Mark:
        """Draw `mark` in the cell at `center` (x, y), and return what was drawn.

        A mark that would not be visible on the grayscale `page`, as a thin one under a bold label
        is not, is drawn again with more pressure or, failing that, omitted.

        `ink` is the uint8 darkness of all marks, and is modified in place.
        """
        size_px = self.design.size_px
        side_px = np.sqrt(size_px.prod())
        center = center + self.rng.normal(0, 0.045, 2) * size_px
        min_trace = 255 * _MIN_TRACE_RATIO * self.min_darkness
        if mark.mark_class is MarkClass.MARKED:
            min_trace = max(min_trace, 255 * _MIN_ANSWER_TRACE)
        for pressure in (1, 1.25, 1.6):
            patch = self._create_patch(mark, pressure if mark.relative_darkness == 1 else 1)
            paper = cv2.getRectSubPix(page, patch.shape[::-1], (center - 0.5).tolist())
            paper = cv2.erode(paper, np.ones((3, 3), np.uint8))
            trace = cv2.blur(cv2.multiply(patch, paper, scale=1 / 255), (round(side_px / 12),) * 2)
            if np.count_nonzero(trace > min_trace) >= _MIN_TRACE_AREA * size_px.prod():
                paste_patch(ink, patch, center)
                return mark
        return _NO_MARK

    def _create_patch(self, mark: Mark, pressure: float) -> np.ndarray:
        rng = self.rng
        patch = np.zeros(np.ceil(2.6 * self.design.size_px[::-1]).astype(int), np.uint8)
        match mark.appearance:
            case Appearance.STROKE:
                self._draw_stroke(patch, rng.choice(self.stroke_shapes), rng.uniform(0.7, 1.35))
            case Appearance.FILL:
                self._draw_fill(patch)
            case Appearance.SCRIBBLE:
                self._draw_scribble(patch)
            case Appearance.STRUCK_FILL:
                self._draw_fill(patch)
                self._draw_stroke(patch, rng.choice(["cross"] * 3 + ["slash"]), rng.uniform(1.5, 2))
            case Appearance.ERASURE:
                self._draw_fill(patch)
                patch = cv2.GaussianBlur(patch, (0, 0), self.pen_px * rng.uniform(0.1, 0.9))
            case _:
                self._draw_stray_ink(patch)
        if pressure > 1:
            patch = cv2.dilate(patch, np.ones((2, 2), np.uint8))
        darkness = self.darkness * mark.relative_darkness * pressure * rng.uniform(0.85, 1.1)
        texture = generate_noise(patch.shape, rng, 1) + generate_noise(patch.shape, rng, 9) / 2
        return (patch * darkness * (1 + self.grain * texture)).clip(0, 255).astype(np.uint8)

    def _draw_stroke(self, patch: np.ndarray, shape: str, scale: float) -> None:
        rng = self.rng
        is_dash = shape == "dash"
        transform = _create_rotation(rng.normal(0, 0.14)) * (1 if is_dash else scale)
        transform[:, 0] *= rng.choice([1, -1], p=[0.85, 0.15])
        for stroke in _STROKE_SHAPES[shape]:
            points = rng.normal(stroke, self.unsteadiness / 2) + rng.normal(0, self.unsteadiness, 2)
            if rng.random() < 0.25 and not is_dash:
                points[-1] += (points[-1] - points[-2]) * rng.uniform(0, 0.5)
            self._draw_curve(patch, interpolate_curve(points) @ transform, 1 + is_dash / 2)

    def _draw_fill(self, patch: np.ndarray) -> None:
        rng = self.rng
        angles = np.linspace(0, 2 * np.pi, 17)[:-1]
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        if not self.design.is_round and rng.random() < 0.75:
            directions /= np.abs(directions).max(axis=1, keepdims=True)
        radii = rng.uniform(0.42, 0.56) * rng.normal(1, self.unsteadiness, (16, 1))
        outline = directions * radii * rng.uniform(0.9, 1.1, 2)
        style = self.fill_style if rng.random() < 0.85 else "solid"
        if style == "solid":
            variation = rng.random()
            if variation < 0.1:  # partial: a side is left out
                side = directions[rng.integers(16)]
                outline -= np.outer(np.maximum(outline @ side - rng.uniform(0.1, 0.3), 0), side)
            elif variation < 0.2:
                outline *= rng.uniform(0.7, 0.9)
            elif variation < 0.35:  # the pen slips over the outline
                outline[rng.integers(14) :][: rng.integers(2, 5)] *= rng.uniform(1.15, 1.5)
            cv2.fillPoly(patch, [self._to_pixels(patch, outline)], 255, cv2.LINE_AA, SUBPIXEL_BITS)
            return
        pass_count = int(self.design.size_px.mean() / self.pen_px * rng.uniform(0.7, 1.4)) + 3
        if style == "spiral":
            turn_count = pass_count // 2 + 1
            scales = np.linspace(0.95, 0.05, 16 * turn_count)[:, None]
            self._draw_curve(patch, np.tile(outline, (turn_count, 1)) * scales)
            return
        steps = np.linspace(0, 8, pass_count + 2) * np.resize([1, -1], pass_count + 2)
        positions = steps + rng.uniform(0, 16)
        points = [np.interp(positions, range(16), axis, period=16) for axis in outline.T]
        self._draw_curve(patch, rng.normal(np.transpose(points), self.unsteadiness / 3))

    def _draw_scribble(self, patch: np.ndarray) -> None:
        rng = self.rng
        if rng.random() < 0.7:
            self._draw_stroke(patch, rng.choice(self.stroke_shapes), rng.uniform(0.8, 1.2))
        for _ in range(rng.integers(1, 3)):
            count = rng.integers(7, 16)
            points = np.column_stack([np.arange(count) % 2, np.linspace(0, 1, count)]) - 0.5
            points = rng.normal(points * rng.uniform((1.15, 0.85), (1.7, 1.4)), 0.08)
            points = points @ _create_rotation(rng.uniform(0, np.pi))
            self._draw_curve(patch, interpolate_curve(points) if rng.random() < 0.5 else points)

    def _draw_stray_ink(self, patch: np.ndarray) -> None:
        rng = self.rng
        variation = rng.random()
        if variation < 0.4:
            angles = rng.uniform(0, 7) + np.linspace(0, rng.uniform(5.5, 7), 12)
            ring = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.7, 0.9, 2)
            self._draw_curve(patch, interpolate_curve(rng.normal(ring, self.unsteadiness / 2)))
        elif variation < 0.75:
            center = self._to_pixels(patch, rng.normal(0, 0.08, 2))
            radius = np.sqrt(self.design.size_px.prod()) * rng.uniform(0.11, 0.2) * 2**SUBPIXEL_BITS
            cv2.circle(patch, center, round(radius), 255, cv2.FILLED, cv2.LINE_AA, SUBPIXEL_BITS)
        elif any(self.design.labels):  # a label would hide anything smaller
            self._draw_curve(patch, rng.normal(0, 0.11, (8, 2)), 1.3)
        else:
            self._draw_stroke(patch, str(rng.choice(["tick", "slash"])), rng.uniform(0.25, 0.42))

    def _draw_curve(self, patch: np.ndarray, points: np.ndarray, weight: float = 1) -> None:
        # Antialiasing widens a line by about a pixel.
        thickness = max(1, round(self.pen_px * weight - 0.7))
        curves = [self._to_pixels(patch, points)]
        cv2.polylines(patch, curves, False, 255, thickness, cv2.LINE_AA, SUBPIXEL_BITS)

    def _to_pixels(self, patch: np.ndarray, points: np.ndarray) -> np.ndarray:
        pixels = points * self.design.size_px + (np.array(patch.shape[::-1]) - 1) / 2
        return np.rint(pixels * 2**SUBPIXEL_BITS).astype(np.int32)


def _create_rotation(angle_rad: float) -> np.ndarray:
    cosine, sine = np.cos(angle_rad), np.sin(angle_rad)
    return np.array([[cosine, sine], [-sine, cosine]])
