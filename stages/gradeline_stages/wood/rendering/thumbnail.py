"""The thumbnail of a face, encoded in the worker for the store."""

import math
import time
from typing import Any, Literal

import cv2
import numpy as np

from gradeline_stages.core.image_metadata import ImageMetadata, embed_metadata
from gradeline_stages.core.piece import THUMBNAIL_ATTACHMENT, Piece
from gradeline_stages.core.sampling import is_in_sample
from gradeline_stages.core.schema import Schema
from gradeline_stages.core.stage import Stage
from gradeline_stages.imaging.canvas import resample
from gradeline_stages.wood.input_image import load_image

# The default limit is on area: one on the long side would leave a long board a few pixels wide.
DEFAULT_AREA_PX = 2560 * 1280
MAX_SIDE_PX = 16_000
JPEG_QUALITY = 85
# Previews, for the live view, are rate-limited by a token bucket of CPU time.
PREVIEW_CPU_FRACTION = 0.01
PREVIEW_BURST_S = 2.0
PREVIEW_SIDE_PX = 1400


class ThumbnailParams(Schema):
    """The values of `store.thumbnails`, `store.thumbnail_px` and `store.audit_fraction`."""

    pieces: Literal["none", "doubtful", "all"]
    side_px: int | None
    audit_fraction: float = 0


class ThumbnailStage(Stage):
    """Attach a thumbnail of each selected or audited piece, and previews of some of the others."""

    needs = ("image", "verdict")
    gives = ("thumbnail",)
    Params = ThumbnailParams

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._next_preview_at = 0.0

    def __call__(self, piece: Piece) -> None:
        now, started = time.monotonic(), time.thread_time()
        is_audit = is_in_sample(piece.result.piece_id, self.params.audit_fraction, "audit")
        is_selected = self.params.pieces == "all" or piece.result.status == "review"
        is_preview = not (is_selected or is_audit)
        if is_preview and now < self._next_preview_at:
            return
        image = mask_other_pieces(load_image(piece), piece.result.bbox_px)
        side_px = self.params.side_px or _get_default_side_px(image)
        piece.attachments[THUMBNAIL_ATTACHMENT] = encode_thumbnail(
            image, min(side_px, PREVIEW_SIDE_PX) if is_preview else side_px, is_preview, is_audit
        )
        if is_preview:
            cost_s = (time.thread_time() - started) / PREVIEW_CPU_FRACTION
            self._next_preview_at = max(self._next_preview_at, now - PREVIEW_BURST_S) + cost_s


def mask_other_pieces(image: np.ndarray, bbox_px: tuple[int, int, int, int] | None) -> np.ndarray:
    """Return `image`, black outside `bbox_px` (left, top, width, height) unless that is None.

    The size is kept, so that the boxes of a result apply, for review and for training.
    """
    if bbox_px is None:
        return image
    left, top, width, height = bbox_px
    window = np.s_[top : top + height, left : left + width]
    masked = np.zeros_like(image)
    masked[window] = image[window]
    return masked


def _get_default_side_px(image: np.ndarray) -> int:
    short, long = sorted(image.shape[:2])
    return min(math.isqrt(DEFAULT_AREA_PX * long // short), MAX_SIDE_PX)


def encode_thumbnail(
    image: np.ndarray, side_px: int, is_preview: bool = False, is_audit: bool = False
) -> bytes:
    """Return `image` as a JPEG whose long side is at most `side_px`.

    The aspect ratio is kept, so that it can be used for training. The metadata holds the original
    size, `is_preview` and `is_audit`.
    """
    height, width = image.shape[:2]
    if (scale := side_px / max(width, height)) < 1:
        image = resample(image, (max(round(width * scale), 1), max(round(height * scale), 1)))
    jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
    return embed_metadata(jpeg.tobytes(), ImageMetadata((width, height), is_preview, is_audit))
