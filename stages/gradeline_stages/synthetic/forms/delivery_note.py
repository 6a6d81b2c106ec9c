"""A simulated paper form of two pages, with a field of every type, and plausible answers to it."""

from functools import cache
from typing import Any

import cv2
import numpy as np

from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template

PAGE_PX = (1654, 2339)  # A4 at 200 dpi
SUPPLIERS = ["NORDHOLZ", "BERGSAG", "KARELIA", "PINEWORKS", "TATRA", "VESTSKOG"]
SPECIES = ["spruce", "pine", "birch", "beech", "oak"]
TREATMENTS = ["dried", "planed", "treated", "wrapped"]
SUMS = ["grade_a + grade_b + rejects = total"]
TITLES = ["Timber delivery note", "Inspection on arrival"]
SMALL_PRINT = [
    [
        "Write one capital or digit in each box, in dark ink. Cross out boxes that you do not use.",
        "Count every board once. The total must equal the three counts above it.",
        "One copy stays with the driver, and one goes to the yard office on the same day.",
    ],
    [
        "Measure moisture in three boards from the middle of the pack, and give the highest.",
        "Fill one circle in each column for the bay where the load was put down.",
        "By signing, the receiver confirms the count, and not the grade of any single board.",
    ],
]


def _describe_comb(x: int, y: int, cells: int) -> dict[str, Any]:
    return {"box": (x, y, 64 * cells, 80), "columns": cells}


def _describe_options(x: int, y: int, labels: list[str]) -> dict[str, Any]:
    width = 220 * (len(labels) - 1) + 44
    return {"box": (x, y, width, 44), "columns": len(labels), "cell": (44, 44), "labels": labels}


_COUNT = {"type": "digits", "marks": ""}
_BAYS = {"box": (480, 720, 184, 616), "rows": 10, "columns": 3, "cell": (40, 40)}
# Each field's caption, and its table in the template.
_FIELDS: list[tuple[str, dict[str, Any]]] = [
    ("", {"name": "ticket", "type": "barcode", "box": (1290, 90, 240, 240)}),
    ("Date, DDMMYY", {"name": "date", **_COUNT, **_describe_comb(480, 420, 6), "date": "DDMMYY"}),
    (
        "Supplier",
        {
            "name": "supplier",
            "type": "capitals",
            **_describe_comb(480, 560, 12),
            "words": SUPPLIERS,
        },
    ),
    (
        "Truck",
        {
            "name": "truck",
            "type": "mixed",
            **_describe_comb(480, 700, 6),
            "pattern": r"[A-Z]{2}\d{4}",
        },
    ),
    ("Species", {"name": "species", "type": "choose_one", **_describe_options(480, 880, SPECIES)}),
    ("Boards, grade A", {"name": "grade_a", **_COUNT, **_describe_comb(480, 1080, 3)}),
    ("Boards, grade B", {"name": "grade_b", **_COUNT, **_describe_comb(480, 1220, 3)}),
    ("Rejects", {"name": "rejects", **_COUNT, **_describe_comb(480, 1360, 3)}),
    ("Total", {"name": "total", **_COUNT, **_describe_comb(480, 1500, 3), "required": True}),
    ("Volume, m3", {"name": "volume", "type": "digits", "box": (480, 1680, 420, 100), "max": 99}),
    (
        "Treatment",
        {
            "name": "treatment",
            "type": "choose_many",
            "page": 2,
            **_describe_options(480, 400, TREATMENTS),
        },
    ),
    (
        "Moisture, %",
        {
            "name": "moisture",
            **_COUNT,
            "page": 2,
            **_describe_comb(480, 540, 2),
            "min": 5,
            "max": 60,
        },
    ),
    ("Storage bay", {"name": "bay", "type": "bubbles", "page": 2, **_BAYS}),
    ("Damaged", {"name": "damaged", "type": "checkbox", "page": 2, "box": (480, 1440, 44, 44)}),
    ("Signature", {"name": "signature", "type": "image", "page": 2, "box": (480, 1580, 700, 200)}),
]


@cache
def create_delivery_note() -> Template:
    """Return the template. It is cached, so callers must not modify its pages."""
    pages = [np.full(PAGE_PX[::-1], 255, np.uint8) for _ in TITLES]
    for index, (page, title, lines) in enumerate(zip(pages, TITLES, SMALL_PRINT, strict=True), 1):
        _draw_text(page, title, (120, 200), 2.2, 4)
        _draw_text(page, f"Form TD-2, page {index} of {len(pages)}", (120, 270))
        cv2.line(page, (120, 350), (1534, 350), 0, 4)
        cv2.line(page, (120, 1900), (1534, 1900), 0, 2)
        for row, line in enumerate(lines):
            _draw_text(page, line, (120, 1980 + 60 * row), 0.9)
    fields = [FormField(**table) for _, table in _FIELDS]
    for (caption, _), field in zip(_FIELDS, fields, strict=True):
        if caption:
            _print_field(pages[field.page - 1], caption, field)
    return Template("delivery-note", pages, fields, SUMS)


def generate_answers(rng: np.random.Generator) -> dict[str, str]:
    """Return a random ground-truth value for each field, by name."""
    counts = [int(rng.integers(20, maximum)) for maximum in (400, 300)] + [int(rng.integers(0, 25))]
    return {
        "ticket": f"TD-{rng.integers(10**6):06d}",
        "date": f"{rng.integers(1, 29):02d}{rng.integers(1, 13):02d}{rng.integers(24, 30)}",
        "supplier": str(rng.choice(SUPPLIERS)),
        "truck": "".join(rng.choice(list("AEFHKMNPRTW"), 2)) + f"{rng.integers(10**4):04d}",
        "species": str(rng.choice(SPECIES)),
        **dict(zip(("grade_a", "grade_b", "rejects"), map(str, counts), strict=True)),
        "total": str(sum(counts)),
        "volume": f"{rng.uniform(5, 45):.2f}",
        "treatment": ",".join(name for name in TREATMENTS if rng.random() < 0.4),
        "moisture": str(rng.integers(10, 35)),
        "bay": f"{rng.integers(1000):03d}",
        "damaged": "yes" * (rng.random() < 0.3),
        "signature": "present" * (rng.random() < 0.9),
    }


def _draw_text(
    page: np.ndarray, text: str, position: tuple[int, int], size: float = 1, weight: int = 2
) -> None:
    cv2.putText(page, text, position, cv2.FONT_HERSHEY_SIMPLEX, size, 0, weight, cv2.LINE_AA)


def _print_field(page: np.ndarray, caption: str, field: FormField) -> None:
    cells = field.cells.round().astype(int).tolist()
    _draw_text(page, caption, (120, min(cells[0][1] + 50, cells[0][3] - 8)))
    for index, (left, top, right, bottom) in enumerate(cells):
        if field.type == "bubbles":
            cv2.circle(page, ((left + right) // 2, (top + bottom) // 2), 19, 0, 2, cv2.LINE_AA)
            _draw_text(page, str(index // field.columns), (left + 14, bottom - 13), 0.6, 1)
        else:
            cv2.rectangle(page, (left, top), (right, bottom), 0, 2)
        if field.labels:
            _draw_text(page, field.labels[index], (right + 14, bottom - 12), 0.9)
