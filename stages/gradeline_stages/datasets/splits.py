"""The validation split and other grouped splits: no board or duplicate image is on both sides."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Protocol

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.schema import normalize_name
from gradeline_stages.datasets.annotations import LogCallback, log_warning_list
from gradeline_stages.datasets.duplicates import compute_fingerprints, find_duplicate_pairs
from gradeline_stages.datasets.file_index import UPLOAD_PREFIX_PATTERN

BLOCK_SIZE = 50  # the maximum number of images in a block of consecutive boards
MIN_BOARD_COUNT = 5  # a name part with fewer distinct values identifies a day or a camera
_NOT_A_DATE_PATTERN = r"(?!20\d\d[01]\d[0-3]\d-)"
# Label Studio's upload prefix, and the suffix of each augmented copy from Roboflow.
_EXPORT_AFFIXES = re.compile(
    _NOT_A_DATE_PATTERN + UPLOAD_PREFIX_PATTERN + r"|(_[a-z]{3,4})?\.rf\.[0-9a-zA-Z]+$"
)
_PREFIX_BEFORE_VIEW = re.compile(r".*\d.*\d(?=[-_ .]+[^-_ .]+$|[a-z]$)", re.IGNORECASE)
_PREFIX_TO_FIRST_NUMBER = re.compile(r"\D*\d+")


class DatasetItem(Protocol):
    """A data set item: an image file with its split and its class names."""

    @property
    def path(self) -> Path: ...
    @property
    def split(self) -> str: ...
    @property
    def labels(self) -> list[str]: ...


def assign_groups(
    images: Sequence[DatasetItem],
    pattern: str | None = None,
    fingerprints: np.ndarray | None = None,
) -> np.ndarray:
    """Assign a group index to each image, shared by the images of one board.

    Parameters
    ----------
    pattern : str, optional
        Regular expression that extracts the board from a path. By default it is inferred from
        the file names.
    fingerprints : (N, H, W) ndarray, optional
        If given, boards that contain duplicates of one image are merged.

    Returns
    -------
    groups : (N,) ndarray of int
        Consecutive indices from 0.
    """
    names = _match_board_names(images, pattern) if pattern else _infer_board_names(images)
    indices: dict[str, int] = {}
    groups = np.array([indices.setdefault(name, len(indices)) for name in names], np.int64)
    if fingerprints is not None:
        pairs = np.array(find_duplicate_pairs(fingerprints, fingerprints), np.int64).reshape(-1, 2)
        edges = tuple(groups[pairs].T)
        adjacency = coo_array((np.ones(len(pairs)), edges), shape=(len(indices), len(indices)))
        groups = connected_components(adjacency, directed=False)[1][groups]
    return np.unique(groups, return_inverse=True)[1]


def _match_board_names(images: Sequence[DatasetItem], pattern: str) -> list[str]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UsageError(f"--board: '{pattern}' is not a regular expression: {error}") from error
    names = []
    for image in images:
        if not (match := expression.search(image.path.as_posix())):
            raise UsageError(f"--board: '{pattern}' is not found in {image.path}")
        names.append(str(match.groups() or match[0]))
    return names


def _infer_board_names(images: Sequence[DatasetItem]) -> list[str]:
    """Infer the board of each image from its path.

    `b17_top_2` and `b17_end_1` share a board, as do `b17/1` and `b17/2`. `crack_1` and
    `crack_2` do not.
    """
    classes = {normalize_name(label) for image in images for label in image.labels}
    directories = [image.path.parent.name for image in images]
    if len(set(directories)) >= MIN_BOARD_COUNT and all(
        _PREFIX_TO_FIRST_NUMBER.match(name) and normalize_name(name) not in classes
        for name in set(directories)
    ):
        return directories
    stems = [image.path.stem for image in images]
    boards = [_EXPORT_AFFIXES.sub("", stem) for stem in stems]
    for pattern in (_PREFIX_TO_FIRST_NUMBER, _PREFIX_BEFORE_VIEW):
        prefixes = [match[0] if (match := pattern.match(name)) else name for name in boards]
        if len(set(prefixes)) >= MIN_BOARD_COUNT:
            boards = prefixes
            break
    # A stem that is only a counter restarts in each directory, so it identifies no board.
    multi_view_boards = {board for board, stem in zip(boards, stems, strict=True) if board != stem}
    return [
        board if board in multi_view_boards else str(image.path)
        for image, board in zip(images, boards, strict=True)
    ]


def merge_groups_into_blocks(groups: np.ndarray, block_size: int) -> np.ndarray:
    """Merge consecutive `groups` (N,) into blocks of about `block_size` images.

    Frames with consecutive names often show one board. Returns the block index of each image.
    """
    group_sizes = np.bincount(groups)
    group_starts = np.cumsum(group_sizes) - group_sizes
    _, block_indices = np.unique(group_starts // max(block_size, 1), return_inverse=True)
    return block_indices[groups]


def split_train_validation[Item: DatasetItem](
    items: list[Item], groups: np.ndarray, validation_fraction: float, seed: int
) -> tuple[list[Item], list[Item]]:
    """Split `items` into training and validation sets without dividing a group.

    Blocks are chosen by systematic sampling. The validation set holds at most half of the
    labels of any class.

    Parameters
    ----------
    groups : (N,) ndarray of int
        Board index of each item. Consecutive boards are assigned in blocks, to limit leakage.
    validation_fraction : float
        Approximate fraction of `items` to use for validation.
    """
    blocks = merge_groups_into_blocks(
        groups, min(BLOCK_SIZE, int(len(groups) * validation_fraction / 8))
    )
    block_count = int(blocks.max()) + 1
    target_count = max(1, round(block_count * validation_fraction))
    rng = np.random.default_rng(seed)
    sampled_blocks = (np.arange(target_count) + rng.random()) * block_count / target_count
    total_counts = Counter(label for item in items for label in item.labels)
    validation_counts: Counter[str] = Counter()
    is_validation = np.zeros(len(groups), bool)

    def try_add_to_validation(is_selected: np.ndarray) -> None:
        indices = np.flatnonzero(is_selected & ~is_validation)
        counts = Counter(label for index in indices for label in items[index].labels)
        if all(
            2 * (validation_counts[label] + count) <= total_counts[label]
            for label, count in counts.items()
        ):
            validation_counts.update(counts)
            is_validation[indices] = True

    # The remaining blocks replace any sampled block that holds too much of a class.
    for block in dict.fromkeys([*sampled_blocks.astype(int).tolist(), *range(block_count)]):
        if len(set(blocks[is_validation])) == target_count:
            break
        try_add_to_validation(blocks == block)
    # If most images are clean, the blocks may miss the defects that the threshold is tuned on.
    for group in rng.permutation(np.unique(groups[[bool(item.labels) for item in items]])):
        if validation_counts.total() >= validation_fraction / 2 * total_counts.total():
            break
        try_add_to_validation(groups == group)
    return list(compress(items, ~is_validation)), list(compress(items, is_validation))


def get_training_split[Item: DatasetItem](
    items: list[Item], pattern: str | None, log: LogCallback
) -> tuple[list[Item], np.ndarray]:
    """Return the training split of `items`, and the fingerprint of each of its images.

    The val and test splits are excluded, and so are duplicates of their images. `pattern` is
    as in `assign_groups`, and serves to warn of boards that are in two splits.
    """
    evaluation = [item for item in items if item.split in ("val", "test")]
    train = [item for item in items if item.split not in ("val", "test")]
    if not train:
        log("warning: there is no training split, so its val and test images are learnt from")
        train = evaluation
        evaluation = []
    fingerprints = compute_fingerprints(item.path for item in train)
    if not evaluation:
        return train, fingerprints
    log(f"leaving the {len(evaluation)} images of the val and test splits for `gradeline evaluate`")
    pairs = find_duplicate_pairs(
        fingerprints, compute_fingerprints(item.path for item in evaluation)
    )
    duplicates = [f"{train[first].path} = {evaluation[second].path}" for first, second in pairs]
    log_warning_list("duplicates across splits, left out of training", duplicates, log)
    groups = assign_groups(train + evaluation, pattern)
    is_leaked = np.isin(groups[len(train) :], groups[: len(train)])
    leaked = [str(item.path) for item in compress(evaluation, is_leaked)]
    log_warning_list("val and test images named like a board of the training split", leaked, log)
    unique_indices = sorted(set(range(len(train))) - {index for index, _ in pairs})
    if not unique_indices:
        raise UsageError("every training image is a duplicate of a val or test image")
    return [train[index] for index in unique_indices], fingerprints[unique_indices]


def get_evaluation_split[Item: DatasetItem](
    items: list[Item], requested_split: str | None, log: LogCallback
) -> list[Item]:
    """Return the items of `requested_split`, which may be "all".

    The default is the test split, or else the val split, or else every item.
    """
    if requested_split == "all":
        return items
    for split in [requested_split] if requested_split else ["test", "val"]:
        if selected := [item for item in items if item.split == split]:
            if len(selected) < len(items):
                log(f"measuring on the {len(selected)} images of the {split} split")
            return selected
    if requested_split:
        raise UsageError(f"--split: the data set has no {requested_split} split")
    return items
