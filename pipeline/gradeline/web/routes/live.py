"""What this console shows, and the line as it is now."""

import contextlib
import functools
import statistics
import time
from datetime import datetime
from pathlib import Path

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from gradeline.review.stored_results import get_newest_graded, get_newest_results, get_results
from gradeline.store import queries
from gradeline.store.connection import StoreConnection
from gradeline.store.images import list_newest_with_images
from gradeline.store.liveness import is_held_by_daemon
from gradeline.store.shifts import ShiftTotals, compute_shift_totals, get_shift_start
from gradeline.web.context import AppContext, AppContextDep
from gradeline.web.schemas import PieceView, create_piece_view
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.filenames import escape_filename
from gradeline_stages.core.result import Result

SHOWN_PIECE_COUNT = 6
LATENCY_SAMPLE_COUNT = 50
RATE_WINDOW_S = 60.0
STATUS_TIMEOUT_S = 5.0  # the daemon sends its status twice a second
IDLE_TIMEOUT_S = 30.0
CACHE_TTL_S = 1.0  # every open console gets the same response for this long

router = APIRouter(tags=["live"])


class About(BaseModel):
    title: str
    is_batch: bool
    is_form: bool
    views: list[str] = Field(description="Those that have something to show.")
    grades: list[str]
    classes: list[str]


class Alarm(BaseModel):
    alarm: str
    camera: str
    message: str


class Line(BaseModel):
    state: str
    problems: list[str]
    alarms: list[Alarm]
    model: str
    rules: str


class Live(BaseModel):
    line: Line | None = Field(description="None unless the daemon serves this console.")
    outage: str | None = Field(description="Why the line is not known to be running, if so.")
    pieces: list[PieceView] = Field(description="The newest first.")
    pieces_per_min: float
    latency_ms: float | None = Field(
        description=f"The median of the last {LATENCY_SAMPLE_COUNT} pieces."
    )
    worst_latency_ms: float | None
    shift_started_at: datetime | None = Field(description="None for a batch, all of which counts.")
    statuses: dict[str, int]
    grades: dict[str, int] = Field(description="Of the pieces that are ok, the best first.")


@router.get("/about", name="about")
def get_about(context: AppContextDep) -> About:
    """What there is to show and to filter by."""
    options = context.options
    newest = None
    grades = []
    classes = []
    if context.store:
        with context.open_reader() as connection:
            newest = get_newest_graded(connection)
            # Every scan so far may have failed.
            newest = newest or next(iter(get_newest_results(connection, 1).values()), None)
            grades = [*_get_active_grades(context, connection), *queries.list_grades(connection)]
            classes = [*(newest.classes if newest else []), *queries.list_classes(connection)]
    is_form = newest.is_form if newest else bool(options.templates)
    view_sources = dict.fromkeys(("live", "history", "review"), context.store) | {
        "label": options.settings.map,
        "rules": None if is_form else context.store,
        "lots": None if is_form else context.store,
        "trends": options.store,
        "models": None if is_form else options.store,
    }
    paths = (options.results_directory, options.store, *options.templates, options.settings.map)
    return About(
        title=next((escape_filename(Path(path).resolve().name) for path in paths if path), ""),
        is_batch=bool(context.directory_store),
        is_form=is_form,
        views=[view for view, source in view_sources.items() if source]
        + ["templates"] * bool(options.templates),
        grades=list(dict.fromkeys(grades)),
        classes=sorted({*classes, *options.classes}),
    )


@router.get("/live", response_model=Live, name="live")
def get_live(context: AppContextDep) -> Response:
    """The last pieces, this shift's totals, the rate, the latency and the alarms."""
    return Response(
        _render_live_json(context, time.monotonic() // CACHE_TTL_S), media_type="application/json"
    )


@functools.lru_cache(1)
def _render_live_json(context: AppContext, _cache_key: float) -> str:
    start_times = context.options.settings.shift_starts
    since = None if context.directory_store else get_shift_start(datetime.now(), start_times)
    with context.open_reader() as connection:
        newest = get_newest_results(connection, LATENCY_SAMPLE_COUNT)
        pieces_per_min = 0.0
        if not context.directory_store:
            pieces_per_min = queries.compute_pieces_per_minute(
                connection, time.time(), RATE_WINDOW_S
            )
        shown_results = _select_shown_results(connection, newest, pieces_per_min)
        total = ShiftTotals()
        for shift in compute_shift_totals(
            connection, queries.QueryFilter(since), start_times
        ).values():
            total.statuses += shift.statuses
            total.grades += shift.grades
        latencies = [r.latency_ms for r in newest.values() if r.latency_ms is not None]
        return Live(
            line=Line.model_validate(context.daemon_status) if context.daemon_status else None,
            outage=_describe_outage(context, next(iter(newest.values()), None)),
            pieces=[
                create_piece_view(context, connection, *pair) for pair in shown_results.items()
            ],
            pieces_per_min=round(pieces_per_min, 1),
            latency_ms=statistics.median(latencies) if latencies else None,
            worst_latency_ms=max(latencies, default=None),
            shift_started_at=since and since.astimezone(),
            statuses=total.statuses,
            grades=dict.fromkeys(_get_active_grades(context, connection), 0) | total.grades,
        ).model_dump_json()


def _describe_outage(context: AppContext, newest: Result | None) -> str | None:
    """Return why the line may be frozen or stopped, or None if it runs or this is a batch."""
    if context.daemon_status:
        is_silent = time.monotonic() - context.daemon_status_at > STATUS_TIMEOUT_S
        return "The daemon does not respond" if is_silent else None
    if context.directory_store or context.store is None:
        return None
    if not is_held_by_daemon(context.store):
        return "No daemon is running on this store"
    graded_at = newest and newest.graded_at and datetime.fromisoformat(newest.graded_at)
    if not graded_at or time.time() - graded_at.timestamp() > IDLE_TIMEOUT_S:
        return f"No piece in the last {IDLE_TIMEOUT_S:g} s: the line is idle or frozen"
    return None


def _select_shown_results(
    connection: StoreConnection, newest: dict[int, Result], pieces_per_min: float
) -> dict[int, Result]:
    """Prefer pieces with an image if more are graded between two polls than can be shown."""
    if pieces_per_min > 60 * SHOWN_PIECE_COUNT / CACHE_TTL_S:
        row_ids = list_newest_with_images(connection, SHOWN_PIECE_COUNT)
        if row_ids and row_ids[0] in newest:
            return get_results(connection, row_ids)
    return dict(list(newest.items())[:SHOWN_PIECE_COUNT])


def _get_active_grades(context: AppContext, connection: StoreConnection) -> list[str]:
    """Return the grades of the active rules, best first. Forms have none."""
    with contextlib.suppress(UsageError):
        return list(context.rule_lookup.get_rules(context.get_active_version(connection)).grades)
    return []
