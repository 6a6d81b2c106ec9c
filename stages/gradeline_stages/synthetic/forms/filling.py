"""Fill in any template with a simulated pen."""

import cv2
import numpy as np

from gradeline_stages.characters.hypotheses import EMPTY, FILLER
from gradeline_stages.forms.template.fields import TEXT_TYPES, FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.synthetic.handwriting.pen import (
    draw_character,
    draw_curves,
    interpolate_curve,
)

TICK = [[(0.15, 0.5), (0.4, 0.85), (1.05, -0.1)]]
CROSS = [[(0.1, 0.1), (0.9, 0.9)], [(0.9, 0.1), (0.1, 0.9)]]


def fill_form(
    template: Template, answers: dict[str, str], rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the pages of `template` with `answers`, by field name, written on them.

    In text, FILLER draws a filler cross and SCRIBBLE a scribble.
    """
    inks = [np.zeros_like(page) for page in template.pages]
    for field in template.fields:
        ink, value = inks[field.page - 1], answers.get(field.name, "")
        if not value:
            continue
        if field.type in TEXT_TYPES:
            _draw_handwriting(ink, field, value, rng)
        elif field.type == "barcode":
            _draw_qr_code(ink, field, value)
        elif field.type == "image":
            _draw_signature(ink, field, rng)
        else:
            _draw_marks(ink, field, value, rng)
    darkness = rng.uniform(0.7, 0.9)
    return [
        np.minimum(page, ~cv2.convertScaleAbs(ink, alpha=darkness))
        for page, ink in zip(template.pages, inks, strict=True)
    ]


def _paste(ink: np.ndarray, patch: np.ndarray, center: np.ndarray) -> None:
    left, top = np.maximum(center - len(patch) / 2, 0).astype(int)
    region = ink[top : top + len(patch), left : left + len(patch)]
    np.maximum(region, patch[: len(region), : region.shape[1]], out=region)


def _draw_handwriting(
    ink: np.ndarray, field: FormField, text: str, rng: np.random.Generator
) -> None:
    cells = field.cells
    height = (cells[0, 3] - cells[0, 1]) * rng.uniform(0.52, 0.62)
    centers = (cells[:, :2] + cells[:, 2:]) / 2
    if len(cells) == 1 and len(text) > 1:
        steps = height * np.array([0.5 if symbol in ".,:'" else 0.85 for symbol in text])
        across = cells[0, 0] + height / 2 + steps.cumsum() - steps / 2
        centers = np.stack([across, np.full(len(text), centers[0, 1])], axis=1)
    elif field.type == "digits":
        text = text.rjust(len(cells), FILLER if rng.random() < 0.5 else EMPTY)
    for symbol, center in zip(text, centers, strict=False):
        if symbol != EMPTY:
            patch = draw_character(symbol, round(height), rng)
            _paste(ink, patch, center + rng.normal(0, height / 20, 2))


def _draw_marks(ink: np.ndarray, field: FormField, value: str, rng: np.random.Generator) -> None:
    labels = field.option_labels
    if field.type == "bubbles":
        chosen = [cells[labels.index(a)] for cells, a in zip(field.questions, value, strict=False)]
    else:
        chosen = [labels.index(label) for label in value.split(",")]
    strokes = TICK if rng.random() < 0.5 else CROSS
    for cell in field.cells[chosen]:
        corner, size = cell[:2] + rng.normal(0, 1, 2), cell[2:] - cell[:2]
        if field.type == "bubbles":
            center, radii = (corner + size / 2).astype(int), (size * 0.44).astype(int)
            cv2.ellipse(ink, center.tolist(), radii.tolist(), 0, 0, 360, 255, cv2.FILLED)
        else:
            curves = [corner + size * rng.normal(stroke, 0.04) for stroke in strokes]
            draw_curves(ink, curves, size.min() / 11)


def _draw_qr_code(ink: np.ndarray, field: FormField, text: str) -> None:
    code = ~cv2.QRCodeEncoder.create().encode(text)
    x, y, width, height = field.bounds
    scale = int(0.9 * min(width, height)) // len(code)
    _paste(ink, code.repeat(scale, 0).repeat(scale, 1), np.array([x + width / 2, y + height / 2]))


def _draw_signature(ink: np.ndarray, field: FormField, rng: np.random.Generator) -> None:
    x, y, width, height = field.bounds
    across = np.linspace(0.12, 0.75, 18) + rng.normal(0, 0.03, 18)
    points = np.stack([x + width * across, y + height * rng.uniform(0.2, 0.8, 18)], axis=1)
    draw_curves(ink, [interpolate_curve(points)], 3)
