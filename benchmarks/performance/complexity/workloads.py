"""Inputs of any size, for the complexity benchmark."""

import itertools
import json
import random
import tempfile
from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np

from benchmarks.support.commands import FRAME_SCALE_OPTION, JSONL_OPTION, time_command
from gradeline.workflows.benchmark import simulate_pieces
from gradeline_stages.core.result import Defect, Result
from gradeline_stages.synthetic.forms.delivery_note import create_delivery_note, generate_answers
from gradeline_stages.synthetic.forms.filling import fill_form
from gradeline_stages.synthetic.forms.scanning import encode_jpeg, simulate_scan, write_pdf
from gradeline_stages.synthetic.wood.scenes import DARK_BELT, draw_scene
from gradeline_stages.synthetic.wood.surface import SyntheticDefect

BOARD_MM_PER_PX = 0.25
SHEET_MM_PER_PX = 1.0


class Workloads:
    """Creates inputs in `scratch`, from the data sets in `data`."""

    def __init__(self, data: Path, scratch: Path) -> None:
        self.data = data
        self._scratch = scratch
        self.frame_files = sorted((self.data / "vsb/val/images").iterdir())

    def create_path(self, name: str = "") -> Path:
        """Return the path of `name` in a new directory, or by default that directory."""
        return Path(tempfile.mkdtemp(dir=self._scratch)) / name

    def write_text(self, name: str, text: str) -> Path:
        """Write `text` to a new file called `name`, and return its path."""
        (path := self.create_path(name)).write_text(text)
        return path

    def link_files(self, files: list[Path], count: int) -> Path:
        """Return a new directory of `count` symbolic links, which cycle through `files`."""
        directory = self.create_path()
        for index, file in zip(range(count), itertools.cycle(files)):
            (directory / f"{index}{file.suffix}").symlink_to(file)
        return directory

    def link_frames(self, count: int) -> Path:
        """Return a new directory of `count` val frames."""
        return self.link_files(self.frame_files, count)

    def save_image(self, image: np.ndarray) -> Path:
        """Write `image` to a new BMP file, and return its path."""
        cv2.imwrite(str(path := self.create_path("piece.bmp")), image)
        return path

    def link_belt_images(self, count: int) -> Path:
        """Return a new directory of `count` tiny images of empty belt, for the cost per file."""
        return self.link_files([self.save_image(np.full((64, 64, 3), DARK_BELT, np.uint8))], count)

    @cached_property
    def frame_results(self) -> Path:
        """A JSON Lines file with the results of 300 frames."""
        path = self.create_path("results.jsonl")
        time_command(
            "grade", self.link_frames(300), *FRAME_SCALE_OPTION, *JSONL_OPTION, output_path=path
        )
        return path

    def repeat_results(self, count: int) -> Path:
        """Return a new JSON Lines file of `count` results."""
        lines = itertools.cycle(self.frame_results.read_text().splitlines(keepends=True))
        return self.write_text("results.jsonl", "".join(itertools.islice(lines, count)))

    def create_dataset(self, count: int, only_clean: bool = False) -> Path:
        """Return a new COCO data set of the first `count` training frames, or of clean ones."""
        source = self.data / "vsb/train"
        directory = self.create_path()
        coco = json.loads((source / "coco.json").read_text())
        excluded_ids = {box["image_id"] for box in coco["annotations"] if only_clean}
        selected = [image for image in coco["images"] if image["id"] not in excluded_ids][:count]
        image_ids = {image["id"] for image in selected}
        boxes = [box for box in coco["annotations"] if box["image_id"] in image_ids]
        subset = coco | {"images": selected, "annotations": boxes}
        (directory / "coco.json").write_text(json.dumps(subset))
        (directory / "images").mkdir()
        for name in (image["file_name"] for image in selected):
            (directory / "images" / name).symlink_to(source / "images" / name)
        return directory

    @cached_property
    def template(self) -> Path:
        """The template directory of the delivery note."""
        create_delivery_note().save(directory := self.create_path("template"))
        return directory

    def create_pdf(self, pages: int) -> Path:
        """Return a new PDF with `pages` scanned pages of delivery notes."""
        return write_pdf(
            self.create_path("scans.pdf"), itertools.islice(itertools.cycle(create_scans()), pages)
        )


@cache
def create_scans() -> list[bytes]:
    """Return the pages of three simulated delivery notes, as JPEGs."""
    form = create_delivery_note()
    rng = np.random.default_rng(0)
    pages = (page for _ in range(3) for page in fill_form(form, generate_answers(rng), rng))
    return [encode_jpeg(simulate_scan(page, rng, skew_deg=rng.normal())) for page in pages]


@cache
def create_board(length_mm: int) -> np.ndarray:
    """Return a BGR image of a simulated board of 200 mm by `length_mm`."""
    return simulate_pieces((200, length_mm), (BOARD_MM_PER_PX, BOARD_MM_PER_PX))[0]


@cache
def create_sheet(defect_count: int) -> np.ndarray:
    """Return a BGR image of a 2 x 2 m sheet, with `defect_count` knots on a grid."""
    rng = random.Random(0)
    positions = rng.sample(list(itertools.product(range(40, 1961, 40), repeat=2)), defect_count)
    knots = [
        SyntheticDefect(rng.choice(["live_knot", "dead_knot"]), x, y, 12, 14) for x, y in positions
    ]
    return draw_scene((2000, 2000), knots, SHEET_MM_PER_PX).image


def create_crowded_result(defect_count: int) -> Result:
    """Return an ungraded result of a 6 m board with `defect_count` knots."""
    rng = random.Random(0)
    knots = [
        Defect("live_knot", 0.8, (0, 0, 1, 1), 200 * rng.random(), 6000 * rng.random(), 9, 9)
        for _ in range(defect_count)
    ]
    return Result(source="", piece_id="", width_mm=200, length_mm=6000, defects=knots)
