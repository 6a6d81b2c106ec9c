"""Simulated sheets and boards on a belt, with their truth."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from gradeline_stages.core.result import EDGE_DEFECT, HOLE
from gradeline_stages.imaging.geometry import (
    make_affine,
    make_rotation,
    map_boxes,
    map_points,
    to_pixel_centers,
)
from gradeline_stages.synthetic.wood.surface import SyntheticDefect, draw_surface

DARK_BELT = (24, 24, 20)
# How common each class is, and the ranges of its size across and along the grain in mm.
DEFECT_DISTRIBUTIONS = {
    "live_knot": (0.5, (8, 30), None),
    "dead_knot": (0.2, (7, 22), None),
    "crack": (0.09, (4, 5), (50, 130)),
    "resin": (0.11, (4, 7), (18, 45)),
    HOLE: (0.06, (7, 22), None),
    EDGE_DEFECT: (0.04, (12, 26), (30, 80)),
}


@dataclass(frozen=True)
class Scene:
    image: np.ndarray
    boxes: np.ndarray  # (n, 4) corners, in pixels
    labels: list[str]


def draw_scene(
    size_mm: tuple[float, float],
    defects: list[SyntheticDefect],
    mm_per_px: float,
    seed: int = 0,
    skew_deg: float = 0.0,
    belt_bgr: tuple[int, int, int] = DARK_BELT,
    margin_mm: float = 25.0,
    crook_mm: float = 0.0,
    taper_mm: float = 0.0,
) -> Scene:
    """Render a piece of `size_mm` with `defects` on a belt, rotated clockwise by `skew_deg`.

    Its middle is bent to the right by `crook_mm`, and its bottom end is `taper_mm` wider than its
    top end. Both must fit within `margin_mm`.
    """
    rng = np.random.default_rng(seed)
    surface = draw_surface(size_mm, defects, mm_per_px, rng)
    sides = np.array(surface.alpha.shape[::-1])
    rotation = make_rotation(np.radians(skew_deg))
    padding_px = np.round((np.abs(rotation[:2, :2]) @ sides - sides) / 2 + margin_mm / mm_per_px)
    size = (sides + 2 * padding_px).astype(int)
    transform = make_affine(shift=tuple(size / 2)) @ rotation @ make_affine(shift=tuple(-sides / 2))
    warp, size_px = to_pixel_centers(transform), tuple(size.tolist())

    def deform(points: np.ndarray, inverse: bool = False) -> np.ndarray:
        """Apply crook and taper to (..., 2) `points`, in pixels of the surface."""
        x, y = np.moveaxis(points, -1, 0)
        position = np.clip(2 * y / sides[1] - 1, -1, 1)
        center = sides[0] / 2 + crook_mm / mm_per_px * (1 - position**2)
        stretch = 1 + position * taper_mm / 2 / size_mm[0]
        x = (
            (x - center) / stretch + sides[0] / 2
            if inverse
            else (x - sides[0] / 2) * stretch + center
        )
        return np.stack([x, y], axis=-1)

    if crook_mm or taper_mm:
        grid = np.stack(np.meshgrid(*map(np.arange, size_px)), axis=-1) + 0.5
        sources = deform(map_points(np.linalg.inv(transform), grid), inverse=True) - 0.5
        maps = (*np.moveaxis(sources, -1, 0).astype(np.float32, order="C"), cv2.INTER_LINEAR)
        wood = cv2.remap(surface.pixels, *maps, borderMode=cv2.BORDER_REPLICATE)
        alpha = cv2.remap(surface.alpha, *maps)
    else:
        wood = cv2.warpAffine(surface.pixels, warp, size_px, borderMode=cv2.BORDER_REPLICATE)
        alpha = cv2.warpAffine(surface.alpha, warp, size_px)
    alpha = alpha.astype(np.float32) / 255
    image = cv2.blendLinear(wood, draw_belt(size_px, belt_bgr, rng), alpha, 1 - alpha)
    centers, sizes = (
        np.array([defect[1:] for defect in defects]).reshape(-1, 2, 2).transpose(1, 0, 2)
    )
    boxes = np.clip(np.hstack([centers - sizes / 2, centers + sizes / 2]), 0, size_mm * 2)
    boxes = boxes / mm_per_px
    centers_px = (boxes[:, :2] + boxes[:, 2:]) / 2
    boxes += np.tile(deform(centers_px) - centers_px, 2)
    return Scene(image, map_boxes(transform, boxes), [defect.label for defect in defects])


def draw_belt(
    size_px: tuple[int, ...], bgr: tuple[int, int, int], rng: np.random.Generator
) -> np.ndarray:
    """Render a belt of `size_px` (width, height) and color `bgr`, with line-scan noise."""
    noise = 1.5 * rng.standard_normal(size_px[::-1], np.float32) + rng.normal(0, 0.6, size_px[0])
    return np.clip(noise[..., None] + bgr, 0, 255).round().astype(np.uint8)


def generate_defects(
    size_mm: tuple[float, float], count: int, rng: np.random.Generator
) -> list[SyntheticDefect]:
    """Return up to `count` non-overlapping random defects for a piece of `size_mm`."""
    defects: list[SyntheticDefect] = []
    for label in rng.choice(
        list(DEFECT_DISTRIBUTIONS),
        count,
        p=[probability for probability, *_ in DEFECT_DISTRIBUTIONS.values()],
    ).tolist():
        _, across_range, along_range = DEFECT_DISTRIBUTIONS[label]
        across = float(np.exp(rng.uniform(*np.log(across_range))))
        along = rng.uniform(*along_range) if along_range else across * rng.uniform(0.9, 1.3)
        margin_mm = np.array([across, along]) / 2 + 10
        x, y = rng.uniform(margin_mm, np.maximum(np.array(size_mm) - margin_mm, margin_mm)).tolist()
        x = float(rng.choice([0, size_mm[0]])) if label == EDGE_DEFECT else x
        if all(
            abs(x - other.x) > across + other.across or abs(y - other.y) > along + other.along
            for other in defects
        ):
            defects.append(SyntheticDefect(label, x, y, across, along))
    return defects


def generate_scenes(count: int, mm_per_px: float, seed: int) -> Iterator[tuple[str, Scene]]:
    """Yield the names and scenes of `count` random sheets and boards, at `mm_per_px`."""
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        is_sheet = index % 3 != 2
        size_mm = (600.0, 800.0) if is_sheet else (float(rng.choice([120, 150, 200])), 900.0)
        defects = generate_defects(size_mm, int(rng.choice([0, 1, 2, 3, 5, 8, 14])), rng)
        skew = rng.normal(0, 1.5 if is_sheet else 0.7)
        scene = draw_scene(size_mm, defects, mm_per_px, int(rng.integers(1 << 31)), skew)
        yield f"{index + 1:03d}-{'sheet' if is_sheet else 'board'}", scene


def write_dataset(directory: Path, scenes: Iterable[tuple[str, Scene]]) -> list[Path]:
    """Write `scenes` to images/ and coco.json in `directory`; return the image paths."""
    (directory / "images").mkdir(parents=True, exist_ok=True)
    classes = list(DEFECT_DISTRIBUTIONS)
    paths, images = [], []
    annotations: list[dict[str, object]] = []
    for index, (name, scene) in enumerate(scenes):
        path = directory / "images" / f"{name}.jpg"
        path.write_bytes(cv2.imencode(".jpg", scene.image, [cv2.IMWRITE_JPEG_QUALITY, 95])[1])
        paths.append(path)
        height, width = scene.image.shape[:2]
        images.append({"id": index, "file_name": path.name, "width": width, "height": height})
        for box, label in zip(scene.boxes, scene.labels, strict=True):
            bbox = np.round([*box[:2], *(box[2:] - box[:2])], 1).tolist()
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": index,
                    "category_id": classes.index(label) + 1,
                }
                | {"bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0}
            )
    categories = [{"id": n, "name": name} for n, name in enumerate(classes, 1)]
    coco = {"images": images, "categories": categories, "annotations": annotations}
    (directory / "coco.json").write_text(json.dumps(coco), encoding="utf-8")
    return paths
