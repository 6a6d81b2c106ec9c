"""Grade wood or read forms from files, in worker processes or on a Dask cluster."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

from gradeline.filenames import DIRECTORY_STORE_FILE
from gradeline.jobs.aggregation import group_views_by_piece
from gradeline.jobs.job import Job
from gradeline.outputs.directory.input_index import InputEntry
from gradeline.outputs.directory.reader import load_correction_lookup
from gradeline.outputs.directory.writer import ResultsDirectory
from gradeline.outputs.formats.parser import parse_result
from gradeline.runtime.dask.executor import DaskExecutor
from gradeline.runtime.executor import Executor, run_in_order
from gradeline.runtime.local.pool import LocalExecutor
from gradeline.sources.files import ImageFile
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result

Progress = Callable[[Iterable[list[Result]], int], Iterable[list[Result]]]


class _BatchInput(NamedTuple):
    files: list[ImageFile]
    entries: list[InputEntry]
    stored_results: list[Result]  # empty unless it is resumed


class BatchRun:
    """A context manager that yields a list of results for each input, in order.

    An input is an image, a page, or the faces of one piece. It has one result for each piece in it.

    Parameters
    ----------
    job : Job
    files : list of ImageFile
    output_directory : Path, optional
        The results directory to write. Results that it already has are reused.
    join_faces : bool
        If False, each file gets its own result, even if the rules pair it with others.
    cluster : str, optional
        Address of a Dask scheduler. By default, local worker processes are used.
    lot : Lot, optional
        The lot of the new results. A reused one keeps its own, and `other_lot_count` counts those
        that differ.
    """

    def __init__(
        self,
        job: Job,
        files: list[ImageFile],
        output_directory: Path | None = None,
        join_faces: bool = True,
        cluster: str | None = None,
        lot: Lot | None = None,
    ) -> None:
        job.require_scale()  # before anything is written
        job.check_lot(lot)
        self._lot = lot
        self.other_lot_count = 0
        self.job = job
        self.pieces = job.group_by_piece(files) if join_faces else [[file] for file in files]
        self.resumed_count = 0
        self.result_count = 0
        # Pages are recorded singly and joined later, since a document depends on its neighbors.
        self._aggregator = job.create_aggregator() if join_faces and job.faces else None
        self._directory = None
        with contextlib.ExitStack() as stack:
            if output_directory is not None:
                self._directory = ResultsDirectory(output_directory, job)
                stack.callback(self._directory.close)
                self._directory.follow_moved_inputs(self.pieces)
                job = job.with_stage(job.get_rendering_stage())
            max_worker_count = max(len(files), job.uncompiled_part_count)
            replicas = [min(count, max_worker_count) for count in job.replicas]
            self._executor: Executor = (
                DaskExecutor(job, cluster) if cluster else LocalExecutor(job, replicas)
            )
            stack.callback(self._executor.close)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def iter_results(self, progress: Progress) -> Iterator[Result]:
        """Yield pieces or documents, with the console's corrections applied.

        `progress` wraps the iterator of inputs, and receives their count.
        """
        results = self.job.collate_documents(chain.from_iterable(progress(self, len(self.pieces))))
        if not (self._directory and (self._directory.path / DIRECTORY_STORE_FILE).exists()):
            return results
        get_corrected_line = load_correction_lookup(self._directory.path)
        return (
            self.job.filter_defects(parse_result(get_corrected_line(result.to_json())))
            for result in results
        )

    def __iter__(self) -> Iterator[list[Result]]:
        submitted: deque[_BatchInput] = deque()
        completed = run_in_order(self._executor, self._iter_tasks(submitted))
        for first_image in completed:
            files, entries, stored_results = submitted.popleft()
            self.resumed_count += len(stored_results)
            if stored_results:
                outputs = [Piece(result) for result in stored_results]
            else:
                images = [first_image, *(next(completed) for _ in files[1:])]
                outputs = list(map(self._join_views, group_views_by_piece(images)))
            self.result_count += len(outputs)
            for output in outputs:
                if self._lot and stored_results:
                    self.other_lot_count += output.result.lot != self._lot
                elif self._lot:
                    output.result.lot = self._lot
                had_plan = bool(output.result.plan)
                self.job.finalize_result(output.result)
                if self._directory:
                    self._directory.add(files, entries, output.result, output.attachments)
                    if had_plan or output.result.plan:
                        self.job.finalize_images(output.result, self._directory.image_directory)
            yield [output.result for output in outputs]

    def _join_views(self, views: list[Piece]) -> Piece:
        if self._aggregator is None:
            return views[0]
        (result,) = self._aggregator.add_views([view.result for view in views])
        attachments = {name: data for view in views for name, data in view.attachments.items()}
        return Piece(result, attachments=attachments)

    def _iter_tasks(self, submitted: deque[_BatchInput]) -> Iterator[Piece | Result]:
        """Yield the views of each input, or its first stored result, and add it to `submitted`."""
        for files in self.pieces:
            # Before the files are read, so that the next run detects a change in between.
            entries = self._directory.describe_inputs(files) if self._directory else []
            stored = self._directory.find_previous_results(files) if self._directory else []
            submitted.append(_BatchInput(files, entries, stored))
            yield from stored[:1] or map(self.job.create_piece, files)
