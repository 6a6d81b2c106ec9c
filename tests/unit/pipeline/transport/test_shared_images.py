"""A shared image reaches a worker by reference, and is never overwritten while it is in use."""

import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from gradeline.jobs.loader import load_job
from gradeline.runtime.local.pool import LocalExecutor
from gradeline.transport.memory_file import get_memory_file
from gradeline.transport.serialization import deserialize_piece, serialize_piece
from gradeline.transport.shared_images import MAX_IDLE_S, SHARED_IMAGES, SharedImagePool
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result

SHAPE = (700, 600, 3)
STAGE = """
from gradeline import Stage

class History(Stage):
    needs = ("image",)
    previous = None

    def __call__(self, piece):
        if self.previous is not None:
            piece.result.source = str(self.previous.max())
        self.previous = piece.image
"""


def create_piece(level):
    image = SHARED_IMAGES.share_image(np.full(SHAPE, level, np.uint8))
    return Piece(Result(source="", piece_id="", mm_per_px=(0.3, 0.7)), image=image)


def test_a_child_gets_a_reference_whose_pixels_it_cannot_change_for_the_parent():
    piece = create_piece(7)
    frames = serialize_piece(piece, to_child=True)
    assert sum(map(len, frames)) < 2000
    image = deserialize_piece(frames, from_parent=True).image
    np.testing.assert_array_equal(image, piece.image)
    image[:] = 0
    assert (piece.image == 7).all()


def test_an_image_is_sent_by_value_under_a_file_size_limit():
    program = f"""
import resource, numpy
from gradeline.transport.shared_images import SHARED_IMAGES
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
image = SHARED_IMAGES.share_image(numpy.full({SHAPE}, 7, numpy.uint8))
assert (image == 7).all() and SHARED_IMAGES.locate_image(image) is None
"""
    subprocess.run([sys.executable, "-B", "-c", program], check=True)


def test_any_other_peer_gets_the_pixels_and_cannot_send_a_reference():
    piece = create_piece(7)
    np.testing.assert_array_equal(deserialize_piece(serialize_piece(piece)).image, piece.image)
    with pytest.raises(ValueError, match="cannot reshape"):
        deserialize_piece(serialize_piece(piece, to_child=True))


def test_a_buffer_is_reused_only_when_no_view_of_its_image_is_left():
    pool = SharedImagePool()
    image = pool.allocate_image(SHAPE)
    location, view = pool.locate_image(image), image.reshape(-1)[5:][::2]
    del image
    second_image = pool.allocate_image(SHAPE)
    assert pool.locate_image(second_image) != location
    del view
    assert pool.locate_image(pool.allocate_image(SHAPE)) == location


def test_the_memory_of_a_backlog_is_freed_except_for_images_in_use():
    clock = Mock(return_value=0)
    pool = SharedImagePool(clock)
    initial_bytes = 512 * os.fstat(get_memory_file()).st_blocks
    kept_image, *images = [pool.share_image(np.ones(SHAPE, np.uint8)) for _ in range(10)]
    del images
    clock.return_value = MAX_IDLE_S + 1
    pool.allocate_image(SHAPE)
    assert 512 * os.fstat(get_memory_file()).st_blocks - initial_bytes < 4 * kept_image.nbytes
    assert kept_image.all()


@pytest.mark.slow
def test_a_custom_stage_can_keep_the_image_of_an_earlier_piece(tmp_path):
    (tmp_path / "stage.py").write_text(STAGE)
    stages = ["acquisition", "stage.py:History", "registration", "segmentation"]
    stages += ["gabor", "som", "mlp", "grading"]
    (tmp_path / "c.toml").write_text(f"mm_per_px = 1\nstages = {stages}")
    with LocalExecutor(load_job(tmp_path / "c.toml"), [1]) as executor:
        for level in (180, 190):
            executor.submit(level, create_piece(level))
            while not (completed := executor.collect()):
                pass
    assert completed[0][1].result.source == "180"
