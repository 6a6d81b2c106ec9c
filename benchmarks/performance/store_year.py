"""Response times of the console on a store of one year: five million boards, by default.

The last boards are written as a daemon writes them. The earlier ones are filled in by bulk SQL, as
`gradeline archive` leaves them: they have every row that the console queries, and their stubs
point into one real archive. Only their rows in `defects`, which it does not scan, are left out.
"""

import contextlib
import http.client
import itertools
import statistics
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

import msgspec
import psutil

from benchmarks.accuracy.cutting import FRAMES_PER_BOARD, join_frames
from benchmarks.performance.console import fetch_url, start_console
from benchmarks.support.commands import (
    FRAME_SCALE_OPTION,
    JSONL_OPTION,
    create_parser,
    time_command,
)
from gradeline.jobs.loader import load_job
from gradeline.outputs.directory.reader import read_results
from gradeline.review.stored_results import get_result
from gradeline.store.archive import archive_months
from gradeline.store.lots import Measures, add_lot_change
from gradeline.store.models import MAX_SCORED_PIECES, ModelReading, add_model_reading
from gradeline.store.schema import DAY_S, open_for_writing
from gradeline.store.shadow_trials import Disagreement, add_disagreement, update_trial
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord, format_timestamp
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.result import Correction, Result

YEAR_S = 365 * DAY_S
RECENT_COUNT = 5000  # of the pieces that are not archived
LOT_COUNT = 3650
SUPPLIER_COUNT = 40
SAMPLING_INTERVAL = 100  # one piece in this many is audited, and one in the last month corrected
SCAN_MS = 50  # as the History view asks


def load_boards(results_path: Path) -> list[Result]:
    """Join the frames of `results_path` into boards, each with the verdict of its first frame."""
    frames = [frame for frame in read_results(results_path) if frame.grade]
    boards = []
    for group in itertools.batched(frames, FRAMES_PER_BOARD, strict=False):
        joined = join_frames(list(group), [frame.regions for frame in group])
        board = msgspec.structs.replace(group[0], length_mm=joined.length_mm, misses=[])
        board.defects, board.candidates = joined.regions, []
        board.filter_defects(board.threshold)
        boards.append(board)
    return boards


def format_piece_id(row_id: int) -> str:
    return f"20270301T060000-7-{row_id:07d}"


def fill_store(store: Path, boards: list[Result], piece_count: int) -> None:
    """Create `store` with `piece_count` copies of `boards`, evenly spaced over the last year."""
    start, interval_s = time.time() - YEAR_S, YEAR_S / piece_count
    lot_size = max(piece_count // LOT_COUNT, 1)
    versions = load_job().versions
    archived_count = piece_count - RECENT_COUNT

    def get_lot(index: int) -> Lot:
        return Lot(f"L{index}", f"PO {index // 3}", f"Supplier {index % SUPPLIER_COUNT}", 22.0)

    def add_boards(row_ids: range) -> None:
        with connection:
            for row_id in row_ids:
                board, timestamp = boards[(row_id - 1) % len(boards)], start + interval_s * row_id
                board.piece_id = format_piece_id(row_id)
                board.graded_at, board.lot = (
                    format_timestamp(timestamp),
                    get_lot(row_id // lot_size),
                )
                entry = PieceEntry(board.piece_id, "camera", None, timestamp)
                StoreWriter(connection).add_verdict(
                    VerdictRecord(entry, board, timestamp, versions, [])
                )

    with contextlib.closing(open_for_writing(store)) as connection:
        with connection:
            StoreWriter(connection).begin_run("reinspect")
            for index in range(piece_count // lot_size + 1):
                add_lot_change(connection, get_lot(index), "option")
        add_boards(range(1, len(boards) + 1))
        connection.execute("CREATE TEMP TABLE lines AS SELECT piece, result FROM verdicts")
        list(archive_months(store, datetime.now()))
        triggers = dict(
            connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'")
        )
        source = f"(id - 1) % {len(boards)} + 1"
        sums = ", ".join(f"sum({name})" for name in Measures._fields)
        connection.executescript(f"""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -200000;
            BEGIN; {"".join(f"DROP TRIGGER {name};" for name in triggers)}
            CREATE TEMP TABLE sources (piece INTEGER PRIMARY KEY, status, grade, sorter_grade,
                model, rules, result, area_m2);
            INSERT INTO sources SELECT piece, v.status, v.grade, sorter_grade, model, rules, result,
                area_m2 FROM verdicts AS v JOIN lot_pieces USING (piece);
            WITH RECURSIVE n(id) AS (SELECT {len(boards)} + 1 UNION ALL SELECT id + 1 FROM n)
            INSERT INTO pieces SELECT id, printf('20270301T060000-7-%07d', id), 'camera', NULL,
                {start} + {interval_s} * id FROM n LIMIT {archived_count - len(boards)};
            CREATE TEMP VIEW copies AS SELECT id, entered_at, sources.* FROM pieces
                CROSS JOIN sources ON piece = {source} WHERE id > {len(boards)};
            INSERT INTO verdicts SELECT id, entered_at, status, grade, sorter_grade, model, rules,
                result FROM copies;
            INSERT INTO lot_pieces SELECT id, id / {lot_size} + 1, entered_at, status, grade,
                1, area_m2, 1, 9.5, 1, area_m2, 0.9 * area_m2, 12.5 FROM copies;
            CREATE TEMP TABLE classes AS SELECT * FROM pieces_by_class;
            WITH RECURSIVE n(lap) AS (
                SELECT 1 UNION ALL SELECT lap + 1 FROM n LIMIT {archived_count // len(boards) - 1}
            ), groups AS (SELECT class, status, grade, json_group_array(piece) AS members
                FROM classes GROUP BY 1, 2, 3)
            INSERT INTO pieces_by_class SELECT class, status, grade, lap * {len(boards)} + value
                FROM groups CROSS JOIN n CROSS JOIN json_each(members);
            DELETE FROM quarter_hours; DELETE FROM quarter_hour_ranges; DELETE FROM lot_days;
            CREATE TEMP TABLE totals AS SELECT CAST(graded_at / 900 AS INT) * 900 AS starts_at, lot,
                status, grade, min(piece) AS low, max(piece) AS high,
                {", ".join(f"sum({name}) AS {name}" for name in Measures._fields)}
                FROM lot_pieces GROUP BY 1, 2, 3, 4;
            INSERT INTO quarter_hours SELECT starts_at, status, grade, sum(pieces),
                50 * sum(pieces), sum(area_m2), sum(value) FROM totals GROUP BY 1, 2, 3;
            REPLACE INTO status_totals SELECT status, sum(pieces) FROM totals GROUP BY 1;
            INSERT INTO quarter_hour_ranges SELECT starts_at, min(low), max(high) FROM totals
                GROUP BY 1;
            INSERT INTO lot_days SELECT starts_at / {DAY_S} * {DAY_S}, lot, status, grade, {sums}
                FROM totals GROUP BY 1, 2, 3, 4;
            INSERT INTO audits SELECT id, entered_at, '{boards[0].model}', nullif(id % 3, 2)
                FROM pieces WHERE id % {SAMPLING_INTERVAL} = 0;
            INSERT INTO originals SELECT id, result FROM pieces CROSS JOIN lines ON piece = {source}
                WHERE id > {piece_count * 11 // 12} AND id % {SAMPLING_INTERVAL} = 1;
            {";".join(triggers.values())}; COMMIT;""")
        add_boards(range(archived_count + 1, piece_count + 1))


def add_shadow_trial(store: Path, piece_count: int) -> None:
    """Correct as many of the last pieces as are scored, and let a shadow model disagree on them."""
    with contextlib.closing(open_for_writing(store)) as connection, connection:
        model_names = (get_result(connection, piece_count).model, "shadow@0")
        trial_id = update_trial(connection, model_names, Counter(), 0)
        for row_id in range(piece_count - MAX_SCORED_PIECES + 1, piece_count + 1):
            result = get_result(connection, row_id)
            line = result.to_json().decode()
            add_disagreement(connection, trial_id, Disagreement(result.piece_id, line, []))
            for name in model_names:
                add_model_reading(connection, ModelReading(name, row_id, False, f"[{line}]"))
            result.status = "ok"
            result.corrections = [Correction("", "", "grade", result.rules, None, result.grade)]
            StoreWriter(connection).replace_verdict(row_id, result)


def list_requests(piece_count: int) -> dict[str, list[str]]:
    """Return the paths that the console's views request, by view."""

    def format_age(fraction: float) -> str:
        return datetime.fromtimestamp(time.time() - YEAR_S * fraction, UTC).isoformat()

    spans: list[dict[str, str]] = [{}, {"since": format_age(1.1)}, {"until": format_age(0.01)}]
    spans.append({"since": format_age(0.55), "until": format_age(0.5)})
    combinations = itertools.product(
        spans,
        [{}, {"status": "review"}, {"status": "failed"}],
        [{}, {"grade": "A"}, {"grade": "C"}],
        [{}, {"class": "live_knot"}, {"class": "blue_stain"}],
    )
    filters = [span | status | grade | label for span, status, grade, label in combinations]
    filters += [{"piece": format_piece_id(piece_count // 2)}, {"before": str(piece_count // 2)}]
    scans = [{"lot": "L9"}, {"lot": "L9", "grade": "C"}, {"search": "2027"}, {"search": "nöne"}]
    row_ids = range(99, piece_count, piece_count // 20)
    month = urlencode({"since": format_age(1 / 12)})
    year = urlencode({"since": format_age(0.999), "until": format_age(0.001)})
    return {
        "live": ["about", "live", "lot"],
        "history": [f"pieces?{urlencode(values)}" for values in filters],
        "its count": [f"piece-count?{urlencode(values)}" for values in filters],
        "search or lot": [
            f"{path}?{urlencode(values)}&scan_ms={SCAN_MS}"
            for path in ("pieces", "piece-count")
            for values in scans
        ],
        "a piece": [f"pieces/{row_id}" for row_id in row_ids],
        "review": [f"review?after={row_id}" for row_id in row_ids],
        "shifts of a month": ["shifts", "shifts.csv"],
        "shifts of the year": [f"shifts?{year}"],
        "lots of a month": [f"lots?{month}", f"lots?{month}&by=supplier", f"lots.xlsx?{month}"],
        "lots of the year": [f"lots?{year}", f"lots?{year}&by=supplier"],
        "trends": ["trends", "trends?hours=168", "trends?hours=744"],
        "rules and models": ["rules", "models", "models/disagreements"],
    }


def report_response_times(store: Path, piece_count: int) -> None:
    """Print the response times of a console on `store`, on the second request of each path."""
    with start_console("console", store, "--port", 0) as (process, port):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        server = psutil.Process(process.pid)

        def time_request(path: str) -> tuple[float, float]:
            fetch_url(connection, f"api/{path}")  # loads kernels, and fills the page cache
            time.sleep(path == "live")  # its response is cached for a second
            start_time, start_cpu_s = time.perf_counter(), sum(server.cpu_times()[:2])
            fetch_url(connection, f"api/{path}")
            return time.perf_counter() - start_time, sum(server.cpu_times()[:2]) - start_cpu_s

        for view, paths in list_requests(piece_count).items():
            wall_s, cpu_s = zip(*map(time_request, paths), strict=True)
            print(
                f"{view} ({len(paths)}): median {1000 * statistics.median(wall_s):.0f} ms, "
                f"worst {1000 * max(wall_s):.0f} ms; worst CPU time {1000 * max(cpu_s):.0f} ms, "
                f"for {paths[cpu_s.index(max(cpu_s))]}",
                flush=True,
            )
        start_cpu_s = sum(server.cpu_times()[:2])
        fetch_url(connection, "api/pieces?search=none")
        print(
            f"a search of every id: {sum(server.cpu_times()[:2]) - start_cpu_s:.1f} s of CPU time"
        )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--pieces", type=int, default=5_000_000)
    parser.add_argument("--keep", type=Path, help="a directory in which to keep or reuse the store")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        results = (options.keep or Path(directory)) / "results.jsonl"
        if not results.exists():
            images = options.data / "vsb/val/images"
            time_command("grade", images, *FRAME_SCALE_OPTION, *JSONL_OPTION, output_path=results)
        boards = load_boards(results)
        if not (store := results.with_name(f"{options.pieces}.db")).exists():
            fill_store(store, boards, options.pieces)
            add_shadow_trial(store, options.pieces)
        line_kb = statistics.mean(len(board.to_json()) for board in boards) / 1000
        print(f"{options.pieces:,} pieces of {line_kb:.0f} kB; {store.stat().st_size / 1e9:.1f} GB")
        report_response_times(store, options.pieces)


if __name__ == "__main__":
    main()
