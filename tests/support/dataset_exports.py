"""Writers of one small data set, in the layout that each labelling tool exports."""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as coco_masks

from gradeline_stages.datasets.loader import read_dataset
from support.boards import save_image

WIDTH = 80
HEIGHT = 50
NAMES = ["Dead knot", "Трещина"]
BOXES = {"a.1": [(0, 8, 10, 28, 20), (1, 40, 5, 44, 45)], "B 2": [(1, 60, 30, 80, 50)], "c": []}
EXPECTED = {
    "a.1": [("dead_knot", [8, 10, 28, 20]), ("трещина", [40, 5, 44, 45])],
    "B 2": [("трещина", [60, 30, 80, 50])],
    "c": [],
}


def write_text(path, text, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, **{"encoding": "utf-8"} | options)


def write_images(directory, suffix=".jpg"):
    for stem in BOXES:
        save_image(directory / f"{stem}{suffix}", np.full((HEIGHT, WIDTH, 3), 150, np.uint8))


def draw_mask(boxes):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for class_index, left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = class_index + 1
    return mask


def to_coco_box(_, left, top, right, bottom):
    return {"bbox": [left, top, right - left, bottom - top], "segmentation": []}


def to_coco_polygon(_, left, top, right, bottom):
    return {"segmentation": [[left, top, right, top, right, bottom, left, bottom]]}


def to_coco_rle(*box):
    rle = coco_masks.encode(np.asfortranarray(draw_mask([box]) > 0))
    return {"segmentation": rle | {"counts": rle["counts"].decode()}, "iscrowd": 1}


def write_coco(file, to_geometry=to_coco_box, name="{}.jpg"):
    sizes = {"width": WIDTH, "height": HEIGHT}
    content = {
        "categories": [{"id": n, "name": name} for n, name in enumerate(["unused", *NAMES])],
        "images": [{"id": n, "file_name": name.format(s)} | sizes for n, s in enumerate(BOXES)],
        "annotations": [
            {"image_id": n, "category_id": box[0] + 1.0} | to_geometry(*box)
            for n, boxes in enumerate(BOXES.values())
            for box in boxes
        ],
    }
    write_text(file, json.dumps(content))


def to_yolo_box(class_index, left, top, right, bottom):
    coordinates = np.divide([left + right, top + bottom, 2 * (right - left), 2 * (bottom - top)], 2)
    return " ".join(map(str, [class_index, *coordinates / ((WIDTH, HEIGHT) * 2)]))


def to_yolo_polygon(class_index, *box):
    corners = np.divide(to_coco_polygon(class_index, *box)["segmentation"][0], (WIDTH, HEIGHT) * 4)
    return " ".join(map(str, [class_index, *corners]))


def write_yolo(directory, row=to_yolo_box, **options):
    for stem, boxes in BOXES.items():
        if boxes:
            write_text(
                directory / f"{stem}.txt", "\n\n".join(row(*box) for box in boxes), **options
            )


def write_voc(directory):
    for stem, boxes in BOXES.items():
        objects = "".join(
            f"<object><name>{NAMES[n]}</name><bndbox><xmin>{left}</xmin><ymin>{top}.0</ymin>"
            f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for n, left, top, right, bottom in boxes
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        header = f"<filename>before renaming.jpg</filename>{size}"
        write_text(directory / f"{stem}.xml", f"<annotation>{header}{objects}</annotation>")


def export_roboflow_coco(root):
    write_images(root / "train")
    write_coco(root / "train/_annotations.coco.json", to_coco_polygon)


def export_cvat_coco(root):
    write_images(root / "images/default")
    write_coco(root / "annotations/instances_default.json", to_coco_rle)
    write_coco(root / "annotations/person_keypoints_default.json")


def export_label_studio_coco(root):
    write_images(root / "images")
    write_coco(root / "result.json", name="..\\..\\label-studio\\media\\upload\\4\\{}.jpg")


def export_label_studio_yolo(root):
    write_images(root / "images")
    write_yolo(root / "labels")
    for file, prefix in zip(list(root.glob("labels/*")), ("0a1b2c3d-", "12345678__"), strict=True):
        file.rename(file.with_name(prefix + file.name.replace(" ", "%20")))
    write_text(root / "classes.txt", "\n".join(NAMES))


def export_roboflow_yolo(root):
    write_images(root / "train/images")
    write_yolo(root / "train/labels", to_yolo_polygon)
    write_text(root / "data.yaml", f"train: ../train/images\nnc: 2\nnames: {NAMES}")
    write_text(root / "README.roboflow.txt", "Exported on 1 2 3")
    return root / "train"


def export_cvat_yolo(root):
    write_images(root / "obj_train_data", ".PNG")
    write_yolo(root / "obj_train_data")
    write_text(root / "obj.names", "\n".join(NAMES))
    write_text(root / "train.txt", "\n".join(f"data/obj_train_data/{stem}.PNG" for stem in BOXES))
    return Path(shutil.make_archive(root.parent / "export", "zip", root))


def export_ultralytics(root):
    write_images(root / "images/train")
    write_yolo(root / "labels/train")
    save_image(root / "runs/detect/train/results.png", draw_mask([]))
    write_text(root / "wood.yaml", f"names:\n  1: {NAMES[1]}\n  0: {NAMES[0]}\n")
    return root / "wood.yaml"


def export_labelimg_yolo_on_windows(root):
    write_images(root)
    options = {"encoding": "utf-8-sig", "newline": "\r\n"}
    write_yolo(root, lambda *box: to_yolo_box(*box).replace(".", ","), **options)
    write_text(root / "classes.txt", "\n".join(NAMES) + "\n\n", **options)


def export_labelimg_voc(root):
    write_images(root)
    write_voc(root)


def export_cvat_voc(root):
    write_images(root / "JPEGImages")
    write_voc(root / "Annotations")
    for stem, boxes in BOXES.items():
        save_image(root / f"SegmentationObject/{stem}.png", draw_mask(boxes))


def export_cvat_masks(root):
    write_images(root / "JPEGImages")
    colors = np.array([(0, 0, 0), (30, 20, 10), (0, 0, 200)], np.uint8)
    for stem, boxes in BOXES.items():
        save_image(root / f"SegmentationClass/{stem}.png", colors[draw_mask(boxes)])
        save_image(root / f"SegmentationObject/{stem}.png", draw_mask(boxes))
    lines = ["# label:color_rgb", "background:0,0,0::", "{}:10,20,30::", "{}:200,0,0::"]
    write_text(root / "labelmap.txt", "\n".join(lines).format(*NAMES))


def export_roboflow_masks(root):
    write_images(root / "train")
    for stem, boxes in BOXES.items():
        save_image(root / f"train/{stem}_mask.png", draw_mask(boxes))
    text = "Pixel Value; Class\n0; background\n\n1; {}\n2; {}".format(*NAMES)
    write_text(root / "train/_classes.csv", text)


def export_palette_masks(root):
    write_images(root / "images")
    (root / "masks").mkdir()
    for stem, boxes in BOXES.items():
        mask = Image.fromarray(draw_mask(boxes))
        mask.putpalette([0, 0, 0, 200, 0, 0, 0, 90, 0])
        mask.save(root / f"masks/{stem}.png")
    write_text(root / "classes.txt", "\n".join(NAMES))


def export_binary_masks_per_class(root):
    write_images(root / "images")
    for stem, boxes in BOXES.items():
        for box in boxes:
            save_image(
                root / f"masks/{NAMES[box[0]]}/{stem}.png", 255 * (draw_mask([box]) > 0).view("u1")
            )


def read_boxes(dataset):
    return {
        image.path.stem: sorted(zip(image.labels, image.boxes.round(2).tolist(), strict=True))
        for image in read_dataset(dataset)
    }


def create_labelme_shape(label, shape_type, points, **extra):
    return {"label": label, "points": points, "shape_type": shape_type, "group_id": None} | extra


def write_labelme(file, shapes, **extra):
    content = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": f"{file.stem}.jpg"}
    content |= {"imageData": None, "imageHeight": HEIGHT, "imageWidth": WIDTH}
    write_text(file, json.dumps(content | extra))


def export_labelme_json(root):
    write_images(root / "photos")
    save_image(root / "photos/unlabelled.jpg", draw_mask([]))
    for stem, boxes in BOXES.items():
        shapes = [
            create_labelme_shape(NAMES[class_index], "rectangle", [[right, top], [left, bottom]])
            for class_index, left, top, right, bottom in boxes
        ]
        write_labelme(root / f"json/{stem}.json", shapes, imagePath=f"..\\photos\\{stem}.jpg")


def export_labelme_voc_boxes(root):
    write_images(root / "JPEGImages")
    write_images(root / "AnnotationsVisualization")
    write_voc(root / "Annotations")


def write_voc_palette_mask(path, values):
    mask = Image.fromarray(values)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *[0] * 3 * 252, 224, 224, 192])
    path.parent.mkdir(parents=True, exist_ok=True)
    mask.save(path)


def export_labelme_voc_masks(root):
    for name in ("JPEGImages", "SegmentationClassVisualization", "SegmentationObjectVisualization"):
        write_images(root / name)
    for stem, boxes in BOXES.items():
        for name in ("SegmentationClass", "SegmentationObject"):
            write_voc_palette_mask(root / name / f"{stem}.png", draw_mask(boxes))
    write_text(root / "class_names.txt", "\n".join(["_background_", *NAMES]))


def export_cvat_ultralytics(root):
    write_images(root / "images/Train")
    write_yolo(root / "labels/Train")
    write_text(root / "Train.txt", "\n".join(f"data/images/Train/{stem}.jpg" for stem in BOXES))
    write_text(root / "data.yaml", f"path: .\nTrain: Train.txt\nnames: {NAMES}")


def export_mvtec_loco(root):
    write_images(root / "test/structural_anomalies")
    for stem, boxes in BOXES.items():
        for index, box in enumerate(boxes):
            mask = (draw_mask([box]) > 0).view("u1") * (255 - box[0])
            save_image(root / f"ground_truth/structural_anomalies/{stem}/{index:03}.png", mask)
    defects = [{"defect_name": name, "pixel_value": 255 - i} for i, name in enumerate(NAMES)]
    write_text(root / "defects_config.json", json.dumps(defects))
