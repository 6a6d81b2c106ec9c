"""Stored models: their files, and their readings of corrected pieces."""

import sqlite3
from typing import NamedTuple

MAX_SCORED_PIECES = 500  # the newest corrected ones
_SCORED_PIECES = f"(SELECT piece FROM originals ORDER BY piece DESC LIMIT {MAX_SCORED_PIECES})"


class ModelReading(NamedTuple):
    """What `model` finds on the stored images of the corrected piece `row_id`."""

    model: str
    row_id: int
    is_seen: bool  # whether the model was trained on one of the images
    faces_json: str  # an array of results; empty if an image is missing


def add_model_files(connection: sqlite3.Connection, version: str, files: dict[str, bytes]) -> None:
    """Store those of `files`, contents by name, that the model `version` does not have yet."""
    connection.executemany(
        "INSERT OR IGNORE INTO model_files VALUES (?, ?, ?)",
        [(version, name, content) for name, content in files.items()],
    )


def get_model_files(connection: sqlite3.Connection, version: str) -> dict[str, bytes]:
    """Return the files of the model `version` by name; none if the store does not have it."""
    query = "SELECT name, content FROM model_files WHERE version = ?"
    return dict(connection.execute(query, (version,)))


def add_model_reading(connection: sqlite3.Connection, reading: ModelReading) -> None:
    """Store `reading`, unless its model has read its piece before."""
    connection.execute("INSERT OR IGNORE INTO model_readings VALUES (?, ?, ?, ?)", reading)


def get_model_readings(connection: sqlite3.Connection, model: str) -> dict[int, ModelReading]:
    """Return, by row id, the readings by `model` of the newest `MAX_SCORED_PIECES` pieces."""
    query = f"SELECT * FROM model_readings WHERE model = ? AND piece IN {_SCORED_PIECES}"
    return {row[1]: ModelReading(*row) for row in connection.execute(query, (model,))}


def find_unread_pieces(connection: sqlite3.Connection, models: list[str]) -> list[int]:
    """Return those of the newest `MAX_SCORED_PIECES` that one of `models` has yet to read."""
    rows = connection.execute(
        f"""SELECT piece FROM {_SCORED_PIECES} AS scored WHERE ? > (
            SELECT count(*) FROM model_readings
            WHERE model IN ({", ".join("?" * len(models))}) AND piece = scored.piece
        )""",
        (len(models), *models),
    )
    return [row_id for (row_id,) in rows]
