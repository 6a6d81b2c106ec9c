"""A field's `pattern` means what it means in Python, and cannot hang a worker."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradeline_stages.forms.validation.rules import validate_value
from gradeline_stages.forms.validation.schema import FieldRules


@pytest.mark.timeout(60)
@pytest.mark.parametrize("pattern", ["([A-Z]+ ?)+", "(A|AA)+", "(.*)*B", r"(\w*){30}"])
def test_nested_quantifiers_reject_a_long_value(pattern):
    assert "does not fit the pattern" in validate_value(
        "A" * 2000 + "-", FieldRules(pattern=pattern)
    )


@pytest.mark.timeout(60)
def test_a_backtracking_timeout_is_a_rule_violation():
    assert "timed out" in validate_value("A" * 200 + "-", FieldRules(pattern=r"(?!B)(A|AA)+\1"))


@pytest.mark.parametrize(
    "pattern",
    [
        r"[A-Z]{2}\d{4}", r"A|B1", r"^\w+$", r"(?i)a+ü?", r"\d{,2}", r"(?!0)\d+", r"(\d)\1",
        r"(?=.*A)(?=.*\d).+", r"A*+A?", r"\<A\>", r"(?x) A [ 1] # comment", r"\d+\Z", r"A{1, 2}",
    ],
)  # fmt: skip
@settings(derandomize=True, max_examples=25, deadline=None)
@given(data=st.data())
def test_a_pattern_matches_as_in_python(pattern, data):
    values = st.text("AB01aÜ <>-", min_size=1, max_size=6)
    if "*+" not in pattern:  # Hypothesis cannot generate from possessive quantifiers
        values |= st.from_regex(
            re.sub(r"\(\?[=!][^)]*\)", "", pattern), fullmatch=True, alphabet="AB012aÜü <>{},"
        ).filter(bool)
    value = data.draw(values)
    is_accepted = validate_value(value, FieldRules(pattern=pattern)) is None
    assert is_accepted == bool(re.fullmatch(pattern, value))
