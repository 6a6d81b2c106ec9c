"""Downloads: results, shift reports, and corrections to train on."""

import csv
import io
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from gradeline.outputs.formats.store_export import create_line_writer, export_workbook
from gradeline.review.dataset_export import iter_dataset_files
from gradeline.store.queries import QueryFilter, iter_result_lines
from gradeline.store.shifts import compute_shift_totals, format_shift_rows, get_shift_start
from gradeline.web.context import AppContextDep
from gradeline.web.routes.history import QueryFilterDep, TimeSpanDep

CHUNK_BYTES = 1 << 18
DEFAULT_SHIFT_SPAN = timedelta(days=31)
EXPORT_FILENAMES = {"csv": "results.csv", "defects": "defects.csv", "jsonl": "results.jsonl"}
MEDIA_TYPES = {
    "csv": "text/csv",
    "jsonl": "application/jsonl",
    "zip": "application/zip",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}

router = APIRouter(tags=["exports"])


class Table(BaseModel):
    columns: list[str]
    rows: list[list[Any]]
    time_zone: str = Field(description="The server's, such as `CET`.")


def _create_shift_table(context: AppContextDep, span: TimeSpanDep) -> Table:
    start_times = context.options.settings.shift_starts
    since, until = span
    end = until.astimezone().replace(tzinfo=None) if until else datetime.now()
    query_filter = QueryFilter(
        since or get_shift_start(end - DEFAULT_SHIFT_SPAN, start_times), until
    )
    with context.open_reader() as connection:
        columns, *rows = format_shift_rows(
            compute_shift_totals(connection, query_filter, start_times)
        )
    return Table(columns=columns, rows=rows, time_zone=end.astimezone().strftime("%Z"))


ShiftTableDep = Annotated[Table, Depends(_create_shift_table)]


@router.get("/shifts", name="shifts")
def get_shifts(table: ShiftTableDep) -> Table:
    """Totals by shift, in the server's time zone; of 31 days, unless `since` is given."""
    return table


@router.get("/shifts.csv", response_class=StreamingResponse, name="shifts_as_csv")
def download_shifts(table: ShiftTableDep) -> StreamingResponse:
    csv.writer(text := io.StringIO()).writerows([table.columns, *table.rows])
    return create_download("shifts.csv", [text.getvalue().encode()])


@router.get("/export", response_class=StreamingResponse, name="export")
def export_results(
    context: AppContextDep,
    query_filter: QueryFilterDep,
    export_format: Annotated[
        Literal["csv", "defects", "jsonl", "xlsx"], Query(alias="format")
    ] = "csv",
) -> StreamingResponse:
    """Every piece that matches, with its corrections, as `gradeline results` writes it."""
    reader = context.open_reader()  # before streaming starts, so that an error sets the status
    if export_format == "xlsx":
        workbook = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the response)
        with reader as connection:
            export_workbook(connection, query_filter, workbook)
        workbook.seek(0)
        return create_download("results.xlsx", iter(lambda: workbook.read(CHUNK_BYTES), b""))

    def iter_chunks() -> Iterator[bytes]:
        buffer = io.BytesIO()
        file = io.TextIOWrapper(buffer, "utf-8", newline="", write_through=True)
        with reader as connection:
            write = create_line_writer(connection, query_filter, export_format, file)
            for line in iter_result_lines(connection, query_filter):
                write(line)
                if buffer.tell() > CHUNK_BYTES:
                    yield buffer.getvalue()
                    buffer.truncate(buffer.seek(0))
        yield buffer.getvalue()

    return create_download(EXPORT_FILENAMES[export_format], iter_chunks())


@router.get("/training-set", status_code=HTTPStatus.NO_CONTENT, name="has_training_set")
def check_training_set(context: AppContextDep) -> None:
    """Fails, saying why, if there is nothing to train on."""
    with context.open_reader() as connection:
        next(iter_dataset_files(connection, context.images, context.rule_lookup))


@router.get("/training-set.zip", response_class=StreamingResponse, name="training_set")
def download_training_set(context: AppContextDep) -> StreamingResponse:
    """Corrected wood as a COCO data set for `gradeline train`; corrected fields as crops."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the response)
    with context.open_reader() as connection, zipfile.ZipFile(file, "w") as archive:
        for name, content in iter_dataset_files(connection, context.images, context.rule_lookup):
            archive.writestr(f"training-set/{name}", content)
    file.seek(0)
    return create_download("training-set.zip", iter(lambda: file.read(CHUNK_BYTES), b""))


def create_download(name: str, chunks: Iterable[bytes]) -> StreamingResponse:
    """Return a response that a browser saves as the file `name`, with the content `chunks`."""
    return StreamingResponse(
        chunks,
        media_type=MEDIA_TYPES[name.rpartition(".")[2]],
        headers={"content-disposition": f'attachment; filename="{name}"'},
    )
