"""Find the active rules, and validate, preview and record changes to them."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import tomlkit

from gradeline.jobs.job import check_fail_safe
from gradeline.jobs.rule_text import check_grade_numbering, get_source_name, parse_rules
from gradeline.outputs.directory.reader import parse_stored_row
from gradeline.outputs.formats.parser import parse_result
from gradeline.review.regrading import RegradeSummary, regrade_results
from gradeline.review.rule_lookup import RuleLookup
from gradeline.review.stored_results import get_newest_graded, get_result_line
from gradeline.store.changes import RULE_CHANGES, add_rule_change
from gradeline.store.connection import StoreConnection
from gradeline.store.queries import QueryFilter, iter_numbered_lines, iter_result_lines
from gradeline.store.writer import StoreWriter
from gradeline_stages.core.corrections import get_active_corrections
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Result
from gradeline_stages.grading.rules.rule_set import Rules

MAX_LISTED_CHANGES = 100


@dataclass(frozen=True)
class LineConstraints:
    """What the line's config requires of any rules. Defaults mean that it is unknown."""

    classes: Sequence[str] = ()  # of the model
    fail_safe_grade: str | None = None
    has_numbered_grades: bool = False  # the sorter receives a grade's index, as on Modbus


@dataclass(frozen=True)
class RuleDraft:
    """Validated new rules and the rules that they would replace, each with its TOML text."""

    rules: Rules
    text: str
    previous_rules: Rules
    previous_text: str


@dataclass
class RulePreview:
    """The effect that other rules would have on stored pieces."""

    summary: RegradeSummary = field(default_factory=RegradeSummary)
    status_counts: Counter[str] = field(default_factory=Counter)  # after regrading
    total_value: float = 0.0  # after regrading
    lapsed_grade_count: int = 0  # manual grades, which hold only under the old rules
    # The row id, old result and new result of each piece whose grade or status changes.
    changed_pieces: list[tuple[int, Result, Result]] = field(default_factory=list)


def get_active_version(connection: StoreConnection, daemon_version: str | None) -> str:
    """Return the version of the active rules, or raise `UsageError` if nothing names one.

    It is that of the store's active rule change, else `daemon_version`, else that of the newest
    graded piece.
    """
    if change := RULE_CHANGES.get_active(connection):
        return change.version
    if daemon_version:
        return daemon_version
    if (newest_result := get_newest_graded(connection)) is None:
        raise UsageError("nothing has been graded yet")
    return newest_result.rules


def get_rules_text(connection: StoreConnection, lookup: RuleLookup, version: str) -> str:
    """Return the TOML text of `version`: the original with its comments, if it still exists."""
    for change in RULE_CHANGES.list_newest(connection, MAX_LISTED_CHANGES):
        if change.version == version:
            return change.toml
    if path := lookup.find_rule_file(version):
        return path.read_text(encoding="utf-8-sig")
    return tomlkit.dumps(json.loads(lookup.get_rules(version).as_json))


def create_rule_draft(
    connection: StoreConnection,
    lookup: RuleLookup,
    text: str,
    active_version: str,
    constraints: LineConstraints,
) -> RuleDraft:
    """Parse the TOML `text` as the successor of the rules `active_version`.

    Raises `UsageError` for rules that the daemon would reject. Whatever `constraints` leaves
    unknown is inferred from the stored results.
    """
    previous_rules = lookup.get_rules(active_version)
    rules = parse_rules(text, get_source_name(previous_rules.version))
    newest_result = get_newest_graded(connection)
    if classes := (newest_result and newest_result.classes) or constraints.classes:
        rules.check_classes(list(classes))
    if fail_safe_grade := constraints.fail_safe_grade or _infer_fail_safe_grade(connection):
        check_fail_safe(rules, fail_safe_grade)
    if constraints.has_numbered_grades:
        check_grade_numbering(rules, previous_rules)
    if _get_face_pairing(rules) != _get_face_pairing(previous_rules):
        raise UsageError("faces: their names and pattern change only in the rule file")
    previous_text = get_rules_text(connection, lookup, active_version)
    return RuleDraft(rules, text, previous_rules, previous_text)


def preview_rules(connection: StoreConnection, draft: RuleDraft, piece_count: int) -> RulePreview:
    """Compare the newest `piece_count` pieces under the old and the new rules of `draft`.

    The stored verdict is not the baseline, because other rules may have produced it.
    """
    preview = RulePreview()
    for row_id, line in iter_numbered_lines(connection, QueryFilter(last=piece_count)):
        stored = parse_stored_row(connection, row_id, line)
        (baseline,) = regrade_results([stored], draft.previous_rules, RegradeSummary())
        # Regrading modifies its input in place, so it gets copies.
        stored = parse_stored_row(connection, row_id, line)
        stored = stored._replace(current=parse_result(baseline.to_json()))
        (new_result,) = regrade_results([stored], draft.rules, preview.summary)
        preview.status_counts[new_result.status] += 1
        preview.total_value += new_result.value or 0
        manual_grades = get_active_corrections(baseline.corrections or [], "grade")
        if baseline.rules in manual_grades and new_result.rules not in manual_grades:
            preview.lapsed_grade_count += 1
        if (new_result.grade, new_result.status) != (baseline.grade, baseline.status):
            preview.changed_pieces.append((row_id, baseline, new_result))
    return preview


def record_rule_change(connection: StoreConnection, draft: RuleDraft, author: str) -> None:
    """Make `draft` the active rules, within the caller's transaction.

    A daemon polls its store for this change. The first change after a rule file also records
    that file's rules, so that a rollback can restore them.
    """
    if active_change := RULE_CHANGES.get_active(connection):
        file_version = active_change.replaces
    else:
        file_version = draft.previous_rules.version
        add_rule_change(connection, None, file_version, draft.previous_text, None)
    add_rule_change(connection, author, draft.rules.version, draft.text, file_version)
    versions = {rules.version: rules.as_json for rules in (draft.rules, draft.previous_rules)}
    StoreWriter(connection).add_versions(versions)


def get_rollback_text(
    connection: StoreConnection, active_version: str, change_number: int | None
) -> str:
    """Return the TOML text of the change `change_number`, or raise `UsageError`.

    With None, use the newest change whose version is not `active_version`.
    """
    for change in RULE_CHANGES.list_newest(connection, MAX_LISTED_CHANGES):
        is_default = change_number is None and change.version != active_version
        if is_default or change.number == change_number:
            return change.toml
    raise UsageError("there are no such earlier rules")


def regrade_stored_pieces(
    connection: StoreConnection, row_ids: Iterable[int], rules: Rules
) -> None:
    """Replace the verdicts of `row_ids` by those under `rules`, within the caller's transaction."""
    writer = StoreWriter(connection)
    for row_id in row_ids:
        stored = parse_stored_row(connection, row_id, get_result_line(connection, row_id))
        (result,) = regrade_results([stored], rules, RegradeSummary())
        writer.replace_verdict(row_id, result)


def _infer_fail_safe_grade(connection: StoreConnection) -> str | None:
    """Return the grade that the sorter received for the newest piece in review."""
    lines = iter_result_lines(connection, QueryFilter(status="review", last=1))
    return next((parse_result(line).sorter_grade for line in lines), None)


def _get_face_pairing(rules: Rules) -> object:
    return rules.file.faces and (rules.file.faces.pattern, sorted(rules.file.faces.names))
