"""`gradeline train`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gradeline.cli import options
from gradeline.cli.terminal import print_notice


def train(
    dataset: Annotated[
        Path,
        Argument(help="COCO, YOLO, VOC, masks, a directory per class, or a map; may be a zip."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The new model's directory; resumes.")],
    mm_per_px: options.ScaleOption = None,
    grain: options.GrainOption = None,
    start: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="Fine-tune this model: a directory, or softwood."),
    ] = None,
    minutes: Annotated[
        float | None, Option(min=0.01, help="A time limit; the learning rate decays to fit it.")
    ] = None,
    steps: Annotated[
        int | None,
        Option(min=1, help="Training steps of the segmenter.", show_default="from the image count"),
    ] = None,
    refit: Annotated[
        bool,
        Option("--refit", help="Freeze the segmenter; refit the SOMs and the MLP. No PyTorch."),
    ] = False,
    good_only: Annotated[
        bool, Option("--good-only", help="Learn clean images, with no labels, to find anomalies.")
    ] = False,
    false_alarm_rate: Annotated[
        str | None,
        Option(
            metavar="FRACTION",
            help="With --good-only: the fraction of clean images that may show an anomaly.",
            show_default="5%",
        ),
    ] = None,
    classifier: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="One of those in `gradeline compare`.",
            show_default="mlp; svm for class directories",
        ),
    ] = None,
    belt: Annotated[
        bool | None,
        Option(
            help="Whether pieces lie on a belt, or fill the frame.",
            show_default="as the images show",
        ),
    ] = None,
    board: Annotated[
        str | None,
        Option(
            metavar="REGEX",
            help="Finds the board in an image's path; a board's images are never split.",
            show_default="from the names",
        ),
    ] = None,
    distil: Annotated[
        bool, Option("--distil", help="Train teachers first, and distil them. Best on a GPU.")
    ] = False,
    backbone: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="With --distil: add a teacher on this pretrained timm model, which is "
            "downloaded from Hugging Face. Repeatable.",
        ),
    ] = None,
    synthetic_defects: Annotated[
        bool,
        Option(
            "--synthetic-defects",
            help="Also train on drawn open splits (crack), dark pith (marrow) and rims of belt.",
        ),
    ] = False,
    validation: Annotated[
        Path | None,
        Option(
            metavar="DATASET",
            exists=True,
            help="The validation set, for calibration and thresholds.",
            show_default="split off DATASET",
        ),
    ] = None,
    patch_steps: Annotated[
        int | None,
        Option(min=1, help="The patch network's training steps.", show_default="as --steps"),
    ] = None,
    batch_multiple: Annotated[
        int | None,
        Option(min=1, max=64, help="Multiplies the batch size.", show_default="1; 4 with CUDA"),
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    threads: Annotated[int | None, Option(min=1, show_default="one per core")] = None,
    about: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="Text for the model card: the data, its credit and limits.",
        ),
    ] = None,
) -> None:
    """Train a model on your own images."""
    # OpenMP's default busy-waiting is many times slower on a loaded machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    from gradeline.settings.config import load_config
    from gradeline.workflows.training import parse_fraction, train_model
    from gradeline_stages.core.filenames import escape_filename
    from gradeline_stages.training.options import TrainingOptions
    from gradeline_stages.wood.model_loader import find_model_directory

    training_options = TrainingOptions(
        name=escape_filename(out.resolve().name),
        about=about.read_text("utf-8-sig", "replace").strip() if about else "",
        seed=seed,
        board=board,
        mm_per_px=load_config("wood", mm_per_px=mm_per_px)[0].mm_per_px,
        grain_across=grain == options.Grain.across,
        belt=belt,
        classifier=classifier,
        start=find_model_directory(start or "softwood") if start or refit else None,
        refit=refit,
        steps=steps,
        patch_steps=patch_steps,
        batch_multiple=batch_multiple,
        distil=distil,
        backbones=tuple(backbone or ()),
        synthetic_defects=synthetic_defects,
        validation=validation,
        minutes=minutes,
        threads=threads or len(os.sched_getaffinity(0)),
        good_only=good_only,
        false_alarm_rate=parse_fraction(false_alarm_rate) if false_alarm_rate else None,
    )
    version = train_model(dataset, out, training_options, print_notice)
    print_notice(
        f"wrote {version} to {out}; see its report.html, and measure it with `gradeline evaluate`"
    )
