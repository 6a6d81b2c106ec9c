"""The file in memory that this process's workers inherit. Importing this does not import NumPy."""

import ctypes
import functools
import os

_MFD_CLOEXEC = 1


@functools.cache
def get_memory_file() -> int:
    """Return the descriptor of the file, which has no path and is empty at first."""
    # Portable builds of Python lack `os.memfd_create`.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"gradeline", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
