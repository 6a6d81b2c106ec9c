"""Read parsed results from a store."""

from gradeline.outputs.formats.parser import parse_result
from gradeline.review.errors import NotFoundError
from gradeline.store import queries
from gradeline.store.connection import StoreConnection
from gradeline.store.corrections import get_original_line
from gradeline.store.queries import QueryFilter
from gradeline_stages.core.result import Result
from gradeline_stages.forms.corrections import FieldValidator


def get_result_line(connection: StoreConnection, row_id: int) -> str:
    """Return the current JSON line of the piece `row_id`, or raise `NotFoundError`."""
    if lines := queries.get_result_lines(connection, [row_id]):
        return lines[0]
    raise NotFoundError(f"there is no piece number {row_id}")


def get_result(connection: StoreConnection, row_id: int) -> Result:
    """Return the current result of the piece `row_id`, or raise `NotFoundError`."""
    return parse_result(get_result_line(connection, row_id))


def get_original_result(connection: StoreConnection, row_id: int) -> Result:
    """Return the result of the piece `row_id` before any correction, or raise `NotFoundError`."""
    original_line = get_original_line(connection, row_id)
    return parse_result(original_line or get_result_line(connection, row_id))


def load_field_validator(connection: StoreConnection, form: Result) -> FieldValidator:
    """Return the validator of the template that read `form`."""
    return FieldValidator(queries.get_version_content(connection, form.rules), form.template)


def get_results(connection: StoreConnection, row_ids: list[int]) -> dict[int, Result]:
    """Return the current results by row id, in the order of `row_ids`, which must all exist."""
    results = map(parse_result, queries.get_result_lines(connection, row_ids))
    return dict(zip(row_ids, results, strict=True))


def get_newest_results(connection: StoreConnection, limit: int) -> dict[int, Result]:
    """Return up to `limit` results by row id, newest first."""
    row_ids = queries.find_pieces(connection, QueryFilter(), limit=limit, newest_first=True)
    return get_results(connection, row_ids)


def get_newest_graded(connection: StoreConnection) -> Result | None:
    """Return the newest result with status `ok` or `review`, or None if there is none."""
    row_ids = [
        row_id
        for status in ("ok", "review")
        for row_id in queries.find_pieces(
            connection, QueryFilter(status=status), limit=1, newest_first=True
        )
    ]
    return get_result(connection, max(row_ids)) if row_ids else None
