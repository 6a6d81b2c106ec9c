"""Match the fields of two versions of a template, by name and by position."""

import numpy as np

from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.imaging.geometry import compute_box_ious

MIN_IOU = 0.5


def match_fields(
    old_fields: dict[str, FormField], new_fields: dict[str, FormField]
) -> dict[str, list[str]]:
    """Return, by old name, the names in `new_fields` that the field may have now.

    That is its own name, and that of a field that has taken its position. So a renamed or a moved
    field has one, and a removed field none. It has two if they differ, as when names were swapped.
    """
    if not (old_fields and new_fields):
        return {}
    new_names = list(new_fields)
    old_pages, new_pages = (
        np.array([field.page for field in fields.values()]) for fields in (old_fields, new_fields)
    )
    old_boxes, new_boxes = (
        np.array([field.bounds for field in fields.values()], float)
        for fields in (old_fields, new_fields)
    )
    for boxes in (old_boxes, new_boxes):
        boxes[:, 2:] += boxes[:, :2]  # from width and height to right and bottom
    ious = compute_box_ious(old_boxes, new_boxes) * (old_pages[:, None] == new_pages)
    is_in_position = {
        name: row[new_names.index(name)] >= MIN_IOU
        for name, row in zip(old_fields, ious, strict=True)
        if name in new_fields
    }
    # A field that kept its position has not taken that of another, even if they overlap.
    ious *= [not is_in_position.get(name) for name in new_names]
    matches = {}
    for name, row in zip(old_fields, ious, strict=True):
        matches[name] = [name] if name in new_fields else []
        if not is_in_position.get(name) and row.max() >= MIN_IOU:
            matches[name].append(new_names[row.argmax()])
    return matches
