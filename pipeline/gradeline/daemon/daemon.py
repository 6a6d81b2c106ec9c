"""The daemon's life cycle: start-up, the event loop, signals, and draining."""

import contextlib
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable

from gradeline.daemon import systemd
from gradeline.daemon.console_watcher import POLL_INTERVAL_S, ConsoleWatcher
from gradeline.daemon.disk_alarm import DISK_CHECK_INTERVAL_S, update_disk_alarm
from gradeline.daemon.event_loop import EventLoop
from gradeline.daemon.job_registry import JobRegistry
from gradeline.daemon.lot_selector import LotSelector
from gradeline.daemon.periodic_task import PeriodicTask
from gradeline.daemon.publisher import ResultPublisher, ResultSink
from gradeline.jobs.job import Job
from gradeline.monitoring.alarms import Alarms, log
from gradeline.monitoring.endpoints import MonitorServer
from gradeline.monitoring.status import DaemonStatus
from gradeline.outputs.plant.manager import OutputManager
from gradeline.outputs.recorder import Recorder
from gradeline.outputs.store_writer import BackgroundStoreWriter
from gradeline.runtime.executor import SupervisedExecutor
from gradeline.runtime.local.pool import LocalExecutor
from gradeline.runtime.remote.executor import RemoteExecutor
from gradeline.sources.factory import Source
from gradeline.sources.input_queue import InputQueue
from gradeline.transport.listeners import BIND_RETRY_S, create_listener
from gradeline_stages.core.errors import GradelineError
from gradeline_stages.core.lot import Lot

PERIODIC_TASK_INTERVAL_S = 0.5
# How long a peer may make no progress on pending verdicts: after a signal, and after a replay.
STOP_DRAIN_TIMEOUT_S = 2.0
END_DRAIN_TIMEOUT_S = 10.0


class Daemon:
    """Grades pieces with `job` and passes the results to `result_sink`.

    `load_job` is called for each reload. It must run in the main thread, which gets the signals.
    """

    def __init__(
        self, job: Job, load_job: Callable[[], Job], result_sink: ResultSink, alarms: Alarms
    ) -> None:
        self.status = DaemonStatus(alarms)
        self._jobs = JobRegistry(job, load_job, self.status)
        self._result_sink = result_sink
        self._config = job.config
        self._input_queue = InputQueue(job.config.line.queue_pieces, job.config.line.queue_mb * 1e6)
        self._is_reload_due = False
        self._source_error: BaseException | None = None
        self._periodic_tasks_at = 0.0

    def run(
        self,
        sources: list[Source],
        has_monitor: bool,
        has_console: bool = False,
        lot: Lot | None = None,
    ) -> None:
        """Run until all `sources` have ended or a signal stops them, and then drain.

        `has_monitor` serves the HTTP endpoints. `has_console` follows a console's rules and model.
        `lot` replaces the store's current lot. A source's first error is raised after draining.
        """
        config = self._config
        status = self.status
        job = self._jobs.current
        sys.setswitchinterval(0.001)  # bounds the time that a camera thread holds the GIL
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, self._on_signal)
        with contextlib.ExitStack() as stack:
            store = recorder = port = None
            if config.store.path:
                store = stack.enter_context(contextlib.closing(self._open_store()))
                check_disk = functools.partial(update_disk_alarm, config.store, status.alarms)
                check_disk()
                stack.callback(PeriodicTask(check_disk, DISK_CHECK_INTERVAL_S).close)
            lot_selector = LotSelector(store.path if store else None, status)
            stack.callback(lot_selector.close)
            if lot:
                lot_selector.select_lot(lot, "option")
            if config.recording:
                recorder = Recorder(config.recording, status.alarms)
                stack.callback(recorder.close)
            if has_monitor:
                listen = functools.partial(
                    create_listener, "monitor", config.monitor.host, config.monitor.port
                )
                server = MonitorServer(status, listen, BIND_RETRY_S)
                stack.callback(server.shutdown)
                port = server.server_port
            output_manager = OutputManager(
                config, status, self._jobs.select_rule_set, lot_selector.select_lot
            )
            stack.callback(output_manager.close)
            executor = stack.enter_context(
                RemoteExecutor(job, status.alarms)
                if config.remote
                else LocalExecutor(job, job.replicas)
            )
            stack.callback(self._input_queue.stopping.set)
            log("starting", workers=sum(job.replicas), port=port)
            while not (
                (executor.is_ready and output_manager.has_started)
                or self._input_queue.stopping.is_set()
            ):
                self._poll_while_idle(executor, output_manager)
            publisher = ResultPublisher(
                config, status, self._result_sink, store, recorder, output_manager
            )
            event_loop = EventLoop(
                self._input_queue, self._jobs, executor, store, publisher, output_manager, status
            )
            shadow = None
            if store and job.rules:
                from gradeline.daemon.shadow.runner import ShadowRunner  # imports wood's stages

                shadow = ShadowRunner(store.path, lambda: self._jobs.current, status)
                stack.callback(shadow.close)
                event_loop.on_verdict = shadow.backlog.offer
            if has_console and config.store.path:
                watcher = ConsoleWatcher(config.store.path, status, self._request_reload)
                stack.callback(PeriodicTask(watcher.poll_store, POLL_INTERVAL_S).close)
            self._run_event_loop(sources, event_loop, executor)
            self._drain(executor, output_manager)
            if shadow:  # a replay waits for it, unless a signal has stopped it
                shadow.finish()
                while not (shadow.has_ended or self._input_queue.stopping.is_set()):
                    self._poll_while_idle(executor, output_manager)
        log("stopped", **status.get_counts(), **status.alarms.get_counts())
        if self._source_error:
            raise self._source_error

    def _open_store(self) -> BackgroundStoreWriter:
        fail_safe_grade = self._config.line.fail_safe_grade
        return BackgroundStoreWriter(
            self._config.store, fail_safe_grade, self.status.alarms, self._input_queue.notify
        )

    def _run_event_loop(
        self, sources: list[Source], event_loop: EventLoop, executor: SupervisedExecutor
    ) -> None:
        threads = [
            threading.Thread(target=self._run_source, args=(source,), daemon=True)
            for source in sources
        ]
        for thread in threads:
            thread.start()
        self.status.state = "ready"
        self._jobs.report_versions("ready")
        systemd.notify("READY=1")
        while True:
            if self._is_reload_due:
                self._is_reload_due = False
                self._jobs.reload()
            if not event_loop.advance(has_sources=any(thread.is_alive() for thread in threads)):
                return
            self._run_periodic_tasks(executor)
            event_loop.wait()

    def _drain(self, executor: SupervisedExecutor, output_manager: OutputManager) -> None:
        """Wait for the plant outputs to deliver their pending verdicts."""
        output_manager.stop(
            STOP_DRAIN_TIMEOUT_S if self._input_queue.stopping.is_set() else END_DRAIN_TIMEOUT_S
        )
        self.status.state = "draining"
        while not output_manager.has_ended:
            self._poll_while_idle(executor, output_manager)

    def _poll_while_idle(self, executor: SupervisedExecutor, output_manager: OutputManager) -> None:
        output_manager.poll_outputs()
        executor.collect()
        self._run_periodic_tasks(executor)

    def _run_periodic_tasks(self, executor: SupervisedExecutor) -> None:
        status = self.status
        now = status.last_tick_at = time.monotonic()
        if now - self._periodic_tasks_at < PERIODIC_TASK_INTERVAL_S or status.state == "starting":
            return
        self._periodic_tasks_at = now
        systemd.notify("WATCHDOG=1")
        while executor.worker_failures:
            status.alarms.increment("worker_restarts")
            status.alarms.raise_alarm(
                "worker_lost", f"a worker {executor.worker_failures.pop()}, and was replaced"
            )
        status.alarms.get_active()  # clears the expired alarms
        if self._input_queue.stopping.is_set():
            status.state = "draining"
            systemd.notify("STOPPING=1")

    def _run_source(self, source: Source) -> None:
        try:
            source(self._input_queue, self.status.alarms)
        except Exception as error:
            is_expected = isinstance(error, GradelineError)
            self._source_error = (
                error if is_expected else GradelineError(f"a source failed: {error!r}")
            )
            self._input_queue.stopping.set()
        self._input_queue.notify()

    def _request_reload(self) -> None:
        self._is_reload_due = True

    def _on_signal(self, signal_number: int, _: object) -> None:
        if signal_number == signal.SIGHUP:
            self._request_reload()
        elif signal_number == signal.SIGINT and self._input_queue.stopping.is_set():
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the drain
        else:
            self._input_queue.stopping.set()
