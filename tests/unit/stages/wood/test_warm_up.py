"""The first compilation of the kernels, and their loading before the first piece."""

import subprocess
import sys
from unittest.mock import Mock

import pytest

from gradeline.jobs.loader import load_job
from gradeline.sources.files import ImageFile
from gradeline.workflows import batch
from gradeline_stages.core.stage import run_stages
from gradeline_stages.wood import warm_up

LIST_LATE_KERNELS = """
from numba.core.dispatcher import Dispatcher
from gradeline import Inspector
from gradeline.jobs.loader import load_job
from gradeline_stages.synthetic.wood.scenes import generate_scenes
from gradeline_stages.wood.warm_up import warm_up

images = [scene.image for _, scene in generate_scenes(6, 1.0, seed=0)]
warm_up(load_job(mm_per_px=1).resources)
compile_kernel = Dispatcher.compile
Dispatcher.compile = lambda self, types: print(self.__name__) or compile_kernel(self, types)
assert all(result.grade for result in Inspector(mm_per_px=1).grade_all(*images))
"""


@pytest.mark.slow
@pytest.mark.parametrize("worker_index", [0, 1])
def test_no_stage_fails_on_the_synthetic_input(monkeypatch, worker_index):
    pieces = []
    monkeypatch.setattr(warm_up, "is_missing_from_cache", lambda _: True)
    monkeypatch.setattr(warm_up, "run_stages", lambda *args: pieces.append(run_stages(*args)))
    warm_up.compile_kernels(load_job(mm_per_px=1).resources, worker_index)
    (piece,) = pieces
    assert not piece.is_finished, piece.result.reasons
    assert piece.result.classes if worker_index else piece.result.grade


@pytest.mark.slow
def test_ordinary_boards_load_no_kernel_after_the_warm_up():
    assert subprocess.check_output([sys.executable, "-c", LIST_LATE_KERNELS], text=True) == ""


@pytest.mark.parametrize(
    ("is_missing", "workers", "expected"), [(True, 4, 2), (True, 1, 1), (False, 4, 1)]
)
def test_one_file_gets_a_second_worker_only_to_compile(monkeypatch, is_missing, workers, expected):
    monkeypatch.setattr(warm_up, "is_missing_from_cache", lambda _: is_missing)
    monkeypatch.setattr(batch, "LocalExecutor", create_executor := Mock())
    batch.BatchRun(load_job(mm_per_px=1, workers=workers), [ImageFile("a.png", "a")])
    assert create_executor.call_args.args[1] == [expected]
