"""A store's totals by shift."""

import itertools
import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from typing import Any, get_args

import msgspec

from gradeline.store.archive_stubs import resolve_line
from gradeline.store.queries import QueryFilter
from gradeline.store.schema import QUARTER_HOUR_S
from gradeline_stages.core.result import Status, drop_second_readings


@dataclass
class ShiftTotals:
    """Piece counts and sums of one shift. `value` is None if no piece has a price."""

    statuses: Counter[str] = field(default_factory=Counter)
    grades: Counter[str] = field(default_factory=Counter)  # of the pieces that are ok
    defects: int = 0
    area_m2: float = 0.0
    value: float | None = None


class _RegionSummary(msgspec.Struct, gc=False):
    confidence: float


class _PieceSummary(msgspec.Struct):
    """The keys of a result that the totals need. Skipping the outlines makes parsing faster."""

    status: str
    grade: str | None = None
    width_mm: float | None = None
    length_mm: float | None = None
    value: float | None = None
    threshold: float = 0.5
    defects: list[_RegionSummary] = []
    candidates: list[_RegionSummary] = []


def compute_shift_totals(
    connection: sqlite3.Connection, query_filter: QueryFilter, start_times: list[time]
) -> dict[datetime, ShiftTotals]:
    """Return the totals by shift start in local time, for shifts that begin at `start_times`.

    Only the time span of `query_filter` applies.
    """
    since, until = query_filter.span
    shifts: dict[datetime, ShiftTotals] = {}
    whole_start = min(-(-since // QUARTER_HOUR_S) * QUARTER_HOUR_S, until)
    whole_end = max(until // QUARTER_HOUR_S * QUARTER_HOUR_S, whole_start)
    rows = itertools.chain(
        _iter_piece_totals(connection, since, whole_start),
        _iter_shift_sums(connection, whole_start, whole_end, start_times),
        _iter_piece_totals(connection, whole_end, until),
    )
    current_quarter = None
    for starts_at, status, grade, pieces, defects, area_m2, value in rows:
        if starts_at != current_quarter:
            current_quarter = starts_at
            start = get_shift_start(datetime.fromtimestamp(starts_at), start_times)
            shift = shifts.setdefault(start, ShiftTotals())
        shift.statuses[status] += pieces
        if status == "ok" and grade:
            shift.grades[grade] += pieces
        shift.defects += defects
        shift.area_m2 += area_m2
        if value is not None:
            shift.value = (shift.value or 0) + value
    return shifts


def _iter_shift_sums(
    connection: sqlite3.Connection, since: float, until: float, start_times: list[time]
) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of `quarter_hours` from `since` up to `until`, summed within each shift."""
    first_query = "SELECT min(starts_at) FROM quarter_hours WHERE starts_at >= ? AND starts_at < ?"
    while (first := connection.execute(first_query, (since, until)).fetchone()[0]) is not None:
        today = datetime.fromtimestamp(first).date()
        starts = (
            datetime.combine(day, start_time).timestamp()
            for day in (today, today + timedelta(days=1))
            for start_time in sorted(start_times)
        )
        since = next(start for start in starts if start > first)
        yield from connection.execute(
            """SELECT ?, status, grade, sum(pieces), sum(defects), sum(area_m2), sum(value)
            FROM quarter_hours WHERE starts_at >= ? AND starts_at < ? GROUP BY status, grade""",
            (first, first, min(since, until)),
        )


def _iter_piece_totals(
    connection: sqlite3.Connection, since: float, until: float
) -> Iterator[tuple[Any, ...]]:
    """Yield a row like those of `quarter_hours` for each piece from `since` up to `until`."""
    query = "SELECT graded_at, result FROM verdicts WHERE graded_at >= ? AND graded_at < ?"
    for graded_at, stored_text in connection.execute(query, (since, until)):
        line = drop_second_readings(resolve_line(connection, stored_text))
        result = msgspec.json.decode(line, type=_PieceSummary)
        regions = result.defects + result.candidates
        defect_count = sum(region.confidence >= result.threshold for region in regions)
        area_m2 = (result.width_mm or 0) * (result.length_mm or 0) / 1e6
        starts_at = graded_at // QUARTER_HOUR_S * QUARTER_HOUR_S
        yield starts_at, result.status, result.grade, 1, defect_count, area_m2, result.value


def count_pieces_by_status(connection: sqlite3.Connection) -> Counter[str]:
    """Return the number of pieces in the whole store, by their current status."""
    query = "SELECT status, pieces FROM status_totals"
    return Counter(dict(connection.execute(query)))


def get_shift_start(timestamp: datetime, start_times: list[time]) -> datetime:
    """Return the start of the shift that contains `timestamp`, given the daily `start_times`."""
    earlier_starts = [start for start in start_times if start <= timestamp.time()]
    return datetime.combine(
        timestamp.date() - timedelta(days=not earlier_starts), max(earlier_starts or start_times)
    )


def format_shift_rows(shifts: dict[datetime, ShiftTotals]) -> list[list[Any]]:
    """Return a header row, then a row for each of `shifts`."""
    grades = sorted({grade for shift in shifts.values() for grade in shift.grades})
    statuses = get_args(Status)
    header = ["shift", "pieces", *statuses, *(f"ok {grade}" for grade in grades)]
    return [
        [*header, "defects", "area_m2", "value"],
        *(
            [
                *(f"{start:%Y-%m-%d %H:%M}", shift.statuses.total()),
                *(shift.statuses[status] for status in statuses),
                *(shift.grades[grade] for grade in grades),
                *(shift.defects, round(shift.area_m2, 2), shift.value and round(shift.value, 2)),
            ]
            for start, shift in shifts.items()
        ),
    ]
