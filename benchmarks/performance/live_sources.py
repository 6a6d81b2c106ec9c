"""The cost of a piece from a watched directory's backlog, and of a board from camera lines.

CPU time is that of the daemon and its children. Rates and latencies need idle cores.
"""

import contextlib
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.support.commands import (
    CURRENT,
    FRAME_MM_PER_PX,
    FULL_SIZE_MM_PER_PX,
    JSONL_OPTION,
    Installation,
    create_parser,
)
from benchmarks.support.resource_usage import get_server_cpu_s
from gradeline.sources.cameras.events import LineBlock
from gradeline.sources.cameras.feed import encode_feed_message
from gradeline.transport.feed import FeedSender
from gradeline_stages.imaging.line_scan.pixel_formats import get_pixel_format
from gradeline_stages.synthetic.wood.scenes import DARK_BELT

BACKLOG_COPY_COUNT = 3
LINE_WIDTH_PX = 2800
BELT_MARGIN_PX = 150
BLOCK_LINE_COUNT = 128
BLOCK_PERIOD_S = 0.0064  # 180 m/min
BOARD_BLOCK_COUNTS = (16, 160)  # 0.3 m and 3 m
WARM_UP_BOARD_COUNT = 3
BOARD_COUNT = 8


@contextlib.contextmanager
def run_daemon(
    installation: Installation, directory: Path, config: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Yield `gradeline run` on the text `config`, in `directory`, with its output piped."""
    (directory / "line.toml").write_text(f"console.port = 0\nmonitor.port = 0\n{config}")
    command = installation.build_command("run", "--config", "line.toml", *JSONL_OPTION)
    with subprocess.Popen(
        command,
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=installation.environment,
    ) as daemon:
        try:
            yield daemon
        finally:
            daemon.terminate()


def read_verdicts(daemon: subprocess.Popen[bytes], count: int) -> None:
    """Wait for `count` verdicts of `daemon`, and exit unless each has a grade."""
    assert daemon.stdout is not None
    for _ in range(count):
        line = daemon.stdout.readline()
        if not (line and json.loads(line)["grade"]):
            raise SystemExit(f"a piece was not graded: {line[:500]!r}")


def measure_backlog(installation: Installation, frames: Path) -> tuple[float, float]:
    """Return the CPU ms per piece and the pieces per second, after the first copy of `frames`."""
    frame_count = len(list(frames.iterdir()))
    config = f"mm_per_px = {list(FRAME_MM_PER_PX)}\n[[camera]]\nsource = 'folder'\naddress = 'in'"
    # Not in the temporary directory, which may be a tmpfs, where a flush costs nothing.
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as directory:
        for index in range(BACKLOG_COPY_COUNT + 1):
            shutil.copytree(frames, Path(directory, "in", str(index)))
        with run_daemon(installation, Path(directory), config) as daemon:
            read_verdicts(daemon, frame_count)
            start_cpu_s, start_time = get_server_cpu_s([daemon]), time.perf_counter()
            read_verdicts(daemon, count := BACKLOG_COPY_COUNT * frame_count)
            rate = count / (time.perf_counter() - start_time)
            return 1000 * (get_server_cpu_s([daemon]) - start_cpu_s) / count, rate


def create_board_blocks(frame_path: Path) -> list[np.ndarray]:
    """Return blocks of lines that can repeat: a full-size frame on a belt, and its mirror image."""
    wood = cv2.imread(str(frame_path))[:, 400:-400]
    wood = cv2.resize(wood, (LINE_WIDTH_PX - 2 * BELT_MARGIN_PX, 8 * BLOCK_LINE_COUNT))
    lines = cv2.copyMakeBorder(
        wood, 0, 0, BELT_MARGIN_PX, BELT_MARGIN_PX, cv2.BORDER_CONSTANT, value=DARK_BELT
    )
    return np.split(np.concatenate([lines, lines[::-1]]), 16)


def measure_board(
    installation: Installation, blocks: list[np.ndarray], block_count: int
) -> tuple[float, float]:
    """Return the CPU ms of a board of `block_count` blocks, and the ms from its end to its verdict.

    The lines go through the feed, on a Unix socket.
    """
    belt = np.full_like(blocks[0], DARK_BELT)
    board = [belt, *(blocks[index % len(blocks)] for index in range(block_count)), belt]
    line = 0
    latencies_s = []
    with tempfile.TemporaryDirectory() as directory:
        address = f"ipc://{directory}/feed"
        config = f"mm_per_px = {list(FULL_SIZE_MM_PER_PX)}\nline.lines_from = 'encoder'\n"
        config += f"workers = 1\n[[camera]]\nsource = 'feed'\naddress = '{address}'"
        sender = FeedSender(address)
        with run_daemon(installation, Path(directory), config) as daemon:
            for index in range(-WARM_UP_BOARD_COUNT, BOARD_COUNT):
                if index == 0:
                    time.sleep(3)  # until the console has started
                    start_cpu_s = get_server_cpu_s([daemon])
                for pixels in board:
                    time.sleep(BLOCK_PERIOD_S)
                    block = LineBlock(pixels.ravel(), LINE_WIDTH_PX, get_pixel_format("BGR8"), line)
                    sender.send(encode_feed_message(block))
                    line += BLOCK_LINE_COUNT
                sent_at = time.perf_counter()
                read_verdicts(daemon, 1)
                latencies_s.append(time.perf_counter() - sent_at)
            cpu_s = get_server_cpu_s([daemon]) - start_cpu_s
        sender.close(linger_s=0)
    return 1000 * cpu_s / BOARD_COUNT, 1000 * float(np.median(latencies_s[-BOARD_COUNT:]))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--baseline", type=Path, metavar="PROGRAM", help="another installation's gradeline"
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    installations = {"current": CURRENT}
    if options.baseline:
        installations["baseline"] = Installation.from_program(options.baseline.absolute())
    blocks = create_board_blocks(min((options.data / "vsb/fullres/images").iterdir()))
    for _ in range(options.rounds):
        for name, installation in installations.items():
            cpu_ms, rate = measure_backlog(installation, options.data / "vsb/val/images")
            print(f"{name}: a backlog of frames: {cpu_ms:.2f} ms of CPU each, {rate:.0f}/s")
        for block_count in BOARD_BLOCK_COUNTS:
            length_m = block_count * BLOCK_LINE_COUNT * FULL_SIZE_MM_PER_PX[1] / 1000
            for name, installation in installations.items():
                cpu_ms, latency_ms = measure_board(installation, blocks, block_count)
                print(
                    f"{name}: a board of {length_m:.1f} m: {cpu_ms:.0f} ms of CPU, "
                    f"verdict after {latency_ms:.0f} ms"
                )


if __name__ == "__main__":
    main()
