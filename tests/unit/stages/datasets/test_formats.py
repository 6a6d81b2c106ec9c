"""Reading the exports of each labelling tool."""

import json
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_masks

from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.datasets.formats.coco import _decode_run_lengths, _RunLengthMask
from gradeline_stages.datasets.formats.image_folder import read_class_directories
from gradeline_stages.datasets.loader import read_clean_images, read_dataset
from gradeline_stages.datasets.samples import _rasterize_defects
from support.boards import save_image
from support.dataset_exports import (
    BOXES,
    EXPECTED,
    HEIGHT,
    WIDTH,
    draw_mask,
    export_binary_masks_per_class,
    export_cvat_coco,
    export_cvat_masks,
    export_cvat_ultralytics,
    export_cvat_voc,
    export_cvat_yolo,
    export_label_studio_coco,
    export_label_studio_yolo,
    export_labelimg_voc,
    export_labelimg_yolo_on_windows,
    export_labelme_json,
    export_labelme_voc_boxes,
    export_labelme_voc_masks,
    export_mvtec_loco,
    export_palette_masks,
    export_roboflow_coco,
    export_roboflow_masks,
    export_roboflow_yolo,
    export_ultralytics,
    read_boxes,
    to_coco_box,
    write_coco,
    write_images,
    write_text,
    write_yolo,
)


@pytest.mark.parametrize(
    "export",
    [
        *(
            export_roboflow_coco,
            export_cvat_coco,
            export_label_studio_coco,
            export_roboflow_yolo,
            export_cvat_yolo,
            export_ultralytics,
        ),
        *(
            export_labelimg_yolo_on_windows,
            export_labelimg_voc,
            export_cvat_voc,
            export_cvat_masks,
            export_roboflow_masks,
        ),
        *(export_palette_masks, export_binary_masks_per_class, export_label_studio_yolo),
        *(export_labelme_json, export_labelme_voc_boxes, export_labelme_voc_masks),
        *(export_cvat_ultralytics, export_mvtec_loco),
    ],
)
def test_every_export_gives_the_same_labels(tmp_path, export):
    root = tmp_path / "data"
    assert read_boxes(export(root) or root) == EXPECTED


def test_mask_with_hole_is_rasterized_exactly(tmp_path):
    ring = cv2.circle(np.zeros((HEIGHT, WIDTH), np.uint8), (30, 25), 15, 255, 5)
    write_images(tmp_path / "images")
    save_image(tmp_path / "masks/c.png", ring)
    image = read_dataset(tmp_path)[-1]
    assert image.labels == ["defect"]
    assert (_rasterize_defects(image, ring.shape) == ring).all()


@given(st.integers(0, 10_000), st.floats(0.001, 0.999))
def test_rle_decoding_inverts_pycocotools_encoding(seed, density):
    mask = np.random.default_rng(seed).random((37, 61)) < density
    rle = coco_masks.encode(np.asfortranarray(mask))
    assert (
        _decode_run_lengths(_RunLengthMask(tuple(rle["size"]), rle["counts"].decode())) == mask
    ).all()


def test_splits_are_inferred_from_directory_names(tmp_path):
    for split in ("train", "valid"):
        write_images(tmp_path / f"yolo/images/{split}")
        write_yolo(tmp_path / f"yolo/labels/{split}")
    images = read_dataset(tmp_path / "yolo")
    assert [(i.split, len(i.labels)) for i in images if i.path.stem == "a.1"] == [
        ("train", 2),
        ("val", 2),
    ]


def test_splits_are_read_from_voc_image_sets(tmp_path):
    export_cvat_voc(tmp_path / "voc")
    write_text(tmp_path / "voc/ImageSets/Main/trainval.txt", "a.1\nB 2")
    write_text(tmp_path / "voc/ImageSets/Main/val.txt", "a.1")
    write_text(tmp_path / "voc/ImageSets/Main/test.txt", "c")
    assert [image.split for image in read_dataset(tmp_path / "voc")] == ["val", "train", "test"]


@pytest.mark.parametrize(
    ("directory", "file", "text"),
    [
        ("images", "autosplit_val.txt", "./images/b2/c.jpg\n./images/b2/a.1.jpg"),
        ("obj_train_data", "valid.txt", "data\\obj_train_data\\b2\\c.jpg\nb2/a.1.jpg"),
        ("images", "data.yaml", "train: images/b1\nval: ./images/b2/"),
    ],
)
def test_image_list_or_yaml_file_assigns_the_validation_split(tmp_path, directory, file, text):
    for board in ("b1", "b2"):
        write_images(tmp_path / directory / board)
        write_yolo(tmp_path / directory / board)
    write_text(tmp_path / "train.txt", "\n".join(f"{directory}/b1/{stem}.jpg" for stem in BOXES))
    write_text(tmp_path / file, text)
    images = [image for image in read_dataset(tmp_path) if image.path.stem != "B 2"]
    assert [image.split for image in images] == ["train", "train", "val", "val"]


def test_cvat_rotation_attribute_rotates_the_box(tmp_path):
    write_images(tmp_path / "coco")
    write_coco(
        tmp_path / "coco/coco.json",
        lambda *box: to_coco_box(*box) | {"attributes": {"rotation": 90}},
    )
    export_labelimg_voc(tmp_path / "voc")
    file = tmp_path / "voc/a.1.xml"
    attributes = (
        "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    )
    write_text(file, file.read_text().replace("</object>", f"{attributes}</object>"))
    expected = [("dead_knot", [13, 5, 23, 25]), ("трещина", [22, 23, 62, 27])]
    assert read_boxes(tmp_path / "coco")["a.1"] == read_boxes(tmp_path / "voc")["a.1"] == expected


@pytest.mark.parametrize(
    ("export", "file", "old", "new", "message"),
    [
        (export_ultralytics, "labels/train/B 2.txt", "1 0.875", "7 0.875", "line 1: has class 7"),
        (export_ultralytics, "labels/train/B 2.txt", "0.875", "70", "run from 0 to 1"),
        (export_ultralytics, "labels/train/B 2.txt", "0.875", "x", "not a row of numbers"),
        (export_ultralytics, "labels/train/B 2.txt", "0.875 ", "", "has 3 numbers"),
        (export_ultralytics, "labels/train/a.1.txt", "0.525", "nan", "line 3: has a box"),
        (export_ultralytics, "wood.yaml", "names:", "names: [", "not valid YAML"),
        (export_labelimg_voc, "B 2.xml", "</annotation>", "", "not valid XML"),
        (export_labelimg_voc, "a.1.xml", "<xmax>44", "<xmax>4", "object 2: has a box"),
        (export_labelimg_voc, "B 2.xml", "<xmin>60</xmin>", "", "xmin is missing"),
        (export_labelimg_voc, "B 2.xml", "<width>80", "<width>160", "resized"),
        (export_label_studio_coco, "result.json", "[60, 30,", "[600, 30,", "outside its image"),
        (
            export_label_studio_coco,
            "result.json",
            "[60, 30,",
            '["x", 30,',
            r"annotations\[2\] on .*B 2",
        ),
        (
            export_label_studio_coco,
            "result.json",
            '"annotations"',
            '"annotations',
            "not COCO labels",
        ),
        (
            export_cvat_coco,
            "annotations/instances_default.json",
            "[50, 80]",
            "[50, 8]",
            "run lengths",
        ),
    ],
)
def test_invalid_label_error_names_its_file(tmp_path, export, file, old, new, message):
    export(tmp_path)
    write_text(tmp_path / file, (tmp_path / file).read_text().replace(old, new))
    with pytest.raises(UsageError, match=f"(?s){Path(file).name}.*{message}"):
        read_dataset(tmp_path)


def test_one_error_lists_every_invalid_file(tmp_path):
    export_palette_masks(tmp_path)
    save_image(tmp_path / "masks/c.png", np.zeros((5, 5), np.uint8))
    save_image(tmp_path / "masks/a.1.png", draw_mask([(4, 0, 0, 9, 9)]))
    (tmp_path / "images/B 2.jpg").unlink()
    with pytest.raises(UsageError, match=r"a.1.png: has the value 5.*\n.*no image B 2.*\n.*size"):
        read_dataset(tmp_path)


def write_class_directories(root):
    for directory in ("export/train/good", "export/train/Rust 2/board7", "export/valid/good"):
        write_images(root / directory)


def test_class_directories_give_label_and_split(tmp_path):
    write_class_directories(tmp_path)
    classes = {(image.label, image.split) for image in read_class_directories(tmp_path)}
    assert classes == {("good", "train"), ("Rust 2", "train"), ("good", "val")}


def test_clean_images_are_those_in_the_good_directory(tmp_path):
    write_class_directories(tmp_path)
    assert {
        image.path.parent.name for image in read_clean_images(DatasetFileIndex(tmp_path), print)
    } == {"good"}


def test_clean_images_are_those_without_labels(tmp_path):
    export_ultralytics(tmp_path / "labelled")
    assert [
        image.path.stem
        for image in read_clean_images(DatasetFileIndex(tmp_path / "labelled"), print)
    ] == ["c"]


def write_rotated_photo_coco(file, bbox, orientation=6):
    """Write a photo stored as 100 x 40 pixels, and a COCO file that declares that size."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", (100, 40)).save(file.parent / "a.jpg", exif=exif)
    size = {"width": 100, "height": 40} if orientation > 4 else {"width": 40, "height": 100}
    content = {
        "images": [{"id": 0, "file_name": "a.jpg"} | size],
        "categories": [{"id": 0, "name": "knot"}],
        "annotations": [{"image_id": 0, "category_id": 0, "bbox": bbox}],
    }
    write_text(file, json.dumps(content))


@pytest.mark.parametrize("orientation", [6, 8])
@pytest.mark.parametrize(("name", "top"), [("result.json", 10), ("renamed.json", 60)])
def test_label_studio_boxes_refer_to_the_exif_rotated_photo(tmp_path, name, top, orientation):
    write_rotated_photo_coco(tmp_path / name, [5, top, 20, 20], orientation)
    assert read_boxes(tmp_path) == {"a": [("knot", [5, top, 25, top + 20])]}


@pytest.mark.parametrize(("name", "orientation"), [("other.json", 6), ("result.json", 1)])
def test_transposed_size_is_rejected_if_the_orientation_is_ambiguous(tmp_path, name, orientation):
    write_rotated_photo_coco(tmp_path / name, [5, 10, 20, 20], orientation)
    with pytest.raises(UsageError, match="EXIF orientation"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(("x", "expected"), [(7, [6, 1, 7, 30]), (0, [0, 1, 1, 30])])
def test_voc_box_with_equal_bounds_is_one_pixel_wide(tmp_path, x, expected):
    write_images(tmp_path)
    box = f"<bndbox><xmin>{x}</xmin><ymin>1</ymin><xmax>{x}</xmax><ymax>30</ymax></bndbox>"
    xml = f"<annotation><object><name>crack</name>{box}</object></annotation>"
    write_text(tmp_path / "c.xml", xml)
    assert read_boxes(tmp_path) == {"c": [("crack", expected)]}


def test_deeply_nested_directories_are_rejected(tmp_path):
    write_images(tmp_path.joinpath(*["d"] * 101))
    with pytest.raises(UsageError, match="nested deeper than the limit of 100"):
        read_dataset(tmp_path)


def test_deeply_nested_archive_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "deep.zip", "w") as archive:
        archive.writestr("d/" * 1100 + "a.txt", "")
    with pytest.raises(UsageError, match="nested deeper than the limit of 100"):
        read_dataset(tmp_path / "deep.zip")


def test_labels_in_a_second_format_are_reported_as_not_read(tmp_path):
    export_labelimg_voc(tmp_path)
    write_yolo(tmp_path)
    messages = []
    read_dataset(tmp_path, messages.append)
    assert messages[0].startswith("labels from") and "a.1.xml" in messages[0]
    assert messages[1].startswith("warning: the YOLO labels are not read")
