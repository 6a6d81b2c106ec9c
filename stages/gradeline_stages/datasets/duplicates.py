"""Perceptual hashing, to find duplicates that are renamed, recompressed, rescaled or mirrored."""

import io
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.imaging.io.decode import read_image
from gradeline_stages.models.directory import FINGERPRINTS_FILE

FINGERPRINT_SIZE = 24
MIN_DIFFERENCE = 0.3  # in grey levels
MIN_COSINE_SIMILARITY = 0.7  # different frames of wood or steel stay under 0.3
BATCH_SIZE = 1024


def compute_fingerprint(image: np.ndarray) -> np.ndarray:
    """Compute the difference hash of a grey or BGR `image`, as a (24, 24) array of -1, 0 and 1.

    It is the sign of a thumbnail's mixed second difference. That cancels belt, illumination and
    straight grain, which different frames share and which are constant along one axis.
    """
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
    size = (FINGERPRINT_SIZE + 1, FINGERPRINT_SIZE + 1)
    thumbnail = cv2.resize(gray.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    differences = np.diff(np.diff(thumbnail, axis=0), axis=1)
    return (np.sign(differences) * (np.abs(differences) > MIN_DIFFERENCE)).astype(np.int8)


def compute_fingerprints(paths: Iterable[Path]) -> np.ndarray:
    """Return the (N, 24, 24) fingerprints of the image files at `paths`.

    A damaged image gets zeros, which match nothing. Its error is raised where it is used.
    """

    def read_fingerprint(path: Path) -> np.ndarray:
        try:
            return compute_fingerprint(read_image(path))
        except BadInputError:
            return np.zeros((FINGERPRINT_SIZE, FINGERPRINT_SIZE), np.int8)

    fingerprints = np.array([read_fingerprint(path) for path in paths], np.int8)
    return fingerprints.reshape(-1, FINGERPRINT_SIZE, FINGERPRINT_SIZE)


def find_duplicate_pairs(queries: np.ndarray, references: np.ndarray) -> list[tuple[int, int]]:
    """Match two arrays of fingerprints by cosine similarity, under all four mirrorings.

    Returns the index of each of `queries` that has a duplicate in `references`, with the index
    of its first duplicate.
    """
    if not len(references):
        return []
    reference_vectors = _to_unit_vectors(references)
    pairs = []
    for start in range(0, len(queries), BATCH_SIZE):
        batch = queries[start : start + BATCH_SIZE]
        mirrorings = (batch, -batch[:, ::-1], -batch[:, :, ::-1], batch[:, ::-1, ::-1])
        similarities = (_to_unit_vectors(mirrored) @ reference_vectors.T for mirrored in mirrorings)
        is_match = np.any([matrix >= MIN_COSINE_SIMILARITY for matrix in similarities], axis=0)
        pairs += [
            (start + index, int(is_match[index].argmax()))
            for index in np.flatnonzero(is_match.any(1)).tolist()
        ]
    return pairs


def _to_unit_vectors(fingerprints: np.ndarray) -> np.ndarray:
    vectors = fingerprints.reshape(len(fingerprints), -1).astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)


def save_fingerprints(model_directory: Path, fingerprints: np.ndarray) -> None:
    """Store the `fingerprints` of a model's training images in `model_directory`."""
    file = model_directory / FINGERPRINTS_FILE
    np.savez_compressed(file, format_version=1, fingerprints=fingerprints)


def parse_fingerprints(content: bytes | None, source_name: str = FINGERPRINTS_FILE) -> np.ndarray:
    """Return the (N, 24, 24) fingerprints in `content`, from `save_fingerprints`; none for None.

    Raises UsageError, naming `source_name`, if it is damaged.
    """
    shape = (-1, FINGERPRINT_SIZE, FINGERPRINT_SIZE)
    if content is None:
        return np.zeros(0, np.int8).reshape(shape)
    try:
        return np.load(io.BytesIO(content), allow_pickle=False)["fingerprints"].reshape(shape)
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{source_name} is damaged, and may be deleted: {error}") from error


def find_training_images(model_directory: Path, paths: list[Path]) -> list[Path]:
    """Return the `paths` that the model was trained on; none if it stores no fingerprints."""
    if not (file := model_directory / FINGERPRINTS_FILE).exists():
        return []
    references = parse_fingerprints(file.read_bytes(), str(file))
    return [
        paths[index] for index, _ in find_duplicate_pairs(compute_fingerprints(paths), references)
    ]
