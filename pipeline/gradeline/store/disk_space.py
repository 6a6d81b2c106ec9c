"""How fast a store grows, and how much space is left for it."""

import shutil
import sqlite3
from pathlib import Path
from typing import NamedTuple

from gradeline.store.schema import DAY_S

RATE_WINDOW_DAYS = 7
SAMPLE_PIECE_COUNT = 200
ROW_OVERHEAD_FACTOR = 1.25  # for the other tables, the indexes and partly filled pages


class DiskSpace(NamedTuple):
    free_bytes: int  # of the file system
    reusable_bytes: int  # free pages inside the store, as archiving leaves them
    growth_bytes_per_day: float


def measure_disk_space(connection: sqlite3.Connection, store_path: Path, now: float) -> DiskSpace:
    """Measure the store at `store_path`, with its growth in the week before `now` (epoch seconds).

    The rate is that of the days on which the line ran, so a holiday does not hide it.
    """
    (reusable_bytes,) = connection.execute(
        "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
    ).fetchone()
    piece_count, day_count = connection.execute(
        f"""SELECT total(pieces), count(DISTINCT CAST((:now - starts_at) / {DAY_S} AS INT))
        FROM quarter_hours WHERE starts_at > :now - {RATE_WINDOW_DAYS * DAY_S}""",
        {"now": now},
    ).fetchone()
    (line_bytes,) = connection.execute(
        """SELECT coalesce(avg(length(result)), 0)
        FROM (SELECT result FROM verdicts ORDER BY piece DESC LIMIT ?)""",
        (SAMPLE_PIECE_COUNT,),
    ).fetchone()
    growth = ROW_OVERHEAD_FACTOR * line_bytes * piece_count / max(day_count, 1)
    return DiskSpace(shutil.disk_usage(store_path).free, reusable_bytes, growth)
