"""`gradeline evaluate`."""

import json
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from gradeline.cli import options
from gradeline.cli.terminal import format_count_rows, print_notice, print_table, with_progress
from gradeline.filenames import ERROR_REJECT_PLOT_FILE, REPORT_FILE
from gradeline_stages.core.errors import UsageError

METRIC_LABELS = {
    "accuracy": "accuracy",
    "accuracy_when_ok": "accuracy when ok",
    "mAP50": "mAP50, single-label",
    "mAP50_multi_label": "mAP50, multi-label",
    "any_class_AP50": "AP50, any class",
    "any_class_precision": "precision",
    "any_class_recall": "recall",
    "false_alarms_per_m2": "false alarms per m²",
    "image_AUROC": "AUROC, defective against clean images",
    "defective_images_flagged": "defective images with a finding",
    "clean_images_flagged": "clean images with a finding",
    "region_accuracy_without_segmenter": "true regions named without the segmenter",
    "review_rate": "sent to review",
    "novel_share": "unlike the training wood",
    "commonest_grade_share": "commonest true grade (the trivial baseline)",
    "commonest_class_share": "commonest class (the trivial baseline)",
}
TABLE_LABELS = {
    "recall_by_size_mm": "Mean diameter, mm",
    "size_error_mm": "Size error, mm",
    "grades": "Grades of pieces",
}
MAX_CONFUSION_ROWS = 14  # a larger confusion matrix is printed as a list of errors
FIELD_COUNT_COLUMNS = {"fields": "Fields", "ok": "Ok", "wrong_ok": "Wrong and ok"}
FIELD_RATIO_COLUMNS = {
    "legible_ok_share": "Legible, ok",
    "legible_right_share": "Legible, read right",
    "character_accuracy": "Characters right",
}
REJECT_RATES = (0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)  # rows of the error-reject table
BAR_WIDTH = 40
MAX_LISTED_ERRORS = 50


class MetricsFormat(StrEnum):
    table = "table"
    json = "json"


class SplitName(StrEnum):
    train = "train"
    val = "val"
    test = "test"
    all = "all"


def evaluate(
    dataset: Annotated[
        Path,
        typer.Argument(
            help="COCO, YOLO, VOC, masks or a directory for each class; or scans of forms."
        ),
    ],
    truth_file: Annotated[
        Path | None, typer.Argument(metavar="[TRUTH]", help="For forms: the same as --truth.")
    ] = None,
    config: options.ConfigOption = None,
    rules: options.RulesOption = None,
    model: options.ModelOption = None,
    mm_per_px: options.ScaleOption = None,
    grain: options.GrainOption = None,
    split: Annotated[
        SplitName | None,
        typer.Option(
            case_sensitive=False, help="Of a data set with several.", show_default="test, else val"
        ),
    ] = None,
    templates: options.TemplatesOption = None,
    truth: options.TruthOption = None,
    tolerated_error: options.ToleratedErrorOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For forms: also write the results here.")
    ] = None,
    workers: options.WorkersOption = None,
    output_format: Annotated[
        MetricsFormat, typer.Option("--format", case_sensitive=False)
    ] = MetricsFormat.table,
) -> None:
    """Measure a model and rules against a labelled data set, or read forms against their truth."""
    from gradeline.jobs.loader import load_job
    from gradeline.jobs.wood import WoodJob
    from gradeline.workflows.evaluation import evaluate_classifier, evaluate_detector
    from gradeline.workflows.form_evaluation import evaluate_forms
    from gradeline_stages.models.base import read_model_kind
    from gradeline_stages.models.whole_image import WHOLE_IMAGE
    from gradeline_stages.wood.model_loader import find_model_directory

    truth = truth or truth_file
    model_directory = find_model_directory(model) if model and not templates else None
    if model_directory and read_model_kind(model_directory) == WHOLE_IMAGE:
        _reject_form_options(truth, out)
        metrics = evaluate_classifier(model_directory, dataset, with_progress, print_notice, split)
        print_tables = partial(_print_image_metrics, grades=[])
    else:
        job = load_job(
            config or ("forms" if templates else None),
            rules=rules,
            model=model,
            grain=grain,
            mm_per_px=mm_per_px,
            workers=workers,
            templates=templates,
            tolerated_error=tolerated_error,
        )
        if isinstance(job, WoodJob):
            _reject_form_options(truth, out)
            metrics = evaluate_detector(job, dataset, with_progress, print_notice, split)
            print_tables = partial(_print_image_metrics, grades=job.grades)
        else:
            metrics = evaluate_forms(job, dataset, truth, out, with_progress)
            _print_form_warnings(metrics)
            print_tables = partial(_print_form_metrics)
    if output_format == MetricsFormat.json:
        print(json.dumps(metrics, indent=2))
    else:
        print_tables(metrics)
    for name, reason in metrics["failed"].items():
        print_notice(f"failed: {name}: {reason}")
    if out is not None:
        print_notice(f"curve: {out / ERROR_REJECT_PLOT_FILE}\nreport: {out / REPORT_FILE}")
    if metrics["failed"]:
        raise typer.Exit(1)


def _reject_form_options(truth: Path | None, out: Path | None) -> None:
    if truth or out:
        raise UsageError("a truth file and --out are for forms: give their --template")


def _print_image_metrics(metrics: dict[str, Any], grades: list[str]) -> None:
    """Print the `metrics` that are present, with `grades` in order in the confusion matrix."""
    rows = [
        [name, metrics[key]] for key, name in METRIC_LABELS.items() if metrics.get(key) is not None
    ]
    rules_text = f" under {metrics['rules']}" if "rules" in metrics else ""
    labels = f", {metrics['labels']} labels" if "labels" in metrics else ""
    print_table(
        [["Metric", ""], *rows],
        f"{metrics['model']}{rules_text}: {metrics['images']} images{labels}",
    )
    for key in ("AP50", "recall"):
        if key in metrics:
            print_table([["Class", key], *metrics[key].items()])
    for key, corner in TABLE_LABELS.items():
        if key in metrics:
            columns = next(iter(metrics[key].values()))
            header = [corner, *(name.replace("_", " ") for name in columns)]
            print_table([header, *([name, *row.values()] for name, row in metrics[key].items())])
    if len(confusion := metrics.get("confusion", {})) > MAX_CONFUSION_ROWS:
        cells = ([true, *cell] for true, row in confusion.items() for cell in row.items())
        print_table(
            [["true", "taken for", "times"], *(cell for cell in cells if cell[0] != cell[1])]
        )
    elif confusion:
        print_table(format_count_rows("true \\ found", confusion))
    if metrics.get("grade_confusion"):
        print_table(format_count_rows("true \\ given", metrics["grade_confusion"], grades))
    if metrics.get("not_assessed"):
        print(f"not assessed: {', '.join(metrics['not_assessed'])}")


def _print_form_warnings(metrics: dict[str, Any]) -> None:
    if any(_is_same_number(entry["true"], entry["read"]) for entry in metrics["wrong"]):
        print_notice(
            "some values differ only as 012 from 12 or 12.0: was the truth saved as numbers?"
        )
    for key in ("truth_without_scan", "scans_without_truth"):
        if metrics[key]:
            print_notice(
                f"{key.replace('_', ' ')}, {len(metrics[key])}: {', '.join(metrics[key]):.300}"
            )


def _is_same_number(true: str, read: str) -> bool:
    from gradeline_stages.forms.validation.parsers import parse_number

    true_value = parse_number(true, None)
    return true_value is not None and true_value == parse_number(read, None)


def _print_form_metrics(metrics: dict[str, Any]) -> None:
    def format_row(name: str, counts: dict[str, Any]) -> list[object]:
        ratios = (
            None if counts[key] is None else f"{counts[key]:.1%}" for key in FIELD_RATIO_COLUMNS
        )
        return [name, *(counts[key] for key in FIELD_COUNT_COLUMNS), *ratios]

    header = [*FIELD_COUNT_COLUMNS.values(), *FIELD_RATIO_COLUMNS.values()]
    title = (
        "{rules}: {documents} documents, {documents_ok} ok, "
        "{documents_with_wrong_ok} with a wrong field that is ok"
    )
    by_type = (format_row(*item) for item in metrics["by_type"].items())
    print_table([["Type", *header], *by_type, format_row("all", metrics)], title.format(**metrics))
    print_table([["Field", *header], *(format_row(*item) for item in metrics["by_field"].items())])
    if wrong := metrics["wrong"][:MAX_LISTED_ERRORS]:
        rows = [list(entry.values()) for entry in wrong]
        print_table([["File", "Field", "True", "Read"], *rows], "Wrong, and marked ok")
    print_table(
        _format_error_reject_rows(metrics["error_reject"]),
        "Error against rejects, lowest confidence first",
    )


def _format_error_reject_rows(curve: list[dict[str, float]]) -> list[list[str]]:
    nearest = (
        min(curve, key=lambda p: abs(p["rejected"] - reject_rate)) for reject_rate in REJECT_RATES
    )
    errors = {point["rejected"]: point["error"] for point in nearest}
    unit = max(errors.values()) / BAR_WIDTH or 1
    rows = [
        [f"{reject_rate:.0%}", f"{error:.2%}", "#" * round(error / unit)]
        for reject_rate, error in errors.items()
    ]
    return [["Rejected", "Error of the rest", ""], *rows]
