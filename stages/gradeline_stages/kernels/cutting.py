"""Choose the most valuable set of intervals."""

import numpy as np

from gradeline_stages.kernels.compile import kernel


@kernel
def schedule_intervals(
    strides: np.ndarray,
    run_offsets: np.ndarray,
    run_starts: np.ndarray,
    run_values: np.ndarray,
    position_count: int,
    min_gap: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Solve weighted interval scheduling on a grid, by dynamic programming.

    An interval follows the previous one directly, or after `min_gap` positions or more. Ties go to
    the earliest start, then to the last size. The time is O(position_count * K).

    Parameters
    ----------
    strides : (K,) ndarray of int64
        Number of positions that an interval of each size occupies, from 1 to `position_count`.
    run_offsets : (K + 1,) ndarray of int64
        The runs of size k are `run_offsets[k]` up to `run_offsets[k + 1]`.
    run_starts, run_values : (R,) ndarray of int64, of float64
        Run-length encoding of an interval's value by its start. Each size's first run starts at
        0. Values are whole numbers, so that sums are exact, and 0 forbids the interval.

    Returns
    -------
    starts, runs : (n,) ndarray of int64
        Position and run index of each chosen interval, in order.
    """
    padded_count = 2 * position_count + min_gap + 1
    # The best total: of intervals of which the first starts here; of any from here on; and of
    # those that may follow an interval that ends here.
    starting, remaining = np.zeros(padded_count), np.zeros(padded_count)
    following = np.zeros(padded_count)
    cursors = run_offsets[1:].copy()
    block_size = min(strides.min(), 256)  # positions in a block do not depend on each other
    for block_end in range(position_count, 0, -block_size):
        block_start = max(block_end - block_size, 0)
        for k in range(len(strides)):
            end = block_end
            while end > block_start:
                run = cursors[k] - 1
                start, value = max(run_starts[run], block_start), run_values[run]
                if value > 0:
                    totals, rest = starting[start:end], following[start + strides[k] :]
                    for i in range(end - start):
                        total = value + rest[i]
                        totals[i] = total if total > totals[i] else totals[i]
                if start == run_starts[run]:
                    cursors[k] = run
                end = start
        for i in range(block_end - 1, block_start - 1, -1):
            remaining[i] = max(starting[i], remaining[i + 1])
            following[i] = max(starting[i], remaining[i + min_gap])

    starts, runs = np.empty(position_count, np.int64), np.empty(position_count, np.int64)
    count, position, target = 0, 0, remaining[0]
    while target > 0:
        while starting[position] != target:
            position += 1
        for k in range(len(strides) - 1, -1, -1):
            while cursors[k] + 1 < run_offsets[k + 1] and run_starts[cursors[k] + 1] <= position:
                cursors[k] += 1
            value = run_values[cursors[k]]
            if value > 0 and value + following[position + strides[k]] == target:
                starts[count], runs[count] = position, cursors[k]
                count += 1
                position += strides[k]
                break
        target = following[position]
        if starting[position] != target:
            position += min_gap
    return starts[:count], runs[:count]
