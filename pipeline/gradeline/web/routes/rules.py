"""Edit the rules, see what they would change, apply them, and roll back."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from gradeline.review import rule_changes
from gradeline.review.errors import ConflictError
from gradeline.review.rule_changes import LineConstraints, RuleDraft
from gradeline.store.changes import RULE_CHANGES
from gradeline.store.connection import StoreConnection
from gradeline.store.queries import QueryFilter, find_pieces
from gradeline.web.context import AppContext, AppContextDep
from gradeline.web.schemas import PieceRow, create_piece_row
from gradeline.web.security.sessions import AuthoredRequest, CurrentUserDep
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.schema import MAX_FILE_BYTES
from gradeline_stages.grading.rules.formatting import format_rules_notes, format_rules_table
from gradeline_stages.grading.rules.rule_set import Rules

PREVIEW_PIECE_COUNT = 1000
MAX_EXAMPLES = 50

router = APIRouter(prefix="/rules", tags=["rules"])


class Described(BaseModel):
    version: str
    grades: list[str]
    table: list[list[str]] = Field(description="A header, then the limits in words.")
    notes: list[str]


class Change(BaseModel):
    number: int
    applied_at: datetime
    applied_by: str | None = Field(description="None for the rule file's own rules.")
    version: str
    toml: str


class InForce(Described):
    toml: str
    on_the_line: str | None = Field(description="The daemon's version, which follows in a second.")
    history: list[Change] = Field(description="The newest first.")


class Draft(BaseModel):
    toml: str = Field(max_length=MAX_FILE_BYTES)


class Application(Draft, AuthoredRequest):
    replaces: str | None = Field(default=None, description="Refused unless this is in force.")


class RollBack(AuthoredRequest):
    to: int | None = Field(default=None, description="A change's number; else the one before.")
    replaces: str | None = Field(default=None, description="Refused unless this is in force.")


class Move(BaseModel):
    was: str
    now: str
    pieces: int


class Preview(Described):
    pieces: int
    changed: int
    lapsed_grades: int = Field(description="Grades set by hand, which the new rules end.")
    moves: list[Move]
    in_review: tuple[int, int] = Field(description="Before, and after.")
    value: tuple[float, float] | None = Field(description="Before and after, if there are prices.")
    examples: list[tuple[PieceRow, PieceRow]] = Field(
        description="The newest that change grade or status."
    )


@router.get("", name="in_force")
def get_active_rules(context: AppContextDep) -> InForce:
    """The active rules, and the history of changes."""
    with context.open_reader() as connection:
        version = context.get_active_version(connection)
        text = rule_changes.get_rules_text(connection, context.rule_lookup, version)
        changes = RULE_CHANGES.list_newest(connection, rule_changes.MAX_LISTED_CHANGES)
    return InForce(
        **dict(_describe_rules(context.rule_lookup.get_rules(version))),
        toml=text,
        on_the_line=context.daemon_rules_version,
        history=[Change.model_validate(change._asdict()) for change in changes],
    )


@router.post("/preview", name="preview")
def preview_rules(context: AppContextDep, draft: Draft) -> Preview:
    """The effect of these rules on the last 1,000 pieces. Nothing is stored."""
    with context.open_reader() as connection:
        rule_draft = _create_draft(context, connection, draft.toml)
        preview = rule_changes.preview_rules(connection, rule_draft, PREVIEW_PIECE_COUNT)
    rules = rule_draft.rules
    summary = preview.summary
    has_values = rules.prices and not summary.unpriced_count
    return Preview(
        **dict(_describe_rules(rules)),
        pieces=preview.status_counts.total(),
        changed=sum(old.grade != new.grade for _, old, new in preview.changed_pieces),
        lapsed_grades=preview.lapsed_grade_count,
        moves=[Move(was=old, now=new, pieces=n) for (old, new), n in summary.transitions.items()],
        in_review=(summary.previous_review_count, preview.status_counts["review"]),
        value=(summary.previous_value, preview.total_value) if has_values else None,
        examples=[
            (create_piece_row(row_id, old), create_piece_row(row_id, new))
            for row_id, old, new in reversed(preview.changed_pieces[-MAX_EXAMPLES:])
        ],
    )


@router.post("/apply", name="apply")
def apply_rules(context: AppContextDep, visitor: CurrentUserDep, body: Application) -> InForce:
    """A line switches between two pieces; a batch is regraded. No rule file is written."""
    with context.edit_lock:
        with context.open_reader() as connection:
            _check_active_version(context, connection, body.replaces)
        _activate_rules(context, body.toml, body.get_author(visitor))
    return get_active_rules(context)


@router.post("/roll-back", name="roll_back")
def roll_back_rules(context: AppContextDep, visitor: CurrentUserDep, body: RollBack) -> InForce:
    """Applies earlier rules again, as a new change."""
    with context.edit_lock:
        with context.open_reader() as connection:
            _check_active_version(context, connection, body.replaces)
            active_version = context.get_active_version(connection)
            text = rule_changes.get_rollback_text(connection, active_version, body.to)
        _activate_rules(context, text, body.get_author(visitor))
        return get_active_rules(context)


def _check_active_version(
    context: AppContext, connection: StoreConnection, expected_version: str | None
) -> None:
    """Raise `ConflictError` if `expected_version` is given, and is not the active one."""
    if expected_version not in (None, version := context.get_active_version(connection)):
        change = RULE_CHANGES.get_active(connection)
        author = change.applied_by if change and change.applied_by else "the rule file"
        raise ConflictError(
            f"other rules have been applied meanwhile: {author} replaced {expected_version} "
            f"by {version}. Check them, and repeat the change if needed"
        )


def _create_draft(context: AppContext, connection: StoreConnection, text: str) -> RuleDraft:
    options = context.options
    constraints = LineConstraints(
        options.classes, options.fail_safe_grade, options.has_numbered_grades
    )
    active_version = context.get_active_version(connection)
    return rule_changes.create_rule_draft(
        connection, context.rule_lookup, text, active_version, constraints
    )


def _activate_rules(context: AppContext, text: str, author: str) -> None:
    if context.daemon_status and context.daemon_status["rule_set"]:
        raise UsageError("the sorter has selected one of its rule sets: change that file instead")
    with context.open_reader() as connection:
        draft = _create_draft(context, connection, text)
    with context.begin_transaction() as transaction:
        rule_changes.record_rule_change(transaction, draft, author)
        if context.directory_store:  # a batch has no next piece, so its stored ones are regraded
            row_ids = find_pieces(transaction, QueryFilter())
            rule_changes.regrade_stored_pieces(transaction, row_ids, draft.rules)


def _describe_rules(rules: Rules) -> Described:
    return Described(
        version=rules.version,
        grades=rules.grades,
        table=format_rules_table(rules),
        notes=format_rules_notes(rules),
    )
