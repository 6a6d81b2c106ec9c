"""List the image files and pages under a set of paths, in natural order."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gradeline.filenames import RUN_FILE, get_image_directory_names
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.filenames import escape_filename, get_natural_sort_key
from gradeline_stages.imaging.io.decode import SUFFIXES, TIFF_SUFFIXES
from gradeline_stages.imaging.io.scans import PDF_SUFFIX, count_scan_pages

MAX_DIRECTORY_DEPTH = 100
# Listed although they cannot be read: a failed row is better than a piece left out unnoticed.
OTHER_IMAGE_SUFFIXES = frozenset({".gif", ".heic", ".avif", ".jp2", ".jxl"})


@dataclass(slots=True)
class ImageFile:
    path: str
    piece_id: str
    page: int | None = None

    @property
    def source(self) -> str:
        return escape_filename(self.path)


def _get_suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def is_image_name(name: str, with_pdf: bool = False) -> bool:
    """Return whether `name` is a visible image file, or with `with_pdf` a PDF."""
    suffix = _get_suffix(name)
    is_image = suffix in SUFFIXES or suffix in OTHER_IMAGE_SUFFIXES
    return not name.startswith(".") and (is_image or (with_pdf and suffix == PDF_SUFFIX))


def find_images(paths: Iterable[Path], with_pdf: bool = False) -> list[ImageFile]:
    """Return each page of each file under `paths` once, with a unique piece id.

    A path that names a file is included whatever its suffix. `with_pdf` includes PDFs. Raises
    UsageError if a path is missing or there are no files.
    """
    paths = list(paths)
    files_by_absolute_path: dict[str, str] = {}
    for path in paths:
        if not os.path.lexists(path):
            raise UsageError(f"{escape_filename(str(path))}: there is no such file or directory")
        for file in walk_directory(str(path), set(), with_pdf) if path.is_dir() else [str(path)]:
            files_by_absolute_path.setdefault(os.path.abspath(file), file)  # noqa: PTH100  (keeps links apart)
    if not files_by_absolute_path:
        searched_paths = escape_filename(", ".join(map(str, paths)))
        raise UsageError(
            f"no {'PDF, ' * with_pdf}JPEG, PNG, BMP, PPM, WebP or TIFF files in {searched_paths}"
        )
    pages = []
    name_counts = Counter[str]()
    for file, piece_id in zip(
        files_by_absolute_path.values(),
        _create_unique_ids(list(files_by_absolute_path)),
        strict=True,
    ):
        for page in list_pages(file, piece_id, with_pdf):
            pages.append(page)
            page.piece_id = make_unique_name(page.piece_id, name_counts)
    return pages


def make_unique_name(name: str, name_counts: Counter[str]) -> str:
    """Count `name` in `name_counts`, and return it, with "+N" appended if it is a repeat."""
    name_counts[name] += 1
    return (
        name
        if name_counts[name] == 1
        else make_unique_name(f"{name}+{name_counts[name]}", name_counts)
    )


def list_pages(path: str, piece_id: str, with_pdf: bool = False) -> list[ImageFile]:
    """Return the pages of the file `path`. Several get `piece_id` with "-pN" appended."""
    suffix = _get_suffix(path)
    has_pages = suffix in TIFF_SUFFIXES or (with_pdf and suffix == PDF_SUFFIX)
    if not has_pages or (count := count_scan_pages(Path(path))) == 1:
        return [ImageFile(path, piece_id)]
    return [ImageFile(path, f"{piece_id}-p{page}", page) for page in range(1, count + 1)]


def walk_directory(
    directory: str, visited: set[tuple[int, int]], with_pdf: bool = False, depth: int = 0
) -> Iterator[str]:
    """Yield the paths of the images under a directory, in natural order.

    A directory that cannot be listed, or is below `MAX_DIRECTORY_DEPTH`, is yielded itself, so that
    reading it gives a failed result.
    """
    if depth > MAX_DIRECTORY_DEPTH:
        yield directory
        return
    try:
        stat_result = Path(directory).stat()
        entries = sorted(os.scandir(directory), key=lambda entry: get_natural_sort_key(entry.name))
    except OSError:
        yield directory  # reading it fails too, and so it gets its row
        return
    if (stat_result.st_dev, stat_result.st_ino) in visited:
        return
    visited.add((stat_result.st_dev, stat_result.st_ino))
    names = {entry.name for entry in entries}
    generated = get_image_directory_names(Path(directory)) if RUN_FILE in names else ()
    for entry in entries:
        if not entry.is_dir():
            if is_image_name(entry.name, with_pdf):
                yield entry.path.removeprefix("./")
        elif not entry.name.startswith(".") and entry.name not in generated:
            yield from walk_directory(entry.path, visited, with_pdf, depth + 1)


def _create_unique_ids(absolute_paths: list[str]) -> list[str]:
    """Return each file's stem, or for duplicate stems the path below their common directory."""
    ids = [Path(path).stem for path in absolute_paths]
    counts = Counter(ids)
    duplicate_indices = [index for index, stem in enumerate(ids) if counts[stem] > 1]
    if duplicate_indices:
        root = os.path.commonpath(
            [Path(absolute_paths[index]).parent for index in duplicate_indices]
        )
        paths = {
            index: Path(absolute_paths[index]).relative_to(root) for index in duplicate_indices
        }
        stem_counts = Counter(path.with_suffix("") for path in paths.values())
        for index, path in paths.items():
            ids[index] = str(
                path if stem_counts[path.with_suffix("")] > 1 else path.with_suffix("")
            )
    return [escape_filename(piece_id) for piece_id in ids]
