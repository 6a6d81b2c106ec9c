"""Stored pieces: found by filters, and one at a time."""

import functools
from datetime import datetime
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel, Field

from gradeline.outputs.formats.parser import parse_result
from gradeline.review.stored_results import get_newest_graded, get_result, get_results
from gradeline.store import queries
from gradeline.store.connection import StoreConnection
from gradeline.store.corrections import get_original_line
from gradeline.store.queries import MAX_ROW_ID
from gradeline.web.context import AppContext, AppContextDep, PieceNumber
from gradeline.web.routes.paper import Paper, create_paper
from gradeline.web.schemas import PieceRow, PieceView, create_piece_row, create_piece_view
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Status
from gradeline_stages.core.schema import normalize_name

MIN_YEAR, MAX_YEAR = 1970, 9000  # exclusive
MAX_COUNT = 10_000
IMAGE_CACHE_SIZE = 16  # every open console requests the same newest images

router = APIRouter(tags=["history"])
TimestampQuery = Annotated[
    datetime | None, Query(description="ISO 8601; local unless it says otherwise.")
]
ScanLimitQuery = Annotated[
    int | None,
    Query(ge=0, le=60_000, description="Ends a scan for `search` or `lot` early, after this time."),
]


class Page(BaseModel):
    pieces: list[PieceRow] = Field(description="The newest first.")
    before: int | None = Field(description="Asks for the next page; None on the last.")


class PieceCount(BaseModel):
    count: int
    is_exact: bool = Field(description=f"Counting stops at {MAX_COUNT:,}, or at `scan_ms`.")


class PieceDetail(PieceView):
    original: PieceRow | None = Field(description="Its first verdict, if it has another now.")
    paper: Paper | None = Field(description="Of a form.")


def _validate_time_span(
    since: TimestampQuery = None, until: TimestampQuery = None
) -> tuple[datetime | None, datetime | None]:
    if any(timestamp and not MIN_YEAR < timestamp.year < MAX_YEAR for timestamp in (since, until)):
        raise UsageError(f"since, until: the year must lie between {MIN_YEAR} and {MAX_YEAR}")
    return since, until


TimeSpanDep = Annotated[tuple[datetime | None, datetime | None], Depends(_validate_time_span)]


def _create_query_filter(
    context: AppContextDep,
    span: TimeSpanDep,
    status: Status | None = None,
    grade: str | None = None,
    defect_class: Annotated[str | None, Query(alias="class")] = None,
    piece: Annotated[str, Query(description="An id, or what stands before its `~`.")] = "",
    search: Annotated[str, Query(description="Part of an id, or of a field's value.")] = "",
    lot: Annotated[str, Query(description="A lot's name.")] = "",
) -> queries.QueryFilter:
    if grade:
        with context.open_reader() as connection:
            grade = queries.resolve_grade_name(connection, grade.strip())
    label = defect_class and normalize_name(defect_class)
    newest = None
    if search := search.strip():
        with context.open_reader() as connection:
            newest = get_newest_graded(connection)
    is_form = bool(newest and newest.is_form)
    return queries.QueryFilter(
        *span,
        status,
        grade,
        label,
        name=piece.strip(),
        search=search,
        searches_fields=is_form,
        lot=lot.strip(),
    )


QueryFilterDep = Annotated[queries.QueryFilter, Depends(_create_query_filter)]


@router.get("/pieces", name="pieces")
def list_pieces(
    context: AppContextDep,
    query_filter: QueryFilterDep,
    before: Annotated[int, Query(ge=1, le=MAX_ROW_ID)] = MAX_ROW_ID,
    limit: Annotated[int, Query(ge=1, le=queries.PAGE_SIZE)] = 50,
    scan_ms: ScanLimitQuery = None,
) -> Page:
    """A page of the pieces that match every filter given."""
    with context.open_reader() as connection:
        row_ids, cursor = queries.find_newest_pieces(
            connection, query_filter, before, limit, scan_ms and scan_ms / 1000
        )
        results = get_results(connection, row_ids)
    return Page(
        pieces=[create_piece_row(row_id, result) for row_id, result in results.items()],
        before=cursor,
    )


@router.get("/piece-count", name="piece_count")
def count_pieces(
    context: AppContextDep, query_filter: QueryFilterDep, scan_ms: ScanLimitQuery = None
) -> PieceCount:
    """How many pieces match every filter given."""
    with context.open_reader() as connection:
        row_ids, cursor = queries.find_newest_pieces(
            connection, query_filter, MAX_ROW_ID, MAX_COUNT, scan_ms and scan_ms / 1000
        )
    return PieceCount(count=len(row_ids), is_exact=cursor is None)


@router.get("/pieces/{number}", name="piece")
def get_piece(context: AppContextDep, number: PieceNumber) -> PieceDetail:
    """A piece with its regions or fields, its reasons and its corrections."""
    with context.open_reader() as connection:
        return create_piece_detail(context, connection, number)


@router.get(
    "/pieces/{number}/picture",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}},
    name="picture",
)
def get_piece_image(
    context: AppContextDep,
    number: PieceNumber,
    part: Annotated[str, Query(description="A face, or a form's field.")] = "",
) -> Response:
    headers = {"cache-control": "private, max-age=60"}
    return Response(
        _load_jpeg(context, number, part or None), headers=headers, media_type="image/jpeg"
    )


@functools.lru_cache(IMAGE_CACHE_SIZE)
def _load_jpeg(context: AppContext, row_id: int, part: str | None) -> bytes:
    with context.open_reader() as connection:
        if jpeg := context.images.get_jpeg(connection, row_id, part):
            return jpeg
    raise HTTPException(HTTPStatus.NOT_FOUND, f"piece number {row_id} has no such image")


def create_piece_detail(
    context: AppContext, connection: StoreConnection, row_id: int
) -> PieceDetail:
    """Return the view of the piece `row_id`, with its original verdict if that was replaced."""
    view = create_piece_view(context, connection, row_id, get_result(connection, row_id))
    original_line = get_original_line(connection, row_id)
    original = create_piece_row(row_id, parse_result(original_line)) if original_line else None
    paper = create_paper(context, connection, row_id) if view.is_form else None
    return PieceDetail(**dict(view), original=original, paper=paper)
