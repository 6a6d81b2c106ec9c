"""Tune classifiers in parallel and predict the test set, without access to its labels."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import threadpool_limits

from gradeline_stages.classifiers.folds import Folds
from gradeline_stages.classifiers.inference.classifier import (
    combine_probabilities,
    parse_committee_name,
)
from gradeline_stages.classifiers.registry import CLASSIFIER_SPECS
from gradeline_stages.classifiers.tuning import tune_classifier
from gradeline_stages.core.errors import UsageError

COMMITTEE_SIZE = 3
MIN_SHARED_VALUES = 20_000  # a smaller job is over before more processes would have started


@dataclass(frozen=True)
class Trial:
    name: str
    title: str
    settings: dict[str, Any]
    validation_probabilities: np.ndarray  # out-of-fold, for `Folds.validation_indices`
    test_probabilities: np.ndarray
    # CPU time: of the final fit, of answering every test vector, and of everything.
    fit_s: float
    predict_s: float
    tuning_s: float


def run_trials(
    names: Sequence[str], folds: Folds, test: np.ndarray, workers: int | None = None
) -> Iterator[Trial | UsageError]:
    """Yield the result of `run_trial` for each of `names`, in order of completion."""
    if workers is None:
        workers = cpu_count() if folds.features.size >= MIN_SHARED_VALUES else 1
    with parallel_config("loky", inner_max_num_threads=1), threadpool_limits(1):
        pool = Parallel(min(workers, len(names)), return_as="generator_unordered", batch_size=1)
        yield from pool(delayed(run_trial)(name, folds, test) for name in names)


def run_trial(name: str, folds: Folds, test: np.ndarray) -> Trial | UsageError:
    """Tune `name` on `folds` and predict (n, d) `test`; return the error if it cannot fit."""
    start_time, spec = time.process_time(), CLASSIFIER_SPECS[name]
    try:
        tuned = tune_classifier(name, folds)
    except UsageError as error:
        return error
    tuned_at = time.process_time()
    probabilities = tuned.classifier.predict_proba(test)
    end_time = time.process_time()
    settings = {key: value for key, value in tuned.settings.items() if value is not None}
    if len(folds.labels) > spec.max_rows:
        settings["sampled_rows"] = spec.max_rows
    times = tuned.fit_s, end_time - tuned_at, end_time - start_time
    return Trial(name, spec.title, settings, tuned.validation_probabilities, probabilities, *times)


def combine_trials(name: str, members: Sequence[Trial]) -> Trial:
    """Combine the predictions of `members` by the rule in `name`, and sum their times."""
    rule = parse_committee_name(name)[0]
    return Trial(
        name,
        f"Committee, by {rule}",
        {"members": [member.name for member in members]},
        combine_probabilities([member.validation_probabilities for member in members], rule),
        combine_probabilities([member.test_probabilities for member in members], rule),
        *np.sum([(m.fit_s, m.predict_s, m.tuning_s) for m in members], axis=0).tolist(),
    )


def select_diverse_members(ranked: Sequence[Trial]) -> list[Trial]:
    """Select the best of each family in `ranked` first, to decorrelate the errors."""
    families = [CLASSIFIER_SPECS[trial.name].family for trial in ranked]
    order = sorted(range(len(ranked)), key=lambda index: families[:index].count(families[index]))
    return [ranked[index] for index in order[:COMMITTEE_SIZE]]
