"""Over-segmentation: cut a component along minimum-cost seams, where characters may touch."""

import numpy as np

from gradeline_stages.characters.segmentation.components import ConnectedComponent
from gradeline_stages.characters.segmentation.line_metrics import LineMetrics

GRID_ROWS = 24  # rows of the deslanted seam grid per line height
MIN_FRAGMENT_COLUMNS = 3
LATERAL_STEP_COST = 0.12  # crossing one grid cell of ink costs 1


def _find_seams(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the minimum-cost vertical seam to each cell of the last row (dynamic programming).

    Parameters
    ----------
    grid : (rows, columns) ndarray
        Cost of crossing each cell.

    Returns
    -------
    costs : (columns,) ndarray
    paths : (rows, columns) ndarray of int
        Column index of each seam in each row.
    """
    columns = np.arange(grid.shape[1])
    costs = np.zeros(len(columns))
    steps = []
    for row, previous_row in zip(grid, [grid[0], *grid[:-1]], strict=True):
        padded = np.concatenate([[np.inf], costs + LATERAL_STEP_COST + previous_row / 2, [np.inf]])
        candidates = np.stack([padded[:-2], costs, padded[2:]])
        steps.append(candidates.argmin(0) - 1)
        costs = candidates.min(0) + row
    paths = [columns]
    for step in steps[:0:-1]:
        paths.append(paths[-1] + step[paths[-1]])
    return costs, np.array(paths[::-1])


def cut_into_fragments(
    component: ConnectedComponent, line: LineMetrics
) -> list[ConnectedComponent]:
    """Cut `component` along the seams that cross the least ink.

    `line` gives the slant, height and pen darkness. Returns the fragments from left to right.
    """
    scale = min(GRID_ROWS / line.height, 1.0)
    deslanted_x = component.x + line.slant * component.y
    columns = ((deslanted_x - deslanted_x.min()) * scale).astype(int)
    rows = ((component.y - component.box[1]) * scale).astype(int)
    grid = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(grid, (rows, columns), component.darkness * (scale**2 / line.pen_darkness))
    middle_row = len(grid) // 2
    (upper_costs, upper_paths) = _find_seams(grid[: middle_row + 1])
    (lower_costs, lower_paths) = _find_seams(grid[middle_row:][::-1])
    costs = upper_costs + lower_costs - grid[middle_row]
    seams = np.vstack([upper_paths[:-1], lower_paths[::-1]])
    min_spacing = max(MIN_FRAGMENT_COLUMNS * line.height * scale / GRID_ROWS, 2)
    positions = seams.mean(0)
    selected: list[int] = []
    for seam in np.argsort(costs, kind="stable"):
        cut_positions = [0.0, len(costs) - 1.0, *positions[selected]]
        if min(abs(positions[seam] - position) for position in cut_positions) >= min_spacing:
            selected.append(seam)
    fragment_indices = (columns[:, None] > seams[rows][:, selected]).sum(1)
    return [
        component.select_pixels(fragment_indices == index) for index in np.unique(fragment_indices)
    ]
