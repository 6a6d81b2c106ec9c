"""Write to a store. Nothing here commits: the caller groups writes into transactions."""

import os
import sqlite3
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from gradeline.store.archive_stubs import resolve_line
from gradeline.store.lots import add_lot_piece, get_last_lot_change
from gradeline.store.schema import QUARTER_HOUR_S
from gradeline_stages.core.image_metadata import read_metadata
from gradeline_stages.core.result import Result, format_id_suffix

MAX_IN_FLIGHT_PIECES = 100_000  # an upper bound, which limits the scan at startup
PREVIEW_SPACE_FRACTION = 0.05  # of the image size limit, for previews of pieces not in review


class PieceEntry(NamedTuple):
    """A piece that has entered. Source keys deduplicate input files; times are epoch seconds."""

    piece_id: str
    source: str
    source_key: str | None
    entered_at: float
    extra_source_keys: tuple[str, ...] = ()


class VerdictRecord(NamedTuple):
    """Everything that is stored with the verdict of one piece."""

    entry: PieceEntry
    result: Result
    graded_at: float
    versions: dict[str, str]  # the JSON of its model manifest and its rules, by version
    thumbnails: list[tuple[str | None, bytes]]  # (face or field name, JPEG)


def format_timestamp(seconds: float) -> str:
    """Return epoch `seconds` as ISO 8601 in UTC, with microseconds."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


class StoreWriter:
    """Writes pieces and verdicts through `connection`, and keeps the summary tables in step."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self._execute = connection.execute
        self.known_versions: set[str] = set()  # to be cleared after a rollback
        self._age_cursors = {"recent_pictures": 0, "thumbnails": 0}  # the last row ids examined

    def begin_run(self, fail_safe_grade: str) -> tuple[int, list[Result]]:
        """Start a run, and resolve the pieces that the last one left without a verdict.

        A watched file that still exists loses its entry, so that it is graded. Any other piece gets
        a failed verdict with `fail_safe_grade`. Returns the run's number and those verdicts.
        """
        now = time.time()
        run = self._execute("INSERT INTO runs (started_at) VALUES (?)", (now,)).lastrowid
        unfinished_rows = self._execute(
            """SELECT piece_id, source, origin, entered_at FROM pieces
            WHERE id > (SELECT max(id) FROM pieces) - ?
            AND NOT EXISTS (SELECT 1 FROM verdicts WHERE piece = pieces.id) ORDER BY id""",
            (MAX_IN_FLIGHT_PIECES,),
        ).fetchall()
        results = []
        lot_change = get_last_lot_change(self.connection)
        for entry in (PieceEntry(*row) for row in unfinished_rows):
            if entry.source_key and not _is_removed(Path(entry.source)):
                self._execute("DELETE FROM pieces WHERE piece_id = ?", (entry.piece_id,))
                continue
            self._execute("UPDATE pieces SET origin = NULL WHERE piece_id = ?", (entry.piece_id,))
            result = Result(
                source=entry.source, piece_id=entry.piece_id, graded_at=format_timestamp(now)
            )
            result.fail("it was in flight when the daemon was killed")
            result.sorter_grade = fail_safe_grade
            result.lot = (lot_change and lot_change.lot) or msgspec.UNSET
            self.add_verdict(VerdictRecord(entry, result, now, {}, []))
            results.append(result)
        assert run is not None
        return run, results

    def resume_run(self, run: int) -> None:
        """Record `run` in a store that was created during it, so that its number is not reused."""
        self._execute("INSERT OR IGNORE INTO runs VALUES (?, ?)", (run, time.time()))

    def add_item(self, item: PieceEntry | VerdictRecord) -> bool:
        """Add an entry or a verdict, and return whether a verdict was added.

        A verdict that is already stored is skipped, so importing a journal twice is harmless.
        Another verdict with the same piece id raises `sqlite3.IntegrityError`.
        """
        if isinstance(item, PieceEntry):
            self.add_entry(item)
            return False
        query = "SELECT graded_at FROM pieces JOIN verdicts ON piece = id WHERE piece_id = ?"
        if self._execute(query, (item.entry.piece_id,)).fetchone() == (item.graded_at,):
            return False
        self.add_verdict(item)
        return True

    def add_entry(self, entry: PieceEntry) -> None:
        """Add `entry`, unless the store already has its piece id."""
        self._execute("INSERT OR IGNORE INTO pieces VALUES (NULL, ?, ?, ?, ?)", entry[:4])

    def add_versions(self, versions: dict[str, str]) -> None:
        """Add those of `versions` (JSON content by version name) that the store lacks."""
        for name in versions.keys() - self.known_versions:
            self._execute(
                "INSERT OR IGNORE INTO versions VALUES (NULL, ?, ?)", (name, versions[name])
            )
            self.known_versions.add(name)

    def add_verdict(self, verdict: VerdictRecord) -> None:
        """Add `verdict` with its entry, versions and thumbnails."""
        result = verdict.result
        self.add_entry(verdict.entry)  # in case it was dropped
        self.add_versions(verdict.versions)
        (row_id,) = self._execute(
            "SELECT id FROM pieces WHERE piece_id = ?", (verdict.entry.piece_id,)
        ).fetchone()
        self._insert_verdict(row_id, result, verdict.graded_at)
        if result.graded_at and result.piece_number == 1 < result.piece_count:
            self._add_sibling_entries(row_id, verdict.entry, result.piece_count)
        for source_key in verdict.entry.extra_source_keys:
            self._execute("INSERT OR IGNORE INTO more_origins VALUES (?, ?)", (source_key, row_id))
        for face, jpeg in verdict.thumbnails:
            metadata = read_metadata(jpeg)
            is_preview = result.status != "review" and metadata.is_preview
            table = "recent_pictures" if is_preview else "thumbnails"
            self.add_thumbnail(table, row_id, face, jpeg, verdict.graded_at)
            if metadata.is_audit and result.status == "ok":
                row = (row_id, verdict.graded_at, result.model)
                self._execute("INSERT OR IGNORE INTO audits VALUES (?, ?, ?, NULL)", row)

    def add_thumbnail(
        self, table: str, row_id: int, face: str | None, jpeg: bytes, taken_at: float
    ) -> None:
        """Add the `jpeg` of `face` of the piece `row_id` to `table`, which is pruned."""
        row = (row_id, face, taken_at, self._get_cumulative_bytes(table) + len(jpeg), jpeg)
        self._execute(f"INSERT INTO {table} VALUES (NULL, ?, ?, ?, ?, ?)", row)

    def _add_sibling_entries(self, row_id: int, entry: PieceEntry, piece_count: int) -> None:
        """Add entries for the other pieces in the input of `entry`, directly after its `row_id`.

        They are committed with its verdict, and have no source key, so after a kill each has a
        verdict or is failed. Later entries are renumbered: row ids are in the order of verdicts.
        """
        later_rows = self._execute(
            """DELETE FROM pieces WHERE id > ?
            AND NOT EXISTS (SELECT 1 FROM verdicts WHERE piece = pieces.id)
            RETURNING id, piece_id, source, origin, entered_at""",
            (row_id,),
        ).fetchall()
        for number in range(2, piece_count + 1):
            piece_id = entry.piece_id + format_id_suffix(number)
            self.add_entry(entry._replace(piece_id=piece_id, source_key=None))
        for _, *columns in sorted(later_rows):
            self.add_entry(PieceEntry(*columns))

    def replace_verdict(self, row_id: int, result: Result) -> None:
        """Make `result` the verdict of the piece `row_id`, and keep its first as the original."""
        _, line = self._get_verdict(row_id)
        self._execute("INSERT OR IGNORE INTO originals VALUES (?, ?)", (row_id, line))
        self._insert_verdict(row_id, result, self.withdraw_verdict(row_id))

    def withdraw_verdict(self, row_id: int) -> float:
        """Delete the verdict of the piece `row_id`, and return its time in epoch seconds."""
        graded_at, line = self._get_verdict(row_id)
        result = msgspec.json.decode(line, type=Result)
        defect_count = sum(
            self._execute(
                "DELETE FROM defects WHERE class = ? AND piece = ?", (label, row_id)
            ).rowcount
            for label in {region.label for region in result.regions}
        )
        self._execute("DELETE FROM verdicts WHERE piece = ?", (row_id,))
        self._execute("DELETE FROM lot_pieces WHERE piece = ?", (row_id,))
        self._add_to_totals(result, graded_at, defect_count, sign=-1)
        self._execute(
            "DELETE FROM quarter_hours WHERE starts_at = ? AND pieces <= 0",
            (_floor_to_quarter_hour(graded_at),),
        )
        return graded_at

    def _get_verdict(self, row_id: int) -> tuple[float, str]:
        graded_at, stored_text = self._execute(
            "SELECT graded_at, result FROM verdicts WHERE piece = ?", (row_id,)
        ).fetchone()
        return graded_at, resolve_line(self.connection, stored_text)

    def prune_thumbnails(self, older_than: float, max_bytes: float, max_rows: int) -> bool:
        """Delete the oldest images beyond `max_bytes`, and those taken before `older_than`.

        Age never removes an image of a piece in review, so a wrong clock cannot. Each call
        examines `max_rows` rows of a table for each limit, and returns whether the size limit
        needs another call. SQLite reuses the pages, so the file stops growing.
        """
        preview_bytes = min(
            self._get_cumulative_bytes("recent_pictures"), max_bytes * PREVIEW_SPACE_FRACTION
        )
        limits = {"recent_pictures": preview_bytes, "thumbnails": max_bytes - preview_bytes}
        has_more = False
        for table, limit in limits.items():
            deleted_count = self._execute(
                f"""DELETE FROM {table} WHERE id IN (SELECT id FROM {table} ORDER BY id LIMIT ?)
                AND bytes_so_far - length(jpeg) < ?""",
                (max_rows, self._get_cumulative_bytes(table) - limit),
            ).rowcount
            has_more |= deleted_count == max_rows
            self._prune_by_age(table, older_than, max_rows)
        return has_more

    def _prune_by_age(self, table: str, older_than: float, max_rows: int) -> None:
        """Examine the next `max_rows` rows of `table`, and start again after its last row."""
        cursor = self._age_cursors[table]
        last_id, row_count = self._execute(
            f"""SELECT max(id), count(*)
            FROM (SELECT id FROM {table} WHERE id > ? ORDER BY id LIMIT ?)""",
            (cursor, max_rows),
        ).fetchone()
        self._execute(
            f"""DELETE FROM {table} WHERE id > ? AND id <= ? AND taken_at < ? AND NOT EXISTS (
                SELECT 1 FROM verdicts WHERE piece = {table}.piece AND status = 'review'
            )""",
            (cursor, last_id, older_than),
        )
        self._age_cursors[table] = last_id if row_count == max_rows else 0

    def _insert_verdict(self, row_id: int, result: Result, graded_at: float) -> None:
        self._execute(
            """INSERT INTO verdicts VALUES (?, ?, ?, ?, ?, (SELECT id FROM versions WHERE name = ?),
            (SELECT id FROM versions WHERE name = ?), ?)""",
            (
                *(row_id, graded_at, result.status, result.grade, result.sorter_grade),
                *(result.model, result.rules, result.to_json().decode()),
            ),
        )
        defects = [
            (d.label, row_id, index, d.confidence, d.x_mm, d.y_mm, d.across_mm, d.along_mm)
            for index, d in enumerate(result.regions)
            if d.confidence >= result.threshold
        ]
        self.connection.executemany("INSERT INTO defects VALUES (?, ?, ?, ?, ?, ?, ?, ?)", defects)
        self._add_to_totals(result, graded_at, len(defects), sign=1)
        add_lot_piece(self.connection, row_id, result, graded_at)

    def _add_to_totals(self, result: Result, graded_at: float, defects: int, sign: int) -> None:
        area_m2 = (result.width_mm or 0) * (result.length_mm or 0) / 1e6
        self._execute(
            """INSERT INTO quarter_hours VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
            pieces = pieces + excluded.pieces, defects = defects + excluded.defects,
            area_m2 = area_m2 + excluded.area_m2,
            value = coalesce(value + excluded.value, value, excluded.value)""",
            (
                *(_floor_to_quarter_hour(graded_at), result.status, result.grade or ""),
                *(sign, sign * defects, sign * area_m2, result.value and sign * result.value),
            ),
        )

    def _get_cumulative_bytes(self, table: str) -> int:
        row = self._execute(f"SELECT bytes_so_far FROM {table} ORDER BY id DESC LIMIT 1").fetchone()
        return row[0] if row else 0


def _is_removed(path: Path) -> bool:
    """Return whether the file is missing from a directory that exists, so not merely unmounted."""
    return os.path.isdir(path.parent) and not os.path.lexists(path)  # noqa: PTH112


def _floor_to_quarter_hour(timestamp: float) -> int:
    return int(timestamp // QUARTER_HOUR_S * QUARTER_HOUR_S)
