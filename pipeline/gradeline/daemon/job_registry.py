"""Select the job of each piece: reloads, the sorter's rule sets, and recorded jobs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gradeline.jobs.job import Job
from gradeline.monitoring.alarms import log
from gradeline.monitoring.status import DaemonStatus
from gradeline.sources.input_queue import InputPiece
from gradeline_stages.core.errors import GradelineError, UsageError
from gradeline_stages.grading.rules.rule_set import Rules

DEFAULT_HANG_TIMEOUT_S = 30.0  # where pieces have no deadline


class JobRegistry:
    """One preloaded job for each rule set. Number 0 is `job`; `load_job` loads it again."""

    def __init__(self, job: Job, load_job: Callable[[], Job], status: DaemonStatus) -> None:
        self._jobs = load_rule_set_jobs(_configure_for_daemon(job))
        self._load_job = load_job
        self._status = status
        self.review_reason: str | None = None  # forced on every piece while the rule set is unknown
        self._recorded_job_cache: tuple[Job, Job] | None = None
        if len(self._jobs) > 1 and job.config.camera:  # its choice did not survive a restart
            self._set_review_reason("the sorter has not yet said which rule set it wants")

    @property
    def current(self) -> Job:
        return self._jobs[self._status.rule_set]

    def get_job(self, input_piece: InputPiece) -> Job:
        """Return the job recorded with `input_piece`, or else the current one."""
        if input_piece.job is None:
            return self.current
        if self._recorded_job_cache is None or self._recorded_job_cache[0] is not input_piece.job:
            self._recorded_job_cache = (input_piece.job, _configure_for_daemon(input_piece.job))
        return self._recorded_job_cache[1]

    def reload(self) -> None:
        """Replace the model and the rules for new pieces. A failure raises `reload_refused`."""
        try:
            jobs = load_rule_set_jobs(self._jobs[0].with_resources_from(self._load_job()))
            is_renumbered = [job.grades for job in jobs] != [job.grades for job in self._jobs]
            if is_renumbered and self.current.config.modbus:
                raise UsageError("grades: the sorter knows them by number, so restart to change")
        except Exception as error:  # no failure of a reload may stop the line
            reason = str(error) if isinstance(error, GradelineError) else repr(error)
            self._status.alarms.set_alarm(
                "reload_refused", f"the old model and rules stay: {reason}"
            )
            return
        self._status.alarms.set_alarm("reload_refused", None)
        self._jobs = jobs
        self.report_versions("reloaded")

    def select_rule_set(self, number: int) -> None:
        """Switch to the rule set `number`. 0, which a PLC writes at start-up, changes nothing."""
        is_known = number < len(self._jobs)
        self._set_review_reason(
            None if is_known else f"the sorter asks for the unknown rule set {number}"
        )
        if is_known and number not in (0, self._status.rule_set):
            self._status.rule_set = number
            self.report_versions("rule_set_selected")

    def report_versions(self, event: str) -> None:
        """Copy the current versions to the status, and log them as `event`."""
        status = self._status
        status.model = self.current.model_version
        status.rules = self.current.rules_version
        log(event, model=status.model, rules=status.rules)

    def _set_review_reason(self, review_reason: str | None) -> None:
        self.review_reason = review_reason
        self._status.alarms.set_alarm("rule_set", review_reason)


def load_rule_set_jobs(job: Job) -> list[Job]:
    """Return `job`, followed by a copy for each file in `modbus.rule_sets`."""
    jobs = [job]
    for number, file in enumerate(job.config.modbus.rule_sets if job.config.modbus else [], 1):
        try:
            if job.rules is None:
                raise UsageError("forms are read by their templates, and have no rule sets")
            rules = Rules.load(Path(file))
            rules.check_classes(job.resources.classes)
            jobs.append(
                job.with_resources_from(replace(job, resources=replace(job.resources, rules=rules)))
            )
        except UsageError as error:
            raise UsageError(f"modbus.rule_sets[{number}]: {error}") from error
    return jobs


def _configure_for_daemon(job: Job) -> Job:
    """Return `job` with kernel warm-up, the thumbnail stage and the daemon's hang timeout."""
    config = job.config
    if config.hang_timeout_s is None:
        can_wait = any(camera.source == "folder" for camera in config.camera)
        timeout_s = DEFAULT_HANG_TIMEOUT_S if can_wait else max(config.line.deadline_ms / 2000, 1)
        job = job.with_config(hang_timeout_s=timeout_s)
    if config.store.path and config.store.thumbnails != "none":
        job = job.with_stage(job.get_thumbnail_stage())
    job.warm_up_finalization()
    return replace(job, needs_warm_up=True)
