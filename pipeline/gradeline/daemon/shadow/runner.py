"""The thread that feeds the shadow process, and records how it compares with the line."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from gradeline.daemon.periodic_task import PeriodicTask
from gradeline.daemon.shadow import protocol
from gradeline.daemon.shadow.backlog import ShadowBacklog, ShadowTask
from gradeline.daemon.shadow.models import TrialModels, load_trial_models
from gradeline.daemon.shadow.process import ShadowProcess
from gradeline.daemon.shadow.trial_writer import TrialWriter
from gradeline.daemon.tracker import create_view_result
from gradeline.jobs.job import Job
from gradeline.jobs.wood import WoodJob
from gradeline.monitoring.alarms import log
from gradeline.monitoring.status import DaemonStatus
from gradeline.store.shadow_trials import Disagreement, VerdictPair
from gradeline.transport import serialization
from gradeline_stages.core.errors import GradelineError

POLL_INTERVAL_S = 0.1
FLUSH_INTERVAL_S = 1.0
READ_INTERVAL_S = 1.0  # between corrected pieces while live ones wait, or while none is left
RETRY_INTERVAL_S = 10.0
CLOSE_TIMEOUT_S = 5.0


class ShadowRunner:
    """Runs the shadow model of the job that `get_current_job` returns, if it has one.

    The event loop offers pieces to `backlog`. No failure here reaches it: each raises the alarm
    `shadow` in `status`, and pieces are skipped until a retry succeeds.
    """

    def __init__(
        self, store_path: Path, get_current_job: Callable[[], Job], status: DaemonStatus
    ) -> None:
        self.backlog = ShadowBacklog()
        self._store_path = store_path
        self._get_current_job = get_current_job
        self._status = status
        self._process: ShadowProcess | None = None
        self._models: TrialModels | None = None  # as loaded in the process
        self._writer: TrialWriter | None = None
        self._current_job = self._job = get_current_job()  # a recorded piece has its own job
        self._failed_job: Job | None = None
        self._retry_at = self._read_at = 0.0
        self._has_unread_pieces = False
        self._is_finishing = self._is_closing = False
        # Another thread flushes, so that skips are reported while the process gets no CPU time.
        self._writer_lock = threading.RLock()
        self._flush_task = PeriodicTask(self._flush, FLUSH_INTERVAL_S)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def has_ended(self) -> bool:
        """Whether the work is done that was pending at `finish`."""
        return not (self._thread.is_alive() and self._job.config.shadow)

    def finish(self) -> None:
        """End after the backlog and the corrected pieces. Call it after the last offer."""
        self._has_unread_pieces = self._is_finishing = True

    def close(self) -> None:
        """End now, and count the backlog as skipped."""
        self._is_closing = True
        if process := self._process:
            process.kill()
        self._thread.join(CLOSE_TIMEOUT_S)
        self.backlog.skip_all()
        self._flush_task.close()

    def _run(self) -> None:
        while not self._is_closing:
            is_finishing = self._is_finishing
            task = self.backlog.take_task(0 if self._has_unread_pieces else POLL_INTERVAL_S)
            if (current_job := self._get_current_job()) is not self._current_job:
                self._current_job = self._job = current_job
            self._job = task.job if task else self._job
            has_more = self._try_work(task)
            if self._writer and self._writer.is_full:
                self._flush()
            if is_finishing and not (task or has_more):
                break
        self._unload_models()

    def _try_work(self, task: ShadowTask | None) -> bool:
        """Grade `task` and read a corrected piece. Return whether more of those may be unread."""
        job = self._job
        is_graded = has_more = False
        try:
            if not (isinstance(job, WoodJob) and job.config.shadow):
                self._unload_models()
                self._status.alarms.set_alarm("shadow", None)
            elif job is not self._failed_job or time.monotonic() >= self._retry_at:
                if not (self._models and self._models.line_job is job):
                    self._load_models(job)
                is_graded = task is not None and self._grade_task(task)
                has_more = self._read_corrected_piece(is_idle=task is None)
        except Exception as error:  # no failure of the shadow model may stop the line
            self._unload_models()
            self._failed_job, self._retry_at = job, time.monotonic() + RETRY_INTERVAL_S
            if not self._is_closing:
                reason = str(error) if isinstance(error, GradelineError) else repr(error)
                self._status.alarms.set_alarm("shadow", f"the shadow model is off: {reason}")
        if task and not is_graded:
            self.backlog.skip_task(task)
        self._has_unread_pieces = has_more
        return has_more

    def _load_models(self, job: WoodJob) -> None:
        models = load_trial_models(job)
        files_by_version = zip(
            models.versions, (models.line_files, models.shadow_files), strict=True
        )
        with self._writer_lock:
            self._flush()
            self._writer = TrialWriter(self._store_path, dict(files_by_version))
        self._status.shadow_model = None
        assert job.config.shadow is not None
        self._process = self._process or ShadowProcess(self._store_path, job.config.shadow.niceness)
        self._process.send_request(models.create_load_request())
        self._models = models
        self._status.shadow_model = models.shadow_job.model_version
        self._status.alarms.set_alarm("shadow", None)
        log("shadow_ready", model=job.model_version, shadow_model=self._status.shadow_model)

    def _unload_models(self) -> None:
        if self._process:
            self._process.close()
        self._process = self._models = self._status.shadow_model = None

    def _grade_task(self, task: ShadowTask) -> bool:
        """Record the shadow model's verdicts on `task`, and return whether they are comparable."""
        assert self._process and self._writer
        views = [
            view.create_piece(create_view_result(view, task.verdicts[0].piece_id, task.job))
            for view in task.views
        ]
        request = protocol.GradeRequest([verdict.grade for verdict in task.verdicts])
        frames = serialization.pack_batch(list(map(serialization.serialize_piece, views)))
        verdicts = self._process.send_request(request, frames).verdicts
        if not verdicts:
            return False
        with self._writer_lock:
            for line, shadow in zip(task.verdicts, verdicts, strict=True):
                pair = VerdictPair(line.status, line.grade or "", shadow.status, shadow.grade or "")
                self._writer.pair_counts[pair] += 1
                if shadow.result_line:
                    self._writer.disagreements.append(
                        Disagreement(line.piece_id, shadow.result_line, shadow.thumbnails)
                    )
        self._status.alarms.increment("shadow_graded", len(verdicts))
        return True

    def _read_corrected_piece(self, is_idle: bool) -> bool:
        """Read one corrected piece if that is due, and return whether more may be unread."""
        assert self._process and self._writer
        if self.backlog.is_paused:
            return False
        is_due = time.monotonic() >= self._read_at
        if not (is_due or (is_idle and (self._has_unread_pieces or self._is_finishing))):
            return self._has_unread_pieces
        readings = self._process.send_request(protocol.ReadRequest()).readings
        self._read_at = time.monotonic() + READ_INTERVAL_S
        with self._writer_lock:  # at once, since the process finds the next one in the store
            self._writer.readings = list(readings)
            return bool(readings) and self._flush()

    def _flush(self) -> bool:
        if skipped_count := self.backlog.pop_skipped_count():
            self._status.alarms.increment("shadow_skipped", skipped_count)
        with self._writer_lock:
            if self._writer is None:
                return True
            self._writer.skipped_count += skipped_count
            return self._writer.flush()
