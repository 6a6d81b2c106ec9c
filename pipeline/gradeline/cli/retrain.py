"""`gradeline retrain`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gradeline.cli import options
from gradeline.cli.terminal import print_notice
from gradeline_stages.core.errors import UsageError

if TYPE_CHECKING:
    from gradeline.review.model_scores import ModelComparison

RETRAINING_NICENESS = 19  # a line may be running on this machine
CONCLUSIONS = {
    "better": "the new model agrees with the corrections more often, beyond chance",
    "worse": "warning: the new model agrees with the corrections less often, beyond chance",
    "undecided": "the holdout does not show that either model is better",
}


def retrain(
    store: Annotated[Path, Argument(help="A daemon's store, or a directory from --out.")],
    out: Annotated[Path, Option(metavar="DIR", help="The new model's directory; resumes.")],
    start: Annotated[
        str | None,
        Option(
            "--from", metavar="MODEL", help="The model to fine-tune.", show_default="the line's"
        ),
    ] = None,
    holdout: Annotated[
        float,
        Option(
            metavar="FRACTION", min=0, max=0.9, help="Of the corrected pieces, to score the models."
        ),
    ] = 0.25,
    network: Annotated[
        bool, Option("--network", help="Fine-tune the networks too. It needs PyTorch.")
    ] = False,
    minutes: Annotated[float | None, Option(min=0.01, help="A time limit.")] = None,
    steps: Annotated[int | None, Option(min=1, help="With --network: training steps.")] = None,
    grain: options.GrainOption = None,
    seed: Annotated[int, Option(min=0)] = 0,
    threads: Annotated[int | None, Option(min=1, show_default="one per core")] = None,
) -> None:
    """Train a better model from the console's corrections, to try as a [shadow] model."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    from gradeline.web.context_factory import create_context
    from gradeline.workflows.retraining import retrain_model
    from gradeline_stages.core.filenames import escape_filename
    from gradeline_stages.training.options import TrainingOptions
    from gradeline_stages.wood.model_loader import find_model_directory

    if steps and not network:
        raise UsageError("--steps needs --network")
    context = create_context([store], None, None)
    if context.store is None:
        raise UsageError(f"{store} is not a daemon's store or a directory from --out")
    os.nice(RETRAINING_NICENESS)
    training_options = TrainingOptions(
        name=escape_filename(out.resolve().name),
        about="Pieces that were corrected in the console. Their other boxes are model-labelled.",
        seed=seed,
        grain_across=grain == options.Grain.across,
        start=find_model_directory(start) if start else None,
        refit=not network,
        steps=steps,
        minutes=minutes,
        threads=threads or len(os.sched_getaffinity(0)),
    )
    with context.open_reader() as connection:
        *versions, comparison = retrain_model(
            connection,
            context.images,
            context.rule_lookup,
            out,
            training_options,
            holdout,
            print_notice,
        )
    _print_comparison(versions, comparison)
    print_notice(f"wrote {versions[1]} to {out}; try it on the line as the model of [shadow]")


def _print_comparison(versions: list[str], comparison: ModelComparison) -> None:
    print(f"On {comparison.piece_count} corrected pieces that neither model was trained on:")
    for version, score in zip(versions, (comparison.baseline, comparison.candidate), strict=True):
        print(
            f"{version}: same grade {score.agreed_count}, over-graded {score.over_graded_count}, "
            f"wrong and ok {score.wrong_ok_count}, sent to review {score.review_count}"
        )
    print_notice(CONCLUSIONS[comparison.conclusion])
