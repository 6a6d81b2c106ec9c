"""Collation: merge page results, in scan order, into one result for each document."""

from collections import Counter
from pathlib import PurePath
from typing import NamedTuple

import msgspec
from msgspec import UNSET

from gradeline_stages.core.fields import FieldReading, ScannedPage
from gradeline_stages.core.result import Result
from gradeline_stages.core.scoring import Question
from gradeline_stages.forms.stages.validation import ACROSS_PAGES, apply_page_sums
from gradeline_stages.forms.template.template import Template
from gradeline_stages.imaging.io.scans import PDF_SUFFIX

MAX_BUFFERED_PAGES = 10_000
MAX_ALTERNATIVES = 3
MIN_ALTERNATIVE_PROBABILITY = 0.001
OUT_OF_ORDER = "pages are out of order, so they may be of different documents"


class _BufferedPage(NamedTuple):
    arrival_index: int
    page_number: int  # in its template; 0 if the page is blank, unmatched or unreadable
    result: Result


class Collator[Tag]:
    """Group a stream of page results into documents of `templates` (by name).

    Each page has a caller's tag, and each document is returned with the tags of its pages. A
    document never spans beyond a PDF or a multipage TIFF; other files are grouped within their
    directory. After a sequence error, pages are buffered until it is resolved: a missing first page
    and a stack in reverse order cannot be distinguished before their end.
    """

    def __init__(self, templates: dict[str, Template]) -> None:
        self._templates = templates
        self._tags: list[Tag] = []
        self._runs: list[list[_BufferedPage]] = []  # runs of increasing page numbers
        self._unmatched: list[_BufferedPage] = []
        self._page_counts = Counter[int]()

    def __len__(self) -> int:
        """Return the number of buffered pages."""
        return len(self._tags)

    def add(self, page: Result, tag: Tag) -> list[tuple[Result, list[Tag]]]:
        """Add the next `page`, and return the documents that are now complete, with their tags."""
        page_number = 0 if page.status in ("empty", "failed") else page.template_page or 0
        completed = (
            self.flush() if self._runs and self._should_flush_before(page, page_number) else []
        )
        entry = _BufferedPage(len(self._tags), page_number, page)
        self._tags.append(tag)
        if not page_number:
            self._unmatched.append(entry)
            return completed if self._runs else completed + self.flush()
        if self._runs and self._runs[-1][-1].page_number < page_number:
            self._runs[-1].append(entry)
        else:
            self._runs.append([entry])
        self._page_counts[page_number] += 1
        is_complete = len(self._runs) == 1 and self._is_balanced
        return completed + self.flush() if is_complete else completed

    def flush(self) -> list[tuple[Result, list[Tag]]]:
        """Return all buffered pages as documents, complete or not, with their tags."""
        groups = [
            ([unmatched], _create_unmatched_result(unmatched.result))
            for unmatched in self._unmatched
        ]
        if self._runs:
            groups += [
                (pages, _merge_pages([page.result for page in pages], self._template, is_in_order))
                for pages, is_in_order in self._group_pages()
            ]
        if any(len(template.pages) > 1 for template in self._templates.values()):
            for _, result in groups:  # a document is then no longer one part of one image
                result.placement = UNSET
        tags = self._tags
        self._tags = []
        self._runs = []
        self._unmatched = []
        self._page_counts = Counter()
        groups.sort(key=lambda group: group[0][0].arrival_index)
        return [(result, [tags[page.arrival_index] for page in pages]) for pages, result in groups]

    @property
    def _template(self) -> Template:
        return self._templates[str(self._runs[0][0].result.template)]

    @property
    def _is_balanced(self) -> bool:
        """Whether every page of the template is buffered equally often."""
        counts = self._page_counts
        return len(counts) == len(self._template.pages) and len(set(counts.values())) == 1

    def _should_flush_before(self, page: Result, page_number: int) -> bool:
        last = self._runs[-1][-1]
        # So many consecutive unmatched pages could hide the boundary between two documents.
        has_gap = len(self._tags) - last.arrival_index > len(self._template.pages)
        if (
            has_gap
            or len(self) >= MAX_BUFFERED_PAGES
            or _get_batch_key(page) != _get_batch_key(last.result)
        ):
            return True
        if page_number and (page.template, page.rules) != (last.result.template, last.result.rules):
            return True
        return 0 < page_number <= last.page_number and self._is_balanced

    def _group_pages(self) -> list[tuple[list[_BufferedPage], bool]]:
        """Return the pages of each document, and whether they reliably belong together."""
        page_count = len(self._template.pages)
        runs = self._runs
        pages = [page for run in runs for page in run]
        chunks = [pages[start : start + page_count] for start in range(0, len(pages), page_count)]
        distinct_page_counts = (len({page.page_number for page in chunk}) for chunk in chunks)
        if len(runs) > 1 and all(count == page_count for count in distinct_page_counts):
            return [(chunk, False) for chunk in chunks]
        # A complete run between two incomplete runs that lack different pages may consist of their
        # missing pages.
        sequences = [tuple(page.page_number for page in run) for run in runs]
        incomplete_before = set()
        incomplete_after = Counter(sequence for sequence in sequences if len(sequence) < page_count)
        grouped = []
        for run, sequence in zip(runs, sequences, strict=True):
            if len(run) < page_count:
                incomplete_before.add(sequence)
                incomplete_after -= Counter([sequence])
            is_suspect = (
                len(run) == page_count
                and incomplete_after
                and incomplete_before
                and len(incomplete_before | set(incomplete_after)) > 1
            )
            grouped.append((run, not is_suspect))
        return grouped


def _get_batch_key(page: Result) -> str:
    """Return the file or directory that a document containing `page` is confined to."""
    is_multipage = page.page is not None or page.source.lower().endswith(PDF_SUFFIX)
    return page.source if is_multipage else str(PurePath(page.source).parent)


def _create_unmatched_result(page: Result) -> Result:
    return msgspec.structs.replace(page, template_page=UNSET, fields={}, pages=[])


def _merge_pages(pages: list[Result], template: Template, is_in_order: bool) -> Result:
    pages_by_number = {page.template_page or 0: page for page in pages}
    fields: dict[str, FieldReading] = {}
    for field in template.fields:
        page = pages_by_number.get(field.page)
        fields[field.name] = (
            (page.fields or {})[field.name] if page else FieldReading("", 0, "review")
        )
    document = msgspec.structs.replace(
        pages[0],
        template_page=UNSET,
        page_location=UNSET,
        fields=fields,
        questions={f.name: Question(f.correct, f.weight) for f in template.fields if f.correct}
        or UNSET,
        doubts=[],
        pages=[
            ScannedPage(
                page.source,
                page.page,
                page.template_page or 0,
                page.page_location or None,
                page.piece_number,
            )
            for page in pages
        ],
    )

    def flag_page(page_number: int, reason: str) -> None:
        """Put the page's fields in review, so that no export treats them as accepted."""
        for field in template.get_page_fields(page_number):
            fields[field.name].doubt(reason)
        if not template.get_page_fields(page_number) and reason not in document.doubts:
            document.doubts.append(reason)

    for page_number in range(1, len(template.pages) + 1):
        for reason in pages_by_number[page_number].doubts if page_number in pages_by_number else []:
            flag_page(page_number, reason)
        if page_number not in pages_by_number:
            flag_page(page_number, f"page {page_number} is missing")
        elif page_number > 1 and not is_in_order:
            flag_page(page_number, OUT_OF_ORDER)
    apply_page_sums(document, template, ACROSS_PAGES)
    for reading in fields.values():
        _trim_reading(reading)
    document.update_form_status()
    return document


def _trim_reading(reading: FieldReading) -> None:
    """Round the probabilities in place, and keep the top alternatives only for review."""
    alternatives = reading.alternatives[:MAX_ALTERNATIVES] if reading.status == "review" else []
    reading.alternatives = [
        (value, round(probability, 4))
        for value, probability in alternatives
        if probability >= MIN_ALTERNATIVE_PROBABILITY
    ]
    reading.confidence = round(reading.confidence, 6)
