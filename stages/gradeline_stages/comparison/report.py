"""A comparison of classifiers as text, as CSV and as one HTML page that needs no other file."""

import csv
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gradeline_stages.classifiers.folds import Folds
from gradeline_stages.comparison.compare import Comparison
from gradeline_stages.comparison.metrics import ClassifierMetrics
from gradeline_stages.reporting.html import write_html_report

HEADINGS = ("CV %", "Test %", "95% interval", "Fit ms", "Predict µs", "Parameters")
SIGNIFICANT_P = 0.05
MAX_CONFUSION_CLASSES = 20  # with more classes, the most frequent errors are listed instead
MAX_LISTED_CONFUSIONS = 12


def format_percent(fraction: float | None) -> str:
    """Return `fraction` (0 to 1) as a percentage without the sign, or "-" for None."""
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def _format_parameters(row: ClassifierMetrics) -> str:
    return " ".join(
        f"{key}={'+'.join(value) if isinstance(value, list) else value}"
        for key, value in row.parameters.items()
    )


def format_row_cells(row: ClassifierMetrics) -> list[str]:
    """Return the name of `row`, then its cell for each of `HEADINGS`."""
    errors = (
        format_percent(row.cv_error),
        format_percent(row.test_error),
        " to ".join(map(format_percent, row.interval)),
    )
    return [
        row.name,
        *errors,
        f"{row.fit_ms:.1f}",
        f"{row.predict_us:.1f}",
        _format_parameters(row),
    ]


def format_headline(comparison: Comparison) -> str:
    """Return the class, feature and sample counts of `comparison` as one line."""
    return (
        f"{len(comparison.classes)} classes, {comparison.features} "
        f"{comparison.image_features + ' ' if comparison.image_features else ''}features; "
        f"{comparison.train_samples} training samples in {comparison.folds} folds, "
        f"{comparison.test_samples} test samples"
    )


def format_conclusion(comparison: Comparison) -> str:
    """Return a paragraph on the classifier that `comparison` selects, and its test error."""
    chosen = next(row for row in comparison.classifiers if row.name == comparison.chosen)
    others = [row for row in comparison.classifiers if row is not chosen]
    tied_count = sum(row.p_against_chosen >= SIGNIFICANT_P for row in others)
    low, high = map(format_percent, chosen.interval)
    text = (
        f"Cross-validation chooses {chosen.name}. "
        f"Its test error is {format_percent(chosen.test_error)}% "
        f"({low} to {high}); the majority-class baseline has "
        f"{format_percent(comparison.baseline_error)}%."
    )
    if others:
        text += f" Others that the test cannot tell from it: {tied_count} of {len(others)}."
    for cheapest in comparison.decisions[:1]:
        text += f" By cost it chooses {cheapest.name}, at {cheapest.test_cost:.3g} a test sample."
    return text


def build_cost_rows(comparison: Comparison) -> list[list[str]]:
    """Return the table of expected costs in `comparison`, header first."""
    rows = [["Classifier", "CV cost", "Test cost", "Rejected %", "Error among the rest %"]]
    for decision in comparison.decisions:
        percentages = format_percent(decision.test_rejected), format_percent(decision.test_error)
        rows.append(
            [decision.name, f"{decision.cv_cost:.3g}", f"{decision.test_cost:.3g}", *percentages]
        )
    return rows


def iter_csv_rows(comparison: Comparison) -> Iterator[list[object]]:
    """Yield a header, then a row for each classifier and feature set in `comparison`."""
    yield [
        *("name", "title", "cv_error", "test_error", "interval_low", "interval_high"),
        *("p_against_chosen", "fit_ms", "predict_us", "parameters"),
    ]
    for row in (*comparison.classifiers, *comparison.feature_sets):
        errors = row.cv_error, row.test_error, *row.interval, row.p_against_chosen
        yield [row.name, row.title, *errors, row.fit_ms, row.predict_us, _format_parameters(row)]


def write_comparison(
    output_directory: Path, comparison: Comparison, training: Folds, dataset_name: str
) -> Path:
    """Write comparison.json, comparison.csv and comparison.html; return the path of the last.

    `training` is the training set, which the page plots, and `dataset_name` is for its title.
    """
    from gradeline_stages.comparison.plots import render_training_plots

    (output_directory / "comparison.json").write_bytes(msgspec.json.encode(comparison) + b"\n")
    with (output_directory / "comparison.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(iter_csv_rows(comparison))
    report_path = output_directory / "comparison.html"
    write_html_report(
        report_path,
        "comparison.html",
        dataset_name=dataset_name,
        comparison=comparison,
        headline=format_headline(comparison),
        conclusion=format_conclusion(comparison),
        plots=render_training_plots(training, comparison.classes),
        headings=HEADINGS,
        significant_p=SIGNIFICANT_P,
        has_confusion_table=len(comparison.classes) <= MAX_CONFUSION_CLASSES,
        format_row_cells=format_row_cells,
        build_cost_rows=build_cost_rows,
        format_percent=format_percent,
        find_top_confusions=_find_top_confusions,
    )
    return report_path


def _find_top_confusions(row: ClassifierMetrics, classes: list[str]) -> list[tuple[int, str, str]]:
    """Return (count, true class, predicted class) for the most frequent errors of `row`."""
    errors = [
        (count, classes[true_index], classes[predicted_index])
        for true_index, counts in enumerate(row.confusion)
        for predicted_index, count in enumerate(counts)
        if count and true_index != predicted_index
    ]
    return sorted(errors, key=lambda error: -error[0])[:MAX_LISTED_CONFUSIONS]
