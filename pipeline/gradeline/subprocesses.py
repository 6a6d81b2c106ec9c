"""Child processes that run a module of this package."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import IO, Any


def start_module_process(
    module: str,
    *arguments: str,
    stdin: int | IO[Any],
    stdout: int | IO[Any],
    pass_fds: Sequence[int] = (),
    default_env: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """Start `python -m module arguments` with this process's import path and unbuffered pipes.

    The child has its own session, so Ctrl-C reaches only the parent, which then stops it.

    Parameters
    ----------
    stdin, stdout, pass_fds
        As for `subprocess.Popen`.
    default_env : mapping, optional
        Environment variables to set unless this process's environment has them.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        bufsize=0,
        stdin=stdin,
        stdout=stdout,
        pass_fds=pass_fds,
        env={**(default_env or {}), **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )
