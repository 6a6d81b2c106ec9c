"""Load a feature table or labeled images, and compare classifiers on it."""

import math
from dataclasses import dataclass
from pathlib import Path

from gradeline.outputs.formats.writers import escape_control_characters
from gradeline_stages.classifiers.folds import Folds
from gradeline_stages.comparison.compare import (
    Comparison,
    TrialOptions,
    compare,
    resolve_classifier_names,
)
from gradeline_stages.comparison.costs import read_costs
from gradeline_stages.comparison.feature_sets import SUPERVISED, resolve_feature_set_names
from gradeline_stages.comparison.inputs.feature_table import read_feature_tables
from gradeline_stages.comparison.inputs.image_set import read_image_sets
from gradeline_stages.comparison.inputs.samples import split_train_test
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.datasets.tables import is_table


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions:
    """The options of `gradeline compare`. Empty `classifiers` or `features` select all."""

    label_column: str | None
    group_column: str | None
    board_pattern: str | None
    classifiers: list[str]
    features: list[str]  # columns of a table, or feature sets for images
    ignored_columns: list[str]
    costs_file: Path | None
    reject_cost: float | None
    fold_count: int
    scaling: str
    seed: int
    workers: int | None


def compare_classifiers(
    data: Path,
    test_data: Path | None,
    output_directory: Path | None,
    options: ComparisonOptions,
    log: LogCallback,
) -> tuple[Comparison, Folds]:
    """Cross-validate classifiers on `data`, and return the comparison and the training set.

    The test set is `test_data` or, if that is None, a split of `data`. `output_directory` is
    created first, so that a bad path fails early. `log` gets progress and warnings.
    """
    warnings: list[str] = []

    def log_warning(text: str) -> None:
        warnings.append("\n".join(map(escape_control_characters, text.split("\n"))))
        log(warnings[-1])

    classifiers = resolve_classifier_names(options.classifiers)
    _validate_options(data, test_data, options)
    if is_table(data):
        feature_sets = []
        train, test = read_feature_tables(
            data,
            test_data,
            options.label_column,
            features=options.features,
            ignored=options.ignored_columns,
            group=options.group_column,
            report=log_warning,
        )
    else:
        feature_sets = resolve_feature_set_names(options.features, log_warning)
        train, test = read_image_sets(data, test_data, options.board_pattern, log_warning)
    if feature_sets == [SUPERVISED]:
        log_warning("LeNet learns from every fold, so only the test errors can be trusted")
    splits = split_train_test(train, test, options.seed, log_warning)
    costs = read_costs(options.costs_file, options.reject_cost, splits.classes)
    if output_directory is not None:
        output_directory.mkdir(parents=True, exist_ok=True)
    trial_options = TrialOptions(
        classifiers,
        feature_sets,
        options.fold_count,
        options.scaling,
        options.seed,
        options.workers,
        costs,
    )
    comparison, training = compare(splits, trial_options, log)
    comparison.notes = warnings
    return comparison, training


def _validate_options(data: Path, test_data: Path | None, options: ComparisonOptions) -> None:
    if options.workers is not None and options.workers < 1:
        raise UsageError(f"--workers must be at least 1, got {options.workers}")
    if not math.isfinite(options.reject_cost or 0):
        raise UsageError(f"--reject-cost must be a number, got {options.reject_cost}")
    if test_data is not None and is_table(test_data) != is_table(data):
        raise UsageError("DATA and --test must both be tables, or both be images")
    has_column_option = options.label_column or options.ignored_columns or options.group_column
    if is_table(data):
        if options.board_pattern:
            raise UsageError("--board is for images: a table takes --group COLUMN")
    elif data.exists() and has_column_option:
        raise UsageError(f"--label, --ignore and --group are for a CSV or xlsx file, not {data}")
