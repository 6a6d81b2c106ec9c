"""Send a result to review after it has been graded."""

from gradeline_stages.core.result import Result
from gradeline_stages.grading.grader import REVIEW_REASON_PREFIX


def add_review_reason(result: Result, reason: str) -> None:
    """Add `reason` to `result`, which goes to review with its sections unless it has failed."""
    if result.status != "failed":
        result.status = "review"
        result.doubts = [*result.doubts, reason]
        result.reasons = [*result.reasons, REVIEW_REASON_PREFIX + reason]
        if result.trim:
            result.trim.status = "review"
        for section in result.plan.sections if result.plan else ():
            section.status = "review"
            section.reasons = [*section.reasons, REVIEW_REASON_PREFIX + reason]
