"""Process a list of training images in chunks, on several cores."""

import warnings
from collections.abc import Callable

import cv2
from joblib import Parallel, delayed

CHUNK_SIZE = 128
MIN_PARALLEL_ITEMS = 1000  # for fewer, starting the processes takes longer than it saves


def map_chunks[Item, Output](
    function: Callable[[int, list[Item]], list[Output]], items: list[Item], process_count: int
) -> list[Output]:
    """Return the concatenation of `function(start_index, chunk)` over the chunks of `items`.

    The chunks do not depend on `process_count`, so `start_index` can seed a random generator.
    """
    # joblib replaces a worker whose memory has grown, and loses no work by that.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    outputs = Parallel(process_count if len(items) >= MIN_PARALLEL_ITEMS else 1, max_nbytes=None)(
        delayed(_run_single_threaded)(function, start, items[start : start + CHUNK_SIZE])
        for start in range(0, len(items), CHUNK_SIZE)
    )
    return [output for chunk_outputs in outputs for output in chunk_outputs]


def _run_single_threaded[Item, Output](
    function: Callable[[int, list[Item]], list[Output]], start_index: int, chunk: list[Item]
) -> list[Output]:
    cv2.setNumThreads(1)
    return function(start_index, chunk)
