"""Input files and a custom stage for the distributed tests."""

import os

import cv2

from support.boards import KNOT, draw_board, save_image

STAGE_SOURCE = """
import os, signal, time
import gradeline

class CountingStage(gradeline.Stage):
    def __call__(self, piece):
        if "crash" in piece.result.piece_id:
            os.kill(os.getpid(), signal.SIGKILL)
        if path := os.environ.get("COUNTER_FILE"):
            with open(path, "a") as file:
                file.write(".")
            while os.path.exists(f"{path}.hold"):
                time.sleep(0.02)
        time.sleep(0.02)  # so that a full pool leaves the cores to other tests
"""
WOOD_WITH_COUNTER = """stages = [
    "acquisition", "custom.py:CountingStage",
    "registration", "segmentation", "gabor", "som", "mlp", "grading"
]"""


class PieceCounter:
    """Installs a custom stage that counts the pieces of each worker, and can block them."""

    def __init__(self, directory):
        self._directory = directory
        (directory / "custom.py").write_text(STAGE_SOURCE)

    def build_environment(self, worker_name):
        (self._directory / worker_name).touch()
        return os.environ | {"COUNTER_FILE": str(self._directory / worker_name)}

    def count_pieces(self, worker_name):
        return (self._directory / worker_name).stat().st_size

    def block_worker(self, worker_name):
        (self._directory / f"{worker_name}.hold").touch()


def write_mixed_files(directory):
    """Write two images (one with a non-UTF-8 name), a three-page TIFF and two invalid files."""
    images = [draw_board(*[KNOT] * (index % 2), seed=index).image for index in range(5)]
    save_image(directory / "a.png", images[0])
    save_image(directory / os.fsdecode(b"b\xe4.jpg"), images[1])
    cv2.imwritemulti(str(directory / "pages.tif"), images[2:])
    (directory / "empty.png").touch()
    (directory / "text.png").write_text("no image")
    return directory
