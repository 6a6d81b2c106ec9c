"""The result of a piece or document: everything that grading needs, without pixels.

Millimeters are in the piece's own upright frame: x runs across the grain from the left edge,
y along it from the top end.
"""

import json
import math
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from gradeline_stages.core.fields import FieldReading, PageLocation, ScannedPage
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.plan import Plan
from gradeline_stages.core.scoring import Question, compute_score_range, score_questions
from gradeline_stages.core.tables import group_table_fields, list_table_rows

FORMAT_VERSION = 1
SOUND = "sound"
HOLE = "hole"
EDGE_DEFECT = "edge_defect"
WANE = "wane"
# Registration measures these from the belt; every other class comes from the model.
OUTLINE_CLASSES = (HOLE, EDGE_DEFECT, WANE)
DISCOLORATION = "discoloration"
ANOMALY = "anomaly"
SURFACE_CLASSES = (DISCOLORATION, ANOMALY)  # patches that deviate from the piece's sound wood

# The keys of the JSON line of a form.
FORM_KEYS = (
    *("format_version", "source", "page", "piece_id", "status", "reasons"),
    *("template", "score", "max_score", "score_range", "fields", "questions"),
    *("pages", "model", "rules"),
)
FORM_KEYS_IF_SET = (
    *("software_version", "doubts", "sorter_grade", "plc_id"),
    *("graded_at", "latency_ms", "corrections", "scan_digest", "placement"),
)

Status = Literal["ok", "review", "empty", "failed"]
Side = Literal["left", "right", "top", "bottom"]
Point = tuple[float, float]
BoxPx = tuple[float, float, float, float]  # left, top, width and height in the image
Size = Annotated[float, msgspec.Meta(ge=0)]


class Defect(msgspec.Struct, gc=False, omit_defaults=True):
    """One region. `x_mm` and `y_mm` are the center of its upright box."""

    label: str = msgspec.field(name="class")
    confidence: Annotated[float, msgspec.Meta(ge=0, le=1)]  # that the region is a defect at all
    bbox_px: BoxPx
    x_mm: float
    y_mm: float
    across_mm: Size
    along_mm: Size
    area_mm2: Size | None = None  # if unknown, that of the ellipse in its box
    probabilities: dict[str, float] = {}  # by class, with SOUND; the negligible are left out
    size_error: Size = 0.0  # the standard deviation of its sizes, relative to them
    outline_mm: list[Point] = []
    face: str | None = None  # on a piece of several faces
    opening_mm: Size | None = None  # of an open split, at its widest
    subject: str | None = None  # of the correction that gave it its box


class LimitViolation(msgspec.Struct, gc=False, omit_defaults=True):
    """One rule that kept a piece out of a better grade."""

    grade: str
    rule: str
    measured: float
    limit: float
    unit: str
    defects: list[int] = []  # indices in `Result.regions`, the deciding one first
    face: str | None = None  # on a piece of several faces, whose regions `defects` counts


class Trim(msgspec.Struct, gc=False):
    """The most valuable section of a board, from its top end."""

    grade: str
    from_mm: float
    to_mm: float
    value: float
    status: Literal["ok", "review"] | None = None  # of the section alone; None up to 0.2.0
    grade_chances: dict[str, float] = {}


class Placement(msgspec.Struct, gc=False):
    """Which of the several pieces in one image a result is of."""

    number: int  # from 1, in reading order
    count: int
    bbox_px: tuple[int, int, int, int]  # left, top, width and height in the image


class ImageTransform(msgspec.Struct, gc=False, omit_defaults=True):
    """Where a point of a piece lies in its image."""

    matrix: Annotated[list[float], msgspec.Meta(min_length=6, max_length=6)]  # 2 x 3, mm to px
    bend_px: list[tuple[float, float, float]] = []  # y in mm, and the (x, y) to add there


def format_id_suffix(number: int) -> str:
    """Return what piece `number` of an image adds to the image's id. The first adds nothing."""
    return f"#{number}" if number > 1 else ""


class Correction(msgspec.Struct, gc=False, omit_defaults=True):
    """A manual correction of a region, a field or the grade. The last for a subject applies."""

    by: str
    at: str
    kind: Literal["region", "field", "template", "grade"]
    subject: str
    was: str | None
    now: str | None  # None: as first read
    # The box, if it was drawn, moved or resized, or was carried over from another reading.
    region: Defect | None = None


class Result(msgspec.Struct, kw_only=True, gc=False):
    """A piece's findings and verdict. Until it is graded it is `review`, with no grade.

    A form has `fields` in place of defects and a grade. The last keys are unset on wood.
    """

    format_version: int = FORMAT_VERSION
    source: str
    page: int | None = None  # from 1, in a file of several pages
    piece_id: str
    status: Status = "review"
    grade: str | None = None
    reasons: list[str] = []
    width_mm: float | None = None
    length_mm: float | None = None
    defects: list[Defect] = []
    model: str = ""
    rules: str = ""
    software_version: str | UnsetType = UNSET  # that read the image; unset up to 0.2.0
    misses: list[LimitViolation] = []
    grade_chances: dict[str, float] = {}  # probabilities, by Monte Carlo sampling of its regions
    value: float | None = None  # untrimmed, where the rules have prices
    trim: Trim | None = None
    plan: Plan | UnsetType = UNSET  # under a cutting list
    not_assessed: list[str] = []
    candidates: list[Defect] = []  # regions below the confidence that lists them as defects
    threshold: float = 0.5  # the confidence from which a region counts towards the grade
    classes: list[str] = []  # all that the model and registration can report
    doubts: list[str] = []  # review reasons that apply under any rules
    novelty: float | None = None  # above 1, the surface is unlike the training data
    color_lab: tuple[float, float, float] | UnsetType = UNSET  # CIELAB of its median color
    outline_mm: list[Point] = []
    cut_sides: list[Side] = []  # where the frame, not the saw, ends the piece
    skew_deg: float | None = None
    crook_mm: float | UnsetType = UNSET  # maximum distance of the center line from its chord
    taper_mm: float | UnsetType = UNSET  # width at the bottom end minus that at the top
    widths_mm: list[float] | UnsetType = UNSET  # in each tenth of the length, from the top
    mm_per_px: Point | None = None
    image_transform: ImageTransform | UnsetType = UNSET  # unset up to 0.2.0
    sorter_grade: str | None = None  # from the daemon: the grade if it is ok, else the fail-safe
    plc_id: int | UnsetType = UNSET  # the sorter's own id of the piece, if it gave one
    lot: Lot | UnsetType = UNSET  # if one was set when the piece entered
    graded_at: str | None = None
    latency_ms: float | None = None
    placement: Placement | UnsetType = UNSET  # only if its image shows several pieces
    face: str | None = None
    faces: list[Result] = []  # each face's own result, on a piece of several
    corrections: list[Correction] | UnsetType = UNSET
    template: str | UnsetType | None = UNSET  # None where no template fits
    template_page: int | UnsetType = UNSET  # from 1; of one page, before documents are made
    page_location: PageLocation | UnsetType = UNSET  # of one page, as `template_page`
    scan_digest: str | UnsetType = UNSET  # of a failed scan's file, in a results directory
    fields: dict[str, FieldReading] | UnsetType = UNSET  # in the template's order
    pages: list[ScannedPage] | UnsetType = UNSET  # of a document, as they were scanned
    # Under an answer key:
    questions: dict[str, Question] | UnsetType = UNSET  # by field name
    score: float | UnsetType | None = UNSET  # None until it is final
    max_score: float | UnsetType = UNSET
    score_range: tuple[float, float] | UnsetType = UNSET  # while `score` is None

    @property
    def is_form(self) -> bool:
        return self.fields is not UNSET

    @property
    def piece_number(self) -> int:
        """The number of this piece in its image, from 1."""
        return self.placement.number if self.placement else 1

    @property
    def piece_count(self) -> int:
        """The number of pieces in its image."""
        return self.placement.count if self.placement else 1

    @property
    def bbox_px(self) -> tuple[int, int, int, int] | None:
        """The left, top, width and height of this piece, if its image shows several."""
        return self.placement.bbox_px if self.placement else None

    @property
    def regions(self) -> list[Defect]:
        """Every region, listed or not, most confident first."""
        return self.defects + self.candidates

    def to_json(self) -> bytes:
        """Return the JSON line, without a newline."""
        if not self.is_form:
            return msgspec.json.encode(self)
        keys = [*FORM_KEYS, *(k for k in FORM_KEYS_IF_SET if getattr(self, k) not in (None, []))]
        values = {key: getattr(self, key) for key in keys}
        if layouts := group_table_fields(self.fields or ()):
            values["tables"] = {
                name: list_table_rows(layout, self.fields or {}) for name, layout in layouts.items()
            }
        return msgspec.json.encode({k: v for k, v in values.items() if v is not UNSET})

    def to_dict(self) -> dict[str, Any]:
        """Return the decoded JSON line."""
        return msgspec.json.decode(self.to_json())

    def fail(self, reason: str) -> None:
        """Set the status to `failed` with `reason`, and clear the verdict."""
        self.status = "failed"
        self.reasons = [reason]
        self.grade = None
        self.misses = []
        self.grade_chances = {}
        self.value = None
        self.trim = None
        self.plan = UNSET
        if self.is_form:
            self.fields = {}
            self.questions = self.score = self.max_score = self.score_range = UNSET

    def update_form_status(self) -> None:
        """Set the status, the reasons and any score of a form from its fields."""
        names_by_reason: dict[str, list[str]] = {}
        for name, reading in (self.fields or {}).items():
            if reading.status == "review":
                for reason in reading.reasons or ["the reading is unsure"]:
                    names_by_reason.setdefault(reason, []).append(name)
        field_reasons = [
            f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items()
        ]
        self.reasons = self.doubts + field_reasons
        self.status = "review" if self.reasons else "ok"
        if self.questions and self.fields:
            self.questions = score_questions(self.questions, self.fields)
            score_range = compute_score_range(self.questions)
            is_final = not self.doubts and all(
                q.points is not None for q in self.questions.values()
            )
            self.score = score_range[0] if is_final else None
            self.score_range = UNSET if is_final else score_range
            self.max_score = round(math.fsum(q.weight for q in self.questions.values()), 6)

    def filter_defects(self, min_confidence: float) -> None:
        """List the regions from `min_confidence` up as defects. The grade is unaffected."""
        regions = sorted(self.regions, key=lambda region: -region.confidence)
        self.defects = [region for region in regions if region.confidence >= min_confidence]
        self.candidates = regions[len(self.defects) :]
        for face in self.faces:
            face.filter_defects(min_confidence)


def drop_second_readings(line: str) -> str:
    """Return the JSON `line` of a result without its `second_reading` entries.

    With `--min-confidence` at 0.05 or less, version 0.2.0 repeated each region in `defects` under
    its other classes, and marked the repeats with that key. Any other line is returned unchanged.
    """
    if '"second_reading"' not in line:
        return line

    def filter_defects(record: dict[str, Any]) -> dict[str, Any]:
        if isinstance(defects := record.get("defects"), list):
            record["defects"] = [
                entry
                for entry in defects
                if not (isinstance(entry, dict) and entry.get("second_reading"))
            ]
        return record

    return msgspec.json.encode(json.loads(line, object_hook=filter_defects)).decode()
