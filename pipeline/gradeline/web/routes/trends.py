"""The line by hour, and the measured agreement of its `ok` verdicts with audits."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from gradeline.review.proportions import compute_confidence_interval
from gradeline.store.audits import count_audit_outcomes, count_pending_audits
from gradeline.store.trends import HOUR_S, compute_hour_totals
from gradeline.web.context import AppContextDep

MAX_HOUR_COUNT = 31 * 24

router = APIRouter(tags=["trends"])


class Hour(BaseModel):
    starts_at: datetime
    pieces: int = Field(description="Without empty frames.")
    sent_to_review: int = Field(description="As first graded, so resolved ones count.")
    failed: int
    defects: int
    grades: dict[str, int] = Field(description="Of the pieces that are ok now.")


class Audit(BaseModel):
    model: str
    sampled: int
    audited: int
    agreed: int
    over_graded: int
    agreement_interval: tuple[float, float] = Field(description="95%, by Clopper-Pearson.")


class Trends(BaseModel):
    hours: list[Hour] = Field(description="The oldest first; the last is in progress.")
    audits: list[Audit] = Field(description="Of those hours, for each model, the newest first.")
    pending_audits: int


@router.get("/trends", name="trends")
def get_trends(
    context: AppContextDep, hours: Annotated[int, Query(ge=1, le=MAX_HOUR_COUNT)] = 24
) -> Trends:
    """Totals by the server's clock hours, and the outcomes of the audits in them."""
    current_hour = datetime.now().replace(minute=0, second=0, microsecond=0)
    since = int(current_hour.timestamp()) - (hours - 1) * HOUR_S
    with context.open_reader() as connection:
        totals = compute_hour_totals(connection, since, hours)
        outcomes = count_audit_outcomes(connection, since)
        pending_count = count_pending_audits(connection)
    return Trends(
        hours=[
            Hour(
                starts_at=datetime.fromtimestamp(since + index * HOUR_S, UTC),
                pieces=hour.piece_count,
                sent_to_review=hour.review_count,
                failed=hour.failed_count,
                defects=hour.defect_count,
                grades=hour.grades,
            )
            for index, hour in enumerate(totals)
        ],
        audits=[
            Audit(
                model=counts.model,
                sampled=counts.sampled_count,
                audited=counts.audited_count,
                agreed=counts.agreed_count,
                over_graded=counts.over_graded_count,
                agreement_interval=compute_confidence_interval(
                    counts.agreed_count, counts.audited_count
                ),
            )
            for counts in outcomes
        ],
        pending_audits=pending_count,
    )
