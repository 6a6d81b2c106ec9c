"""A daemon's store of graded pieces in lots, over several months."""

import contextlib
from datetime import datetime

from gradeline.store.schema import open_for_writing
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord, format_timestamp
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.result import Result, Trim
from support.console import SIMPLE
from support.grading import grade_defects, make_defect

NORTH = Lot("N-1", "PO 7", "Müller", 20.0)
FORMULA = Lot("=1+1", "", "MÜLLER", None)
START = datetime(2025, 1, 20).timestamp()


def create_piece(index, lot=NORTH):
    """Return a board of 0.1 x 2 m that is worth 10 whole, and 12 trimmed to 1.5 m."""
    knots = [make_defect("live_knot", 20)] * (index % 2)  # every second one is grade B
    result = grade_defects(SIMPLE, *knots, width=100, length=2000)
    result.piece_id = f"p{index}"
    result.value, result.trim = 10.0, Trim(result.grade, 0, 1500, 12.0)
    if lot:
        result.lot = lot
    return result


def create_verdict_record(result: Result, timestamp):
    result.graded_at = format_timestamp(timestamp)
    entry = PieceEntry(result.piece_id, result.source, None, timestamp)
    return VerdictRecord(entry, result, timestamp, {SIMPLE.version: SIMPLE.as_json}, [])


def write_store(path, results, interval_s=86400.0, start=START):
    """Add `results` to a daemon's store at `path`, one every `interval_s` from `start`."""
    with contextlib.closing(open_for_writing(path)) as connection, connection:
        writer = StoreWriter(connection)
        writer.begin_run("reinspect")
        for index, result in enumerate(results):
            writer.add_verdict(create_verdict_record(result, start + index * interval_s))
    return path
