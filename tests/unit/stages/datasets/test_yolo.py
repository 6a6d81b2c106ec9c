"""YOLO data sets, and the YAML file of Ultralytics."""

import shutil

import pytest

from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.datasets.loader import read_clean_images, read_dataset
from support.boards import save_image
from support.dataset_exports import (
    EXPECTED,
    NAMES,
    draw_mask,
    export_cvat_yolo,
    export_roboflow_yolo,
    read_boxes,
    write_text,
)

ROW = "0 .5 .5 .2 .2"


def write_labelled_image(root, directory, stem, text=ROW):
    save_image(root / "images" / directory / f"{stem}.jpg", draw_mask([]))
    if text is not None:
        write_text(root / "labels" / directory / f"{stem}.txt", text)


def write_months(root):
    """Write two labelled directories and an unlabelled one, none named after a split."""
    write_labelled_image(root, "may", "may")
    write_labelled_image(root, "june", "june")
    write_labelled_image(root, "inbox", "new", text=None)


def read_splits(dataset):
    return {image.path.stem: (image.split, *image.labels) for image in read_dataset(dataset)}


MONTHS_YAML = "train: images/may\nval: images/june\nnames: [knot]\n"
MONTHS_SPLITS = {"may": ("train", "knot"), "june": ("val", "knot")}


@pytest.mark.parametrize("dataset", ["wood.yaml", ".", "datasets/wood"])
@pytest.mark.parametrize("path", ["datasets/wood", "wood", "{}/datasets/wood", "datasets\\wood"])
def test_only_images_listed_in_the_yaml_file_are_read(tmp_path, dataset, path):
    write_months(tmp_path / "datasets/wood")
    write_labelled_image(tmp_path / "datasets/steel", "may", "steel")
    write_text(tmp_path / "wood.yaml", f"path: {path.format(tmp_path)}\n{MONTHS_YAML}")
    assert read_splits(tmp_path / dataset) == MONTHS_SPLITS


def test_path_may_lead_out_of_the_directory_of_the_yaml_file(tmp_path):
    write_months(tmp_path / "datasets/wood")
    write_text(tmp_path / "config/wood.yaml", f"path: ../datasets/wood\n{MONTHS_YAML}")
    assert read_splits(tmp_path / "config/wood.yaml") == MONTHS_SPLITS


def test_moved_data_set_is_read_with_a_warning(tmp_path):
    write_months(tmp_path)
    write_text(tmp_path / "data.yaml", f"path: /content/wood\n{MONTHS_YAML}")
    messages = []
    assert len(read_dataset(tmp_path, messages.append)) == 2
    assert any("`path: /content/wood` is not used" in message for message in messages)


def test_yaml_split_overrides_the_directory_name(tmp_path):
    for directory in ("train", "val", "test"):
        write_labelled_image(tmp_path, directory, directory)
    text = "train: [images/val, images/test]\nval: images/train\ntest:\nnames: [knot]"
    write_text(tmp_path / "data.yaml", text)
    splits = {stem: split for stem, (split, _) in read_splits(tmp_path).items()}
    assert splits == {"train": "val", "val": "train", "test": "train"}


@pytest.mark.parametrize(("val", "expected"), [("images/june", "val"), ("images", "train")])
def test_image_in_two_splits_is_for_validation_unless_all_are(tmp_path, val, expected):
    write_months(tmp_path)
    write_text(tmp_path / "data.yaml", f"train: images\nval: {val}\nnames: [knot]")
    splits = read_splits(tmp_path)
    assert (splits["may"][0], splits["june"][0]) == ("train", expected)


@pytest.mark.parametrize("prefix", ["./", "", "/home/other/wood/", "C:\\wood\\"])
def test_image_list_selects_the_images_of_a_split(tmp_path, prefix):
    write_months(tmp_path)
    write_labelled_image(tmp_path, "may", "unlisted")
    write_text(tmp_path / "a.txt", f"{prefix}images/may/may.jpg\n\n")
    write_text(tmp_path / "data.yaml", MONTHS_YAML.replace("images/may", "a.txt"))
    assert read_splits(tmp_path) == MONTHS_SPLITS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("images/june", "images/jnue", "`val: images/jnue` is not found"),
        ("images/", "photos/", "`train: photos/may` is not found"),
        ("names", "nc: 2\nnames", "`nc` is 2, but `names` has 1"),
        ("images/june", "list.txt", "list.txt: line 1: the image gone.jpg is not in"),
    ],
)
def test_invalid_yaml_entry_is_named(tmp_path, old, new, message):
    write_months(tmp_path)
    write_text(tmp_path / "list.txt", "gone.jpg")
    write_text(tmp_path / "data.yaml", MONTHS_YAML.replace(old, new))
    with pytest.raises(UsageError, match=message):
        read_dataset(tmp_path)


def test_roboflow_entry_for_an_empty_split_is_allowed(tmp_path):
    export_roboflow_yolo(tmp_path / "wood")
    text = f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: {NAMES}"
    write_text(tmp_path / "wood/data.yaml", text)
    assert read_boxes(tmp_path / "wood") == EXPECTED


def test_two_different_yaml_files_are_ambiguous(tmp_path):
    write_months(tmp_path)
    write_text(tmp_path / "a.yaml", MONTHS_YAML)
    write_text(tmp_path / "b.yaml", MONTHS_YAML.replace("knot", "crack"))
    with pytest.raises(UsageError, match=r"a.yaml and .*b.yaml define different data sets"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("directory", [".", "projects"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pets.yaml", "names: [cat]"),
        ("pets.yaml", "path: pets\ntrain: images/may\nnames: [cat]"),
        ("pets.yaml", "names: ["),
        ("classes.txt", "cat"),
    ],
)
def test_unrelated_file_above_the_data_set_is_ignored(tmp_path, directory, name, text):
    write_labelled_image(tmp_path / "projects/wood", "may", "may")
    write_labelled_image(tmp_path / directory / "pets", "may", "cat")
    write_text(tmp_path / directory / name, text)
    assert read_splits(tmp_path / "projects/wood") == {"may": ("", "class_0")}


def test_class_list_of_the_export_applies_to_one_split(tmp_path):
    export_cvat_yolo(tmp_path / "wood")
    assert read_boxes(tmp_path / "wood/obj_train_data") == EXPECTED


@pytest.mark.parametrize(("name", "text"), [("a.yaml", MONTHS_YAML), ("classes.txt", "knot")])
def test_source_of_the_class_names_is_logged(tmp_path, name, text):
    write_months(tmp_path)
    write_text(tmp_path / name, text)
    messages = []
    read_dataset(tmp_path, messages.append)
    assert f"class names from {tmp_path / name}" in messages


def test_conflicting_class_lists_are_rejected(tmp_path):
    write_months(tmp_path)
    write_text(tmp_path / "labels/june/classes.txt", "knot\ncrack")
    write_text(tmp_path / "labels/may/classes.txt", "crack\nknot")
    with pytest.raises(UsageError, match="class 0 is 'crack', but 'knot' in"):
        read_dataset(tmp_path)


def test_duplicate_row_counts_once(tmp_path):
    write_labelled_image(tmp_path, "", "a", f"{ROW}\n1 .5 .5 .2 .2\n0 0.50 0.50 0.20 0.20")
    assert read_dataset(tmp_path)[0].labels == ["class_0", "class_1"]


def test_pose_keypoints_are_not_read_as_a_polygon(tmp_path):
    write_labelled_image(tmp_path, "", "a", f"{ROW} .1 .1 .9 .9")
    write_text(tmp_path / "data.yaml", "train: images\nkpt_shape: [2, 2]\nnames: [knot]")
    assert read_boxes(tmp_path) == {"a": [("knot", [32, 20, 48, 30])]}


def test_orphaned_label_next_to_an_unlabelled_image_is_an_error(tmp_path):
    write_months(tmp_path)
    write_text(tmp_path / "data.yaml", MONTHS_YAML)
    (tmp_path / "images/may/may.jpg").rename(tmp_path / "images/may/renamed.jpg")
    with pytest.raises(UsageError, match="there is no image may"):
        read_dataset(tmp_path)


def test_good_only_training_reads_the_images_that_the_yaml_file_lists(tmp_path):
    write_months(tmp_path)
    shutil.rmtree(tmp_path / "labels")
    write_text(tmp_path / "data.yaml", MONTHS_YAML)
    images = read_clean_images(DatasetFileIndex(tmp_path), print)
    assert {image.path.stem: image.split for image in images} == {"may": "train", "june": "val"}
