"""Queries on a result's list of corrections."""

from collections.abc import Iterable

from gradeline_stages.core.result import Correction


def get_active_corrections(corrections: Iterable[Correction], kind: str) -> dict[str, Correction]:
    """Return the newest correction of `kind` for each subject, unless it was withdrawn."""
    newest = {
        correction.subject: correction for correction in corrections if correction.kind == kind
    }
    return {
        subject: correction for subject, correction in newest.items() if correction.now is not None
    }
