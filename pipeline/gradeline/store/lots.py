"""The store's lots: which one is current, which one each piece is in, and their totals."""

import sqlite3
import time
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import astuple

from gradeline.store.queries import QueryFilter, get_row_id_range_of_span
from gradeline.store.schema import DAY_S
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.result import Result

_LOT_COLUMNS = "name, order_name, supplier, thickness_mm"


class LotChange(NamedTuple):
    """A row of `lot_changes`. `set_at` is in epoch seconds; a `lot` of None ends the last one."""

    set_at: float
    channel: str  # "console", "option", "modbus" or "opcua"
    author: str | None
    lot: Lot | None


class Measures(NamedTuple):
    """The sums over some pieces. The last four cover only those with a plan or a trim."""

    pieces: int
    area_m2: float
    priced_pieces: int
    value: float
    planned_pieces: int = 0
    planned_area_m2: float = 0.0
    used_area_m2: float = 0.0
    planned_value: float = 0.0


class LotTotal(NamedTuple):
    """The `measures` of the pieces of `lot` that have one status and one grade, or ""."""

    lot: Lot
    status: str
    grade: str
    measures: Measures


def measure_piece(result: Result) -> Measures:
    """Return what `result` adds to its lot. A failed piece has no reliable size, and adds none."""
    area_m2 = (result.width_mm or 0) * (result.length_mm or 0) / 1e6 if result.grade else 0.0
    whole = (1, area_m2, int(result.value is not None), result.value or 0.0)
    if plan := result.plan:
        return Measures(*whole, 1, area_m2, area_m2 * plan.yield_fraction, plan.value)
    if (trim := result.trim) and result.length_mm:
        used_fraction = (trim.to_mm - trim.from_mm) / result.length_mm
        return Measures(*whole, 1, area_m2, area_m2 * used_fraction, trim.value)
    return Measures(*whole)


def add_lot_piece(
    connection: sqlite3.Connection, row_id: int, result: Result, graded_at: float
) -> None:
    """Index the piece `row_id` under the lot of `result`, if any. A trigger updates the totals."""
    if result.lot:
        keys = (row_id, _add_lot(connection, result.lot), graded_at, result.status)
        row = (*keys, result.grade or "", *measure_piece(result))
        connection.execute(f"INSERT INTO lot_pieces VALUES ({', '.join('?' * len(row))})", row)


def add_lot_change(
    connection: sqlite3.Connection, lot: Lot | None, channel: str, author: str | None = None
) -> LotChange:
    """Record that `author` made `lot` the current one through `channel`, and return the record."""
    change = LotChange(time.time(), channel, author, lot)
    row = (*change[:3], lot and _add_lot(connection, lot))
    connection.execute("INSERT INTO lot_changes VALUES (NULL, ?, ?, ?, ?)", row)
    return change


def get_last_lot_change(
    connection: sqlite3.Connection, channel: str | None = None
) -> LotChange | None:
    """Return the newest change, or the newest through `channel`, or None if there is none."""
    row = connection.execute(
        f"""SELECT set_at, channel, author, lot, {_LOT_COLUMNS}
        FROM lot_changes LEFT JOIN lots ON lots.id = lot WHERE channel = coalesce(?, channel)
        ORDER BY lot_changes.id DESC LIMIT 1""",
        (channel,),
    ).fetchone()
    return row and LotChange(row[0], row[1], row[2], row[3] and Lot(*row[4:]))


def list_suppliers(connection: sqlite3.Connection, limit: int) -> list[str]:
    """Return up to `limit` suppliers, that of the newest lot first."""
    query = "SELECT supplier FROM lots WHERE supplier != '' GROUP BY 1 ORDER BY max(id) DESC"
    return [supplier for (supplier,) in connection.execute(f"{query} LIMIT ?", (limit,))]


def iter_lot_totals(
    connection: sqlite3.Connection, query_filter: QueryFilter
) -> Iterator[LotTotal]:
    """Yield the totals in the time span of `query_filter`, oldest lot first.

    Whole UTC days come from `lot_days`, and the partial days at the ends from `lot_pieces`.
    """
    since, until = query_filter.span
    whole_start = min(-(-since // DAY_S) * DAY_S, until)
    whole_end = max(until // DAY_S * DAY_S, whole_start)
    columns = f"lot, status, grade, {', '.join(Measures._fields)}"
    partial_query = f"""SELECT {columns} FROM lot_pieces
        WHERE piece BETWEEN ? AND ? AND graded_at >= ? AND graded_at < ?"""
    parameters = [whole_start, whole_end]
    for span in ((since, whole_start), (whole_end, until)):
        parameters += [*get_row_id_range_of_span(connection, *span), *span]
    sums = ", ".join(f"sum({name})" for name in Measures._fields)
    rows = connection.execute(
        f"""SELECT lot, status, grade, {sums} FROM (
            SELECT {columns} FROM lot_days WHERE starts_at >= ? AND starts_at < ?
            UNION ALL {partial_query} UNION ALL {partial_query}
        ) GROUP BY lot, status, grade HAVING sum(pieces) > 0 ORDER BY lot, status, grade""",
        parameters,
    ).fetchall()
    lots = {row[0]: Lot(*row[1:]) for row in connection.execute("SELECT * FROM lots")}
    return (LotTotal(lots[row[0]], row[1], row[2], Measures._make(row[3:])) for row in rows)


def _add_lot(connection: sqlite3.Connection, lot: Lot) -> int:
    """Return the row id of `lot`, after adding it if it is new."""
    query = f"SELECT id FROM lots WHERE ({_LOT_COLUMNS}) IS (?, ?, ?, ?)"
    statement = "INSERT INTO lots VALUES (NULL, ?, ?, ?, ?) RETURNING id"
    rows = connection.execute(query, astuple(lot)).fetchall()
    return (rows or connection.execute(statement, astuple(lot)).fetchall())[0][0]
