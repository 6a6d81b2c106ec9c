"""Assignment of ink components to the cells of a comb.

`cells` is an (M, 4) array of left, top, right and bottom in pixels. A component that only crosses a
divider is not split.
"""

import numpy as np

from gradeline_stages.characters.segmentation.components import ConnectedComponent

MIN_MASS_FRACTION = 0.15  # of a cell's largest component; smaller ones do not affect line metrics

_MIN_CORE_HEIGHT_FRACTION = 0.45  # of a component, in a cell's central half, to occupy that cell


def find_nearest_cell(component: ConnectedComponent, cells: np.ndarray) -> int:
    """Return the index of the cell whose center is nearest to the centroid of `component`."""
    centers = (cells[:, :2] + cells[:, 2:]) / 2
    return int(np.abs(centers - (component.x.mean(), component.y.mean())).sum(1).argmin())


def _split_across_cells(
    component: ConnectedComponent, cells: np.ndarray
) -> list[ConnectedComponent]:
    """Split a component that occupies the central half of several cells, one part per cell."""
    inset = (cells[:, 2] - cells[:, 0])[:, None] * np.array([0.25, 0, -0.25, 0])
    cores = component.compute_cell_masks(cells + inset)
    is_occupied = [
        core.any()
        and component.select_pixels(core).height > _MIN_CORE_HEIGHT_FRACTION * component.height
        for core in cores
    ]
    if sum(is_occupied) < 2:
        return [component]
    centers = cells[is_occupied][:, ::2].mean(1)
    nearest = np.abs(component.x[:, None] + 0.5 - centers).argmin(1)
    return [component.select_pixels(nearest == cell) for cell in np.unique(nearest)]


def group_by_cell(
    components: list[ConnectedComponent], cells: np.ndarray
) -> list[list[ConnectedComponent]]:
    """Return one list of components for each cell, splitting those that occupy several."""
    groups: list[list[ConnectedComponent]] = [[] for _ in cells]
    for component in components:
        for part in _split_across_cells(component, cells):
            groups[find_nearest_cell(part, cells)].append(part)
    return groups


def merge_cell_components(
    components: list[ConnectedComponent], cells: np.ndarray
) -> list[ConnectedComponent]:
    """Return one merged component for each non-empty cell, without its minor components."""
    return [
        ConnectedComponent.merge(
            [
                component
                for component in group
                if component.mass > MIN_MASS_FRACTION * max(other.mass for other in group)
            ]
        )
        for group in group_by_cell(components, cells)
        if group
    ]
