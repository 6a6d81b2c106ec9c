"""The keys of a rule file. docs/rules.md is their manual."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat

from gradeline_stages.core.schema import Schema, normalize_name


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


Name = Annotated[str, AfterValidator(normalize_name)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]
Grade = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
ByGrade = dict[str, Any]  # amounts, which are parsed once their dimension is known


class Exceptions(Schema):
    count: int = Field(ge=1, le=1_000_000)
    up_to: Any


class Rule(Schema):
    name: str = ""
    classes: Names = Field(min_length=1)
    measure: Literal["across", "along", "mean_diameter", "area", "depth"] = "mean_diameter"
    ignore_up_to: Any = 0
    edge_zone: Any = None
    end_zone: Any = None
    max_size: ByGrade = {}
    exceptions: dict[str, Exceptions] = {}
    max_count: ByGrade = {}
    max_sum: ByGrade = {}
    per: Literal["piece", "m2", "metre_of_width", "worst_metre"] = "piece"
    max_area_percent: ByGrade = {}
    source: str = ""


class PieceLimits(Schema):
    min_width: ByGrade = {}
    max_width: ByGrade = {}
    min_length: ByGrade = {}
    max_length: ByGrade = {}
    max_crook: ByGrade = {}
    min_lightness: ByGrade = {}
    max_lightness: ByGrade = {}
    min_chroma: ByGrade = {}
    max_chroma: ByGrade = {}
    min_hue: ByGrade = {}
    max_hue: ByGrade = {}


class Review(Schema):
    least_certainty: float = Field(default=0.66, ge=0, le=1)
    least_chance: float = Field(default=0.1, ge=0.01, le=0.5)


class Value(Schema):
    prices: dict[str, NonNegativeFloat]
    per: Literal["piece", "m", "m2"] = "piece"
    overgrading_factor: NonNegativeFloat = 2.0


class Trimming(Schema):
    lengths: list[Any] = Field(min_length=1, max_length=200)
    step: Any = "10 mm"


class Faces(Schema):
    pattern: str = Field(default="{piece}_{face}", max_length=200)
    names: Annotated[list[Grade], Field(min_length=2, max_length=16)]
    combine: Literal["worst", "best"] = "worst"
    other_at_least: dict[str, Grade] = {}


class RuleFile(Schema):
    format_version: Literal[1] = 1
    title: str = ""
    source: str = ""
    units: Literal["mm", "in"] = "mm"
    grades: list[Grade] = Field(min_length=2, max_length=32)
    groups: dict[Name, Names] = {}
    allowed: Names = []
    not_assessed: Names = []
    small_pieces: Literal["whole_unit", "pro_rata"] = "whole_unit"
    rule: list[Rule] = Field(default=[], max_length=500)
    piece: PieceLimits = PieceLimits()
    review: Review = Review()
    value: Value | None = None
    costs: dict[str, dict[str, NonNegativeFloat]] | None = None
    trimming: Trimming | None = None
    faces: Faces | None = None
