"""The `[console]` table of a config. docs/console.md is its manual."""

import ipaddress
import os
from datetime import time
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from gradeline_stages.core.schema import Schema

DEFAULT_PORT = 8470


def parse_shift_starts(starts: Any) -> list[time]:
    """Parse `starts`, a list or comma-separated string of HH:MM times. Raises ValueError."""
    try:
        items = starts.split(",") if isinstance(starts, str) else starts
        times = [
            start if isinstance(start, time) else time(*map(int, start.split(":", 2)))  # type: ignore[arg-type]
            for start in items
        ]
    except ValueError, TypeError, AttributeError:
        times = []
    if not times or any(start.minute % 15 or start.second for start in times):
        raise ValueError(f"'{starts}' is not times on quarter hours, as in 06:00,18:30")
    return times


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def get_state_directory() -> Path:
    """Return this account's directory for the console's generated certificates and addresses."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "gradeline"


class ConsoleSettings(Schema):
    enabled: bool = True
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=DEFAULT_PORT, ge=0, le=65535)
    users: str | None = None
    names: list[str] = []  # by which browsers reach it, besides its addresses and host name
    certificate: str | None = None
    private_key: str | None = None
    tls_proxy: bool = False  # a reverse proxy terminates TLS, so plain HTTP is allowed
    map: str | None = None
    shift_starts: Annotated[list[time], BeforeValidator(parse_shift_starts)] = [
        time(6),
        time(14),
        time(22),
    ]

    def get_path_keys(self) -> tuple[str, ...]:
        return ("users", "certificate", "private_key", "map")

    @property
    def is_self_signed(self) -> bool:
        """Whether it serves HTTPS with a generated certificate."""
        return not (self.certificate or self.tls_proxy or is_loopback(self.host))

    @model_validator(mode="after")
    def _validate_security(self) -> Self:
        if not self.users and (self.names or self.tls_proxy or not is_loopback(self.host)):
            raise ValueError(
                "beyond loopback the console needs a login: make a file of users with `gradeline "
                "console --users FILE --add-user NAME --role editor`, and give it as `users`"
            )
        if self.private_key and not self.certificate:
            raise ValueError("private_key needs its certificate")
        return self
