"""Aggregators, which join the results of views: faces into pieces, and pages into documents."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result

if TYPE_CHECKING:
    from gradeline_stages.forms.collation import Collator
    from gradeline_stages.grading.rules.rule_set import Rules

UNPAIRED_FACES_REASON = "an image of its faces shows several pieces, so they may be paired wrongly"


def group_views_by_piece(images: Sequence[Piece]) -> list[list[Piece]]:
    """Return the views of each piece in `images`, the executor's outputs for one input.

    The pieces in the images of several faces are paired by their order, and sent to review.
    """
    views_by_image = [image.with_siblings for image in images]
    piece_count = max(map(len, views_by_image))
    if piece_count > 1 and len(images) > 1:
        for views in views_by_image:
            for view in views:
                view.result.doubts.append(UNPAIRED_FACES_REASON)
    return [
        [views[index] for views in views_by_image if index < len(views)]
        for index in range(piece_count)
    ]


class Aggregator[Tag = Any](ABC):
    """Takes the results of views in input order, and returns one for each piece or document.

    To learn which inputs an output was made from, pass a tag with each and call `pop_tags`.
    """

    def __init__(self) -> None:
        self._tags_by_output_id: dict[int, list[Tag]] = {}

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of buffered views."""

    @abstractmethod
    def add(
        self, result: Result, tag: Tag | None = None, *, is_last_view: bool = True
    ) -> list[Result]:
        """Add the `result` of one view, and return the outputs that are now complete.

        Pass `is_last_view=False` if the next result is another face of the same piece.
        """

    @abstractmethod
    def flush(self) -> list[Result]:
        """Return the outputs of all buffered views, complete or not."""

    def add_views(self, views: Sequence[Result], tag: Tag | None = None) -> list[Result]:
        """Add all `views` of one input under one `tag`, and return the completed outputs."""
        outputs = [output for view in views[:-1] for output in self.add(view, is_last_view=False)]
        return outputs + self.add(views[-1], tag)

    def pop_tags(self, output: Result) -> list[Tag]:
        """Return the tags of the inputs that `output` was made from, in input order."""
        return self._tags_by_output_id.pop(id(output))

    def _record_tags(self, output: Result, tags: Sequence[Tag | None]) -> Result:
        if present_tags := [tag for tag in tags if tag is not None]:
            self._tags_by_output_id[id(output)] = present_tags
        return output


class FaceAggregator[Tag = Any](Aggregator[Tag]):
    """Combines the faces of each piece under `rules`."""

    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self._rules = rules
        self._faces: list[Result] = []
        self._tags: list[Tag | None] = []

    def __len__(self) -> int:
        return len(self._faces)

    def add(
        self, result: Result, tag: Tag | None = None, *, is_last_view: bool = True
    ) -> list[Result]:
        self._faces.append(result)
        self._tags.append(tag)
        return self.flush() if is_last_view else []

    def flush(self) -> list[Result]:
        if not self._faces:
            return []
        output = self._record_tags(self._merge_faces(), self._tags)
        self._faces = []
        self._tags = []
        return [output]

    def _merge_faces(self) -> Result:
        if self._rules.faces is None and len(self._faces) == 1:
            return self._faces[0]
        from gradeline_stages.grading.faces import combine_faces  # imports numba

        return combine_faces(self._faces, self._rules)


class PageAggregator[Tag = Any](Aggregator[Tag]):
    """Joins pages into documents. `collator` finds the boundaries, from the page numbers."""

    def __init__(self, collator: Collator[Tag | None]) -> None:
        super().__init__()
        self._collator = collator

    def __len__(self) -> int:
        return len(self._collator)

    def add(
        self, result: Result, tag: Tag | None = None, *, is_last_view: bool = True
    ) -> list[Result]:
        return [self._record_tags(*pair) for pair in self._collator.add(result, tag)]

    def flush(self) -> list[Result]:
        return [self._record_tags(*pair) for pair in self._collator.flush()]
