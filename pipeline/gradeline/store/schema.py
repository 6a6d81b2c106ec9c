"""The store's tables, and opening one at the current version."""

import contextlib
import sqlite3
from pathlib import Path

from gradeline.store.connection import is_busy_error
from gradeline.store.file_systems import check_local_file_system
from gradeline_stages.core.errors import UsageError

APPLICATION_ID = 0x47524C4E  # "GRLN"
QUARTER_HOUR_S = 900
DAY_S = 86400
# Each commit is flushed to the disk. An automatic checkpoint runs without the write lock, which is
# unsafe before SQLite 3.51.3, so checkpoints are left to `StoreDatabase` and to the last `close`.
_WRITER_PRAGMAS = "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 0;"
_WIDEN_RANGE = """
    INSERT INTO quarter_hour_ranges
    VALUES (CAST(new.graded_at / 900 AS INT) * 900, new.piece, new.piece)
    ON CONFLICT DO UPDATE SET low = min(low, new.piece), high = max(high, new.piece)"""
_LOT_MEASURES = (
    *("pieces", "area_m2", "priced_pieces", "value"),
    *("planned_pieces", "planned_area_m2", "used_area_m2", "planned_value"),
)
_LOT_MEASURE_COLUMNS = ", ".join(f"{name} NUMERIC NOT NULL" for name in _LOT_MEASURES)


def _format_lot_day_upsert(row: str, sign: str) -> str:
    """Return the SQL that adds a trigger's `row` of `lot_pieces` to `lot_days`, with `sign`."""
    values = ", ".join(f"{sign}{row}.{name}" for name in _LOT_MEASURES)
    updates = ", ".join(f"{name} = {name} + excluded.{name}" for name in _LOT_MEASURES)
    return f"""INSERT INTO lot_days VALUES (
        CAST({row}.graded_at / {DAY_S} AS INT) * {DAY_S}, {row}.lot, {row}.status, {row}.grade,
        {values}
    ) ON CONFLICT DO UPDATE SET {updates}"""


# The store's version is how many of these have run. A released one is never changed.
MIGRATIONS = [
    """
    CREATE TABLE runs (id INTEGER PRIMARY KEY, started_at REAL NOT NULL);
    CREATE TABLE versions (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,
        content TEXT NOT NULL  -- the rules, or the model's manifest, as JSON
    );
    CREATE TABLE pieces (
        id INTEGER PRIMARY KEY, piece_id TEXT NOT NULL UNIQUE, source TEXT NOT NULL, origin TEXT,
        entered_at REAL NOT NULL
    );
    CREATE INDEX pieces_by_origin ON pieces (origin) WHERE origin IS NOT NULL;
    CREATE TABLE verdicts (
        piece INTEGER PRIMARY KEY REFERENCES pieces, graded_at REAL NOT NULL,
        status TEXT NOT NULL, grade TEXT, sorter_grade TEXT,
        model INTEGER REFERENCES versions, rules INTEGER REFERENCES versions,
        result TEXT NOT NULL  -- the whole JSON line
    );
    CREATE INDEX verdicts_by_time ON verdicts (graded_at);
    CREATE INDEX verdicts_by_status ON verdicts (status);
    CREATE INDEX verdicts_by_grade ON verdicts (grade);
    CREATE TABLE defects (
        class TEXT NOT NULL, piece INTEGER NOT NULL REFERENCES pieces, number INTEGER NOT NULL,
        confidence REAL, x_mm REAL, y_mm REAL, across_mm REAL, along_mm REAL,
        PRIMARY KEY (class, piece, number)
    ) WITHOUT ROWID;
    CREATE TABLE quarter_hours (
        starts_at INTEGER NOT NULL, status TEXT NOT NULL, grade TEXT NOT NULL,
        pieces INTEGER NOT NULL, defects INTEGER NOT NULL, area_m2 REAL NOT NULL, value REAL,
        PRIMARY KEY (starts_at, status, grade)
    ) WITHOUT ROWID;
    CREATE TABLE thumbnails (
        id INTEGER PRIMARY KEY, piece INTEGER NOT NULL REFERENCES pieces, face TEXT,
        taken_at REAL NOT NULL,
        bytes_so_far INTEGER NOT NULL,  -- a running total, so that the size limit needs no scan
        jpeg BLOB NOT NULL
    );
    CREATE INDEX thumbnails_by_piece ON thumbnails (piece);
    """,
    f"""
    CREATE TABLE originals (  -- the first result of each piece whose verdict was replaced
        piece INTEGER PRIMARY KEY REFERENCES pieces, result TEXT NOT NULL
    );
    CREATE TABLE set_aside (  -- the last result of each such piece that has left its batch
        piece INTEGER PRIMARY KEY REFERENCES pieces, result TEXT NOT NULL
    );
    CREATE TABLE corrected_pictures (  -- copies that are never deleted, to train on
        piece INTEGER NOT NULL REFERENCES pieces, face TEXT, jpeg BLOB NOT NULL
    );
    CREATE INDEX corrected_pictures_by_piece ON corrected_pictures (piece);
    CREATE TABLE more_origins (  -- of a document's other pages
        origin TEXT PRIMARY KEY, piece INTEGER NOT NULL REFERENCES pieces
    ) WITHOUT ROWID;
    CREATE TABLE rule_changes (
        id INTEGER PRIMARY KEY, applied_at REAL NOT NULL, applied_by TEXT,
        version TEXT NOT NULL, toml TEXT NOT NULL,
        replaces TEXT  -- the version of the rule file that it stands in for, while it does
    );
    CREATE TABLE recent_pictures (  -- as thumbnails, whose room they must not take
        id INTEGER PRIMARY KEY, piece INTEGER NOT NULL REFERENCES pieces, face TEXT,
        taken_at REAL NOT NULL, bytes_so_far INTEGER NOT NULL, jpeg BLOB NOT NULL
    );
    CREATE INDEX recent_pictures_by_piece ON recent_pictures (piece);
    -- With these two, any mix of filters is a seek, however few pieces match it.
    CREATE INDEX verdicts_by_status_and_grade ON verdicts (status, grade);
    CREATE TABLE pieces_by_class (
        class TEXT NOT NULL, status TEXT NOT NULL, grade TEXT NOT NULL, piece INTEGER NOT NULL,
        PRIMARY KEY (class, status, grade, piece)
    ) WITHOUT ROWID;
    INSERT OR IGNORE INTO pieces_by_class
        SELECT class, status, coalesce(grade, ''), piece FROM defects JOIN verdicts USING (piece);
    -- And a span of time is a range of pieces, even where the clock was set back.
    CREATE TABLE quarter_hour_ranges (
        starts_at INTEGER PRIMARY KEY, low INTEGER NOT NULL, high INTEGER NOT NULL
    );
    INSERT INTO quarter_hour_ranges SELECT CAST(graded_at / 900 AS INT) * 900,
        min(piece), max(piece) FROM verdicts GROUP BY 1;
    CREATE TRIGGER verdict_added AFTER INSERT ON verdicts BEGIN {_WIDEN_RANGE}; END;
    CREATE TRIGGER verdict_moved AFTER UPDATE OF graded_at ON verdicts BEGIN {_WIDEN_RANGE}; END;
    CREATE TRIGGER defect_added AFTER INSERT ON defects BEGIN
        INSERT OR IGNORE INTO pieces_by_class
        SELECT new.class, status, coalesce(grade, ''), piece FROM verdicts WHERE piece = new.piece;
    END;
    CREATE TRIGGER defect_removed AFTER DELETE ON defects BEGIN
        DELETE FROM pieces_by_class WHERE (class, status, grade, piece) = (
            SELECT old.class, status, coalesce(grade, ''), piece FROM verdicts
            WHERE piece = old.piece
        );
    END
    """,
    f"""
    CREATE TABLE lots (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL, order_name TEXT NOT NULL,
        supplier TEXT NOT NULL, thickness_mm REAL
    );
    CREATE INDEX lots_by_name ON lots (name, order_name, supplier, thickness_mm);
    CREATE TABLE lot_changes (  -- the newest has the current lot, or NULL for none
        id INTEGER PRIMARY KEY, set_at REAL NOT NULL, channel TEXT NOT NULL, author TEXT,
        lot INTEGER REFERENCES lots
    );
    CREATE TABLE lot_pieces (
        piece INTEGER PRIMARY KEY REFERENCES pieces, lot INTEGER NOT NULL REFERENCES lots,
        graded_at REAL NOT NULL, status TEXT NOT NULL, grade TEXT NOT NULL, {_LOT_MEASURE_COLUMNS}
    );
    CREATE INDEX lot_pieces_by_lot ON lot_pieces (lot);
    CREATE TABLE lot_days (  -- the sums of lot_pieces, by UTC day
        starts_at INTEGER NOT NULL, lot INTEGER NOT NULL, status TEXT NOT NULL, grade TEXT NOT NULL,
        {_LOT_MEASURE_COLUMNS}, PRIMARY KEY (starts_at, lot, status, grade)
    ) WITHOUT ROWID;
    CREATE TRIGGER lot_piece_added AFTER INSERT ON lot_pieces BEGIN
        {_format_lot_day_upsert("new", "")};
    END;
    CREATE TRIGGER lot_piece_removed AFTER DELETE ON lot_pieces BEGIN
        {_format_lot_day_upsert("old", "-")};
    END;
    CREATE INDEX originals_by_status ON originals (piece, result ->> 'status');  -- for trends
    CREATE TABLE status_totals (status TEXT PRIMARY KEY, pieces INTEGER NOT NULL) WITHOUT ROWID;
    INSERT INTO status_totals SELECT status, sum(pieces) FROM quarter_hours GROUP BY status;
    CREATE TRIGGER quarter_hour_added AFTER INSERT ON quarter_hours BEGIN
        INSERT INTO status_totals VALUES (new.status, new.pieces)
        ON CONFLICT DO UPDATE SET pieces = pieces + excluded.pieces;
    END;
    CREATE TRIGGER quarter_hour_changed AFTER UPDATE ON quarter_hours BEGIN
        UPDATE status_totals SET pieces = pieces + new.pieces - old.pieces
        WHERE status = new.status;
    END;
    CREATE TABLE archives (  -- files that hold the result lines of one month, up to last_piece
        name TEXT PRIMARY KEY, month TEXT NOT NULL, last_piece INTEGER NOT NULL,
        sha256 TEXT NOT NULL, is_complete INTEGER NOT NULL  -- whether the stubs are all written
    );
    CREATE TABLE audits (  -- a random sample of the pieces that were ok
        piece INTEGER PRIMARY KEY REFERENCES pieces, graded_at REAL NOT NULL, model TEXT NOT NULL,
        grade_error INTEGER  -- by how many grades the line over-graded it; NULL until audited
    );
    CREATE INDEX audits_by_time ON audits (graded_at);
    CREATE INDEX pending_audits ON audits (piece) WHERE grade_error IS NULL;
    CREATE TABLE model_files (  -- of each model in a shadow trial
        version TEXT NOT NULL, name TEXT NOT NULL, content BLOB NOT NULL, UNIQUE (version, name)
    );
    CREATE TABLE model_changes (
        id INTEGER PRIMARY KEY, applied_at REAL NOT NULL, applied_by TEXT NOT NULL,
        version TEXT NOT NULL, previous_version TEXT NOT NULL,
        replaces TEXT  -- the version of the config's model that it stands in for, while it does
    );
    CREATE TABLE model_readings (  -- of the stored images of corrected pieces
        model TEXT NOT NULL, piece INTEGER NOT NULL REFERENCES pieces, is_seen INTEGER NOT NULL,
        faces TEXT NOT NULL,  -- a JSON array of results; empty if an image is missing
        UNIQUE (model, piece)
    );
    CREATE TABLE shadow_trials (
        id INTEGER PRIMARY KEY, line_model TEXT NOT NULL, shadow_model TEXT NOT NULL,
        started_at REAL NOT NULL, updated_at REAL NOT NULL, skipped INTEGER NOT NULL,
        UNIQUE (line_model, shadow_model)
    );
    CREATE TABLE shadow_totals (
        trial INTEGER NOT NULL REFERENCES shadow_trials,
        line_status TEXT NOT NULL, line_grade TEXT NOT NULL,
        shadow_status TEXT NOT NULL, shadow_grade TEXT NOT NULL, pieces INTEGER NOT NULL,
        PRIMARY KEY (trial, line_status, line_grade, shadow_status, shadow_grade)
    ) WITHOUT ROWID;
    CREATE TABLE shadow_disagreements (
        trial INTEGER NOT NULL REFERENCES shadow_trials, piece INTEGER NOT NULL REFERENCES pieces,
        result TEXT NOT NULL,  -- the shadow model's JSON line
        UNIQUE (trial, piece)
    )
    """,
]


def is_store(path: Path) -> bool:
    """Return whether `path` is an SQLite database.

    Never call this with the store open: closing any descriptor drops the process's POSIX locks.
    """
    try:
        with path.open("rb") as file:
            return path.is_file() and file.read(16) == b"SQLite format 3\0"
    except OSError:
        return False


def open_for_writing(
    path: Path, migrations: list[str] = MIGRATIONS, timeout_s: float = 1
) -> sqlite3.Connection:
    """Create or open the store at `path` in WAL mode, and run its pending `migrations`.

    Each migration is one transaction. `timeout_s` limits the wait for another connection's lock.
    """
    connection = sqlite3.connect(path, timeout=timeout_s, check_same_thread=False)
    try:
        version = _read_schema_version(connection, path, len(migrations))
        connection.executescript(f"PRAGMA journal_mode = WAL; {_WRITER_PRAGMAS}")
        _migrate(connection, version, migrations)
    except BaseException:
        connection.close()
        raise
    return connection


def open_for_editing(path: Path, timeout_s: float = 5) -> sqlite3.Connection:
    """Open the existing store at `path` for short transactions, keeping its journal mode.

    `timeout_s` limits the wait for a lock, which a daemon may hold.
    """
    connection = _open_existing(path, "rw", timeout_s)
    connection.executescript(_WRITER_PRAGMAS)
    _migrate(connection, _read_schema_version(connection, path, len(MIGRATIONS)), MIGRATIONS)
    return connection


def open_for_reading(path: Path) -> sqlite3.Connection:
    """Open the existing store at `path` read-only, after migrating it if it is outdated."""
    connection = _open_existing(path, "ro")
    version = _read_schema_version(connection, path, len(MIGRATIONS))
    if version < len(MIGRATIONS):
        try:
            open_for_editing(path).close()
        except sqlite3.OperationalError:  # the file is read-only: migrate a temporary copy
            copy = sqlite3.connect("", check_same_thread=False)
            connection.backup(copy)
            connection.close()
            _migrate(copy, _read_schema_version(copy, path, len(MIGRATIONS)), MIGRATIONS)
            return copy
    return connection


def open_if_readable(path: Path) -> sqlite3.Connection | None:
    """Open the store for reading, or return None if there is no valid store at `path`.

    Raises `StoreError` if it is locked against readers: its content is then unknown.
    """
    try:
        return open_for_reading(path)
    except UsageError as error:
        if error.__cause__ and is_busy_error(error.__cause__):
            raise error.__cause__ from None
        return None


def copy_store(source: Path, destination: Path) -> None:
    """Write a consistent copy of the store at `source` to the new file `destination`.

    Neither is migrated, so the release that wrote `source` still opens it.
    """
    with contextlib.closing(_open_existing(source, "ro")) as connection:
        connection.execute("VACUUM INTO ?", (str(destination),))


def disable_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Leave the store as a single file, unless another connection has it open."""
    with contextlib.suppress(sqlite3.OperationalError):
        connection.execute("PRAGMA journal_mode = DELETE")


def _open_existing(path: Path, mode: str, timeout_s: float = 5) -> sqlite3.Connection:
    if not path.is_file():
        raise UsageError(f"store: {path} is {'a directory' if path.is_dir() else 'not there'}")
    if Path(f"{path.resolve()}-wal").exists():  # it may be live on the host that shares it
        check_local_file_system(path)
    connection = sqlite3.connect(
        f"{path.resolve().as_uri()}?mode={mode}",
        timeout=timeout_s,
        uri=True,
        check_same_thread=False,
    )
    try:
        version = _read_schema_version(connection, path, len(MIGRATIONS))
    except sqlite3.DatabaseError as error:
        connection.close()
        if mode == "ro" and error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
            # A killed writer left a hot journal, which only a writable connection rolls back.
            _open_existing(path, "rw", timeout_s).close()
            return _open_existing(path, mode, timeout_s)
        raise UsageError(f"store: {path} cannot be read: {error}") from error
    if not version:
        raise UsageError(f"store: {path} is not a result store")
    return connection


def _migrate(connection: sqlite3.Connection, version: int, migrations: list[str]) -> None:
    for next_version, script in enumerate(migrations[version:], version + 1):
        with connection:
            connection.executescript(
                f"BEGIN IMMEDIATE; {script}; PRAGMA application_id = {APPLICATION_ID}; "
                f"PRAGMA user_version = {next_version}; COMMIT;"
            )


def _read_schema_version(connection: sqlite3.Connection, path: Path, max_version: int) -> int:
    application_id, version, table_count = (
        connection.execute(query).fetchone()[0]
        for query in (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "SELECT count(*) FROM sqlite_master",
        )
    )
    if application_id != APPLICATION_ID and table_count:
        raise UsageError(f"store: {path} is another program's database")
    if version > max_version:
        raise UsageError(
            f"store: {path} has version {version}, not {max_version}: upgrade Gradeline"
        )
    return version
