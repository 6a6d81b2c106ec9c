"""Derive the names, the types and the order of fields from their captions."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from gradeline_stages.forms.generation.draft_field import DraftField
from gradeline_stages.forms.template.fields import TEXT_TYPES

_MAX_NAME_LENGTH = 48
_NUMBERED_CAPTION = re.compile(
    r"(?:Q(?:uestion)?\.? ?)?(\d{1,3})(?:[.):]+(?!\d)|\s|$)\s*(.*)", re.I
)
_DEFAULT_PREFIXES = {
    "checkbox": "check",
    "choose_one": "choice",
    "choose_many": "choice",
    "bubbles": "grid",
} | dict.fromkeys(TEXT_TYPES, "text")


def split_question_number(caption: str) -> tuple[int | None, str]:
    """Return the number that `caption` starts with, if any, and the rest of it."""
    match = _NUMBERED_CAPTION.fullmatch(caption)
    return (int(match[1]), match[2]) if match else (None, caption)


def repair_numbering(captions: Sequence[str]) -> list[str]:
    """Return the `captions` of consecutive questions, with unread or misread numbers replaced.

    A number is replaced if most are in an arithmetic progression, and it is not between its
    neighbors.
    """
    parts = [split_question_number(caption) for caption in captions]
    progressions = Counter(
        (number - step * index, step)
        for step in range(1, 7)
        for index, (number, _) in enumerate(parts)
        if number is not None
    )
    (start, step), count = (progressions.most_common(1) or [((0, 0), 0)])[0]
    if count < max(2, 0.6 * len(parts)) or start < 0:
        return list(captions)
    numbers = [-1, *(number or 0 for number, _ in parts), 10**6]
    return [
        caption
        if numbers[index] < numbers[index + 1] < numbers[index + 2]
        and abs(numbers[index + 1] - start - step * index) <= 2 * step
        and number is not None
        else f"{start + step * index}. {text if len(text) > 3 else ''}".strip()
        for index, (caption, (number, text)) in enumerate(zip(captions, parts, strict=True))
    ]


def create_identifier(text: str) -> str:
    """Return `text` in lowercase words joined by underscores, shortened at a word boundary."""
    plain = re.sub(r"\([^)]*\)?|['\u2019]", "", unicodedata.normalize("NFKC", text)) or text
    identifier = "_".join(re.findall(r"[^\W_]+", plain.lower()))
    if len(identifier) > _MAX_NAME_LENGTH:
        return identifier[: _MAX_NAME_LENGTH + 1].rsplit("_", 1)[0]
    return identifier


def assign_names(fields: Sequence[DraftField]) -> list[str]:
    """Return a unique name for each of `fields`: from its caption, or else its type and a count."""
    default_counts = Counter[str]()
    names: dict[str, None] = {}
    for field in fields:
        number, text = split_question_number(field.caption)
        stem = field.name or create_identifier(text if number is None else f"q{number} {text}")
        if not stem:
            prefix = _DEFAULT_PREFIXES.get(field.type, field.type)
            default_counts[prefix] += 1
            stem = f"{prefix}{default_counts[prefix]}"
        stem = f"n{stem}" if stem.isdecimal() else stem  # a sum would take it for a constant
        name, count = stem, 1
        while name in names:
            count += 1
            name = f"{stem}_{count}"
        names[name] = None
    return list(names)


def sort_numbered_questions(fields: Sequence[DraftField]) -> list[DraftField]:
    """Return `fields` with the numbered ones in the order of their numbers, unless any repeats."""
    numbers = {
        field: number
        for field in fields
        if (number := split_question_number(field.caption)[0]) is not None
        and not field.name
        and field.type.startswith("choose")
    }
    if len(set(numbers.values())) < len(numbers):
        return list(fields)
    ordered = iter(sorted(numbers, key=numbers.__getitem__))
    return [next(ordered) if field in numbers else field for field in fields]
