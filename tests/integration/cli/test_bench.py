"""The arithmetic of `gradeline bench`. No test asserts a speed."""

import json

import numpy as np
import pytest

from support.boards import MM_PER_PX, draw_board, save_image
from support.cli import SCALE_OPTION, run_cli

QUICK_OPTIONS = ("--seconds", 0, "--workers", 1)


def test_cores_and_bandwidth_follow_from_the_speed(tmp_path, inspector):
    image = draw_board().image
    save_image(tmp_path / "a.png", image)
    metrics = json.loads(
        run_cli("bench", tmp_path, *SCALE_OPTION, *QUICK_OPTIONS, "--speed", 120, "--json").stdout
    )
    pieces_per_s = 2000 / (len(image) * MM_PER_PX)
    assert metrics["needs_mbit_per_s"] == pytest.approx(
        pieces_per_s * image.nbytes * 8e-6, abs=0.01
    )
    assert metrics["needs_cores"] == pytest.approx(
        pieces_per_s * metrics["cpu_ms_a_piece"] / 1000 / 0.7, abs=0.01
    )
    assert metrics["holds_m_per_min"] == pytest.approx(0.7 * metrics["peak_m_per_min"], abs=0.02)


def test_simulated_wood_needs_no_scale(inspector):
    process = run_cli("bench", "--width-mm", 80, "--length-mm", 150, *QUICK_OPTIONS)
    assert "80 x 150 mm at 0.5 x 0.5 mm/px" in process.stderr and "m/min" in process.stdout


def test_images_without_a_scale_are_rejected(tmp_path):
    save_image(tmp_path / "a.png", draw_board().image)
    assert "--mm-per-px" in run_cli("bench", tmp_path, status=2).stderr


def test_images_without_wood_are_rejected(tmp_path, inspector):
    save_image(tmp_path / "belt.png", np.tile(draw_board().image[:20], (10, 1, 1)))
    assert "no wood" in run_cli("bench", tmp_path, *SCALE_OPTION, *QUICK_OPTIONS, status=2).stderr


def test_simulated_piece_above_the_pixel_limit_is_rejected():
    assert "the limit" in run_cli("bench", "--mm-per-px", 0.01, status=2).stderr
