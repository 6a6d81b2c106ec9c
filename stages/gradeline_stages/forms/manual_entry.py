"""Turn a scan that failed into an empty form, whose fields an operator then keys in."""

import json
import tomllib

import msgspec

from gradeline_stages.core.corrections import get_active_corrections
from gradeline_stages.core.fields import FieldReading, ScannedPage
from gradeline_stages.core.result import Correction, Result
from gradeline_stages.core.scoring import Question
from gradeline_stages.forms.corrections import FieldValidator, apply_form_corrections

DISMISSED = "none"  # as the template of a scan that needs no result
NOT_KEYED_IN = "not keyed in yet"


def list_template_pages(rules_json: str | None) -> dict[str, tuple[str, int]]:
    """Return the template name and page number of each page in a form job's `rules_json`.

    The keys are the values of a correction of the kind `template`.
    """
    pages = {}
    for name, toml in json.loads(rules_json or "{}").get("templates", {}).items():
        page_count = len(tomllib.loads(toml).get("pages", [name]))
        for number in range(1, page_count + 1):
            pages[f"{name}, page {number}"] = (name, number)
    return pages


def apply_manual_entry(
    failed_scan: Result, corrections: list[Correction], rules_json: str | None
) -> Result:
    """Return a copy of `failed_scan` with `corrections`, under the templates in `rules_json`.

    It stays failed until a `template` correction names its page, or dismisses it as `empty`.
    Only the field corrections that follow that one apply.
    """
    form = msgspec.structs.replace(failed_scan, corrections=corrections)
    if (choice := get_active_corrections(corrections, "template").get("")) is None:
        return form
    if choice.now == DISMISSED:
        form.status = "empty"
        form.reasons = [f"dismissed by {choice.by}: {reason}" for reason in failed_scan.reasons]
        return form
    form.template, page_number = list_template_pages(rules_json)[str(choice.now)]
    validator = FieldValidator(rules_json, form.template)
    form.doubts = []
    form.pages = [ScannedPage(form.source, form.page, page_number)]
    form.fields = {
        name: FieldReading("", 0, "review", [_get_review_reason(page, page_number)])
        for name, page in validator.get_page_numbers().items()
    }
    form.questions = _parse_questions(rules_json, form.template) or msgspec.UNSET
    form = apply_form_corrections(form, corrections[corrections.index(choice) :], validator)
    form.reasons = [f"keyed in by {choice.by} from a scan that failed", *form.reasons]
    form.corrections = corrections
    return form


def _parse_questions(rules_json: str | None, template_name: str) -> dict[str, Question]:
    table = tomllib.loads(json.loads(rules_json or "{}")["templates"][template_name])
    return {
        field["name"]: Question(field["correct"], float(field.get("weight", 1)))
        for field in table.get("field", [])
        if field.get("correct")
    }


def _get_review_reason(field_page: int, scanned_page: int) -> str:
    return NOT_KEYED_IN if field_page == scanned_page else f"page {field_page} is missing"
