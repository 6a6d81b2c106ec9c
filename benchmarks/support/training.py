"""Train a model with `gradeline train`, and score it with `gradeline evaluate`."""

import json
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.support.commands import run_json_command, time_command
from benchmarks.support.resource_usage import get_child_cpu_s


def sample_frames(source: Path, frame_count: int) -> list[str]:
    """Return the file names of a seeded sample of `frame_count` images of the data set `source`."""
    images = json.loads((source / "coco.json").read_text())["images"]
    random.Random(0).shuffle(images)
    return [Path(image["file_name"]).name for image in images[:frame_count]]


def write_subset(source: Path, file_names: list[str], destination: Path) -> int:
    """Link the images `file_names` of `source` into `destination`; return their label count."""
    coco = json.loads((source / "coco.json").read_text())
    images = {Path(image["file_name"]).name: image for image in coco["images"]}
    coco["images"] = [images[name] for name in file_names]
    image_ids = {image["id"] for image in coco["images"]}
    coco["annotations"] = [label for label in coco["annotations"] if label["image_id"] in image_ids]
    stems = {Path(name).stem for name in file_names}
    for subdirectory in ("images", "masks"):
        (destination / subdirectory).mkdir(parents=True)
        for path in (source / subdirectory).iterdir():
            if path.stem in stems:
                (destination / subdirectory / path.name).symlink_to(path)
    (destination / "coco.json").write_text(json.dumps(coco))
    return len(coco["annotations"])


def train_and_evaluate(
    train_arguments: Sequence[object], evaluate_arguments: Sequence[object]
) -> dict[str, Any]:
    """Return the metrics of `evaluate`, with the wall time and CPU time of training in seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        cpu_before_s = get_child_cpu_s()
        wall_s = time_command("train", *train_arguments, "--out", model)
        cpu_s = get_child_cpu_s() - cpu_before_s
        metrics = run_json_command(
            "evaluate", *evaluate_arguments, "--model", model, scratch=Path(scratch)
        )
    return metrics | {"training_s": round(wall_s), "training_cpu_s": round(cpu_s)}


def print_metrics(title: str, metrics: dict[str, Any], *keys: str) -> None:
    """Print `title`, then `keys` of `metrics` and the cost of training as a JSON object."""
    keys = (*keys, "seen_in_training", "training_s", "training_cpu_s")
    print(title, json.dumps({key: metrics[key] for key in keys}), flush=True)
