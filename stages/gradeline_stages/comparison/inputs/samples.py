"""Labeled samples, from a table or from images, and their train/test split."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from gradeline_stages.classifiers.folds import split_cross_validation
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.filenames import get_natural_sort_key
from gradeline_stages.datasets.annotations import LogCallback

MAX_CLASSES = 200
HOLDOUT_FOLDS = 3  # one of so many is the test part, where none is given


@dataclass(frozen=True)
class Samples:
    values: np.ndarray  # (n, features), or (n, height, width, 3) images
    labels: np.ndarray  # class names; class indices in a `TrainTestSplit`
    groups: np.ndarray | None = None  # samples of one group are never on both sides of a split
    columns: tuple[str, ...] = ()  # the features' names, for a table

    def select_rows(self, indices: np.ndarray) -> Samples:
        groups = None if self.groups is None else self.groups[indices]
        return Samples(self.values[indices], self.labels[indices], groups, self.columns)


@dataclass(frozen=True)
class TrainTestSplit:
    train: Samples
    test: Samples
    classes: list[str]


def split_train_test(
    train: Samples, test: Samples | None, seed: int, report: LogCallback
) -> TrainTestSplit:
    """Encode the labels as class indices; if `test` is None, split a third off `train`."""
    name_by_key: dict[str, str] = {}
    all_labels = [*train.labels.tolist(), *([] if test is None else test.labels.tolist())]
    name_by_label = {
        label: name_by_key.setdefault(normalize_class_name(label), label)
        for label, _ in Counter(all_labels).most_common()
    }
    if others := [
        f"'{label}' as '{name}'" for label, name in name_by_label.items() if label != name
    ]:
        report(f"reading {_format_names(others)}")
    sizes = Counter(name_by_label[label] for label in train.labels.tolist())
    if len(sizes) > MAX_CLASSES:
        raise UsageError(f"{len(sizes):,} different labels: the limit is {MAX_CLASSES} classes")
    if singletons := [name for name, size in sizes.items() if size == 1]:
        report(
            "left out, as a class with one sample cannot be cross-validated: "
            f"{_format_names(singletons)}"
        )
        train = train.select_rows(
            np.array([sizes[name_by_label[label]] > 1 for label in train.labels.tolist()])
        )
    known = set(sizes) - set(singletons)
    if len(known) < 2:
        raise UsageError("a comparison takes at least two classes, each with several samples")
    test_classes = (
        set() if test is None else {name_by_label[label] for label in test.labels.tolist()}
    )
    if unknown := sorted(test_classes - known):
        if not test_classes & known or len(unknown) > MAX_CLASSES:
            raise UsageError(f"the test data has other classes: {_format_names(unknown)}")
        report(f"never learnt, so always wrong in the test: {_format_names(unknown)}")
    classes = sorted(known | test_classes, key=get_natural_sort_key)
    index_by_name = {name: index for index, name in enumerate(classes)}

    def encode_labels(part: Samples) -> Samples:
        labels = [index_by_name[name_by_label[label]] for label in part.labels.tolist()]
        return replace(part, labels=np.array(labels))

    train = encode_labels(train)
    if test is not None:
        return TrainTestSplit(train, encode_labels(test), classes)
    train_indices, validation_indices = split_cross_validation(
        train.labels, train.groups, HOLDOUT_FOLDS, seed
    )[0]
    report(
        f"no test data is given, so {len(validation_indices)} of the "
        f"{len(train.labels)} samples are held back"
    )
    if missing_classes := [
        classes[index] for index in np.setdiff1d(train.labels, train.labels[train_indices])
    ]:
        reason = (
            f"all the samples of {_format_names(missing_classes)} "
            "are in the groups that are held back"
        )
        if len(classes) - len(missing_classes) < 2:
            raise UsageError(f"{reason}, which leaves one class to learn: it takes more groups")
        report(f"{reason}: never learnt, so always wrong in the test")
    return TrainTestSplit(
        train.select_rows(train_indices), train.select_rows(validation_indices), classes
    )


def normalize_class_name(label: str) -> str:
    """`Dead knot` is `dead_knot` and `1.0` is `1`, but `a` is not `A`, nor `-1` `1`."""
    key = re.sub(r"(?<=[^\W\d])-(?=\w)|[\s_]+", " ", re.sub(r"^(-?\d+)[.,]0+$", r"\1", label))
    return key.casefold() if len(key) > 1 else key


def _format_names(names: list[str], max_count: int = 8) -> str:
    return ", ".join(names[:max_count]) + (
        f" and {len(names) - max_count} more" if len(names) > max_count else ""
    )
