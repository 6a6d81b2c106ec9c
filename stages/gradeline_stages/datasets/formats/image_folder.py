"""Image classification data sets: one directory per class, optionally under train/, val/, test/."""

from pathlib import Path
from typing import NamedTuple

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.filenames import escape_filename, normalize_unicode
from gradeline_stages.datasets.file_index import NO_IMAGES_MESSAGE, DatasetFileIndex
from gradeline_stages.datasets.split_lists import SPLIT_ALIASES


class ClassImage(NamedTuple):
    """An image file and its class."""

    path: Path
    label: str  # the name of its class directory
    split: str  # "train", "val" or "test"; empty if the data set assigns none

    @property
    def labels(self) -> list[str]:
        return [self.label]


def read_class_directories(dataset: Path | DatasetFileIndex) -> list[ClassImage]:
    """Return the images of `dataset` in natural order, each with its class and split.

    Subdirectories of a class directory, such as one per board, belong to that class.
    """
    tree = dataset if isinstance(dataset, DatasetFileIndex) else DatasetFileIndex(dataset)
    if not tree.images:
        raise UsageError(f"{tree.root}: {NO_IMAGES_MESSAGE}")
    directories = [image.relative_to(tree.root).parts[:-1] for image in tree.images]
    # Skip the top-level directories that an export wraps everything in.
    while len({parts[:1] for parts in directories}) == 1 and min(map(len, directories)) > 1:
        if directories[0][0].lower() in SPLIT_ALIASES:
            break
        directories = [parts[1:] for parts in directories]
    images = []
    for path, parts in zip(tree.images, directories, strict=True):
        if not parts:
            raise UsageError(
                f"{path}: is in no class directory, and no labels of defects were found. "
                "To train on clean images alone, use --good-only"
            )
        split = SPLIT_ALIASES.get(parts[0].lower(), "") if len(parts) > 1 else ""
        class_name = parts[1] if split else parts[0]
        images.append(ClassImage(path, normalize_unicode(escape_filename(class_name)), split))
    return images
