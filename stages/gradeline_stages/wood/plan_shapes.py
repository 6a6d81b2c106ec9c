"""The sections and patches of a plan, as polygons on one face."""

from typing import Literal, NamedTuple

import numpy as np

from gradeline_stages.core.plan import Plan
from gradeline_stages.core.result import ImageTransform, Result
from gradeline_stages.imaging.geometry import interpolate_bend, map_points

SIDE_POINT_COUNT = 9  # along the grain, so that a side can follow a crook
PATCH_POINT_COUNT = 24


class PlanShape(NamedTuple):
    """A section, by its status, or a patch. `points_mm`, (N, 2), are in the face's frame."""

    type: Literal["ok", "review", "patch"]
    label: str
    points_mm: np.ndarray


def list_plan_shapes(plan: Plan, face: Result) -> list[PlanShape]:
    """Return the shapes of `plan` on `face`. A section's label is its number and product."""
    width_mm, length_mm = face.width_mm or 0, face.length_mm or 0
    shapes = []
    for number, section in enumerate(plan.sections, 1):
        span = (section.from_mm, section.to_mm)
        strip = (section.left_mm or 0, section.right_mm or width_mm)
        columns, rows = (span, (0, length_mm)) if plan.axis == "across" else (strip, span)
        points = create_rectangle(columns, rows)
        if face.face in plan.mirrored_faces:
            points[:, 0] = width_mm - points[:, 0]
        label = f"{number} {section.product}" + " (review)" * (section.status == "review")
        shapes.append(PlanShape(section.status, label, points))
    angles = np.linspace(0, 2 * np.pi, PATCH_POINT_COUNT, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)]) / 2
    for patch in plan.patches:
        points = circle * (patch.across_mm, patch.along_mm) + (patch.x_mm, patch.y_mm)
        shapes.append(PlanShape("patch", patch.die, points))
    return shapes


def create_rectangle(columns: tuple[float, float], rows: tuple[float, float]) -> np.ndarray:
    """Return the (N, 2) outline of the x range `columns` and the y range `rows`."""
    y = np.linspace(*rows, SIDE_POINT_COUNT)
    return np.column_stack([np.repeat(columns, len(y)).astype(float), np.hstack([y, y[::-1]])])


def map_to_image(transform: ImageTransform, points_mm: np.ndarray) -> np.ndarray:
    """Return the (N, 2) input image pixels of `points_mm`, in the frame of a piece."""
    bend_px = np.array(transform.bend_px) if transform.bend_px else None
    points_px = map_points(np.reshape(transform.matrix, (2, 3)), points_mm)
    return points_px + interpolate_bend(bend_px, points_mm[:, 1])
