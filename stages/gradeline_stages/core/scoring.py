"""Scoring of a form's answers against an answer key."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal

import msgspec

from gradeline_stages.core.fields import FieldReading

_PLAIN_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+")


class Question(msgspec.Struct, gc=False):
    """A scored field. Any of the `correct` values earns its `weight`."""

    correct: list[str]
    weight: float
    points: float | None = None  # None while the field is in review

    def accepts(self, value: str) -> bool:
        """Return whether `value` is one of the `correct` values."""
        return _normalize_answer(value) in map(_normalize_answer, self.correct)


def score_questions(
    questions: Mapping[str, Question], fields: Mapping[str, FieldReading]
) -> dict[str, Question]:
    """Return copies of `questions`, by field name, with the points that `fields` earn."""

    def compute_points(question: Question, reading: FieldReading) -> float | None:
        return question.weight * question.accepts(reading.value) if reading.status == "ok" else None

    return {
        name: msgspec.structs.replace(question, points=compute_points(question, fields[name]))
        for name, question in questions.items()
    }


def compute_score_range(questions: Mapping[str, Question]) -> tuple[float, float]:
    """Return the total of `questions` if all those in review are wrong, and if all are right."""
    earned = [question.points or 0 for question in questions.values()]
    pending = [question.weight for question in questions.values() if question.points is None]
    return round(math.fsum(earned), 6), round(math.fsum(earned + pending), 6)


def _normalize_answer(value: str) -> Decimal | frozenset[str]:
    """Ignore letter case, spacing, the order of several choices, and a number's extra zeros."""
    if _PLAIN_NUMBER.fullmatch(value):
        return Decimal(value)
    if re.fullmatch(r"[-+]?[0-9]+,[0-9]+", value):  # a decimal comma, whose order matters
        return frozenset([value])
    return frozenset(" ".join(choice.split()) for choice in value.casefold().split(","))
