"""`gradeline worker`: run tasks for a daemon on another host."""

import logging
import os
import re
import socket
import threading
import time

from gradeline.jobs.job import Job, get_software_version
from gradeline.monitoring.alarms import log
from gradeline.runtime.job_spec import JobSpec, get_stage_file
from gradeline.runtime.local.pool import POLL_INTERVAL_S
from gradeline.runtime.remote.messages import (
    Disconnect,
    Heartbeat,
    Rejection,
    decode_daemon_message,
    encode,
)
from gradeline.runtime.remote.task_runner import RemoteTaskRunner
from gradeline.runtime.remote.tasks import TaskBatch
from gradeline.transport.keys import KeyFile
from gradeline.transport.tcp import TcpClient
from gradeline_stages.core.errors import UsageError

DISCONNECT_LINGER_MS = 500
_BUILT_IN_REFERENCE = re.compile(r"gradeline(_stages)?\.[\w.]+:\w+")


class RemoteWorker:
    """Connects to a daemon, and runs its tasks in a local pool.

    Parameters
    ----------
    address : str
        The daemon's `tcp://HOST:PORT`.
    key : KeyFile or None
        The worker's CURVE key; None for an unencrypted connection.
    process_count : int
        Number of worker processes.
    local_job : Job or None
        The source of any custom stages. Its model version must equal the daemon's.
    """

    def __init__(
        self, address: str, key: KeyFile | None, process_count: int, local_job: Job | None
    ) -> None:
        self._address = address
        self._local_spec = local_job and JobSpec.from_job(local_job)
        name = f"{socket.gethostname()}:{os.getpid()}"
        self._heartbeat = Heartbeat(
            get_software_version(),
            name,
            local_job.model_version if local_job else None,
            process_count,
            0,
        )
        self._client = TcpClient(address, key)
        self._runner: RemoteTaskRunner | None = None
        self._state = ""
        self._heartbeat_sent_at = 0.0
        self._completed_count = 0

    def run(self, stopping: threading.Event) -> None:
        """Serve until `stopping` is set. Raises UsageError if the daemon rejects this worker."""
        try:
            while not stopping.is_set():
                for data in self._client.receive():
                    self._handle_message(decode_daemon_message(data))
                self._send_heartbeat()
                if self._runner is None:
                    stopping.wait(POLL_INTERVAL_S)
                elif replies := self._runner.collect():
                    self._client.send(encode(TaskBatch(replies)))
                    self._completed_count += len(replies)
        finally:
            self._client.send(encode(Disconnect()))
            self._client.close(DISCONNECT_LINGER_MS)
            if self._runner is not None:
                self._runner.pool.close()
        log("stopped", graded=self._completed_count)

    def _handle_message(self, message: JobSpec | TaskBatch | Rejection) -> None:
        if isinstance(message, Rejection):
            raise UsageError(f"{self._address} refused this worker: {message.reason}")
        if isinstance(message, TaskBatch):
            assert self._runner is not None  # a JobSpec precedes any task
            self._runner.submit(message)
            return
        self._resolve_custom_stages(message)
        if self._runner is None:
            self._runner = RemoteTaskRunner(message, self._heartbeat.processes)
            self._runner.pool.ipc_server.add_wake_sockets(self._client.sockets)
        self._runner.pool.set_job(message)

    def _resolve_custom_stages(self, job_spec: JobSpec) -> None:
        """Refer each custom stage to its local copy: no code is accepted from the network."""
        local_stages = (
            {spec.name: spec for spec in self._local_spec.chain.stages} if self._local_spec else {}
        )
        for spec in job_spec.chain.stages:
            if _BUILT_IN_REFERENCE.fullmatch(spec.reference) and not get_stage_file(spec):
                continue
            if not self._local_spec or spec.name not in local_stages:
                raise UsageError(
                    f"the daemon has the stage '{spec.name}': give this worker a --config with it"
                )
            if self._local_spec.stage_code.get(spec.name) != job_spec.stage_code.get(spec.name):
                raise UsageError(f"the file of the stage '{spec.name}' differs from the daemon's")
            spec.reference = local_stages[spec.name].reference

    def _send_heartbeat(self) -> None:
        if time.monotonic() - self._heartbeat_sent_at < POLL_INTERVAL_S / 2:
            return
        self._heartbeat_sent_at = time.monotonic()
        state = "starting"
        if self._runner is not None:
            pool = self._runner.pool
            while pool.worker_failures:
                log("process_replaced", logging.WARNING, cause=pool.worker_failures.pop())
            if pool.is_ready or self._heartbeat.capacity:
                self._heartbeat.capacity = pool.capacity
                state = "ready"
        if not self._client.is_connected():
            state = "connecting"
            if self._runner is not None:
                self._runner.cancel_all()  # the daemon retries them
        self._client.send(encode(self._heartbeat))
        if state != self._state:
            log(state, address=self._address, graded=self._completed_count)
            self._state = state
