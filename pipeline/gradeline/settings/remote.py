"""The table for workers on other machines. docs/machines.md is its manual."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from gradeline.settings.console import is_loopback
from gradeline_stages.core.schema import Schema

DEFAULT_PORT = 5560
_ADDRESS = re.compile(r"(?:tcp://)?(\[[0-9a-f:.]+\]|[\w.-]+|\*)(?::([0-9]{1,5}))?/?", re.ASCII)


def parse_tcp_address(text: str) -> str:
    """Normalize `text` (`HOST`, `HOST:PORT` or a URL) to `tcp://HOST:PORT`. Raises ValueError."""
    if not (match := _ADDRESS.fullmatch(text.strip().lower())) or int(match[2] or 0) > 65535:
        raise ValueError(f"'{text}' is not an address such as tcp://192.168.1.10:{DEFAULT_PORT}")
    host = {"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(match[1], match[1])
    return f"tcp://{host}:{match[2] or DEFAULT_PORT}"


def needs_keys(address: str) -> bool:
    """Return whether `address`, from `parse_tcp_address`, is off loopback and so needs CURVE."""
    return not is_loopback(address.removeprefix("tcp://").rpartition(":")[0].strip("[]"))


class RemoteSettings(Schema):
    listen: Annotated[str, AfterValidator(parse_tcp_address)] = parse_tcp_address("localhost")
    keys: str | None = None
    timeout_ms: float = Field(default=2000, ge=500)

    def get_path_keys(self) -> tuple[str, ...]:
        return ("keys",)

    @model_validator(mode="after")
    def _validate_security(self) -> Self:
        if not self.keys and needs_keys(self.listen):
            raise ValueError(
                f"keys: listening on {self.listen} needs them; make them with `gradeline keys`"
            )
        return self
