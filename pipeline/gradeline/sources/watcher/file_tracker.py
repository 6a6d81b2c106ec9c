"""Follow the files of a watched directory through writes, renames, overwrites and deletions."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from gradeline.sources.watcher.content_sample import ContentSample, is_overwritten, read_sample
from gradeline.sources.watcher.write_events import WriteActivity
from gradeline_stages.core.filenames import escape_filename

# A file that moves between two directories during a scan can be absent from both listings.
MISSING_SCAN_LIMIT = 3


class FileSignature(NamedTuple):
    size: int
    mtime_ns: int
    inode: int


@dataclass(slots=True, eq=False)
class TrackedFile:
    """One file. It is pending from a change until its pages are in the daemon's queue."""

    path: str
    signature: FileSignature
    changed_at: float
    is_pending: bool = True
    is_link: bool = False  # its inode has other names, so it does not identify the file
    is_open: bool = False  # a local writer has modified it and not closed it
    was_written: bool = False  # it is known to have new data, and not only a new mtime
    unobserved_write_count: int = 0  # of local writes whose content was never sampled
    revision: int = 0  # incremented by every change
    retry_at: float = 0.0
    missing_scan_count: int = 0
    sample: ContentSample | None = None
    graded_sample: ContentSample | None = None
    graded_size: int | None = None
    page_checksums: list[int] = field(default_factory=list)  # of the pages already submitted

    def mark_graded(self) -> None:
        self.is_pending = self.was_written = False
        self.graded_sample = self.sample
        self.graded_size = self.signature.size
        self.unobserved_write_count = 0


def read_signature(path: str) -> tuple[FileSignature, bool] | None:
    """Return the signature of `path` and whether it is a link, or None if it does not exist."""
    try:
        status = os.lstat(path)
        if is_symlink := stat.S_ISLNK(status.st_mode):
            status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    signature = FileSignature(status.st_size, status.st_mtime_ns, status.st_ino)
    return signature, is_symlink or status.st_nlink > 1


class FileTracker:
    """Calls `report_loss` with a message for each version of a file that vanishes ungraded."""

    def __init__(self, report_loss: Callable[[str], None], clock: Callable[[], float]) -> None:
        self._report_loss = report_loss
        self._clock = clock
        self._by_path: dict[str, TrackedFile] = {}
        self._by_inode: dict[int, TrackedFile] = {}
        self._missing: set[TrackedFile] = set()
        self._written_absent_paths: set[str] = set()
        self._is_listed = False  # whether a file that is not tracked must be newly created

    @property
    def has_missing_pending(self) -> bool:
        """Whether an ungraded file was absent from the last scan, and is not yet reported."""
        return any(file.is_pending for file in self._missing)

    def apply_scan(self, paths: list[str], is_complete: bool) -> list[TrackedFile]:
        """Update from a listing, and return its pending files in the order of `paths`.

        Unless `is_complete`, files that are absent from the listing are remembered.
        """
        files = [file for path in paths if (file := self.observe(path))]
        for path in self._by_path.keys() - {file.path for file in files}:
            self._missing.add(self._by_path.pop(path))
        self._is_listed = is_complete
        if is_complete:
            self._expire_missing()
        return [file for file in files if file.is_pending]

    def apply_activity(self, path: str, activity: WriteActivity) -> TrackedFile | None:
        """Update `path` from its write events, and return its file if it exists."""
        is_written = activity.is_open or activity.write_count > 0
        file = self.observe(path, is_written)
        # The event of a deletion or a rename can come one read after that of the write.
        is_written |= path in self._written_absent_paths
        self._written_absent_paths.discard(path)
        if file is None:
            if is_written and activity.was_deleted:
                self._report_loss(f"{escape_filename(path)} was removed before it was graded")
                if known := self._by_path.get(path):
                    self._remove_tracked(known)
            elif is_written and not activity.was_moved:
                self._written_absent_paths.add(path)
            return None
        file.is_open = activity.is_open or (file.is_open and not activity.was_closed)
        file.unobserved_write_count += max(activity.write_count - 1, 0)
        return file

    def observe(self, path: str, is_written: bool = False) -> TrackedFile | None:
        """Update `path` from its metadata, and return its file if it exists."""
        if (found := read_signature(path)) is None:
            return None
        signature, is_link = found
        file = self._by_path.get(path)
        if file is None or file.signature.inode != signature.inode:
            file = self._compute_identity(path, signature, file)
        if is_written or file.signature[:2] != signature[:2]:
            if not file.is_pending:
                file.sample = None
            file.signature = signature
            self._update_sample(file, is_final=False)
            file.is_pending = True
            file.changed_at = self._clock()
            file.retry_at = 0.0
            file.was_written |= is_written
            file.revision += 1
        file.is_link = is_link
        return file

    def finalize_sample(self, file: TrackedFile) -> None:
        """Sample a file that has settled, at which point a truncation counts as an overwrite."""
        if file.sample is None or file.sample.size != file.signature.size:
            self._update_sample(file, is_final=True)

    def _update_sample(self, file: TrackedFile, is_final: bool) -> None:
        previous = file.sample
        size = file.signature.size
        if previous and (current := read_sample(file.path, previous.size)):
            if is_overwritten(previous, current, file.graded_sample, is_final=is_final):
                self._report_loss(
                    f"{escape_filename(file.path)} was overwritten before it was graded"
                )
            elif size < previous.size and not is_final:
                return
        file.sample = read_sample(file.path, size)

    def _compute_identity(
        self, path: str, signature: FileSignature, replaced: TrackedFile | None
    ) -> TrackedFile:
        """Return the file now at `path`: a renamed one, a new copy of `replaced`, or a new one."""
        file = self._by_inode.get(signature.inode)
        if not (file and self._has_left(file) and _is_continued(file, path, signature)):
            if replaced and _is_continued(replaced, path, signature):
                file = replaced
            else:
                file = TrackedFile(path, signature, self._clock(), was_written=self._is_listed)
                file.page_checksums = list(replaced.page_checksums) if replaced else []
        if replaced and replaced is not file:
            self._missing.add(replaced)
        if file in self._missing and file.is_pending:
            file.changed_at = self._clock()  # its writer may have been disconnected too
        self._remove_tracked(file)
        file.path = path
        file.missing_scan_count = 0
        file.is_open = False  # Its close event may have come under the previous name.
        file.signature = file.signature._replace(inode=signature.inode)
        self._by_path[path] = self._by_inode[signature.inode] = file
        return file

    def _has_left(self, file: TrackedFile) -> bool:
        found = None if file in self._missing else read_signature(file.path)
        return found is None or found[0].inode != file.signature.inode

    def _remove_tracked(self, file: TrackedFile) -> None:
        self._missing.discard(file)
        if self._by_path.get(file.path) is file:
            del self._by_path[file.path]
        if self._by_inode.get(file.signature.inode) is file:
            del self._by_inode[file.signature.inode]

    def _expire_missing(self) -> None:
        ungraded = []
        for file in list(self._missing):
            file.missing_scan_count += 1
            if file.missing_scan_count >= MISSING_SCAN_LIMIT:
                self._remove_tracked(file)
                is_new = file.was_written or not file.sample or file.sample != file.graded_sample
                if file.is_pending and file.signature.size and is_new:
                    ungraded.append(file)
        if ungraded:  # A move by copy and delete keeps the name, the size and the mtime.
            present = {_get_copy_key(file) for file in self._by_path.values()}
            for file in ungraded:
                if _get_copy_key(file) not in present:
                    path = escape_filename(file.path)
                    self._report_loss(f"{path} was removed or replaced before it was graded")


def _get_copy_key(file: TrackedFile) -> tuple[str, int, int]:
    return file.path.rpartition("/")[2], file.signature.size, file.signature.mtime_ns


def _is_continued(file: TrackedFile, path: str, signature: FileSignature) -> bool:
    """Return whether `path` holds the content of `file`, unchanged or extended."""
    is_unchanged = signature[:2] == file.signature[:2]
    if file.sample is None:
        return is_unchanged
    current = read_sample(path, file.sample.size)
    if current is None or is_overwritten(file.sample, current, None, is_final=True):
        return False
    return is_unchanged or signature.size > file.signature.size or current != file.sample
