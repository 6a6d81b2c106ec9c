"""Edit the fields and sums in a template file, preserving its comments and other keys."""

import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomlkit
from pydantic import BaseModel, Field, ValidationError

from gradeline.review.template_keys import get_key_title, is_applicable
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.files import write_atomically
from gradeline_stages.core.schema import normalize_name
from gradeline_stages.forms.template.fields import Box, FieldType, FormField
from gradeline_stages.forms.template.template import TEMPLATE_FILE, Template, serialize_field
from gradeline_stages.forms.validation.schema import validate_sums

TERM_SEPARATOR = re.compile(r"(\s*[+=]\s*|\s+-\s+)")  # in a sum
BOUNDS_TOLERANCE_PX = 0.05


class FieldEdit(BaseModel, allow_inf_nan=False, str_strip_whitespace=True):
    saved_name: str | None = Field(default=None, description="Its name in the file; None if new.")
    name: str
    type: FieldType
    bounds: Box = Field(description="x, y, width and height, in the pixels of its page.")
    page: int | None = Field(default=None, description="From 1. None keeps the saved one.")
    options: dict[str, Any] | None = Field(
        default=None,
        description="Its other keys, as in template.toml; None keeps the saved ones. Its cells are "
        "scaled to `bounds`. Keys that do not apply to a new `type` are dropped.",
    )


class TemplateProblem(BaseModel):
    message: str
    field: int | None = Field(default=None, description="An index in `fields`.")
    sum: int | None = Field(default=None, description="An index in `sums`.")


class InvalidTemplateError(UsageError):
    """The edited template has `problems`."""

    def __init__(self, problems: list[TemplateProblem]) -> None:
        super().__init__("\n".join(problem.message for problem in problems))
        self.problems = problems


class EditedTemplate(NamedTuple):
    """A valid template that is not saved yet, and the `text` of its `file`."""

    template: Template
    file: Path
    text: str

    def save(self) -> None:
        """Replace the file."""
        write_atomically(self.file, self.text)


def get_field_options(field: FormField) -> dict[str, Any]:
    """Return the keys of `field` that are not at their defaults, as `FieldEdit.options`."""
    table = serialize_field(field)
    return {key: table[key] for key in table if key not in ("name", "type", "page")}


def edit_template(path: Path, edits: list[FieldEdit], sums: list[str] | None) -> EditedTemplate:
    """Return the template at `path` with exactly the fields of `edits`, without writing it.

    `sums` replaces the sums; with None they are kept, and follow renamed fields. Raises
    `InvalidTemplateError`, which names each invalid field and sum.
    """
    file = path / TEMPLATE_FILE if path.is_dir() else path
    saved = Template.load(path)
    saved_fields = {field.name: field for field in saved.fields}
    saved_names = [edit.saved_name for edit in edits if edit.saved_name is not None]
    if unknown_names := Counter(saved_names) - Counter(saved_fields.keys()):
        raise UsageError(f"saved_name: '{min(unknown_names)}' is not a field, or is given twice")
    if sums is None:
        new_names = {edit.saved_name: edit.name for edit in edits}
        sums = [
            "".join(new_names.get(part, part) for part in TERM_SEPARATOR.split(text))
            for text in saved.sums
        ]
    name_counts = Counter(edit.name for edit in edits)
    fields = []
    problems = []
    for index, edit in enumerate(edits):
        try:
            if name_counts[edit.name] > 1:
                raise ValueError(f"two fields are named '{edit.name}'")
            fields.append(_create_field(edit, saved_fields.get(edit.saved_name or "")))
        except ValueError as error:
            problems.append(TemplateProblem(field=index, message=_describe_error(error, edit.name)))
    for index, text in enumerate(sums):
        try:
            validate_sums([text], name_counts.keys())
        except ValueError as error:
            problems.append(TemplateProblem(sum=index, message=str(error).removeprefix("sums: ")))
    if problems:
        raise InvalidTemplateError(problems)
    document = tomlkit.parse(file.read_text(encoding="utf-8-sig"))
    _update_field_tables(document, saved.fields, edits, fields)
    _update_sums(document, saved.sums, sums)
    text = tomlkit.dumps(document)
    return EditedTemplate(_load_template_text(text, file), file, text)


def _create_field(edit: FieldEdit, saved: FormField | None) -> FormField:
    """Return the field that `edit` makes of `saved`. Raises ValueError if it is invalid."""
    options = edit.options
    if options is None:
        options = get_field_options(saved) if saved else {}
    if saved is None or saved.type != edit.type:
        options = {key: options[key] for key in options if is_applicable(key, edit.type)}
    if not options.get("boxes"):
        options = {"box": edit.bounds} | options
    page = edit.page or (saved.page if saved else 1)
    field = FormField.model_validate(options | {"name": edit.name, "type": edit.type, "page": page})
    is_unmoved = np.allclose(field.bounds, edit.bounds, rtol=0, atol=BOUNDS_TOLERANCE_PX)
    return field if is_unmoved else field.with_bounds(edit.bounds)


def _describe_error(error: ValueError, field_name: str) -> str:
    """Return the first cause of `error` in the editor's terms, with `field_name`."""
    if not isinstance(error, ValidationError):
        return str(error)
    details = error.errors()[0]
    key = str(next(iter(details["loc"]), ""))
    message = details["msg"].removeprefix("Value error, ").removeprefix(f"'{field_name}': ")
    if details["type"] != "value_error":
        message = re.sub(r"^\w+ should", "must", message.split(", ")[0]).replace("a valid", "a")
        message = "must not be empty" if details["input"] == "" else message
        title = "Size" if key in ("box", "boxes") else get_key_title(key)
        message = f"{title} {message.replace('a integer', 'a whole number')}"
    return f"{field_name}: {message}" if field_name else message


def _update_field_tables(
    document: tomlkit.TOMLDocument,
    saved_fields: list[FormField],
    edits: list[FieldEdit],
    fields: list[FormField],
) -> None:
    """Rewrite only the keys that changed, remove the fields with no edit, and append new ones."""
    tables = document.setdefault(_find_key(document, "field"), tomlkit.aot())
    fields_by_saved_name = {e.saved_name: field for e, field in zip(edits, fields, strict=True)}
    for index, saved in reversed(list(enumerate(saved_fields))):
        if (field := fields_by_saved_name.get(saved.name)) is None:
            del tables[index]
            continue
        table = tables[index]
        old_values, new_values = serialize_field(saved), serialize_field(field)
        for key in old_values.keys() - new_values.keys():
            del table[_find_key(table, key)]
        for key, value in new_values.items():
            if value != old_values.get(key):
                table[_find_key(table, key)] = value
    for edit, field in zip(edits, fields, strict=True):
        if edit.saved_name is None:
            tables.append(serialize_field(field))


def _update_sums(document: tomlkit.TOMLDocument, saved_sums: list[str], sums: list[str]) -> None:
    if sums == saved_sums:
        return
    array = document.setdefault(_find_key(document, "sums"), [])
    for index, text in enumerate(sums[: len(saved_sums)]):
        if text != saved_sums[index]:
            array[index] = text
    for _ in saved_sums[len(sums) :]:
        array.pop()
    array.extend(sums[len(saved_sums) :])


def _find_key(table: dict[str, object], name: str) -> str:
    """Return the key of `table` that normalizes to `name`, or `name` if there is none."""
    return next((key for key in table if normalize_name(key) == name), name)


def _load_template_text(text: str, file: Path) -> Template:
    """Load `text` from a temporary file next to `file`, so that relative page paths resolve."""
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", dir=file.parent, prefix="."
    ) as temporary_file:
        print(text, file=temporary_file, flush=True)
        try:
            return Template.load(Path(temporary_file.name))
        except UsageError as error:
            message = str(error).replace(f"{temporary_file.name}: ", "")
            raise InvalidTemplateError([TemplateProblem(message=message)]) from error
