"""Escaping, normalization and natural sorting of file names."""

import os
import re
import unicodedata

_NUMBER = re.compile(r"([0-9]+)")


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a case-insensitive sort key for `name` that puts `2.jpg` before `10.jpg`."""
    parts = _NUMBER.split(name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def escape_filename(name: str) -> str:
    """Return `name` as valid text, with backslash escapes for bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def normalize_unicode(name: str) -> str:
    """Return `name` in NFC form; macOS stores file names decomposed."""
    return unicodedata.normalize("NFC", name)
