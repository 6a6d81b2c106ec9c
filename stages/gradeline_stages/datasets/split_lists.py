"""The split of a file, from directory names or from image lists such as val.txt."""

import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from gradeline_stages.imaging.io.decode import SUFFIXES

SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def infer_split(*names: str) -> str:
    """Return the split of the last of `names` that contains a word such as `val`, or ""."""
    words = (word for name in reversed(names) for word in re.findall("[a-z]+", name.lower()))
    return next((SPLIT_ALIASES[word] for word in words if word in SPLIT_ALIASES), "")


class SplitLists:
    """Image lists, matched by the longest path suffix: their paths may be another computer's.

    `lists` holds the split and the lines of each list file.
    """

    def __init__(self, lists: Iterable[tuple[str, list[str]]]) -> None:
        self._splits: dict[tuple[str, ...], str] = {}
        # Training lists go first, so val.txt overrides trainval.txt.
        for split, lines in sorted(lists, key=lambda pair: pair[0] != "train"):
            for path in map(PureWindowsPath, filter(None, lines)):
                stem = path.stem if path.suffix.lower() in SUFFIXES else path.name
                parts = (*path.parts[:-1], stem)
                self._splits.update((parts[start:], split) for start in range(len(parts)))

    def get_split(self, path: Path, min_directory_count: int) -> str:
        """Return the split of the line that best matches `path`, or "" if none does.

        A line must share the stem, and at least `min_directory_count` parent directories.
        """
        parts = (*path.parts[:-1], path.stem)
        starts = range(len(parts) - min_directory_count)
        return next(filter(None, (self._splits.get(parts[start:]) for start in starts)), "")
