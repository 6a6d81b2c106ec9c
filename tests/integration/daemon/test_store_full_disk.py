"""The disk fills up under a running daemon."""

import signal
import subprocess

import pytest

from gradeline.outputs.directory.reader import read_results
from support.cli import SCALE_OPTION, parse_json_lines, run_cli


class SmallDisk:
    """A tmpfs in the mount namespace that the command prefix `network_namespace` enters."""

    def __init__(self, path, network_namespace):
        self.store_path = path / "s.db"
        self._path = path
        self._prefix = network_namespace
        self.run_shell('mount -t tmpfs -o size=8m tmpfs "$0"')

    def run_shell(self, script):
        subprocess.run([*self._prefix, "sh", "-c", script, self._path], check=True)

    def fill(self):
        self.run_shell('cat /dev/zero >> "$0/filler" 2> /dev/null; true')

    def read_results(self):
        arguments = ("results", "--store", self.store_path, "--format", "jsonl")
        return parse_json_lines(run_cli(*arguments, prefix=self._prefix).stdout)


def index_by_piece_id(results):
    return {result["piece_id"]: result for result in results}


@pytest.fixture
def disk(tmp_path, network_namespace):
    (tmp_path / "disk").mkdir()
    return SmallDisk(tmp_path / "disk", network_namespace)


@pytest.fixture
def daemon(start, images, disk, network_namespace):
    """A daemon that has announced ten verdicts since its disk became full."""
    options = ("--loop", "--rate", 20, "--store", disk.store_path)
    daemon = start("replay", images, *SCALE_OPTION, *options, prefix=network_namespace)
    daemon.wait_for_verdicts(5)
    disk.fill()
    daemon.wait_for_log_event("alarm", alarm="store")
    daemon.wait_for_verdicts(len(daemon.verdicts) + 10)
    return daemon


def test_kill_9_on_a_full_disk_loses_no_announced_verdict(daemon, disk, images, network_namespace):
    announced = daemon.end(signal.SIGKILL)
    disk.run_shell('rm "$0/filler"')
    run_cli("replay", images, *SCALE_OPTION, "--store", disk.store_path, prefix=network_namespace)
    assert disk.read_results()[: len(announced)] == announced


def test_a_store_deleted_to_make_space_is_counted_and_later_verdicts_are_stored(
    daemon, disk, network_namespace, tmp_path
):
    disk.run_shell('rm "$0"/s.db*')
    daemon.wait_for_verdicts(len(daemon.verdicts) + 10)
    announced = daemon.end()
    disk.run_shell('rm "$0/filler"')
    lost_count = daemon.wait_for_log_event("stopped")["dropped_results"]
    assert daemon.process.returncode == 1
    assert disk.read_results()
    # The disk may have filled up again, so the last verdicts may be in the journal.
    run_cli("backup", disk.store_path, tmp_path / "backup", prefix=network_namespace)
    results = [result.to_dict() for result in read_results(tmp_path / "backup/gradeline.db")]
    # A piece whose entry was in the deleted store enters the new one with its verdict, and so
    # can follow pieces that entered later.
    assert index_by_piece_id(results) == index_by_piece_id(announced[lost_count:])
    assert 5 <= lost_count <= len(announced) - 20
