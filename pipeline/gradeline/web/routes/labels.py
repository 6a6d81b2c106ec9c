"""The map that `gradeline map` made, labelled a cell at a time."""

from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Response
from pydantic import BaseModel, Field

from gradeline.review.errors import ConflictError
from gradeline.web.context import AppContextDep
from gradeline_stages.datasets.formats.region_map import (
    RegionMap,
    get_cell_image_path,
    read_labels,
    write_labels,
)

router = APIRouter(prefix="/map", tags=["label"])


class Label(BaseModel):
    label: str = Field(max_length=60, description="A class, `sound`, or nothing to clear it.")


class LabelChange(Label):
    replaces: str | None = Field(default=None, description="Refused unless the cell has this.")


class MapCell(BaseModel):
    name: str
    label: str
    row: int
    column: int
    regions: int
    suggestion: str


class Map(BaseModel):
    rows: int
    columns: int
    cells: list[MapCell] = Field(description="Those that hold regions.")


def _get_map_directory(context: AppContextDep) -> Path:
    if not context.options.settings.map:
        raise HTTPException(HTTPStatus.NOT_FOUND, "this console has no map")
    return Path(context.options.settings.map)


MapDirectoryDep = Annotated[Path, Depends(_get_map_directory)]


@router.get("", name="region_map")
def get_region_map(directory: MapDirectoryDep) -> Map:
    region_map = RegionMap.load(directory)
    labels = read_labels(directory)
    cells = [
        MapCell(
            name=cell.name,
            row=cell.row,
            column=cell.column,
            regions=len(cell.regions),
            suggestion=cell.suggestion,
            label=labels.get(cell.name, ""),
        )
        for cell in region_map.cells
    ]
    return Map(rows=region_map.rows, columns=region_map.columns, cells=cells)


@router.get("/cells/{name}/picture", response_class=Response, name="picture")
def get_cell_image(directory: MapDirectoryDep, name: str, whole: bool = False) -> Response:
    """A JPEG of the cell's most typical regions or, with `whole`, of their whole range."""
    image_paths = {path.name: path for path in get_cell_image_path(directory, "").parent.iterdir()}
    filename = get_cell_image_path(directory, name, whole).name  # a lookup key, never opened
    if filename not in image_paths:
        raise HTTPException(HTTPStatus.NOT_FOUND, "the map has no such cell")
    return Response(image_paths[filename].read_bytes(), media_type="image/jpeg")


@router.put("/cells/{name}", name="label")
def set_cell_label(
    context: AppContextDep, directory: MapDirectoryDep, name: str, body: LabelChange
) -> Label:
    """Written to the map's labels.csv, which `gradeline train` reads."""
    with context.edit_lock:
        if body.replaces not in (None, label := read_labels(directory).get(name, "")):
            raise ConflictError(
                f"another editor has set cell {name} to '{label}'. Label it again to replace that"
            )
        write_labels(directory, {name: body.label})
        return Label.model_construct(label=read_labels(directory).get(name, ""))
