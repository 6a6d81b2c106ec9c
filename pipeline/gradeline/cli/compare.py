"""`gradeline compare`."""

import csv
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gradeline.cli import options
from gradeline.cli.terminal import print_notice, print_table

if TYPE_CHECKING:
    from gradeline_stages.comparison.compare import Comparison

MAX_CONFUSION_CLASSES = 15
MAX_LISTED_FEATURES = 10


class ComparisonFormat(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


class Scaling(StrEnum):
    auto = "auto"
    standard = "standard"
    whiten = "whiten"
    none = "none"


def compare(
    data: Annotated[
        Path, Argument(help="A CSV or xlsx table, a directory for each class, or labelled regions.")
    ],
    test: Annotated[
        Path | None,
        Option(metavar="DATA", help="What to measure on.", show_default="a third of DATA"),
    ] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="A table's classes.")] = None,
    classifiers: Annotated[
        str, Option(metavar="A,B", help="Such as lda,knn,svm,vote.", show_default="all")
    ] = "",
    features: Annotated[
        str,
        Option(
            metavar="A,B",
            help="A table's columns; for images gabor-som, kl, neocognitron, lenet.",
            show_default="all",
        ),
    ] = "",
    ignore: Annotated[str, Option(metavar="A,B", help="Columns that are not features.")] = "",
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Rows that share its value stay together.")
    ] = None,
    board: Annotated[
        str | None,
        Option(metavar="REGEX", help="Images in whose paths it finds the same text stay together."),
    ] = None,
    costs: Annotated[
        Path | None,
        Option(metavar="TABLE", help="What errors cost: true classes down, answers across."),
    ] = None,
    reject_cost: Annotated[
        float | None,
        Option(metavar="COST", min=0, help="Of rejecting a sample; by default an error costs 1."),
    ] = None,
    folds: Annotated[int, Option(metavar="N", min=2, max=50, help="For cross-validation.")] = 5,
    scaling: Annotated[
        Scaling, Option(case_sensitive=False, help="Of the features; auto tries standard and none.")
    ] = Scaling.auto,
    seed: Annotated[int, Option(metavar="N", min=0, max=2**31, help="For the splits.")] = 0,
    workers: options.WorkersOption = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write comparison.html, .json and .csv here.")
    ] = None,
    output_format: Annotated[
        ComparisonFormat, Option("--format", case_sensitive=False, help="For standard output.")
    ] = ComparisonFormat.table,
) -> None:
    """Compare classifiers on a feature table or on labelled images."""
    import msgspec

    from gradeline.workflows.comparison import ComparisonOptions, compare_classifiers
    from gradeline_stages.comparison.report import iter_csv_rows, write_comparison

    comparison_options = ComparisonOptions(
        label_column=label,
        group_column=group,
        board_pattern=board,
        classifiers=_parse_names(classifiers),
        features=_parse_names(features),
        ignored_columns=_parse_names(ignore),
        costs_file=costs,
        reject_cost=reject_cost,
        fold_count=folds,
        scaling=scaling.value,
        seed=seed,
        workers=workers,
    )
    comparison, training = compare_classifiers(data, test, out, comparison_options, print_notice)
    if output_format == ComparisonFormat.json:
        print(msgspec.json.encode(comparison).decode())
    elif output_format == ComparisonFormat.csv:
        csv.writer(sys.stdout).writerows(iter_csv_rows(comparison))
    else:
        _print_comparison(comparison)
    if out is None:
        print_notice(
            "--out DIR writes a report with every confusion table, the curves and the plots"
        )
    else:
        print_notice(f"report: {write_comparison(out, comparison, training, data.name)}")


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([text]), []) if name.strip()]


def _print_comparison(comparison: Comparison) -> None:
    from gradeline_stages.comparison.report import (
        HEADINGS,
        build_cost_rows,
        format_conclusion,
        format_headline,
        format_percent,
        format_row_cells,
    )

    if comparison.feature_sets:
        rows = map(format_row_cells, comparison.feature_sets)
        print_table([["Features", *HEADINGS], *rows], "Image features, each with an SVM")
    rows = map(format_row_cells, comparison.classifiers)
    print_table([["Classifier", *HEADINGS], *rows], format_headline(comparison))
    if comparison.decisions:
        print_table(build_cost_rows(comparison), "Answers of least expected cost")
    chosen = next(row for row in comparison.classifiers if row.name == comparison.chosen)
    if len(classes := comparison.classes) <= MAX_CONFUSION_CLASSES:
        counts = ([name, *row] for name, row in zip(classes, chosen.confusion, strict=True))
        print_table([["true \\ given", *classes], *counts], f"Confusion of {chosen.name}")
    if comparison.ranking and not comparison.image_features:
        ranks = (
            [feature.name, feature.f_ratio, feature.information_bits]
            for feature in comparison.ranking[:MAX_LISTED_FEATURES]
        )
        print_table([["Feature", "F ratio", "Information, bits"], *ranks])
        subsets = (
            [
                subset.title,
                format_percent(subset.cv_error),
                format_percent(subset.test_error),
                ", ".join(subset.features)[:70],
            ]
            for subset in comparison.subsets
        )
        print_table([["LDA on", "CV %", "Test %", "Features"], *subsets])
    print("\n".join([*comparison.not_fitted, format_conclusion(comparison)]))
