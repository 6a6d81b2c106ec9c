"""Crook, width and grade of real frames that are joined into boards and bent."""

from collections import Counter
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

import gradeline
from benchmarks.support.commands import FRAME_MM_PER_PX, create_parser
from gradeline_stages.core.result import EDGE_DEFECT, WANE, Result

WIDTH_PX, HEIGHT_PX, MARGIN_PX = 496, 224, 80
BELT_BGR = (24, 22, 16)
WOOD_BGR = (105, 160, 195)
MAX_CROOK_MM = 15


@cache
def load_face(path: Path) -> np.ndarray:
    """Return the wood of the frame at `path`, at a common size and median color."""
    image = cv2.imread(str(path))
    assert image is not None
    profile = np.median(image[::8, :, 2], axis=0)
    columns = np.flatnonzero(profile > 0.5 * np.median(profile))
    face = cv2.resize(image[:, columns[0] + 2 : columns[-1] - 1], (WIDTH_PX, HEIGHT_PX))
    gains = WOOD_BGR / np.median(face[::8, ::8], (0, 1))
    return cv2.transform(face, np.diag(gains))


def has_no_end(face: np.ndarray) -> bool:
    """Return whether every row of `face` is wood. Some frames show the end of a board."""
    return bool(np.median(face[:, ::8, 2], axis=1).min() > 0.4 * WOOD_BGR[2])


def bend_board(board: np.ndarray, crook_mm: float) -> np.ndarray:
    """Return `board` on a belt, with its center line bent into a parabola of height `crook_mm`."""
    image = cv2.copyMakeBorder(board, *[MARGIN_PX] * 4, cv2.BORDER_CONSTANT, value=BELT_BGR)
    y, x = np.indices(image.shape[:2], np.float32)
    position = (y[:, :1] - MARGIN_PX) / len(board) * 2 - 1
    x -= crook_mm / FRAME_MM_PER_PX[0] * (1 - position**2)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def count_new_edge_defects(bent: Result, straight: Result) -> int:
    """Return the number of edge defects of `bent` where `straight` has no region of any class."""
    return sum(
        not any(
            abs(defect.x_mm - other.x_mm) < other.across_mm / 2 + 5
            and abs(defect.y_mm - other.y_mm) < other.along_mm / 2 + 5
            for other in straight.regions
        )
        for defect in bent.defects
        if defect.label in (EDGE_DEFECT, WANE)
    )


def join_faces(paths: list[Path], frame_count: int, is_repeated: bool) -> np.ndarray:
    """Return a board of the first `frame_count` faces of `paths`, or of mirrored copies of one.

    The worst of many different faces nearly always has the lowest grade; one face can have any.
    """
    faces = filter(has_no_end, map(load_face, paths))
    if is_repeated:
        face = next(faces)
        return np.vstack(list(islice(cycle([face, face[::-1]]), frame_count)))
    return np.vstack(list(islice(faces, frame_count)))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--split", default="val", help="a directory of INPUTS/data/vsb")
    parser.add_argument("--count", type=int, default=100, help="number of boards")
    arguments = parser.parse_args()
    paths = sorted((arguments.data / "vsb" / arguments.split / "images").iterdir())
    inspector = gradeline.Inspector(mm_per_px=FRAME_MM_PER_PX, rules="simple")
    rng = np.random.default_rng(0)
    rows, verdict_counts = [], Counter[str]()
    for index in range(arguments.count):
        frame_count = int(rng.integers(13, 33))  # 2 to 5 m
        start = rng.integers(len(paths))
        board = join_faces(paths[start:] + paths[:start], frame_count, is_repeated=index % 4 > 0)
        crook_mm = rng.uniform(-MAX_CROOK_MM, MAX_CROOK_MM)
        straight, bent = (inspector(bend_board(board, mm)) for mm in (0, crook_mm))
        verdict_counts[f"{straight.status} {straight.grade}"] += 1
        rows.append(
            (
                abs((bent.crook_mm or 0) - abs(crook_mm)),
                abs((bent.width_mm or 0) - WIDTH_PX * FRAME_MM_PER_PX[0]),
                count_new_edge_defects(bent, straight),
                bent.grade == straight.grade,
                bent.grade != straight.grade and bent.status == straight.status == "ok",
            )
        )
        print(
            f"crook {crook_mm:5.1f} mm, measured {bent.crook_mm}, width {bent.width_mm}: "
            f"{straight.status} {straight.grade} straight, {bent.status} {bent.grade} bent, "
            f"{rows[-1][2]} new edge defects",
            flush=True,
        )
    crook_errors, width_errors, new_defects, is_same, is_conflict = np.array(rows).T
    print(f"straight boards: {dict(sorted(verdict_counts.items()))}")
    print(
        f"maximum error: crook {crook_errors.max():.1f} mm, width {width_errors.max():.1f} mm; "
        f"{new_defects.sum():.0f} new edge defects; same grade {is_same.sum():.0f} of {len(rows)}; "
        f"{is_conflict.sum():.0f} differ with both ok"
    )


if __name__ == "__main__":
    main()
