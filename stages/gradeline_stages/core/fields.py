"""The parts of a result that are specific to forms."""

from typing import Annotated, Literal

import msgspec

# Of a whole scan's name among field crops. The schema strips a field's name, so none has it.
SCAN_NAME_PREFIX = " page "

Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]


class FieldReading(msgspec.Struct, gc=False, omit_defaults=True):
    """One field. While it is in review, `value` is only the most probable hypothesis."""

    value: str
    confidence: Probability  # that the whole value is correct
    status: Literal["ok", "review"]
    # Review reasons that no rule may override. Low confidence alone is not among them.
    reasons: list[str] = []
    alternatives: list[tuple[str, Probability]] = []  # other values, most probable first
    suggestion: str | None = None  # implied by a sum or a word list; never accepted as the value
    crop: str | None = None  # path of its image, relative to the results directory

    def doubt(self, reason: str) -> None:
        """Set the status to `review`, and add `reason` to `reasons`."""
        self.status = "review"
        if reason not in self.reasons:
            self.reasons.append(reason)


class PageLocation(msgspec.Struct, gc=False):
    """Where a template's page lies in a scan."""

    size_px: tuple[int, int]  # width and height of the page's reference image
    # Its corners, clockwise from the top left, in fractions of the scan's width and height.
    corners: list[tuple[float, float]]


class ScannedPage(msgspec.Struct, gc=False, omit_defaults=True):
    """Where a page of a document came from, and which page of its template it is."""

    source: str
    page: int | None  # from 1, in a file of several pages
    template_page: int
    location: PageLocation | None = None  # only in a results directory or a store
    form_number: int = 1  # among the forms in its image, in reading order
