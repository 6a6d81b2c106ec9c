from types import SimpleNamespace

import pytest

from gradeline.jobs.loader import load_job
from support.daemon import ENCODER


@pytest.fixture
def clock():
    """A monotonic clock that moves only when a test sets `now`."""
    return SimpleNamespace(now=0.0)


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """A wood job with a deadline of 2 s, and pieces of 100 to 200 mm."""
    path = tmp_path_factory.mktemp("config") / "line.toml"
    path.write_text(f"{ENCODER}line.deadline_ms = 2000\nline.piece_length_mm = [100, 200]\n")
    return load_job(path)
