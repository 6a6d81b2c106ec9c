"""The in-process API for reading forms."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from gradeline.jobs.loader import load_form_job
from gradeline.runtime.executor import InlineExecutor
from gradeline.sources.files import find_images
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result

Scan = np.ndarray | str | Path


class FormReader:
    """Reads forms in this process, with the same results as `gradeline read`.

    An invalid argument raises UsageError. A bad scan raises nothing: its result has the status
    `failed`, and a reason.

    Parameters
    ----------
    *templates : str or Path
        Template directories; by default, those of the config.
    config : str or Path
        A config file or preset.
    tolerated_error : float, optional
        Maximum error probability of a text field with the status `ok`.
    """

    def __init__(
        self,
        *templates: str | Path,
        config: str | Path = "forms",
        tolerated_error: float | None = None,
    ) -> None:
        self._job = load_form_job(templates, config, tolerated_error=tolerated_error)
        self._executor = InlineExecutor(self._job)
        self._thread_pools = ThreadpoolController()

    def read(self, *scans: Scan) -> list[Result]:
        """Return the documents in `scans`: files, directories, or grayscale, BGR or BGRA arrays."""
        return list(self.read_each(*scans))

    __call__ = read

    def read_each(self, *scans: Scan) -> Iterator[Result]:
        """Yield the documents that `read` returns for `scans`, each as soon as it is complete."""
        pages = itertools.chain.from_iterable(map(self._read_pages, self._iter_pieces(scans)))
        return self._job.collate_documents(pages)

    def _read_pages(self, piece: Piece) -> list[Result]:
        # The matrices are small: more BLAS threads only spin, and double the CPU time.
        with self._thread_pools.limit(limits=1, user_api="blas"):
            return [page.result for page in self._executor.run(piece).with_siblings]

    def _iter_pieces(self, scans: Sequence[Scan]) -> Iterator[Piece]:
        array_ids = itertools.count(1)
        for are_arrays, group in itertools.groupby(scans, lambda s: isinstance(s, np.ndarray)):
            if are_arrays:
                for image in group:
                    result = self._job.create_result("<array>", f"array-{next(array_ids)}")
                    yield Piece(result, image=np.asarray(image))
            else:
                files = find_images((Path(str(path)) for path in group), with_pdf=True)
                yield from map(self._job.create_piece, files)
