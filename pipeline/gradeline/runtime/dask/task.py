"""The function that runs on a Dask worker. Each thread passes its batches to a child process."""

import copy
import hashlib
import threading
import time
from pathlib import Path

import msgspec

from gradeline.jobs.job import get_software_version
from gradeline.runtime.job_spec import JobSpec, get_stage_file
from gradeline.runtime.remote.task_runner import RemoteTaskRunner
from gradeline.runtime.remote.tasks import TaskBatch, TaskMessage
from gradeline_stages.core.errors import UsageError

IDLE_TIMEOUT_S = 15.0


class TaskBatchResult(msgspec.Struct):
    replies: list[TaskMessage]
    seconds_per_piece: float


class _DaskWorkerSession:
    """A task runner for one run, with local copies of the custom stages' files."""

    def __init__(self, run_id: str, job_spec: JobSpec) -> None:
        self.run_id = run_id
        self._runner = RemoteTaskRunner(job_spec, 1)
        job_spec = copy.deepcopy(job_spec)
        for spec in job_spec.chain.stages:
            if file := get_stage_file(spec):
                code = job_spec.stage_code[spec.name]
                path = self._runner.directory / hashlib.sha256(code).hexdigest() / Path(file).name
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(code)
                spec.reference = spec.reference.replace(file, str(path))
        self._runner.pool.set_job(job_spec)

    def run_batch(self, batch: TaskBatch) -> TaskBatchResult:
        started_at = time.monotonic()
        replies = []
        self._runner.submit(batch)
        while len(self._runner):
            replies += self._runner.collect()
        return TaskBatchResult(replies, (time.monotonic() - started_at) / len(replies))

    def close(self) -> None:
        self._runner.pool.close()


# A timer closes each idle session, since a client that has crashed cannot end its run.
_idle_sessions: dict[_DaskWorkerSession, threading.Timer] = {}
_lock = threading.Lock()


def run_task_batch(
    client_version: str,
    run_id: str,
    job_spec: bytes,
    tasks: bytes,
    multipage_files: dict[str, bytes],
) -> bytes:
    """Run a batch of tasks, and return its TaskBatchResult as MessagePack.

    Parameters
    ----------
    client_version : str
        The client's version of Gradeline. A different one raises UsageError.
    run_id : str
        Batches of the same run reuse a child process.
    job_spec, tasks : bytes
        A JobSpec and a list of TaskMessage, as MessagePack.
    multipage_files : dict
        File contents by `TaskMessage.multipage_key`.
    """
    if client_version != get_software_version():
        raise UsageError(
            f"a worker has Gradeline {get_software_version()}, and the client {client_version}"
        )
    with _lock:
        if session := next((idle for idle in _idle_sessions if idle.run_id == run_id), None):
            _idle_sessions.pop(session).cancel()
    session = session or _DaskWorkerSession(run_id, msgspec.msgpack.decode(job_spec, type=JobSpec))
    try:
        batch_result = session.run_batch(
            TaskBatch(msgspec.msgpack.decode(tasks, type=list[TaskMessage]), multipage_files)
        )
    except BaseException:
        session.close()
        raise
    with _lock:
        timer = _idle_sessions[session] = threading.Timer(IDLE_TIMEOUT_S, _close_if_idle, [session])
        timer.daemon = True
        timer.start()
    return msgspec.msgpack.encode(batch_result)


def _close_if_idle(session: _DaskWorkerSession) -> None:
    with _lock:
        if _idle_sessions.pop(session, None):
            session.close()
