"""Render previews of a template's fields."""

from pathlib import Path

import cv2
import numpy as np

from gradeline_stages.forms.template.fields import MARK_TYPES, TEXT_TYPES
from gradeline_stages.forms.template.template import Template

_TEXT_BGR = (200, 90, 0)
_MARK_BGR = (40, 130, 0)
_OTHER_BGR = (0, 90, 210)
_UNIT_FONT_SIDE_PX = 3600  # long side of a page on which the font scale is 1


def save_with_previews(template: Template, directory: Path) -> list[Path]:
    """Save `template` and a preview of each page in `directory`; return the previews' paths."""
    template.save(directory)
    paths = [directory / f"preview-{index + 1}.png" for index in range(len(template.pages))]
    for page_number, path in enumerate(paths, 1):
        path.write_bytes(cv2.imencode(".png", render_preview(template, page_number))[1].tobytes())
    return paths


def render_preview(template: Template, page_number: int) -> np.ndarray:
    """Return a BGR image of a page (from 1) with each field's cells, name and option labels."""
    image = cv2.cvtColor(template.pages[page_number - 1] // 2 + 128, cv2.COLOR_GRAY2BGR)
    font_scale = max(image.shape) / _UNIT_FONT_SIDE_PX

    def draw_label(
        text: str,
        x: float,
        y: float,
        scale: float,
        color: tuple[int, ...],
        background: tuple[int, ...],
    ) -> None:
        (width, height), baseline = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
        left, top = round(x), round(y)
        cv2.rectangle(
            image, (left, top - height - baseline), (left + width + 2, top), background, cv2.FILLED
        )
        cv2.putText(
            image,
            text,
            (left + 1, top - baseline + 1),
            cv2.FONT_HERSHEY_SIMPLEX,
            scale,
            color,
            1,
            cv2.LINE_AA,
        )

    for field in template.get_page_fields(page_number):
        is_mark_field = field.type in MARK_TYPES
        color = (
            _MARK_BGR if is_mark_field else _TEXT_BGR if field.type in TEXT_TYPES else _OTHER_BGR
        )
        cells = np.rint(field.cells).astype(int)
        for cell in cells.tolist():
            cv2.rectangle(image, cell[:2], cell[2:], color, 2)
        for question in field.questions if is_mark_field else []:
            for (left, _, _, bottom), label in zip(
                cells[question], field.option_labels, strict=True
            ):
                draw_label(label, left + 3, bottom - 3, 0.75 * font_scale, color, (255, 255, 255))
        draw_label(field.name, *field.bounds[:2], font_scale, (255, 255, 255), color)
    return image
