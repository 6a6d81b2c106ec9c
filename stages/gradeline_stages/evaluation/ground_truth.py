"""The ground truth of forms, from a table with one row per document."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gradeline_stages.core.errors import UsageError, suggest_closest
from gradeline_stages.core.result import Result
from gradeline_stages.datasets.tables import read_table
from gradeline_stages.forms.template.fields import MARK_TYPES, TEXT_TYPES, FormField

FILE_COLUMNS = ("file", "source", "filename", "file_name", "file_id", "scan", "image")
_SUMMARY_LABEL = re.compile(
    r"((grand |sub-? ?)?totals?|sum|count|summe|gesamt|totaal|totale|summa|yhteensä)"
    r"\s*(\(.*\)|:.*)?",
    re.IGNORECASE,
)
_REMOVE_FILLERS = str.maketrans("", "", "Xx_")  # a filler cross, or an empty box
_CHECKED_VALUES = ("yes", "y", "x", "true", "1")
_UNCHECKED_VALUES = ("no", "n", "false", "0")


@dataclass(frozen=True)
class GroundTruthDocument:
    """One row of the ground truth table."""

    file: str
    page: int | None  # its first page, from 1, in a file of several documents
    values: dict[str, str]  # by field name, as written in the table


def read_truth(path: Path, field_names: list[str]) -> list[GroundTruthDocument]:
    """Read the ground truth table at `path`.

    Columns that are not in `field_names` are ignored, and so are summary rows such as `Total`.
    """
    table = read_table(path, [*FILE_COLUMNS, *field_names])
    field_columns = {
        name: index for name in field_names if (index := table.find_column_index(name)) is not None
    }
    if not field_columns:
        raise UsageError(f"{path}: no column is named as a field ({', '.join(field_names):.200})")
    candidates = (
        table.find_column_index(name) for name in FILE_COLUMNS if name not in field_columns
    )
    file_column = next((index for index in candidates if index is not None), None)
    if file_column is None:
        raise UsageError(f"{path}: no column 'file': {suggest_closest('file', table.header)}")
    page_column = None if "page" in field_columns else table.find_column_index("page")
    documents = []
    for line, row in zip(table.lines, table.rows, strict=True):
        file = row[file_column]
        if _is_summary_row(row, file):
            continue
        page = "" if page_column is None else row[page_column]
        if not file:
            raise UsageError(f"{path}, line {line}: column '{table.header[file_column]}' is empty")
        if page and not page.isdecimal():
            raise UsageError(f"{path}, line {line}: page '{page:.40}' is not a whole number")
        values = {name: row[index] for name, index in field_columns.items()}
        documents.append(GroundTruthDocument(file, int(page) if page else None, values))
    return documents


def _is_summary_row(row: list[str], file: str) -> bool:
    """A spreadsheet labels its total row in the first column, and may count the files in it."""
    label = file if file and not file.isdecimal() else next(filter(None, row), "")
    return bool(_SUMMARY_LABEL.fullmatch(label))


def normalize_for_comparison(value: str, field: FormField) -> str:
    """Normalize a true or predicted `value` of `field`, so that equivalent spellings are equal."""
    if field.type == "digits":
        value = value.translate(_REMOVE_FILLERS)
    if field.type == "text":  # a line break may be given as a space
        return " ".join(unicodedata.normalize("NFC", value).split())
    if field.type in TEXT_TYPES:
        return " ".join(value.upper().replace("_", " ").split())
    if field.type not in MARK_TYPES:
        return value
    if field.type == "bubbles":
        return value.upper()
    labels = [label.casefold() for label in field.option_labels]
    value = value.casefold()
    if value in labels:
        return value
    if field.type == "checkbox":
        if value in _CHECKED_VALUES:
            return labels[0]
        return "" if value in _UNCHECKED_VALUES else value
    separator_pattern = "," if any(";" in label for label in labels) else "[,;]"
    return ",".join(sorted(choice.strip() for choice in re.split(separator_pattern, value)))


def match_documents(
    truth: list[GroundTruthDocument], results: Iterable[Result]
) -> tuple[list[tuple[GroundTruthDocument, Result | None]], list[Result]]:
    """Match each document of `truth` to one of `results`.

    A row may name its file by any suffix of the path, with or without the extension. The rows
    of one file are matched to its documents in order, unless they specify their pages.

    Returns
    -------
    pairs : list of (GroundTruthDocument, Result or None)
    unmatched : list of Result
        The non-empty results that no row matches.
    """
    unmatched = {index: result for index, result in enumerate(results) if result.status != "empty"}
    indices_by_key: dict[str, list[int]] = defaultdict(list)
    sources_by_name: dict[str, set[str]] = defaultdict(set)
    for index, result in unmatched.items():
        pages = [(page.source, page.page) for page in result.pages or ()]
        for source, page_number in pages or [(result.source, result.page)]:
            for name in _list_path_suffixes(source):
                sources_by_name[name].add(source)
                indices_by_key[name].append(index)
                indices_by_key[f"{name}#{page_number or 1}"].append(index)
    for indices in indices_by_key.values():
        indices.reverse()
    pairs = []
    for document in truth:
        name = _normalize_path(document.file).as_posix()
        if name not in sources_by_name:  # it may be a path on another computer
            name = _normalize_path(document.file).name
        if len(sources_by_name[name]) > 1:
            first, second, *_ = sorted(sources_by_name[name])
            raise UsageError(f"truth: '{document.file}' could be {first} or {second}")
        indices = indices_by_key[f"{name}#{document.page}" if document.page else name]
        match = None
        while indices and match is None:
            match = unmatched.pop(indices.pop(), None)
        pairs.append((document, match))
    return pairs, list(unmatched.values())


def _normalize_path(file: str) -> PurePosixPath:
    return PurePosixPath(file.casefold().replace("\\", "/"))


def _list_path_suffixes(source: str) -> set[str]:
    path = _normalize_path(source)
    variants = (path.parts, (*path.parent.parts, path.stem))
    return {str(PurePosixPath(*parts[start:])) for parts in variants for start in range(len(parts))}
