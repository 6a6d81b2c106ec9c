"""CURVE keys: the daemon's key directory, and each worker's key file."""

import contextlib
import os
import re
from pathlib import Path
from typing import Annotated, Literal

import zmq
from pydantic import Field
from zmq.utils import z85

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.schema import Schema, read_toml, validate_table

Key = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class KeyFile(Schema):
    """The daemon's has no `daemon_key`. A worker's entry in the list has only `public_key`."""

    format_version: Literal[1] = 1
    public_key: Key
    secret_key: Key | None = None
    daemon_key: Key | None = None

    @classmethod
    def generate(cls, daemon_key: str | None = None) -> KeyFile:
        public, secret = (z85.decode(key).hex() for key in zmq.curve_keypair())
        return cls(public_key=public, secret_key=secret, daemon_key=daemon_key)

    @classmethod
    def load(cls, path: Path) -> KeyFile:
        table = read_toml(path)
        try:
            return validate_table(cls, table, str(path))
        except UsageError:  # its message would quote the secret
            raise UsageError(f"{path} is damaged, or is not from `gradeline keys`") from None

    def save(self, path: Path) -> None:
        """Create the file `path` with mode 0600. Raises FileExistsError if it exists."""
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            for key, value in self.model_dump(exclude_none=True).items():
                print(f"{key} = {value!r}", file=file)


def load_worker_key(path: Path) -> KeyFile:
    """Load a worker's key file from `path`. Raises UsageError for any other file."""
    if not ((key := KeyFile.load(path)).secret_key and key.daemon_key):
        raise UsageError(f"{path} is not a worker's key: give the NAME.key of `gradeline keys`")
    return key


class KeyDirectory:
    """`daemon.key`, and `workers/NAME.pub` for each worker that is admitted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._daemon_key_path = path / "daemon.key"
        self._workers_directory = path / "workers"

    def load_daemon_key(self) -> KeyFile:
        if not (key := KeyFile.load(self._daemon_key_path)).secret_key:
            raise UsageError(f"{self._daemon_key_path} holds no secret key")
        return key

    def list_names(self) -> list[str]:
        return sorted(entry.stem for entry in self._workers_directory.glob("*.pub"))

    def is_listed(self, name: str) -> bool:
        return os.path.exists(self._get_entry_path(name))  # noqa: PTH110  (never raises)

    def find_name(self, public_key: bytes) -> str | None:
        """Return the name of the authorized worker that has `public_key`, if any."""
        for name in self.list_names():
            with contextlib.suppress(UsageError):  # a damaged entry must not block other workers
                if KeyFile.load(self._get_entry_path(name)).public_key == public_key.hex():
                    return name
        return None

    def add(self, names: list[str]) -> list[Path]:
        """Authorize the workers `names`, and return their key files.

        The daemon's key is created if it is missing. Raises UsageError for an invalid or used name.
        """
        files = {name: self._path / f"{name}.key" for name in names}
        for name, file in files.items():
            if not re.fullmatch(r"\w[\w.-]{0,62}", name, re.ASCII) or file == self._daemon_key_path:
                raise UsageError(
                    f"'{name}' cannot name a worker: use letters, digits, '-', '_' and '.', "
                    "and not 'daemon'"
                )
            if existing := next(
                (path for path in (self._get_entry_path(name), file) if path.exists()), None
            ):
                raise UsageError(f"{name} has a key already: to replace it, delete {existing}")
        self._workers_directory.mkdir(parents=True, exist_ok=True)
        if not self._daemon_key_path.exists():
            KeyFile.generate().save(self._daemon_key_path)
        for name, file in files.items():
            key = KeyFile.generate(self.load_daemon_key().public_key)
            key.save(file)
            KeyFile(public_key=key.public_key).save(self._get_entry_path(name))
        return list(files.values())

    def _get_entry_path(self, name: str) -> Path:
        return self._workers_directory / f"{name}.pub"
