"""Compare classifiers. All selection uses the training set; the test set only evaluates."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from gradeline_stages.classifiers.folds import Folds
from gradeline_stages.classifiers.inference.classifier import (
    CLASSIFIER_NAMES,
    COMMITTEE_RULES,
    parse_committee_name,
    resolve_classifier_name,
)
from gradeline_stages.comparison.costs import Costs, Decisions
from gradeline_stages.comparison.feature_sets import FEATURE_SETS, SUPERVISED
from gradeline_stages.comparison.inputs.samples import TrainTestSplit
from gradeline_stages.comparison.metrics import (
    ClassifierMetrics,
    compute_error_rate,
    evaluate_trial,
)
from gradeline_stages.comparison.selection import FeatureSubset, RankedFeature, rank_and_select
from gradeline_stages.comparison.trials import (
    Trial,
    combine_trials,
    run_trials,
    select_diverse_members,
)
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.annotations import LogCallback

FEATURE_SET_CLASSIFIER = "svm"


@dataclass(frozen=True)
class TrialOptions:
    classifiers: Sequence[str]  # classifier names
    feature_sets: Sequence[str] = ()  # for images
    folds: int = 5
    scaling: str = "auto"
    seed: int = 0
    workers: int | None = None
    costs: Costs | None = None

    def create_folds(self, parts: TrainTestSplit) -> Folds:
        train = parts.train
        return Folds(
            train.values,
            train.labels,
            len(parts.classes),
            groups=train.groups,
            count=self.folds,
            scaling=self.scaling,
            seed=self.seed,
        )


class Comparison(msgspec.Struct, kw_only=True):
    format_version: int = 1
    classes: list[str]
    train_samples: int
    test_samples: int
    features: int
    image_features: str | None  # the set that the classifiers were given
    folds: int
    baseline_error: float  # of always answering the commonest class
    chosen: str  # the single classifier of least cross-validated error
    classifiers: list[ClassifierMetrics]  # by their cross-validated error
    feature_sets: list[ClassifierMetrics]
    not_fitted: list[str]
    ranking: list[RankedFeature]
    subsets: list[FeatureSubset]
    decisions: list[Decisions] = []  # by their cross-validated cost, where costs are given
    notes: list[str] = []


def resolve_classifier_names(requested_names: Sequence[str]) -> list[str]:
    """Return the canonical `requested_names`, or all names, with any committee members."""
    names = [
        resolve_classifier_name(name)
        for name in requested_names or CLASSIFIER_NAMES + COMMITTEE_RULES
    ]
    names = list(
        dict.fromkeys(names + [member for n in names for member in parse_committee_name(n)[1]])
    )
    if set(names) & set(COMMITTEE_RULES) and len(set(names) & set(CLASSIFIER_NAMES)) < 2:
        raise UsageError(
            "a committee takes its members from the other classifiers: name two or more"
        )
    return names


def compare(
    parts: TrainTestSplit, plan: TrialOptions, log_progress: LogCallback
) -> tuple[Comparison, Folds]:
    """Run `plan` on `parts`; return the metrics, and the folds of the training features."""
    feature_set = None
    feature_trials: list[tuple[Trial, float | None]] = []
    if plan.feature_sets:
        feature_set, parts, feature_trials = _select_image_features(parts, plan, log_progress)
    folds, true_labels = plan.create_folds(parts), parts.test.labels
    names = [name for name in plan.classifiers if name in CLASSIFIER_NAMES]
    trials, error_messages = [], []
    for done, trial in enumerate(run_trials(names, folds, parts.test.values, plan.workers), 1):
        if isinstance(trial, Trial):
            trials.append(trial)
            log_progress(f"tuned {trial.name} ({done} of {len(names)})")
        else:
            error_messages.append(str(trial))
    if not trials:
        raise UsageError("\n".join(error_messages))

    def rank(trial: Trial) -> tuple[float, float]:
        """Return the cross-validated error, and the log loss to break ties."""
        labels = folds.labels[folds.validation_indices]
        true_probabilities = trial.validation_probabilities[np.arange(len(labels)), labels]
        return compute_error_rate(trial.validation_probabilities, labels), -np.log(
            true_probabilities + 1e-3
        ).mean()

    trials.sort(key=lambda trial: (*rank(trial), trial.name))
    chosen, singles = trials[0], {trial.name: trial for trial in trials}
    best = [trial.name for trial in select_diverse_members(trials)]
    for name in (name for name in plan.classifiers if name not in CLASSIFIER_NAMES):
        members = parse_committee_name(name)[1] or best
        if len(members) > 1 and singles.keys() >= set(members):
            trials.append(combine_trials(name, [singles[member] for member in members]))
        else:
            error_messages.append(f"{name} is left out, as not all its members could be fitted")
    ranking, subsets = rank_and_select(parts.train, parts.test, plan.seed)
    comparison = Comparison(
        classes=parts.classes,
        train_samples=len(folds.labels),
        test_samples=len(true_labels),
        features=folds.features.shape[1],
        image_features=feature_set,
        folds=len(folds.folds),
        baseline_error=round(float((true_labels != np.bincount(folds.labels).argmax()).mean()), 5),
        chosen=chosen.name,
        classifiers=[
            evaluate_trial(trial, rank(trial)[0], chosen, true_labels, parts.classes)
            for trial in sorted(trials, key=rank)
        ],
        feature_sets=[
            evaluate_trial(*pair, chosen, true_labels, parts.classes) for pair in feature_trials
        ],
        not_fitted=sorted(error_messages),
        ranking=ranking,
        subsets=subsets,
    )
    if plan.costs is not None:
        decisions = (
            plan.costs.decide(trial, folds.labels[folds.validation_indices], true_labels)
            for trial in trials
        )
        comparison.decisions = sorted(decisions, key=lambda decision: decision.cv_cost)
    return comparison, folds


def _select_image_features(
    parts: TrainTestSplit, plan: TrialOptions, log_progress: LogCallback
) -> tuple[str, TrainTestSplit, list[tuple[Trial, float | None]]]:
    """Return the best feature set, `parts` as its features, and each trial and CV error."""
    splits_by_name, feature_trials, errors = {}, [], {}
    for name in plan.feature_sets:
        log_progress(f"describing the images: {name}")
        title, build = FEATURE_SETS[name]
        started = time.process_time()
        transformer = build().fit(parts.train.values, parts.train.labels)
        values, fitted_at = transformer.transform(parts.train.values), time.process_time()
        test_values, ended = transformer.transform(parts.test.values), time.process_time()
        columns = tuple(f"{name} {index + 1}" for index in range(values.shape[1]))
        train = replace(parts.train, values=values, columns=columns)
        splits_by_name[name] = TrainTestSplit(
            train, replace(parts.test, values=test_values), parts.classes
        )
        folds = plan.create_folds(splits_by_name[name])
        [trial] = run_trials([FEATURE_SET_CLASSIFIER], folds, test_values, 1)
        if isinstance(trial, UsageError):
            raise trial
        if name != SUPERVISED:
            errors[name] = compute_error_rate(
                trial.validation_probabilities, folds.labels[folds.validation_indices]
            )
        trial = replace(
            trial,
            name=name,
            title=f"{title} features, with an SVM",
            fit_s=trial.fit_s + fitted_at - started,
            predict_s=trial.predict_s + ended - fitted_at,
        )
        feature_trials.append((trial, errors.get(name)))
    best = min(errors, key=errors.__getitem__, default=SUPERVISED)
    return best, splits_by_name[best], feature_trials
