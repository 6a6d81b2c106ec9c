"""The file of users: a role and a salted password hash for each."""

import hashlib
import hmac
import secrets
from pathlib import Path
from typing import Literal

from pydantic import Field

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.files import write_atomically
from gradeline_stages.core.schema import Schema, read_toml, validate_table

MIN_PASSWORD_LENGTH = 8
MAX_NAME_LENGTH = 60
SALT_BYTES = 16
Role = Literal["viewer", "editor"]


class User(Schema):
    role: Role
    scrypt: str = Field(pattern=r"^[0-9a-f]{32}:[0-9a-f]{64}$")  # salt:hash, in hexadecimal

    def has_password(self, password: str) -> bool:
        """Return whether `password` matches the hash, comparing in constant time."""
        salt, _, _ = self.scrypt.partition(":")
        return hmac.compare_digest(self.scrypt, _hash_password(password, salt))


class UserFile(Schema):
    format_version: Literal[1] = 1
    user: dict[str, User] = {}


def read_users(path: Path) -> dict[str, User]:
    """Return the users in the TOML file `path`, by name."""
    return validate_table(UserFile, read_toml(path), str(path)).user


def add_user(path: Path, name: str, role: Role | None, password: str) -> Role:
    """Write the user `name` to the file `path`, replacing one of that name in any case.

    If `role` is None, an existing user keeps theirs and a new one is a viewer. Returns the role.
    """
    import tomlkit

    name = name.strip()
    if not (name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH):
        raise UsageError(f"--add-user: a name has 1 to {MAX_NAME_LENGTH} printable characters")
    if len(password) < MIN_PASSWORD_LENGTH:
        raise UsageError(f"a password needs at least {MIN_PASSWORD_LENGTH} characters")
    existing_users = read_users(path) if path.exists() else {}
    roles = {other_name.casefold(): user.role for other_name, user in existing_users.items()}
    role = role or roles.get(name.casefold(), "viewer")
    users = {
        other_name: user
        for other_name, user in existing_users.items()
        if other_name.casefold() != name.casefold()
    }
    users[name] = User(role=role, scrypt=_hash_password(password, secrets.token_hex(SALT_BYTES)))
    write_atomically(path, tomlkit.dumps(UserFile(user=users).model_dump()), new_mode=0o600)
    return role


def _hash_password(password: str, salt: str) -> str:
    secret = password.encode(errors="replace")
    key = hashlib.scrypt(secret, salt=bytes.fromhex(salt), n=2**14, r=8, p=5, dklen=32)
    return f"{salt}:{key.hex()}"
