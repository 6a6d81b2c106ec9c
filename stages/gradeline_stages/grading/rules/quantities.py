"""Amounts as a rule file writes them: `6`, `"1 1/2 in"`, `"10% of width + 20"`, `"none"`."""

import math
import re
from typing import Literal, NamedTuple

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4, "ft": 304.8}
UNIT_ALIASES = {"inch": "in", "inches": "in", '"': "in", "foot": "ft", "feet": "ft"}
_TERM = re.compile(
    r"(?:(?:(?P<whole>\d{1,9})[ -])?(?P<over>\d{1,9})/(?P<under>[1-9]\d{0,8})"
    r"|(?P<decimal>\d{1,12}(?:\.\d*)?|\.\d+)) ?"
    r"(?:(?P<percent>%)? ?of (?:the )?(?P<side>width|length)"
    r"|(?P<unit>[a-z\"]+)(?P<squared>\^?2|²)?|(?P<bare_percent>%))?"
)

Dimension = Literal["length", "area", "count", "percent", "number"]


class Quantity(NamedTuple):
    """A constant in mm or mm², plus fractions of the piece's width and length."""

    constant: float = 0.0
    of_width: float = 0.0
    of_length: float = 0.0


def parse_quantity(raw_value: object, dimension: Dimension, units: str) -> Quantity | None:
    """Parse `raw_value` as a `dimension`, or return None for "any". Raises ValueError.

    A number without a unit is in `units`.
    """
    power = {"length": 1, "area": 2}.get(dimension, 0)
    if isinstance(raw_value, int | float) and not isinstance(raw_value, bool):
        if not 0 <= raw_value < math.inf:
            raise ValueError(f'{raw_value} is not a number from 0 up; for no limit write "any"')
        return Quantity(raw_value * MM_PER_UNIT[units] ** power)
    text = " ".join(str(raw_value).lower().split())
    if text in ("any", "none"):
        return None if text == "any" else Quantity()
    if "," in text:
        raise ValueError(f"'{raw_value}' has a comma: write decimals with a point, as in 1.5")
    terms = [_parse_term(term.strip(), dimension, power, units) for term in text.split("+")]
    if None in terms:
        example = {"length": '"1/2 in" or "10% of width + 20"', "area": '"150 mm2"'}
        raise ValueError(
            f"{raw_value!r} is not {'an' if dimension == 'area' else 'a'} {dimension}: "
            f'write a number, "any", "none"{", " + example[dimension] if power else ""}'
        )
    return Quantity(*map(sum, zip(*filter(None, terms), strict=True)))


def _parse_term(text: str, dimension: Dimension, power: int, units: str) -> Quantity | None:
    if not (match := _TERM.fullmatch(text)):
        return None
    number = float(match["decimal"] or match["whole"] or 0)
    if match["over"]:
        number += int(match["over"]) / int(match["under"])
    if match["side"]:
        fraction = number / 100 if match["percent"] else number
        if power != 1 or fraction > 1:
            return None
        return (
            Quantity(of_width=fraction)
            if match["side"] == "width"
            else Quantity(of_length=fraction)
        )
    if match["bare_percent"]:
        return Quantity(number) if dimension == "percent" else None
    unit = UNIT_ALIASES.get(match["unit"], match["unit"])
    if unit and (unit not in MM_PER_UNIT or power != (2 if match["squared"] else 1)):
        return None
    return Quantity(number * MM_PER_UNIT[unit or units] ** power)
