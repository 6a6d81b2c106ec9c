"""A finely resolved JPEG file, which is decoded at a reduced size, is graded like its pixels."""

import cv2
import numpy as np
import pytest

from gradeline import Inspector
from gradeline.jobs.loader import load_job
from gradeline.runtime.executor import InlineExecutor
from gradeline_stages.core.piece import Piece
from gradeline_stages.imaging.io.decode import read_image
from gradeline_stages.wood import input_image
from support.boards import KNOT, MM_PER_PX, draw_board, save_image
from support.image_files import zero_bytes
from support.scenes import draw_pair

pytestmark = pytest.mark.slow

ENLARGEMENT = (6, 5)
FINE_MM_PER_PX = (MM_PER_PX / ENLARGEMENT[0], MM_PER_PX / ENLARGEMENT[1])
SIZE_STAGE = """
import gradeline

class Size(gradeline.Stage):
    needs = ("image",)

    def __call__(self, piece):
        piece.result.doubts.append(str(piece.image.shape))
"""


@pytest.fixture(scope="module")
def fine_inspector():
    return Inspector(mm_per_px=FINE_MM_PER_PX)


def save_enlarged(path, image):
    return save_image(path, cv2.resize(image, None, fx=ENLARGEMENT[0], fy=ENLARGEMENT[1]))


@pytest.mark.parametrize("grain", ["down", "across"])
def test_a_board_is_measured_without_decoding_every_pixel(tmp_path, monkeypatch, grain):
    image = draw_board(KNOT).image
    path = save_enlarged(tmp_path / "board.jpg", image if grain == "down" else cv2.transpose(image))
    inspector = Inspector(mm_per_px=FINE_MM_PER_PX, grain=grain)
    expected = inspector(read_image(path))
    monkeypatch.delattr(input_image, "decode_jpeg")
    result = inspector(path)
    assert (result.status, result.grade) == (expected.status, expected.grade)
    assert result.width_mm == pytest.approx(expected.width_mm, abs=0.5)
    assert result.length_mm == pytest.approx(expected.length_mm, abs=0.5)
    assert result.defects[0].bbox_px == pytest.approx(expected.defects[0].bbox_px, abs=8)


def test_several_boards_are_located_in_full_size_pixels(tmp_path, fine_inspector):
    path = save_enlarged(tmp_path / "pair.jpg", draw_pair())
    boxes, expected = (
        [result.bbox_px for result in fine_inspector.grade_all(image)]
        for image in (path, read_image(path))
    )
    assert len(boxes) == 2
    np.testing.assert_array_equal(boxes, expected)


@pytest.mark.parametrize("length", [300, 4096, 10**9])
def test_a_partly_zeroed_file_fails(tmp_path, fine_inspector, length):
    path = save_enlarged(tmp_path / "board.jpg", draw_board().image)
    path.write_bytes(zero_bytes(path.read_bytes(), 50_000, length))
    result = fine_inspector(path)
    assert result.status == "failed"
    assert "truncated or damaged" in result.reasons[0]


def test_a_custom_stage_gets_every_pixel(tmp_path):
    (tmp_path / "size.py").write_text(SIZE_STAGE)
    stages = "acquisition registration segmentation gabor som mlp size.py:Size grading"
    (tmp_path / "config.toml").write_text(f"stages = {stages.split()}")
    path = save_enlarged(tmp_path / "board.jpg", draw_board().image)
    result = Inspector(config=tmp_path / "config.toml", mm_per_px=FINE_MM_PER_PX)(path)
    assert result.doubts == [str(read_image(path).shape)]


def test_the_overlay_of_a_reduced_file_matches_that_of_its_pixels(tmp_path, monkeypatch):
    mm_per_px = (MM_PER_PX / 12, MM_PER_PX / 6)
    image = cv2.resize(draw_board(KNOT).image, None, fx=12, fy=6)
    path = save_image(tmp_path / "board.jpg", image)
    job = load_job(mm_per_px=mm_per_px)
    executor = InlineExecutor(job.with_stage(job.get_rendering_stage()))
    pieces = [executor.run(Piece(job.create_result("", ""), image=read_image(path)))]
    monkeypatch.delattr(input_image, "decode_jpeg")
    pieces.append(executor.run(Piece(job.create_result("", ""), bytes(path))))
    expected, overlay = (
        cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
        for piece in pieces
        for jpeg in piece.attachments.values()
    )
    assert overlay.shape == pytest.approx(expected.shape, abs=2)
    assert cv2.absdiff(cv2.resize(overlay, expected.shape[1::-1]), expected).mean() < 3
