"""Simulated boards and their image files."""

import cv2

from gradeline_stages.synthetic.wood.scenes import draw_scene
from gradeline_stages.synthetic.wood.surface import SyntheticDefect

MM_PER_PX = 0.7
KNOT = SyntheticDefect("dead_knot", 50, 120, 19, 21)


def draw_board(*defects, size_mm=(140, 300), mm=MM_PER_PX, **options):
    return draw_scene(size_mm, list(defects), mm, **options)


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1])
    return path
