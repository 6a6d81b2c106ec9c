"""Atomic file replacement."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path


def write_atomically(
    path: Path, content: str | bytes | Iterable[bytes], new_mode: int = 0o666
) -> None:
    """Write a temporary file beside `path`, and rename it over `path`.

    Parameters
    ----------
    path : Path
        An existing file keeps its permissions. A symbolic link is followed, not replaced.
    content : str, bytes or iterable of bytes
        Text is encoded as UTF-8. An iterable is streamed, and may read from `path`.
    new_mode : int
        Permissions of a new file, before the umask.
    """
    if isinstance(content, str):
        content = content.encode()
    with replace_atomically(path, new_mode) as temporary_path, temporary_path.open("wb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)


@contextlib.contextmanager
def replace_atomically(path: Path, new_mode: int = 0o666) -> Iterator[Path]:
    """Yield a temporary file to write, and then rename it over `path`, as `write_atomically`."""
    path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        temporary_path.touch(new_mode)
        if path.exists():
            shutil.copymode(path, temporary_path)
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
