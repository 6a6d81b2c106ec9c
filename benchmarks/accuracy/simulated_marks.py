"""Error and review rates of mark fields on simulated pages, for each kind of damage."""

import argparse
import time
from collections.abc import Iterator

import cv2
import numpy as np

from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result
from gradeline_stages.core.stage import run_stages
from gradeline_stages.forms.resources import FormResources
from gradeline_stages.forms.stages.acquisition import FormAcquisitionStage
from gradeline_stages.forms.stages.recognition import RecognitionStage
from gradeline_stages.forms.stages.registration import FormRegistrationStage
from gradeline_stages.forms.stages.segmentation import FormSegmentationStage
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.models.mark_model import MarkClass
from gradeline_stages.synthetic.marks.printing import CellDesign
from gradeline_stages.synthetic.marks.sheet import Damage, Sheet

PAGE_SHAPE = (1754, 1240)  # A4 at 150 dpi
STAGES = (FormAcquisitionStage, FormRegistrationStage, FormSegmentationStage, RecognitionStage)
TOLERATED_ERRORS = (0.01, 0.001)
MAX_QUESTIONS = 200
KINDS = ("none", *Damage, "three at once")
CAPTURES = (Damage.PHOTO, Damage.THRESHOLD, Damage.DITHER)


def create_sheet(rng: np.random.Generator) -> tuple[Sheet, Template]:
    """Return a page full of questions of a random design, and its template."""
    height, width = PAGE_SHAPE
    black_print = np.zeros(PAGE_SHAPE, np.uint8)
    for text, y, size in (
        (f"Answer sheet {rng.integers(1000)}, second term", 110, 1.6),
        ("Mark your answers clearly. Do not fold this sheet or write in its margins.", 170, 0.85),
        ("Hand the sheet in at the front desk before you leave the hall. Thank you.", 1660, 0.85),
    ):
        cv2.putText(black_print, text, (90, y), 0, size, 255, 2, cv2.LINE_AA)
    option_count = int(rng.integers(2, 6))
    design = CellDesign.generate(rng, rng.uniform(22, 32), option_count)
    block_width = design.pitch_px[0] * option_count + 3 * design.size_px.min()
    xs = np.arange(130, width - block_width + 30, block_width) + design.size_px[0] / 2
    ys = np.arange(240, height - 170, design.pitch_px[1])[: MAX_QUESTIONS // len(xs)]
    starts = np.stack(np.meshgrid(xs, ys, indexing="ij"), axis=-1).reshape(-1, 1, 2)
    centers = np.rint(starts + np.outer(range(option_count), (design.pitch_px[0], 0)))
    sheet = Sheet.generate(rng, design, centers, black_print)
    boxes = np.concatenate([sheet.cells[..., :2], sheet.cells[..., 2:] - sheet.cells[..., :2]], 2)
    fields = [
        FormField(name=f"q{index}", type="choose_many", boxes=question.tolist())
        for index, question in enumerate(boxes)
    ]
    return sheet, Template("sheet", [sheet.draw_blank()], fields, [])


def choose_damages(kind: str, rng: np.random.Generator) -> list[Damage]:
    """Return the damages of one copy for `kind`, which is one of `KINDS`."""
    if kind != KINDS[-1]:
        return [damage for damage in Damage if damage == kind]
    others = [damage for damage in Damage if damage not in (*CAPTURES, Damage.DROPOUT)]
    return [*map(Damage, [rng.choice(CAPTURES), *rng.choice(others, 2, replace=False)])]


def read_copies(rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each kind with the (fields, 3) outcomes of one copy of a new sheet.

    The columns are the confidence, which is 0 where a reason forces review; whether the value is
    wrong, as any is beside an unclear mark; and whether the whole page was rejected.
    """
    sheet, template = create_sheet(rng)
    resources = FormResources({template.name: template})
    stages = [stage(stage.Params(), resources) for stage in STAGES]
    for kind in KINDS:
        if kind == Damage.DROPOUT and sheet.design.darkness > 0.7:
            continue  # no scanner drops black
        damages = choose_damages(kind, rng)
        is_bilevel = Damage.THRESHOLD in damages or Damage.DITHER in damages
        copy = sheet.create_copy(rng, damages, rng.uniform(1 if is_bilevel else 0.67, 1.33))
        size = copy.scan.shape[::-1]
        warp = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), rng.normal(0, 0.7), 1)
        warp[:, 2] += rng.normal(0, 5, 2)
        interpolation = cv2.INTER_NEAREST if is_bilevel else cv2.INTER_LINEAR
        scan = cv2.warpAffine(copy.scan, warp, size, None, interpolation, cv2.BORDER_REPLICATE)
        piece = run_stages(stages, Piece(Result(source="", piece_id="", fields={}), image=scan))
        outcomes = np.zeros((len(template.fields), 3))
        outcomes[:, 2] = piece.result.status == "failed" or bool(piece.result.doubts)
        for outcome, reading, classes in zip(
            outcomes, (piece.result.fields or {}).values(), copy.mark_classes, strict=False
        ):
            expected = ",".join(map(str, np.flatnonzero(classes == MarkClass.MARKED) + 1))
            is_wrong = reading.value != expected or MarkClass.UNCLEAR in classes
            outcome[:2] = 0 if reading.reasons else reading.confidence, is_wrong
        yield kind, outcomes


def format_row(kind: str, outcomes: np.ndarray) -> str:
    """Return a table row: the fields, rejected pages, then review and error rates by threshold."""
    confidences, is_wrong, is_rejected = outcomes.T
    columns = [kind, f"{len(outcomes):,}", f"{is_rejected.mean():.0%}"]
    for tolerated_error in TOLERATED_ERRORS:
        is_accepted = confidences >= 1 - tolerated_error
        error_rate = is_wrong[is_accepted].sum() / max(is_accepted.sum(), 1)
        columns += [f"{1 - is_accepted.mean():.1%}", f"{error_rate:.2%}"]
    return f"| {' | '.join(columns)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fields", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1000, help="training uses 0")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    rng = np.random.default_rng(options.seed)
    outcomes = {kind: np.zeros((0, 3)) for kind in KINDS}
    while sum(map(len, outcomes.values())) < options.fields:
        for kind, copy_outcomes in read_copies(rng):
            outcomes[kind] = np.vstack([outcomes[kind], copy_outcomes])
    outcomes["all"] = np.vstack([*outcomes.values()])
    headings = [f"In review at {error} | Wrong of accepted" for error in TOLERATED_ERRORS]
    print(f"| Damage | Fields | Page rejected | {' | '.join(headings)} |")
    for kind, kind_outcomes in outcomes.items():
        if len(kind_outcomes):
            print(format_row(kind, kind_outcomes))
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
