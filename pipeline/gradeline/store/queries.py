"""Read queries. A piece's row id increases in the order of entry."""

import json
import sqlite3
import time
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, get_args

from gradeline.store.archive_stubs import resolve_line
from gradeline.store.schema import QUARTER_HOUR_S
from gradeline_stages.core.result import Status, drop_second_readings

PAGE_SIZE = 500
SCAN_WINDOW = 2000  # row ids that a time-limited scan examines between looks at the clock
MAX_ROW_ID = 2**62
MAX_TIMESTAMP = 1e18
RowIdRange = tuple[int, int]  # inclusive


@dataclass(frozen=True)
class QueryFilter:
    """Conditions that a piece must all meet. None matches every piece."""

    since: datetime | None = None
    until: datetime | None = None
    status: str | None = None
    grade: str | None = None
    defect_class: str | None = None
    piece_id: str | None = None
    last: int | None = None  # keep only this many of the newest matches
    name: str | None = None  # a piece id, or its prefix before `~`
    search: str | None = None  # part of a piece id, in any case
    searches_fields: bool = False  # `search` may also be part of the value of a form's field
    lot: str | None = None  # the name of a lot, in any case

    @property
    def span(self) -> tuple[float, float]:
        """The half-open interval from `since` to `until`, in epoch seconds."""
        return (
            self.since.timestamp() if self.since else 0,
            self.until.timestamp() if self.until else MAX_TIMESTAMP,
        )


def iter_result_lines(connection: sqlite3.Connection, query_filter: QueryFilter) -> Iterator[str]:
    """Yield the JSON line of each piece that matches `query_filter`, in the order of entry."""
    return (line for _, line in iter_numbered_lines(connection, query_filter))


def iter_numbered_lines(
    connection: sqlite3.Connection, query_filter: QueryFilter
) -> Iterator[tuple[int, str]]:
    """Yield the lines of `iter_result_lines`, each as (row id, line)."""
    low, high = get_row_id_range(connection, query_filter)
    if query_filter.last:
        row_ids = find_pieces(
            connection,
            query_filter,
            (low, high),
            1,
            newest_first=True,
            offset=query_filter.last - 1,
        )
        low = row_ids[0] if row_ids else low
    # Paginated: a cursor left open by a slow consumer would block write-ahead log checkpoints.
    while page := find_pieces(connection, query_filter, (low, high), PAGE_SIZE):
        yield from zip(page, get_result_lines(connection, page), strict=True)
        low = page[-1] + 1


def get_row_id_range(connection: sqlite3.Connection, query_filter: QueryFilter) -> RowIdRange:
    """Return a range that covers the pieces in the time span and the lot of `query_filter`.

    Every index can seek by row id. The range is empty, (1, 0), if no piece is in the span.
    """
    low, high = get_row_id_range_of_span(connection, *query_filter.span)
    if query_filter.lot:
        lot_low, lot_high = connection.execute(
            """SELECT min((SELECT min(piece) FROM lot_pieces WHERE lot = ids.value)),
            max((SELECT max(piece) FROM lot_pieces WHERE lot = ids.value))
            FROM json_each(?) AS ids""",
            (_find_lot_ids(connection, query_filter.lot),),
        ).fetchone()
        return max(low, lot_low or 1), min(high, lot_high or 0)
    return low, high


def get_row_id_range_of_span(
    connection: sqlite3.Connection, since: float, until: float
) -> RowIdRange:
    """Return the range of `get_row_id_range` for `since` up to `until`, in epoch seconds."""
    # Whole quarter hours come from the summary table, and the partial ones from the index.
    whole_start = -(-since // QUARTER_HOUR_S) * QUARTER_HOUR_S
    whole_end = until // QUARTER_HOUR_S * QUARTER_HOUR_S
    partial_query = """SELECT piece, piece FROM verdicts INDEXED BY verdicts_by_time
        WHERE graded_at >= ? AND graded_at < ?"""
    low, high = connection.execute(
        f"""SELECT min(low), max(high) FROM (
            SELECT low, high FROM quarter_hour_ranges WHERE starts_at >= ? AND starts_at < ?
            UNION ALL {partial_query} UNION ALL {partial_query}
        )""",
        (whole_start, whole_end, since, min(whole_start, until), max(whole_end, since), until),
    ).fetchone()
    return (1, 0) if low is None else (low, high)


def find_pieces(
    connection: sqlite3.Connection,
    query_filter: QueryFilter,
    row_id_range: RowIdRange = (0, MAX_ROW_ID),
    limit: int = MAX_ROW_ID,
    newest_first: bool = False,
    offset: int = 0,
) -> list[int]:
    """Return the row ids of the pieces that match `query_filter`, ignoring its `last`.

    Parameters
    ----------
    row_id_range : (int, int)
        Inclusive bounds. For a time span to be fast, use those of `get_row_id_range`.
    limit, offset : int
        Maximum number of row ids to return, and number of matches to skip first.
    newest_first : bool
        Sort by descending row id.
    """
    table = "verdicts"
    conditions: dict[str, list[Any]] = {"piece BETWEEN ? AND ?": [*row_id_range]}
    statuses = [query_filter.status] if query_filter.status else []
    grades = [query_filter.grade] if query_filter.grade else []
    if query_filter.defect_class:
        table = "pieces_by_class"
        conditions["class = ?"] = [query_filter.defect_class]
        # Every column of the primary key is constrained, so that each combination is one seek.
        statuses = statuses or [*get_args(Status)]
        grades = grades or ["", *list_grades(connection)]
    # A unary plus disables a column's index: that of the name is more selective.
    prefix = "+" if query_filter.name and not query_filter.defect_class else ""
    for column, values in (("status", statuses), ("grade", grades)):
        if values:
            conditions[f"{prefix}{column} IN ({', '.join('?' * len(values))})"] = values
    if query_filter.since or query_filter.until:  # the clock may have been set back in the range
        sql = "(SELECT graded_at >= ? AND graded_at < ? FROM verdicts WHERE piece = matches.piece)"
        conditions[sql] = [*query_filter.span]
    if query_filter.piece_id is not None:
        conditions["piece = (SELECT id FROM pieces WHERE piece_id = ?)"] = [query_filter.piece_id]
    if query_filter.lot:
        sql = """(SELECT lot FROM lot_pieces WHERE piece = matches.piece)
            IN (SELECT value FROM json_each(?))"""
        conditions[sql] = [_find_lot_ids(connection, query_filter.lot)]
    if name := query_filter.name:
        sql = "piece IN (SELECT id FROM pieces WHERE piece_id = ? OR piece_id BETWEEN ? AND ?)"
        conditions[sql] = [name, f"{name}~", f"{name}~\U0010ffff"]
    if search := query_filter.search:
        fold = "lower"  # of ASCII only, but several times faster than a call of Python
        if not search.isascii():
            fold = "casefold"
            connection.create_function(fold, 1, _fold_case, deterministic=True)
        # In a results directory, the id in `pieces` ends with the source key.
        sql = f"""((
                SELECT instr({fold}(coalesce(replace(piece_id, '~' || origin, ''), piece_id)), ?)
                FROM pieces WHERE id = matches.piece
            )
            OR ? AND EXISTS (
                SELECT 1 FROM verdicts, json_each(result, '$.fields') AS field
                WHERE piece = matches.piece AND instr({fold}(field.value ->> 'value'), ?)
            ))"""
        text = _fold_case(search)
        conditions[sql] = [text, query_filter.searches_fields, text]
    rows = connection.execute(
        f"SELECT piece FROM {table} AS matches WHERE {' AND '.join(conditions)} "
        f"ORDER BY piece {'DESC' if newest_first else 'ASC'} LIMIT {limit:d} OFFSET {offset:d}",
        [value for values in conditions.values() for value in values],
    )
    return [row_id for (row_id,) in rows]


def find_newest_pieces(
    connection: sqlite3.Connection,
    query_filter: QueryFilter,
    before: int,
    limit: int,
    timeout_s: float | None,
) -> tuple[list[int], int | None]:
    """Return the row ids of up to `limit` matches below `before`, newest first, and a cursor.

    No index serves `search` or `lot`, so such a scan stops after about `timeout_s`, if given. The
    cursor is the `before` at which to continue, or None if there are no more matches.
    """
    low, high = get_row_id_range(connection, query_filter)
    high = min(high, before - 1)
    is_scan = timeout_s is not None and bool(query_filter.search or query_filter.lot)
    deadline = time.monotonic() + (timeout_s or 0)
    row_ids: list[int] = []
    while True:
        start = max(high - SCAN_WINDOW + 1, low) if is_scan else low
        missing_count = limit + 1 - len(row_ids)
        row_ids += find_pieces(connection, query_filter, (start, high), missing_count, True)
        if len(row_ids) > limit:
            return row_ids[:limit], row_ids[limit - 1]
        if start <= low:
            return row_ids, None
        if time.monotonic() >= deadline:
            return row_ids, start
        high = start - 1


def get_result_lines(connection: sqlite3.Connection, row_ids: list[int]) -> list[str]:
    """Return the current JSON line of each of `row_ids` that has a verdict, in that order."""
    query = f"SELECT piece, result FROM verdicts WHERE piece IN ({', '.join('?' * len(row_ids))})"
    lines = dict(connection.execute(query, row_ids))
    return [_read_line(connection, lines[row_id]) for row_id in row_ids if row_id in lines]


def get_verdicts_after(
    connection: sqlite3.Connection, row_id: int, limit: int
) -> list[tuple[int, str]]:
    """Return (row id, uncorrected JSON line) for up to `limit` pieces after `row_id`."""
    rows = connection.execute(
        """SELECT piece, coalesce(originals.result, verdicts.result)
        FROM verdicts LEFT JOIN originals USING (piece) WHERE piece > ? ORDER BY piece LIMIT ?""",
        (row_id, limit),
    )
    return [(row_id, _read_line(connection, text)) for row_id, text in rows.fetchall()]


def find_row_id(connection: sqlite3.Connection, piece_id: str) -> int | None:
    """Return the row id of the piece `piece_id`, or None if the store does not have it."""
    row = connection.execute("SELECT id FROM pieces WHERE piece_id = ?", (piece_id,)).fetchone()
    return row and row[0]


def find_last_row_id_until(connection: sqlite3.Connection, timestamp: float) -> int:
    """Return the row id of the last piece graded at or before `timestamp` (epoch seconds), or 0."""
    query = "SELECT piece FROM verdicts WHERE graded_at <= ? ORDER BY graded_at DESC LIMIT 1"
    row = connection.execute(query, (timestamp,)).fetchone()
    return row[0] if row else 0


def get_row_ids_by_source_key(connection: sqlite3.Connection) -> dict[str, int]:
    """Return the row id of every piece that has a verdict, by its source key."""
    return dict(connection.execute("SELECT origin, id FROM pieces JOIN verdicts ON piece = id"))


def get_source_key(connection: sqlite3.Connection, row_id: int) -> str | None:
    """Return the deduplication key of the input of the piece `row_id`, or None."""
    row = connection.execute("SELECT origin FROM pieces WHERE id = ?", (row_id,)).fetchone()
    return row and row[0]


def compute_pieces_per_minute(connection: sqlite3.Connection, now: float, window_s: float) -> float:
    """Return the grading rate over the `window_s` seconds before `now` (epoch seconds)."""
    count, first_graded_at = connection.execute(
        "SELECT count(*), min(graded_at) FROM verdicts WHERE graded_at BETWEEN ? AND ?",
        (now - window_s, now),
    ).fetchone()
    return (count - 1) * 60 / max(now - first_graded_at, 1) if count else 0.0


def list_grades(connection: sqlite3.Connection) -> list[str]:
    """Return the distinct grades of the stored verdicts, sorted."""
    return _list_distinct_values(connection, "verdicts", "grade")


def list_classes(connection: sqlite3.Connection) -> list[str]:
    """Return the distinct classes of the stored defects, sorted."""
    return _list_distinct_values(connection, "defects", "class")


def resolve_grade_name(connection: sqlite3.Connection, name: str) -> str:
    """Return the stored grade that equals `name` ignoring case, or `name` if there is none."""
    grades = list_grades(connection)
    return name if name in grades else next((g for g in grades if g.lower() == name.lower()), name)


def get_version_content(connection: sqlite3.Connection, name: str) -> str | None:
    """Return the JSON of the rules or the model manifest with the version `name`, or None."""
    row = connection.execute("SELECT content FROM versions WHERE name = ?", (name,)).fetchone()
    return row and row[0]


def _fold_case(text: str | None) -> str | None:
    return text and unicodedata.normalize("NFC", text).casefold()


def _find_lot_ids(connection: sqlite3.Connection, name: str) -> str:
    """Return the row ids of the lots called `name`, in any case or spacing, as a JSON array."""
    key = _fold_case(" ".join(name.split()))
    rows = connection.execute("SELECT id, name FROM lots")
    return json.dumps([row_id for row_id, lot_name in rows if _fold_case(lot_name) == key])


def _read_line(connection: sqlite3.Connection, stored_text: str) -> str:
    return drop_second_readings(resolve_line(connection, stored_text))


def _list_distinct_values(connection: sqlite3.Connection, table: str, column: str) -> list[str]:
    """Use a loose index scan, because DISTINCT would read the whole index."""
    values = [""]
    query = f"SELECT min({column}) FROM {table} WHERE {column} > ?"
    while value := connection.execute(query, values[-1:]).fetchone()[0]:
        values.append(value)
    return values[1:]
