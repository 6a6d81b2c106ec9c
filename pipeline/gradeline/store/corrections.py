"""Original and corrected results, in a daemon's store or in that of a results directory."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator

import msgspec

from gradeline_stages.core.scoring import Question

_CORRECTED_LINES = """SELECT originals.result, coalesce(verdicts.result, set_aside.result)
    FROM pieces JOIN originals ON originals.piece = id
    LEFT JOIN verdicts ON verdicts.piece = id LEFT JOIN set_aside ON set_aside.piece = id"""


class _Region(msgspec.Struct):
    confidence: float
    bbox_px: list[float]
    label: str = msgspec.field(name="class")
    second_reading: bool = False  # no longer written, but part of every stored digest


class _Field(msgspec.Struct):
    value: str
    confidence: float


class _Findings(msgspec.Struct):
    """The input of `compute_source_key`. Stored digests depend on these keys and their order."""

    source: str
    piece_id: str
    page: int | None = None
    status: str = ""
    reasons: list[str] = []
    width_mm: float | None = None
    length_mm: float | None = None
    defects: list[_Region] = []
    candidates: list[_Region] = []
    fields: dict[str, _Field] = {}
    scan_digest: str | msgspec.UnsetType = msgspec.UNSET
    questions: dict[str, Question] | msgspec.UnsetType = msgspec.UNSET


def get_original_line(connection: sqlite3.Connection, row_id: int) -> str | None:
    """Return the first JSON line of the piece `row_id`, or None if it was never replaced."""
    row = connection.execute("SELECT result FROM originals WHERE piece = ?", (row_id,)).fetchone()
    return row and row[0]


def list_corrected_pieces(connection: sqlite3.Connection) -> list[int]:
    """Return the row ids of the pieces whose verdict was replaced, in ascending order."""
    rows = connection.execute("SELECT piece FROM originals JOIN verdicts USING (piece) ORDER BY 1")
    return [row_id for (row_id,) in rows]


def compute_source_key(line: str | bytes) -> str:
    """Return the key of a `line` of results.jsonl: a digest of its findings.

    A resumed run may write the same findings in other bytes: with another --min-confidence, or
    with the keys of a later release.
    """
    findings = msgspec.json.decode(line, type=_Findings)
    regions = [r for r in findings.defects + findings.candidates if not r.second_reading]
    findings.defects = sorted(regions, key=msgspec.structs.astuple)
    findings.candidates = []
    return hashlib.sha256(msgspec.json.encode(findings)).hexdigest()[:24]


def find_corrected_line(connection: sqlite3.Connection, source_key: str) -> str | None:
    """Return the current line of the piece with `source_key`, or None if it was never replaced."""
    rows = connection.execute(f"{_CORRECTED_LINES} WHERE origin = ?", (source_key,)).fetchall()
    return rows[0][1] if rows else None


def iter_corrected_lines(connection: sqlite3.Connection) -> Iterator[tuple[str, str]]:
    """Yield the original and the current line of each replaced piece, archived ones included."""
    return connection.execute(f"{_CORRECTED_LINES} ORDER BY id")


def archive_result(connection: sqlite3.Connection, row_id: int) -> None:
    """Archive the corrected result of the piece `row_id`, to restore it if its input returns."""
    connection.execute(
        """INSERT OR REPLACE INTO set_aside SELECT piece, verdicts.result
        FROM verdicts JOIN originals USING (piece) WHERE piece = ?""",
        (row_id,),
    )


def get_archived_lines(connection: sqlite3.Connection) -> dict[str, str]:
    """Return the JSON lines that `archive_result` has stored, by source key."""
    query = "SELECT origin, result FROM set_aside JOIN pieces ON piece = id"
    return dict(connection.execute(query))


def rekey_piece(
    connection: sqlite3.Connection,
    old_source_key: str,
    *,
    piece_id: str,
    source: str,
    source_key: str,
    rewrite_line: Callable[[str], str],
) -> None:
    """Give the piece with `old_source_key` a new `piece_id`, `source` and `source_key`.

    Its current, original and archived result lines are each replaced by `rewrite_line(line)`.
    Nothing changes if there is no such piece, or if another piece already has `piece_id`.
    """
    row_ids = connection.execute(
        """UPDATE OR IGNORE pieces SET piece_id = ?, source = ?, origin = ?
        WHERE origin = ? RETURNING id""",
        (piece_id, source, source_key, old_source_key),
    ).fetchall()
    for (row_id,) in row_ids:
        for table in ("verdicts", "originals", "set_aside"):
            query = f"SELECT result FROM {table} WHERE piece = ?"
            for (line,) in connection.execute(query, (row_id,)).fetchall():
                connection.execute(
                    f"UPDATE {table} SET result = ? WHERE piece = ?", (rewrite_line(line), row_id)
                )
