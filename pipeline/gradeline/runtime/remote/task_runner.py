"""Run the tasks that are received from another host."""

import os
import shutil
import tempfile
import time
import weakref
from pathlib import Path
from typing import NamedTuple

from gradeline.runtime.job_spec import JobSpec
from gradeline.runtime.local.pool import LocalExecutor
from gradeline.runtime.remote.tasks import MULTIPAGE_CACHE_SIZE, TaskBatch, TaskMessage
from gradeline_stages.core.piece import Piece


class _ReceivedFile:
    """A temporary copy of a piece's file, under its original name, deleted with this object."""

    def __init__(self, parent: Path, piece: Piece, data: bytes) -> None:
        assert piece.path is not None
        directory = Path(tempfile.mkdtemp(dir=parent))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        self.path = directory / Path(os.fsdecode(piece.path)).name
        self.path.write_bytes(data)


class _ReceivedTask(NamedTuple):
    received_at: float
    file: _ReceivedFile | None  # the reference keeps it on disk


class RemoteTaskRunner:
    """Runs `job_spec` in a local pool of `process_count` workers, which isolates crashes."""

    def __init__(self, job_spec: JobSpec, process_count: int) -> None:
        self.pool = LocalExecutor(job_spec, [process_count])
        # It is private, and is removed however this process ends.
        self.directory = self.pool.ipc_server.directory
        self._multipage_files: dict[str, _ReceivedFile] = {}
        self._tasks: dict[int, _ReceivedTask] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def submit(self, batch: TaskBatch) -> None:
        """Write the files of `batch` to `directory`, and submit its tasks."""
        for task in batch.tasks:
            piece = task.to_piece()
            file = None
            if task.file is not None:
                file = _ReceivedFile(self.directory, piece, task.file)
            elif task.multipage_key is not None:
                file = self._get_multipage_file(task.multipage_key, piece, batch)
            piece.path = os.fsencode(file.path) if file else None
            self._tasks[task.task_id] = _ReceivedTask(time.monotonic(), file)
            self.pool.submit(task.task_id, piece)

    def collect(self) -> list[TaskMessage]:
        """Wait briefly, and return the replies of the completed tasks."""
        replies = [TaskMessage.from_piece(task_id, piece) for task_id, piece in self.pool.collect()]
        for reply in replies:
            reply.processing_s = time.monotonic() - self._tasks.pop(reply.task_id).received_at
        return replies

    def cancel_all(self) -> None:
        for task_id in self._tasks:
            self.pool.cancel_task(task_id)
        self._tasks.clear()

    def _get_multipage_file(self, key: str, piece: Piece, batch: TaskBatch) -> _ReceivedFile:
        cache = self._multipage_files
        if key in batch.multipage_files:
            cached = cache.pop(key, None)
            cache[key] = cached or _ReceivedFile(self.directory, piece, batch.multipage_files[key])
            if len(cache) > MULTIPAGE_CACHE_SIZE:
                del cache[next(iter(cache))]
        return cache[key]
