"""The response models of a piece. Their class and field names are part of the HTTP API."""

import zlib
from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec
from pydantic import BaseModel, Field

from gradeline.jobs.corrections import (
    get_effective_class,
    get_region_subject,
)
from gradeline.outputs.formats.writers import get_main_reason
from gradeline.review.revisions import compute_revision
from gradeline.store.connection import StoreConnection
from gradeline.web.context import AppContext
from gradeline_stages.core.corrections import get_active_corrections
from gradeline_stages.core.image_metadata import ImageMetadata
from gradeline_stages.core.result import Defect, Point, Result, Status
from gradeline_stages.wood.plan_shapes import list_plan_shapes, map_to_image

MIN_SHOWN_CONFIDENCE = 0.1
Box = Annotated[tuple[float, float, float, float], Field(description="x, y, width and height.")]


class PieceRow(BaseModel):
    number: int = Field(description="Counts up in the order of entry.")
    piece_id: str
    source: str
    graded_at: str | None
    status: Status
    grade: str | None
    template: str | None
    width_mm: float | None
    length_mm: float | None
    defects: int
    reason: str
    is_corrected: bool


class RegionView(BaseModel):
    subject: str = Field(description="Names it in a correction.")
    label: str
    counts_as: str = Field(description="Its class, or `sound`.")
    confidence: float
    across_mm: float
    along_mm: float
    box: Box
    outline: list[Point]
    is_deciding: bool = Field(description="It keeps the piece out of the next grade up.")
    is_corrected: bool


class PlanShapeView(BaseModel):
    type: str = Field(description="A section's status, or `patch`.")
    outline: list[Point]


class FaceView(BaseModel):
    """Its boxes are in mm from the corner of its picture or, if none is marked, of the piece."""

    name: str | None
    picture: str | None = Field(description="A URL.")
    is_marked: bool = Field(description="Whether the boxes lie on the picture.")
    is_editable: bool = Field(description="Whether a box can be drawn or moved on it.")
    extent_mm: Point
    outline: list[Point]
    regions: list[RegionView]
    plan_shapes: list[PlanShapeView] = Field(description="The sections in order, then patches.")


class FieldView(BaseModel):
    name: str
    value: str
    confidence: float
    status: str
    reasons: list[str]
    alternatives: list[tuple[str, float]]
    suggestion: str | None
    picture: str | None
    is_corrected: bool


class PieceView(PieceRow):
    revision: str = Field(description="Names this state of the piece in a correction.")
    is_form: bool
    not_assessed: list[str]
    reasons: list[str]
    rules: str
    model: str
    sorter_grade: str | None
    value: float | None
    lot: dict[str, Any] | None = Field(description="As in the result's JSON line.")
    plan: dict[str, Any] | None = Field(description="As in the result's JSON line.")
    faces: list[FaceView]
    fields: list[FieldView]
    corrections: list[dict[str, Any]] = Field(description="As in the result's JSON line.")


def create_piece_row(row_id: int, result: Result) -> PieceRow:
    """Return the summary of `result`, the piece `row_id`."""
    return PieceRow(
        number=row_id,
        piece_id=result.piece_id,
        source=result.source,
        graded_at=result.graded_at,
        status=result.status,
        grade=result.grade,
        template=result.template or None,
        width_mm=result.width_mm,
        length_mm=result.length_mm,
        defects=len(result.defects),
        reason=get_main_reason(result),
        is_corrected=bool(result.corrections),
    )


def create_piece_view(
    context: AppContext, connection: StoreConnection, row_id: int, result: Result
) -> PieceView:
    """Return the view of `result`, the piece `row_id`, with the URLs of its images."""
    metadata_by_part = context.images.get_metadata(connection, row_id)
    corrections = result.corrections or []
    # Browsers cache images, and another store may be served at this address later.
    cache_key = (
        f"{zlib.crc32(ascii((result.piece_id, result.graded_at, metadata_by_part)).encode()):x}"
    )
    urls = {
        part: f"api/pieces/{row_id}/picture?{urlencode({'part': part or '', 'v': cache_key})}"
        for part in metadata_by_part
    }
    faces = [face for face in result.faces or [result] if face.width_mm and face.length_mm]
    field_corrections = get_active_corrections(corrections, "field")
    return PieceView(
        **dict(create_piece_row(row_id, result)),
        revision=compute_revision(result),
        is_form=result.is_form,
        not_assessed=result.not_assessed,
        reasons=result.reasons,
        rules=result.rules,
        model=result.model,
        sorter_grade=result.sorter_grade,
        value=result.value,
        lot=msgspec.to_builtins(result.lot or None),
        plan=msgspec.to_builtins(result.plan or None),
        faces=[
            _create_face_view(result, face, urls.get(face.face), metadata_by_part.get(face.face))
            for face in faces
        ],
        fields=[
            FieldView(
                name=name,
                picture=urls.get(name),
                is_corrected=name in field_corrections,
                **msgspec.structs.asdict(field),
            )
            for name, field in (result.fields or {}).items()
        ],
        corrections=msgspec.to_builtins(corrections),
    )


def _create_face_view(
    piece: Result, face: Result, url: str | None, metadata: ImageMetadata | None
) -> FaceView:
    size_px = metadata and metadata.size_px
    scale = face.mm_per_px
    nearest_violations = [
        violation for violation in piece.misses if violation.grade == piece.misses[-1].grade
    ]
    deciding_indices = {
        violation.defects[0]
        for violation in nearest_violations
        if violation.defects and violation.face in (None, face.face)
    }
    region_corrections = get_active_corrections(piece.corrections or [], "region")

    def compute_box(region: Defect) -> tuple[float, ...]:
        if size_px and scale:
            return tuple(px * mm for px, mm in zip(region.bbox_px, scale * 2, strict=True))
        across, along = region.across_mm, region.along_mm
        return region.x_mm - across / 2, region.y_mm - along / 2, across, along

    regions = [
        {
            "subject": (subject := get_region_subject(face, region)),
            "label": region.label,
            "counts_as": get_effective_class(region, face),
            "confidence": region.confidence,
            "across_mm": region.across_mm,
            "along_mm": region.along_mm,
            "box": compute_box(region),
            "outline": [] if size_px else region.outline_mm,
            "is_deciding": index in deciding_indices,
            "is_corrected": subject in region_corrections,
        }
        for index, region in enumerate(face.regions)
        if region.confidence >= min(MIN_SHOWN_CONFIDENCE, face.threshold) or not region.confidence
    ]
    extent: Any = (face.width_mm, face.length_mm)
    if size_px and scale:
        extent = (size_px[0] * scale[0], size_px[1] * scale[1])
    return FaceView(
        name=face.face if piece.faces else None,
        picture=url,
        is_marked=bool(size_px),
        is_editable=bool(size_px and face.image_transform),
        extent_mm=extent,
        outline=[] if size_px else face.outline_mm,
        regions=[RegionView.model_validate(region) for region in regions],
        plan_shapes=_create_shape_views(piece, face, is_on_image=bool(size_px and scale)),
    )


def _create_shape_views(piece: Result, face: Result, is_on_image: bool) -> list[PlanShapeView]:
    if not piece.plan or (is_on_image and not face.image_transform):
        return []
    views = []
    for shape in list_plan_shapes(piece.plan, face):
        points = shape.points_mm
        if is_on_image and face.image_transform and face.mm_per_px:
            points = map_to_image(face.image_transform, points) * face.mm_per_px
        views.append(PlanShapeView(type=shape.type, outline=points.round(1).tolist()))
    return views
