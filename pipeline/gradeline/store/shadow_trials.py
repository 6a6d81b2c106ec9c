"""Shadow trials: how a shadow model's verdicts compare with those of the line's model."""

import sqlite3
import time
from collections import Counter
from typing import NamedTuple

from gradeline.store.images import get_image_metadata
from gradeline.store.queries import find_row_id, get_result_lines
from gradeline.store.writer import StoreWriter

MAX_STORED_DISAGREEMENTS = 1000  # the newest of each trial


class ShadowTrial(NamedTuple):
    """A row of the `shadow_trials` table. Times are in epoch seconds."""

    trial_id: int
    line_model: str
    shadow_model: str
    started_at: float
    updated_at: float
    skipped_count: int


class VerdictPair(NamedTuple):
    """The verdicts of both models on one piece. A missing grade is empty."""

    line_status: str
    line_grade: str
    shadow_status: str
    shadow_grade: str


class Disagreement(NamedTuple):
    """A piece that the shadow model gives another grade."""

    piece_id: str
    result_line: str  # of the shadow model
    thumbnails: list[tuple[str | None, bytes]]  # (face, JPEG)


def update_trial(
    connection: sqlite3.Connection,
    models: tuple[str, str],
    pair_counts: Counter[VerdictPair],
    skipped_count: int,
) -> int:
    """Add the counts to the trial of `models` (line, shadow), which may be new. Return its id."""
    now = time.time()
    ((trial_id,),) = connection.execute(
        """INSERT INTO shadow_trials VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
        SET updated_at = excluded.updated_at, skipped = skipped + excluded.skipped RETURNING id""",
        (*models, now, now, skipped_count),
    )
    connection.executemany(
        """INSERT INTO shadow_totals VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET pieces = pieces + excluded.pieces""",
        [(trial_id, *pair, count) for pair, count in pair_counts.items()],
    )
    return trial_id


def add_disagreement(
    connection: sqlite3.Connection, trial_id: int, disagreement: Disagreement
) -> bool:
    """Store `disagreement`, or return False if its piece has no stored verdict yet."""
    row_id = find_row_id(connection, disagreement.piece_id)
    if row_id is None or not get_result_lines(connection, [row_id]):
        return False
    connection.execute(
        "INSERT OR IGNORE INTO shadow_disagreements VALUES (?, ?, ?)",
        (trial_id, row_id, disagreement.result_line),
    )
    connection.execute(
        f"""DELETE FROM shadow_disagreements WHERE trial = :trial AND piece <= (
            SELECT piece FROM shadow_disagreements WHERE trial = :trial
            ORDER BY piece DESC LIMIT 1 OFFSET {MAX_STORED_DISAGREEMENTS}
        )""",
        {"trial": trial_id},
    )
    metadata_by_face = get_image_metadata(connection, row_id)
    for face, jpeg in disagreement.thumbnails:
        if face not in metadata_by_face or metadata_by_face[face].is_preview:
            StoreWriter(connection).add_thumbnail("thumbnails", row_id, face, jpeg, time.time())
    return True


def get_latest_trial(connection: sqlite3.Connection) -> ShadowTrial | None:
    """Return the trial that was updated last, or None if no shadow model has run."""
    row = connection.execute("SELECT * FROM shadow_trials ORDER BY updated_at DESC").fetchone()
    return row and ShadowTrial(*row)


def get_pair_counts(connection: sqlite3.Connection, trial_id: int) -> Counter[VerdictPair]:
    """Return the number of pieces with each pair of verdicts in the trial `trial_id`."""
    rows = connection.execute("SELECT * FROM shadow_totals WHERE trial = ?", (trial_id,))
    return Counter({VerdictPair(*pair): count for _, *pair, count in rows})


def list_disagreements(
    connection: sqlite3.Connection, trial_id: int, before: int, limit: int
) -> list[tuple[int, str]]:
    """Return (row id, the shadow's JSON line) of up to `limit` pieces `before`, newest first."""
    return connection.execute(
        """SELECT piece, result FROM shadow_disagreements WHERE trial = ? AND piece < ?
        ORDER BY piece DESC LIMIT ?""",
        (trial_id, before, limit),
    ).fetchall()
