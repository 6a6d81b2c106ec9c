"""A store's totals by hour."""

import sqlite3
from collections import Counter
from dataclasses import dataclass, field

from gradeline.store.queries import MAX_ROW_ID

HOUR_S = 3600


@dataclass
class HourTotals:
    """The pieces of one hour. Only `review_count` is from before any correction."""

    piece_count: int = 0  # without empty frames
    review_count: int = 0
    failed_count: int = 0
    defect_count: int = 0
    grades: Counter[str] = field(default_factory=Counter)  # of the pieces that are ok


def compute_hour_totals(
    connection: sqlite3.Connection, since: int, hour_count: int
) -> list[HourTotals]:
    """Return the totals of `hour_count` hours from `since`, a quarter hour in epoch seconds."""
    hours = [HourTotals() for _ in range(hour_count)]
    span = {"since": since, "until": since + hour_count * HOUR_S}
    for index, status, grade, piece_count, defect_count in connection.execute(
        f"""SELECT (starts_at - :since) / {HOUR_S}, status, grade, sum(pieces), sum(defects)
        FROM quarter_hours WHERE starts_at >= :since AND starts_at < :until AND status != 'empty'
        GROUP BY 1, 2, 3""",
        span,
    ):
        hour = hours[index]
        hour.piece_count += piece_count
        hour.defect_count += defect_count
        hour.review_count += piece_count * (status == "review")
        hour.failed_count += piece_count * (status == "failed")
        if status == "ok" and grade:
            hour.grades[grade] += piece_count
    # A resolved review no longer has that status, but it still counts towards the review rate.
    for index, difference in connection.execute(
        f"""SELECT CAST((graded_at - :since) / {HOUR_S} AS INT),
            sum((originals.result ->> 'status' = 'review') - (status = 'review'))
        FROM originals INDEXED BY originals_by_status CROSS JOIN verdicts USING (piece)
        WHERE originals.piece >= (
            SELECT coalesce(min(low), {MAX_ROW_ID}) FROM quarter_hour_ranges
            WHERE starts_at >= :since
        ) AND graded_at >= :since AND graded_at < :until GROUP BY 1""",
        span,
    ):
        hours[index].review_count += difference
    return hours
