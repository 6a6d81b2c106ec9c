"""A SOM of unlabelled regions: map.json lists the regions of each cell, labels.csv its class."""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import msgspec

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Point
from gradeline_stages.core.schema import normalize_name
from gradeline_stages.datasets.annotations import (
    DEFECT_FREE_NAMES,
    Annotation,
    ErrorCollector,
    LabeledImage,
    validate_image_size,
    validate_label,
)
from gradeline_stages.datasets.tables import read_table

MAP_FILE = "map.json"
LABELS_FILE = "labels.csv"
MAP_IMAGE_FILE = "map.png"
CELLS_DIRECTORY = "cells"


class MappedImage(msgspec.Struct):
    path: str  # relative to the map's directory, percent-encoded
    size: tuple[int, int]  # width, height


class MappedRegion(msgspec.Struct):
    image: int  # index into `RegionMap.images`
    box: tuple[float, float, float, float]  # left, top, right, bottom, in image pixels


class Cell(msgspec.Struct):
    name: str  # in spreadsheet notation: B3 is the second column of the third row
    row: int
    column: int
    suggestion: str  # the model's most frequent class for its regions
    regions: list[MappedRegion]  # the most typical first


class RegionMap(msgspec.Struct, kw_only=True):
    """The content of map.json."""

    format_version: Literal[1] = 1
    rows: int
    columns: int
    mm_per_px: Point
    images: list[MappedImage]
    cells: list[Cell]  # only those that have regions

    @classmethod
    def load(cls, directory: Path) -> RegionMap:
        """Read the map in `directory`."""
        file = directory / MAP_FILE
        try:
            return msgspec.json.decode(file.read_text("utf-8-sig"), type=cls)
        except OSError as error:
            raise UsageError(f"{file}: {error.strerror}") from error
        except ValueError as error:
            raise UsageError(f"{file}: not a map that this Gradeline reads: {error}") from error

    def save(self, directory: Path) -> None:
        """Write the map to `directory`, with a labels.csv that has no labels."""
        (directory / MAP_FILE).write_bytes(msgspec.json.encode(self))
        _write_label_table(directory, self, {})


def is_map(directory: Path) -> bool:
    """Return whether `directory` holds a map and its label table."""
    return (directory / MAP_FILE).is_file() and (directory / LABELS_FILE).is_file()


def get_cell_image_path(directory: Path, name: str, whole: bool = False) -> Path:
    """Return the path of the mosaic of cell `name`: its typical regions or, with `whole`, all."""
    return directory / CELLS_DIRECTORY / f"{name}{'-all' if whole else ''}.jpg"


def read_labels(directory: Path) -> dict[str, str]:
    """Return the label of each labelled cell of the map in `directory`, by cell name."""
    table = read_table(directory / LABELS_FILE, ("cell", "label"))
    cell_names = {cell.name for cell in RegionMap.load(directory).cells}
    labels: dict[str, str] = {}
    for line, cell, text in zip(
        table.lines, table.get_column("cell"), table.get_column("label"), strict=True
    ):
        if label := normalize_name(text.removeprefix("'")):
            if cell.upper() not in cell_names:
                raise UsageError(
                    f"{table.path}, line {line}: the map has no regions in a cell '{cell}'"
                )
            if labels.setdefault(cell.upper(), label) != label:
                raise UsageError(f"{table.path}, line {line}: {cell} has another label above")
    return labels


def write_labels(directory: Path, changes: dict[str, str]) -> None:
    """Apply `changes`, labels by cell name, to the map in `directory`. "" clears a label."""
    region_map = RegionMap.load(directory)
    if unknown_cells := set(changes) - {cell.name for cell in region_map.cells}:
        raise UsageError(f"the map has no cell '{min(unknown_cells)}'")
    _write_label_table(directory, region_map, read_labels(directory) | changes)


def _write_label_table(directory: Path, region_map: RegionMap, labels: dict[str, str]) -> None:
    temporary_file = directory / f".{LABELS_FILE}.partial"
    with temporary_file.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(("cell", "regions", "suggestion", "label"))
        for cell in region_map.cells:
            texts = (cell.suggestion, normalize_name(labels.get(cell.name, "")))
            # Escape what a spreadsheet would evaluate as a formula (CSV injection).
            escaped = (f"'{text}" if text.startswith(("=", "+", "@")) else text for text in texts)
            writer.writerow((cell.name, len(cell.regions), *escaped))
    temporary_file.replace(directory / LABELS_FILE)


def read_map(directory: Path, errors: ErrorCollector) -> list[LabeledImage]:
    """Read the map in `directory` as a data set.

    Each region gets its cell's label. The regions of unlabelled cells become ignore regions.
    """
    region_map = RegionMap.load(directory)
    cell_labels = read_labels(directory)
    if not set(cell_labels.values()) - DEFECT_FREE_NAMES:
        raise UsageError(f"{directory / LABELS_FILE}: no cell has a defect's class in `label` yet")
    labels = defaultdict(list)
    ignored = defaultdict(list)
    for cell in region_map.cells:
        for region in cell.regions:
            label = Annotation(cell_labels.get(cell.name, ""), region.box)
            if not label.name:
                ignored[region.image].append(label)
            elif label.name not in DEFECT_FREE_NAMES:
                with errors.capture(f"{directory / MAP_FILE}: cell {cell.name}"):
                    labels[region.image].append(validate_label(label, None))
    images = []
    for index, image in enumerate(region_map.images):
        path = (directory / unquote(image.path, errors="surrogateescape")).resolve()
        with errors.capture(directory / MAP_FILE):
            if not path.is_file():
                raise ValueError(f"the image {path} no longer exists")
            validate_image_size(path, image.size)
        images.append(LabeledImage.from_labels(path, labels[index], ignored=ignored[index]))
    return images
