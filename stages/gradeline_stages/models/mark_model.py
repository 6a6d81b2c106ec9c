"""The mark model: one network for the appearance of a cell, and one for its meaning in context."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from gradeline_stages.models.onnx_runtime import open_session

SHIPPED_MARKS = Path(__file__).parent / "marks"
WINDOW_PX = 28
CHANNEL_COUNT = 3  # the scan, the reference page, and an unmarked cell of the scan
_APPEARANCE_FILE = "appearance.onnx"
_CONTEXT_FILE = "context.onnx"
_BATCH_SIZE = 64
# By darkness. The square root expands the range of pale ink.
INPUT_LEVELS = np.sqrt(np.arange(256, dtype=np.float32) / 255)


class Appearance(IntEnum):
    """What was added to a cell."""

    NOTHING = 0
    STROKE = 1  # a tick, a cross, a slash or a dash
    FILL = 2  # solid, hatched or partial
    SCRIBBLE = 3
    STRUCK_FILL = 4  # a fill that is crossed out
    ERASURE = 5
    STRAY = 6  # a dot, a short stroke, or a ring around the cell


class MarkClass(IntEnum):
    """What the writer meant."""

    EMPTY = 0
    MARKED = 1
    CANCELLED = 2
    UNCLEAR = 3


@dataclass
class MarkModel:
    """Two serialized ONNX graphs, each from `pixels` to `logits`."""

    appearance_network: bytes
    context_network: bytes = b""

    @cached_property
    def _appearance_session(self) -> Any:
        return open_session(self.appearance_network)

    @cached_property
    def _context_session(self) -> Any:
        return open_session(self.context_network)

    def predict_appearances(self, windows: np.ndarray) -> np.ndarray:
        """Return (N, appearances) probabilities of (N, CHANNEL_COUNT, pixels) uint8 darkness."""
        logits = np.empty((len(windows), len(Appearance)), np.float32)
        for start in range(0, len(windows), _BATCH_SIZE):
            batch = INPUT_LEVELS.take(windows[start : start + _BATCH_SIZE])
            pixels = batch.reshape(-1, CHANNEL_COUNT, WINDOW_PX, WINDOW_PX)
            logits[start : start + _BATCH_SIZE] = _run(self._appearance_session, pixels)
        return _compute_softmax(logits)

    def predict_classes(self, context_features: np.ndarray) -> np.ndarray:
        """Return (N, classes) probabilities of (N, features) float32 `context_features`."""
        return _compute_softmax(_run(self._context_session, context_features))

    def save(self, directory: Path) -> None:
        """Write both networks to `directory`, creating it if necessary."""
        directory.mkdir(parents=True, exist_ok=True)
        (directory / _APPEARANCE_FILE).write_bytes(self.appearance_network)
        (directory / _CONTEXT_FILE).write_bytes(self.context_network)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the networks that `save` wrote to `directory`."""
        return cls(*((directory / name).read_bytes() for name in (_APPEARANCE_FILE, _CONTEXT_FILE)))


@cache
def load_shipped_mark_model() -> MarkModel:
    """Return the shipped model, which all stages of a process share."""
    return MarkModel.load(SHIPPED_MARKS)


def _run(session: Any, inputs: np.ndarray) -> np.ndarray:
    return session.run(None, {"pixels": inputs})[0]


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    return exponentials / exponentials.sum(axis=1, keepdims=True)
