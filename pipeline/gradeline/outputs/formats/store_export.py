"""Export the JSON lines of a store in each output format."""

from collections.abc import Callable
from dataclasses import replace
from typing import BinaryIO, TextIO

from gradeline.outputs.formats import writers
from gradeline.outputs.formats.documents import FormColumns
from gradeline.outputs.formats.parser import parse_result
from gradeline.store.connection import StoreConnection
from gradeline.store.queries import QueryFilter, iter_result_lines


def create_line_writer(
    connection: StoreConnection, query_filter: QueryFilter, output_format: str, file: TextIO
) -> Callable[[str], object]:
    """Return a function that writes one stored JSON line to `file`.

    `output_format` is "jsonl", "table", "csv", or "defects" for a CSV row per defect. The lines
    that match `query_filter` determine the field columns of forms.
    """
    if output_format == "jsonl":
        return lambda line: file.buffer.write(f"{line}\n".encode())
    if output_format == "defects":
        write = writers.create_csv_writer(file, writers.DEFECT_COLUMNS, writers.iter_defect_rows)
    else:
        write = writers.create_stream_writer(
            output_format,
            file,
            writers.STORED_ID_WIDTH,
            _get_form_columns(connection, query_filter),
        )
    return lambda line: write(parse_result(line))


def export_workbook(connection: StoreConnection, query_filter: QueryFilter, file: BinaryIO) -> None:
    """Write the results that match `query_filter` to `file` as an xlsx workbook."""
    from gradeline.outputs.formats.workbook import open_workbook_writer

    with open_workbook_writer(file, _get_form_columns(connection, query_filter)) as write:
        for line in iter_result_lines(connection, query_filter):
            write(parse_result(line))


def _get_form_columns(connection: StoreConnection, query_filter: QueryFilter) -> FormColumns | None:
    """Return the columns of the stored forms that match `query_filter`.

    Returns None if the newest match is wood, or if nothing matches.
    """
    newest = next(iter_result_lines(connection, replace(query_filter, last=1)), None)
    if newest is None or not parse_result(newest).is_form:
        return None
    return FormColumns.collect(map(parse_result, iter_result_lines(connection, query_filter)))
