"""The whole loop on val frames: correct a weak model, retrain, shadow, promote and roll back.

The data set's labels stand in for the operator. The first val frames are corrected, and the last
ones are the live line, so neither model is trained on a frame that it is measured on.
"""

import contextlib
import json
import re
import signal
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks.support.commands import (
    CURRENT,
    FRAME_MM_PER_PX,
    FRAME_SCALE_OPTION,
    JSONL_OPTION,
    create_parser,
    run_json_command,
    time_command,
)
from benchmarks.support.training import sample_frames, write_subset

WEAK_FRAME_COUNT, WEAK_STEP_COUNT, RETRAINING_STEP_COUNT = 80, 200, 300
CORRECTED_FRAME_COUNT, LIVE_FRAME_COUNT = 160, 300
POLL_INTERVAL_S = 1.0
CONFIG = """mm_per_px = {scale}
model = "weak"
workers = 1
console.port = 0
line.deadline_ms = {deadline_ms}
"""


class Line:
    """A daemon that replays `frames` in a loop at `rate`, and a client of its console."""

    def __init__(self, directory: Path, config: str, frames: Path, rate: float) -> None:
        (directory / "line.toml").write_text(config)
        arguments = ("replay", frames, "--loop", "--rate", rate, "--console", *JSONL_OPTION)
        paths = ("--config", directory / "line.toml", "--store", directory / "line.db")
        self._output_path = directory / "verdicts.jsonl"
        with self._output_path.open("wb") as output:
            self._process = subprocess.Popen(
                CURRENT.build_command(*arguments, *paths),
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
            )
        self.client = connect_to_console(self._process)

    def get_verdicts(self) -> list[dict[str, Any]]:
        lines = self._output_path.read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def wait_for_verdicts(self, count: int, model: str = "") -> list[dict[str, Any]]:
        """Return the next `count` verdicts, from the first one by `model`."""
        start = len(self.get_verdicts())

        def find_verdicts() -> list[dict[str, Any]] | None:
            verdicts = [v for v in self.get_verdicts()[start:] if v["model"].startswith(model)]
            return verdicts[:count] if len(verdicts) >= count else None

        return self.wait_until(find_verdicts)

    def wait_until(self, condition: Callable[[], Any]) -> Any:
        while not (value := condition()):
            if self._process.poll() is not None:
                raise SystemExit(f"the daemon exited with {self._process.returncode}")
            time.sleep(POLL_INTERVAL_S)
        return value

    def get_models(self) -> dict[str, Any]:
        return self.client.get("api/models").raise_for_status().json()

    def close(self) -> None:
        self._process.send_signal(signal.SIGTERM)
        self._process.wait()


def connect_to_console(process: subprocess.Popen[str]) -> httpx.Client:
    """Return a client for the address that `process` prints to standard error."""
    assert process.stderr is not None
    for line in process.stderr:
        if match := re.search(r"(http://\S+/)\?token=([\w-]+)", line):
            threading.Thread(target=process.stderr.read, daemon=True).start()
            headers = {"authorization": f"Bearer {match[2]}"}
            return httpx.Client(base_url=match[1], headers=headers, trust_env=False, timeout=300)
    raise SystemExit(f"{process.args} printed no address")


@contextlib.contextmanager
def serve_console(store: Path) -> Iterator[httpx.Client]:
    command = CURRENT.build_command("console", store, "--port", 0)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield connect_to_console(process)
        finally:
            process.terminate()


def correct_piece(client: httpx.Client, number: int, boxes: dict[str, list[Any]]) -> None:
    """Draw the labelled `boxes`, (class, box in mm) by piece id, and dismiss the other defects."""
    piece = client.get(f"api/pieces/{number}").raise_for_status().json()

    def post_correction(**body: Any) -> None:
        nonlocal piece
        response = client.post(
            f"api/pieces/{number}/corrections", json=body | {"revision": piece["revision"]}
        )
        if response.status_code != httpx.codes.UNPROCESSABLE_ENTITY:  # as a class that it lacks
            piece = response.raise_for_status().json()["piece"]

    for label, box in boxes[piece["piece_id"]]:
        post_correction(kind="region", value=label, box=box)
    for region in [region for face in piece["faces"] for region in face["regions"]]:
        if region["counts_as"] != "sound" and not region["is_corrected"]:
            post_correction(kind="region", subject=region["subject"], value="sound")
    if piece["status"] == "review" or not piece["corrections"]:
        post_correction(kind="grade", value=piece["grade"])


def correct_frames(directory: Path, dataset: Path, config: str) -> None:
    """Replay `dataset` into a new store in `directory`, and correct every piece by its labels."""
    store = directory / "correcting.db"
    store.unlink(missing_ok=True)
    (directory / "line.toml").write_text(f'{config}store.thumbnails = "all"\n')
    time_command(
        "replay", dataset / "images", "--config", directory / "line.toml", "--store", store
    )
    coco = json.loads((dataset / "coco.json").read_text())
    names = {image["id"]: Path(image["file_name"]).stem for image in coco["images"]}
    classes = {category["id"]: category["name"] for category in coco["categories"]}
    boxes = defaultdict(list)
    for label in coco["annotations"]:
        box = (np.tile(FRAME_MM_PER_PX, 2) * label["bbox"]).tolist()
        boxes[names[label["image_id"]]].append((classes[label["category_id"]], box))
    with serve_console(store) as client:
        for number in range(1, len(names) + 1):
            correct_piece(client, number, boxes)
    store.rename(directory / "line.db")


def print_latencies(title: str, verdicts: list[dict[str, Any]]) -> None:
    median, p99, worst = np.percentile([v["latency_ms"] for v in verdicts], (50, 99, 100))
    failed_count = sum(verdict["status"] == "failed" for verdict in verdicts)
    print(
        f"{title}: {len(verdicts)} verdicts, {failed_count} late, shed or failed; latency "
        f"median {median:.0f} ms, p99 {p99:.0f} ms, worst {worst:.0f} ms",
        flush=True,
    )


def run_line(directory: Path, config: str, frames: Path, rate: float, niceness: int) -> None:
    """Run without a shadow, with one, after its promotion, after a restart, and rolled back."""
    with contextlib.closing(Line(directory, config, frames, rate)) as line:
        print_latencies("no shadow", line.wait_for_verdicts(LIVE_FRAME_COUNT))
    config += f'shadow = {{model = "retrained", niceness = {niceness}}}\n'
    with contextlib.closing(Line(directory, config, frames, rate)) as line:

        def get_complete_trial() -> dict[str, Any] | None:
            trial = line.get_models()["trial"]
            is_complete = trial and trial["compared"] >= LIVE_FRAME_COUNT
            return trial if is_complete and not trial["scores"]["unread"] else None

        trial = line.wait_until(get_complete_trial)
        shadowed = line.get_verdicts()
        print_latencies("with the shadow", shadowed)
        print("trial", json.dumps(trial), flush=True)
        body = {"version": trial["shadow_model"], "replaces": trial["line_model"]}
        line.client.post("api/models/promote", json=body).raise_for_status()
        line.wait_for_verdicts(LIVE_FRAME_COUNT // 3, trial["shadow_model"])
        print_latencies("across the promotion", line.get_verdicts()[len(shadowed) :])
    with contextlib.closing(Line(directory, config, frames, rate)) as line:
        print("after a restart:", line.wait_for_verdicts(1)[0]["model"])
        body = {"replaces": trial["shadow_model"]}
        line.client.post("api/models/roll-back", json=body).raise_for_status()
        print("rolled back:", line.wait_for_verdicts(1, trial["line_model"])[0]["model"])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("directory", type=Path, help="for the models and the store; it resumes")
    parser.add_argument("--rate", type=float, default=20, help="pieces per second")
    parser.add_argument("--deadline-ms", type=float, default=1000)
    parser.add_argument("--niceness", type=int, default=19, help="of the shadow model")
    options = parser.parse_args()
    directory, frames = options.directory.resolve(), options.data / "vsb"
    val_names = sorted(path.name for path in (frames / "val/images").iterdir())
    subsets = {
        "initial": (frames / "train", sample_frames(frames / "train", WEAK_FRAME_COUNT)),
        "corrected": (frames / "val", val_names[:CORRECTED_FRAME_COUNT]),
        "live": (frames / "val", val_names[-LIVE_FRAME_COUNT:]),
    }
    for name, (source, file_names) in subsets.items():
        if not (directory / name).exists():
            write_subset(source, file_names, directory / name)
    config = CONFIG.format(scale=list(FRAME_MM_PER_PX), deadline_ms=options.deadline_ms)
    weak, retrained = directory / "weak", directory / "retrained"
    if not (weak / "manifest.json").exists():
        arguments = (*FRAME_SCALE_OPTION, "--steps", WEAK_STEP_COUNT, "--threads", 1)
        time_command("train", directory / "initial", *arguments, "--out", weak)
    if not (directory / "line.db").exists():
        correct_frames(directory, directory / "corrected", config)
    if not (retrained / "manifest.json").exists():
        time_command(
            *("retrain", directory / "line.db", "--from", weak, "--out", retrained),
            *("--network", "--steps", RETRAINING_STEP_COUNT, "--threads", 1),
            output_path=directory / "holdout.txt",
        )
    print((directory / "holdout.txt").read_text(), flush=True)
    run_line(directory, config, directory / "live/images", options.rate, options.niceness)
    for model in (weak, retrained):
        arguments = (directory / "live", *FRAME_SCALE_OPTION, "--model", model)
        metrics = run_json_command("evaluate", *arguments, scratch=directory)
        keys = ("mAP50", "grades", "review_rate", "seen_in_training")
        print(model.name, json.dumps({key: metrics[key] for key in keys}), flush=True)


if __name__ == "__main__":
    main()
