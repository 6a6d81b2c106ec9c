"""Metadata of a thumbnail or an overlay, stored as JSON in a JPEG comment segment."""

import msgspec

_START_OF_IMAGE = b"\xff\xd8"
_COMMENT_PREFIX = _START_OF_IMAGE + b"\xff\xfe"  # the comment is the first segment
_LENGTH_BYTES = 2  # a segment's length field, which counts itself


class OverlayMetadata(msgspec.Struct, omit_defaults=True):
    """Input pixel p is at (p - `origin_px`) * `scale` in the unfolded overlay of `size_px`."""

    origin_px: tuple[int, int]
    scale: tuple[float, float]
    size_px: tuple[int, int]
    plan_checksum: int | None = None  # of the plan that it shows
    plain_bytes: int = 0  # of the JPEG without that plan, with which the file ends


class ImageMetadata(msgspec.Struct, omit_defaults=True):
    """`size_px` is the (width, height) of the graded image, which `Defect.bbox_px` refers to.

    `is_preview` marks a thumbnail that was made only for the live view, and `is_audit` one of
    a piece in the audit sample.
    """

    size_px: tuple[int, int] | None = None
    is_preview: bool = msgspec.field(default=False, name="is_passing")
    is_audit: bool = False
    overlay: OverlayMetadata | None = None


def embed_metadata(jpeg: bytes, metadata: ImageMetadata) -> bytes:
    """Return `jpeg` with `metadata` inserted as its first segment."""
    payload = msgspec.json.encode(metadata)
    length = (len(payload) + _LENGTH_BYTES).to_bytes(_LENGTH_BYTES)
    return b"".join([_COMMENT_PREFIX, length, payload, jpeg[len(_START_OF_IMAGE) :]])


def read_metadata(jpeg: bytes) -> ImageMetadata:
    """Return the metadata embedded in `jpeg`, or the defaults. A prefix of the file suffices."""
    if not jpeg.startswith(_COMMENT_PREFIX):
        return ImageMetadata()
    start = len(_COMMENT_PREFIX)
    length = int.from_bytes(jpeg[start : start + _LENGTH_BYTES])
    return msgspec.json.decode(jpeg[start + _LENGTH_BYTES : start + length], type=ImageMetadata)
