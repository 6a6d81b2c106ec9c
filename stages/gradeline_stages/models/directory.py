"""The files of a model directory: the manifest, its checksums and the arrays."""

import hashlib
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gradeline_stages.core.errors import UsageError

MANIFEST_FILE = "manifest.json"
ARRAYS_FILE = "arrays.npz"
FINGERPRINTS_FILE = "seen.npz"  # of the training images
CARD_FILE = "MODEL_CARD.md"


class _ManifestHeader(msgspec.Struct):
    format_version: int
    sha256: dict[str, str] = {}


def add_checksums(manifest: Any, files: dict[str, bytes]) -> dict[str, bytes]:
    """Store the SHA-256 of `files` in `manifest`, and return them followed by manifest.json."""
    manifest.sha256 = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    return files | {MANIFEST_FILE: msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"}


def load_manifest[AnyManifest: msgspec.Struct](
    files: dict[str, bytes], manifest_class: type[AnyManifest], max_version: int, source_name: str
) -> AnyManifest:
    """Decode the manifest in `files` as `manifest_class`, and verify the other files.

    Raises UsageError, naming `source_name`, if the format version is above `max_version`, and
    ValueError if a file is missing or does not match its checksum.
    """
    text = files[MANIFEST_FILE].decode("utf-8-sig")
    header = msgspec.json.decode(text, type=_ManifestHeader)
    if not 1 <= header.format_version <= max_version:
        raise UsageError(
            f"model: {source_name} has format version {header.format_version}, and this Gradeline "
            f"reads version {max_version}: upgrade Gradeline"
        )
    for name, data in files.items():
        if name != MANIFEST_FILE and hashlib.sha256(data).hexdigest() != header.sha256.get(name):
            raise ValueError(f"{name} does not match its checksum in {MANIFEST_FILE}")
    if missing := header.sha256.keys() - files.keys():
        raise ValueError(f"{missing.pop()} is missing")
    return msgspec.json.decode(text, type=manifest_class)


def compute_version(manifest: Any, excluded_keys: tuple[str, ...] = ()) -> str:
    """Return `name@digest`, hashing all of `manifest` but its card and `excluded_keys`."""
    fields = msgspec.structs.asdict(manifest)
    hashed_fields = {key: value for key, value in fields.items() if key not in excluded_keys}
    hashed_fields["card"] = {}
    return f"{manifest.name}@{hashlib.sha256(msgspec.json.encode(hashed_fields)).hexdigest()[:12]}"


@contextmanager
def wrap_load_errors(source_name: str) -> Iterator[None]:
    """Convert decoding errors to a UsageError that names `source_name`."""
    try:
        yield
    except (msgspec.DecodeError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise UsageError(f"model: {source_name} is damaged: {error}") from error


def read_files(directory: Path, *names: str) -> dict[str, bytes]:
    """Return the contents of the files `names` in `directory`. Raises UsageError."""
    try:
        return {name: (directory / name).read_bytes() for name in names}
    except OSError as error:
        raise UsageError(f"model: {error.filename}: {error.strerror}") from error


def write_files(directory: Path, files: dict[str, bytes]) -> None:
    """Write `files`, which maps names to contents, to `directory`, in order."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():  # the manifest is last: it marks a complete model
        (directory / name).write_bytes(data)


def pack_arrays(arrays: dict[str, np.ndarray]) -> bytes:
    """Serialize `arrays` as an .npz file."""
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def unpack_arrays(data: bytes) -> dict[str, np.ndarray]:
    """Deserialize the .npz file `data`. Pickled arrays are rejected."""
    return dict(np.load(io.BytesIO(data), allow_pickle=False))
