"""A worker process: `python -m gradeline.runtime.local.worker [MODULE_TO_IMPORT]`.

It reads SERVER_DIRECTORY/NAME from its standard input.
"""

import ctypes
import gc
import importlib
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import cv2
import msgspec

from gradeline.jobs.stages import ChainSpec
from gradeline.runtime.local import protocol
from gradeline.transport import serialization
from gradeline.transport.ipc import IpcClient
from gradeline_stages.core.errors import GradelineError
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.stage import Stage, run_stages

_PR_SET_PDEATHSIG = 1  # an option of prctl(2)
_NICENESS = 5
_GC_THRESHOLD = 20_000
# Tasks that have already arrived run as one batch, up to these limits. None is waited for.
MAX_BATCH_SIZE = 12
MAX_BATCH_BYTES = 6 << 20
MAX_BATCH_S = 0.04


class Worker:
    """Runs the chain of stages that the pool sends on the tasks that follow it."""

    def __init__(self, client: IpcClient, index: int = 0) -> None:
        self._index = index
        self._client = client
        self._stages: list[Stage] = []
        self._has_custom_stage = False
        self._needed_later: list[str] = []
        self._keeps_image: list[bool] = []  # after each stage
        self._batch: list[Piece] = []
        self._seconds_per_piece = MAX_BATCH_S

    def serve(self) -> None:
        """Handle messages until the process is killed."""
        self._client.send([protocol.HELLO])
        while True:
            message_type, *frames = self._client.receive()
            for task in (
                serialization.unpack_batch(frames) if message_type == protocol.PIECES else ()
            ):
                self._batch.append(run_stages(self._stages[:1], self._receive_piece(task)))
                if self._is_batch_full:
                    self._finish_batch()
            if message_type != protocol.PIECES or not self._client.has_message:
                self._finish_batch()
            if message_type == protocol.CHAIN:
                self._set_chain(msgspec.msgpack.decode(frames[0], type=ChainSpec))

    def _receive_piece(self, frames: list[object]) -> Piece:
        piece = serialization.deserialize_piece(frames, from_parent=True)
        # A custom stage may keep the image after the reply, when a shared one is overwritten.
        if self._has_custom_stage and piece.image is not None and piece.image.base is not None:
            piece.image = piece.image.copy()
        return piece

    @property
    def _is_batch_full(self) -> bool:
        image_bytes = sum(piece.image.nbytes for piece in self._batch if piece.image is not None)
        image_bytes += sum(len(piece.jpeg or b"") for piece in self._batch)
        count = len(self._batch)
        return (
            count >= MAX_BATCH_SIZE
            or image_bytes > MAX_BATCH_BYTES
            or count * self._seconds_per_piece >= MAX_BATCH_S
        )

    def _finish_batch(self) -> None:
        """Run the batch stage by stage, which keeps each stage in the CPU caches, and reply."""
        batch = self._batch
        self._batch = []
        started_at = time.perf_counter()
        for stage, keeps_image in zip(self._stages[1:], self._keeps_image[1:], strict=True):
            for piece in batch:
                run_stages([stage], piece)
                if not keeps_image:
                    for current in piece.with_siblings:
                        # Freed early, since it may be large.
                        current.image = current.jpeg = current.reduced_image = None
        if batch:
            replies = [_serialize_reply(piece, self._needed_later) for piece in batch]
            self._client.send([protocol.PIECES, *serialization.pack_batch(replies)])
            self._seconds_per_piece = (time.perf_counter() - started_at) / len(batch)

    def _set_chain(self, chain: ChainSpec) -> None:
        try:
            self._stages = chain.build_stages(self._index)
        except GradelineError as error:
            self._client.send([protocol.REFUSED, str(error).encode(errors="replace")])
            return
        self._has_custom_stage = any(
            not type(stage).__module__.startswith("gradeline_stages.") for stage in self._stages
        )
        self._needed_later = chain.needed_later
        needs = [*(stage.needs for stage in self._stages), chain.needed_later]
        self._keeps_image = [
            any("image" in stage_needs for stage_needs in needs[index:])
            for index in range(1, len(needs))
        ]
        gc.freeze()  # so that the garbage collector skips the libraries' objects
        self._client.send([protocol.READY])


def _serialize_reply(piece: Piece, needed_later: list[str]) -> list[object]:
    for current in piece.with_siblings:
        if current.is_finished and not current.result.is_form:  # a failed scan can be keyed in
            current.attachments.clear()
        serialization.drop_unused_fields(current, () if current.is_finished else needed_later)
    try:
        return serialization.serialize_piece(piece)
    except TypeError as error:
        for current in piece.with_siblings:
            current.result.fail(f"a stage's output was lost: {error}")
        siblings = [Piece(sibling.result) for sibling in piece.siblings]
        return serialization.serialize_piece(Piece(piece.result, siblings=siblings))


def _exit_with_parent(server_directory: Path) -> None:
    """Exit at the end of standard input, which closes however the parent terminates."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(server_directory, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    gc.set_threshold(_GC_THRESHOLD)
    for module in sys.argv[1:]:
        importlib.import_module(module)
    if not (address := os.read(sys.stdin.fileno(), 4096)):
        os._exit(0)  # a prestarted worker whose parent was killed
    directory, _, name = os.fsdecode(address).rpartition("/")
    threading.Thread(target=_exit_with_parent, args=(Path(directory),), daemon=True).start()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a reload may be sent to the whole service
    # A stopped worker must resume to detect its parent's exit.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGCONT)
    client = IpcClient(Path(directory), name.encode())
    # The parent reads the cameras and publishes results, so it has priority. Niceness is per
    # thread, so ZeroMQ's, which already runs, sends a reply without waiting for the next task.
    os.nice(_NICENESS)
    cv2.setNumThreads(1)
    Worker(client, int(name)).serve()
