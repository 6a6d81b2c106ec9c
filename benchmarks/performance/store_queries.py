"""Queries on a store of ten million defects, beside those on a hundredth of that."""

import itertools
import tempfile
from pathlib import Path

import msgspec

from benchmarks.support.commands import (
    FRAME_SCALE_OPTION,
    JSONL_OPTION,
    create_parser,
    time_command,
)
from gradeline.outputs.directory.reader import read_results
from gradeline.store.schema import open_for_writing
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord

FIRST_TIMESTAMP = 1_800_000_000  # in January 2027
FRAMES_PER_PIECE = 8
PIECE_INTERVAL_S = 5
PIECES_PER_COMMIT = 1000
QUERIES: dict[str, list[object]] = {
    "the last 100": ["--last", 100],
    "one piece": ["--piece", "500"],
    "the last 100 in review": ["--status", "review", "--last", 100],
    "the last 100 with a crack": ["--class", "crack", "--last", 100],
    "an hour": ["--since", "2027-01-15T08:00Z", "--until", "2027-01-15T09:00Z"],
    "every shift": ["--shifts"],
}


def fill_store(path: Path, results_path: Path, min_defects: int) -> None:
    """Write pieces to a store at `path` until it has `min_defects` defects.

    Each piece has the defects of `FRAMES_PER_PIECE` frames of `results_path`, without outlines.
    """
    frames = list(read_results(results_path))
    pieces = []
    for start in range(0, len(frames) - FRAMES_PER_PIECE, FRAMES_PER_PIECE):
        defects = [
            defect for frame in frames[start : start + FRAMES_PER_PIECE] for defect in frame.defects
        ]
        defects = [
            msgspec.structs.replace(defect, outline_mm=[], probabilities={}) for defect in defects
        ]
        pieces.append(msgspec.structs.replace(frames[start], defects=defects, candidates=[]))
    writer = StoreWriter(open_for_writing(path))
    indexed_pieces = enumerate(itertools.cycle(pieces))
    defect_count = 0
    while defect_count < min_defects:
        with writer.connection:
            for index, result in itertools.islice(indexed_pieces, PIECES_PER_COMMIT):
                timestamp = FIRST_TIMESTAMP + PIECE_INTERVAL_S * index
                writer.add_verdict(
                    VerdictRecord(
                        PieceEntry(str(index), "", None, timestamp), result, timestamp, {}, []
                    )
                )
                defect_count += len(result.defects)
    writer.connection.close()


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--defects", type=int, default=10_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        results = Path(directory) / "results.jsonl"
        time_command(
            "grade",
            options.data / "vsb/val/images",
            *FRAME_SCALE_OPTION,
            *JSONL_OPTION,
            output_path=results,
        )
        for size in (options.defects // 100, options.defects):
            fill_store(path := Path(directory) / f"{size}.db", results, size)
            print(f"a store of {size:,} defects, {path.stat().st_size / 1e9:.2f} GB:")
            for title, query in QUERIES.items():
                seconds = time_command("results", "--store", path, *JSONL_OPTION, *query)
                print(f"  {title}: {seconds:.2f} s")


if __name__ == "__main__":
    main()
