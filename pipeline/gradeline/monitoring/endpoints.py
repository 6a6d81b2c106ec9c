"""The daemon's HTTP endpoints: /metrics for Prometheus, /health and /status."""

import json
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from gradeline.monitoring.alarms import ALARM_NAMES
from gradeline.monitoring.status import DaemonStatus
from gradeline_stages.core.errors import UsageError


class _StatusCollector(Collector):
    """Exports the counters and alarms of /status, so that the two endpoints always agree."""

    def __init__(self, status: DaemonStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        versions = {"model": status.model, "rules": status.rules}
        yield InfoMetricFamily("gradeline", "Versions of the model and the rules", versions)
        yield CounterMetricFamily("gradeline_entered", "Pieces that entered", status.entered_count)
        verdicts = CounterMetricFamily(
            "gradeline_verdicts", "Verdicts given", labels=["status", "grade"]
        )
        for labels, count in ({("failed", ""): 0} | dict(status.verdict_counts)).items():
            verdicts.add_metric(labels, count)
        yield verdicts
        for event, count in status.alarms.get_counts().items():
            yield CounterMetricFamily(
                f"gradeline_{event}", event.replace("_", " ").capitalize(), count
            )
        alarms = GaugeMetricFamily("gradeline_alarm", "1 while an alarm is up", labels=["alarm"])
        active = {alarm["alarm"] for alarm in status.alarms.get_active()}
        for alarm in ALARM_NAMES:
            alarms.add_metric([alarm], alarm in active)
        yield alarms


def create_metric_registry(status: DaemonStatus) -> CollectorRegistry:
    """Return the Prometheus registry of the metrics of `status` and of this process."""
    disable_created_metrics()
    registry = CollectorRegistry()
    healthy = Gauge("gradeline_healthy", "1 while /health returns 200", registry=registry)
    healthy.set_function(lambda: not status.get_health_problems())
    in_flight = Gauge("gradeline_in_flight", "Pieces with no verdict yet", registry=registry)
    in_flight.set_function(lambda: status.get_counts()["in_flight"])
    registry.register(status.latency_histogram)
    registry.register(_StatusCollector(status))
    ProcessCollector(registry=registry)
    return registry


class MonitorServer(socketserver.ThreadingTCPServer):
    """Serves `status` from a thread, on the socket that `create_listener` returns.

    While `create_listener` raises UsageError, the `monitor` alarm is active and the call is
    repeated every `retry_interval_s` seconds.
    """

    daemon_threads = True

    def __init__(
        self,
        status: DaemonStatus,
        create_listener: Callable[[], socket.socket],
        retry_interval_s: float,
    ) -> None:
        socketserver.BaseServer.__init__(self, ("", 0), _make_handler(status))
        self._alarms = status.alarms
        self._create_listener = create_listener
        self._retry_interval_s = retry_interval_s
        self._stopping = threading.Event()
        self.server_port: int | None = None  # None until it listens
        self._try_listen()
        threading.Thread(target=self._serve_when_listening, daemon=True).start()

    def shutdown(self) -> None:
        """Stop serving or retrying, without waiting for the thread."""
        self._stopping.set()

    def handle_error(self, *_: object) -> None:
        """Ignore a client that disconnects."""

    def _try_listen(self) -> None:
        try:
            self.socket = self._create_listener()
        except UsageError as error:
            self._alarms.set_alarm("monitor", str(error))
        else:
            self.server_port = self.socket.getsockname()[1]
            self._alarms.set_alarm("monitor", None)

    def _serve_when_listening(self) -> None:
        while self.server_port is None:
            if self._stopping.wait(self._retry_interval_s):
                return
            self._try_listen()
        self.timeout = 0.2
        with self.socket:
            while not self._stopping.is_set():
                self.handle_request()


def _make_handler(status: DaemonStatus) -> type[BaseHTTPRequestHandler]:
    registry = create_metric_registry(status)

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            code = HTTPStatus.OK
            content_type = "application/json"
            if path == "/metrics":
                body = generate_latest(registry)
                content_type = CONTENT_TYPE_PLAIN_0_0_4
            elif path == "/status":
                body = json.dumps(status.get_snapshot()).encode()
            elif path == "/health":
                problems = status.get_health_problems()
                code = HTTPStatus.SERVICE_UNAVAILABLE if problems else code
                body = json.dumps({"healthy": not problems, "problems": problems}).encode()
            else:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            self.send_response(code)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    return Handler
