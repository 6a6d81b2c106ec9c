"""The keys of a template's field as the editor offers them, and the types that each applies to."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, Field

from gradeline_stages.forms.template.fields import (
    CHARACTER_TYPES,
    MARK_TYPES,
    TEXT_TYPES,
    FieldType,
    FormField,
)
from gradeline_stages.forms.validation.schema import FieldRules

FIELD_TYPES: tuple[str, ...] = get_args(FieldType)
_SINGLE_CELL_TYPES = ("checkbox", "barcode", "image")
_MULTI_CELL_TYPES = tuple(name for name in FIELD_TYPES if name not in _SINGLE_CELL_TYPES)
_VALUE_TYPES = (*_MULTI_CELL_TYPES, "barcode")
_ANY_TYPE_RULES = ("required", "correct", "weight")
# A key that is absent here applies to every type.
_TYPES_BY_KEY: dict[str, tuple[str, ...]] = {
    **{key: _VALUE_TYPES for key in FieldRules.model_fields if key not in _ANY_TYPE_RULES},
    **dict.fromkeys(("boxes", "columns", "cell"), _MULTI_CELL_TYPES),
    "rows": tuple(name for name in _MULTI_CELL_TYPES if name not in CHARACTER_TYPES),
    "labels": MARK_TYPES,
    "answers": ("bubbles",),
    "marks": CHARACTER_TYPES,
    "length": TEXT_TYPES,
    "variant": ("barcode",),
}
_TITLES = {
    "answers": "One answer in each of the",
    "marks": "Allowed punctuation",
    "length": "Number of characters",
    "variant": "Barcode variant",
    "min": "Minimum",
    "max": "Maximum",
    "date": "Date format",
    "words": "Allowed words",
    "correct": "Correct answers",
    "weight": "Points for a correct answer",
    "max_edits": "Edits to suggest a word",
}


class FieldKey(BaseModel):
    key: str
    title: str
    kind: Literal["boolean", "integer", "number", "string", "array", "object"]
    choices: list[str] = Field(description="Empty unless the value is one of these.")
    default: Any
    types: list[str] = Field(description="The field types that it applies to.")
    is_rule: bool


def get_key_title(key: str) -> str:
    """Return the caption of `key` in the editor."""
    return _TITLES.get(key, key.replace("_", " ").capitalize())


def is_applicable(key: str, field_type: str) -> bool:
    """Return whether `key` has an effect on a field of `field_type`."""
    return field_type in _TYPES_BY_KEY.get(key, FIELD_TYPES)


def list_field_keys() -> list[FieldKey]:
    """Describe each key in the schema of a field, except for its name, type and page."""
    keys = []
    for key, schema in FormField.model_json_schema()["properties"].items():
        value_schema = schema.get("anyOf", [schema])[0]
        if key not in ("name", "type", "page"):
            keys.append(
                FieldKey(
                    key=key,
                    title=get_key_title(key),
                    kind=value_schema.get("type", "object"),
                    choices=value_schema.get("enum", []),
                    default=schema.get("default"),
                    types=[name for name in FIELD_TYPES if is_applicable(key, name)],
                    is_rule=key in FieldRules.model_fields,
                )
            )
    return keys
