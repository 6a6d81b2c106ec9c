"""Schema of a template's validation rules and sums, which docs/forms.md describes."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from gradeline_stages.core.errors import suggest_closest
from gradeline_stages.core.schema import Schema

DATE_TOKEN_PATTERN = re.compile(r"YYYY|YY|MM|DD")
MAX_WEIGHT = 100_000
CheckDigit = Literal["none", "luhn", "ean", "isbn10", "iban"]


class FieldRules(Schema):
    """The validation keys of a field."""

    required: bool = False
    pattern: str | None = None
    min: float | None = None
    max: float | None = None
    decimal_mark: Literal[".", ","] | None = None
    date: str | None = None
    check_digit: CheckDigit = "none"
    words: list[str] = []
    max_edits: int = Field(default=2, ge=0, le=10)
    # The answer key: values that each earn `weight` points.
    correct: list[str] = []
    weight: float = Field(default=1, ge=0, le=MAX_WEIGHT)

    @cached_property
    def normalized_words(self) -> dict[str, str]:
        """Each of `words`, keyed by its normalized form."""
        return {normalize_word(word): word for word in self.words}

    @property
    def rules_summary(self) -> str:
        """The rules that differ from their defaults, as one line of text."""
        configured = self.model_dump(include=set(FieldRules.model_fields), exclude_defaults=True)
        summary = {
            key: len(value) if key == "words" else value for key, value in configured.items()
        }
        return ", ".join(f"{key}: {value}" for key, value in summary.items())

    @field_validator("pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return pattern

    @field_validator("date")
    @classmethod
    def _validate_date_format(cls, date_format: str | None) -> str | None:
        if date_format is None:
            return None
        parts = [part[0] for part in DATE_TOKEN_PATTERN.findall(date_format.upper())]
        has_other_characters = DATE_TOKEN_PATTERN.sub("", date_format.upper()).strip("./- ")
        if (
            has_other_characters
            or "M" not in parts
            or len(parts) != len(set(parts))
            or len(parts) < 2
        ):
            raise ValueError(
                f"{date_format!r} is not a date format: give the order of DD, MM and YY or YYYY, "
                "as in DD.MM.YYYY or MMYY"
            )
        return date_format.upper()

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:.15g}) is above max ({self.max:.15g})")
        return self


def normalize_word(word: str) -> str:
    """Return `word` case-folded and with whitespace collapsed, for comparison."""
    return " ".join(word.casefold().split())


def parse_sum(text: str) -> list[tuple[int, str]]:
    """Parse a sum such as `a + b = c` into (sign, term) pairs whose total is zero.

    Raises ValueError if `text` is not such a sum.
    """
    sides = text.split("=")
    terms = []
    for side_sign, side in zip((1, -1), sides, strict=False):
        # A minus sign must have spaces around it, since a field name may contain a hyphen.
        parts = ["+", *re.split(r"(\+|(?<=\s)-(?=\s))", side)]
        for sign, term in zip(parts[::2], parts[1::2], strict=True):
            terms.append((side_sign if sign == "+" else -side_sign, term.strip()))
    if len(sides) != 2 or not all(term for _, term in terms):
        raise ValueError(f"'{text}' is not a sum such as 'valid + invalid = total'")
    return terms


def is_constant(term: str) -> bool:
    """Return whether `term` is an unsigned decimal number."""
    return bool(re.fullmatch(r"[0-9]+(\.[0-9]+)?", term))


def _validate_sum(text: str) -> str:
    parse_sum(text)
    return text


Sum = Annotated[str, AfterValidator(_validate_sum)]


def validate_sums(sums: Iterable[str], field_names: Collection[str]) -> None:
    """Raise ValueError unless each term of `sums` is a number or one of `field_names`.

    Each sum must contain a field, and no field twice.
    """
    for text in sums:
        terms = [term for _, term in parse_sum(text)]
        for term in terms:
            if term not in field_names and not is_constant(term):
                raise ValueError(
                    f"sums: '{term}' is not a field: {suggest_closest(term, field_names)}"
                )
            if term in field_names and terms.count(term) > 1:
                raise ValueError(f"sums: '{text}' has '{term}' twice")
        if not any(term in field_names for term in terms):
            raise ValueError(f"sums: '{text}' names no field")
