"""Results as lines of JSON, CSV or a table."""

import csv
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import msgspec

from gradeline.outputs.formats.documents import (
    FormColumns,
    create_document_table,
    format_corrections,
)
from gradeline_stages.core.escaping import escape_csv_formula
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.result import Result

LOT_COLUMNS = ("lot", "order", "supplier", "thickness_mm")
PIECE_COLUMNS = (
    *("source", "piece_id", "status", "grade", "width_mm", "length_mm", "defects", "reasons"),
    *("value", "trimmed_grade", "trim_from_mm", "trim_to_mm", "trimmed_value"),
    *("not_assessed", "model", "rules", "sorter_grade", "graded_at", "corrections"),
    "trim_status",
    *LOT_COLUMNS,
)
DEFECT_COLUMNS = (
    *("source", "piece_id", "face", "class", "confidence"),
    *("x_mm", "y_mm", "across_mm", "along_mm", "area_mm2", "x_px", "y_px", "width_px", "height_px"),
    *LOT_COLUMNS,
)
STORED_ID_WIDTH = 24  # of the id column, for ids that the daemon assigns
MAX_ID_WIDTH = 40

RowWriter = Callable[[Result], object]


def encode_json_line(result: Result) -> bytes:
    """Return `result` as one line of JSON, with its newline."""
    return result.to_json() + b"\n"


def get_lot_cells(result: Result) -> tuple[Any, ...]:
    """Return the cells of `LOT_COLUMNS` for `result`."""
    return msgspec.structs.astuple(result.lot or Lot())


def iter_piece_rows(result: Result) -> Iterator[tuple[Any, ...]]:
    """Yield the one row of `PIECE_COLUMNS` for `result`."""
    trim = msgspec.structs.astuple(result.trim)[:4] if result.trim else (None,) * 4
    yield (
        *(result.source, result.piece_id, result.status, result.grade),
        *(result.width_mm, result.length_mm, len(result.defects), "; ".join(result.reasons)),
        *(result.value, *trim, " ".join(result.not_assessed), result.model, result.rules),
        *(result.sorter_grade, result.graded_at, format_corrections(result)),
        result.trim and result.trim.status,
        *get_lot_cells(result),
    )


def iter_defect_rows(result: Result) -> Iterator[tuple[Any, ...]]:
    """Yield a row of `DEFECT_COLUMNS` for each defect of `result`."""
    sources = {face.face: face.source for face in result.faces}
    for defect in result.defects:
        yield (
            *(
                sources.get(defect.face, result.source),
                result.piece_id,
                defect.face,
                defect.label,
                defect.confidence,
            ),
            *(
                defect.x_mm,
                defect.y_mm,
                defect.across_mm,
                defect.along_mm,
                defect.area_mm2,
                *defect.bbox_px,
            ),
            *get_lot_cells(result),
        )


def create_csv_writer(
    file: TextIO, columns: tuple[str, ...], iter_rows: Callable[[Result], Iterator[tuple[Any, ...]]]
) -> RowWriter:
    """Write the header `columns` to `file`, and return a writer of `iter_rows(result)`."""
    table = csv.writer(file)
    table.writerow(map(escape_csv_formula, columns))
    return lambda result: table.writerows(map(escape_csv_formula, row) for row in iter_rows(result))


def escape_control_characters(text: str) -> str:
    """Return `text` with backslash escapes for the characters that could control a terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def _create_piece_table_writer(file: TextIO, id_width: int) -> RowWriter:
    """Write a table header for wood to `file`, and return the writer of its rows.

    Rows are streamed, so the column widths are fixed; `id_width` is that of the piece id.
    """
    row = f"{{:<{max(id_width, 5)}}}  {{:<6}}  {{:<6}}  {{:>15}}  {{:>7}}  {{}}"
    print(row.format("piece", "status", "grade", "size, mm", "defects", "why"), file=file)

    def write(result: Result) -> None:
        size = f"{result.width_mm:.0f} x {result.length_mm:.0f}" if result.width_mm else "-"
        cells = (result.piece_id, result.status, result.grade or "-", size, len(result.defects))
        print(
            escape_control_characters(row.format(*cells, get_main_reason(result)).rstrip()),
            file=file,
        )

    return write


def _create_document_table_writer(file: TextIO, id_width: int) -> RowWriter:
    """Write a table header for forms to `file`, and return the writer of its rows.

    A value in review is in brackets, and each reason follows on its own line. `id_width` is the
    width of the id column.
    """
    row = f"{{:<{max(id_width, 8)}}}  {{:<6}}  {{}}"
    print(row.format("document", "status", "fields; [a guess] is in review"), file=file)

    def write(result: Result) -> None:
        fields = result.fields or {}
        notes = list(result.reasons)
        notes += [
            f"{name}: the rules suggest {field.suggestion}"
            for name, field in fields.items()
            if field.suggestion
        ]
        values = "  ".join(
            f"{name}={field.value}" if field.status == "ok" else f"{name}=[{field.value}]"
            for name, field in fields.items()
        )
        if result.questions:
            scores = dict.fromkeys(result.score_range or [result.score])
            text = " to ".join(f"{score:g}" for score in scores)
            text = f"[{text}]" if result.score is None else text
            values = f"score {text} of {result.max_score:g}  {values}"
        first_line, *other_lines = [values, *notes] if values or not notes else notes
        print(
            escape_control_characters(
                row.format(result.piece_id, result.status, first_line).rstrip()
            ),
            file=file,
        )
        for line in other_lines:
            print(escape_control_characters(row.format("", "", f"! {line}")), file=file)

    return write


def get_main_reason(result: Result) -> str:
    """Return the first review reason of `result` or, if none, why it missed the next grade up."""
    if not result.reasons:
        return ""
    # The reasons are ordered: one for each of `misses`, then the others, review reasons last.
    main_reason = result.reasons[-1]
    if result.doubts and not result.is_form:
        main_reason = next(
            (text for text in result.reasons if text.endswith(result.doubts[0])), main_reason
        )
    elif len(result.reasons) == len(result.misses):
        missed_grades = [miss.grade for miss in result.misses]
        main_reason = result.reasons[missed_grades.index(missed_grades[-1])]
    return main_reason + (f" (+{len(result.reasons) - 1} more)" if len(result.reasons) > 1 else "")


def create_stream_writer(
    output_format: str, file: TextIO, id_width: int = 12, form_columns: FormColumns | None = None
) -> RowWriter:
    """Return a writer of results to `file` in `output_format`: "jsonl", "table" or "csv".

    With `form_columns` they are forms; None selects the columns of wood. `id_width` is the
    width of a table's id column.
    """
    if output_format == "jsonl":
        return lambda result: file.buffer.write(encode_json_line(result))
    if output_format == "table":
        return (
            _create_piece_table_writer if form_columns is None else _create_document_table_writer
        )(file, min(id_width, MAX_ID_WIDTH))
    if form_columns is None:
        return create_csv_writer(file, PIECE_COLUMNS, iter_piece_rows)
    return create_csv_writer(file, *create_document_table(form_columns))
