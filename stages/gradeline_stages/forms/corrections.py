"""Validate the values that an operator types into a form, and apply them to its result."""

import json
import re
import tomllib

import msgspec

from gradeline_stages.characters.hypotheses import UNKNOWN, normalize_lines
from gradeline_stages.core.corrections import get_active_corrections
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.result import Correction, Result
from gradeline_stages.forms.collation import OUT_OF_ORDER
from gradeline_stages.forms.template.fields import CHARACTER_TYPES, FormField
from gradeline_stages.forms.validation.rules import validate_value
from gradeline_stages.forms.validation.sum_posterior import Equation, parse_term_value

# Review reasons of fields that are about the whole document, so that no typed value resolves them.
COLLATION_REASON = re.compile(rf"page \d+ is missing|{re.escape(OUT_OF_ORDER)}")


class FieldValidator:
    """Validates by the template `template_name` in `rules_json`, the JSON of a form job's rules.

    If that template is absent, any value is valid.
    """

    def __init__(self, rules_json: str | None, template_name: object) -> None:
        templates = json.loads(rules_json or "{}").get("templates", {})
        table = tomllib.loads(templates.get(template_name, ""))
        self._fields = {f["name"]: FormField.model_validate(f) for f in table.get("field", [])}
        self._sums = [Equation.parse(text, self._fields) for text in table.get("sums", [])]

    @property
    def fields(self) -> dict[str, FormField]:
        """The fields of the template, by name."""
        return self._fields

    def get_page_numbers(self) -> dict[str, int]:
        """Return the page of each field in the template, by name."""
        return {name: field.page for name, field in self._fields.items()}

    def get_options(self, name: str) -> list[str]:
        """Return the option labels of the field `name`, or an empty list if it is free text."""
        field = self._fields.get(name)
        if field and field.type in ("checkbox", "choose_one", "choose_many"):
            return field.option_labels
        return ["present"] if field and field.type == "image" else []

    def normalize_value(self, name: str, text: str) -> str:
        """Return `text` in the case and option order in which the field `name` would be read."""
        if options := self.get_options(name):
            labels = {label.casefold(): label for label in options} | {
                option: option for option in options
            }
            words = filter(None, map(str.strip, text.split(",")))
            selected = dict.fromkeys(
                labels.get(word, labels.get(word.casefold(), word)) for word in words
            )
            return ",".join(
                label for label in dict.fromkeys([*options, *selected]) if label in selected
            )
        field_type = self._fields[name].type if name in self._fields else None
        if field_type == "text":
            return normalize_lines(text)
        return text.upper() if field_type in CHARACTER_TYPES else text

    def get_warning(self, name: str, form: Result) -> str | None:
        """Return a message if the field `name` of `form` violates a rule, else None.

        The value is still saved, because the one on the paper may itself violate the rule.
        """
        if not (violations := self.list_violations(name, form)):
            return None
        value = (form.fields or {})[name].value
        return f"{name} is saved as '{value}', but {violations[0].removeprefix(f'{name}: ')}"

    def list_violations(self, name: str, form: Result) -> list[str]:
        """Return a message for each rule or sum that the field `name` of `form` violates."""
        if name not in self._fields:
            return []
        error_message = self._validate_field(self._fields[name], (form.fields or {})[name].value)
        return [f"{name}: {error_message}"] if error_message else self._validate_sums(name, form)

    def _validate_field(self, field: FormField, value: str) -> str | None:
        if value and (options := self.get_options(field.name)):
            selected = value.split(",") if field.type == "choose_many" else [value]
            if not set(selected) <= set(options):
                return f"it is not among {', '.join(options)}"
        if field.type == "digits" and any(map(str.isalpha, value)):
            return "it holds a letter"
        if field.type in CHARACTER_TYPES and UNKNOWN in value:
            return f"it holds '{UNKNOWN}', which stands for an unread character"
        is_term = any(field.name in equation.signs for equation in self._sums)
        if is_term and parse_term_value(value, field) is None:
            return "it is in a sum, and is not a number"
        return validate_value(value, field)

    def _validate_sums(self, name: str, form: Result) -> list[str]:
        """Check the sums that contain the field `name` and have no term in review."""
        term_values = {
            term: term_value
            for term, reading in (form.fields or {}).items()
            if reading.status == "ok" and any(term in equation.signs for equation in self._sums)
            if (term_value := parse_term_value(reading.value, self._fields[term])) is not None
        }
        return [
            f"{equation.text} is out by {abs(residual):f}"
            for equation in self._sums
            if name in equation.signs and equation.signs.keys() <= term_values.keys()
            if (residual := equation.compute_residual(term_values))
        ]


def apply_form_corrections(
    original: Result, corrections: list[Correction], validator: FieldValidator
) -> Result:
    """Return a copy of the form `original` with `corrections` applied.

    A missing page, or a rule that a typed value violates, keeps the form in review until an
    operator accepts it. It then stays in `reasons`. An acceptance covers no later violation.
    """
    form = _apply_field_corrections(original, corrections, validator)
    accepted_reasons = []
    if acceptance := get_active_corrections(corrections, "grade").get(form.rules):
        earlier_corrections = corrections[: corrections.index(acceptance)]
        accepted = _apply_field_corrections(original, earlier_corrections, validator).doubts
        accepted_reasons = [
            f"accepted by {acceptance.by}: {reason}" for reason in form.doubts if reason in accepted
        ]
        form.doubts = [reason for reason in form.doubts if reason not in accepted]
    form.update_form_status()
    form.reasons = accepted_reasons + form.reasons
    form.corrections = corrections or msgspec.UNSET
    return form


def _apply_field_corrections(
    original: Result, corrections: list[Correction], validator: FieldValidator
) -> Result:
    """Return a copy of `original` with the typed values, and their violations as `doubts`."""
    form = msgspec.json.decode(original.to_json(), type=Result)
    fields = form.fields or {}
    doubts = list(form.doubts)
    field_corrections = get_active_corrections(corrections, "field")
    for name, correction in field_corrections.items():
        doubts += filter(COLLATION_REASON.fullmatch, fields[name].reasons)
        fields[name] = FieldReading(correction.now or "", 1.0, "ok", crop=fields[name].crop)
    for name in field_corrections:
        doubts += validator.list_violations(name, form)
    form.doubts = list(dict.fromkeys(doubts))
    return form
