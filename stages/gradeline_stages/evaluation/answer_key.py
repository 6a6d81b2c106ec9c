"""Answer keys: read one from a table or take it from a filled sheet, and add it to a template."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from gradeline_stages.core.errors import UsageError, suggest_closest
from gradeline_stages.core.result import Result
from gradeline_stages.core.schema import normalize_name
from gradeline_stages.core.scoring import Question
from gradeline_stages.datasets.tables import DataTable, read_table
from gradeline_stages.evaluation.ground_truth import normalize_for_comparison
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.forms.validation.parsers import parse_number
from gradeline_stages.forms.validation.schema import MAX_WEIGHT

FIELD_COLUMNS = ("field", "question", "name", "item", "number", "no", "q")
ANSWER_COLUMNS = ("answer", "correct", "correct answer", "key", "value")
WEIGHT_COLUMNS = ("weight", "weights", "points", "marks", "score")
_CHOICE_TYPES = ("checkbox", "choose_one", "choose_many")
_QUESTION_NUMBER = re.compile(r"(?:q|question)?[ _.#]*0*([0-9]{1,4})(?:[.)]?$|_)", re.IGNORECASE)


def add_answer_key(template: Template, questions: Mapping[str, Question]) -> Template:
    """Return a copy of `template` in which `questions`, by field name, replace any earlier key."""
    fields = []
    for field in template.fields:
        question = questions.get(field.name, Question([], 1))
        update = {"correct": question.correct, "weight": question.weight}
        fields.append(field.model_copy(update=update))
    return replace(template, fields=fields)


def extract_answer_key(sheet: Result, template: Template) -> dict[str, Question]:
    """Return the choices that are marked on `sheet`, a document of `template`.

    If the template has numbered questions, such as `q1`, no other field counts. Raises UsageError
    if one that counts is in review.
    """
    choices = [field.name for field in template.fields if field.type in _CHOICE_TYPES]
    names = [name for name in choices if _QUESTION_NUMBER.match(name)] or choices
    readings = {name: (sheet.fields or {})[name] for name in names}
    if unclear := [name for name, reading in readings.items() if reading.status != "ok"]:
        reason = next(iter(readings[unclear[0]].reasons), "the reading is unsure")
        raise UsageError(
            f"{sheet.source}: the answer key is in review at {', '.join(unclear):.200} ({reason}): "
            "scan it again, or give it as a CSV"
        )
    return {name: Question([r.value], 1) for name, r in readings.items() if r.value}


def read_answer_key(path: Path, template: Template) -> dict[str, Question]:
    """Read the table at `path`: a field of `template`, its answer and optionally its weight.

    A row without an answer is not scored. Raises UsageError, naming the line.
    """
    fields = _index_fields(template)
    table = read_table(path, [*FIELD_COLUMNS, *ANSWER_COLUMNS, *WEIGHT_COLUMNS])
    questions = {}
    for location, name, answer, weight in _list_entries(table, fields):
        try:
            if (field := fields.get(name) or fields.get(_normalize_field_name(name))) is None:
                names = [field.name for field in template.fields]
                raise ValueError(f"'{name:.60}' is not a field: {suggest_closest(name, names)}")
            if field.name in questions:
                raise ValueError(f"'{field.name}' has two rows; write alternatives as A|B")
            questions[field.name] = Question(_parse_answers(answer, field), _parse_weight(weight))
        except ValueError as error:
            raise UsageError(f"{path}, {location}: {error}") from None
    return questions


def _index_fields(template: Template) -> dict[str, FormField]:
    """Return the fields by their names, and by each normalized name that only one of them has."""
    groups: dict[str, list[FormField]] = {}
    for field in template.fields:
        groups.setdefault(_normalize_field_name(field.name), []).append(field)
    unique = {key: group[0] for key, group in groups.items() if len(group) == 1}
    return unique | {field.name: field for field in template.fields}


def _normalize_field_name(name: str) -> str:
    """Reduce the name of a numbered question, such as `Q01` or `q1_species`, to `#1`."""
    match = _QUESTION_NUMBER.match(name)
    return f"#{match[1]}" if match else normalize_name(name)


def _list_entries(
    table: DataTable, fields: Mapping[str, FormField]
) -> list[tuple[str, str, str, str]]:
    """Return the location, the field, the answer and the weight of each entry of `table`."""
    indices = [
        next((i for name in names if (i := table.find_column_index(name)) is not None), None)
        for names in (FIELD_COLUMNS, ANSWER_COLUMNS, WEIGHT_COLUMNS)
    ]
    rows = _list_rows(table)
    if None in indices[:2]:
        is_field = [_normalize_field_name(cell) in fields for cell in table.header]
        if len(rows) == 1 and all(is_field):  # a column for each field
            pairs = zip(table.header, rows[0][1], strict=True)
            return [(rows[0][0], name, answer, "") for name, answer in pairs if answer]
        if not (is_field[0] and len(table.header) in (2, 3)):
            raise UsageError(
                f"{table.path}: expected the columns field, answer and optionally weight, but "
                f"found {', '.join(table.header):.200}"
            )
        # There is no header, so a first row without a weight is not a title.
        table = read_table(table.path, has_header=False)
        indices = [0, 1, 2 if len(table.header) > 2 else None]
        rows = [
            *dropwhile(lambda r: _normalize_field_name(r[1][0]) not in fields, _list_rows(table))
        ]
    elif indices[2] is None:
        for index, heading in enumerate(table.header):
            if re.search("weight|point|mark|score|pts", heading, re.IGNORECASE):
                indices[2] = index
    for index, heading in enumerate(table.header if indices[2] is None else []):
        cells = [row[index] for _, row in rows if row[index]]
        is_numeric = cells and all(parse_number(cell, None) is not None for cell in cells)
        if is_numeric and index > max(filter(None, indices), default=0):
            raise UsageError(
                f"{table.path}: the column '{heading:.60}' may hold weights: name it weight, or "
                "remove it"
            )
    entries = []
    for location, row in rows:
        name, answer, weight = ("" if index is None else row[index] for index in indices)
        if answer:
            entries.append((location, name, answer, weight))
    return entries


def _list_rows(table: DataTable) -> list[tuple[str, list[str]]]:
    return [(f"line {line}", row) for line, row in zip(table.lines, table.rows, strict=True)]


def _parse_answers(text: str, field: FormField) -> list[str]:
    """Return the alternatives in `text`, each as `field` would be read."""
    if field.type not in _CHOICE_TYPES:
        return [answer.strip() for answer in text.split("|") if answer.strip()]
    labels = {label.casefold(): label for label in field.option_labels}
    answers = []
    for answer in [text] if text.casefold() in labels else re.split(r"\s*\|\s*|\s+or\s+", text):
        choices = normalize_for_comparison(answer, field).split(",")
        if field.type == "checkbox" and choices == [""]:
            answers.append("")
            continue
        if not labels.keys() >= set(choices) and all(len(label) == 1 for label in labels):
            choices = list(answer.casefold().replace(" ", ""))
        if not choices or not labels.keys() >= set(choices):
            options = ", ".join(field.option_labels)
            raise ValueError(f"'{answer:.60}' is not an option of '{field.name}': {options:.200}")
        if len(choices) > 1 and field.type != "choose_many":
            raise ValueError(
                f"'{field.name}' takes one answer, not '{answer:.60}'; write alternatives as A|B"
            )
        answers.append(",".join(label for key, label in labels.items() if key in choices))
    return answers


def _parse_weight(text: str) -> float:
    number = parse_number(text, None) if text else 1
    weight = math.nan if number is None else float(number)
    if not 0 <= weight <= MAX_WEIGHT:
        raise ValueError(f"the weight '{text:.40}' is not one number from 0 to {MAX_WEIGHT:,}")
    return weight
