"""The `disk_space` alarm, which comes while there is still time to archive."""

import contextlib
import time
from pathlib import Path

from gradeline.monitoring.alarms import Alarms
from gradeline.settings.line import StoreSettings
from gradeline.store.connection import StoreError
from gradeline.store.disk_space import DiskSpace, measure_disk_space
from gradeline.store.schema import open_for_reading
from gradeline_stages.core.errors import UsageError

DISK_CHECK_INTERVAL_S = 60.0


def update_disk_alarm(settings: StoreSettings, alarms: Alarms) -> None:
    """Raise or clear `disk_space` for the store of `settings`."""
    path = Path(str(settings.path))
    # A store that cannot be read has its own alarm.
    with (
        contextlib.suppress(UsageError, StoreError, OSError),
        contextlib.closing(open_for_reading(path)) as connection,
    ):
        space = measure_disk_space(connection, path, time.time())
        alarms.set_alarm("disk_space", _describe_shortage(space, settings))


def _describe_shortage(space: DiskSpace, settings: StoreSettings) -> str | None:
    free = f"the disk of {settings.path} has {space.free_bytes / 1e6:,.0f} MB free"
    remedy = "free some space, or run `gradeline archive`"
    if space.free_bytes < settings.min_free_mb * 1e6:
        return f"{free}, below store.min_free_mb = {settings.min_free_mb:g}: {remedy}"
    available_bytes = space.free_bytes + space.reusable_bytes
    if available_bytes < settings.min_free_days * space.growth_bytes_per_day:
        day_count = available_bytes / space.growth_bytes_per_day
        return f"{free}, and will be full in about {day_count:.0f} days: {remedy}"
    return None
