"""The state, counts and health of a running daemon."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import msgspec
from prometheus_client import Histogram

from gradeline.monitoring.alarms import Alarms
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.result import Result

LATENCY_BUCKETS_S = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
STALLED_AFTER_S = 5.0
MAX_CONSECUTIVE_FAILURES = 20
CAMERA_FAULT_ALARMS = ("camera_lost", "view_blocked")


def _create_latency_histogram() -> Histogram:
    description = "From a piece's end to its verdict"
    return Histogram(
        "gradeline_latency_seconds", description, buckets=LATENCY_BUCKETS_S, registry=None
    )


@dataclass
class DaemonStatus:
    """Written by the event loop, but for `lot` and `shadow_model`, and read by other threads."""

    alarms: Alarms
    state: str = "starting"  # then "ready" and "draining"
    model: str = ""
    shadow_model: str | None = None  # while it is loaded
    rules: str = ""
    rule_set: int = 0  # as the sorter chose; 0 is the config's own
    lot: Lot | None = None  # of the pieces that enter now; `LotSelector` sets it
    entered_count: int = 0
    is_busy: bool = False
    verdict_counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by status and grade
    latency_histogram: Histogram = field(default_factory=_create_latency_histogram)
    consecutive_failures: int = 0
    started_at: float = field(default_factory=time.monotonic)
    last_tick_at: float = field(default_factory=time.monotonic)

    def record_result(self, result: Result) -> None:
        """Count the published `result` and its latency."""
        self.verdict_counts[result.status, result.grade or ""] += 1
        self.consecutive_failures = (
            self.consecutive_failures + 1 if result.status == "failed" else 0
        )
        self.latency_histogram.observe((result.latency_ms or 0) / 1000)

    def get_counts(self) -> dict[str, int]:
        """Return the number of pieces entered, in flight, and with each status."""
        counts = dict.fromkeys(("ok", "review", "failed", "empty"), 0)
        for (status, _), count in dict(self.verdict_counts).items():
            counts[status] += count
        entered = self.entered_count
        return {"entered": entered, **counts, "in_flight": entered - sum(counts.values())}

    def get_health_problems(self) -> list[str]:
        """Return the faults, and the state unless it is "ready". Empty means healthy."""
        return [f"it is {self.state}"] * (self.state != "ready") + self.get_faults()

    def get_faults(self) -> list[str]:
        """Return a message for a stalled loop, consecutive failures, and each camera fault."""
        problems = []
        if time.monotonic() - self.last_tick_at > STALLED_AFTER_S:
            problems.append("its loop has stalled")
        if self.consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
            problems.append(f"the last {self.consecutive_failures} pieces failed")
        camera_alarms = [
            alarm for alarm in self.alarms.get_active() if alarm["alarm"] in CAMERA_FAULT_ALARMS
        ]
        return problems + [
            f"{alarm['camera']} sees nothing: {alarm['message']}" for alarm in camera_alarms
        ]

    def get_snapshot(self) -> dict[str, Any]:
        """Return the JSON body of /status."""
        grades = {
            grade: count
            for (status, grade), count in dict(self.verdict_counts).items()
            if status == "ok"
        }
        return {
            "format_version": 1,
            "state": self.state,
            "problems": self.get_health_problems(),
            "uptime_s": round(time.monotonic() - self.started_at),
            "model": self.model,
            "shadow_model": self.shadow_model,
            "rules": self.rules,
            "rule_set": self.rule_set,
            "lot": msgspec.to_builtins(self.lot),
            "pieces": self.get_counts(),
            "ok_by_grade": dict(sorted(grades.items())),
            "events": self.alarms.get_counts(),
            "alarms": self.alarms.get_active(),
        }
