"""Write notifications for a watched directory, from inotify.

The kernel reports only writes that pass through this machine, so a network share may send none.
"""

import os
from dataclasses import dataclass

from inotify_simple import INotify, flags

WATCH_MASK = flags.MODIFY | flags.CLOSE_WRITE | flags.MOVED_FROM | flags.MOVED_TO | flags.DELETE


@dataclass(slots=True)
class WriteActivity:
    """What happened to one path since the previous read."""

    write_count: int = 0  # times that it was modified and then closed
    is_open: bool = False  # modified, and not closed yet
    was_closed: bool = False
    was_deleted: bool = False
    was_moved: bool = False  # to another name


class WriteEvents:
    """Reads inotify events, and aggregates them by path."""

    def __init__(self) -> None:
        self._inotify = INotify()
        self._directories: dict[int, str] = {}

    def watch_directory(self, directory: str) -> None:
        """Add or renew a watch. A directory that cannot be watched is still found by polling."""
        try:
            descriptor = self._inotify.add_watch(directory, WATCH_MASK)
        except OSError:
            return
        self._directories[descriptor] = directory

    def read_activity(self, timeout_s: float) -> dict[str, WriteActivity]:
        """Return the activity by path, after waiting up to `timeout_s` for the first event."""
        activities: dict[str, WriteActivity] = {}
        for event in self._inotify.read(round(timeout_s * 1000)):
            if event.mask & flags.IGNORED:
                self._directories.pop(event.wd, None)
            if not event.name or event.wd not in self._directories:
                continue
            path = os.path.join(self._directories[event.wd], event.name)  # noqa: PTH118
            activity = activities.setdefault(path, WriteActivity())
            if event.mask & flags.MODIFY:
                activity.is_open = True
            elif event.mask & flags.CLOSE_WRITE:
                activity.write_count += activity.is_open
                activity.is_open = False
                activity.was_closed = True
            elif event.mask & flags.DELETE:
                activity.was_deleted = True
            elif event.mask & flags.MOVED_FROM:
                activity.was_moved = True
        return activities

    def close(self) -> None:
        self._inotify.close()
