"""The public data sets of handwritten characters, and their splits."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gradeline_stages.core.errors import UsageError

FIRST_CAPITAL_LABEL = 10
MNIST_VALIDATION_SIZE = 4000
# Of every 20 capitals in file order, 3 are for testing and 1 is for validation.
CAPITAL_SPLIT_CYCLE = np.array(["test"] * 3 + ["held_back"] + ["train"] * 16)


class CharacterSet(NamedTuple):
    images: np.ndarray  # (n, height, width) uint8, bright ink on black
    labels: np.ndarray  # 0 to 9, then the capitals

    def select(self, selection: slice | np.ndarray) -> CharacterSet:
        """Return the characters at `selection`, a slice or a boolean or integer index array."""
        return CharacterSet(self.images[selection], self.labels[selection])


def read_idx(path: Path) -> np.ndarray:
    """Read the gzipped IDX file at `path` as a uint8 array of the shape in its header."""
    data = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def read_mnist(directory: Path, split: str) -> CharacterSet:
    """Read MNIST from `directory`. `split` is "train" or "t10k"."""
    names = f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"
    return CharacterSet(*(read_idx(directory / name) for name in names))


def _read_npz(path: Path, suffix: str = "", first_label: int = 0) -> CharacterSet:
    with np.load(path) as arrays:
        return CharacterSet(arrays[f"x{suffix}"], arrays[f"y{suffix}"] + first_label)


def read_character_sets(directory: Path) -> dict[str, dict[str, CharacterSet]]:
    """Read the data sets in `directory`, by split ("train", "held_back", "test") and name.

    "held_back" is the validation split. USPS is used only for testing.
    """
    try:
        mnist, mnist_test = (read_mnist(directory / "mnist", split) for split in ("train", "t10k"))
        capitals = _read_npz(directory / "emnist-capitals.npz", first_label=FIRST_CAPITAL_LABEL)
        optdigits = [
            _read_npz(directory / "optdigits-orig-32x32.npz", suffix)
            for suffix in ("_train", "_cv")
        ]
        usps = [_read_npz(directory / "usps.npz", suffix) for suffix in ("_train", "_test")]
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from error
    capital_splits = np.resize(CAPITAL_SPLIT_CYCLE, len(capitals.labels))
    sets = {
        "train": {"mnist": mnist.select(slice(-MNIST_VALIDATION_SIZE)), "optdigits": optdigits[0]},
        "held_back": {
            "mnist": mnist.select(slice(-MNIST_VALIDATION_SIZE, None)),
            "optdigits": optdigits[1],
        },
        "test": {"mnist": mnist_test, "usps-train": usps[0], "usps-test": usps[1]},
    }
    return {
        name: subsets | {"capitals": capitals.select(capital_splits == name)}
        for name, subsets in sets.items()
    }
