"""The pieces that sources produce, and the bounded queue to the daemon's event loop."""

import os
import threading
import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from gradeline.jobs.job import Job
from gradeline_stages.core.piece import Piece, ReducedImage
from gradeline_stages.core.result import Point, Result

MAX_UNREAD_PIECES = (
    100_000  # bounds the shed pieces that accumulate while the event loop is blocked
)
SHED_REASON = "shed: the line is faster than the grading"


@dataclass
class View:
    """One face or page of a piece: its input or an `error_message`, or neither if unseen."""

    source: str
    face: str | None = None
    mm_per_px: Point | None = None
    image: np.ndarray | None = None
    path: str | None = None
    page: int | None = None
    error_message: str | None = None
    review_reason: str | None = None  # set by a source that cannot verify the pixels
    jpeg: bytes | None = None  # a whole file, as `Piece.jpeg`
    reduced_image: ReducedImage | None = None  # of `jpeg`

    @property
    def has_input(self) -> bool:
        """Whether there is anything to run the stages on."""
        return not (self.image is None and self.path is None and self.jpeg is None)

    @property
    def byte_count(self) -> int:
        """The size of the image that it holds in memory."""
        if self.image is not None:
            return self.image.nbytes
        reduced_bytes = self.reduced_image.pixels.nbytes if self.reduced_image else 0
        return len(self.jpeg or b"") + reduced_bytes

    def create_piece(self, result: Result) -> Piece:
        """Return the input of the first stage, with the initial `result`."""
        path = os.fsencode(self.path) if self.path else None
        return Piece(result, path, self.image, jpeg=self.jpeg, reduced_image=self.reduced_image)


@dataclass
class InputPiece:
    """A piece as a source delivers it. Timestamps are from the monotonic clock."""

    views: list[View]
    name: str | None = None  # what the piece's id is made from; a camera's pieces have none
    iteration: int = 1  # of a replay
    source_key: str | None = None  # stored, so that a watched file is graded once
    extra_source_keys: tuple[str, ...] = ()  # its other keys, and those of a document's other pages
    job: Job | None = None  # what a recorded piece was graded with
    is_live: bool = True  # if not, it can wait: it has no deadline and is never shed
    is_shed: bool = False
    arrived_at: float = field(default_factory=time.monotonic)
    passed_at: float | None = None  # when its middle was under the camera, or its file first seen
    held_bytes: int | None = None  # of the queue capacity, until `InputQueue.release`

    def shed(self) -> None:
        """Discard the pixels of all views, and fail those that have no error yet."""
        self.is_shed = True
        for view in self.views:
            view.image = None
            view.path = None
            view.jpeg = view.reduced_image = None
            view.error_message = view.error_message or SHED_REASON


class InputQueue:
    """A thread-safe queue, bounded by `max_pieces` and by `max_bytes` of pixels.

    A piece occupies capacity from `put` until `release`. The eventfd `wake_fd` is readable after
    `put` or `notify`. Sources return when `stopping` is set.
    """

    def __init__(self, max_pieces: int, max_bytes: float) -> None:
        self._max_pieces = max_pieces
        self._max_bytes = max_bytes
        self._piece_count = self._byte_count = 0
        self._unread: deque[InputPiece] = deque()
        self._condition = threading.Condition()
        self.stopping = threading.Event()
        self.wake_fd = os.eventfd(0, os.EFD_NONBLOCK)

    def put(self, input_piece: InputPiece) -> None:
        """Enqueue `input_piece`.

        If the queue is full, a live piece is enqueued as shed, without its pixels. Any other piece
        blocks until there is capacity, and is discarded if `stopping` is set first.
        """
        size_bytes = sum(view.byte_count for view in input_piece.views)
        with self._condition:
            while len(self._unread) > MAX_UNREAD_PIECES or not (
                input_piece.is_live or self._has_capacity(size_bytes)
            ):
                if self.stopping.is_set():
                    return
                self._condition.wait(0.1)
            if self._has_capacity(size_bytes):
                input_piece.held_bytes = size_bytes
                self._piece_count = self._piece_count + 1
                self._byte_count = self._byte_count + size_bytes
            else:
                input_piece.shed()
            self._unread.append(input_piece)
            is_first = len(self._unread) == 1
        if is_first:
            self.notify()

    def take_all(self) -> list[InputPiece]:
        """Return the pieces enqueued since the last call, without blocking."""
        try:
            os.eventfd_read(self.wake_fd)
        except BlockingIOError:
            return []
        with self._condition:
            input_pieces = list(self._unread)
            self._unread.clear()
        return input_pieces

    def release(self, input_piece: InputPiece) -> None:
        """Free the capacity that `input_piece` occupies. Idempotent."""
        if input_piece.held_bytes is not None:
            with self._condition:
                self._piece_count = self._piece_count - 1
                self._byte_count = self._byte_count - input_piece.held_bytes
                # Waking a source for every piece costs more than the piece's bookkeeping.
                if self._piece_count <= self._max_pieces // 2:
                    self._condition.notify_all()
            input_piece.held_bytes = None

    def notify(self) -> None:
        """Wake the event loop."""
        os.eventfd_write(self.wake_fd, 1)

    def _has_capacity(self, size_bytes: int) -> bool:
        is_within_limits = (
            self._piece_count < self._max_pieces
            and self._byte_count + size_bytes <= self._max_bytes
        )
        return is_within_limits or not self._piece_count
