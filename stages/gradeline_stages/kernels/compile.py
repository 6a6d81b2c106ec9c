"""Numba JIT decorators and their compiler flags."""

import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba

# All of fastmath but "no NaNs, no infinities", under which a comparison with inf is undefined.
_FLAGS: dict[str, Any] = {
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,  # no kernel is passed as a value, and this compiles faster
}


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` on first use and cache it on disk.

    Kernels are single-threaded, because the runtime runs one worker process per core.
    """
    # numba names a cache file after the function, and checks only the function's own source file.
    function.__qualname__ = f"{function.__name__}_{_compute_source_digest(function.__module__)}"
    try:
        return cast(Function, numba.njit(cache=True, **_FLAGS)(function))
    except RuntimeError:  # no writable cache directory, as in a read-only installation
        return cast(Function, numba.njit(**_FLAGS)(function))


@functools.cache
def _compute_source_digest(module_name: str) -> str:
    """Hash the source of a loaded module and, recursively, of its imports from its own package.

    A kernel embeds the code and the constants that it imports, by `from MODULE import NAME`.
    """
    source = Path(str(sys.modules[module_name].__file__)).read_text(encoding="utf-8")
    package = module_name.partition(".")[0]
    imported_names = re.findall(rf"^from ({package}\.\S+) import", source, re.MULTILINE)
    text = source + "".join(map(_compute_source_digest, imported_names))
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def inline_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` inline into its callers, to avoid reference counting on each call."""
    return cast(Function, numba.njit(inline="always", **_FLAGS)(function))


def get_cache_directory() -> str | None:
    """Return the directory of the compilation cache, or None if none is writable."""
    return cast(Any, kernel(get_cache_directory)).stats.cache_path


def is_missing_from_cache(function: Callable[..., object]) -> bool:
    """Return whether the kernel `function` has a cache, but this version is not in it."""
    directory = cast(Any, function).stats.cache_path
    return bool(directory) and not any(Path(directory).glob(f"*.{function.__qualname__}-*.nbi"))
