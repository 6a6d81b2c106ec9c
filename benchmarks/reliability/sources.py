"""The soak's sources of pieces. Each knows what it sent, and checks the store against that."""

import itertools
import json
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import zmq

from benchmarks.reliability.peers import Verdict
from gradeline_stages.synthetic.wood.scenes import draw_scene, generate_defects

MM_PER_PX = 0.7
BOARD_SIZE_MM = (50, 90)
BOARD_COUNT = 7
BLOCK_LINES = 64


class Source:
    """Sends `BOARD_COUNT` distinct boards in random order, so a verdict identifies its board."""

    camera_table: str  # the config's `[[camera]]`, inline
    faults: dict[str, Callable[[], None]]

    def __init__(self, seed: int) -> None:
        self.sent_count = 0
        self._random = random.Random(seed)
        self._findings_hashes: dict[int, int] = {}
        rng = np.random.default_rng(seed)
        self._boards = []
        for index in range(BOARD_COUNT):
            size_mm = (BOARD_SIZE_MM[0], BOARD_SIZE_MM[1] + 3 * index)
            defects = generate_defects(size_mm, index % 3, rng)
            self._boards.append(draw_scene(size_mm, defects, MM_PER_PX, index).image)

    def _check_findings(self, board_index: int, verdict: Verdict) -> list[str]:
        expected_hash = self._findings_hashes.setdefault(board_index, verdict.findings_hash)
        if verdict.findings_hash == expected_hash:
            return []
        return [f"{verdict.piece_id} does not have the findings of board {board_index}"]


class FeedSource(Source):
    """A frame grabber on the ZeroMQ feed."""

    def __init__(self, directory: Path, seed: int) -> None:
        super().__init__(seed)
        self._address = f"ipc://{directory}/feed"
        self.camera_table = f'{{ source = "feed", address = "{self._address}" }}'
        self.faults = {
            "lose lines": lambda: self.send(lost_block=1),
            "lose camera": self._disconnect_within_piece,
            "burst": self._send_burst,
        }
        self._runs: list[list[tuple[int, bool]]] = []  # board index, and whether it is damaged
        self._verdict_count = 0
        self._line = 0
        self._socket = None

    @property
    def pending_count(self) -> int:
        return len(self._runs[-1]) - self._verdict_count

    def stop_run(self) -> None:
        """Discard the lines that the daemon has not read: a camera cannot send them again."""
        self._socket.close(linger=0)

    def start_run(self, recent_verdicts: list[Verdict]) -> None:
        """Connect to a daemon that has just started."""
        self._runs.append([])
        self._verdict_count = 0
        self._connect()

    def handle_verdict(self, verdict: Verdict) -> None:
        self._verdict_count += 1

    def send(self, lost_block: int | None = None, block_count: int | None = None) -> None:
        """Send a board without block `lost_block`, or only its first `block_count` blocks."""
        board_index = self._random.randrange(BOARD_COUNT)
        image = self._boards[board_index]
        for block_index, top in enumerate(range(0, len(image), BLOCK_LINES)[:block_count]):
            lines = image[top : top + BLOCK_LINES]
            header = {"version": 1, "line": self._line, "width": image.shape[1], "format": "BGR8"}
            if block_index != lost_block:
                self._socket.send_multipart([json.dumps(header).encode(), lines.tobytes()])
            self._line += len(lines)
        self._runs[-1].append((board_index, lost_block is not None or block_count is not None))
        self.sent_count += 1

    def reconcile(self, stored: list[Verdict]) -> list[str]:
        """Return the errors in `stored`. A killed run may lack the last pieces sent to it."""
        errors = []
        runs = itertools.groupby(stored, lambda verdict: verdict.piece_id.split("-")[1])
        for sent, (run_id, group) in zip(self._runs, runs, strict=True):
            verdicts = list(group)
            unseen_count = len(sent) - len(verdicts)
            print(f"run {run_id}: {len(sent):,} sent, {unseen_count} had not entered at its end")
            if unseen_count < 0 or (unseen_count and sent is self._runs[-1]):
                errors.append(f"run {run_id} has {len(verdicts)} verdicts for {len(sent)} pieces")
            for (board_index, is_damaged), verdict in zip(sent, verdicts, strict=False):
                if verdict.failure is None and not is_damaged:
                    errors += self._check_findings(board_index, verdict)
                elif verdict.failure is None or (verdict.failure == "incomplete") > is_damaged:
                    errors.append(f"{verdict}: is_damaged is {is_damaged}")
        return errors

    def _connect(self) -> None:
        self._socket = zmq.Context.instance().socket(zmq.PUSH)
        self._socket.connect(self._address)

    def _disconnect_within_piece(self) -> None:
        self.send(block_count=2)
        self._socket.close(linger=60_000)
        time.sleep(5)
        self._connect()

    def _send_burst(self) -> None:
        for _ in range(600):
            self.send()


class DirectorySource(Source):
    """Writers of a watched directory. A file is removed once it has its verdict."""

    def __init__(self, directory: Path, seed: int) -> None:
        super().__init__(seed)
        self._directory = directory / "watched"
        self._directory.mkdir()
        self.camera_table = f'{{ source = "folder", address = "{self._directory}" }}'
        self.faults = {"slow writers": self._start_slow_writers}
        self._files = {
            suffix: [cv2.imencode(suffix, board)[1].tobytes() for board in self._boards]
            for suffix in (".bmp", ".png", ".tif")
        }
        self._board_indices: dict[str, int] = {}
        self._pending: dict[str, Path] = {}

    @property
    def pending_count(self) -> int:
        return len(self._pending)

    def stop_run(self) -> None:
        """Files wait for the next run."""

    def start_run(self, recent_verdicts: list[Verdict]) -> None:
        """Remove the files whose verdicts the killed run stored, but did not announce."""
        for verdict in recent_verdicts:
            self.handle_verdict(verdict)

    def handle_verdict(self, verdict: Verdict) -> None:
        if path := self._pending.pop(verdict.piece_id.partition("~")[0], None):
            path.unlink()

    def send(self) -> None:
        """Write one file at once."""
        path, content = self._register_file(".bmp")
        path.write_bytes(content)

    def reconcile(self, stored: list[Verdict]) -> list[str]:
        """Return the errors in `stored`: each file has one verdict, from its whole content."""
        verdicts_by_name = defaultdict(list)
        for verdict in stored:
            verdicts_by_name[verdict.piece_id.partition("~")[0]].append(verdict)
        unsent_names = verdicts_by_name.keys() - self._board_indices.keys()
        errors = [f"{name} was never sent" for name in unsent_names]
        for name, board_index in self._board_indices.items():
            match verdicts_by_name[name]:
                case [verdict] if verdict.failure is None:
                    errors += self._check_findings(board_index, verdict)
                case [verdict] if verdict.failure.startswith("its worker was lost twice"):
                    pass
                case verdicts:
                    errors.append(f"{name} has the verdicts {verdicts}")
        return errors

    def _register_file(self, suffix: str) -> tuple[Path, bytes]:
        name = f"{self.sent_count:07d}"
        self.sent_count += 1
        board_index = self._board_indices[name] = self._random.randrange(BOARD_COUNT)
        path = self._pending[name] = self._directory / f"{name}{suffix}"
        return path, self._files[suffix][board_index]

    def _start_slow_writers(self) -> None:
        for suffix, is_preallocated in itertools.product(self._files, (False, True)):
            path, content = self._register_file(suffix)
            offset = int(len(content) * self._random.uniform(0.2, 0.8))
            with path.open("wb") as file:
                file.write(content[:offset])
                if is_preallocated:
                    file.truncate(len(content))
            pause_s = self._random.uniform(1.5, 6)
            threading.Timer(pause_s, _write_remainder, (path, content, offset)).start()


def _write_remainder(path: Path, content: bytes, offset: int) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content[offset:])
