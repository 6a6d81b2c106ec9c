"""The overlay: the input image with the outline and the defects drawn on it."""

import hashlib
import re
from pathlib import Path

import cv2
import msgspec
import numpy as np

from gradeline_stages.core.image_metadata import ImageMetadata, OverlayMetadata, embed_metadata
from gradeline_stages.core.piece import Canvas, Piece
from gradeline_stages.core.result import Point, Result
from gradeline_stages.core.stage import Stage
from gradeline_stages.imaging.canvas import resample
from gradeline_stages.imaging.geometry import interpolate_bend, map_points
from gradeline_stages.imaging.io.jpeg import read_jpeg_size
from gradeline_stages.imaging.splitting.seams import get_piece_to_image
from gradeline_stages.wood.input_image import load_image, load_reduced_image
from gradeline_stages.wood.rendering.layout import (
    Color,
    Label,
    append_legend,
    draw_labels,
    fold_into_strips,
)

LONG_SIDE_PX = (560, 2000)
MIN_MM_PER_PX = 0.3
MIN_SHORT_SIDE_PX = 280
MAX_UPSAMPLING = 2.1  # of an image that was decoded at a reduced size, to avoid decoding it again
MAX_FOLDED_PX = 30_000
CROP_MARGIN_PX = 16
# With more labels than both of these allow, defects are numbered.
MAX_LABEL_COUNT = 12
MIN_PIXELS_PER_LABEL = 100_000
JPEG_QUALITY = 85
# Colors, in BGR order.
OUTLINE = (90, 200, 60)
DEFECT = (200, 90, 20)
DECIDING = (40, 30, 220)
FAINT = (110, 110, 110)
MIN_FAINT_CONFIDENCE = 0.1  # below which a region is not drawn
EDGE_SAMPLE_COUNT = 32


def get_overlay_name(result: Result) -> str:
    """Return a portable file name for `result`, distinct among sources of the same name."""
    identity = (result.source, result.page, result.outline_mm, result.novelty, len(result.regions))
    digest = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:8]
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", Path(result.source).stem)[:60]
    stem += f"-{result.piece_number}" if result.placement else ""
    return f"{stem}-p{result.page}-{digest}.jpg" if result.page else f"{stem}-{digest}.jpg"


def find_deciding_regions(result: Result) -> set[int]:
    """Return the indices in `result.regions` of the defects that exclude the next better grade."""
    violations = [v for v in result.misses if v.grade == result.misses[-1].grade]
    return {violation.defects[0] for violation in violations if violation.defects}


def draw_overlay(
    image: np.ndarray, canvas: Canvas, result: Result, reduction: Point = (1.0, 1.0)
) -> np.ndarray:
    """Draw `result` on `image`. The deciding defects are red, thick and marked with a `!`.

    Parameters
    ----------
    image : (H, W, 3) uint8 ndarray
        The input image, in BGR order.
    canvas : Canvas
        Its transforms map the outlines, in millimeters, back to the input image.
    reduction : tuple of float
        Input pixels per pixel of `image`, (x, y). It must be 1 if the image shows several pieces.

    Returns
    -------
    overlay : (h, w, 3) uint8 ndarray
        Resampled to square pixels, and cropped to the piece if the image shows several. A long
        piece is cut into strips. If labels would hide the wood, they go in a numbered legend.
    """
    assert result.mm_per_px is not None
    image, geometry = _crop_to_piece(image, result, reduction)
    overlay = resample(np.ascontiguousarray(image), geometry.size_px)
    if np.may_share_memory(overlay, image):
        overlay = overlay.copy()
    origin, scale = np.array(geometry.origin_px), np.array(geometry.scale)
    size_mm = geometry.size_px / scale * result.mm_per_px
    to_image = get_piece_to_image(canvas)

    def draw_outline(outline_mm: list[Point], color: Color) -> None:
        if outline_mm:
            points_mm = np.array(outline_mm)
            if canvas.bend_px is not None:  # a straight edge on the piece is a curve in the image
                ends_mm = np.roll(points_mm, -1, axis=0)
                points_mm = np.linspace(points_mm, ends_mm, EDGE_SAMPLE_COUNT, axis=1)
                points_mm = points_mm.reshape(-1, 2)
            points = map_points(to_image, points_mm) + interpolate_bend(
                canvas.bend_px, points_mm[:, 1]
            )
            points = ((points - origin) * scale).round().astype(np.int32)
            cv2.polylines(overlay, [points], True, color, 1, cv2.LINE_AA)

    draw_outline(result.outline_mm, OUTLINE)
    deciding = find_deciding_regions(result)
    labels = []
    for index, region in enumerate(result.regions):
        if region.confidence >= result.threshold:
            color = DECIDING if index in deciding else DEFECT
            draw_outline(region.outline_mm, color)
            text = f"{region.label} {region.across_mm:.0f}x{region.along_mm:.0f}"
        elif region.confidence >= MIN_FAINT_CONFIDENCE:
            color, text = FAINT, f"{region.label}? {region.confidence:.0%}"
        else:
            continue
        left, top = (region.bbox_px[:2] - origin) * scale
        width, height = region.bbox_px[2:] * scale
        box = np.array(
            [round(side) for side in (left - 3, top - 3, left + width + 2, top + height + 2)]
        )
        labels.append(Label(box, "! " * (color == DECIDING) + text, color))
    labels.sort(key=lambda label: label.color != DECIDING)
    for box, _, color in reversed(labels):
        cv2.rectangle(
            overlay, box[:2].tolist(), box[2:].tolist(), color, 1 + 2 * (color == DECIDING)
        )
    legend = []
    if len(labels) > max(MAX_LABEL_COUNT, overlay.size / 3 / MIN_PIXELS_PER_LABEL):
        defects = [label for label in labels if label.color != FAINT]
        legend = [label._replace(text=f"{n} {label.text}") for n, label in enumerate(defects, 1)]
        labels = [label._replace(text=str(n)) for n, label in enumerate(defects, 1)]
    draw_labels(overlay, labels)
    return append_legend(fold_into_strips(overlay, float(size_mm.max())), legend)


def encode_overlay(overlay: np.ndarray, metadata: OverlayMetadata) -> bytes:
    """Return the BGR image `overlay` as a JPEG that holds `metadata`."""
    jpeg = cv2.imencode(".jpg", overlay, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
    return embed_metadata(jpeg.tobytes(), ImageMetadata(overlay=metadata))


def _crop_to_piece(
    image: np.ndarray, result: Result, reduction: Point
) -> tuple[np.ndarray, OverlayMetadata]:
    """Return the view of `image` that the overlay shows, and its transform to the overlay."""
    assert result.mm_per_px is not None
    left, top, width, height = result.bbox_px or (0, 0, *image.shape[1::-1])
    margin = CROP_MARGIN_PX if result.bbox_px else 0
    origin = (max(left - margin, 0), max(top - margin, 0))
    image = image[origin[1] : top + height + margin, origin[0] : left + width + margin]
    input_size_px = np.multiply(image.shape[1::-1], reduction)
    size_px = _choose_size(input_size_px * result.mm_per_px, result.mm_per_px)
    scale_x, scale_y = (size_px / input_size_px).tolist()
    return image, OverlayMetadata(origin, (scale_x, scale_y), size_px)


def _choose_size(size_mm: np.ndarray, mm_per_px: Point) -> tuple[int, int]:
    """Return the overlay's width and height before folding, for an image of `size_mm`."""
    short_mm, long_mm = sorted(size_mm.tolist())
    native_px = long_mm / max(*mm_per_px, MIN_MM_PER_PX)
    aspect_ratio = long_mm / short_mm
    legible_px = min(MIN_SHORT_SIDE_PX * aspect_ratio, long_mm / min(mm_per_px), MAX_FOLDED_PX)
    long_side = max(min(native_px, LONG_SIDE_PX[1]), LONG_SIDE_PX[0], legible_px)
    width, height = (int(max(side / long_mm * long_side, 1)) for side in size_mm.tolist())
    return width, height


class OverlayStage(Stage):
    """Attach the overlay as a JPEG, under the file name from `get_overlay_name`."""

    needs = ("image", "canvas", "verdict")

    def __call__(self, piece: Piece) -> None:
        result = piece.result
        assert piece.canvas is not None
        if piece.image is None and piece.jpeg and result.mm_per_px and not result.bbox_px:
            size_mm = np.multiply(read_jpeg_size(piece.jpeg), result.mm_per_px)
            x_mm, y_mm = MAX_UPSAMPLING * size_mm / _choose_size(size_mm, result.mm_per_px)
            image, reduction = load_reduced_image(piece, (x_mm, y_mm))
        else:
            image, reduction = load_image(piece), (1.0, 1.0)
        overlay = draw_overlay(image, piece.canvas, result, reduction)
        _, geometry = _crop_to_piece(image, result, reduction)
        piece.attachments[get_overlay_name(result)] = encode_overlay(overlay, geometry)
