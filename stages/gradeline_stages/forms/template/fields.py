"""Schema of a template's field: its type, and its position on the page's reference image."""

from string import ascii_uppercase
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from gradeline_stages.characters.hypotheses import MARKS
from gradeline_stages.forms.validation.schema import FieldRules

CHARACTER_TYPES = ("digits", "capitals", "mixed")  # one line, in a fixed alphabet
TEXT_TYPES = (*CHARACTER_TYPES, "text")
MARK_TYPES = ("checkbox", "choose_one", "choose_many", "bubbles")
MAX_CELLS = 2000
UNCERTAIN_SUFFIX = "(?)"  # of a drafted label that may be misread; its answers go to review

_MIN_CELL_SIDE_PX = 2.5  # 3 after rounding

FieldType = Literal[
    "digits", "capitals", "mixed", "text",
    "checkbox", "choose_one", "choose_many", "bubbles",
    "barcode", "image",
]  # fmt: skip
BarcodeVariant = Literal["code39_extended", "code32", "telepen_numeric", "upca"]
Length = Annotated[float, Field(ge=3)]
Box = tuple[float, float, Length, Length]  # x, y, width and height in pixels
Count = Annotated[int, Field(ge=1, le=MAX_CELLS)]


class FormField(FieldRules):
    """Its cells are `box` divided evenly into `rows` and `columns`, or else `boxes`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str = Field(min_length=1, max_length=100)
    type: FieldType
    page: int = Field(default=1, ge=1)
    box: Box | None = None
    boxes: list[Box] = Field(default=[], max_length=MAX_CELLS)  # row by row
    rows: Count = 1
    columns: Count = 1
    # Width and height of a cell, if there are gaps between cells.
    cell: tuple[Length, Length] | None = None
    labels: list[Annotated[str, Field(min_length=1)]] = []
    # The axis of a bubble grid along which each line is one answer.
    answers: Literal["columns", "rows"] = "columns"
    marks: str | None = None  # allowed punctuation; None allows all of `MARKS`
    length: Count | None = None  # expected number of characters in an open box
    variant: BarcodeVariant | None = None  # of a barcode; None is the plain symbology

    @property
    def cells(self) -> np.ndarray:
        """(N, 4) left, top, right and bottom of each cell in pixels, in row-major order."""
        if self.box is None:
            boxes = np.array(self.boxes)
            return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        x, y, width, height = self.box
        size = self.cell or (width / self.columns, height / self.rows)
        lefts = np.linspace(x, x + width - size[0], self.columns)
        tops = np.linspace(y, y + height - size[1], self.rows)
        corners = np.stack(np.meshgrid(lefts, tops), axis=-1).reshape(-1, 2)
        return np.hstack([corners, corners + size])

    @property
    def bounds(self) -> Box:
        """The bounding box of all cells: x, y, width and height in pixels."""
        cells = self.cells
        left, top = cells[:, :2].min(axis=0).tolist()
        right, bottom = cells[:, 2:].max(axis=0).tolist()
        return left, top, right - left, bottom - top

    @property
    def questions(self) -> np.ndarray:
        """(questions, options) indices into `cells`: the options of each question."""
        cells = np.arange(len(self.boxes) or self.rows * self.columns)
        if self.type != "bubbles":
            return cells[None]
        grid = cells.reshape(-1, self.columns)
        return grid.T if self.answers == "columns" else grid

    @property
    def option_labels(self) -> list[str]:
        """The label of each option of a question: `labels`, or the default for the type."""
        option_count = self.questions.shape[1]
        if self.labels or self.type == "checkbox":
            return self.labels or ["yes"]
        if self.type == "bubbles" and option_count <= len(ascii_uppercase):
            return list("0123456789" if option_count == 10 else ascii_uppercase[:option_count])
        return [str(index + 1) for index in range(option_count)]

    def with_bounds(self, bounds: Box) -> Self:
        """Return a copy that is translated and scaled to `bounds` (x, y, width, height)."""
        old_bounds = np.array(self.bounds)
        new_bounds = np.array(bounds)
        scale = new_bounds[2:] / old_bounds[2:]

        def transform_box(box: Box) -> list[float]:
            corner = new_bounds[:2] + (box[:2] - old_bounds[:2]) * scale
            return np.round([*corner, *(box[2:] * scale)], 1).tolist()

        table = self.model_dump(exclude_defaults=True)
        table |= (
            {"box": transform_box(self.box)}
            if self.box
            else {"boxes": [*map(transform_box, self.boxes)]}
        )
        if self.cell:
            table["cell"] = np.round(self.cell * scale, 1).tolist()
        return self.model_validate(table)

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if error_message := self._find_layout_error() or self._find_content_error():
            raise ValueError(f"'{self.name}': {error_message}")
        return self

    def _find_layout_error(self) -> str | None:
        cell_count = len(self.boxes) or self.rows * self.columns
        if (self.box is None) == (not self.boxes):
            return "give either box = [x, y, width, height] or a list of such boxes"
        if cell_count > MAX_CELLS:
            return f"{cell_count:,} cells, and the limit is {MAX_CELLS:,}"
        if cell_count % self.columns or self.rows not in (1, cell_count // self.columns):
            return f"{cell_count} boxes do not make {self.rows} rows of {self.columns} columns"
        if cell_count > 1 and self.type in ("checkbox", "barcode", "image"):
            return f"a field of type {self.type} has one box, not {cell_count}"
        if (
            self.type in CHARACTER_TYPES
            and np.ptp(self.cells[:, 1]) > self.cells[0, 3] - self.cells[0, 1]
        ):
            return f"{self.type} is read on one line: make a field of each row, or use type text"
        if self.box and self.cell and (self.cell[0] > self.box[2] or self.cell[1] > self.box[3]):
            return f"cell {list(self.cell)} is larger than box {list(self.box)}"
        if (self.cells[:, 2:] - self.cells[:, :2]).min() < _MIN_CELL_SIDE_PX:
            return "its cells are under 3 pixels wide or high"
        return None

    def _find_content_error(self) -> str | None:
        option_count = self.questions.shape[1]
        if self.labels and self.type not in MARK_TYPES:
            return f"a field of type {self.type} has no labels"
        if self.labels and len(self.labels) != option_count:
            return f"{len(self.labels)} labels for {option_count} options"
        if len(set(self.labels)) < len(self.labels) or any("," in label for label in self.labels):
            return f"labels must differ and contain no comma, but are {self.labels}"
        if (self.marks is not None or self.length) and self.type not in TEXT_TYPES:
            return f"marks and length are for text, not for a field of type {self.type}"
        if self.marks is not None and self.type == "text":
            return f"a field of type text may contain any mark, but marks is {self.marks!r}"
        if self.variant and self.type != "barcode":
            return f"variant '{self.variant}' is for a barcode, not for a field of type {self.type}"
        if not set(self.marks or "") <= set(MARKS):
            return f"marks must be among {MARKS}, but is {self.marks!r}"
        return None
