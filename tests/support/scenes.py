"""Simulated images of several boards."""

import numpy as np

from gradeline_stages.synthetic.wood.scenes import DARK_BELT, draw_belt
from support.boards import KNOT, MM_PER_PX, draw_board

MARGIN_PX = 36


def draw_face(*defects, size_mm=(110, 300), seed=0):
    """Return a board with no belt around it."""
    return draw_board(*defects, size_mm=size_mm, seed=seed, margin_mm=0).image


def draw_side_by_side(*faces, gap_mm=20.0, offset_mm=0.0, belt_bgr=DARK_BELT):
    """Return `faces` on a belt, each `gap_mm` to the right of the last and `offset_mm` lower."""
    gap, offset = round(gap_mm / MM_PER_PX), round(offset_mm / MM_PER_PX)
    width = sum(face.shape[1] + gap for face in faces) - gap + 2 * MARGIN_PX
    height = max(len(face) + offset * index for index, face in enumerate(faces)) + 2 * MARGIN_PX
    image = draw_belt((width, height), belt_bgr, np.random.default_rng(0))
    left = MARGIN_PX
    for index, face in enumerate(faces):
        top = MARGIN_PX + offset * index
        image[top : top + len(face), left : left + face.shape[1]] = face
        left += face.shape[1] + gap
    return image


def draw_pair(**options):
    """Return a clear board, of grade A, and to its right one with a dead knot, of grade C."""
    return draw_side_by_side(draw_face(), draw_face(KNOT, seed=1), **options)
