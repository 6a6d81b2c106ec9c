"""Optimistic concurrency control for corrections."""

import zlib

from gradeline.review.errors import ConflictError
from gradeline_stages.core.result import Correction, Result

MAX_LISTED_CORRECTIONS = 5


def compute_revision(result: Result) -> str:
    """Return a string that changes with `result`: its correction count, and a checksum."""
    return f"{len(result.corrections or [])}-{zlib.crc32(result.to_json()):08x}"


def check_revision(result: Result, revision: str) -> None:
    """Raise `ConflictError`, naming the later changes, unless `revision` is that of `result`."""
    if revision == compute_revision(result):
        return
    seen_count = int(revision.partition("-")[0])
    later_corrections = (result.corrections or [])[seen_count:][-MAX_LISTED_CORRECTIONS:]
    changes = "; ".join(map(_describe_correction, later_corrections)) or "it was graded again"
    raise ConflictError(
        f"{result.piece_id} has changed since it was shown: {changes}. "
        "Check it, and answer again if needed"
    )


def find_correction_before(
    result: Result, correction: Correction, timestamp: str
) -> Correction | None:
    """Return the correction that the one made at `timestamp` replaced, or None if it is the first.

    Raises `ConflictError` unless that is the newest one with the kind and subject of `correction`,
    and has its author.
    """
    history = [
        entry
        for entry in result.corrections or []
        if (entry.kind, entry.subject) == (correction.kind, correction.subject)
    ]
    if not history:
        raise ConflictError(f"{result.piece_id} has no correction of '{correction.subject}'")
    if (history[-1].at, history[-1].by) != (timestamp, correction.by):
        raise ConflictError(f"nothing was undone, because {_describe_correction(history[-1])}")
    return history[-2] if len(history) > 1 else None


def _describe_correction(correction: Correction) -> str:
    subject = "the verdict" if correction.kind == "grade" else correction.subject
    value = "its first reading" if correction.now is None else f"'{correction.now}'"
    if region := correction.region:
        value += f", {region.across_mm:.0f} x {region.along_mm:.0f} mm"
    return f"{correction.by} set {subject} to {value}"
