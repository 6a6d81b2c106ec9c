"""The in-process API for grading wood."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import numpy as np

from gradeline.jobs.aggregation import group_views_by_piece
from gradeline.jobs.loader import load_job
from gradeline.runtime.executor import InlineExecutor
from gradeline.sources.files import find_images
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result
from gradeline_stages.grading.review_reasons import add_review_reason

Image = np.ndarray | str | Path


class Inspector:
    """Grades in this process, with the same results as `gradeline grade`.

    An invalid argument raises UsageError. A bad image raises nothing: its result has the status
    `failed`, and a reason.

    Parameters
    ----------
    config : str or Path, optional
        A config file or preset. The other arguments override it.
    mm_per_px : float or (float, float), optional
        Pixel size, or its (x, y). Required unless the config has it.
    rules, model : str or Path, optional
        A rule file or preset, and a model directory or shipped name.
    min_confidence : float, optional
        Confidence from which a region is listed in `defects`. It does not affect the grade.
    grain : str, optional
        Direction of the grain in the image, as for `--grain`.
    """

    def __init__(
        self,
        config: str | Path | None = None,
        *,
        mm_per_px: float | tuple[float, float] | None = None,
        rules: str | Path | None = None,
        model: str | Path | None = None,
        min_confidence: float | None = None,
        grain: str | None = None,
    ) -> None:
        self._job = load_job(
            config,
            rules=rules,
            model=model,
            grain=grain,
            mm_per_px=mm_per_px,
            min_confidence=min_confidence,
        )
        if self._job.rules is None:
            raise UsageError(f"{config} is a config for forms: use FormReader")
        self.mm_per_px = self._job.config.require_scale()
        self._executor = InlineExecutor(self._job)

    def grade(self, image: Image, piece_id: str | None = None) -> Result:
        """Grade `image`: a file, or a uint8 or uint16 array of grayscale, BGR or BGRA pixels.

        Under rules that name several faces, one image is an incomplete piece, and is `review`.
        So is the result for an image of several pieces, which is that of the first.
        `piece_id` replaces the id that is derived from the file name.
        """
        return self._aggregate_faces([self._grade_face(image)], piece_id)

    __call__ = grade

    def grade_faces(self, images: Mapping[str, Image], piece_id: str | None = None) -> Result:
        """Grade one piece from `images`, which maps the rules' face names to files or arrays."""
        if not images:
            raise UsageError("images: it is empty; give an image for each face")
        faces = [self._grade_face(image) for image in images.values()]
        for face, face_name in zip(faces, images, strict=True):
            face.face = face_name
        return self._aggregate_faces(faces, piece_id)

    def grade_all(self, *images: Image) -> Iterator[Result]:
        """Yield the result of each piece in `images`.

        Files, with all their pages, and directories come first, and then arrays.
        """
        arrays = [image for image in images if isinstance(image, np.ndarray)]
        paths = [Path(image) for image in images if not isinstance(image, np.ndarray)]
        files = [] if arrays and not paths else find_images(paths)
        inputs = chain(
            (list(map(self._job.create_piece, faces)) for faces in self._job.group_by_piece(files)),
            ([self._create_piece(array)] for array in arrays),
        )
        for faces in inputs:
            for views in group_views_by_piece(list(map(self._executor.run, faces))):
                yield self._aggregate_faces([view.result for view in views])

    def _create_piece(self, image: Image) -> Piece:
        if isinstance(image, np.ndarray):
            return Piece(self._job.create_result("<array>", "array"), image=image)
        first, *others = find_images([Path(image)])
        if others:
            raise UsageError(f"{image} holds {len(others) + 1} images: use grade_all")
        return self._job.create_piece(first)

    def _grade_face(self, image: Image) -> Result:
        result = self._executor.run(self._create_piece(image)).result
        if result.piece_count > 1:
            add_review_reason(
                result,
                f"this is the first of {result.piece_count} pieces in the image: use grade_all",
            )
        return result

    def _aggregate_faces(self, faces: list[Result], piece_id: str | None = None) -> Result:
        (result,) = self._job.create_aggregator().add_views(faces)
        result.piece_id = piece_id or result.piece_id
        return self._job.finalize_result(result)
