"""Compare replayed verdicts with those that were recorded."""

import logging

from gradeline.jobs.job import get_software_version
from gradeline.monitoring.alarms import Alarms, log
from gradeline.sources.input_queue import InputPiece
from gradeline.sources.recording import RecordedInputPiece
from gradeline_stages.core.result import Result


def report_replay_difference(input_piece: InputPiece, result: Result, alarms: Alarms) -> None:
    """Log and count `result` if `input_piece` was recorded with another verdict or piece count."""
    if not isinstance(input_piece, RecordedInputPiece):
        return
    recorded = input_piece.recorded_piece
    verdicts = dict(enumerate([(recorded.status, recorded.grade), *recorded.other_verdicts], 1))
    recorded_status, recorded_grade = verdicts.get(result.piece_number, (None, None))
    is_same_count = len(verdicts) == result.piece_count
    if is_same_count and (recorded_status, recorded_grade) == (result.status, result.grade):
        return
    alarms.increment("replay_differences")
    log(
        "verdict_differs",
        logging.WARNING,
        piece_id=result.piece_id,
        status=result.status,
        grade=result.grade,
        software_version=get_software_version(),
        recorded_status=recorded_status,
        recorded_grade=recorded_grade,
        recorded_software_version=recorded.software_version,
    )
