"""Whether a watched directory, which may be on a network share, is available."""

import contextlib
import os
from pathlib import Path

from gradeline.store.file_systems import NETWORK_FILE_SYSTEMS

FSTAB = Path("/etc/fstab")


class MountMonitor:
    """Remembers the mount points above a directory.

    An unmounted share leaves an empty directory, which would otherwise look like an idle line.
    """

    def __init__(self, fstab: Path = FSTAB) -> None:
        self._mount_points: set[Path] = set()
        with contextlib.suppress(OSError):
            for fields in map(str.split, fstab.read_text(errors="replace").splitlines()):
                if len(fields) > 2 and fields[2] in NETWORK_FILE_SYSTEMS and fields[0][0] != "#":
                    self._mount_points.add(Path(fields[1].replace(r"\040", " ")))

    def get_failure_reason(self, directory: Path) -> str | None:
        """Return why the resolved path `directory` is unavailable, or None if it is available."""
        for path in (directory, *directory.parents):
            if os.path.ismount(path):
                self._mount_points.add(path)
                break
            if path in self._mount_points:
                return f"{path} is not mounted: waiting for {directory}"
        try:
            os.scandir(directory).close()
        except OSError as error:
            return f"{directory} cannot be listed ({error.strerror}): waiting for it"
        return None
