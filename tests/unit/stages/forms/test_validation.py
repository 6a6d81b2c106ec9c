"""Field rules and sums select among the hypotheses that were read, and never create a value."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.schema import validate_table
from gradeline_stages.forms.validation.rules import apply_rules, validate_value
from gradeline_stages.forms.validation.schema import FieldRules, validate_sums
from gradeline_stages.forms.validation.sum_posterior import Equation
from gradeline_stages.forms.validation.sums import apply_sums

THRESHOLD = 0.97
TALLY_SUMS = ["a + b = valid", "valid + invalid = total"]


def create_reading(value, confidence=0.9999, *alternatives, reason=None):
    field = FieldReading(value, confidence, "ok" if confidence >= THRESHOLD else "review")
    field.alternatives = list(alternatives)
    if reason:
        field.doubt(reason)
    return field


def run_rules(field, **rules):
    apply_rules(field, FieldRules(**rules), THRESHOLD)
    return field.value, field.status


def run_sums(sums, **fields):
    fields = {
        name: create_reading(entry) if isinstance(entry, str) else entry
        for name, entry in fields.items()
    }
    equations = [Equation.parse(text, fields) for text in sums]
    apply_sums(equations, fields, dict.fromkeys(fields, FieldRules()), THRESHOLD)
    return fields


def list_review_fields(fields):
    return [name for name, field in fields.items() if field.status == "review"]


@pytest.mark.parametrize(
    ("rules", "valid_values", "invalid_values"),
    [
        ({"required": True}, ["0"], [""]),
        ({"pattern": r"[A-Z]{2}\d"}, ["AB1", ""], ["AB12", "A81"]),
        ({"min": -5, "max": 12.5}, ["-5", "012", "12,50", ".5", "0,125"], ["12.51", "-6", "1.2.3"]),
        ({"max": 2000}, ["1,234.5", "1.234,5", "1'234"], ["1,234", "1.234", "-", "."]),
        ({"max": 2, "decimal_mark": ","}, ["1,234"], ["1.234"]),
        ({"date": "dd.mm.yyyy"}, ["29.02.2024", "1/3/2025", "01032025"], ["29.02.2023", "1.3.25"]),
        ({"date": "MMDDYY"}, ["123199", "12-31-99"], ["311299", "12319"]),
        ({"check_digit": "luhn"}, ["79927398713"], ["79927398710", "0", "7992739871?"]),
        ({"check_digit": "ean"}, ["4006381333931", "036000291452"], ["4006381333932"]),
        ({"check_digit": "isbn10"}, ["0-8044-2957-X", "0306406152"], ["0306406153"]),
        ({"check_digit": "iban"}, ["GB82 WEST 1234 5698 7654 32"], ["GB82WEST12345698765433"]),
        ({"words": ["New York"]}, ["NEW YORK"], ["NEW YORE"]),
    ],
)
def test_rule_rejects_exactly_the_invalid_values(rules, valid_values, invalid_values):
    assert [
        value
        for value in valid_values + invalid_values
        if validate_value(value, FieldRules(**rules))
    ] == invalid_values


@pytest.mark.parametrize(
    "table", [{"pattern": "("}, {"date": "%d%m"}, {"min": 2, "max": 1}, {"check_digit": "crc"}]
)
def test_invalid_rule_error_names_its_key(table):
    with pytest.raises(UsageError, match=next(iter(table))):
        validate_table(FieldRules, table, "template")


@pytest.mark.parametrize(
    "text", ["a + b", "a + = b", "a = b = b", "a + a = b", "a + c = b", "1 = 2"]
)
def test_invalid_sum_is_rejected(text):
    with pytest.raises(ValueError, match="sum"):
        validate_sums([text], ["a", "b"])


def test_rule_accepts_the_only_valid_hypothesis():
    assert run_rules(create_reading("1O", 0.6, ("10", 0.399)), pattern=r"\d+") == ("10", "ok")
    assert run_rules(create_reading("10", 0.6, ("1O", 0.399)), pattern=r"\d+") == ("10", "ok")


def test_rule_leaves_two_valid_hypotheses_in_review():
    assert run_rules(create_reading("11", 0.6, ("17", 0.399)), pattern=r"\d+") == ("11", "review")


def test_rule_does_not_select_an_improbable_alternative():
    assert run_rules(create_reading("71", 0.999, ("11", 0.001)), max=31) == ("71", "review")
    assert run_rules(create_reading("71", 0.95, ("11", 0.04)), max=31) == ("71", "review")


def test_rule_does_not_choose_between_empty_and_written():
    assert run_rules(create_reading("71", 0.6, ("", 0.4)), max=31) == ("71", "review")
    assert run_rules(create_reading("", 0.6, ("71", 0.4)), max=31) == ("", "review")


def test_rule_does_not_clear_a_review_reason():
    assert run_rules(create_reading("11", 0.6, ("71", 0.4), reason="stray ink"), max=31) == (
        "11",
        "review",
    )


@pytest.mark.parametrize("rules", [{"min": 0}, {"pattern": r"\d+"}, {"words": ["172"]}])
def test_rule_does_not_resolve_an_illegible_character(rules):
    assert run_rules(create_reading("172", 0.55, ("1?2", 0.45)), **rules) == ("172", "review")
    assert run_rules(create_reading("1?2", 0.55, ("172", 0.45)), **rules) == ("1?2", "review")


def test_nearest_word_is_suggested_but_not_accepted():
    misspelled = create_reading("LONDEN")
    ambiguous = create_reading("BORN")
    assert run_rules(misspelled, words=["London", "Paris"]) == ("LONDEN", "review")
    assert run_rules(ambiguous, words=["BERN", "BONN"]) == ("BORN", "review")
    assert (misspelled.suggestion, ambiguous.suggestion) == ("London", None)


def test_sums_select_the_consistent_hypothesis():
    uncertain = create_reading("115", 0.6, ("175", 0.399))
    fields = run_sums(TALLY_SUMS, a="012", b=uncertain, valid="187", invalid="", total="187")
    assert not list_review_fields(fields) and uncertain.value == "175"


def test_illegible_field_stays_in_review_with_a_suggestion():
    fields = run_sums(
        TALLY_SUMS, a="132", b="40", valid=create_reading("1?2", 0.5), invalid="9", total="181"
    )
    assert list_review_fields(fields) == ["valid"]
    assert (fields["valid"].value, fields["valid"].suggestion) == ("1?2", "172")


def test_violated_sum_does_not_flag_a_field_that_another_sum_confirms():
    valid = create_reading("105", 0.95, ("104", 0.03), ("1?5", 0.01))
    run_sums(TALLY_SUMS, a="44", b="61", valid=valid, invalid="", total="150")
    assert valid.status == "ok"


def test_sum_does_not_resolve_an_illegible_character():
    illegible = create_reading("172", 0.5, ("1?2", 0.5))
    assert list_review_fields(
        run_sums(TALLY_SUMS, a="132", b="40", valid=illegible, invalid="9", total="181")
    ) == ["valid"]


def test_sum_confirms_a_filler_cross_unless_it_may_be_a_digit():
    def find_review_fields(alternative):
        return list_review_fields(
            run_sums(["a = b"], a="40", b=create_reading("40", 0.6, (alternative, 0.4)))
        )

    assert (find_review_fields("?40"), find_review_fields("040"), find_review_fields("?0")) == (
        [],
        ["b"],
        ["b"],
    )


def test_illegible_field_is_eliminated_to_check_the_other_fields():
    def run_tally(total):
        b = create_reading("40", 0.8, ("90", 0.2))
        valid = create_reading("1?2", 0.5)
        return run_sums(TALLY_SUMS, a="132", b=b, valid=valid, invalid="9", total=total)

    assert list_review_fields(run_tally("181")) == ["valid"]
    assert list_review_fields(run_tally("191")) == ["b", "valid"]
    assert run_tally("191")["b"].reasons == [f"{TALLY_SUMS[0]} with {TALLY_SUMS[1]} is out by 10"]


def test_suggestions_propagate_through_sums():
    valid = create_reading("1?0", 0.5)
    invalid = create_reading("?", 0.5)
    run_sums(TALLY_SUMS, a="118", b="62", valid=valid, invalid=invalid, total="194")
    assert (valid.suggestion, invalid.suggestion) == ("180", "14")


def test_violated_sum_flags_only_its_low_confidence_field():
    fields = run_sums(
        TALLY_SUMS, a="132", b="40", valid=create_reading("112", 0.5), invalid="9", total="181"
    )
    assert list_review_fields(fields) == ["valid"]
    assert (fields["valid"].value, fields["valid"].suggestion) == ("112", "172")


def test_writer_arithmetic_error_is_flagged_but_not_corrected():
    total = create_reading("150", 0.999, ("105", 0.001))
    fields = run_sums(TALLY_SUMS, a="44", b="61", valid="105", invalid="", total=total)
    assert list_review_fields(fields) == ["invalid", "total"]
    assert (total.value, total.suggestion) == ("150", "105")
    assert total.reasons == ["valid + invalid = total is out by 45"]


def test_sum_does_not_confirm_the_same_misreading_on_both_sides():
    left, right = (create_reading("121", 0.9, ("127", 0.1)) for _ in range(2))
    assert list_review_fields(run_sums(["a + b = c"], a=left, b="", c=right)) == ["a", "c"]


def test_sum_with_signs_and_constants_is_evaluated_exactly():
    assert not list_review_fields(
        run_sums(["a + b - c-d = 0.25"], a="0.10", b="0,20", **{"c-d": ".05"})
    )


@st.composite
def generate_readings(draw):
    values = draw(st.lists(st.sampled_from(["", "?", *"012345"]), min_size=1, unique=True))
    weights = sorted((draw(st.sampled_from([1, 10, 100, 1e4])) for _ in values), reverse=True)
    best, *others = [
        (text, weight / (sum(weights) + 0.1)) for text, weight in zip(values, weights, strict=True)
    ]
    return create_reading(
        *best, *others, reason=draw(st.sampled_from([None, None, None, "stray ink"]))
    )


@given(st.tuples(generate_readings(), generate_readings(), generate_readings()))
def test_sums_accept_only_probable_hypotheses(fields):
    plausible_values = [
        {entry.value, *(text for text, probability in entry.alternatives if probability >= 0.05)}
        - {"?"}
        if not entry.reasons
        else ()
        for entry in fields
    ]
    run_sums(["a + b = c"], **dict(zip("abc", fields, strict=True)))
    for field, plausible in zip(fields, plausible_values, strict=True):
        assert 0 <= field.confidence <= 1
        assert field.status == "review" or field.value in plausible
    if all(field.status == "ok" for field in fields):
        a, b, c = (int(field.value or 0) for field in fields)
        assert a + b == c
