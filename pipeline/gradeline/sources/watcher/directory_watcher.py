"""A watched directory: each image is graded once, from the whole file, or is reported as lost."""

import contextlib
import itertools
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np

from gradeline.jobs.job import Job
from gradeline.monitoring.alarms import Alarms
from gradeline.settings.line import CameraSettings
from gradeline.sources.files import ImageFile, is_image_name, list_pages, walk_directory
from gradeline.sources.input_queue import InputPiece, InputQueue, View
from gradeline.sources.watcher import source_keys
from gradeline.sources.watcher.content_sample import is_partly_overwritten
from gradeline.sources.watcher.file_tracker import MISSING_SCAN_LIMIT, FileTracker, TrackedFile
from gradeline.sources.watcher.mounts import MountMonitor
from gradeline.sources.watcher.write_events import WriteEvents
from gradeline.store.connection import StoreError
from gradeline.store.source_keys import GradedSourceKeys
from gradeline.transport.shared_images import SHARED_IMAGES
from gradeline_stages.core.errors import BadInputError
from gradeline_stages.core.filenames import escape_filename
from gradeline_stages.core.piece import ReducedImage
from gradeline_stages.imaging.io.completeness import Incompleteness, find_unwritten_data
from gradeline_stages.imaging.io.decode import convert_input_errors, read_image, read_jpeg_bytes
from gradeline_stages.imaging.io.jpeg import decode_reduced_jpeg
from gradeline_stages.imaging.io.scans import read_scan
from gradeline_stages.wood.input_image import choose_registration_factor

POLL_INTERVAL_S = 0.1
MIN_EVENT_INTERVAL_S = 0.002  # bounds the CPU time spent on a writer that makes small writes
LOOKUP_BATCH_SIZE = 32  # pieces per query of the store
PARTLY_OVERWRITTEN = "the file ends with data of its previous version, as if partly overwritten"


class DirectoryWatcher:
    """Polls a directory, since a network share sends no events, and never changes it.

    Parameters
    ----------
    graded_keys : GradedSourceKeys
        Finds the source keys that have a verdict. It is closed after each poll.
    clock : callable
        Returns monotonic seconds.
    """

    def __init__(
        self,
        settings: CameraSettings,
        job: Job,
        graded_keys: GradedSourceKeys,
        input_queue: InputQueue,
        alarms: Alarms,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings = settings
        self._graded_keys = graded_keys
        self._clock = clock
        self._input_queue = input_queue
        self._alarms = alarms
        self._faces = job.faces
        self._reads_scans = job.accepts_pdf
        self._mm_per_px = settings.mm_per_px or job.require_scale()
        bits = job.config.params.get("acquisition", {}).get("bits")
        self._decode = (
            partial(read_scan, bits=bits, side_px=job.resources.target_long_side_px)
            if job.accepts_pdf
            else partial(read_image, bits=bits)
        )
        self._reduction_factor = 1
        if self._mm_per_px and not job.accepts_pdf:
            is_across = any(spec.params.get("grain") == "across" for spec in job.stages)
            self._reduction_factor = choose_registration_factor(
                self._mm_per_px, job.resources, is_across
            )
        self._tracker = FileTracker(partial(alarms.report_lost_input, camera=settings.name), clock)
        self._events = WriteEvents()
        self._mounts = MountMonitor()
        self._root = Path(settings.address)
        self._scan_duration_s = 0.0
        self._is_belt_black = False  # in the last complete image

    def run(self) -> None:
        """Watch until the input queue is stopping."""
        with contextlib.closing(self):
            while not self._input_queue.stopping.is_set():
                self.poll()
                poll_at = self._clock() + max(POLL_INTERVAL_S, 5 * self._scan_duration_s)
                while not self._input_queue.stopping.wait(MIN_EVENT_INTERVAL_S):
                    if (remaining_s := poll_at - self._clock()) <= 0:
                        break
                    self._apply_events(min(remaining_s, POLL_INTERVAL_S))

    def close(self) -> None:
        """Count the pending files that have just vanished, which no later run can find."""
        self._apply_events()
        for _ in range(MISSING_SCAN_LIMIT):
            self._scan_directory()
            if not self._tracker.has_missing_pending:
                break
        self._events.close()

    def poll(self) -> None:
        """Scan the directory once, and submit the pieces whose files are complete."""
        # While the store is locked nothing is known to be new, so the next poll tries again.
        with contextlib.suppress(StoreError), contextlib.closing(self._graded_keys):
            self._apply_events()
            pieces = self._group_faces(self._scan_directory())
            self._exclude_graded([files for files in pieces if not all(f.sample for f in files)])
            for batch in itertools.batched(pieces, LOOKUP_BATCH_SIZE, strict=False):
                ready_pieces = list(filter(self._is_ready, batch))
                self._exclude_graded(ready_pieces)
                for files in ready_pieces:
                    if self._input_queue.stopping.is_set():
                        return
                    pending_files = [file for file in files if file.is_pending]
                    if self._is_ready(files):  # a write may have started since the lookup
                        self._submit_piece(pending_files)

    def _scan_directory(self) -> list[TrackedFile]:
        started_at = self._clock()
        root = self._root = Path(self._settings.address).resolve()
        failure_reason = self._mounts.get_failure_reason(root)
        self._alarms.set_alarm("camera_lost", failure_reason, self._settings.name)
        self._events.watch_directory(str(root))
        paths = [
            path
            for path in walk_directory(str(root), set(), self._reads_scans)
            if path != str(root)
        ]
        for directory in {path.rpartition("/")[0] for path in paths}:
            self._events.watch_directory(directory)
        pending = self._tracker.apply_scan(paths, is_complete=failure_reason is None)
        self._scan_duration_s = self._clock() - started_at
        return pending

    def _apply_events(self, timeout_s: float = 0) -> None:
        for path, activity in self._events.read_activity(timeout_s).items():
            if is_image_name(path.rpartition("/")[2], self._reads_scans):
                self._tracker.apply_activity(path, activity)

    def _group_faces(self, files: list[TrackedFile]) -> list[list[TrackedFile]]:
        if self._faces:
            return self._faces.group_by_piece(files, lambda file: (file.path, None))
        return [[file] for file in files]

    def _exclude_graded(self, pieces: list[list[TrackedFile]]) -> None:
        """Mark the files that an earlier run graded, under their present name or another."""
        for is_sampled in (False, True):  # Most are recognized without being opened.
            keys: dict[TrackedFile, set[str]] = {}
            for files in pieces:
                for file in files:
                    if file.is_pending and not file.page_checksums and file.graded_size is None:
                        if file.sample and not is_sampled:
                            continue
                        keys[file] = {source_keys.get_piece_key(files)}
                        if is_sampled:
                            if file.sample is None:
                                self._tracker.finalize_sample(file)
                            keys[file].update(source_keys.get_moved_keys(files, self._root))
                        keys[file].update(source_keys.get_file_keys(file))
            graded = self._graded_keys.find(set().union(*keys.values())) if keys else set()
            for file, file_keys in keys.items():
                if not graded.isdisjoint(file_keys):
                    file.mark_graded()

    def _get_idle_s(self, files: list[TrackedFile]) -> float:
        return self._clock() - max(file.changed_at for file in files)

    def _is_ready(self, files: list[TrackedFile]) -> bool:
        idle_s = self._get_idle_s(files)
        if idle_s < self._settings.settle_s or not any(file.is_pending for file in files):
            return False
        lacks_face = self._faces is not None and len(files) < len(self._faces.names)
        is_unfinished = lacks_face or any(file.is_open for file in files)
        if is_unfinished and idle_s < self._settings.unfinished_after_s:
            return False
        return all(self._clock() >= file.retry_at for file in files)

    def _submit_piece(self, files: list[TrackedFile]) -> None:
        """Submit the new pages of one piece's faces, up to the first that is incomplete."""
        name = escape_filename(Path(files[0].path).stem)
        if self._faces:
            name = self._faces.get_piece_id(name, escape_filename(files[0].path), None)
        revisions = [file.revision for file in files]
        has_timed_out = self._get_idle_s(files) >= self._settings.unfinished_after_s
        for file in files:
            self._tracker.finalize_sample(file)
        pages = {file: list_pages(file.path, name, self._reads_scans) for file in files}
        page_count = max(map(len, pages.values()))
        for index in range(self._count_submitted_pages(pages), page_count):
            views = {
                file: self._read_view(file, file_pages[index])
                for file, file_pages in pages.items()
                if index < len(file_pages)
            }
            if self._input_queue.stopping.is_set() or not self._is_unchanged(files, revisions):
                return
            reasons = [view.error_message or view.review_reason for view in views.values()]
            if any(reasons) or len(views) < len(files):
                if has_timed_out and (reason := next(filter(None, reasons), None)):
                    message = f"{escape_filename(files[0].path)}: {reason}"
                    self._alarms.raise_alarm("input_incomplete", message, self._settings.name)
                if not has_timed_out or any(file.is_open for file in files):
                    self._schedule_retry(files)
                    return
            piece_id = pages[next(iter(views))][index].piece_id
            self._submit_page(files, views, piece_id, index, page_count)
        for file in files:
            if file.unobserved_write_count > len(pages[file]):
                message = (
                    f"{escape_filename(file.path)} was written "
                    f"{file.unobserved_write_count} more times "
                    "than it could be read: if those were other images, they were not graded"
                )
                self._alarms.raise_alarm("input_lost", message, self._settings.name)
            file.mark_graded()

    def _count_submitted_pages(self, pages: dict[TrackedFile, list[ImageFile]]) -> int:
        """Return how many leading pages can be skipped in files to which pages were appended."""
        count = min(len(file.page_checksums) for file in pages)
        is_appended = count > 2 and all(
            count < len(file_pages)
            and file.page_checksums[index]
            == _compute_checksum(file, self._read_view(file, file_pages[index]))
            for file, file_pages in pages.items()
            for index in (0, count - 1)
        )
        return count if is_appended else 0

    def _is_unchanged(self, files: list[TrackedFile], revisions: list[int]) -> bool:
        self._apply_events()
        return all(
            self._tracker.observe(file.path) is file and file.revision == revision
            for file, revision in zip(files, revisions, strict=True)
        )

    def _schedule_retry(self, files: list[TrackedFile]) -> None:
        """Read the files again later: a write through a mapping or a cache leaves the mtime."""
        idle_s = self._get_idle_s(files)
        remaining_s = self._settings.unfinished_after_s - idle_s
        delay_s = min(idle_s / 4, remaining_s if remaining_s > 0 else 10)
        files[0].retry_at = self._clock() + delay_s

    def _submit_page(
        self,
        files: list[TrackedFile],
        views: dict[TrackedFile, View],
        piece_id: str,
        index: int,
        page_count: int,
    ) -> None:
        """Put page `index` of the faces into the input queue, unless each was submitted before."""
        add_suffix = partial(source_keys.add_page_suffix, page_index=index, page_count=page_count)
        piece_key = add_suffix(source_keys.get_piece_key(files))
        checksums = {file: _compute_checksum(file, view) for file, view in views.items()}
        all_keys: set[str] = set()
        is_new = False
        for file, checksum in checksums.items():
            keys = {piece_key, source_keys.get_page_key(file, index, checksum)}
            keys.update(map(add_suffix, source_keys.get_file_keys(file)))
            all_keys |= keys
            # A file that has grown may hold its graded page and the start of another.
            has_grown = file.graded_size is not None and file.graded_size < file.signature.size
            if page_count == 1 and file.was_written and not has_grown:
                is_new = True  # even with the same pixels
            elif index < len(file.page_checksums):
                is_new |= file.page_checksums[index] != checksum
            else:
                is_new |= not self._graded_keys.find(keys)
        for file, checksum in checksums.items():
            if file.page_checksums[index : index + 1] != [checksum]:
                file.page_checksums[index:] = [checksum]
        if is_new:
            input_piece = InputPiece(
                list(views.values()), piece_id, source_key=piece_key, is_live=False
            )
            input_piece.extra_source_keys = tuple(sorted(all_keys - {piece_key}))
            input_piece.passed_at = max(file.changed_at for file in files)
            self._input_queue.put(input_piece)

    def _read_view(self, file: TrackedFile, page: ImageFile) -> View:
        """Read here and not in a worker, since the file can change while its piece is queued."""
        view = View(page.source, mm_per_px=self._mm_per_px, page=page.page)
        try:
            pixels = self._read_pixels(view, Path(page.path))
            problem = find_unwritten_data(Path(page.path), page.page, pixels, self._reads_scans)
        except (BadInputError, OSError) as error:
            view.image = view.jpeg = view.reduced_image = None
            view.error_message = str(error)
            return view
        if problem is None:
            self._is_belt_black = not (self._reads_scans or pixels[[0, -1], [0, -1]].any())
        elif self._is_belt_black and not pixels.any():
            problem = None  # bare belt
        if (
            file.sample
            and file.graded_sample
            and is_partly_overwritten(file.sample, file.graded_sample)
        ):
            problem = problem or Incompleteness(PARTLY_OVERWRITTEN, is_certain=False)
        if problem and problem.is_certain:
            view.image = view.jpeg = view.reduced_image = None
            view.error_message = f"incomplete: {problem.reason}"
        elif problem:
            view.review_reason = problem.reason
        return view

    def _read_pixels(self, view: View, path: Path) -> np.ndarray:
        """Set the input of `view` from `path`, and return its pixels. Raises BadInputError.

        A finely resolved JPEG is decoded at a reduced size, and the view also keeps the file.
        """
        if self._reduction_factor > 1 and view.page is None and (jpeg := read_jpeg_bytes(path)):
            with convert_input_errors():
                pixels = decode_reduced_jpeg(jpeg, self._reduction_factor)
            if pixels is not None:
                view.jpeg, view.reduced_image = jpeg, ReducedImage(pixels, self._reduction_factor)
                return pixels
        view.image = SHARED_IMAGES.share_image(self._decode(path, view.page))
        return view.image


def _compute_checksum(file: TrackedFile, view: View) -> int:
    """Return the CRC-32 of the image or, for an unreadable page, of the file's signature."""
    crc32 = imagecodecs.deflate_crc32  # equal to zlib's, and ten times as fast
    if view.jpeg:
        return crc32(view.jpeg)
    if view.image is None:
        return crc32(repr(file.signature).encode())
    return crc32(view.image.ravel().data)
