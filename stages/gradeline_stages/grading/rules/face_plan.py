"""Which files are faces of one piece, and how their grades combine."""

import re
from collections.abc import Callable, Hashable, Iterable
from pathlib import PurePath

import numpy as np

from gradeline_stages.core.result import Result
from gradeline_stages.grading.rules.grades import Grades, RuleError
from gradeline_stages.grading.rules.schema import Faces


class FacePlan:
    def __init__(self, faces: Faces, grades: Grades) -> None:
        self.names, self.pattern = faces.names, faces.pattern
        self._names = {name.casefold(): name for name in faces.names}
        if len(self._names) < len(faces.names):
            raise RuleError("faces.names", "a face is listed twice")
        if faces.pattern.count("{piece}") != 1 or faces.pattern.count("{face}") != 1:
            raise RuleError("faces.pattern", "must hold {piece} and {face}, once each")
        expression = re.escape(faces.pattern).replace(r"\{piece\}", "(?P<piece>[^/]+)")
        expression = expression.replace(
            r"\{face\}", f"(?P<face>{'|'.join(map(re.escape, self.names))})"
        )
        self._expression = re.compile(f"(?P<directory>.*/)?{expression}", re.IGNORECASE | re.DOTALL)
        if faces.other_at_least and faces.combine == "worst":
            raise RuleError("faces.other_at_least", 'applies only with combine = "best"')
        # The worst that any other face may be, for each grade of the piece.
        count, key = len(grades), "faces.other_at_least"
        bounds = list(range(count)) if faces.combine == "worst" else [count - 1] * count
        for grade, other in grades.index_table(faces.other_at_least, key).items():
            bounds[grade] = grades.get_index(other, key)
        if bounds[-1] < count - 1 or bounds != sorted(bounds):
            raise RuleError(key, "a worse grade asks more of the other face than a better one")
        self.bounds = bounds
        self._first_allowing = np.searchsorted(bounds, np.arange(count))

    def combine_grades(self, grades: np.ndarray) -> np.ndarray:
        """Return the piece's grade indices from the (faces, ...) indices `grades`."""
        return np.maximum(grades.min(0), self._first_allowing[grades.max(0)])

    def parse_source(self, source: str) -> tuple[str, str, str] | None:
        """Return the directory, piece and face in the path `source`, or None if it has none."""
        path = PurePath(source)
        for text in (path.as_posix().removesuffix(path.suffix), path.as_posix()):
            if match := self._expression.fullmatch(text):
                return (
                    match["directory"] or "",
                    match["piece"],
                    self._names[match["face"].casefold()],
                )
        return None

    def get_piece_id(self, face_id: str, source: str, page: int | None) -> str:
        """Return `face_id` without its face name, falling back to the piece in `source`."""
        suffix = f"-p{page}" if page else ""
        if parsed := self.parse_source(face_id.removesuffix(suffix) + ".x"):
            return parsed[0] + parsed[1] + suffix
        return parsed[1] + suffix if (parsed := self.parse_source(source)) else face_id

    def get_face(self, result: Result) -> str | None:
        """Return the face name of `result`, from its source or else its `face`."""
        parsed = self.parse_source(result.source)
        return parsed[2] if parsed else self._names.get((result.face or "").casefold(), result.face)

    def group_by_piece[Item](
        self, items: Iterable[Item], get_source: Callable[[Item], tuple[str, Hashable]]
    ) -> list[list[Item]]:
        """Group `items` by piece, in order.

        `get_source` returns an item's source, and its position in that file, such as its page.
        """
        pieces: dict[object, list[Item]] = {}
        for index, item in enumerate(items):
            source, position = get_source(item)
            parsed = self.parse_source(source)
            key = (parsed[0], parsed[1].casefold(), position) if parsed else index
            pieces.setdefault(key, []).append(item)
        return list(pieces.values())
