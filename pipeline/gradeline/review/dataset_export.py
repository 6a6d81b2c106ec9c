"""Corrected pieces as a data set: COCO boxes for wood, and crops with their values for forms."""

import csv
import io
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from gradeline.jobs.corrections import (
    apply_corrections,
    get_effective_class,
    get_region_subject,
)
from gradeline.review.images import ImageSource
from gradeline.review.rule_lookup import RuleLookup
from gradeline.review.stored_results import get_original_result, get_result
from gradeline.store.connection import StoreConnection
from gradeline.store.corrections import list_corrected_pieces
from gradeline_stages.core.corrections import get_active_corrections
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.escaping import escape_csv_formula
from gradeline_stages.core.image_metadata import read_metadata
from gradeline_stages.core.result import OUTLINE_CLASSES, SOUND, Point, Result
from gradeline_stages.imaging.canvas import resample

DatasetFile = tuple[str, bytes]


@dataclass
class _CocoDataset:
    images: list[dict[str, Any]] = field(default_factory=list)
    annotations: list[dict[str, Any]] = field(default_factory=list)
    classes: dict[str, int] = field(default_factory=dict)


def iter_dataset_files(
    connection: StoreConnection, images: ImageSource, lookup: RuleLookup
) -> Iterator[DatasetFile]:
    """Yield the relative path and content of each file of the data set of corrected pieces.

    `images` provides their images, and `lookup` their rules.
    Raises `UsageError` if there is no file to yield.
    """
    pieces = list_verified_pieces(connection, lookup)
    forms = {row_id: result for row_id, result in pieces.items() if result.is_form}
    wood_pieces = {row_id: result for row_id, result in pieces.items() if not result.is_form}
    is_empty = True
    for files in (
        iter_wood_files(
            connection, images, wood_pieces, choose_dataset_scale(wood_pieces.values())
        ),
        _iter_form_files(connection, images, forms),
    ):
        for file in files:
            is_empty = False
            yield file
    if is_empty:
        raise UsageError(
            "the images of the corrected pieces are gone, or show overlays"
            if pieces
            else "no region or field has been corrected yet"
        )


def get_corrected_results(connection: StoreConnection) -> dict[int, Result]:
    """Return the results that have corrections, by ascending row id."""
    results = {
        row_id: get_result(connection, row_id) for row_id in list_corrected_pieces(connection)
    }
    return {row_id: result for row_id, result in results.items() if result.corrections}


def list_verified_pieces(connection: StoreConnection, lookup: RuleLookup) -> dict[int, Result]:
    """Return, by row id, the corrected results whose labels can be trained on."""
    return {
        row_id: result
        for row_id, result in get_corrected_results(connection).items()
        if _has_verified_labels(result, get_original_result(connection, row_id), lookup)
    }


def _has_verified_labels(result: Result, original: Result, lookup: RuleLookup) -> bool:
    """Return whether an operator has verified the labels of `result`.

    A manual grade that differs from the one that its regions give excludes the piece: it implies
    a wrong region without identifying it.
    """
    corrections = result.corrections or []
    manual_grades = get_active_corrections(corrections, "grade").values()
    if result.is_form:
        return bool(get_active_corrections(corrections, "field"))
    region_corrections = [correction for correction in corrections if correction.kind == "region"]
    for manual_grade in manual_grades:
        rules = lookup.get_rules(manual_grade.subject)
        if apply_corrections(original, region_corrections, rules).grade != manual_grade.now:
            return False
    return bool(manual_grades or get_active_corrections(corrections, "region"))


def choose_dataset_scale(pieces: Iterable[Result]) -> Point:
    """Return the most common `mm_per_px` of the faces of `pieces`, because training needs one."""
    scale_counts = Counter(f.mm_per_px for r in pieces for f in r.faces or [r] if f.mm_per_px)
    return max(scale_counts, key=scale_counts.__getitem__, default=(1.0, 1.0))


def iter_wood_files(
    connection: StoreConnection,
    images: ImageSource,
    pieces: dict[int, Result],
    mm_per_px: Point,
    classes: Collection[str] | None = None,
) -> Iterator[DatasetFile]:
    """Yield `pieces`, by row id, as a COCO data set that is resampled to `mm_per_px`.

    It has the boxes of `classes` or, with None, of every class that a model can learn.
    """
    coco = _CocoDataset()
    for row_id, result in pieces.items():
        for part_number, face in enumerate(result.faces or [result], 1):
            jpeg = images.get_jpeg(connection, row_id, face.face)
            if jpeg and (size_px := read_metadata(jpeg).size_px) and face.mm_per_px:
                scale_factor = np.divide(face.mm_per_px, mm_per_px)
                width, height = np.maximum((scale_factor * size_px).round(), 1).astype(int).tolist()
                # Eight digits at the start would be dropped as Label Studio's upload prefix.
                name = f"piece-{row_id:08d}-{part_number}.jpg"
                image = {"file_name": name, "width": width, "height": height}
                coco.images.append({"id": len(coco.images) + 1, "piece": result.piece_id} | image)
                _add_annotations(coco, result, face, scale_factor, classes)
                yield f"images/{name}", _resize_jpeg(jpeg, (width, height))
    if coco.images:
        categories = [{"id": index, "name": name} for name, index in coco.classes.items()]
        labels = {"images": coco.images, "annotations": coco.annotations, "categories": categories}
        yield (
            "coco.json",
            json.dumps({"info": {"mm_per_px": mm_per_px}} | labels, indent=1).encode(),
        )
        yield "README.txt", _format_readme(len(coco.images), mm_per_px).encode()


def _add_annotations(
    coco: _CocoDataset,
    result: Result,
    face: Result,
    scale_factor: np.ndarray,
    classes: Collection[str] | None,
) -> None:
    region_corrections = get_active_corrections(result.corrections or [], "region")
    for region in face.regions:
        label = get_effective_class(region, face)
        # Holes and edge defects are measured from the belt; no model learns them.
        if label in classes if classes else label not in (SOUND, *OUTLINE_CLASSES):
            x, y, width, height = (np.tile(scale_factor, 2) * region.bbox_px).round(1).tolist()
            correction = region_corrections.get(get_region_subject(face, region))
            coco.annotations.append(
                {
                    "id": len(coco.annotations) + 1,
                    "image_id": len(coco.images),
                    "category_id": coco.classes.setdefault(label, len(coco.classes) + 1),
                    "bbox": [x, y, max(width, 1), max(height, 1)],
                    "area": round(width * height, 1),
                    "iscrowd": 0,
                    "corrected_by": correction and correction.by,
                }
            )


def _resize_jpeg(jpeg: bytes, size: tuple[int, int]) -> bytes:
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_ANYCOLOR)
    if image.shape[1::-1] == size:
        return jpeg
    return cv2.imencode(".jpg", resample(image, size))[1].tobytes()


def _format_readme(image_count: int, mm_per_px: Point) -> str:
    scale = f"{mm_per_px[0]},{mm_per_px[1]}"
    return (
        f"{image_count} images of pieces that were corrected in the console.\n"
        "A box whose corrected_by is null is model-labelled. In this directory:\n\n"
        f"    gradeline train . --from softwood --mm-per-px {scale} --out ../model\n"
    )


def _iter_form_files(
    connection: StoreConnection, images: ImageSource, forms: dict[int, Result]
) -> Iterator[DatasetFile]:
    rows = []
    for row_id, form in forms.items():
        corrections = get_active_corrections(form.corrections or [], "field")
        for part_number, correction in enumerate(corrections.values(), 1):
            if jpeg := images.get_jpeg(connection, row_id, correction.subject):
                name = f"crops/{row_id:08d}-{part_number}.jpg"
                rows.append(
                    (
                        name,
                        form.source,
                        form.template,
                        correction.subject,
                        correction.now,
                        correction.by,
                    )
                )
                yield name, jpeg
    if rows:
        header = ("file", "source", "template", "field", "value", "corrected_by")
        csv.writer(text := io.StringIO()).writerows(
            map(escape_csv_formula, row) for row in [header, *rows]
        )
        yield "fields.csv", text.getvalue().encode()
