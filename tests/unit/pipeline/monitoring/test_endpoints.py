import pytest

from gradeline.monitoring.alarms import Alarms
from gradeline.monitoring.endpoints import create_metric_registry
from gradeline.monitoring.status import DaemonStatus
from gradeline_stages.core.result import Result


@pytest.mark.parametrize(
    ("name", "labels", "expected"),
    [
        ("gradeline_entered_total", {}, 3),
        ("gradeline_in_flight", {}, 1),
        ("gradeline_healthy", {}, 0),
        ("gradeline_verdicts_total", {"status": "ok", "grade": "A"}, 2),
        ("gradeline_verdicts_total", {"status": "failed", "grade": ""}, 0),
        ("gradeline_latency_seconds_bucket", {"le": "0.02"}, 1),
        ("gradeline_latency_seconds_count", {}, 2),
        ("gradeline_latency_seconds_created", {}, None),
        ("gradeline_alarm", {"alarm": "late"}, 1),
        ("gradeline_alarm", {"alarm": "store"}, 0),
    ],
)
def test_a_metric_follows_the_status(name, labels, expected):
    status = DaemonStatus(Alarms())
    registry = create_metric_registry(status)
    status.entered_count = 3
    status.alarms.set_alarm("late", "a piece was late")
    for latency_ms in (20, 300):
        status.record_result(
            Result(source="a", piece_id="a", status="ok", grade="A", latency_ms=latency_ms)
        )
    assert registry.get_sample_value(name, labels) == expected
