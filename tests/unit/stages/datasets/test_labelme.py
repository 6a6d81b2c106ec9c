"""LabelMe's JSON files."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.loader import read_dataset
from gradeline_stages.datasets.samples import _rasterize_defects
from support.boards import save_image
from support.dataset_exports import (
    BOXES,
    HEIGHT,
    WIDTH,
    create_labelme_shape,
    draw_mask,
    export_labelme_json,
    write_labelme,
    write_text,
)

SQUARE = [[10, 10], [30, 10], [30, 30], [10, 30]]


def encode_png(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return base64.b64encode(stream.getvalue()).decode()


def read_shapes(root, *shapes, **extra):
    save_image(root / "a.jpg", draw_mask([]))
    write_labelme(root / "a.json", shapes, **extra)
    (image,) = read_dataset(root)
    return image


@pytest.mark.parametrize(
    ("shape_type", "points", "expected_box", "expected_area"),
    [
        ("polygon", [[10, 10], [50, 10], [10, 40]], [10, 10, 50, 40], 600),
        (None, SQUARE, [10, 10, 30, 30], 400),
        ("oriented_rectangle", [[30, 5], [50, 25], [30, 45], [10, 25]], [10, 5, 50, 45], 800),
        ("rectangle", [[50, 40], [10, 10]], [10, 10, 50, 40], 942),  # the inscribed ellipse
        ("circle", [[40, 25], [49, 37]], [25, 10, 55, 40], 707),
        ("line", [[10, 20], [60, 20]], [10, 16, 61, 26], 510),
        ("linestrip", [[10, 20], [40, 20], [40, 45]], [10, 16, 46, 46], 550),
        ("point", [[40, 25]], [35, 20, 45, 30], 90),
        ("points", [[20, 25], [40, 25]], [15, 20, 45, 30], 170),
        ("mask", [[10, 20], [17, 23]], [10, 20, 18, 24], 32),
    ],
)
def test_each_shape_type_gives_its_box_and_area(
    tmp_path, shape_type, points, expected_box, expected_area
):
    mask = encode_png(np.ones((4, 8), np.uint8)) if shape_type == "mask" else None
    image = read_shapes(tmp_path, create_labelme_shape("knot", shape_type, points, mask=mask))
    assert image.boxes.tolist() == [pytest.approx(expected_box, abs=1)]
    area = np.count_nonzero(_rasterize_defects(image, (HEIGHT, WIDTH)))
    assert area == pytest.approx(expected_area, rel=0.15)


def test_shapes_of_one_label_and_group_are_one_defect(tmp_path):
    image = read_shapes(
        tmp_path,
        create_labelme_shape("knot", "polygon", SQUARE, group_id=0),
        create_labelme_shape("knot", "rectangle", [[20, 20], [60, 40]], group_id=0),
        create_labelme_shape("crack", "polygon", SQUARE, group_id=0),
    )
    assert (image.labels, image.boxes[0].tolist()) == (["knot", "crack"], [10, 10, 60, 40])
    assert _rasterize_defects(image, (HEIGHT, WIDTH))[35, 50]


def test_ignore_label_is_an_ignore_region(tmp_path):
    image = read_shapes(tmp_path, create_labelme_shape("__ignore__", "polygon", SQUARE))
    assert (image.labels, image.unknown.tolist()) == ([], [[10, 10, 30, 30]])


def test_embedded_image_is_used_if_the_file_is_missing(tmp_path):
    pixels = draw_mask(BOXES["a.1"])
    write_labelme(tmp_path / "train/a.json", [], imagePath="a.png", imageData=encode_png(pixels))
    (image,) = read_dataset(tmp_path)
    assert image.split == "train"
    assert (np.asarray(Image.open(image.path)) == pixels).all()


def test_image_with_a_class_flag_and_no_shape_is_not_clean(tmp_path):
    with pytest.raises(UsageError, match="has the flag 'cracked' and no shape"):
        read_shapes(tmp_path, flags={"cracked": True, "stained": False})


@pytest.mark.parametrize(
    ("shape_type", "points", "message"),
    [
        ("cuboid", SQUARE, "shape_type 'cuboid'"),
        ("polygon", SQUARE[:2], "has 2 points, and a polygon needs 3"),
        ("line", [[0, 0], [1e30, 0]], "not a number up to"),
        ("mask", SQUARE[:2], "not a PNG image"),
        ("circle", [[500, 500], [505, 500]], "outside its image"),
    ],
)
def test_invalid_shape_error_names_its_index(tmp_path, shape_type, points, message):
    with pytest.raises(UsageError, match=rf"a.json: shapes\[0\]: .*{message}"):
        read_shapes(tmp_path, create_labelme_shape("knot", shape_type, points))


def test_truncated_file_is_reported(tmp_path):
    export_labelme_json(tmp_path)
    write_text(tmp_path / "json/c.json", '{"version": "5.5.0", "shapes": [')
    with pytest.raises(UsageError, match=r"c.json: not LabelMe labels"):
        read_dataset(tmp_path)
