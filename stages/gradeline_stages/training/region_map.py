"""Cluster candidate regions on a SOM, and draw the map as a grid of thumbnails."""

import math
from collections import Counter
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple, Self

import cv2
import numpy as np
from sklearn.decomposition import PCA

from gradeline_stages.classifiers.inference.distances import find_nearest
from gradeline_stages.core.result import SOUND, Defect, Point
from gradeline_stages.datasets.formats.region_map import (
    CELLS_DIRECTORY,
    MAP_IMAGE_FILE,
    Cell,
    MappedRegion,
    get_cell_image_path,
)
from gradeline_stages.features.som import fit_som
from gradeline_stages.features.whole_image import ImageFeatureExtractor
from gradeline_stages.reporting.thumbnails import crop_region, crop_to_square

THUMBNAIL_PX, PATCH_PX = 64, 32
CELL_PX, HEADING_PX, GAP_PX = 144, 20, 6
MAP_SIDE_RANGE = (3, 12)
REGIONS_PER_CELL = 8
PCA_COMPONENT_COUNT = 24
MIN_VOTE_CONFIDENCE = 0.4  # a candidate below it votes for the label `sound`
# The weights of appearance, size and the model's class probabilities.
FEATURE_GROUP_WEIGHTS = (1.0, 0.6, 1.0)
BACKGROUND_LEVEL = 245


class MapCandidate(NamedTuple):
    region: MappedRegion
    defect: Defect
    thumbnail: np.ndarray  # for display
    patch: np.ndarray  # for feature extraction

    @classmethod
    def from_defect(
        cls, image: np.ndarray, image_index: int, defect: Defect, mm_per_px: Point
    ) -> Self:
        """Crop `defect` from `image`, which has index `image_index` in the map's image list."""
        x, y, width, height = defect.bbox_px
        corners = (x, y, round(x + max(width, 1), 1), round(y + max(height, 1), 1))
        box = np.array(corners)
        thumbnail = crop_region(image, box, mm_per_px, THUMBNAIL_PX)
        return cls(
            MappedRegion(image_index, corners),
            defect,
            thumbnail,
            crop_to_square(image, box, PATCH_PX),
        )


def build_map_layout(
    candidates: list[MapCandidate], side: int | None, output_directory: Path
) -> tuple[int, list[Cell]]:
    """Fit a `side` x `side` SOM to `candidates`, and write its images to `output_directory`.

    Returns the side, which is derived from the candidate count if None, and the non-empty cells.
    """
    side = side or int(
        np.clip(round(math.sqrt(len(candidates) / REGIONS_PER_CELL)), *MAP_SIDE_RANGE)
    )
    vectors = _build_feature_vectors(candidates)
    units = fit_som(vectors, (side, side))
    winners = find_nearest(vectors, units)
    order = np.argsort(np.linalg.norm(vectors - units[winners], axis=1))
    pitch = np.array([CELL_PX + HEADING_PX, CELL_PX]) + GAP_PX
    image = np.full((*(side * pitch + GAP_PX), 3), BACKGROUND_LEVEL, np.uint8)
    (output_directory / CELLS_DIRECTORY).mkdir(parents=True, exist_ok=True)
    for stale in (output_directory / CELLS_DIRECTORY).glob("[A-Z][0-9]*.jpg"):
        stale.unlink()
    cells = []
    for unit in np.unique(winners).tolist():
        members = [candidates[index] for index in order[winners[order] == unit]]
        row, column = divmod(unit, side)
        name = f"{ascii_uppercase[column]}{row + 1}"
        votes = Counter(
            member.defect.label if member.defect.confidence >= MIN_VOTE_CONFIDENCE else SOUND
            for member in members
        )
        cells.append(
            Cell(
                name, row, column, votes.most_common(1)[0][0], [member.region for member in members]
            )
        )
        mosaic = cv2.resize(
            _draw_mosaic(members, 3), (CELL_PX, CELL_PX), interpolation=cv2.INTER_AREA
        )
        _write_image(get_cell_image_path(output_directory, name), mosaic)
        _write_image(
            get_cell_image_path(output_directory, name, whole=True), _draw_mosaic(members, 10)
        )
        top, left = ((row, column) * pitch + (HEADING_PX + GAP_PX, GAP_PX)).tolist()
        image[top : top + CELL_PX, left : left + CELL_PX] = mosaic
        for text, x, level in ((name, 0, 20), (f"{len(members):>6}", CELL_PX - 56, 120)):
            position = (left + x, top - 5)
            cv2.putText(
                image, text, position, cv2.FONT_HERSHEY_SIMPLEX, 0.5, (level,) * 3, 1, cv2.LINE_AA
            )
    _write_image(output_directory / MAP_IMAGE_FILE, image)
    return side, cells


def _build_feature_vectors(candidates: list[MapCandidate]) -> np.ndarray:
    stack = np.stack([candidate.patch for candidate in candidates])
    features = ImageFeatureExtractor.fit(stack).extract_features(stack)
    with np.errstate(invalid="ignore"):  # raised if all patches are identical
        appearance = PCA(min(PCA_COMPONENT_COUNT, len(stack)), random_state=0).fit_transform(
            features
        )
    defects = [candidate.defect for candidate in candidates]
    sizes = np.log(np.maximum([(defect.across_mm, defect.along_mm) for defect in defects], 0.01))
    names = sorted({defect.label for defect in defects} | {SOUND})
    probabilities = np.array(
        [
            [defect.probabilities.get(name, name == defect.label) for name in names]
            for defect in defects
        ],
        float,
    )
    parts = zip((appearance, sizes, probabilities), FEATURE_GROUP_WEIGHTS, strict=True)
    return np.hstack(
        [weight * part / np.sqrt(part.var(0).sum() + 0.02) for part, weight in parts],
        dtype=np.float32,
    )


def _draw_mosaic(candidates: list[MapCandidate], max_columns: int) -> np.ndarray:
    """Tile thumbnails sampled evenly from `candidates`, so that a mixed cell is visible."""
    count = min(len(candidates), max_columns**2)
    column_count = max(math.ceil(math.sqrt(count)), 2)
    tiles = np.full((column_count**2, THUMBNAIL_PX, THUMBNAIL_PX, 3), BACKGROUND_LEVEL, np.uint8)
    indices = np.linspace(0, len(candidates) - 1, count).round().astype(int)
    tiles[:count] = [candidates[index].thumbnail for index in indices]
    tiles[:, -1] = tiles[:, :, -1] = BACKGROUND_LEVEL
    return np.vstack([np.hstack(list(row)) for row in np.split(tiles, column_count)])


def _write_image(path: Path, image: np.ndarray) -> None:
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())
