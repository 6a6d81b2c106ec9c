"""The value that cross-cutting recovers on real frames joined into boards, and its CPU time."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import batched
from pathlib import Path

import cv2
import msgspec
import numpy as np

import gradeline
from benchmarks.support.commands import FRAME_MM_PER_PX, create_parser
from gradeline.jobs.cutting_lists import load_cutting_list
from gradeline_stages.core.plan import Plan
from gradeline_stages.core.result import OUTLINE_CLASSES, Defect, Result
from gradeline_stages.core.schema import validate_table
from gradeline_stages.grading.grader import grade_result
from gradeline_stages.grading.interval_runs import ALONG
from gradeline_stages.optimization.cropping import SectionGrader
from gradeline_stages.optimization.cutting_list import CuttingList
from gradeline_stages.optimization.planner import Planner
from gradeline_stages.optimization.schema import CuttingListFile

FRAMES_PER_BOARD = 26  # about 4 m
TIMED_FRAME_COUNT = 39  # about 6 m
TIMED_DEFECT_COUNT = 40
ROUND_COUNT = 9


def read_labels(directory: Path) -> dict[Path, list[Defect]]:
    """Return the labeled defects of each image of the COCO data set in `directory`."""
    coco = json.loads((directory / "coco.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    defects = defaultdict(list)
    for annotation in coco["annotations"]:
        box = annotation["bbox"]
        size = np.multiply(box[2:], FRAME_MM_PER_PX)
        center = np.multiply(box[:2], FRAME_MM_PER_PX) + size / 2
        label = names[annotation["category_id"]]
        defects[annotation["image_id"]].append(Defect(label, 1, box, *center, *size))
    return {
        directory / "images" / Path(image["file_name"]).name: defects[image["id"]]
        for image in sorted(coco["images"], key=lambda image: image["file_name"])
    }


def join_frames(frames: list[Result], regions: list[list[Defect]]) -> Result:
    """Return an ungraded board of `frames` end to end, with the `regions` of each."""
    offsets = np.cumsum([0, *(frame.length_mm for frame in frames)]).tolist()
    return Result(
        source="board",
        piece_id="board",
        width_mm=statistics.median(frame.width_mm for frame in frames),
        length_mm=offsets.pop(),
        threshold=frames[0].threshold,
        defects=[
            msgspec.structs.replace(region, y_mm=float(region.y_mm + offset))
            for frame_regions, offset in zip(regions, offsets, strict=True)
            for region in frame_regions
        ],
    )


def create_plan(board: Result, cutting_list: CuttingList) -> Plan:
    grade_result(board, cutting_list.rules)
    Planner(cutting_list).set_plan(board)
    return board.plan


def score_plan(plan: Plan, labeled_board: Result, cutting_list: CuttingList) -> float:
    """Return the full price of the sections that qualify by the labels. Prices are per meter."""
    rules, products = cutting_list.rules, {p.name: p for p in cutting_list.products}
    confirmed_value = 0.0
    for section in plan.sections:
        product, rectangle = products[section.product], (0, 0, section.from_mm, section.to_mm)
        truth = SectionGrader([labeled_board], (ALONG,), rules).grade_rectangle(rectangle)
        is_excluded = any(defect.label in product.excluded_classes for defect in truth.defects)
        if rules.grades.index(truth.grade) <= product.grade and not is_excluded:
            confirmed_value += product.price * (section.to_mm - section.from_mm) / 1e3
    return confirmed_value


def modify_list(cutting_list: CuttingList, **changes: object) -> CuttingList:
    table = cutting_list.file.model_dump(exclude_unset=True) | changes
    return CuttingList(validate_table(CuttingListFile, table, "list"), cutting_list.rules, "list")


def measure_value(frames: dict[Path, Result], labels: dict[Path, list[Defect]]) -> None:
    cutting_list = load_cutting_list("boards")
    saw = cutting_list.file.cross_cut.model_dump()
    variants = {
        "cross-cutting": cutting_list,
        "doubt not priced in": modify_list(cutting_list, overgrading_factor=0),
        "best single section": modify_list(cutting_list, cross_cut=saw | {"one_section": True}),
    }
    totals = defaultdict(lambda: np.zeros(4))
    boards = list(batched(frames, FRAMES_PER_BOARD, strict=False))[:-1]
    for paths in boards:
        results = [frames[path] for path in paths]
        board = join_frames(results, [result.regions for result in results])
        # The data set does not label holes and edge defects, which registration measures.
        outline_defects = [[d for d in r.defects if d.label in OUTLINE_CLASSES] for r in results]
        truths = [labels[path] + more for path, more in zip(paths, outline_defects, strict=True)]
        labeled_board = join_frames(results, truths)
        for name, source_board, variant in (
            *((name, board, variant) for name, variant in variants.items()),
            ("cross-cutting from the labels", labeled_board, cutting_list),
        ):
            plan = create_plan(source_board, variant)
            confirmed_value = score_plan(plan, labeled_board, variant)
            totals[name] += plan.value, confirmed_value, plan.yield_fraction, plan.uncut_value
    print(f"{len(boards)} boards; uncut value {totals['cross-cutting'][3]:.1f}")
    for name, (value, confirmed_value, yield_sum, _) in totals.items():
        print(
            f"{name}: planned {value:.1f}, by the labels {confirmed_value:.1f} "
            f"({confirmed_value / value:.1%}), yield {yield_sum / len(boards):.1%}"
        )


def measure_cpu_ms(*functions: Callable[[], object]) -> list[float]:
    """Return the median CPU time of each of `functions`, which run in interleaved rounds."""
    times = np.empty((ROUND_COUNT, len(functions)))
    for round_index, index in np.ndindex(times.shape):
        start_time = time.process_time()
        functions[index]()
        times[round_index, index] = time.process_time() - start_time
    return (np.median(times, axis=0) * 1e3).tolist()


def create_timed_list(product_count: int) -> CuttingList:
    """Return the example list with `product_count` products of different lengths."""
    products = [
        {
            "name": str(index),
            "grade": str(index % 4),
            "length": round(length),
            "price": (6.0, 4.0, 2.6, 1.2)[index % 4] * (1 + length / 20_000),
            "per": "m",
        }
        for index, length in enumerate(np.linspace(300, 3200, product_count))
    ]
    return modify_list(load_cutting_list("boards"), product=products)


def measure_time(inspector: gradeline.Inspector, frames: dict[Path, Result]) -> None:
    paths = [path for path, frame in frames.items() if len(frame.defects) == 1]
    images = [cv2.imread(str(path)) for path in paths]
    shape = statistics.mode(image.shape for image in images)
    image = np.vstack([image for image in images if image.shape == shape][:TIMED_FRAME_COUNT])
    results = [frames[path] for path in paths[:TIMED_DEFECT_COUNT]]
    board = join_frames(results, [result.regions for result in results])
    long_board = join_frames(results * 10, [result.regions for result in results * 10])
    short_list, long_list = create_timed_list(30), create_timed_list(300)
    times = measure_cpu_ms(
        lambda: inspector.grade(image),
        lambda: create_plan(board, short_list),
        lambda: create_plan(long_board, short_list),
        lambda: create_plan(board, long_list),
    )
    print(f"{board.length_mm:.0f} mm, {len(board.regions)} regions, {TIMED_DEFECT_COUNT} defects")
    graded = inspector.grade(image)
    print(f"image: {graded.length_mm:.0f} mm, {len(graded.defects)} defects")
    names = ("grading the image", "planning, 30 products", "10 x length", "10 x products")
    for name, time_ms in zip(names, times, strict=True):
        print(f"{name}: {time_ms:.1f} ms of CPU")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--split", default="val", help="a directory of INPUTS/data/vsb")
    arguments = parser.parse_args()
    labels = read_labels(arguments.data / "vsb" / arguments.split)
    inspector = gradeline.Inspector(mm_per_px=FRAME_MM_PER_PX, rules="en1611")
    frames = {path: inspector.grade(path) for path in labels}
    measure_value(frames, labels)
    measure_time(inspector, frames)


if __name__ == "__main__":
    main()
