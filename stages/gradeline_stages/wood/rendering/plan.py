"""Draw a cutting plan on an overlay.

A worker renders the overlay before the plan exists, because a plan depends on all faces and on
the demand so far. The worker's JPEG is kept after the end of the new one, so that a resumed run
can draw another plan, or none.
"""

import zlib

import cv2
import msgspec
import numpy as np

from gradeline_stages.core.image_metadata import OverlayMetadata, read_metadata
from gradeline_stages.core.plan import Plan
from gradeline_stages.core.result import Result
from gradeline_stages.wood.plan_shapes import create_rectangle, list_plan_shapes, map_to_image
from gradeline_stages.wood.rendering.layout import Label, draw_labels, fold_into_strips
from gradeline_stages.wood.rendering.overlay import encode_overlay

COLORS = {"ok": (160, 30, 130), "review": (0, 120, 230), "patch": (140, 130, 0)}  # BGR
WASTE_COLOR = (60, 60, 60)
HATCH_PITCH_PX = 16
LABEL_OFFSET_PX = (5, 22)  # of its bottom left corner, from the section's top left corner


def draw_plan(jpeg: bytes, face: Result, plan: Plan | None) -> bytes:
    """Return the overlay `jpeg` of `face` with `plan` in place of any earlier one.

    Sections are outlined and labeled, and waste is hatched. `jpeg` itself is returned if it already
    shows `plan`, or has no geometry, as up to version 0.2.0.
    """
    metadata = read_metadata(jpeg).overlay
    checksum = zlib.crc32(msgspec.json.encode(plan)) if plan else None
    if metadata is None or metadata.plan_checksum == checksum or not face.image_transform:
        return jpeg
    plain_jpeg = jpeg[-metadata.plain_bytes :] if metadata.plain_bytes else jpeg
    overlay = cv2.imdecode(np.frombuffer(plain_jpeg, np.uint8), cv2.IMREAD_COLOR)
    if plan is None or overlay is None:
        return plain_jpeg
    layer = _draw_layer(face, plan, metadata)
    # Folding adds the same headings to both, so they differ only where the plan is drawn.
    layer, background = (fold_into_strips(image, 0) for image in (layer, np.zeros_like(layer)))
    is_drawn = (layer != background).any(axis=2)
    overlay[:, : layer.shape[1]][is_drawn] = layer[is_drawn]
    metadata = msgspec.structs.replace(
        metadata, plan_checksum=checksum, plain_bytes=len(plain_jpeg)
    )
    return encode_overlay(overlay, metadata) + plain_jpeg


def _draw_layer(face: Result, plan: Plan, metadata: OverlayMetadata) -> np.ndarray:
    """Return `plan` on black, at the size of the overlay before folding."""

    def to_overlay(points_mm: np.ndarray) -> np.ndarray:
        assert face.image_transform
        points_px = map_to_image(face.image_transform, points_mm) - metadata.origin_px
        return (points_px * metadata.scale).round().astype(np.int32)

    width, height = metadata.size_px
    layer, waste = np.zeros((height, width, 3), np.uint8), np.zeros((height, width), np.uint8)
    whole = create_rectangle((0, face.width_mm or 0), (0, face.length_mm or 0))
    cv2.fillPoly(waste, [to_overlay(whole)], 1)
    labels = []
    for shape in list_plan_shapes(plan, face):
        points = to_overlay(shape.points_mm)
        cv2.fillPoly(waste, [points], 0)
        cv2.polylines(layer, [points], True, COLORS[shape.type], 2)
        if shape.type != "patch":
            corner = points[points.sum(axis=1).argmin()] + LABEL_OFFSET_PX
            labels.append(Label(np.hstack([corner, corner]), shape.label, COLORS[shape.type]))
    rows, columns = np.nonzero(waste)
    is_hatched = (rows + columns) % HATCH_PITCH_PX == 0
    layer[rows[is_hatched], columns[is_hatched]] = WASTE_COLOR
    draw_labels(layer, labels)
    return layer
