"""Classify whole images."""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, TextIO

import msgspec
import numpy as np

from gradeline.outputs.formats.writers import MAX_ID_WIDTH, escape_control_characters
from gradeline.sources.files import ImageFile
from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.core.escaping import escape_csv_formula
from gradeline_stages.imaging.canvas import resample
from gradeline_stages.imaging.io.decode import read_image
from gradeline_stages.models.base import read_model_kind
from gradeline_stages.models.whole_image import WHOLE_IMAGE, WholeImageModel

BATCH_SIZE = 32
MIN_LISTED_PROBABILITY = 0.005
CSV_COLUMNS = ("source", "piece_id", "status", "class", "confidence", "reasons", "model")


class ImageClassification(msgspec.Struct, kw_only=True):
    """One JSON line of `gradeline classify`."""

    format_version: int = 1
    source: str
    piece_id: str
    status: Literal["ok", "review", "failed"] = "failed"
    label: str | None = msgspec.field(default=None, name="class")
    confidence: float | None = None
    probabilities: dict[str, float] = {}  # from MIN_LISTED_PROBABILITY
    novelty: float | None = None
    reasons: list[str] = []
    model: str


def load_whole_image_model(model_directory: Path) -> WholeImageModel:
    """Load the model in `model_directory`. Raises UsageError if it is of another type."""
    if read_model_kind(model_directory) != WHOLE_IMAGE:
        raise UsageError(
            f"model: {model_directory} was not trained from class directories; "
            "`gradeline grade` applies it"
        )
    return WholeImageModel.from_files(
        WholeImageModel.read_files(model_directory), str(model_directory)
    )


def classify_images(
    model: WholeImageModel, files: list[ImageFile]
) -> Iterator[ImageClassification]:
    """Yield the classification of each of `files` by `model`; an unreadable one is `failed`."""
    for start in range(0, len(files), BATCH_SIZE):
        rows = []
        images = []
        for file in files[start : start + BATCH_SIZE]:
            rows.append(
                ImageClassification(source=file.source, piece_id=file.piece_id, model=model.version)
            )
            try:
                image = read_image(Path(file.path), file.page)
                images.append(resample(image, model.manifest.size_px))
            except BadInputError as error:
                rows[-1].reasons = [str(error)]
        if images:
            readable_rows = [row for row in rows if not row.reasons]
            for row, probabilities, novelty in zip(
                readable_rows, *model.predict(images), strict=True
            ):
                _set_verdict(row, probabilities, float(novelty), model)
        yield from rows


def create_classification_writer(
    output_format: str, stream: TextIO, files: list[ImageFile], classes: list[str]
) -> Callable[[ImageClassification], object]:
    """Write the header of `output_format` to `stream`, and return a function that writes a row.

    `output_format` is jsonl, csv or table. `files` and `classes` set the table's column widths.
    """
    if output_format == "jsonl":
        return lambda row: stream.buffer.write(msgspec.json.encode(row) + b"\n")
    if output_format == "csv":
        writer = csv.writer(stream)
        writer.writerow(CSV_COLUMNS)
        return lambda row: writer.writerow(map(escape_csv_formula, _to_csv_cells(row)))
    id_width = min(max(map(len, ["image", *(file.piece_id for file in files)])), MAX_ID_WIDTH)
    class_width = max(map(len, ["image", *classes]))
    row_format = f"{{:<{id_width}}}  {{:<6}}  {{:<{class_width}}}  {{:>10}}  {{}}"
    print(row_format.format("image", "status", "class", "confidence", "why"), file=stream)

    def write_table_row(row: ImageClassification) -> None:
        confidence = "-" if row.confidence is None else f"{row.confidence:.0%}"
        reasons = "; ".join(row.reasons)
        text = row_format.format(row.piece_id, row.status, row.label or "-", confidence, reasons)
        print(escape_control_characters(text.rstrip()), file=stream)

    return write_table_row


def _to_csv_cells(row: ImageClassification) -> tuple[object, ...]:
    reasons = "; ".join(row.reasons)
    return row.source, row.piece_id, row.status, row.label, row.confidence, reasons, row.model


def _set_verdict(
    row: ImageClassification, probabilities: np.ndarray, novelty: float, model: WholeImageModel
) -> None:
    ranked = [
        (model.manifest.classes[index], round(float(probabilities[index]), 4))
        for index in np.argsort(-probabilities)
    ]
    row.label, row.confidence = ranked[0]
    second_class, second_probability = ranked[1]
    row.probabilities = {
        name: probability for name, probability in ranked if probability >= MIN_LISTED_PROBABILITY
    }
    row.novelty = round(novelty, 2)
    if ranked[0][1] < model.manifest.least_confidence:
        row.reasons.append(f"review: it may be {second_class} ({second_probability:.0%})")
    if novelty > 1:
        row.reasons.append(
            f"review: it is unlike the training images (novelty {novelty:.2f}, limit 1)"
        )
    row.status = "review" if row.reasons else "ok"
