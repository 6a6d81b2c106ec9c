"""The base class of all models: loading, saving and versioning. Nothing is pickled."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from gradeline_stages.models.directory import (
    ARRAYS_FILE,
    MANIFEST_FILE,
    add_checksums,
    compute_version,
    load_manifest,
    pack_arrays,
    read_files,
    unpack_arrays,
    wrap_load_errors,
    write_files,
)

FORMAT_VERSION = 1
DETECTOR = "detector"  # the kind of a manifest with no `kind` key


class ArrayManifest(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    """The common manifest keys of models that have no ONNX network."""

    format_version: int = FORMAT_VERSION
    name: str
    classes: list[str]
    sha256: dict[str, str] = {}
    card: dict[str, Any] = {}  # training data, options and metrics


class _ManifestKind(msgspec.Struct):
    kind: str = DETECTOR


def get_model_kind(files: dict[str, bytes]) -> str:
    """Return the `kind` of the manifest in `files`, which maps file names to contents."""
    try:
        return msgspec.json.decode(
            files[MANIFEST_FILE].decode("utf-8-sig"), type=_ManifestKind
        ).kind
    except ValueError:
        return DETECTOR  # its loader reports the error


def read_model_kind(directory: Path) -> str:
    """Return the `kind` of the model in `directory`."""
    return get_model_kind(read_files(directory, MANIFEST_FILE))


class Model(ABC):
    """A model that is stored as manifest.json, arrays.npz and any ONNX networks."""

    manifest_class: ClassVar[type[msgspec.Struct]]
    format_version: ClassVar[int] = FORMAT_VERSION  # the one written, and the newest that loads
    required_networks: ClassVar[tuple[str, ...]] = ()  # file names
    optional_networks: ClassVar[tuple[str, ...]] = ()
    manifest: Any

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the contents of arrays.npz, by stored key."""

    @classmethod
    @abstractmethod
    def from_arrays(
        cls, manifest: Any, arrays: dict[str, np.ndarray], networks: dict[str, bytes]
    ) -> Self:
        """Create a model from its `manifest`, its `arrays` and its ONNX `networks` by file name."""

    def get_network_files(self) -> dict[str, bytes]:
        """Return the ONNX networks by file name."""
        return {}

    @cached_property
    def version(self) -> str:
        """The `name@digest` that results record."""
        return compute_version(self.manifest)

    def to_files(self) -> dict[str, bytes]:
        """Return the files that inference needs, by name, and update the manifest's checksums."""
        self.manifest.format_version = self.format_version
        files = {ARRAYS_FILE: pack_arrays(self.to_arrays())} | self.get_network_files()
        return add_checksums(self.manifest, files)

    @classmethod
    def from_files(cls, files: dict[str, bytes], source_name: str) -> Self:
        """Invert `to_files`. Raises UsageError, naming `source_name`, if `files` are invalid."""
        with wrap_load_errors(source_name):
            manifest = load_manifest(files, cls.manifest_class, cls.format_version, source_name)
            network_names = (*cls.required_networks, *cls.optional_networks)
            networks = {name: files[name] for name in network_names if name in files}
            return cls.from_arrays(manifest, unpack_arrays(files[ARRAYS_FILE]), networks)

    def save(self, directory: Path) -> None:
        """Write the model to `directory`, creating it if necessary."""
        write_files(directory, self.to_files())

    @classmethod
    def read_files(cls, directory: Path) -> dict[str, bytes]:
        """Read the input of `from_files` from `directory`."""
        optional = [name for name in cls.optional_networks if (directory / name).exists()]
        return read_files(directory, MANIFEST_FILE, ARRAYS_FILE, *cls.required_networks, *optional)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the model in `directory`."""
        return cls.from_files(cls.read_files(directory), str(directory))
