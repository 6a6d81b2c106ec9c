import os
from pathlib import Path

import pytest
from hypothesis import settings

import gradeline
from gradeline_stages.synthetic.wood.scenes import generate_scenes, write_dataset
from support.boards import MM_PER_PX, draw_board

UNIT_DIRECTORY = Path(__file__).with_name("unit")
MARKERS_BY_FIXTURE = {"network_namespace": "netns", "browser": "browser"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def inspector():
    inspector = gradeline.Inspector(mm_per_px=MM_PER_PX)
    # This also compiles the kernels into the cache, for every later process.
    assert inspector(draw_board().image).grade
    return inspector


@pytest.fixture(scope="session")
def dataset(tmp_path_factory, inspector):
    """Simulated sheets and boards, with their truth."""
    directory = tmp_path_factory.mktemp("dataset")
    write_dataset(directory, generate_scenes(9, MM_PER_PX, seed=1))
    return directory


@pytest.fixture(scope="session")
def images(dataset):
    return dataset / "images"


def pytest_collection_modifyitems(items):
    """Mark every test outside tests/unit as slow, and others by the fixtures that they use."""
    for item in items:
        if not item.path.is_relative_to(UNIT_DIRECTORY):
            item.add_marker(pytest.mark.slow)
        for fixture_name in MARKERS_BY_FIXTURE.keys() & item.fixturenames:
            item.add_marker(MARKERS_BY_FIXTURE[fixture_name])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every extra, so there a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("GRADELINE_NO_SKIPS"):
        report.outcome = "failed"
    return report
