from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradeline_stages.datasets.annotations import Annotation, LabeledImage
from gradeline_stages.datasets.duplicates import compute_fingerprint, find_duplicate_pairs
from gradeline_stages.datasets.formats.image_folder import ClassImage
from gradeline_stages.datasets.splits import (
    assign_groups,
    get_training_split,
    split_train_validation,
)
from support.boards import draw_board, save_image


def create_images(names, label="knot"):
    return [ClassImage(Path(f"{name}.jpg"), label, "") for name in names]


@pytest.mark.parametrize(
    "pattern",
    [
        "board{b}_{v}",
        "B00{b}-face{v}",
        "plank {b} top ({v})",
        "cam1_20240501_{b}_{v}",
        "board{b}/{v}",
        "IMG_{b}_jpg.rf.0a1b2c{v}",
        "0a1b2c3{v}-log{b}_{v}",
        "7391468{v}-log{b}_{v}",
        "2024050{b}-top-{v}",
    ],
)
def test_board_is_inferred_from_file_names(pattern):
    images = create_images(pattern.format(b=b, v=v) for b in range(6) for v in range(3))
    assert assign_groups(images).tolist() == np.repeat(range(6), 3).tolist()


def test_counter_after_a_word_groups_images_only_with_a_pattern():
    images = create_images(
        f"{word}_{n}" for word in ("oak", "ash", "fir", "elm", "yew") for n in range(3)
    )
    assert len(set(assign_groups(images))) == 15
    assert assign_groups(images, "([a-z]+)_").tolist() == np.repeat(range(5), 3).tolist()


@given(st.lists(st.integers(1, 9), min_size=6, max_size=60), st.integers(0, 99))
def test_validation_split_divides_no_board_and_omits_a_rare_class(sizes, seed):
    images = create_images(f"b{b}_{v}" for b, size in enumerate(sizes) for v in range(size))
    images[seed % len(images)] = rare = images[seed % len(images)]._replace(label="rare")
    train, validation = split_train_validation(images, assign_groups(images), 0.2, seed)
    boards = [{image.path.stem.split("_")[0] for image in part} for part in (train, validation)]
    assert validation and rare in train and not boards[0] & boards[1]
    assert sorted(train + validation) == sorted(images)


@pytest.mark.parametrize("seed", range(5))
def test_validation_split_has_defects_if_most_images_are_clean(seed):
    knot = [Annotation("knot", (0, 0, 1, 1))]
    images = [LabeledImage.from_labels(Path(f"{n}.jpg"), knot * (n < 12)) for n in range(500)]
    validation = split_train_validation(images, assign_groups(images), 0.12, seed)[1]
    assert 1 <= sum(len(image.labels) for image in validation) <= 6


def test_fingerprints_match_only_duplicates():
    boards = [draw_board(seed=seed, size_mm=(100, 120)).image for seed in range(12)]
    duplicates = [
        cv2.imdecode(cv2.imencode(".jpg", boards[3], [cv2.IMWRITE_JPEG_QUALITY, 80])[1], 1),
        cv2.resize(boards[4], None, fx=2, fy=2),
        boards[5][:, ::-1].copy(),
        cv2.cvtColor(boards[6], cv2.COLOR_BGR2GRAY),
    ]
    first, second = (
        np.array([*map(compute_fingerprint, s)]) for s in (duplicates + boards[:3], boards[3:])
    )
    assert find_duplicate_pairs(first, second) == [(0, 0), (1, 1), (2, 2), (3, 3)]


def test_duplicate_across_splits_is_logged_and_excluded_from_training(tmp_path):
    seeds = {"train/a": 1, "train/b": 2, "val/c": 3, "val/renamed": 2}
    images = [
        ClassImage(
            save_image(tmp_path / f"{name}.png", draw_board(seed=seed).image),
            "x",
            name.split("/")[0],
        )
        for name, seed in seeds.items()
    ]
    messages = []
    assert get_training_split(images, None, messages.append)[0] == images[:1]
    assert f"{images[1].path} = {images[3].path}" in messages[-1]
