"""`--cluster` on a real Dask scheduler with two workers, in a network with only loopback."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from gradeline_stages.synthetic.forms.scanning import write_scans
from support.cli import COMMAND, SCALE_OPTION, parse_json_lines, run_cli, run_grade
from support.polling import wait_until
from support.remote import WOOD_WITH_COUNTER, PieceCounter, write_mixed_files

pytest.importorskip("distributed")

ADDRESS = "tcp://127.0.0.1:8786"  # in a network of the test's own
LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture
def counter(tmp_path):
    return PieceCounter(tmp_path)


@pytest.fixture
def client_directory(tmp_path, counter):
    """The client's directory, which the cluster cannot see."""
    (client_directory := tmp_path / "home").mkdir()
    shutil.move(tmp_path / "custom.py", client_directory)
    (client_directory / "job.toml").write_text(WOOD_WITH_COUNTER)
    return client_directory


@pytest.fixture
def cluster(network_namespace, client_directory, counter, inspector):
    def start_dask(name, *arguments):
        hidden = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            'mount -t tmpfs none "$0" && exec "$@"',
            client_directory,
        ]
        return subprocess.Popen(
            [
                *network_namespace,
                *hidden,
                sys.executable,
                "-m",
                "dask",
                *arguments,
                *LOOPBACK_OPTIONS,
            ],
            env=counter.build_environment(name)
            | {"DASK_TEMPORARY_DIRECTORY": str(client_directory.parent)},
        )

    processes = {"scheduler": start_dask("scheduler", "scheduler")}
    for name in ("one", "two"):
        processes[name] = start_dask(name, "worker", ADDRESS, "--nthreads", "1", "--no-nanny")
    yield processes
    for process in processes.values():
        process.kill()
        process.wait()


def test_results_and_overlays_survive_a_lost_worker(
    cluster, network_namespace, client_directory, counter
):
    for copy in range(5):
        write_mixed_files(client_directory / "in" / str(copy))
    shutil.copy(client_directory / "in/0/a.png", client_directory / "in/1/crash.png")
    options = (client_directory / "in", "--config", client_directory / "job.toml", "--out")
    expected = run_grade(*options, client_directory / "local", status=1)
    list_connections = [*network_namespace, "ss", "-Htn", "state", "established", "dport = :8786"]
    wait_until(lambda: subprocess.check_output(list_connections).count(b"\n") >= 2)

    counter.block_worker("two")
    arguments = (
        "grade",
        *options,
        client_directory / "cluster",
        *SCALE_OPTION,
        "--format",
        "jsonl",
        "--cluster",
        ADDRESS,
    )
    with subprocess.Popen(
        [*network_namespace, *COMMAND, *map(str, arguments)], stdout=subprocess.PIPE
    ) as client:
        try:
            wait_until(lambda: counter.count_pieces("two"))
            os.kill(cluster["two"].pid, signal.SIGKILL)
            assert parse_json_lines(client.communicate(timeout=120)[0]) == expected
        finally:
            client.kill()

    def read_overlays(directory_name):
        return {
            file.name: file.read_bytes()
            for file in (client_directory / directory_name / "overlays").iterdir()
        }

    assert len(read_overlays("local")) == 25 and read_overlays("cluster") == read_overlays("local")
    assert (client_directory / "cluster/pieces.csv").read_bytes() == (
        client_directory / "local/pieces.csv"
    ).read_bytes()


def test_form_results_and_crops_equal_local_ones(cluster, network_namespace, client_directory):
    write_scans(client_directory, 1, seed=0)
    arguments = (
        "read",
        client_directory / "scans",
        "--template",
        client_directory / "template",
        "--format",
        "jsonl",
        "--out",
    )
    expected = run_cli(*arguments, client_directory / "local").stdout
    assert (
        run_cli(
            *arguments, client_directory / "cluster", "--cluster", ADDRESS, prefix=network_namespace
        ).stdout
        == expected
    )
    crops = [
        field["crop"]
        for field in parse_json_lines(expected)[0]["fields"].values()
        if field.get("crop")
    ]
    assert crops
    for crop in crops:
        assert (client_directory / "cluster" / crop).read_bytes() == (
            client_directory / "local" / crop
        ).read_bytes()


@pytest.mark.parametrize("address", [" ", "nonsense://127.0.0.1:1"])
def test_invalid_address_is_a_usage_error(network_namespace, images, address):
    completed = run_cli(
        "grade", images, *SCALE_OPTION, "--cluster", address, status=2, prefix=network_namespace
    )
    assert "--cluster" in completed.stderr
