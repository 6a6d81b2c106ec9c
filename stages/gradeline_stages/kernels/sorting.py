"""One sort for all kernels: numba takes 1 to 3 s to compile its own, for each type of key."""

import numpy as np

from gradeline_stages.kernels.compile import kernel


@kernel
def compute_sort_order(keys: np.ndarray) -> np.ndarray:
    """Return the indices that sort `keys`, (N,) float64, stably, by a bottom-up merge sort."""
    count = len(keys)
    order, merged = np.empty(count, np.int64), np.empty(count, np.int64)
    for index in range(count):
        order[index] = index
    run_length = 1
    while run_length < count:
        for start in range(0, count, 2 * run_length):
            middle, stop = min(start + run_length, count), min(start + 2 * run_length, count)
            left, right = start, middle
            for index in range(start, stop):
                if right == stop or (left < middle and keys[order[left]] <= keys[order[right]]):
                    merged[index] = order[left]
                    left += 1
                else:
                    merged[index] = order[right]
                    right += 1
        order, merged = merged, order
        run_length *= 2
    return order
