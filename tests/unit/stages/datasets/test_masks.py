"""Mask files as editors and resizing scripts save them."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.loader import read_dataset
from support.boards import save_image
from support.dataset_exports import (
    HEIGHT,
    WIDTH,
    draw_mask,
    read_boxes,
    write_text,
    write_voc_palette_mask,
)

BOX = [20, 12, 52, 36]


def draw_box(value=255):
    return (draw_mask([(0, *BOX)]) > 0).view("u1") * np.asarray(value, np.uint8)


def read_mask(root, mask, name="a.png", **save_options):
    save_image(root / "images/a.png", draw_mask([]))
    (root / "masks").mkdir(exist_ok=True)
    image = mask if isinstance(mask, Image.Image) else Image.fromarray(mask)
    image.save(root / "masks" / name, **save_options)
    return read_boxes(root)["a"]


def expect_box(name="defect"):
    return [(name, pytest.approx(BOX, abs=1))]


@pytest.mark.parametrize("interpolation", [cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_LANCZOS4])
@pytest.mark.parametrize(("scale", "offset"), [(2, 1), (3, 1), (0.5, 0), (0.25, 0)])
def test_resized_mask_has_one_class(tmp_path, interpolation, scale, offset):
    source = cv2.resize(draw_box(), None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    mask = cv2.resize(np.roll(source, offset, (0, 1)), (WIDTH, HEIGHT), interpolation=interpolation)
    assert read_mask(tmp_path, mask) == [("defect", pytest.approx(BOX, abs=2))]


def test_one_gray_edge_is_not_a_class(tmp_path):
    mask = draw_box()
    mask[12:36, 52] = 128
    assert read_mask(tmp_path, mask) == expect_box()


def test_thin_defect_dimmed_by_downscaling_is_kept(tmp_path):
    source = cv2.resize(draw_box(), None, fx=3, fy=3)
    source[30:120, 210] = 255
    mask = cv2.resize(source, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    assert read_mask(tmp_path, mask) == [*expect_box(), ("defect", [70, 10, 71, 40])]


def test_adjacent_gray_levels_are_separate_classes(tmp_path):
    mask = draw_box()
    mask[12:36, 52:70] = 128
    assert read_mask(tmp_path, mask) == [("class_128", [52, 12, 70, 36]), ("class_255", BOX)]


@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255)])
@pytest.mark.parametrize("alpha", [255, 100])
def test_mask_in_the_alpha_channel_is_read(tmp_path, color, alpha):
    mask = np.dstack([np.full((HEIGHT, WIDTH, 3), color, np.uint8), draw_box(alpha)])
    assert read_mask(tmp_path, mask) == [("defect", BOX)]


@pytest.mark.parametrize("quality", [40, 75, 95])
@pytest.mark.parametrize("color", [(128, 0, 0), (0, 0, 100), (60, 60, 60), (255, 255, 255)])
def test_jpeg_mask_is_thresholded_relative_to_its_color(tmp_path, color, quality):
    mask = np.dstack([draw_box(value) for value in color])
    assert read_mask(tmp_path, mask, "a.jpg", quality=quality) == expect_box()


def test_palette_with_black_at_a_nonzero_index_is_read_by_color(tmp_path):
    mask = Image.fromarray(1 - draw_box(1))
    mask.putpalette([255, 255, 255, 0, 0, 0])
    assert read_mask(tmp_path, mask) == [("defect", BOX)]


def draw_two_classes():
    mask = draw_box()
    mask[10:40, 60:76] = 100
    return mask


@pytest.mark.parametrize(
    ("mask", "name", "message"),
    [
        (draw_box(2), "a.jpg", "is a JPEG, so its class values"),
        (draw_two_classes(), "a.jpg", "is a JPEG and has several classes"),
        (cv2.blur(draw_two_classes(), (3, 3)), "a.png", "interpolated edges and has several"),
        (cv2.blur(draw_box(3), (3, 3)), "a.png", "interpolated edges, so its class values"),
        (~draw_box(), "a.png", "may be inverted"),
        (draw_box(1) + 1, "a.png", "may be inverted"),
        (1 - draw_box(1), "a.png", "may be inverted"),
    ],
)
def test_unrecoverable_mask_is_rejected_with_its_cause(tmp_path, mask, name, message):
    with pytest.raises(UsageError, match=message):
        read_mask(tmp_path, mask, name)


def test_void_region_is_ignored_and_not_a_defect(tmp_path):
    save_image(tmp_path / "JPEGImages/a.jpg", draw_mask([]))
    write_voc_palette_mask(tmp_path / "SegmentationClass/a.png", draw_box())
    write_text(tmp_path / "class_names.txt", "_background_\nknot")
    (image,) = read_dataset(tmp_path)
    assert (image.labels, image.unknown.tolist()) == ([], [BOX])


def write_mvtec_loco(root):
    for name in ("train/good/000", "train/good/001", "test/logical/000", "test/logical/001"):
        save_image(root / f"{name}.png", draw_mask([]))
    for name in ("000/000", "001/000", "001/001"):
        save_image(root / f"ground_truth/logical/{name}.png", draw_box(240))


def read_labels_by_path(root):
    return {image.path.relative_to(root).as_posix(): image.labels for image in read_dataset(root)}


def test_mvtec_loco_mask_belongs_to_the_image_that_its_directory_names(tmp_path):
    write_mvtec_loco(tmp_path)
    assert read_labels_by_path(tmp_path) == {
        "test/logical/000.png": ["logical"],
        "test/logical/001.png": ["logical", "logical"],
        "train/good/000.png": [],
        "train/good/001.png": [],
    }


def test_mvtec_mask_without_its_image_is_not_attached_to_a_good_one(tmp_path):
    write_mvtec_loco(tmp_path)
    (tmp_path / "test/logical/001.png").unlink()
    with pytest.raises(UsageError, match="there is no image for it in logical"):
        read_dataset(tmp_path)


def test_mvtec_anomaly_without_a_mask_is_not_clean(tmp_path):
    write_mvtec_loco(tmp_path)
    shutil.rmtree(tmp_path / "ground_truth/logical/001")
    assert "test/logical/001.png" not in read_labels_by_path(tmp_path)
