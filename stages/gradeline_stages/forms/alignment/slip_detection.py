"""Detection of a registration that has slipped by a row or a column of a grid of cells."""

import numpy as np

from gradeline_stages.forms.alignment.refinement import AlignmentResult
from gradeline_stages.forms.alignment.transform import MESH_STEP

# Paper stretches by a few percent; a slip puts a whole pitch between two neighboring rows.
_MAX_STRAIN = 0.25


def may_have_slipped(alignment: AlignmentResult, cells: np.ndarray) -> bool:
    """Return whether the mesh of `alignment` is torn at or next to any of `cells`.

    `cells` is (N, 4): left, top, right and bottom, in template units.
    """
    if not len(cells):
        return False
    centers = (cells[:, :2] + cells[:, 2:]) / 2
    distances = MESH_STEP * np.arange(-2, 3)
    for direction in np.eye(2):
        points = centers[:, None] + distances[:, None] * direction
        strains = np.diff(alignment.transform.sample_mesh(points), axis=1) / MESH_STEP
        if np.abs(strains).max() > _MAX_STRAIN:
            return True
    return False
