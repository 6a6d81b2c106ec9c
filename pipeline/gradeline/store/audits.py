"""The audit sample: random `ok` pieces whose grade an operator checks."""

import sqlite3
from typing import NamedTuple

from gradeline.store.queries import RowIdRange

# An audit needs its image, which is pruned with age.
_PENDING = """audits WHERE grade_error IS NULL AND (
    EXISTS (SELECT 1 FROM thumbnails WHERE piece = audits.piece)
    OR EXISTS (SELECT 1 FROM corrected_pictures WHERE piece = audits.piece)
)"""


class AuditCounts(NamedTuple):
    """The sampled pieces of one model, and the outcomes of those that were audited."""

    model: str
    sampled_count: int
    audited_count: int
    agreed_count: int
    over_graded_count: int


def find_pending_audits(
    connection: sqlite3.Connection, row_id_range: RowIdRange, limit: int
) -> list[int]:
    """Return up to `limit` row ids in `row_id_range` that await an audit, newest first."""
    query = f"SELECT piece FROM {_PENDING} AND piece BETWEEN ? AND ? ORDER BY piece DESC LIMIT ?"
    return [row_id for (row_id,) in connection.execute(query, (*row_id_range, limit))]


def count_pending_audits(connection: sqlite3.Connection) -> int:
    """Return the number of pieces that await an audit."""
    return connection.execute(f"SELECT count(*) FROM {_PENDING}").fetchone()[0]


def set_audit_outcome(connection: sqlite3.Connection, row_id: int, grade_error: int | None) -> None:
    """Record by how many grades the piece `row_id` was over-graded, if it is in the sample.

    A `grade_error` of None makes its audit pending again.
    """
    connection.execute("UPDATE audits SET grade_error = ? WHERE piece = ?", (grade_error, row_id))


def count_audit_outcomes(connection: sqlite3.Connection, since: float) -> list[AuditCounts]:
    """Return the counts of each model, newest first, from `since` (epoch seconds)."""
    rows = connection.execute(
        """SELECT model, count(*), count(grade_error), count(*) FILTER (WHERE grade_error = 0),
            count(*) FILTER (WHERE grade_error > 0)
        FROM audits WHERE graded_at >= ? GROUP BY model ORDER BY max(piece) DESC""",
        (since,),
    )
    return list(map(AuditCounts._make, rows))
