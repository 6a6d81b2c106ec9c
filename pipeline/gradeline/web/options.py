"""What a console serves, and the socket that it serves on."""

import secrets
import socket
import ssl
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from gradeline.settings.console import ConsoleSettings
from gradeline.transport.listeners import create_listener
from gradeline.web.security.users import read_users
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.schema import Schema

# Accepts names with surrogate escapes, which pydantic's own Path validation rejects.
AnyPath = Annotated[Path, BeforeValidator(lambda name: Path(name))]


class ConsoleOptions(Schema):
    """Every path that the console touches is named here, or in a file that is named here."""

    settings: ConsoleSettings = ConsoleSettings()
    store: AnyPath | None = None
    results_directory: AnyPath | None = None  # from --out; it contains its own store
    rule_file: AnyPath | None = None
    templates: list[AnyPath] = []
    stage_params: dict[str, dict[str, Any]] = {}  # of a form job's built-in stages
    classes: list[str] = []  # of the line's model
    fail_safe_grade: str | None = None
    has_numbered_grades: bool = False  # as on Modbus
    # Authorizes changes where there are no logins. It is valid until the command exits.
    token: str = Field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)


def check_files(settings: ConsoleSettings) -> None:
    """Raise `UsageError` at startup if the users file or certificate of `settings` is invalid."""
    if settings.users:
        read_users(Path(settings.users))
    if settings.certificate:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.certificate, settings.private_key, password="")
        except OSError as error:
            raise UsageError(
                f"console: {settings.certificate} and its private key cannot be used: {error}"
            ) from error


def create_console_listener(settings: ConsoleSettings) -> socket.socket:
    """Return a socket that listens on the host and port of `settings`."""
    return create_listener("console", settings.host, settings.port)


def format_url(listener: socket.socket, settings: ConsoleSettings) -> str:
    """Return the base URL of `listener`, with the host name in place of a wildcard address."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": socket.gethostname(), "::": socket.gethostname()}.get(host, host)
    scheme = "https" if settings.certificate or settings.is_self_signed else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}/"
