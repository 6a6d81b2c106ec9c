"""The review queue, and corrections."""

from http import HTTPStatus
from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field, model_validator

from gradeline.jobs.corrections import CorrectionKind
from gradeline.review.answers import ReviewAnswer, prepare_correction, save_correction
from gradeline.review.boxes import DrawnBox
from gradeline.review.questions import list_questions
from gradeline.review.stored_results import get_result
from gradeline.store.audits import count_pending_audits, find_pending_audits
from gradeline.store.connection import StoreConnection
from gradeline.store.queries import MAX_ROW_ID, QueryFilter, find_pieces
from gradeline.store.shifts import count_pieces_by_status
from gradeline.web.context import AppContext, AppContextDep, PieceNumber
from gradeline.web.routes.history import PieceDetail, create_piece_detail
from gradeline.web.security.sessions import AuthoredRequest, CurrentUserDep

MAX_COORDINATE_MM = 100_000
Offset = Annotated[float, Field(ge=0, le=MAX_COORDINATE_MM)]
Length = Annotated[float, Field(ge=0.1, le=MAX_COORDINATE_MM)]

router = APIRouter(tags=["review"])


class Choice(BaseModel):
    value: str
    chance: float | None = None
    grade: str | None = Field(default=None, description="The piece's, after this choice.")


class Question(BaseModel):
    kind: CorrectionKind
    subject: str
    choices: list[Choice] = Field(description="The current value first, except in an audit.")


class Case(BaseModel):
    piece: PieceDetail | None = Field(description="None when no other is in review.")
    questions: list[Question] = Field(description="The most informative first.")
    waiting: int = Field(description="Pieces in review, in all.")
    failed: int = Field(description="Pieces that failed, in all. They are not in the queue.")
    audits: int = Field(description="Sampled `ok` pieces that await an audit, in all.")
    is_audit: bool = Field(default=False, description="Whether this piece is one of those.")
    warning: str | None = Field(default=None, description="A rule that a typed value breaks.")


class Answer(AuthoredRequest):
    kind: CorrectionKind
    subject: str = Field(default="", description="A region's subject, or a field's name.")
    value: str | None = Field(
        max_length=2000,
        description="A class or `sound`; a field's text; a grade, or `ok` for a form's pages. "
        "None takes a correction back.",
    )
    revision: str | None = Field(
        default=None,
        pattern=r"^[0-9]{1,9}-[0-9a-f]{8}$",
        description="The piece's, as it was shown. Refused with 409 if it has another now.",
    )
    undoes: str | None = Field(
        default=None,
        description="The `at` of one's own correction: restores the value before it. "
        "Refused with 409 if the subject has a later correction.",
    )
    box: tuple[Offset, Offset, Length, Length] | None = Field(
        default=None,
        description="As a region's `box`. It moves the region `subject` or, without one, draws a "
        "new region of the class `value`. It needs `revision`.",
    )
    face: str | None = Field(default=None, description="Of `box`, on a piece of several.")

    @model_validator(mode="after")
    def _check_box(self) -> Self:
        if self.box and (self.undoes or not self.revision):
            raise ValueError("box needs the piece's revision, and cannot be sent with undoes")
        return self


@router.get("/review", name="next_case")
def get_next_case(
    context: AppContextDep,
    visitor: CurrentUserDep,
    after: Annotated[
        int | None, Query(ge=1, le=MAX_ROW_ID, description="The piece last seen.")
    ] = None,
    editor: Annotated[
        str,
        Query(max_length=60, description="Any unique id. Other ids then get other pieces."),
    ] = "",
    only_audits: bool = False,
) -> Case:
    """The next piece to review or audit: a batch's in order, and a line's from the newest back."""
    is_batch = context.directory_store is not None
    row_id_range = ((after or 0) + 1, MAX_ROW_ID) if is_batch else (0, (after or MAX_ROW_ID) - 1)
    with context.open_reader() as connection:

        def find_row_ids(limit: int) -> list[int]:
            row_ids = set(find_pending_audits(connection, row_id_range, limit))
            if not only_audits:
                in_review = QueryFilter(status="review")
                row_ids.update(
                    find_pieces(connection, in_review, row_id_range, limit, not is_batch)
                )
            return sorted(row_ids, reverse=not is_batch)

        if editor and visitor.role == "editor":
            row_id = context.review_leases.acquire_piece(editor, find_row_ids)
        else:
            row_id = next(iter(find_row_ids(1)), None)
        if row_id is None:
            return _create_empty_case(connection)
        return _create_case(context, connection, row_id)


@router.delete("/review/leases/{editor}", status_code=HTTPStatus.NO_CONTENT, name="release")
def release_piece(context: AppContextDep, editor: str) -> None:
    """Offers the piece that `editor` was given to other editors again."""
    context.review_leases.release_piece(editor)


@router.get("/review/{number}", name="case")
def get_case(context: AppContextDep, number: PieceNumber) -> Case:
    """One piece, with the questions that resolve its review."""
    with context.open_reader() as connection:
        return _create_case(context, connection, number)


@router.post("/pieces/{number}/corrections", name="correct")
def correct_piece(
    context: AppContextDep, visitor: CurrentUserDep, number: PieceNumber, answer: Answer
) -> Case:
    """Regrades the piece. Its first result stays beside the new one."""
    review_answer = ReviewAnswer(
        answer.get_author(visitor),
        answer.kind,
        answer.subject,
        answer.value,
        answer.revision,
        answer.undoes,
        DrawnBox(answer.box, answer.face) if answer.box else None,
    )
    with context.edit_lock, context.open_reader() as connection:
        pending = prepare_correction(connection, context.rule_lookup, number, review_answer)
        with context.begin_transaction() as transaction:
            save_correction(transaction, pending)
        return _create_case(context, connection, number, pending.warning)


def _create_empty_case(connection: StoreConnection) -> Case:
    counts = count_pieces_by_status(connection)
    return Case(
        piece=None,
        questions=[],
        waiting=counts["review"],
        failed=counts["failed"],
        audits=count_pending_audits(connection),
    )


def _create_case(
    context: AppContext, connection: StoreConnection, row_id: int, warning: str | None = None
) -> Case:
    case = _create_empty_case(connection)
    result = get_result(connection, row_id)
    is_pending = bool(find_pending_audits(connection, (row_id, row_id), 1))
    case.is_audit = is_pending and result.status == "ok"
    case.questions = [
        Question(
            kind=question.kind,
            subject=question.subject,
            choices=[
                Choice(value=option.value, chance=option.probability, grade=option.grade)
                for option in question.options
            ],
        )
        for question in list_questions(connection, context.rule_lookup, result, case.is_audit)
    ]
    case.piece = create_piece_detail(context, connection, row_id)
    case.warning = warning
    return case
