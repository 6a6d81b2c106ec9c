"""A detected field before it is named, and its conversion to the template's schema."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradeline_stages.forms.generation.box_shape import Shape, compute_median_size
from gradeline_stages.forms.template.fields import FormField

_MIN_GRID_TOLERANCE_PX = 2.5
_GRID_TOLERANCE_FRACTION = 0.06  # of a cell's shorter side


@dataclass(eq=False)
class DraftField:
    """`cells` are in row-major order, in `columns` columns; None means a single row."""

    type: str
    cells: list[Shape]
    columns: int | None = None
    labels: list[str] = field(default_factory=list)
    caption: str = ""
    name: str = ""  # if set, it is used as it is, and `caption` is not
    keys: dict[str, Any] = field(default_factory=dict)  # further keys of its TOML table

    @property
    def box(self) -> Shape:
        return Shape.enclose(self.cells)

    def to_form_field(self, name: str, page_number: int) -> FormField:
        """Return the template's field `name`, on page `page_number` (from 1)."""
        table = {"name": name, "type": self.type, "page": page_number, "labels": self.labels}
        return FormField.model_validate(table | self._describe_geometry() | self.keys)

    def _describe_geometry(self) -> dict[str, Any]:
        """Return the geometry keys: `box` for a regular grid, and otherwise `boxes`."""
        cells = self.cells
        columns = self.columns or len(cells)
        rows = len(cells) // columns
        size = np.array(compute_median_size(cells))
        grid = np.reshape([(cell.center_x, cell.center_y) for cell in cells], (rows, columns, 2))
        first_center = np.array([grid[:, 0, 0].mean(), grid[0, :, 1].mean()])
        last_center = np.array([grid[:, -1, 0].mean(), grid[-1, :, 1].mean()])
        regular_grid = np.meshgrid(
            np.linspace(first_center[0], last_center[0], columns),
            np.linspace(first_center[1], last_center[1], rows),
        )
        tolerance_px = max(_MIN_GRID_TOLERANCE_PX, _GRID_TOLERANCE_FRACTION * size.min())
        error_px = np.abs(np.stack(regular_grid, axis=-1) - grid).max()
        if error_px > tolerance_px or (last_center < first_center).any():
            boxes = [_round_all([cell.left, cell.top, cell.width, cell.height]) for cell in cells]
            return {"boxes": boxes, "columns": columns if rows > 1 < columns else 1}
        table = {
            "box": _round_all([*(first_center - size / 2), *(last_center - first_center + size)]),
            "rows": rows,
            "columns": columns,
        }
        return table | {"cell": _round_all(size)} if len(cells) > 1 else table


def _round_all(numbers: Any) -> list[int]:
    return [round(float(number)) for number in numbers]
