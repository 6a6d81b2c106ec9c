"""Complexity cases for grading wood: library, batch, daemon, remote workers and store."""

import contextlib
import socket
import sys
import time
from pathlib import Path

from benchmarks.performance.complexity.registry import register_case
from benchmarks.performance.complexity.workloads import (
    BOARD_MM_PER_PX,
    SHEET_MM_PER_PX,
    Workloads,
    create_board,
    create_crowded_result,
    create_sheet,
)
from benchmarks.performance.store_queries import QUERIES, fill_store
from benchmarks.support.commands import CURRENT, FRAME_MM_PER_PX, FRAME_SCALE_OPTION, JSONL_OPTION
from benchmarks.support.resource_usage import (
    ResourceUsage,
    measure_call,
    measure_command,
    measure_with_servers,
    run_in_background,
)
from gradeline import Inspector
from gradeline.settings.presets import find_toml
from gradeline.transport.keys import KeyDirectory, load_worker_key
from gradeline.transport.tcp import TcpClient, TcpServer
from gradeline_stages.core.result import Point
from gradeline_stages.grading.grader import grade_result
from gradeline_stages.grading.rules.rule_set import Rules

NO_SERVERS_CONFIG = "monitor.port = 0\nconsole.enabled = false\n"


@register_case(1, "call", scales=False)
def measure_start_help(_workloads: Workloads, _size: int) -> ResourceUsage:
    return min(measure_command("--help") for _ in range(3))


@register_case(1, "frame", scales=False)
def measure_start_grade(workloads: Workloads, _size: int) -> ResourceUsage:
    return min(
        measure_command("grade", workloads.frame_files[0], *FRAME_SCALE_OPTION) for _ in range(3)
    )


def create_warm_inspector(mm_per_px: float | Point, rules: str | None = None) -> Inspector:
    """Return an inspector that has graded one board, so that its kernels are loaded."""
    inspector = Inspector(mm_per_px=mm_per_px, rules=rules)
    inspector(create_board(300))
    return inspector


@register_case(50, "frames")
def measure_library_frames(workloads: Workloads, count: int) -> ResourceUsage:
    inspector = create_warm_inspector(FRAME_MM_PER_PX)
    directory = workloads.link_frames(count)
    return measure_call(lambda: sum(1 for _ in inspector.grade_all(directory)), repeat_count=2)


@register_case(600, "mm of board")
def measure_library_board(_workloads: Workloads, length_mm: int) -> ResourceUsage:
    inspector = create_warm_inspector(BOARD_MM_PER_PX)
    image = create_board(length_mm)
    return measure_call(lambda: inspector(image))


@register_case(200, "knots on a sheet")
def measure_library_sheet(_workloads: Workloads, defect_count: int) -> ResourceUsage:
    inspector = create_warm_inspector(SHEET_MM_PER_PX, "en635")
    image = create_sheet(defect_count)
    return measure_call(lambda: inspector(image), repeat_count=2)


@register_case(200, "knots on a board")
def measure_library_rules(_workloads: Workloads, defect_count: int) -> ResourceUsage:
    rules = Rules.load(find_toml("en1611", "rules"))
    result = create_crowded_result(defect_count)
    grade_result(create_crowded_result(1), rules)  # loads the kernels
    return measure_call(lambda: grade_result(result, rules))


@register_case(200, "frames")
def measure_batch_frames(workloads: Workloads, count: int) -> ResourceUsage:
    return measure_command(
        "grade", workloads.link_frames(count), *FRAME_SCALE_OPTION, *JSONL_OPTION
    )


@register_case(200, "frames")
def measure_batch_out(workloads: Workloads, count: int) -> ResourceUsage:
    return measure_command(
        "grade", workloads.link_frames(count), *FRAME_SCALE_OPTION, "--out", workloads.create_path()
    )


@register_case(600, "mm of board")
def measure_batch_board(workloads: Workloads, length_mm: int) -> ResourceUsage:
    file = workloads.save_image(create_board(length_mm))
    return measure_command(
        "grade", file, "--mm-per-px", BOARD_MM_PER_PX, "--out", workloads.create_path()
    )


@register_case(200, "knots on a sheet")
def measure_batch_sheet(workloads: Workloads, defect_count: int) -> ResourceUsage:
    file = workloads.save_image(create_sheet(defect_count))
    return measure_command(
        "grade",
        file,
        "--mm-per-px",
        SHEET_MM_PER_PX,
        "--rules",
        "en635",
        "--out",
        workloads.create_path(),
    )


@register_case(10_000, "files of bare belt")
def measure_batch_files(workloads: Workloads, count: int) -> ResourceUsage:
    return measure_command(
        "grade",
        workloads.link_belt_images(count),
        "--mm-per-px",
        1,
        "--out",
        workloads.create_path(),
    )


@register_case(2000, "files of bare belt")
def measure_batch_resume(workloads: Workloads, count: int) -> ResourceUsage:
    arguments = (
        "grade",
        workloads.link_belt_images(count),
        "--mm-per-px",
        1,
        "--out",
        workloads.create_path(),
    )
    measure_command(*arguments)
    return measure_command(*arguments)


@register_case(200, "frames")
def measure_replay_store(workloads: Workloads, count: int) -> ResourceUsage:
    return measure_command(
        "replay",
        workloads.link_frames(count),
        *FRAME_SCALE_OPTION,
        "--store",
        workloads.create_path("store.db"),
    )


def run_line(workloads: Workloads, config: str, count: int) -> ResourceUsage:
    """Measure `gradeline run` with the TOML text `config`, until it has given `count` results."""
    file = workloads.write_text("line.toml", NO_SERVERS_CONFIG + config)
    arguments = (
        "run",
        "--config",
        file,
        "--store",
        workloads.create_path("store.db"),
        *JSONL_OPTION,
    )
    return measure_command(*arguments, max_lines=count)


def format_directory_camera(directory: Path) -> str:
    """Return the config table of a camera that watches `directory`."""
    return f"[[camera]]\nsource = 'folder'\naddress = '{directory}'\nsettle_s = 0.01\n"


@register_case(200, "frames")
def measure_folder_frames(workloads: Workloads, count: int) -> ResourceUsage:
    camera = format_directory_camera(workloads.link_frames(count))
    return run_line(workloads, f"mm_per_px = {list(FRAME_MM_PER_PX)}\n{camera}", count)


@register_case(2000, "files of bare belt")
def measure_folder_files(workloads: Workloads, count: int) -> ResourceUsage:
    camera = format_directory_camera(workloads.link_belt_images(count))
    return run_line(workloads, f"mm_per_px = 1\n{camera}", count)


@register_case(600, "mm of each of 3 boards")
def measure_camera_boards(workloads: Workloads, length_mm: int) -> ResourceUsage:
    """Line by line, at 600 m/min. The simulator runs in the daemon, and is counted."""
    settings = f"mm_per_px = {BOARD_MM_PER_PX}\nline.belt_speed_m_per_min = 600\n"
    directory = workloads.save_image(create_board(length_mm)).parent
    return run_line(
        workloads, f"{settings}[[camera]]\nsource = 'simulator'\naddress = '{directory}'", 3
    )


@register_case(200, "frames")
def measure_machines_worker(workloads: Workloads, count: int) -> ResourceUsage:
    """One local and one remote worker. The start-up and memory of the latter are not counted."""
    keys = workloads.create_path("keys")
    address = f"127.0.0.1:{find_free_port()}"
    measure_command("keys", keys, "shed")
    config = workloads.write_text(
        "c.toml", f"workers = 1\n[remote]\nlisten = '{address}'\nkeys = '{keys}'"
    )
    worker_options = ("--connect", address, "--key", keys / "shed.key", "--workers", 1)
    replay = ("replay", "--config", config, *FRAME_SCALE_OPTION, "--store")
    with run_in_background(*CURRENT.command, "worker", *worker_options) as worker:
        measure_command(*replay, workloads.create_path("store.db"), workloads.link_frames(300))
        arguments = (*replay, workloads.create_path("store.db"), workloads.link_frames(count))
        return measure_with_servers([worker], lambda: measure_command(*arguments))


@register_case(20, "MB")
def measure_machines_link(workloads: Workloads, megabytes: int) -> ResourceUsage:
    """Both ends of an encrypted link, with messages of 10 MB."""
    keys = KeyDirectory(workloads.create_path())
    pixels = bytes(10_000_000)
    key = load_worker_key(*keys.add(["shed"]))
    tcp_server = TcpServer("tcp://127.0.0.1:0", keys, print)
    tcp_client = TcpClient(tcp_server.listen(), key)
    while not (messages := list(tcp_server.receive())):
        tcp_client.send(b"")
        time.sleep(0.01)

    def send_messages() -> None:
        for _ in range(megabytes // 10):
            tcp_server.send(messages[0][0], pixels)
            tcp_client.sockets[0].recv(copy=False)

    usage = measure_call(send_messages)
    tcp_client.close(0)
    tcp_server.close()
    return usage


@register_case(200, "frames")
def measure_machines_cluster(workloads: Workloads, count: int) -> ResourceUsage:
    """A scheduler and two workers on this machine. Dask's start and memory are not counted."""
    from distributed import Client

    dask = (sys.executable, "-m", "dask")
    port = find_free_port()
    loopback_options = (
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    )
    address = f"tcp://127.0.0.1:{port}"
    worker = (*dask, "worker", address, "--nthreads", 1, "--no-nanny", *loopback_options)
    with contextlib.ExitStack() as stack:
        commands = ((*dask, "scheduler", "--port", port, *loopback_options), worker, worker)
        servers = [stack.enter_context(run_in_background(*arguments)) for arguments in commands]
        with Client(address) as client:
            client.wait_for_workers(2)
        arguments = (
            "grade",
            workloads.link_frames(count),
            *FRAME_SCALE_OPTION,
            *JSONL_OPTION,
            "--cluster",
            address,
        )
        return measure_with_servers(servers, lambda: measure_command(*arguments))


@register_case(5000, "pieces")
def measure_regrade(workloads: Workloads, count: int) -> ResourceUsage:
    return measure_command("regrade", workloads.repeat_results(count), "--rules", "en1611")


@register_case(30_000, "defects stored")
def measure_store_queries(workloads: Workloads, defect_count: int) -> ResourceUsage:
    """The slowest of `QUERIES`."""
    fill_store(path := workloads.create_path("store.db"), workloads.frame_results, defect_count)
    return max(
        measure_command("results", "--store", path, *JSONL_OPTION, *arguments)
        for arguments in QUERIES.values()
    )


@register_case(30_000, "defects stored")
def measure_store_export(workloads: Workloads, defect_count: int) -> ResourceUsage:
    fill_store(path := workloads.create_path("store.db"), workloads.frame_results, defect_count)
    return measure_command("results", "--store", path, "--format", "csv")


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
