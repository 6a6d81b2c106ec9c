"""The keys of a cutting list. docs/optimization.md is their manual."""

from typing import Annotated, Any, Literal

from pydantic import Field

from gradeline_stages.core.schema import Schema
from gradeline_stages.grading.rules.schema import Grade, Name, Names

Money = Annotated[float, Field(ge=0, le=1e6)]


class SawTable(Schema):
    kerf: Any
    clearance: Any = 0
    min_waste: Any = 0
    step: Any = "1 mm"
    one_section: bool = False


class CrossCutTable(SawTable):
    end_trim: Any = 0


class RipTable(SawTable):
    edge_trim: Any = 0


class ClipTable(RipTable):
    kerf: Any = 0


class DieTable(Schema):
    name: Grade
    across: Any
    along: Any
    cost: Money


class PatchTable(Schema):
    classes: Names = Field(min_length=1)
    margin: Any = 0
    max_count: int = Field(default=20, ge=1, le=100)
    counts_as: Name | None = None
    die: list[DieTable] = Field(min_length=1, max_length=20)


class ProductTable(Schema):
    name: Grade
    grade: Grade | None = None
    faces: dict[str, Grade] = {}
    exclude: Names = []
    length: Any = None
    min_length: Any = None
    max_length: Any = None
    width: Any = None
    min_width: Any = None
    max_width: Any = None
    size_step: Any = "10 mm"
    price: Money
    per: Literal["piece", "m", "m2"] = "piece"
    quantity: int | None = Field(default=None, ge=0)
    surplus_price: Money = 0.0


class CuttingListFile(Schema):
    format_version: Literal[1] = 1
    title: str = ""
    rules: str | None = None
    units: Literal["mm", "in"] = "mm"
    overgrading_factor: float = Field(default=1.0, ge=0, le=100)
    mirrored_faces: list[Grade] | None = None
    cross_cut: CrossCutTable | None = None
    rip: RipTable | None = None
    clip: ClipTable | None = None
    patch: PatchTable | None = None
    product: list[ProductTable] = Field(min_length=1, max_length=500)
