"""A template directory: template.toml, and a reference image of each page."""

import hashlib
import tomllib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
import tomlkit
from pydantic import Field, model_validator

from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.core.schema import Schema, read_toml, validate_table
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.validation.schema import Sum, validate_sums
from gradeline_stages.imaging.io.decode import read_image

FORMAT_VERSION = 1
TEMPLATE_FILE = "template.toml"
MAX_PAGES = 100
MIN_SIDE_PX = 200


class TemplateFile(Schema):
    """Schema of template.toml."""

    format_version: int = FORMAT_VERSION
    name: str = Field(min_length=1, max_length=100)
    # Image paths, relative to the TOML file.
    pages: list[str] = Field(min_length=1, max_length=MAX_PAGES)
    sums: list[Sum] = []
    field: list[FormField] = []

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        name_counts = Counter(field.name for field in self.field)
        for field in self.field:
            if name_counts[field.name] > 1:
                raise ValueError(f"two fields are named '{field.name}'")
            if field.page > len(self.pages):
                raise ValueError(f"'{field.name}' is on page {field.page} of {len(self.pages)}")
        validate_sums(self.sums, list(name_counts))
        return self


@dataclass(frozen=True)
class Template:
    """A form's reference pages, fields and sums."""

    name: str
    pages: list[np.ndarray]  # (H, W) uint8 reference images
    fields: list[FormField]
    sums: list[Sum]

    def get_page_fields(self, page_number: int) -> list[FormField]:
        """Return the fields of page `page_number` (from 1)."""
        return [field for field in self.fields if field.page == page_number]

    @cached_property
    def version(self) -> str:
        """`name@digest`, where the digest covers everything that can change a result."""
        digest = hashlib.sha256(self.to_toml().encode())
        for page in self.pages:
            digest.update(page.tobytes())
        return f"{self.name}@{digest.hexdigest()[:12]}"

    def to_toml(self) -> str:
        """Return the content of template.toml."""
        table: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "pages": [_format_page_file_name(index + 1) for index in range(len(self.pages))],
            "sums": self.sums,
        }
        return tomlkit.dumps(table | {"field": [serialize_field(field) for field in self.fields]})

    def to_files(self) -> dict[str, bytes]:
        """Serialize the template, as file contents by name."""
        images = {
            _format_page_file_name(page_number): cv2.imencode(".png", page)[1].tobytes()
            for page_number, page in enumerate(self.pages, 1)
        }
        return images | {TEMPLATE_FILE: self.to_toml().encode()}

    def save(self, directory: Path) -> None:
        """Write the template's files to `directory`, creating it if necessary."""
        directory.mkdir(parents=True, exist_ok=True)
        # The TOML file is last: it marks a complete template.
        for name, data in self.to_files().items():
            (directory / name).write_bytes(data)

    @classmethod
    def load(cls, path: Path) -> Template:
        """Load a template from its directory or TOML file; raise UsageError if it is invalid."""
        path = path / TEMPLATE_FILE if path.is_dir() else path
        schema = _validate_table(read_toml(path), str(path))
        return cls._from_schema(
            schema, [_read_page(path.parent / name) for name in schema.pages], str(path)
        )

    @classmethod
    def from_files(cls, files: dict[str, bytes]) -> Template:
        """Deserialize the output of `files`."""
        schema = _validate_table(tomllib.loads(files[TEMPLATE_FILE].decode()), TEMPLATE_FILE)
        encoded = (np.frombuffer(files[name], np.uint8) for name in schema.pages)
        pages = [cv2.imdecode(data, cv2.IMREAD_GRAYSCALE) for data in encoded]
        return cls._from_schema(schema, pages, TEMPLATE_FILE)

    @classmethod
    def _from_schema(
        cls, schema: TemplateFile, pages: list[np.ndarray], source_name: str
    ) -> Template:
        for field in schema.field:
            x, y, width, height = field.bounds
            page_height, page_width = pages[field.page - 1].shape
            if min(x, y) < 0 or x + width > page_width + 1 or y + height > page_height + 1:
                raise UsageError(
                    f"{source_name}: '{field.name}' reaches beyond its page of {page_width} x "
                    f"{page_height} pixels; a box is [x, y, width, height], and its bounds are "
                    f"[{x:g}, {y:g}, {width:g}, {height:g}]"
                )
        return cls(schema.name, pages, schema.field, schema.sums)


def serialize_field(field: FormField) -> dict[str, Any]:
    """Return `field` as its TOML table, without the keys that have default values."""
    table = field.model_dump(mode="json", exclude_defaults=True)
    return {"name": field.name, "type": field.type} | {
        key: _simplify_numbers(value) for key, value in table.items()
    }


def _to_grayscale(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def _simplify_numbers(value: Any) -> Any:
    if isinstance(value, list):
        return [_simplify_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _format_page_file_name(page_number: int) -> str:
    return f"page-{page_number}.png"


def _validate_table(table: dict[str, Any], source_name: str) -> TemplateFile:
    if str(format_version := table.get("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise UsageError(
            f"{source_name} has format version {format_version}, and this Gradeline reads version "
            f"{FORMAT_VERSION}: upgrade Gradeline"
        )
    return validate_table(TemplateFile, table, source_name)


def _read_page(path: Path) -> np.ndarray:
    try:
        page = _to_grayscale(read_image(path))
    except BadInputError as error:
        raise UsageError(f"{path}: {error}") from error
    if min(page.shape) < MIN_SIDE_PX:
        raise UsageError(
            f"{path}: a reference image needs {MIN_SIDE_PX} pixels on each side, "
            f"but has {page.shape[1]} x {page.shape[0]}"
        )
    return page
