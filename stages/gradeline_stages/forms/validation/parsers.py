"""Parsers for numbers and dates, and check digit validators."""

import re
from datetime import date
from decimal import Decimal

from gradeline_stages.forms.validation.schema import DATE_TOKEN_PATTERN

_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+]?([0-9]+|[1-9][0-9]{{0,2}}([{group}'][0-9]{{3}})+|(?=[{mark}][0-9]))([{mark}][0-9]+)?"
    )
    for mark, group in (".,", ",.")
}

_MIN_YEAR = 1800


def parse_number(value: str, decimal_mark: str | None) -> Decimal | None:
    """Parse `value`; return None if it is not a number or is ambiguous.

    `decimal_mark` is "." or ",". If it is None, either is accepted, and `1,234` is ambiguous.
    """
    numbers = _parse_candidate_numbers(value, decimal_mark or ".,")
    return numbers.pop() if len(numbers) == 1 else None


def describe_number_error(value: str) -> str:
    """Return the review reason for a `value` that `parse_number` rejects."""
    if len(_parse_candidate_numbers(value, ".,")) > 1:
        return "its mark may be decimal or part thousands: give the field a decimal_mark"
    return "it is not a number"


def _parse_candidate_numbers(value: str, decimal_marks: str) -> set[Decimal]:
    text = value.replace(" ", "")
    return {
        Decimal(re.sub(rf"[^-+0-9{mark}]", "", text).replace(",", "."))
        for mark in decimal_marks
        if _NUMBER_PATTERNS[mark].fullmatch(text)
    }


def is_date(value: str, date_format: str) -> bool:
    """Return whether `value` is a valid date in `date_format`, such as `DD.MM.YYYY`.

    Any separator is accepted, or none, since the form may have it printed.
    """
    parts = DATE_TOKEN_PATTERN.findall(date_format)
    groups = re.split(r"[-./, ]+", value.strip(". "))
    if len(groups) == 1:
        packed = re.fullmatch("".join(f"(.{{{len(part)}}})" for part in parts), value)
        groups = list(packed.groups()) if packed else []
    if len(groups) != len(parts):
        return False
    numbers = {"Y": 2000, "D": 1}
    for part, group in zip(parts, groups, strict=True):
        if not re.fullmatch(f"[0-9]{{{len(part) if part[0] == 'Y' else '1,2'}}}", group):
            return False
        numbers[part[0]] = int(group) + 2000 * (part == "YY")
    try:
        return date(numbers["Y"], numbers["M"], numbers["D"]).year >= _MIN_YEAR
    except ValueError:
        return False


def _is_valid_luhn(text: str) -> bool:
    if not re.fullmatch("[0-9]{2,}", text):
        return False
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in text[-2::-2])
    return (sum(map(int, text[::-2])) + sum(doubled)) % 10 == 0


def _is_valid_ean(text: str) -> bool:
    if not re.fullmatch("[0-9]{2,}", text):
        return False
    return (sum(map(int, text[::-2])) + 3 * sum(map(int, text[-2::-2]))) % 10 == 0


def _is_valid_isbn10(text: str) -> bool:
    if not re.fullmatch("[0-9]{9}[0-9X]", text):
        return False
    return (
        sum(weight * "0123456789X".index(digit) for weight, digit in enumerate(text, 1)) % 11 == 0
    )


def _is_valid_iban(text: str) -> bool:
    if not re.fullmatch("[A-Z]{2}[0-9]{2}[0-9A-Z]{1,30}", text):
        return False
    return int("".join(str(int(symbol, 36)) for symbol in text[4:] + text[:4])) % 97 == 1


CHECK_DIGIT_VALIDATORS = {
    "luhn": _is_valid_luhn,
    "ean": _is_valid_ean,
    "isbn10": _is_valid_isbn10,
    "iban": _is_valid_iban,
}
