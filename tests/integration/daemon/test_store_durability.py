"""What a power cut relies on: the order of writes and flushes, and safe checkpoints."""

import contextlib
import re
import shutil
import subprocess

import pytest

from gradeline.store.database import StoreDatabase
from gradeline.store.schema import open_for_editing
from support.cli import COMMAND, SCALE_OPTION, parse_json_lines
from support.store import create_verdict, lock_store

PIECE_ID = re.compile(r'\\"piece_id\\":\\"(.+?)\\"')  # as strace escapes it


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(StoreDatabase(tmp_path / "s.db", timeout_s=1)) as database:
        yield database


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_each_verdict_is_flushed_to_the_disk_before_it_is_printed(inspector, images, tmp_path):
    output_path = tmp_path / "output.jsonl"
    trace_path = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "--successful-only", "-s", 9999, "-o", trace_path]
    strace += ["-e", "write,pwrite64,fsync,fdatasync", "-P", output_path]
    strace += ["-P", tmp_path / "s.db-wal"]
    strace += ["-e", "inject=fsync,fdatasync:delay_enter=400ms"]  # a slow disk
    replay = ["replay", images, *SCALE_OPTION, "--store", tmp_path / "s.db", "--format", "jsonl"]
    with output_path.open("w") as output:
        subprocess.run(list(map(str, [*strace, *COMMAND, *replay])), stdout=output, check=True)
    written_ids = set()
    flushed_ids = set()
    durable_when_printed = []
    for call in trace_path.read_text().splitlines():
        name = call.split()[1].partition("(")[0]
        if name == "pwrite64":
            written_ids.update(PIECE_ID.findall(call))
        elif name in ("fsync", "fdatasync"):
            flushed_ids |= written_ids
        elif name == "write":
            durable_when_printed += [
                found for found in PIECE_ID.findall(call) if found in flushed_ids
            ]
    assert (
        durable_when_printed
        == [v["piece_id"] for v in parse_json_lines(output_path.read_text())]
        != []
    )


def test_no_checkpoint_runs_while_another_connection_writes(database):
    with database.connection:
        database.writer.add_verdict(create_verdict("marker"))
    with lock_store(database.path):
        database.checkpoint()
        size_while_locked = database.path.stat().st_size
    database.checkpoint()
    assert size_while_locked < database.path.stat().st_size


def test_a_large_edit_starts_no_checkpoint_beside_a_daemon(database):
    size_before = database.path.stat().st_size
    with contextlib.closing(open_for_editing(database.path)) as connection, connection:
        connection.execute("INSERT INTO corrected_pictures VALUES (1, NULL, zeroblob(5000000))")
    assert database.path.stat().st_size == size_before
