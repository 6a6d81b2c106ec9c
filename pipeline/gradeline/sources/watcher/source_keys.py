"""The keys by which the store remembers watched files. Their format is part of the store."""

import zlib
from pathlib import Path

from gradeline.sources.watcher.file_tracker import TrackedFile
from gradeline_stages.core.filenames import escape_filename


def format_path_key(source: str, size: int, mtime_ns: int) -> str:
    """Return the key of one file, whose path is `source` in results."""
    return f"{source}:{size}:{mtime_ns}"


def get_piece_key(files: list[TrackedFile], directory: Path | None = None) -> str:
    """Return the key of the faces `files` by path, size and mtime, optionally in `directory`."""
    paths = [str(directory / Path(file.path).name) if directory else file.path for file in files]
    return "//".join(
        format_path_key(escape_filename(path), file.signature.size, file.signature.mtime_ns)
        for path, file in zip(paths, files, strict=True)
    )


def get_file_keys(file: TrackedFile) -> list[str]:
    """Return the key of `file` by path and, if it has one, its key that survives a rename."""
    keys = [get_piece_key([file])]
    if file.sample and not file.is_link:
        size, mtime_ns, inode = file.signature
        keys.append(f"inode:{inode}:{size}:{mtime_ns}:{zlib.crc32(file.sample.data):08x}")
    return keys


def get_moved_keys(files: list[TrackedFile], root: Path) -> list[str]:
    """Return the keys that `files` had if they were moved here from a parent under `root`."""
    path = files[0].path
    depth = path.removeprefix(str(root)).lstrip("/").count("/")
    if not depth:
        return []
    first = Path(path)
    return [
        get_piece_key(files, parent)
        for parent in first.parents[1 : depth + 1]
        if not (parent / first.name).exists()
    ]


def add_page_suffix(key: str, page_index: int, page_count: int) -> str:
    """Return `key` for one page. The last page has the bare key, which marks the file as done."""
    return key if page_index == page_count - 1 else f"{key}#{page_index + 1}"


def get_page_key(file: TrackedFile, page_index: int, checksum: int) -> str:
    """Return the key of a page by its pixels, which survives appended pages and a new mtime."""
    first_checksum = file.page_checksums[0] if page_index else checksum
    return f"page:{page_index + 1}:{first_checksum:08x}:{checksum:08x}:{escape_filename(file.path)}"
