"""Check that the faces with one piece id have the sizes of one piece."""

import re
from itertools import pairwise, permutations
from typing import NamedTuple

from gradeline_stages.core.result import Result, Side

EDGE_NAME_PATTERN = re.compile(r"edge|side|left|right", re.IGNORECASE)


class _Dimension(NamedTuple):
    attribute: str
    ends: frozenset[Side]
    # Cameras differ in calibration, and wane narrows one face.
    absolute_tolerance_mm: float
    relative_tolerance: float

    def is_larger(self, face: Result, other: Result) -> bool:
        """Return whether `face` exceeds `other`, whose size is unknown if the frame cuts it."""
        size_mm, other_mm = getattr(face, self.attribute), getattr(other, self.attribute)
        tolerance_mm = max(self.absolute_tolerance_mm, self.relative_tolerance * size_mm)
        return self.ends.isdisjoint(other.cut_sides) and size_mm - other_mm > tolerance_mm


LENGTH = _Dimension("length_mm", frozenset(("top", "bottom")), 20.0, 0.03)
WIDTH = _Dimension("width_mm", frozenset(("left", "right")), 6.0, 0.08)


def find_size_mismatches(faces: list[Result]) -> list[str]:
    """Return a review reason for each dimension in which the graded `faces` disagree.

    All faces share one length. A board has two widths, that of its faces and that of its edges, so
    a second width is accepted among three or more faces, or if only one of two is named as an edge.
    """
    dimensions = []
    if any(LENGTH.is_larger(*pair) for pair in permutations(faces, 2)):
        dimensions.append(LENGTH)
    edge_count = sum(bool(EDGE_NAME_PATTERN.search(face.face or "")) for face in faces)
    max_width_count = 2 if len(faces) > 2 or edge_count == 1 else 1
    if any(
        all(WIDTH.is_larger(*pair) for pair in pairwise(chain))
        for chain in permutations(faces, max_width_count + 1)
    ):
        dimensions.append(WIDTH)
    return [
        f"the faces differ in {dimension.attribute.removesuffix('_mm')}, so they may be of "
        "different pieces: "
        + ", ".join(f"{face.face} {getattr(face, dimension.attribute):.0f} mm" for face in faces)
        for dimension in dimensions
    ]
