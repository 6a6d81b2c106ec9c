"""Collation of pages into documents. A document that may be mixed up is never ok."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.result import Result
from gradeline_stages.forms.collation import Collator
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template


def create_template(page_count, sums=()):
    fields = [
        FormField(name=f"f{page_number}", type="digits", page=page_number, box=(0, 0, 9, 9))
        for page_number in range(1, page_count + 1)
    ]
    return Template("form", [np.zeros((9, 9), np.uint8)] * page_count, fields, list(sums))


def create_page(code, source, page_number):
    """Return a page result: `2a` is page 2 of document a, `-` is blank, and `x` is unmatched."""
    result = Result(source=source, page=page_number, piece_id=code, template=None, fields={})
    if code in "-x":
        result.status = "empty" if code == "-" else "failed"
        result.reasons = ["why"]
    else:
        result.template = "form"
        result.template_page = int(code[0])
        result.fields = {f"f{code[0]}": FieldReading(code[1:], 1.0, "ok")}
    return result


def collate(pages, template):
    collator = Collator({"form": template})
    return [
        document for page in pages for document in collator.add(page, page.piece_id)
    ] + collator.flush()


def collate_pdf(codes, page_count=2, sums=()):
    pages = [
        create_page(code, "stack.pdf", page_number)
        for page_number, code in enumerate(codes.split(), 1)
    ]
    return collate(pages, create_template(page_count, sums))


def summarize(documents):
    return ", ".join(f"{' '.join(tags)} {result.status}" for result, tags in documents)


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ("1a 2a 1b 2b", "1a 2a ok, 1b 2b ok"),
        ("1a - 2a -", "1a 2a ok, - empty, - empty"),
        ("1a x 2a", "1a 2a ok, x failed"),
        ("1a x x 2b", "1a review, x failed, x failed, 2b review"),
        ("1a 1b 2b 1c", "1a review, 1b 2b ok, 1c review"),
        ("2a 1b 2b 1c 2c", "2a review, 1b 2b ok, 1c 2c ok"),
        ("1a 2a 2b 1b 1c 2c", "1a 2a ok, 2b 1b review, 1c 2c ok"),
        ("2c 1c 2b 1b 2a 1a", "2c 1c review, 2b 1b review, 2a 1a review"),
        ("1a 1b 2a 2b", "1a review, 1b 2a review, 2b review"),
    ],
)
def test_pages_are_grouped_into_documents(codes, expected):
    assert summarize(collate_pdf(codes)) == expected


def test_missing_page_puts_only_its_own_fields_in_review():
    ((missing, _),) = collate_pdf("1a")
    assert missing.reasons == ["f2: page 2 is missing"] and missing.fields["f1"].status == "ok"


def test_swapped_pages_need_review():
    ((swapped, _),) = collate_pdf("2a 1a")
    assert "out of order" in swapped.reasons[0] and swapped.fields["f2"].status == "review"


def test_document_lists_its_pages_in_scan_order():
    ((swapped, _),) = collate_pdf("2a 1a")
    assert [(page.page, page.template_page) for page in swapped.pages] == [(1, 2), (2, 1)]


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [("a/1.png", "a/2.jpg", 1), ("a/1.png", "b/2.png", 2), ("a/1.pdf", "a/2.PDF", 2)],
)
def test_files_are_grouped_only_if_they_are_images_in_one_directory(first, second, count):
    assert (
        len(
            collate(
                [create_page("1a", first, None), create_page("2a", second, None)],
                create_template(2),
            )
        )
        == count
    )


def test_sum_is_checked_across_pages():
    assert summarize(collate_pdf("17 27 15 26", sums=["f1 = f2"])) == "17 27 ok, 15 26 review"


@given(
    st.integers(2, 4), st.integers(1, 5), st.sampled_from(["lose", "swap", "reverse"]), st.data()
)
def test_single_feed_error_never_gives_an_ok_mixed_document(page_count, count, feed_error, data):
    codes = [
        f"{page_number}{document_id}"
        for document_id in "abcde"[:count]
        for page_number in range(1, page_count + 1)
    ]
    index = data.draw(st.integers(0, len(codes) - 2))
    if feed_error == "lose":
        del codes[index]
    elif feed_error == "swap":
        codes[index : index + 2] = codes[index + 1], codes[index]
    else:
        codes.reverse()
    documents = collate_pdf(" ".join(codes), page_count)
    assert sorted(tag for _, tags in documents for tag in tags) == sorted(codes)
    assert any(result.status == "review" for result, _ in documents)
    for result, tags in documents:
        assert result.status == "review" or len({tag[1] for tag in tags}) == 1
