"""Workers that join a daemon, on loopback and from another network namespace."""

import json
import os
import shutil
import signal
import stat
import subprocess

import pytest
import zmq

from gradeline_stages.models.detector import MANIFEST_FILE, SHIPPED_MODEL
from support.boards import MM_PER_PX
from support.cli import run_cli
from support.daemon import DaemonProcess, extract_findings
from support.polling import wait_until
from support.remote import WOOD_WITH_COUNTER, PieceCounter, write_mixed_files

DAEMON_HOST, WORKER_HOST = "192.0.2.1", "192.0.2.2"


class WorkerCommand(DaemonProcess):
    FORMAT = ()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_mixed_files(tmp_path_factory.mktemp("files"))


@pytest.fixture
def start_replay(start, files, tmp_path):
    """Starts a daemon. With no rate, it has more to grade than its one process can."""

    def start_replay(remote, extra_config="", rate=(), **options):
        (tmp_path / "line.toml").write_text(
            f"mm_per_px = {MM_PER_PX}\nworkers = 1\nhang_timeout_s = 60\n{extra_config}\n"
            f"line = {{ queue_pieces = 32, deadline_ms = 60_000 }}\n[remote]\n{remote}"
        )
        daemon = start(
            "replay", files, "--loop", *rate, "--config", tmp_path / "line.toml", **options
        )
        return daemon, daemon.wait_for_log_event("listening_for_workers")["address"]

    return start_replay


@pytest.fixture
def start_worker():
    workers = []

    def start_worker(address, *arguments, **options):
        workers.append(
            WorkerCommand("worker", "--connect", address, "--workers", 1, *arguments, **options)
        )
        return workers[-1]

    yield start_worker
    for worker in workers:
        worker.process.kill()
        worker.process.wait()


@pytest.fixture
def remote_namespace(network_namespace):
    """A command prefix for a second network, linked only to the first one, by a veth pair."""
    holder = subprocess.Popen(
        [*network_namespace, "unshare", "--net", "--mount", "sh", "-c", "echo up && exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    with holder:
        assert holder.stdout.readline() == b"up\n"
        remote_namespace = [
            f"--target={holder.pid}" if "--target" in argument else argument
            for argument in network_namespace
        ]
        run_ip(network_namespace, f"link add name near type veth peer name far netns {holder.pid}")
        for prefix, end, host in (
            (network_namespace, "near", DAEMON_HOST),
            (remote_namespace, "far", WORKER_HOST),
        ):
            run_ip(prefix, f"address add {host}/24 dev {end}")
            run_ip(prefix, f"link set dev {end} up")
        yield remote_namespace


def run_ip(prefix, command):
    subprocess.run([*prefix, "ip", *command.split()], check=True)


def get_rejection_message(address, *arguments):
    return run_cli("worker", "--connect", address, "--workers", 1, *arguments, status=2).stderr


def assert_equal_to_inline(verdicts, inspector, files):
    expected = [result.to_dict() for result in inspector.grade_all(files)]
    assert len(verdicts) > len(expected)
    for index, verdict in enumerate(verdicts):
        expected_verdict = expected[index % len(expected)]
        assert (verdict["source"], verdict["page"]) == (
            expected_verdict["source"],
            expected_verdict["page"],
        )
        assert extract_findings(verdict) == extract_findings(expected_verdict)


def test_a_link_outage_loses_no_piece(
    start_replay, start_worker, network_namespace, remote_namespace, files, inspector, tmp_path
):
    run_cli("keys", tmp_path / "keys", "shed")
    subprocess.run(
        [*remote_namespace, "mount", "-t", "tmpfs", "none", files], check=True
    )  # it shares no files
    counter = PieceCounter(tmp_path)
    daemon, address = start_replay(
        f"listen = '{DAEMON_HOST}'\nkeys = 'keys'", WOOD_WITH_COUNTER, prefix=network_namespace
    )
    options = ("--key", tmp_path / "keys/shed.key", "--config", tmp_path / "line.toml")
    worker = start_worker(
        address, *options, prefix=remote_namespace, env=counter.build_environment("shed")
    )
    wait_until(lambda: counter.count_pieces("shed") > 10)

    run_ip(remote_namespace, "link set dev far down")
    assert daemon.wait_for_log_event("worker_left", worker="shed", cause="was silent for 2 s")[
        "redone"
    ]
    daemon.wait_for_log_event("alarm", alarm="worker_lost")
    worker.wait_for_log_event(
        "connecting", times=[e["event"] for e in worker.log].count("connecting") + 1
    )
    daemon.wait_for_verdicts(len(daemon.verdicts) + 10)
    previous_count = counter.count_pieces("shed")
    run_ip(remote_namespace, "link set dev far up")
    wait_until(lambda: counter.count_pieces("shed") > previous_count + 10)

    worker.process.terminate()
    assert worker.process.wait(60) == 0
    assert daemon.wait_for_log_event("worker_left", cause=None)["graded"]
    assert_equal_to_inline(daemon.end(), inspector, files)


def test_only_workers_with_a_listed_key_and_the_same_model_are_accepted(
    start_replay, start_worker, files, inspector, tmp_path
):
    keys, other_keys, model = tmp_path / "keys", tmp_path / "other", tmp_path / "model"
    assert run_cli("keys", keys, "shed", "sold").stdout.endswith("admitted: shed, sold\n")
    run_cli("keys", other_keys, "shed")
    (keys / "workers/sold.pub").unlink()
    shutil.copytree(SHIPPED_MODEL, model)
    manifest = json.loads((model / MANIFEST_FILE).read_text())
    (model / MANIFEST_FILE).write_text(json.dumps(manifest | {"threshold": 0.11}))
    daemon, address = start_replay(
        "listen = 'localhost:0'\nkeys = 'keys'\ntimeout_ms = 30_000", rate=("--rate", 2)
    )
    worker = start_worker(address, "--key", keys / "shed.key")

    assert "is not listed" in get_rejection_message(address, "--key", keys / "sold.key")
    assert "needs a --key from its own" in get_rejection_message(
        address, "--key", other_keys / "shed.key"
    )
    assert "needs a --key from its own" in get_rejection_message(address)
    assert "model version" in get_rejection_message(
        address, "--key", keys / "shed.key", "--model", model
    )
    assert "model version" in daemon.wait_for_log_event("worker_refused", worker="shed")["cause"]

    worker.wait_for_log_event("ready")
    (keys / "workers/shed.pub").unlink()
    assert worker.process.wait(60) == 2
    assert "no longer listed" in daemon.wait_for_log_event("worker_left")["cause"]
    assert [entry["event"] for entry in daemon.log].count("worker_joined") == 1
    daemon.wait_for_verdicts(8)
    assert_equal_to_inline(daemon.end(), inspector, files)


def test_a_worker_reconnects_to_a_restarted_daemon(
    start_replay, start_worker, files, inspector, tmp_path
):
    counter = PieceCounter(tmp_path)
    first, address = start_replay("listen = 'localhost:0'", WOOD_WITH_COUNTER)
    worker = start_worker(
        address, "--config", tmp_path / "line.toml", env=counter.build_environment("shed")
    )
    assert "give this worker a --config" in get_rejection_message(address)
    with zmq.Context() as context, context.socket(zmq.DEALER) as invalid_client:
        invalid_client.connect(address)
        invalid_client.send(b"hello")
        assert b"cannot be understood" in invalid_client.recv()
    wait_until(lambda: counter.count_pieces("shed") > 10)
    first.end(signal.SIGKILL)

    second, _ = start_replay(f"listen = '{address}'", WOOD_WITH_COUNTER)
    second.wait_for_log_event("ready")
    previous_count = counter.count_pieces("shed")
    wait_until(lambda: counter.count_pieces("shed") > previous_count + 30)
    os.kill(worker.process.pid, signal.SIGKILL)
    assert second.wait_for_log_event("worker_left")["cause"] == "was silent for 2 s"
    assert_equal_to_inline(second.end(), inspector, files)


def test_keys_are_needed_off_loopback(tmp_path, network_namespace):
    (tmp_path / "line.toml").write_text(f"remote.listen = '{DAEMON_HOST}'")
    assert "gradeline keys" in run_cli("check", tmp_path / "line.toml", status=2).stderr
    assert (
        "--key"
        in run_cli("worker", "--connect", DAEMON_HOST, status=2, prefix=network_namespace).stderr
    )


def test_key_files_are_private(tmp_path):
    run_cli("keys", tmp_path, "a")
    assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("*.key")] == [0o600, 0o600]


def test_a_used_or_invalid_name_changes_no_key(tmp_path):
    run_cli("keys", tmp_path, "a")
    expected = {file: file.read_bytes() for file in tmp_path.glob("*.key")}
    assert "has a key already" in run_cli("keys", tmp_path, "b", "a", status=2).stderr
    assert "cannot name" in run_cli("keys", tmp_path, "../b", status=2).stderr
    assert {file: file.read_bytes() for file in tmp_path.glob("*.key")} == expected
