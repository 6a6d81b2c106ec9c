"""The state of one view (a face or a page) as it passes through the stages."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradeline_stages.core.result import Point, Result

THUMBNAIL_ATTACHMENT = "thumbnail"


@dataclass
class Canvas:
    """The rectified image: upright, at the working scale, and corrected for illumination.

    Coordinates are continuous: the top left corner of the first pixel is (0, 0).
    """

    pixels: np.ndarray  # (height, width, 3) uint8 BGR
    mm_per_px: Point
    to_image: np.ndarray  # (2, 3) affine transform to input image pixels
    to_piece: np.ndarray  # (2, 3) affine transform to the piece's frame, in millimeters
    wood_bgr: tuple[float, float, float]  # median color before normalization
    is_gray: bool
    # (K, 3): y in mm, and the (x, y) image displacement there that straightening removed.
    bend_px: np.ndarray | None = None


@dataclass
class Regions:
    """Candidate defects on a canvas, as parallel arrays."""

    boxes: np.ndarray  # (n, 4) float32: left, top, right, bottom
    detector_features: np.ndarray  # (n, k) float32: the segmenter's outputs for each region
    # (n,) int: a streak longer than any in the training set is split into sections of one group
    groups: np.ndarray
    mask: np.ndarray  # uint8 at half the canvas's resolution: 255 times the defect probability

    def __len__(self) -> int:
        return len(self.boxes)


@dataclass
class Jets:
    """Each region resampled to a square patch, with its Gabor magnitudes at two scales."""

    patches: np.ndarray  # (n, 3, side, side) float32
    fine: np.ndarray  # (n, 8, side, side) float32
    coarse: np.ndarray  # (n, 8, side / 2, side / 2) float32


@dataclass
class ReducedImage:
    """The input image, with each side divided by `factor`."""

    pixels: np.ndarray
    factor: int


@dataclass
class Piece:
    """The state of one view. A stage reads some fields, and sets others or updates `result`.

    `extras` passes arrays and JSON values to later stages. `attachments` returns encoded images
    (overlays, thumbnails, field crops) to the executor's caller, by name.
    """

    result: Result
    path: bytes | None = None  # in the file system's encoding; it need not be valid UTF-8
    image: np.ndarray | None = None  # uint8, BGR or grayscale
    canvas: Canvas | None = None
    regions: Regions | None = None
    jets: Jets | None = None
    texture: np.ndarray | None = None  # filter energies of the clear wood
    features: np.ndarray | None = None  # (n, k): a row for each region
    extras: dict[str, Any] = field(default_factory=dict)
    attachments: dict[str, bytes] = field(default_factory=dict)
    # The other pieces in the same image. Each later stage is called on each of them in turn.
    siblings: list[Piece] = field(default_factory=list)
    # The bytes of a finely resolved JPEG file. `image` is then None until it is needed in full.
    jpeg: bytes | None = None
    reduced_image: ReducedImage | None = None  # the finest decoding of `jpeg` so far

    @property
    def with_siblings(self) -> list[Piece]:
        """Every piece in this image, in order."""
        return [self, *self.siblings]

    @property
    def is_finished(self) -> bool:
        """Whether the status is `empty` or `failed`, so that the remaining stages are skipped."""
        return self.result.status in ("empty", "failed")
