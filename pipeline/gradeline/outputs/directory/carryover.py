"""Carry the corrections of a results directory's forms over to new readings of their pages."""

import contextlib
import functools
from collections import defaultdict
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

import msgspec

from gradeline.filenames import INPUTS_FILE, RULES_FILE, has_form_results
from gradeline.outputs.directory.input_index import UNKNOWN, InputEntry, parse_index_line
from gradeline.outputs.formats.parser import parse_result
from gradeline.store.connection import StoreConnection
from gradeline.store.corrections import iter_corrected_lines
from gradeline.store.queries import get_version_content
from gradeline_stages.core.corrections import get_active_corrections
from gradeline_stages.core.result import Correction, Result

if TYPE_CHECKING:
    from gradeline_stages.forms.corrections import FieldValidator

MAX_CACHED_TEMPLATES = 32

PageKey = tuple[str, int, int]  # source, page in that file, and form on that page


class _FieldCorrection(NamedTuple):
    correction: Correction
    original: Result  # the reading that it corrects
    is_ambiguous: bool = False  # its name and its position now belong to different fields


class FormCarryover:
    """The corrected forms in `connection`, the store of the results directory `directory`."""

    def __init__(self, connection: StoreConnection, directory: Path) -> None:
        self._directory = directory
        self._corrections_by_page = defaultdict[PageKey, list[_FieldCorrection]](list)
        self._index_offset = 0
        self._entries: dict[str, InputEntry] = {}  # the newest one of each key, and of each path
        self._replaced_paths = defaultdict[str, set[PurePath]](set)  # by file name
        self._rules_json_by_version: dict[str, str | None] = {}
        for lines in iter_corrected_lines(connection) if has_form_results(directory) else []:
            original, current = map(parse_result, lines)
            if (version := original.rules) not in self._rules_json_by_version:
                self._rules_json_by_version[version] = get_version_content(connection, version)
            corrections = current.corrections or []
            if choice := get_active_corrections(corrections, "template").get(""):  # keyed in
                corrections = corrections[corrections.index(choice) :]
                original.template, original.pages = current.template, current.pages
            for page_key in _get_page_keys(current).values():
                self._corrections_by_page[page_key] += [
                    _FieldCorrection(correction, original)
                    for correction in corrections
                    if correction.kind == "field"
                ]

    def apply_to_line(self, line: str | bytes) -> tuple[Result, Result] | None:
        """Return the new reading `line` before and after the corrections that carry over to it.

        A correction carries over if its page is the same scan: its file was never replaced, or all
        of its fields read identically. Otherwise a reading that contradicts it is put in review,
        in both results, as it is if the field's name and position now belong to different fields.
        Returns None if no correction concerns a page of `line`.
        """
        if not self._corrections_by_page:
            return None
        from gradeline_stages.forms.corrections import apply_form_corrections

        form = parse_result(line)
        if self._corrections_by_page.keys().isdisjoint(_get_page_keys(form).values()):
            return None
        rules_json = (self._directory / RULES_FILE).read_text(encoding="utf-8")
        if not (field_corrections := self._find_active_corrections(form, rules_json)):
            return None
        self._read_new_index_entries()
        validator = _load_validator(rules_json, form.template)
        page_numbers = validator.get_page_numbers()
        corrections = []
        for correction, original, is_ambiguous in field_corrections:
            reading = (form.fields or {})[correction.subject]
            page_number = page_numbers.get(correction.subject, 1)
            names = [name for name in page_numbers if page_numbers[name] == page_number]
            is_placeholder = page_number not in _get_page_keys(original) and not correction.now
            if not is_ambiguous and self._is_same_scan(original, form, page_number, names):
                corrections.append(correction)
            elif reading.value != correction.now and not is_placeholder:
                earlier = "field of this name or position" if is_ambiguous else "scan"
                reading.doubt(
                    f"{correction.by} corrected an earlier {earlier} to '{correction.now}'"
                )
                reading.suggestion = correction.now
        form.update_form_status()
        return form, apply_form_corrections(form, corrections, validator)

    def has_newer_corrections(self, corrected_line: str) -> bool:
        """Return whether a page of `corrected_line` was corrected later, in another reading.

        That happens if a template is edited, and then changed back.
        """
        if not self._corrections_by_page:
            return False
        form = parse_result(corrected_line)
        newest_timestamp = max((correction.at for correction in form.corrections or []), default="")
        return any(
            candidate.correction.at > newest_timestamp
            for page_key in _get_page_keys(form).values()
            for candidate in self._corrections_by_page.get(page_key, [])
            if candidate.original.template == form.template
        )

    def _find_active_corrections(self, form: Result, rules_json: str) -> list[_FieldCorrection]:
        """Return the newest correction of each field, from forms that share a page with `form`.

        Their subjects are the fields' names in `rules_json`, under which `form` was read.
        """
        candidates = [
            renamed
            for page_key in _get_page_keys(form).values()
            for candidate in self._corrections_by_page.get(page_key, [])
            if candidate.original.template == form.template
            for renamed in self._rename_subject(candidate, rules_json)
            if renamed.correction.subject in (form.fields or {})
        ]
        candidates.sort(key=lambda candidate: candidate.correction.at)
        newest = {candidate.correction.subject: candidate for candidate in candidates}
        return [candidate for candidate in newest.values() if candidate.correction.now is not None]

    def _rename_subject(
        self, candidate: _FieldCorrection, rules_json: str
    ) -> list[_FieldCorrection]:
        """Return `candidate` for each field in `rules_json` that may be the one it corrects."""
        correction, original, _ = candidate
        old_rules_json = self._rules_json_by_version[original.rules]
        name = correction.subject
        names = _match_field_names(old_rules_json, rules_json, original.template).get(name, [name])
        return [
            _FieldCorrection(
                msgspec.structs.replace(correction, subject=name), original, len(names) > 1
            )
            for name in names
        ]

    def _is_same_scan(self, old: Result, new: Result, page_number: int, names: list[str]) -> bool:
        """Return whether both have the same scan as page `page_number`, whose fields are `names`.

        A page that both lack counts as the same if no file of `new` was replaced.
        """
        page_keys = _get_page_keys(new)
        page_key = page_keys.get(page_number)
        if page_key != _get_page_keys(old).get(page_number):
            return False
        if page_key is None:
            return not any(self._was_replaced(source) for source, *_ in page_keys.values())
        old_readings, new_readings = (
            [(r.value, r.confidence) for name, r in (form.fields or {}).items() if name in names]
            for form in (old, new)
        )
        return old_readings == new_readings or not self._was_replaced(page_key[0])

    def _was_replaced(self, source: str) -> bool:
        """Match `source`, which may be relative to an unknown directory, by its last parts."""
        parts = tuple(part for part in PurePath(source).parts if part not in ("..", "/"))
        return any(path.parts[-len(parts) :] == parts for path in self._replaced_paths[parts[-1]])

    def _read_new_index_entries(self) -> None:
        """Find replaced files in the index, an append-only log that a run may be extending."""
        with (
            contextlib.suppress(FileNotFoundError),
            (self._directory / INPUTS_FILE).open("rb") as file,
        ):
            file.seek(self._index_offset)
            lines = [line.decode(errors="replace") for line in file]
            self._index_offset = file.tell()
            for key, entry in filter(None, map(parse_index_line, lines)):
                # A file's key changes with its page count, and 0.2.0 stored no path or digest.
                previous = self._entries.get(entry.quoted_path) or self._entries.get(key, entry)
                is_comparable = previous.content_digest != UNKNOWN
                attribute = "content_digest" if is_comparable else "signature"
                self._entries[key] = entry
                if entry.quoted_path != UNKNOWN:
                    self._entries[entry.quoted_path] = entry
                    if getattr(previous, attribute) != getattr(entry, attribute):
                        path = PurePath(unquote(entry.quoted_path, errors="surrogateescape"))
                        self._replaced_paths[path.name].add(path)


@functools.lru_cache(MAX_CACHED_TEMPLATES)
def _load_validator(rules_json: str | None, template_name: str) -> FieldValidator:
    from gradeline_stages.forms.corrections import FieldValidator

    return FieldValidator(rules_json, template_name)


@functools.lru_cache(MAX_CACHED_TEMPLATES)
def _match_field_names(
    old_rules_json: str | None, new_rules_json: str, template_name: str
) -> dict[str, list[str]]:
    from gradeline_stages.forms.template.field_matching import match_fields

    return match_fields(
        _load_validator(old_rules_json, template_name).fields,
        _load_validator(new_rules_json, template_name).fields,
    )


def _get_page_keys(form: Result) -> dict[int, PageKey]:
    """Return the scans of `form` by their page number in the template."""
    return {
        page.template_page: (page.source, page.page or 1, page.form_number)
        for page in form.pages or []
    }
