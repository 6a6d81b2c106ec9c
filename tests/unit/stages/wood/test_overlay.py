"""Overlays of long boards, and of sheets with many defects."""

import numpy as np
import pytest

from gradeline_stages.core.piece import Canvas
from gradeline_stages.core.result import Defect, Result
from gradeline_stages.wood.rendering.overlay import DEFECT, draw_overlay

WOOD_BGR = (100, 160, 200)


def draw_plain_overlay(size_mm, corners=()):
    """Return the overlay of plain wood at 0.5 mm per pixel, with a 20 mm knot at each corner."""
    image = np.full((2 * size_mm[1], 2 * size_mm[0], 3), WOOD_BGR, np.uint8)
    canvas = Canvas(image, (0.5, 0.5), np.eye(2, 3), np.eye(2, 3) / 2, WOOD_BGR, False)
    defects = [Defect("dead_knot", 1, (2 * x, 2 * y, 40, 40), x, y, 20, 20) for x, y in corners]
    result = Result(source="a", piece_id="a", mm_per_px=(0.5, 0.5), defects=defects)
    return draw_overlay(image, canvas, result)


@pytest.mark.parametrize("size_mm", [(160, 6000), (6000, 160)])
def test_long_board_is_folded_at_a_legible_scale(size_mm):
    overlay = draw_plain_overlay(size_mm)
    mm2_per_px = 160 * 6000 / (overlay == WOOD_BGR).all(2).sum()
    assert mm2_per_px == pytest.approx((160 / 280) ** 2, rel=0.02)
    assert max(overlay.shape) < 2100


def test_labels_of_100_defects_leave_the_wood_visible():
    corners = [(50 + 120 * column, 50 + 120 * row) for column in range(10) for row in range(10)]
    overlay = draw_plain_overlay((1250, 1250), corners)
    sheet, legend = np.hsplit(overlay, [len(overlay)])
    assert (sheet != WOOD_BGR).any(2).mean() < 0.015
    is_entry = (legend[:, 3] == DEFECT).all(1)
    assert np.count_nonzero(np.diff(is_entry.astype(int)) < 0) == 100


def test_outline_follows_the_side_of_a_crooked_board():
    image = np.full((600, 300, 3), WOOD_BGR, np.uint8)
    bend_px = np.array([(0.0, 0, 0), (300, 40, 0), (600, 0, 0)])
    canvas = Canvas(image, (1, 1), np.eye(2, 3), np.eye(2, 3), WOOD_BGR, False, bend_px)
    corners = [(50, 0), (200, 0), (200, 600), (50, 600)]
    result = Result(source="a", piece_id="a", mm_per_px=(1, 1), outline_mm=corners)
    overlay = draw_overlay(image, canvas, result)
    columns = np.flatnonzero((overlay[len(overlay) // 2] != WOOD_BGR).any(1))
    assert columns[[0, -1]] * 300 / overlay.shape[1] == pytest.approx((90, 240), abs=3)
