"""TOML files validated by pydantic, with errors that name the invalid key."""

import tomllib
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from gradeline_stages.core.errors import UsageError, suggest_closest

MAX_FILE_BYTES = 1_000_000


class Schema(BaseModel):
    """A table of settings. An unknown key is an error that names the nearest valid one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    def get_path_keys(self) -> tuple[str, ...]:
        """Return the keys that hold paths, which are relative to the file."""
        return ()

    def resolve_paths(self, base_directory: Path) -> Self:
        """Return a copy with its paths, and those of nested tables, joined to `base_directory`."""

        def resolve_value(key: str, value: Any) -> Any:
            if isinstance(value, list):
                return [resolve_value(key, item) for item in value]
            if isinstance(value, Schema):
                return value.resolve_paths(base_directory)
            is_path = value and key in self.get_path_keys()
            return str(base_directory / Path(value).expanduser()) if is_path else value

        changes = {key: resolve_value(key, getattr(self, key)) for key in self.model_fields_set}
        return self.model_copy(update=changes)

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        normalized = {}
        for key, value in table.items():
            name = normalize_name(key)
            if name not in cls.model_fields:
                raise ValueError(f"unknown key '{key}': {suggest_closest(key, cls.model_fields)}")
            if name in normalized:
                raise ValueError(f"the key '{name}' is given twice")
            choices = get_args(cls.model_fields[name].annotation)
            is_choice = isinstance(value, str) and normalize_name(value) in choices
            normalized[name] = normalize_name(value) if is_choice else value
        return normalized


def normalize_name(name: str) -> str:
    """Return the canonical form of a key, choice or class: `Dead knot` becomes `dead_knot`."""
    return "_".join(name.lower().replace("-", " ").split())


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the UTF-8 TOML file at `path`, with or without a BOM. Raises UsageError."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from error


def validate_table[Table: Schema](schema: type[Table], table: Any, source_name: str) -> Table:
    """Validate `table` against `schema`. Raises UsageError, prefixed with `source_name`."""
    try:
        return schema.model_validate(table)
    except ValidationError as error:
        raise UsageError(
            "\n".join(f"{source_name}: {_format_error(f)}" for f in error.errors())
        ) from None


def _format_error(details: Any) -> str:
    # Tables of an array are counted from 1, as a reader of the file counts them.
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in details["loc"]).lstrip(
        "."
    )
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] not in ("value_error", "missing"):
        message += f", not {details['input']!r:.60}"
    return f"{key}: {message}" if key else message
