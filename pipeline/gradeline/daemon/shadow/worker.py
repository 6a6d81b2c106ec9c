"""The shadow process: `python -m gradeline.daemon.shadow.worker DESCRIPTOR STORE`.

It only reads the store. At idle priority, a write lock could be held for arbitrarily long.
"""

import contextlib
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path

import cv2

from gradeline.daemon.shadow import protocol
from gradeline.jobs.aggregation import FaceAggregator, group_views_by_piece
from gradeline.review.images import StoreImages
from gradeline.review.model_readings import ModelRunner
from gradeline.store.connection import StoreError
from gradeline.store.models import ModelReading, find_unread_pieces
from gradeline.store.schema import open_for_reading
from gradeline.transport import serialization
from gradeline_stages.core.errors import GradelineError, UsageError
from gradeline_stages.core.piece import THUMBNAIL_ATTACHMENT, Piece
from gradeline_stages.core.stage import run_stages
from gradeline_stages.datasets.duplicates import parse_fingerprints


class ShadowGrader:
    """The line's model and the shadow model of `request`."""

    def __init__(self, request: protocol.LoadRequest) -> None:
        self._line, self._shadow = (
            ModelRunner(
                request.stages, spec.resources.load(), parse_fingerprints(spec.fingerprints_file)
            )
            for spec in (request.line, request.shadow)
        )
        spec = request.thumbnail_stage
        self._thumbnail_stages = [spec.build(self._shadow.resources)] if spec else []

    def grade_views(
        self, views: list[Piece], line_grades: list[str | None]
    ) -> list[protocol.ShadowVerdict]:
        """Return a verdict for each of `line_grades`; none if `views` show another piece count."""
        pieces = group_views_by_piece([self._shadow.grade_view(view) for view in views])
        if len(pieces) != len(line_grades):
            return []
        return list(map(self._create_verdict, pieces, line_grades, strict=True))

    def read_corrected_piece(self, store_path: Path) -> list[ModelReading]:
        """Return both readings of the newest corrected piece that lacks one, if there is one."""
        runners = (self._line, self._shadow)
        versions = [runner.resources.model.version for runner in runners]
        with (
            contextlib.suppress(StoreError, UsageError),  # the daemon reports a failing store
            contextlib.closing(open_for_reading(store_path)) as connection,
        ):
            for row_id in find_unread_pieces(connection, versions):
                return [r.read_stored_piece(connection, StoreImages(), row_id) for r in runners]
        return []

    def _create_verdict(self, faces: list[Piece], line_grade: str | None) -> protocol.ShadowVerdict:
        aggregator: FaceAggregator[None] = FaceAggregator(self._shadow.resources.rules)
        (result,) = aggregator.add_views([face.result for face in faces])
        verdict = protocol.ShadowVerdict(result.status, result.grade)
        if result.grade != line_grade:
            verdict.result_line = result.to_json().decode()
            for face in faces:
                run_stages(self._thumbnail_stages, face)
                if jpeg := face.attachments.get(THUMBNAIL_ATTACHMENT):
                    verdict.thumbnails.append((face.result.face, jpeg))
        return verdict


def serve_requests(channel: Connection, store_path: Path) -> None:
    """Answer the requests on `channel`, the first of which loads the models, until it closes."""
    while True:
        request, frames = protocol.receive_message(channel, protocol.Request)
        reply = protocol.Reply()
        try:
            match request:
                case protocol.LoadRequest():
                    grader = ShadowGrader(request)
                case protocol.GradeRequest(line_grades):
                    views = map(serialization.deserialize_piece, serialization.unpack_batch(frames))
                    reply.verdicts = grader.grade_views(list(views), line_grades)
                case protocol.ReadRequest():
                    reply.readings = grader.read_corrected_piece(store_path)
        except GradelineError as error:
            reply.error_message = str(error)
        protocol.send_message(channel, reply)


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a reload may be sent to the whole service
    cv2.setNumThreads(1)
    with contextlib.suppress(EOFError, ConnectionError):  # however the daemon ends
        serve_requests(Connection(int(sys.argv[1])), Path(sys.argv[2]))
