"""An index of the files of a data set, which matches label files to images."""

import atexit
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import unquote

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.filenames import get_natural_sort_key, normalize_unicode
from gradeline_stages.datasets.split_lists import SplitLists, infer_split
from gradeline_stages.imaging.io.decode import SUFFIXES

# Label Studio prefixes uploaded file names. Its exports often come without the images.
UPLOAD_PREFIX_PATTERN = r"^[0-9a-f]{8}(-|__)"
NO_IMAGES_MESSAGE = "holds no JPEG, PNG, BMP, PPM, WebP or TIFF files"
MAX_TEXT_BYTES = 50_000_000  # of a class list, an image list or one image's labels
MAX_DIRECTORY_DEPTH = 100


class DatasetFileIndex:
    """The files of a data set, without hidden files. They are listed on first use.

    `dataset` is a directory, a zip archive, or a label file, whose directory is then indexed.
    """

    def __init__(self, dataset: Path) -> None:
        if not os.path.exists(dataset):  # noqa: PTH110  (also false for a path that is too long)
            raise UsageError(f"{dataset}: there is no such file or directory")
        self.named_file = None
        self.is_archive = not dataset.is_dir() and dataset.suffix.lower() == ".zip"
        if dataset.is_dir():
            self.root = dataset
        elif self.is_archive:
            self.root = _extract_archive(dataset)
        else:
            self.named_file = dataset
            self.root = dataset.parent
            if self.root.name.lower() == "annotations":  # the layout of COCO and CVAT
                self.root = self.root.parent

    @cached_property
    def files(self) -> list[Path]:
        return list_files(self.root)

    @cached_property
    def images(self) -> list[Path]:
        return self.find_by_suffix(*SUFFIXES)

    def find_by_suffix(self, *suffixes: str) -> list[Path]:
        """Return the files that have one of the lower-case `suffixes`, in natural order."""
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def get_directory_names(self, path: Path) -> list[str]:
        """Return the lower-case names of the directories between the root and the file `path`."""
        return [part.lower() for part in path.parent.parts[len(self.root.parts) :]]

    def find_image_by_path(self, declared_path: str, label_file: Path) -> Path | None:
        """Return the image that `label_file` refers to, or None if it is missing.

        `declared_path` may be a Windows path, a URL, or a path on another computer.
        """
        path = parse_path(declared_path)
        for candidate in (label_file.parent / "images" / path, label_file.parent / path):
            if os.path.isfile(candidate):  # noqa: PTH113  (also false for a path that is too long)
                return candidate
        url_path = Path(unquote(path.name.rpartition("?d=")[2]))  # Label Studio's local storage
        for candidate in (path, url_path):
            stem = candidate.stem if candidate.suffix.lower() in SUFFIXES else candidate.name
            if image := self.find_image_by_stem(stem, label_file, path):
                return image
        return None

    def find_image_by_stem(
        self, stem: str, label_file: Path, declared_path: Path = Path()
    ) -> Path | None:
        """Return the image named `stem`, or None if there is none.

        Of several, the one whose directories best match those of `label_file` and
        `declared_path` is chosen. Raises `ValueError` on a tie.
        """
        candidates = self._images_by_stem.get(normalize_stem(stem)) or self._images_by_stem.get(
            normalize_stem(strip_upload_prefix(stem)), []
        )
        if len(candidates) < 2:
            return candidates[0] if candidates else None
        hints = {*self.get_directory_names(label_file), *map(str.lower, declared_path.parts[:-1])}
        split = self.get_split(label_file, use_stem=label_file.suffix.lower() == ".json")
        scores = {
            image: (
                image.parent == label_file.parent,
                self.get_split(image) == split,
                len(hints & set(self.get_directory_names(image))),
                image.name == declared_path.name,
            )
            for image in candidates
        }
        best, runner_up = sorted(candidates, key=scores.__getitem__, reverse=True)[:2]
        if scores[best] == scores[runner_up]:
            raise ValueError(f"its image is ambiguous: {best} or {runner_up}")
        return best

    def exclude_images(self, files: set[Path]) -> None:
        """Remove `files`, such as masks, from `images`. Call it before any image lookup."""
        self.images = [image for image in self.images if image not in files]

    def get_split(self, path: Path, use_stem: bool = False) -> str:
        """Return the split of `path` from an image list or its directories; "" if it has none.

        With `use_stem`, the file's own name counts too, as in `instances_val.json`.
        """
        return (
            # A list may subdivide a directory such as train/, so it takes precedence.
            self._split_lists.get_split(path, min_directory_count=1)
            or infer_split(*self.get_directory_names(path), *([path.stem] if use_stem else []))
            or self._split_lists.get_split(path, min_directory_count=0)
        )

    @cached_property
    def _images_by_stem(self) -> dict[str, list[Path]]:
        images = defaultdict(list)
        for image in self.images:
            images[normalize_stem(image.stem)].append(image)
        return images

    @cached_property
    def _split_lists(self) -> SplitLists:
        return SplitLists(
            (split, read_lines(file, errors="replace"))
            for file in self.find_by_suffix(".txt")
            if normalize_stem(file.stem) not in self._images_by_stem
            and (split := infer_split(file.stem))
        )


def normalize_stem(stem: str) -> str:
    """Return `stem` in a form that ignores letter case and Unicode normalization."""
    return normalize_unicode(stem).casefold()


def strip_upload_prefix(stem: str) -> str:
    """Return the name that a file had before it was uploaded to Label Studio."""
    return re.sub(UPLOAD_PREFIX_PATTERN, "", unquote(stem))


def parse_path(text: str) -> Path:
    """Parse a path that may have Windows separators."""
    return Path(PureWindowsPath(text).as_posix())


def read_lines(file: Path, errors: str = "strict") -> list[str]:
    """Return the stripped lines of a UTF-8 file. `errors` is the decoder's error handler."""
    if file.stat().st_size > MAX_TEXT_BYTES:
        raise UsageError(f"{file}: larger than the limit of {MAX_TEXT_BYTES:,} bytes")
    return [line.strip() for line in file.read_text("utf-8-sig", errors).splitlines()]


def list_files(root: Path) -> list[Path]:
    """Return the files under `root` in natural order, following symlinks, without hidden ones."""
    return sorted(_walk_files(root), key=lambda file: get_natural_sort_key(str(file)))


def _walk_files(root: Path) -> Iterator[Path]:
    def raise_usage_error(error: OSError) -> None:
        raise UsageError(f"{error.filename}: {error.strerror}")

    visited = set()
    for directory, subdirectories, names in os.walk(
        root, onerror=raise_usage_error, followlinks=True
    ):
        _check_depth(root, len(Path(directory).parts) - len(root.parts))
        visited.add(Path(directory).resolve())
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith((".", "__MACOSX"))
            and Path(directory, name).resolve() not in visited
        ]
        yield from (Path(directory, name) for name in names if not name.startswith("."))


def _check_depth(dataset: Path, depth: int) -> None:
    if depth > MAX_DIRECTORY_DEPTH:
        raise UsageError(
            f"{dataset}: its directories are nested deeper than the limit of "
            f"{MAX_DIRECTORY_DEPTH} levels"
        )


def create_temporary_directory() -> Path:
    """Create a directory that is deleted when the process exits."""
    directory = Path(tempfile.mkdtemp(prefix="gradeline-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def _extract_archive(path: Path) -> Path:
    directory = create_temporary_directory()
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                _check_depth(path, len(PurePosixPath(name).parts) - 1)
            size = sum(entry.file_size for entry in archive.infolist())
            if size > shutil.disk_usage(directory).free / 2:
                raise UsageError(f"{path}: no room in {directory.parent} for its {size:,} bytes")
            archive.extractall(directory / path.name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise UsageError(f"{path}: cannot be extracted: {error}") from error
    return directory / path.name
