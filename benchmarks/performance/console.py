"""What five open consoles cost a daemon. Needs idle cores."""

import contextlib
import http.client
import itertools
import json
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.support.commands import CURRENT, FRAME_SCALE_OPTION, create_parser

CONSOLE_COUNT = 5
WINDOW_S = 3.0


@contextlib.contextmanager
def start_console(*arguments: object) -> Iterator[tuple[subprocess.Popen, int]]:
    """Run `gradeline` with `arguments`, and yield its process and the port of its console."""
    command = CURRENT.build_command(*arguments)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        try:
            matches = (re.search(rb"http://127.0.0.1:(\d+)/", line) for line in process.stderr)
            yield process, int(next(filter(None, matches))[1])
        finally:
            process.kill()


def fetch_url(connection: http.client.HTTPConnection, path: str) -> bytes:
    """Return the body of a GET of `path`. Any status but 200 ends the benchmark."""
    connection.request("GET", f"/{path}")
    response = connection.getresponse()
    if response.status != 200:
        raise SystemExit(f"{path}: {response.read().decode()}")
    return response.read()


def poll_live_view(port: int, is_open: threading.Event) -> None:
    """While `is_open` is set, request what the Live view does: once a second, with new images."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    cached_urls = set[str]()
    with contextlib.suppress(OSError, http.client.HTTPException):
        while is_open.wait():
            live_pieces = json.loads(fetch_url(connection, "api/live"))["pieces"]
            image_urls = {face["picture"] for piece in live_pieces for face in piece["faces"]} - {
                None
            }
            for url in image_urls - cached_urls:
                fetch_url(connection, url)
            cached_urls = image_urls
            time.sleep(1)


def report_console_cost(images: Path, scratch: Path, pair_count: int) -> None:
    """Print the rate of a saturated daemon in alternating windows with and without consoles."""
    (scratch / "line.toml").write_text("console.port = 0")
    replay = ("replay", images, *FRAME_SCALE_OPTION, "--loop", "--store", scratch / "line.db")
    with start_console(*replay, "--config", scratch / "line.toml", "--console") as (daemon, port):
        verdicts: list[bytes] = []
        is_open = threading.Event()
        threading.Thread(target=verdicts.extend, args=[daemon.stdout], daemon=True).start()
        while len(verdicts) < 100:
            time.sleep(0.1)
        fetch_url(http.client.HTTPConnection("127.0.0.1", port), "api/live")
        for _ in range(CONSOLE_COUNT):
            threading.Thread(target=poll_live_view, args=(port, is_open), daemon=True).start()
        children = psutil.Process(daemon.pid).children()
        server = next(child for child in children if "gradeline.web.server" in child.cmdline())
        rates: dict[bool, list[float]] = {False: [], True: []}
        console_s = 0.0
        for has_consoles in itertools.islice(
            itertools.cycle((False, True, True, False)), 2 * pair_count
        ):
            is_open.set() if has_consoles else is_open.clear()
            initial_count = len(verdicts)
            start_time = time.perf_counter()
            cpu_before_s = sum(server.cpu_times()[:2])
            time.sleep(WINDOW_S)
            rates[has_consoles].append(
                (len(verdicts) - initial_count) / (time.perf_counter() - start_time)
            )
            console_s += has_consoles * (sum(server.cpu_times()[:2]) - cpu_before_s)
    closed_rate, open_rate = (
        statistics.mean(rates[has_consoles]) for has_consoles in (False, True)
    )
    variation = statistics.stdev(rates[False]) / closed_rate
    print(
        f"{closed_rate:.1f} frames/s with no console, {open_rate:.1f} with {CONSOLE_COUNT}: "
        f"{1 - open_rate / closed_rate:.1%} less, "
        f"where windows differ by {variation:.1%}; "
        f"the console took {console_s / (pair_count * WINDOW_S):.1%} of one core"
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--pairs", type=int, default=6, help="of timing windows")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        report_console_cost(options.data / "vsb/val/images", Path(directory), options.pairs)


if __name__ == "__main__":
    main()
