"""Validation rules on one field. They rerank its hypotheses, or send it to review."""

import re

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from gradeline_stages.characters.hypotheses import UNKNOWN
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.forms.validation.parsers import (
    CHECK_DIGIT_VALIDATORS,
    describe_number_error,
    is_date,
    parse_number,
)
from gradeline_stages.forms.validation.patterns import matches_pattern
from gradeline_stages.forms.validation.schema import FieldRules, normalize_word

# Probability that a writer violates a rule in the same way as a given misreading.
WRITER_ERROR_RATE = 0.003
MIN_REPLACEMENT_PROBABILITY = 0.05  # a less probable alternative never replaces the best one
# Fraction of the unlisted hypotheses that pass a check digit, a word list or a sum.
FALSE_ACCEPT_RATE = 0.1


def apply_rules(reading: FieldReading, rules: FieldRules, threshold: float) -> None:
    """Validate `reading` against `rules`, and update it in place.

    Parameters
    ----------
    reading : FieldReading
        If it is in review only for low confidence, its hypotheses are reranked.
    rules : FieldRules
    threshold : float
        Minimum confidence for the status `ok`.
    """
    violation = validate_value(reading.value, rules)
    has_rule = rules.pattern or rules.date or _has_range(rules) or _is_strict(rules)
    if has_rule and reading.value and UNKNOWN not in reading.value and _is_revisable(reading):
        violation = None if _rerank(reading, rules, threshold) else violation
    if violation:
        reading.doubt(violation)
        reading.suggestion = _suggest_word(reading, rules)


def validate_value(value: str, rules: FieldRules) -> str | None:
    """Return a description of the first of `rules` that `value` violates, or None."""
    if not value:
        return "it is empty, and required" if rules.required else None
    try:
        if rules.pattern and not matches_pattern(rules.pattern, value):
            return f"it does not fit the pattern {rules.pattern}"
    except TimeoutError:
        return f"matching the pattern {rules.pattern} timed out"
    if rules.date and not is_date(value, rules.date):
        return f"it is not a date of the form {rules.date}"
    compact_value = re.sub("[ -]", "", value)
    if rules.check_digit != "none" and not CHECK_DIGIT_VALIDATORS[rules.check_digit](compact_value):
        return f"its check digit is wrong ({rules.check_digit})"
    if rules.words and normalize_word(value) not in rules.normalized_words:
        return "it is not in the word list"
    if _has_range(rules):
        if (number := parse_number(value, rules.decimal_mark)) is None:
            return describe_number_error(value)
        if rules.min is not None and float(number) < rules.min:
            return f"it is below {rules.min:.15g}"
        if rules.max is not None and float(number) > rules.max:
            return f"it is above {rules.max:.15g}"
    return None


def may_replace(reading: FieldReading, value: str, probability: float) -> bool:
    """Return whether a rule may replace the value of `reading` with the alternative `value`.

    The alternative must be legible, non-empty, and of sufficient `probability`.
    """
    return (
        _is_revisable(reading)
        and probability >= MIN_REPLACEMENT_PROBABILITY
        and bool(value)
        and UNKNOWN not in value
    )


def _is_revisable(reading: FieldReading) -> bool:
    """Return whether `reading` is in review only because of low confidence."""
    return reading.status == "review" and not reading.reasons


def _rerank(reading: FieldReading, rules: FieldRules, threshold: float) -> bool:
    """Apply Bayes' rule in place; return False if no valid hypothesis is probable enough."""
    # An illegible character fails every rule, which is no evidence for the other hypotheses. So its
    # probability counts as unlisted.
    hypotheses = [(reading.value, reading.confidence)]
    hypotheses += [pair for pair in reading.alternatives if UNKNOWN not in pair[0]]
    valid = [pair for pair in hypotheses if not validate_value(pair[0], rules)]
    if not valid or not (valid[0] == hypotheses[0] or may_replace(reading, *valid[0])):
        return False
    listed_probability, valid_probability = (
        sum(probability for _, probability in group) for group in (hypotheses, valid)
    )
    pass_rate = FALSE_ACCEPT_RATE if _is_strict(rules) else 1
    unlisted_probability = max(1 - listed_probability, 0) * pass_rate
    total = (
        valid_probability
        + WRITER_ERROR_RATE * (listed_probability - valid_probability)
        + unlisted_probability
        or 1
    )
    posterior = [(value, probability / total) for value, probability in valid]
    posterior += [
        (value, WRITER_ERROR_RATE * probability / total)
        for value, probability in hypotheses
        if (value, probability) not in valid
    ]
    (reading.value, reading.confidence), *reading.alternatives = posterior
    if reading.confidence >= threshold:
        reading.status = "ok"
    return True


def _suggest_word(reading: FieldReading, rules: FieldRules) -> str | None:
    """Return the listed word at the smallest edit distance, or None if there is a tie."""
    if not (rules.words and reading.value):
        return None
    matches = process.extract(
        reading.value,
        list(rules.normalized_words.values()),
        scorer=Levenshtein.distance,
        processor=normalize_word,
        score_cutoff=rules.max_edits,
        limit=2,
    )
    return (
        matches[0][0] if len(matches) == 1 or (matches and matches[0][1] < matches[1][1]) else None
    )


def _has_range(rules: FieldRules) -> bool:
    return rules.min is not None or rules.max is not None


def _is_strict(rules: FieldRules) -> bool:
    return bool(rules.words) or rules.check_digit != "none"
