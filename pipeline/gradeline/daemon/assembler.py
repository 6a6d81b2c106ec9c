"""Turn completed pieces into final results, through their job's aggregator."""

import time
from collections.abc import Callable
from dataclasses import replace

from gradeline.daemon.tracker import TrackedPiece
from gradeline.jobs.aggregation import Aggregator
from gradeline.jobs.job import Job
from gradeline.monitoring.alarms import Alarms
from gradeline_stages.core.fields import SCAN_NAME_PREFIX
from gradeline_stages.core.result import Result
from gradeline_stages.grading.grader import grade_result

MAX_BUFFERED_SCANS = 100  # further pages keep only their crops, which bounds the memory


class ResultAssembler:
    """Joins the faces of a piece at once, and the pages of a document as they complete.

    Each output is a piece with its final result. `clock` returns monotonic seconds.
    """

    def __init__(self, alarms: Alarms, clock: Callable[[], float] = time.monotonic) -> None:
        self._alarms = alarms
        self._clock = clock
        self._aggregator: Aggregator[TrackedPiece] | None = None
        self._job: Job | None = None  # that created the aggregator
        self._expires_at = 0.0

    def __len__(self) -> int:
        """Return the number of buffered pages."""
        return len(self._aggregator or ())

    def add(self, piece: TrackedPiece) -> list[tuple[TrackedPiece, Result]]:
        """Add the completed `piece`, and return the outputs that are now complete."""
        job = piece.job
        outputs = []
        # A document continues across a reload that leaves its templates unchanged.
        if job is not self._job and not (
            self and self._job and self._job.rules_version == job.rules_version
        ):
            outputs = self._flush()
            self._aggregator = job.create_aggregator()
            self._job = job
        assert self._aggregator is not None
        self._expires_at = self._clock() + job.config.line.join_timeout_s
        if job.buffers_views:
            piece.input_piece.views[0].image = None  # frees the pixels while the page is buffered
            if len(self) >= MAX_BUFFERED_SCANS:
                piece.thumbnails = [
                    (name, jpeg)
                    for name, jpeg in piece.thumbnails
                    if not str(name).startswith(SCAN_NAME_PREFIX)
                ]
        for view_result in piece.view_results:
            self._check_length(view_result, piece)
        results = self._aggregator.add_views(piece.view_results, piece)
        return outputs + [self._attach_piece(result) for result in results]

    def pop_expired(
        self, has_sources: bool, is_stopping: bool
    ) -> list[tuple[TrackedPiece, Result]]:
        """Return the buffered documents after `line.join_timeout_s`, or at once without sources.

        Call it only while no piece is in flight. If `is_stopping`, documents from a watched
        directory are discarded: the next run reads their pages again, with those that follow.
        """
        if not self or (has_sources and self._clock() < self._expires_at):
            return []
        return [
            (piece, result)
            for piece, result in self._flush()
            if not (is_stopping and piece.input_piece.source_key)
        ]

    def _flush(self) -> list[tuple[TrackedPiece, Result]]:
        results = self._aggregator.flush() if self._aggregator else []
        return [self._attach_piece(result) for result in results]

    def _attach_piece(self, result: Result) -> tuple[TrackedPiece, Result]:
        assert self._aggregator is not None
        piece = _merge_pages(self._aggregator.pop_tags(result))
        result.piece_id = piece.piece_id
        return piece, piece.job.finalize_result(result)

    def _check_length(self, face: Result, piece: TrackedPiece) -> None:
        """Force a review outside `line.piece_length_mm`: encoder slip scales every length."""
        limits_mm = piece.job.config.line.piece_length_mm
        rules = piece.job.rules
        if not (limits_mm and rules and face.grade and face.length_mm):
            return
        min_mm, max_mm = limits_mm
        if {"top", "bottom"} & set(face.cut_sides) or min_mm <= face.length_mm <= max_mm:
            return
        reason = f"its length is {face.length_mm:.0f} mm, outside {min_mm:g} to {max_mm:g} mm"
        self._alarms.raise_alarm("piece_length", f"{piece.piece_id}: {reason}", face.face or "")
        face.doubts.append(reason)
        grade_result(face, rules)


def _merge_pages(pages: list[TrackedPiece]) -> TrackedPiece:
    """Return the first of `pages`, with the source keys and the thumbnails of all of them."""
    if len(pages) == 1:
        return pages[0]
    inputs = [page.input_piece for page in pages]
    extra_keys = [page.source_key for page in inputs[1:] if page.source_key]
    extra_keys += [key for page in inputs for key in page.extra_source_keys]
    input_piece = replace(
        inputs[0], extra_source_keys=tuple(extra_keys), arrived_at=inputs[-1].arrived_at
    )
    thumbnails = {name: jpeg for page in pages for name, jpeg in page.thumbnails}
    return replace(pages[0], input_piece=input_piece, thumbnails=list(thumbnails.items()))
