"""The results of forms as tables: of documents, of each form's repeated rows, and of questions."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from gradeline_stages.core.result import Result
from gradeline_stages.core.tables import group_table_fields, list_table_rows

if TYPE_CHECKING:
    from gradeline.jobs.job import Job

# The field columns go between these two groups.
DOCUMENT_COLUMNS = ("source", "page", "piece_id", "template", "status")
LAST_DOCUMENT_COLUMNS = ("review_fields", "reasons", "corrections")
SCORE_COLUMNS = ("score", "max_score")
QUESTION_COLUMNS = (
    *("template", "question", "answer", "weight"),
    *("correct", "wrong", "empty", "review", "correct_fraction", "wrong_answers"),
)
MAX_WRONG_ANSWERS = 10  # listed for each question


class ResultTable(NamedTuple):
    """A header, and a function that yields the rows of one result."""

    columns: tuple[str, ...]
    iter_rows: Callable[[Result], Iterator[tuple[Any, ...]]]


class FormColumns(NamedTuple):
    """What determines the columns of a batch of forms."""

    field_names: list[str]
    is_scored: bool = False

    @classmethod
    def collect(cls, results: Iterable[Result]) -> FormColumns:
        """Return the columns that `results` need, with fields in order of first appearance."""
        names: dict[str, None] = {}
        is_scored = False
        for result in results:
            names |= dict.fromkeys(result.fields or ())
            is_scored |= bool(result.questions)
        return cls(list(names), is_scored)


def get_form_columns(job: Job) -> FormColumns | None:
    """Return the columns of the results of `job`, or None if it grades wood."""
    if job.field_names is None:
        return None
    templates = job.resources.templates.values()
    return FormColumns(job.field_names, any(f.correct for t in templates for f in t.fields))


def format_corrections(result: Result) -> str:
    """Return the corrections of `result` as the text of one cell."""
    notes = (f"{c.subject}: {c.was} -> {c.now} ({c.by}, {c.at})" for c in result.corrections or ())
    return "; ".join(notes)


def create_document_table(columns: FormColumns) -> ResultTable:
    """Return the table with a row for each document.

    A field in review is an empty cell, so that it cannot be mistaken for an accepted value.
    """
    first_columns = DOCUMENT_COLUMNS + SCORE_COLUMNS * columns.is_scored

    def iter_rows(result: Result) -> Iterator[tuple[Any, ...]]:
        fields = result.fields or {}
        accepted_values = {name: f.value for name, f in fields.items() if f.status == "ok"}
        scores = (result.score, result.max_score) if result.questions else (None, None)
        yield (
            *_get_document_cells(result),
            *(scores * columns.is_scored),
            *map(accepted_values.get, columns.field_names),
            ",".join(name for name in fields if name not in accepted_values),
            *("; ".join(result.reasons), format_corrections(result)),
        )

    header = _create_header(first_columns, columns.field_names, LAST_DOCUMENT_COLUMNS)
    return ResultTable(header, iter_rows)


def create_row_tables(field_names: list[str]) -> dict[str, ResultTable]:
    """Return each table among `field_names` by its name, with a row for each that is filled in."""

    def create_table(layout: dict[str, dict[str, str]]) -> ResultTable:
        names = list(dict.fromkeys(column for row in layout.values() for column in row))

        def iter_rows(result: Result) -> Iterator[tuple[Any, ...]]:
            for key, row in list_table_rows(layout, result.fields or {}).items():
                review_names = ",".join(name for name, value in row.items() if value is None)
                yield (*_get_document_cells(result), key, *map(row.get, names), review_names)

        header = _create_header((*DOCUMENT_COLUMNS, "row"), names, ("review_fields",))
        return ResultTable(header, iter_rows)

    return {name: create_table(layout) for name, layout in group_table_fields(field_names).items()}


def _get_document_cells(result: Result) -> tuple[Any, ...]:
    return result.source, result.page, result.piece_id, result.template or None, result.status


def _create_header(
    first_columns: tuple[str, ...], field_names: list[str], last_columns: tuple[str, ...]
) -> tuple[str, ...]:
    reserved_names = first_columns + last_columns
    names = (f"field.{name}" if name in reserved_names else name for name in field_names)
    return (*first_columns, *names, *last_columns)


@dataclass
class _QuestionCounts:
    outcomes: Counter[str] = field(default_factory=Counter)
    wrong_answers: Counter[str] = field(default_factory=Counter)


class QuestionReport:
    """How each question of an answer key was answered, in the results added so far."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str, str, float], _QuestionCounts] = {}

    def add(self, result: Result) -> None:
        """Count the answers of `result`."""
        for name, question in (result.questions or {}).items():
            key = (str(result.template), name, "|".join(question.correct), question.weight)
            counts = self._counts.setdefault(key, _QuestionCounts())
            value = (result.fields or {})[name].value
            if question.points is None:
                counts.outcomes["review"] += 1
            elif question.accepts(value):
                counts.outcomes["correct"] += 1
            else:
                counts.outcomes["wrong" if value else "empty"] += 1
                counts.wrong_answers.update([value] if value else [])

    def list_rows(self) -> list[tuple[Any, ...]]:
        """Return a row of `QUESTION_COLUMNS` for each question. Its fraction omits review."""
        rows = []
        for key, counts in self._counts.items():
            outcomes = [counts.outcomes[name] for name in ("correct", "wrong", "empty", "review")]
            fraction = round(outcomes[0] / total, 4) if (total := sum(outcomes[:3])) else None
            wrong_answers = counts.wrong_answers.most_common(MAX_WRONG_ANSWERS)
            rows.append(
                (*key, *outcomes, fraction, "; ".join(f"{v}: {n}" for v, n in wrong_answers))
            )
        return rows
