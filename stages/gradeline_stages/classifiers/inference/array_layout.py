"""The stored keys of a dataclass of arrays, independent of its Python names."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np


class ArrayLayout[Record]:
    """Maps the fields of the dataclass `record_class`, in order, to `keys` of an .npz file."""

    def __init__(self, record_class: type[Record], *keys: str) -> None:
        self.record_class = record_class
        self.keys = keys

    def to_arrays(self, record: Any, prefix: str) -> dict[str, np.ndarray]:
        """Return each field of `record` under `prefix` + its key."""
        return {
            prefix + key: np.asarray(getattr(record, field.name))
            for key, field in zip(self.keys, fields(record), strict=True)
        }

    def from_arrays(self, arrays: Mapping[str, np.ndarray], prefix: str) -> Record:
        """Invert `to_arrays`. Raises KeyError if `arrays` lacks a key."""
        return self.record_class(*(arrays[prefix + key] for key in self.keys))


def add_key_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `arrays` with `prefix` before each key."""
    return {prefix + key: array for key, array in arrays.items()}


def select_by_prefix(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return the `arrays` whose keys start with `prefix`, with the prefix removed."""
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
