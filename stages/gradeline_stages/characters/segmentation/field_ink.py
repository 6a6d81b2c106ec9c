"""Classify a field's ink components as character bodies, punctuation, noise or unexplained ink."""

from dataclasses import dataclass, field

import numpy as np

from gradeline_stages.characters.segmentation.comb import merge_cell_components
from gradeline_stages.characters.segmentation.components import (
    ConnectedComponent,
    find_components,
    is_line_remnant,
    merge_nearby_components,
)
from gradeline_stages.characters.segmentation.line_metrics import LineMetrics
from gradeline_stages.characters.segmentation.punctuation import (
    MAX_SPECK_SIZE,
    PunctuationCandidate,
    find_punctuation,
)

UNEXPLAINED_INK = "ink that the reading does not explain"
MIN_CHARACTER_HEIGHT_MM = 1.2
MAX_NOISE_SIZE_MM = 0.9  # in a field without characters, a larger component is unexplained ink
MAX_STROKE_GAP_MM = 0.7
MAX_COMPONENTS = 600
# In line heights:
MAX_ATTACH_DISTANCE = 0.22  # a speck within this distance of a character is part of it
MAX_NOISE_SIZE = 0.17  # an unattached speck up to this size is ignored
MIN_ACCENT_SIZE = 0.07
MAX_ACCENT_SIZE = 0.6
MAX_ACCENT_GAP = 0.4
MIN_ACCENTED_HEIGHT = 0.7

_MIN_INSIDE_FRACTION = 0.4  # of a component's pixels, for it to belong to the field
_MAX_INTRUSION_FRACTION = 0.35  # of the field's height, for a component that does not belong to it
_ATTACH_PASSES = 3


@dataclass
class FieldComponents:
    """The classified components of one field. `line` is None if it has no characters."""

    line: LineMetrics | None = None
    bodies: list[ConnectedComponent] = field(default_factory=list)
    marks: list[PunctuationCandidate] = field(default_factory=list)
    has_unexplained_ink: bool = False


def find_field_components(
    ink: np.ndarray, cells: np.ndarray, px_per_mm: float, max_count: int
) -> tuple[list[ConnectedComponent], bool]:
    """Return the components that belong to a field, and whether it has ink besides them.

    No component is returned if `ink` has over `max_count`. See `classify_components` for the rest.
    """
    bounds = np.concatenate([cells[:, :2].min(0), cells[:, 2:].max(0)])
    components = find_components(ink, bounds)
    if len(components) > max_count:
        return [], True
    return _select_field_components(
        [component for component in components if not is_line_remnant(component, cells, px_per_mm)],
        bounds,
    )


def is_dust(components: list[ConnectedComponent], px_per_mm: float) -> bool:
    """Return whether all of `components` are too small to be writing."""
    return all(component.extent <= MAX_NOISE_SIZE_MM * px_per_mm for component in components)


def _select_field_components(
    components: list[ConnectedComponent], bounds: np.ndarray
) -> tuple[list[ConnectedComponent], bool]:
    """Return the components that lie in `bounds`, and whether any other extends far into it."""
    selected = []
    has_intrusion = False
    height = bounds[3] - bounds[1]
    for component in components:
        inside = component.compute_cell_masks(bounds[None])[0]
        if inside.mean() > _MIN_INSIDE_FRACTION:
            selected.append(component)
        elif inside.any():
            has_intrusion |= (
                component.select_pixels(inside).height > _MAX_INTRUSION_FRACTION * height
            )
    return selected, has_intrusion


def _attach_specks(
    components: list[ConnectedComponent], line: LineMetrics
) -> tuple[list[ConnectedComponent], list[ConnectedComponent]]:
    """Merge specks into nearby character bodies; return the bodies and the remaining specks."""
    max_distance = MAX_ATTACH_DISTANCE * line.height
    groups = [
        [component] for component in components if component.extent >= MAX_SPECK_SIZE * line.height
    ]
    specks = [
        component for component in components if component.extent < MAX_SPECK_SIZE * line.height
    ]
    for _ in range(_ATTACH_PASSES):  # each pass follows a broken stroke by one more speck
        bodies = [ConnectedComponent.merge(group) for group in groups]
        unattached: list[ConnectedComponent] = []
        for speck in specks:
            gaps = [speck.compute_gap(body, max_distance) for body in bodies]
            is_near = min(gaps, default=max_distance) < max_distance
            (groups[np.argmin(gaps)] if is_near else unattached).append(speck)
        specks = unattached
    # A broken character may consist of specks only.
    clusters = merge_nearby_components(specks, max_distance) if specks else []
    groups += [[cluster] for cluster in clusters if cluster.extent >= MAX_SPECK_SIZE * line.height]
    specks = [cluster for cluster in clusters if cluster.extent < MAX_SPECK_SIZE * line.height]
    return [ConnectedComponent.merge(group) for group in groups], specks


def _has_accent(components: list[ConnectedComponent], line: LineMetrics) -> bool:
    """Return whether a small component lies above a whole character, as on an Ö or an É."""
    return any(
        MIN_ACCENT_SIZE * line.height < accent.extent < MAX_ACCENT_SIZE * line.height
        and character.height > MIN_ACCENTED_HEIGHT * line.height
        and character.box[0] <= accent.center[0] <= character.box[2]
        and 0 <= character.box[1] - accent.box[3] < MAX_ACCENT_GAP * line.height
        for accent in components
        for character in components
    )


def classify_components(
    ink: np.ndarray,
    cells: np.ndarray,
    px_per_mm: float,
    allowed_marks: str,
    is_comb: bool,
) -> FieldComponents:
    """Find the components of a field, estimate its line metrics, and classify the components.

    Parameters
    ----------
    ink : (H, W) ndarray of uint8
        Darkness; 0 is paper.
    cells : (M, 4) ndarray
        Left, top, right and bottom of each cell, in pixels. An open box has one cell.
    px_per_mm : float
        Resolution of `ink`.
    allowed_marks : str
        Punctuation that the field may contain.
    is_comb : bool
        Whether each cell holds one character.

    Returns
    -------
    FieldComponents
    """
    components, has_intrusion = find_field_components(ink, cells, px_per_mm, MAX_COMPONENTS)
    if not components:
        return FieldComponents(has_unexplained_ink=has_intrusion)
    characters = (
        merge_cell_components(components, cells)
        if is_comb
        else merge_nearby_components(components, MAX_STROKE_GAP_MM * px_per_mm)
    )
    if all(component.height < MIN_CHARACTER_HEIGHT_MM * px_per_mm for component in characters):
        has_large_component = not is_dust(components, px_per_mm)
        return FieldComponents(has_unexplained_ink=has_intrusion or has_large_component)
    line = LineMetrics.from_components(characters)
    if not (is_comb or line.is_broken(components)):  # else tight print would merge
        line = LineMetrics.from_components(components)
    marks, others = find_punctuation(components, line, allowed_marks)
    bodies, specks = _attach_specks(others, line)
    has_large_speck = any(speck.extent > MAX_NOISE_SIZE * line.height for speck in specks)
    return FieldComponents(
        line, bodies, marks, has_intrusion or has_large_speck or _has_accent(components, line)
    )
