"""The shipped model's accuracy on wood: as it is, with parts removed, and on perturbed images."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.accuracy.ablation import ABLATION_CONFIGS, compute_true_region_accuracy
from benchmarks.support.commands import (
    FRAME_MM_PER_PX,
    FRAME_SCALE_OPTION,
    create_parser,
    run_json_command,
)
from benchmarks.support.scoring import FrameScorer, load_simple_rules
from benchmarks.support.yolo import YoloDetector, get_baseline_title
from gradeline import Inspector, Result
from gradeline_stages.evaluation.detection import MATCH_IOU, get_corner_boxes
from gradeline_stages.evaluation.metrics import compute_ratio
from gradeline_stages.grading.grader import grade_result
from gradeline_stages.imaging.geometry import compute_box_ious

FULL_SIZE_MM_PER_PX = (0.06, 0.15)
RNG = np.random.default_rng(0)

Perturbation = Callable[[np.ndarray], np.ndarray]


def compress_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    """Return `image` after JPEG encoding at `quality`, and decoding."""
    jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED)


def resize_image(image: np.ndarray, x_factor: float, y_factor: float) -> np.ndarray:
    """Return `image` with its width and height multiplied by `x_factor` and `y_factor`."""
    interpolation = cv2.INTER_AREA if x_factor < 1 else cv2.INTER_CUBIC
    return cv2.resize(image, None, fx=x_factor, fy=y_factor, interpolation=interpolation)


DEGRADATIONS: dict[str, Perturbation] = {
    "grey": lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY),
    "half the resolution": lambda image: resize_image(image, 0.5, 0.5),
    "double the resolution": lambda image: resize_image(image, 2, 2),
    "blur, sigma 1 px": lambda image: cv2.GaussianBlur(image, (0, 0), 1),
    "noise, sigma 5 levels": lambda image: RNG.normal(image, 5).clip(0, 255).astype(np.uint8),
    "JPEG at quality 50": lambda image: compress_jpeg(image, 50),
}
# These move the defects away from their labels, so only the grades are compared.
GEOMETRIC_TRANSFORMS: dict[str, Perturbation] = {
    "flipped across": lambda image: image[:, ::-1],
    "flipped along": lambda image: image[::-1],
    "rotated 180 degrees": lambda image: image[::-1, ::-1],
    "shifted 10 px across": lambda image: np.pad(image, ((0, 0), (10, 0), (0, 0)), "edge"),
    "shifted 7 px across": lambda image: np.pad(image, ((0, 0), (7, 1), (0, 0)), "edge"),
    "shifted 3 px along, losing those rows": lambda image: image[3:],
}


def grade_frames(
    dataset: Path, perturb: Perturbation = np.asarray, config: Path | None = None
) -> list[Result]:
    """Grade each frame of `dataset` after `perturb`. Boxes are in pixels of the original."""
    paths = sorted((dataset / "images").iterdir())
    first_image = cv2.imread(str(paths[0]))
    scale = round(2 * len(perturb(first_image)) / len(first_image)) / 2
    mm_per_px = (FRAME_MM_PER_PX[0] / scale, FRAME_MM_PER_PX[1] / scale)
    inspector = Inspector(config, mm_per_px=mm_per_px)
    results = []
    for path in paths:
        result = inspector.grade(perturb(cv2.imread(str(path))))
        result.source = path.name
        for region in result.regions:
            region.bbox_px = tuple(np.divide(region.bbox_px, scale).tolist())
        results.append(result)
    return results


def grade_with_yolo(model_path: Path, dataset: Path) -> list[Result]:
    """Grade the detections of the YOLOv8 network in `model_path` on each frame of `dataset`."""
    categories = json.loads((dataset / "coco.json").read_text())["categories"]
    classes = [category["name"] for category in categories]
    detector = YoloDetector(model_path)
    rules = load_simple_rules()
    results = []
    for path in sorted((dataset / "images").iterdir()):
        result = detector.create_result(path, classes, FRAME_MM_PER_PX)
        grade_result(result, rules)
        results.append(result)
    return results


def compare_grades(first: list[Result], second: list[Result]) -> dict[str, float | None]:
    """Return the fraction of frames with equal grades: of all, and of those that are ok in both."""
    pairs = list(zip(first, second, strict=True))
    ok_pairs = [(a, b) for a, b in pairs if a.status == b.status == "ok"]
    return {
        name: compute_ratio(sum(a.grade == b.grade for a, b in subset), len(subset))
        for name, subset in (("same grade", pairs), ("where both are ok", ok_pairs))
    }


def count_matches_after_downscaling(images: Path) -> dict[str, int]:
    """Count the defects on the full-size `images`, and those also found on reduced copies."""
    full_size = Inspector(mm_per_px=FULL_SIZE_MM_PER_PX)
    reduced = Inspector(mm_per_px=FRAME_MM_PER_PX)
    factors = np.divide(FULL_SIZE_MM_PER_PX, FRAME_MM_PER_PX)
    is_matched = []
    for path in sorted(images.iterdir()):
        copy = compress_jpeg(resize_image(cv2.imread(str(path)), *factors), 90)
        ious = compute_box_ious(
            get_corner_boxes(full_size.grade(path).defects) * np.tile(factors, 2),
            get_corner_boxes(reduced.grade(copy).defects),
        )
        is_matched += (ious.max(1, initial=0) >= MATCH_IOU).tolist()
    return {"at full size": len(is_matched), "also when reduced": sum(is_matched)}


def print_row(title: str, metrics: dict[str, Any]) -> None:
    print(title, json.dumps(metrics), flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--yolo", type=Path, metavar="MODEL.onnx", help="a YOLOv8 to compare with")
    parser.add_argument("--headline", action="store_true", help="only the unperturbed val frames")
    options = parser.parse_args()
    validation = options.data / "vsb/val"
    scorer = FrameScorer(validation)
    if options.yolo:
        baseline_results = grade_with_yolo(options.yolo, validation)
        print_row(get_baseline_title(), scorer.score_results(baseline_results))
    unperturbed = grade_frames(validation)
    print_row("val", scorer.score_results(unperturbed))
    if options.headline:
        return
    relit = options.data / "vsb/val-relit"
    print_row("val-relit", FrameScorer(relit).score_results(grade_frames(relit)))
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "config.toml")
        for title, config_text in ABLATION_CONFIGS.items():
            config.write_text(config_text)
            print_row(title, scorer.score_results(grade_frames(validation, config=config)))
        evaluate = ("evaluate", validation, *FRAME_SCALE_OPTION)
        print_row("evaluate", run_json_command(*evaluate, scratch=Path(scratch)))
    print_row("accuracy on true regions", compute_true_region_accuracy(scorer.samples.values()))
    for title, perturb in DEGRADATIONS.items():
        results = grade_frames(validation, perturb)
        print_row(title, scorer.score_results(results) | compare_grades(unperturbed, results))
    for title, perturb in GEOMETRIC_TRANSFORMS.items():
        print_row(title, compare_grades(unperturbed, grade_frames(validation, perturb)))
    print_row("defects", count_matches_after_downscaling(options.data / "vsb/fullres/images"))
    for mm_per_px in (FRAME_MM_PER_PX, 0.5, 1.0):
        steel = Inspector(mm_per_px=mm_per_px).grade_all(options.data / "steel/JPEGImages")
        print_row(f"steel at {mm_per_px} mm/px", Counter[str](result.status for result in steel))


if __name__ == "__main__":
    main()
