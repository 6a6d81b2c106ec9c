"""Grade views with any model in the calling process, including the stored images of a piece."""

from typing import Any

import cv2
import msgspec
import numpy as np

from gradeline.jobs.stages import StageSpec
from gradeline.review.images import ImageSource
from gradeline.review.stored_results import get_original_result
from gradeline.store.connection import StoreConnection
from gradeline.store.models import ModelReading
from gradeline_stages.core.image_metadata import read_metadata
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result
from gradeline_stages.core.stage import run_stages
from gradeline_stages.datasets.duplicates import compute_fingerprint, find_duplicate_pairs


class ModelRunner:
    """Runs `stages` with the model and rules in `resources`.

    `fingerprints`, (N, 24, 24), are those of the images that the model was trained on.
    """

    def __init__(self, stages: list[StageSpec], resources: Any, fingerprints: np.ndarray) -> None:
        self.resources = resources
        self._stages = [spec.build(resources) for spec in stages]
        self._fingerprints = fingerprints

    def grade_view(self, piece: Piece) -> Piece:
        """Run the stages on `piece`, whose result is new, and return it."""
        piece.result.model = self.resources.model.version
        piece.result.threshold = self.resources.model.manifest.threshold
        return run_stages(self._stages, piece)

    def read_stored_piece(
        self, connection: StoreConnection, images: ImageSource, row_id: int
    ) -> ModelReading:
        """Return the reading of the piece `row_id`, from its JPEGs in `images`."""
        original = get_original_result(connection, row_id)
        faces: list[Result] = []
        is_seen = False
        for face in original.faces or [original]:
            jpeg = images.get_jpeg(connection, row_id, face.face)
            if not (jpeg and (size_px := read_metadata(jpeg).size_px)):
                faces = []
                break
            image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_ANYCOLOR)
            fingerprint = compute_fingerprint(image)[None]
            is_seen |= bool(find_duplicate_pairs(fingerprint, self._fingerprints))
            result = Result(
                source=face.source, piece_id=face.piece_id, face=face.face, mm_per_px=face.mm_per_px
            )
            faces.append(self.grade_view(Piece(result, image=cv2.resize(image, size_px))).result)
        faces_json = msgspec.json.encode(faces).decode()
        return ModelReading(self.resources.model.version, row_id, is_seen, faces_json)
