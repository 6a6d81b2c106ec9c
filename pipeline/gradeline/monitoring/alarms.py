"""Thread-safe alarms and counters, and structured logging."""

import json
import logging
import threading
import time
from collections import Counter
from datetime import UTC, datetime

LOGGER = logging.getLogger("gradeline")
ALARM_HOLD_S = 60.0
ALARM_NAMES = (
    *("camera_lost", "lost_lines", "bad_block", "piece_length", "view_missing", "view_blocked"),
    *("late", "overload", "worker_lost", "reload_refused", "store", "recording", "output"),
    *("lamp_drift", "streak", "grade_mix"),
    *("modbus", "opcua", "mqtt", "output_lost", "plc_id", "rule_set"),
    *("input_lost", "input_incomplete", "monitor", "console", "remote"),
    *("lot", "disk_space", "shadow"),
)
# Other alarms are logged only when first raised: their messages may change with every piece.
ALARMS_LOGGED_PER_MESSAGE = ("modbus", "opcua", "mqtt", "rule_set", "reload_refused", "shadow")
COUNTER_NAMES = (
    "lines",
    "lost_lines",
    "dropped_results",
    "dropped_recordings",
    "dropped_output",
    "recorded",
    "worker_restarts",
    "remote_pieces",
    "lost_inputs",
)


def log(event: str, level: int = logging.INFO, **details: object) -> None:
    """Log `event` at `level`, with `details` as further JSON keys."""
    LOGGER.log(level, event, extra={"details": details})


class JsonLogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": timestamp, "level": record.levelname.lower(), "event": record.getMessage()}
        return json.dumps(entry | getattr(record, "details", {}), default=str)


def log_to_standard_error() -> None:
    """Write the daemon's log to standard error as JSON lines."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLogFormatter())
    LOGGER.addHandler(handler)
    LOGGER.setLevel(logging.INFO)


class Alarms:
    """The active alarms, by name and camera, and the event counters."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active: dict[tuple[str, str], tuple[str, float]] = {}
        self._counts: Counter[str] = Counter(dict.fromkeys(COUNTER_NAMES, 0))

    def raise_alarm(
        self, alarm: str, message: str, camera: str = "", hold_s: float = ALARM_HOLD_S
    ) -> None:
        """Activate `alarm` for `camera` with `message`, until `hold_s` seconds from now."""
        with self._lock:
            previous = self._active.get((alarm, camera))
            self._active[alarm, camera] = (message, time.monotonic() + hold_s)
        if previous is None or (alarm in ALARMS_LOGGED_PER_MESSAGE and previous[0] != message):
            log("alarm", logging.WARNING, alarm=alarm, camera=camera or None, message=message)

    def set_alarm(self, alarm: str, message: str | None, camera: str = "") -> None:
        """Activate `alarm` for `camera` indefinitely, or clear it if `message` is None."""
        if message is not None:
            self.raise_alarm(alarm, message, camera, float("inf"))
            return
        with self._lock:
            was_active = self._active.pop((alarm, camera), None)
        if was_active:
            log("alarm_cleared", alarm=alarm, camera=camera or None)

    def get_active(self) -> list[dict[str, str]]:
        """Clear the expired alarms, and return the name, camera and message of the others."""
        with self._lock:
            active = dict(self._active)
            now = time.monotonic()
        for (alarm, camera), (_, expires_at) in active.items():
            if expires_at < now:
                self.set_alarm(alarm, None, camera)
        return [
            {"alarm": alarm, "camera": camera, "message": message}
            for (alarm, camera), (message, expires_at) in active.items()
            if expires_at >= now
        ]

    def increment(self, event: str, amount: int = 1) -> None:
        """Add `amount` to the counter `event`."""
        with self._lock:
            self._counts[event] += amount

    def report_lost_input(self, message: str, camera: str = "", count: int = 1) -> None:
        """Record that `count` inputs will never get a verdict, for the reason in `message`.

        Each call is logged and raises the alarm `input_lost`. The total appears in the daemon's
        summary and makes its exit status 1.
        """
        self.increment("lost_inputs", count)
        log("input_lost", logging.ERROR, camera=camera or None, count=count, message=message)
        self.raise_alarm("input_lost", message, camera)

    def get_counts(self) -> dict[str, int]:
        """Return a copy of the counters."""
        with self._lock:
            return dict(self._counts)
