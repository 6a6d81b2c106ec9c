"""A simulated line-scan camera over a belt of image files or synthetic boards."""

import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from gradeline.sources.cameras.events import POLL_INTERVAL_S, CameraStream, LineBlock
from gradeline.sources.files import find_images
from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.core.result import Point
from gradeline_stages.imaging.io.decode import read_image
from gradeline_stages.imaging.line_scan.pixel_formats import (
    PixelFormat,
    encode_lines,
    get_pixel_format,
)
from gradeline_stages.synthetic.wood.scenes import DARK_BELT, generate_scenes

MAX_SYNTHETIC_PIECES = 12
GAP_MM = 60.0


@dataclass(frozen=True)
class SimulatedBelt:
    """Encodes `pieces`, (H, W, 3) uint8 BGR images, as blocks of `width` pixels per line."""

    pieces: Iterable[np.ndarray]
    width: int
    mm_per_px: Point
    speed_m_per_min: float = 60.0
    block_lines: int = 128
    pixel_format: PixelFormat = get_pixel_format("BGR8")  # noqa: RUF009  (it is immutable)

    @property
    def block_period_s(self) -> float:
        return self.block_lines * self.mm_per_px[1] / (self.speed_m_per_min * 1000 / 60)

    def iter_blocks(self) -> Iterator[LineBlock]:
        """Yield the blocks without pacing, with `GAP_MM` of empty belt around each piece."""
        line = 0
        pending = self._draw_empty_lines(0)
        gap = self._draw_empty_lines(round(GAP_MM / self.mm_per_px[1]))
        parts = (part for piece in self.pieces for part in (gap, self._center_on_belt(piece)))
        for part in itertools.chain(parts, [gap, self._draw_empty_lines(self.block_lines)]):
            pending = np.concatenate([pending, part])
            while len(pending) >= self.block_lines:
                lines = pending[: self.block_lines]
                pending = pending[self.block_lines :]
                yield LineBlock(
                    encode_lines(lines, self.pixel_format, line),
                    self.width,
                    self.pixel_format,
                    line,
                )
                line += self.block_lines

    def draw_empty_block(self) -> np.ndarray:
        """Return the encoded bytes of one block of empty belt."""
        return encode_lines(self._draw_empty_lines(self.block_lines), self.pixel_format)

    def iter_paced_blocks(self) -> CameraStream:
        """Yield the blocks at the belt's speed, with no burst after a slow consumer."""
        due_at = time.monotonic()
        for block in self.iter_blocks():
            due_at = max(due_at + self.block_period_s, time.monotonic() - POLL_INTERVAL_S)
            while (wait_s := due_at - time.monotonic()) > 0:
                time.sleep(min(wait_s, POLL_INTERVAL_S))
                yield None
            yield block

    def _draw_empty_lines(self, lines: int) -> np.ndarray:
        return np.tile(np.array([DARK_BELT] * self.width, np.uint8), (lines, 1, 1))

    def _center_on_belt(self, piece: np.ndarray) -> np.ndarray:
        if piece.shape[1] > self.width:
            raise UsageError(f"an image is {piece.shape[1]} pixels wide: give that as --width")
        left = (self.width - piece.shape[1]) // 2
        right = self.width - piece.shape[1] - left
        return cv2.copyMakeBorder(piece, 0, 0, left, right, cv2.BORDER_CONSTANT, value=DARK_BELT)


def load_belt_pieces(
    directory: Path | None, mm_per_px: Point, count: int | None, loop: bool
) -> tuple[Iterator[np.ndarray], int]:
    """Return an iterator of BGR images, and a belt width in pixels that fits a sample of them.

    The images are the files in `directory`, or synthetic boards at the scale `mm_per_px` if it is
    None. `count` limits their number, and `loop` repeats them.
    """
    if directory is None:
        scale_ratio = mm_per_px[0] / mm_per_px[1]
        scenes = generate_scenes(
            min(count or MAX_SYNTHETIC_PIECES, MAX_SYNTHETIC_PIECES), mm_per_px[0], seed=0
        )
        images = [cv2.resize(scene.image, None, fx=1, fy=scale_ratio) for _, scene in scenes]
        pieces: Iterator[np.ndarray] = itertools.cycle(images) if loop or count else iter(images)
        width = max(image.shape[1] for image in images)
    else:
        files = find_images([directory])
        pieces = (
            _read_bgr_image(file.path, file.page)
            for file in (itertools.cycle(files) if loop else files)
        )
        width = max(
            _read_bgr_image(file.path, file.page).shape[1]
            for file in files[:: len(files) // 32 + 1]
        )
    return itertools.islice(pieces, count), width + 32 + -width % 8


def _read_bgr_image(path: str, page: int | None) -> np.ndarray:
    try:
        image = read_image(Path(path), page)
    except BadInputError as error:
        raise UsageError(f"{path}: {error}") from error
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
