"""Recognize one line of text with the pretrained PP-OCRv6 network, which is trained with CTC."""

import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from gradeline_stages.models.onnx_runtime import open_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

LINE_HEIGHT_PX = 48  # of the network's input
FRAME_WIDTH_PX = 8  # of the input, for each row of the output
MAX_LINE_WIDTH_PX = 3200  # a longer line is compressed horizontally
BLANK = ""  # the CTC blank
FOREIGN = "\N{REPLACEMENT CHARACTER}"  # any character outside the Latin script

# Printable ASCII, Latin-1 letters, Latin Extended-A, Romanian letters and frequent signs.
_CHARACTERS = "".join(map(chr, [*range(0x20, 0x7F), *range(0xC0, 0x17F), *range(0x218, 0x21C)]))
SYMBOLS = (BLANK, FOREIGN, *_CHARACTERS, *"€£¥§°±µ²³¼½¾«»¿©®")
SYMBOL_INDICES = {symbol: index for index, symbol in enumerate(SYMBOLS)}
# Typographic variants that a pen does not distinguish.
_VARIANTS = dict(zip("\u2018\u2019\u2032“”\u2013—―\u2212一。、", "'''\"\"-----.,", strict=True))


@dataclass(frozen=True)
class RecognizedLine:
    """The network's output for one line, and its best-path decoding.

    Attributes
    ----------
    probabilities : (frames, len(SYMBOLS)) ndarray
        The frames divide the width of the line evenly.
    """

    probabilities: np.ndarray

    @cached_property
    def _spans(self) -> list[tuple[int, int, int]]:
        """Symbol index, first frame and end frame of each character, without outer spaces."""
        best_path = self.probabilities.argmax(axis=1)
        starts = np.flatnonzero(np.diff(best_path, prepend=-1)).tolist()
        spans: list[tuple[int, int, int]] = []
        for start, end in zip(starts, [*starts[1:], len(best_path)], strict=True):
            symbol = SYMBOLS[best_path[start]]
            is_extra_space = symbol == " " and (not spans or SYMBOLS[spans[-1][0]] == " ")
            if symbol != BLANK and not is_extra_space:
                spans.append((int(best_path[start]), start, end))
        return spans[:-1] if spans and SYMBOLS[spans[-1][0]] == " " else spans

    @property
    def text(self) -> str:
        """The symbols of the best path."""
        return "".join(SYMBOLS[index] for index, _, _ in self._spans)

    @property
    def confidences(self) -> list[float]:
        """The uncalibrated peak probability of each character of `text`."""
        return [float(self.probabilities[a:b, index].max()) for index, a, b in self._spans]

    @property
    def positions(self) -> list[float]:
        """The approximate center of each character, as a fraction of the line's width."""
        return [(start + end) / 2 / len(self.probabilities) for _, start, end in self._spans]


def recognize_line(gray: np.ndarray) -> RecognizedLine:
    """Recognize the (H, W) uint8 image of one line of dark text, which fills 60% to 90% of H."""
    session, symbol_columns = _load_recognizer()
    frame_count = round(gray.shape[1] * LINE_HEIGHT_PX / gray.shape[0] / FRAME_WIDTH_PX)
    width = int(np.clip(frame_count * FRAME_WIDTH_PX, 2 * FRAME_WIDTH_PX, MAX_LINE_WIDTH_PX))
    interpolation = cv2.INTER_AREA if gray.shape[0] > LINE_HEIGHT_PX else cv2.INTER_CUBIC
    resized = cv2.resize(gray, (width, LINE_HEIGHT_PX), interpolation=interpolation)
    output = run_network(session, resized)
    probabilities = np.zeros((len(output), len(SYMBOLS)))
    np.add.at(probabilities.T, symbol_columns[1], output[:, symbol_columns[0]].T.astype(float))
    probabilities[:, SYMBOL_INDICES[FOREIGN]] = (1 - probabilities.sum(axis=1)).clip(0)
    return RecognizedLine(probabilities)


@cache
def load_network(name: str) -> InferenceSession:
    """Open the network `name`, "rec" or "det", from the files of the `rapidocr` distribution.

    The package is never imported, so none of its download code can run.
    """
    path = distribution("rapidocr").locate_file(f"rapidocr/models/PP-OCRv6_{name}_small.onnx")
    return open_session(Path(str(path)).read_bytes())


def run_network(session: InferenceSession, gray: np.ndarray) -> np.ndarray:
    """Return the output of a PP-OCR `session` for the (H, W) uint8 image `gray`."""
    pixels = gray.astype(np.float32) / 127.5 - 1
    return session.run(None, {"x": np.repeat(pixels[None, None], 3, axis=1)})[0][0]


@cache
def _load_recognizer() -> tuple[InferenceSession, np.ndarray]:
    """Return the session, and (2, N) pairs of an output column and its index in `SYMBOLS`."""
    session = load_network("rec")
    vocabulary = session.get_modelmeta().custom_metadata_map["character"].split("\n")
    pairs = []
    for column, character in enumerate([BLANK, *vocabulary, " "]):
        symbol = _VARIANTS.get(character, character)
        if unicodedata.east_asian_width(symbol or " ") == "F":  # a fullwidth form
            symbol = unicodedata.normalize("NFKC", symbol)
        if symbol in SYMBOL_INDICES:
            pairs.append((column, SYMBOL_INDICES[symbol]))
    return session, np.array(pairs).T
