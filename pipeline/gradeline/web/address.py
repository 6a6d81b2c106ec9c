"""The address that a command prints for its console."""

import os
import socket
import stat
from pathlib import Path

from gradeline.settings.console import get_state_directory
from gradeline.web.options import ConsoleOptions, format_url
from gradeline.web.security.tls import ensure_self_signed_certificate, get_fingerprint
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.files import write_atomically

STDERR_DESCRIPTOR = 2


def prepare_address(listener: socket.socket, options: ConsoleOptions) -> dict[str, str]:
    """Return what a user needs to open the console, for printing to standard error.

    `url` includes the token if the console has no logins. If standard error is a file that every
    account can read, `url` has no token, and `url_file` names a private file with the full
    address. `certificate` and `sha256` describe a self-signed certificate.
    """
    settings = options.settings
    url = format_url(listener, settings)
    if settings.is_self_signed:
        path, _ = ensure_self_signed_certificate(settings)
        return {"url": url, "certificate": str(path), "sha256": get_fingerprint(path)}
    if settings.users:
        return {"url": url}
    url_with_token = f"{url}?token={options.token}"
    if not _is_world_readable_file(STDERR_DESCRIPTOR):
        return {"url": url_with_token}
    path = get_state_directory() / f"console-{listener.getsockname()[1]}.url"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(path, f"{url_with_token}\n", new_mode=0o600)
    except OSError as error:
        raise UsageError(
            f"console: cannot write its token to {path}: {error.strerror}; "
            "set XDG_STATE_HOME to a writable directory"
        ) from error
    return {"url": url, "url_file": str(path)}


def format_address(address: dict[str, str]) -> str:
    """Return the result of `prepare_address` as text."""
    text = address["url"]
    if "url_file" in address:
        text += f" (read-only; the address for editing is in {address['url_file']})"
    if "certificate" in address:
        text += f" (self-signed: {address['certificate']}, SHA-256 {address['sha256']})"
    return text


def _is_world_readable_file(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    if not (stat.S_ISREG(mode) and mode & stat.S_IROTH):
        return False
    path = Path(f"/proc/self/fd/{descriptor}").resolve()
    return all(parent.stat().st_mode & stat.S_IXOTH for parent in path.parents)
