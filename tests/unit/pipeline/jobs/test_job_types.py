"""The two job types: their aggregators, and what their workers import."""

import subprocess
import sys

import msgspec
import pytest

from gradeline.jobs.loader import load_form_job, load_job
from gradeline_stages.core.errors import UsageError
from gradeline_stages.synthetic.forms.scanning import write_scans

pytestmark = pytest.mark.slow

LIST_WORKER_MODULES = """
import sys, msgspec
import gradeline.runtime.local.worker
from gradeline.jobs.stages import ChainSpec
msgspec.msgpack.decode(sys.stdin.buffer.read(), type=ChainSpec).build_stages()
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def wood_job():
    return load_job(mm_per_px=0.5)


@pytest.fixture(scope="module")
def form_job(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forms")
    write_scans(directory, 1, seed=0)
    return load_form_job([directory / "template"])


def create_failed_result(job, face=None):
    result = job.create_result("scan.png", "scan")
    result.face = face
    result.fail("unreadable")
    return result


def test_face_aggregator_buffers_until_the_last_view(wood_job):
    aggregator = wood_job.create_aggregator()
    assert aggregator.add(create_failed_result(wood_job, "top"), is_last_view=False) == []
    (piece,) = aggregator.add(create_failed_result(wood_job, "bottom"))
    assert [face.face for face in piece.faces] == ["top", "bottom"]
    assert aggregator.flush() == []


@pytest.mark.parametrize("job_fixture", ["wood_job", "form_job"])
def test_aggregator_returns_the_tag_of_each_output(request, job_fixture):
    job = request.getfixturevalue(job_fixture)
    aggregator = job.create_aggregator()
    outputs = [aggregator.add_views([create_failed_result(job)], tag) for tag in "ab"]
    assert [aggregator.pop_tags(output) for (output,) in outputs] == [["a"], ["b"]]


def test_reload_cannot_change_the_job_type(wood_job, form_job):
    with pytest.raises(UsageError, match="between wood and forms"):
        wood_job.with_resources_from(form_job)


@pytest.mark.parametrize(
    ("job_fixture", "expected", "excluded"),
    [("wood_job", "wood", "forms"), ("form_job", "forms", "wood")],
)
def test_worker_imports_only_its_own_job_type(request, job_fixture, expected, excluded):
    (chain,) = request.getfixturevalue(job_fixture).get_chain_specs()
    command = [sys.executable, "-c", LIST_WORKER_MODULES]
    modules = subprocess.check_output(command, input=msgspec.msgpack.encode(chain)).decode().split()
    assert f"gradeline_stages.{expected}" in modules
    assert f"gradeline_stages.{excluded}" not in modules
