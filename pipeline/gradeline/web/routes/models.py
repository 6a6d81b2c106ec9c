"""Compare a shadow model with the line's, promote it, and roll back."""

from collections import Counter
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from gradeline.outputs.formats.parser import parse_result
from gradeline.review import model_changes
from gradeline.review.model_scores import Conclusion, ModelScore, compare_models
from gradeline.review.proportions import compute_confidence_interval
from gradeline.review.stored_results import get_original_result, get_result
from gradeline.store import models, shadow_trials
from gradeline.store.changes import MODEL_CHANGES, add_model_change
from gradeline.store.connection import StoreConnection
from gradeline.store.queries import MAX_ROW_ID
from gradeline.web.context import AppContext, AppContextDep
from gradeline.web.schemas import PieceRow, PieceView, create_piece_row, create_piece_view
from gradeline.web.security.sessions import AuthoredRequest, CurrentUserDep
from gradeline_stages.core.errors import UsageError

DISAGREEMENT_PAGE_SIZE = 8

router = APIRouter(prefix="/models", tags=["models"])


class Score(BaseModel):
    agreed: int
    agreement_interval: tuple[float, float] = Field(description="95%, by Clopper-Pearson.")
    over_graded: int
    sent_to_review: int
    wrong_and_ok: int


class Scores(BaseModel):
    """Both models on the stored images of corrected pieces that neither was trained on."""

    pieces: int
    trained_on: int = Field(description="Corrected pieces that are left out for that reason.")
    unread: int = Field(description="Corrected pieces that the shadow has yet to get to.")
    line: Score
    shadow: Score
    conclusion: Conclusion = Field(description="On the shadow model, by McNemar's test at 5%.")


class GradePair(BaseModel):
    line: str
    shadow: str = Field(description="A grade, or the status of a piece without one.")
    pieces: int


class Trial(BaseModel):
    line_model: str
    shadow_model: str
    started_at: datetime
    updated_at: datetime
    is_running: bool | None = Field(description="None unless the daemon serves this console.")
    compared: int
    skipped: int = Field(description="Pieces that the shadow model had no time for.")
    sent_to_review: tuple[int, int] = Field(description="By the line's model, and by the shadow.")
    differences: list[GradePair] = Field(description="The most frequent first.")
    scores: Scores


class ModelChange(BaseModel):
    applied_at: datetime
    applied_by: str
    version: str
    previous_version: str


class Models(BaseModel):
    version: str = Field(description="The model in force.")
    on_the_line: str | None = Field(description="The daemon's, which follows in a second.")
    problems: list[str] = Field(description="The daemon's alarms about either model.")
    rolls_back_to: str | None
    trial: Trial | None = Field(description="The latest; None if no shadow model has run.")
    history: list[ModelChange] = Field(description="The newest first.")


class Disagreement(BaseModel):
    line: PieceView = Field(description="As first graded.")
    shadow: PieceView
    corrected: PieceRow | None


class Disagreements(BaseModel):
    pieces: list[Disagreement] = Field(description="The newest first.")
    before: int | None = Field(description="Asks for the next page; None on the last.")


class ModelRollBack(AuthoredRequest):
    replaces: str = Field(description="Refused with 409 unless this model is in force.")


class Promotion(ModelRollBack):
    version: str


@router.get("", name="models")
def get_models(context: AppContextDep) -> Models:
    """The model in force, the latest shadow trial, and the history of changes."""
    status = context.daemon_status or {}
    with context.open_reader() as connection:
        trial = shadow_trials.get_latest_trial(connection)
        changes = MODEL_CHANGES.list_newest(connection, model_changes.MAX_LISTED_CHANGES)
        return Models(
            version=model_changes.get_active_model(connection, status.get("model")),
            on_the_line=status.get("model"),
            problems=[
                alarm["message"]
                for alarm in status.get("alarms", [])
                if alarm["alarm"] in ("shadow", "reload_refused")
            ],
            rolls_back_to=model_changes.find_rollback_model(connection),
            trial=_describe_trial(context, connection, trial) if trial else None,
            history=[ModelChange.model_validate(change._asdict()) for change in changes],
        )


@router.get("/disagreements", name="disagreements")
def list_disagreements(
    context: AppContextDep, before: Annotated[int, Query(ge=1, le=MAX_ROW_ID)] = MAX_ROW_ID
) -> Disagreements:
    """A page of the pieces that the latest trial's models give different grades."""
    with context.open_reader() as connection:
        trial = shadow_trials.get_latest_trial(connection)
        rows = shadow_trials.list_disagreements(
            connection, trial.trial_id if trial else 0, before, DISAGREEMENT_PAGE_SIZE + 1
        )
        pieces = []
        for row_id, shadow_line in rows[:DISAGREEMENT_PAGE_SIZE]:
            line, shadow = (
                create_piece_view(context, connection, row_id, result)
                for result in (get_original_result(connection, row_id), parse_result(shadow_line))
            )
            current = get_result(connection, row_id)
            corrected = create_piece_row(row_id, current) if current.corrections else None
            pieces.append(Disagreement(line=line, shadow=shadow, corrected=corrected))
    has_more = len(rows) > DISAGREEMENT_PAGE_SIZE
    return Disagreements(pieces=pieces, before=pieces[-1].line.number if has_more else None)


@router.post("/promote", name="promote")
def promote_model(context: AppContextDep, visitor: CurrentUserDep, body: Promotion) -> Models:
    """The line switches to a model that has run as its shadow, between two pieces."""
    _activate_model(context, body.version, body.replaces, body.get_author(visitor))
    return get_models(context)


@router.post("/roll-back", name="roll_back_model")
def roll_back_model(context: AppContextDep, visitor: CurrentUserDep, body: ModelRollBack) -> Models:
    """The line returns to the model before the last promotion."""
    _activate_model(context, None, body.replaces, body.get_author(visitor))
    return get_models(context)


def _activate_model(
    context: AppContext, version: str | None, expected_version: str, author: str
) -> None:
    """Make `version` the active model or, with None, the one before the last promotion."""
    daemon_version = (context.daemon_status or {}).get("model")
    with context.edit_lock, context.open_reader() as connection:
        model_changes.check_active_model(connection, daemon_version, expected_version)
        if version is None and (version := model_changes.find_rollback_model(connection)) is None:
            raise UsageError("no promotion is in force, so there is nothing to roll back")
        if version == expected_version:
            raise UsageError(f"version: {version} is in force already")
        rules = context.rule_lookup.get_rules(context.get_active_version(connection))
        change = MODEL_CHANGES.get_active(connection)
        if not (change and version == change.replaces):  # the config's own needs no stored files
            model_changes.check_stored_model(connection, version, rules)
        with context.begin_transaction() as transaction:  # `edit_lock` excludes no other console
            model_changes.check_active_model(transaction, daemon_version, expected_version)
            add_model_change(transaction, author, version, expected_version)


def _describe_trial(
    context: AppContext, connection: StoreConnection, trial: shadow_trials.ShadowTrial
) -> Trial:
    counts = shadow_trials.get_pair_counts(connection, trial.trial_id)
    differences = Counter[tuple[str, str]]()
    for pair, count in counts.items():
        if pair.line_grade != pair.shadow_grade:
            line, shadow = pair.line_grade, pair.shadow_grade
            differences[line or pair.line_status, shadow or pair.shadow_status] += count
    status = context.daemon_status
    return Trial(
        line_model=trial.line_model,
        shadow_model=trial.shadow_model,
        started_at=datetime.fromtimestamp(trial.started_at, UTC),
        updated_at=datetime.fromtimestamp(trial.updated_at, UTC),
        is_running=status["shadow_model"] == trial.shadow_model if status else None,
        compared=counts.total(),
        skipped=trial.skipped_count,
        sent_to_review=(
            sum(count for pair, count in counts.items() if pair.line_status == "review"),
            sum(count for pair, count in counts.items() if pair.shadow_status == "review"),
        ),
        differences=[
            GradePair(line=line, shadow=shadow, pieces=count)
            for (line, shadow), count in differences.most_common()
        ],
        scores=_compute_scores(context, connection, [trial.line_model, trial.shadow_model]),
    )


def _compute_scores(
    context: AppContext, connection: StoreConnection, versions: list[str]
) -> Scores:
    line, shadow = (models.get_model_readings(connection, version) for version in versions)
    pairs = [(line[row_id], shadow[row_id]) for row_id in line.keys() & shadow.keys()]
    comparison = compare_models(connection, context.rule_lookup, pairs)

    def describe_score(score: ModelScore) -> Score:
        interval = compute_confidence_interval(score.agreed_count, comparison.piece_count)
        return Score(
            agreed=score.agreed_count,
            agreement_interval=interval,
            over_graded=score.over_graded_count,
            sent_to_review=score.review_count,
            wrong_and_ok=score.wrong_ok_count,
        )

    return Scores(
        pieces=comparison.piece_count,
        trained_on=comparison.seen_count,
        unread=len(models.find_unread_pieces(connection, versions)),
        line=describe_score(comparison.baseline),
        shadow=describe_score(comparison.candidate),
        conclusion=comparison.conclusion,
    )
