"""Build 2 x 2 m sheets at 1 mm/px, as collages of labeled wood frames.

They are for timing. Their labels only show that a timed run still finds the defects.
"""

import argparse
import itertools
import json
from pathlib import Path

import cv2
import numpy as np

from benchmarks.support.commands import FRAME_MM_PER_PX
from gradeline_stages.datasets.annotations import LabeledImage
from gradeline_stages.datasets.loader import read_dataset

SHEET_MM_PER_PX = (1.0, 1.0)
SHEET_SIDE_PX = 2000
DEFAULT_SHEET_COUNT = 24
MIN_DEFECTS_PER_SHEET = 20
BACKGROUND_COUNT = 8
BELT_MARGIN_PX = 20
BELT_LEVEL = 18
WOOD_BGR = (120, 180, 205)
WOOD_COLUMNS = slice(100, 508)  # of a frame; these never show the belt
FEATHER_MM = 12  # over which a pasted tile blends into the sheet
MIN_DEFECT_MM = 6
GRID_PITCH_MM = 180  # between pasted tiles


def build_sheets(frames: Path, directory: Path, sheet_count: int = DEFAULT_SHEET_COUNT) -> Path:
    """Write `images/` and `coco.json` to `directory`, from the data set `frames`, and return it.

    The images are uncompressed, as a camera delivers them. The output is deterministic.
    """
    images = read_dataset(frames)
    clean_tiles = [_load_tile(image) for image in images if not image.labels]
    if not clean_tiles:
        raise SystemExit(f"{frames} has no frame without defects, for a background")
    # A dark pixel is probably an unlabeled defect, which mirroring would repeat.
    backgrounds = sorted(clean_tiles, key=lambda tile: -tile[..., 1].min())[:BACKGROUND_COUNT]
    height, width = backgrounds[0].shape[:2]
    donors = [image for image in images if image.labels and _fits_in_tile(image, width, height)]
    if not donors:
        raise SystemExit(f"{frames} has no frame whose defects are clear of its edges")
    classes = sorted({label for image in donors for label in image.labels})
    offsets = range(3 * BELT_MARGIN_PX, SHEET_SIDE_PX - GRID_PITCH_MM, GRID_PITCH_MM)
    positions = list(itertools.product(offsets, repeat=2))
    rng = np.random.default_rng(0)
    (directory / "images").mkdir(parents=True)
    records = []
    annotations: list[dict[str, object]] = []
    for sheet_index, background in zip(range(sheet_count), itertools.cycle(backgrounds)):
        sheet = cv2.copyMakeBorder(
            background, 0, SHEET_SIDE_PX - height, 0, SHEET_SIDE_PX - width, cv2.BORDER_REFLECT
        )
        first_annotation = len(annotations)
        for left, top in rng.permutation(positions).tolist():
            if len(annotations) - first_annotation >= MIN_DEFECTS_PER_SHEET:
                break
            donor = donors[rng.integers(len(donors))]
            _blend_tile(sheet, _load_tile(donor), left, top)
            for (x0, y0, x1, y1), label in zip(_get_tile_boxes(donor), donor.labels, strict=True):
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": sheet_index,
                        "category_id": classes.index(label) + 1,
                        "bbox": [left + x0, top + y0, x1 - x0, y1 - y0],
                    }
                )
        pixels = np.full(sheet.shape, BELT_LEVEL, np.uint8)
        interior = (slice(BELT_MARGIN_PX, -BELT_MARGIN_PX),) * 2
        pixels[interior] = sheet[interior]
        file_name = f"{sheet_index:03}.bmp"
        cv2.imwrite(str(directory / "images" / file_name), pixels)
        size = {"width": SHEET_SIDE_PX, "height": SHEET_SIDE_PX}
        records.append({"id": sheet_index, "file_name": file_name, **size})
    categories = [{"id": index, "name": name} for index, name in enumerate(classes, 1)]
    coco = {"images": records, "annotations": annotations, "categories": categories}
    (directory / "coco.json").write_text(json.dumps(coco))
    return directory


def _load_tile(image: LabeledImage) -> np.ndarray:
    """Return the wood of a frame at 1 mm/px, as float32 with the median color `WOOD_BGR`."""
    fx, fy = FRAME_MM_PER_PX
    wood = cv2.imread(str(image.path))[:, WOOD_COLUMNS]
    tile = cv2.resize(wood, None, fx=fx, fy=fy, interpolation=cv2.INTER_AREA)
    gains = WOOD_BGR / np.median(tile, axis=(0, 1))
    return np.minimum(tile * gains, 255, dtype=np.float32)


def _get_tile_boxes(image: LabeledImage) -> np.ndarray:
    """Return the (N, 4) corners of the labels of `image`, in pixels of its tile."""
    return (image.boxes - np.tile((WOOD_COLUMNS.start, 0), 2)) * np.tile(FRAME_MM_PER_PX, 2)


def _fits_in_tile(image: LabeledImage, width: int, height: int) -> bool:
    """Return whether every defect is clear of the blended rim, and large enough at 1 mm/px."""
    top_left, bottom_right = np.hsplit(_get_tile_boxes(image), 2)
    return bool(
        (top_left >= FEATHER_MM).all()
        and (bottom_right <= (width - FEATHER_MM, height - FEATHER_MM)).all()
        and (bottom_right - top_left >= MIN_DEFECT_MM).all()
    )


def _blend_tile(sheet: np.ndarray, tile: np.ndarray, left: int, top: int) -> None:
    height, width = tile.shape[:2]
    row_weights, column_weights = (
        np.interp(range(length), (0, FEATHER_MM, length - FEATHER_MM, length), (0, 1, 1, 0))
        for length in (height, width)
    )
    alpha = np.outer(row_weights, column_weights)[..., None]
    target = sheet[top : top + height, left : left + width]
    target[:] = alpha * tile + (1 - alpha) * target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", metavar="FRAMES_DIR", type=Path, help="such as data/vsb/val")
    parser.add_argument("output_directory", metavar="OUT_DIR", type=Path)
    parser.add_argument("--count", type=int, default=DEFAULT_SHEET_COUNT)
    options = parser.parse_args()
    build_sheets(options.frames, options.output_directory, options.count)
