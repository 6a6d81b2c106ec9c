"""A piece's cutting or patching plan. Millimeters are in the frame of its result."""

from typing import Literal

import msgspec


class Section(msgspec.Struct, kw_only=True, gc=False, omit_defaults=True):
    """A part of a piece that is sold as one product, with the verdict of that part alone."""

    from_mm: float  # on the plan's axis
    to_mm: float
    left_mm: float | None = None  # of its strip, after ripping
    right_mm: float | None = None
    product: str
    product_number: int  # from 1, in the order of the cutting list
    value: float  # expected, given `probability`
    probability: float  # that it meets the product's grade
    grade: str
    status: Literal["ok", "review"]
    reasons: list[str]


class Patch(msgspec.Struct, gc=False):
    """A patch, by its center, and the class of the defect that it replaces."""

    die: str
    x_mm: float
    y_mm: float
    label: str = msgspec.field(name="class")
    cost: float
    across_mm: float = 0.0  # the die's diameters
    along_mm: float = 0.0


class Plan(msgspec.Struct, kw_only=True, gc=False):
    """What to cut from a piece, or to patch in it."""

    cutting_list: str  # name@digest
    axis: Literal["along", "across"]  # the direction to the grain of `from_mm` and `to_mm`
    sections: list[Section]
    patches: list[Patch] = []
    mirrored_faces: list[str] = []  # on which positions across the grain are from the right
    value: float  # of the sections, less the cost of the patches
    uncut_value: float  # of the whole piece, as the best product whose size it reaches
    yield_fraction: float = msgspec.field(name="yield")  # of the piece's area, in sections
    is_optimal: bool = True  # false if the search for patches reached its node limit
