"""What each part of the rule language means."""

import pytest

from gradeline import UsageError
from gradeline.settings.presets import find_toml
from gradeline_stages.grading.rules.quantities import parse_quantity
from gradeline_stages.grading.rules.rule_set import Rules
from support.grading import grade_defects, make_defect, parse_rules_text

HEADER = 'grades = ["A", "B", "C"]\n'
KNOTS = '[[rule]]\nclasses = ["knot"]\n'


def create_knot_rules(*keys, header=""):
    return parse_rules_text(HEADER + header + "\n" + KNOTS + "\n".join(keys))


def compute_grade(rules, *defects, **piece):
    return grade_defects(rules, *defects, **piece).grade


@pytest.mark.parametrize(
    ("raw_value", "mm"),
    [
        (6, (6, 0, 0)),
        ("1 1/2 in", (38.1, 0, 0)),
        ('1-1/2"', (38.1, 0, 0)),
        ("2.5CM", (25, 0, 0)),
        ("10 % of the Width + 20", (20, 0.1, 0)),
        ("1/5 of length", (0, 0, 0.2)),
        ("None", (0, 0, 0)),
    ],
)
def test_quantity_is_parsed_to_millimeters(raw_value, mm):
    assert parse_quantity(raw_value, "length", "mm") == pytest.approx(mm)


@pytest.mark.parametrize(
    "raw_value",
    [-1, "1,5", "10%", "10 of width", "5 mm2", "1/0", "", True, [1], "__import__('os')"],
)
def test_invalid_quantity_is_rejected(raw_value):
    with pytest.raises(ValueError, match=r"write|any"):
        parse_quantity(raw_value, "length", "mm")


@pytest.mark.parametrize(
    ("measure", "size"), [("across", 4), ("along", 10), ("mean_diameter", 7), ("area", 30)]
)
def test_size_limit_uses_the_rules_measure(measure, size):
    rules = create_knot_rules(
        f'measure = "{measure}"', f"max_size = {{ A = {size - 0.01}, B = {size} }}"
    )
    result = grade_defects(rules, make_defect("knot", 4, 10, area_mm2=30))
    assert result.grade == "B"
    assert (result.misses[0].measured, result.misses[0].limit) == (size, size - 0.01)


def test_every_missed_grade_names_its_rule_defect_value_and_limit():
    rules = create_knot_rules(
        'name = "knots"', "max_size = { A = 6, B = 12 }", "max_count = { A = 1 }"
    )
    result = grade_defects(rules, make_defect("knot", 7), make_defect("knot", 14.2, x=80, y=67))
    assert result.reasons == [
        "not A: knot 14.2 mm, limit 6 mm (knots; at x 80, y 67 mm)",
        "not A: knots: count 2, limit 1 (largest: knot at x 80, y 67 mm)",
        "not B: knot 14.2 mm, limit 12 mm (knots; at x 80, y 67 mm)",
    ]
    assert [(miss.grade, miss.defects) for miss in result.misses] == [
        ("A", [1, 0]),
        ("A", [1, 0]),
        ("B", [1]),
    ]


def test_limit_can_be_a_fraction_of_the_piece_size():
    rules = create_knot_rules('max_size = { A = "10% of width + 5", B = "1/20 of length" }')
    assert [
        compute_grade(rules, make_defect("knot", mm), width=200) for mm in (25, 25.1, 50, 50.1)
    ] == list("ABBC")


def test_exceptions_allow_some_oversized_defects():
    rules = create_knot_rules(
        "max_size = { A = 10 }", "exceptions = { A = { count = 2, up_to = 15 } }"
    )
    sizes = [(15, 15, 10), (11, 11, 11), (15.1,)]
    assert [
        compute_grade(rules, *(make_defect("knot", mm) for mm in defect_list))
        for defect_list in sizes
    ] == list("ABB")


def test_defects_up_to_the_ignore_size_do_not_count():
    rules = create_knot_rules("ignore_up_to = 3", 'max_count = { A = "none" }')
    assert [compute_grade(rules, make_defect("knot", mm)) for mm in (3, 3.1)] == list("AB")


@pytest.mark.parametrize(("per", "allowed"), [("piece", 2), ("m2", 12), ("metre_of_width", 4)])
@pytest.mark.parametrize("limit", ["max_count = { A = 2 }", "max_sum = { A = 10 }"])
def test_rate_limit_scales_with_the_piece(per, allowed, limit):
    rules = create_knot_rules(limit, f'per = "{per}"')
    grades = [
        compute_grade(rules, *[make_defect("knot", 5)] * n, width=2000, length=3000)
        for n in (allowed, allowed + 1)
    ]
    assert grades == list("AB")


@pytest.mark.parametrize(("small_pieces", "allowed"), [("whole_unit", 4), ("pro_rata", 2)])
@pytest.mark.parametrize("per", ["m2", "worst_metre"])
def test_a_rate_on_a_piece_smaller_than_its_unit(small_pieces, allowed, per):
    rules = create_knot_rules(
        "max_count = { A = 4 }", f'per = "{per}"', header=f'small_pieces = "{small_pieces}"'
    )
    grades = [
        compute_grade(rules, *[make_defect("knot", 5)] * n, width=1000, length=500)
        for n in (allowed, allowed + 1)
    ]
    assert grades == list("AB")


def test_the_worst_metre_slides():
    rules = create_knot_rules("max_count = { A = 2 }", 'per = "worst_metre"')
    result = grade_defects(
        rules, *(make_defect("knot", 5, y=y) for y in (100, 1900, 1500, 2500, 3900)), length=4000
    )
    assert (result.grade, sorted(result.misses[0].defects)) == ("B", [1, 2, 3])
    assert (
        compute_grade(
            rules, *(make_defect("knot", 5, y=y) for y in (1500, 1900, 2501)), length=4000
        )
        == "A"
    )


def test_area_percent_limit_sums_defect_areas():
    rules = create_knot_rules('max_area_percent = { A = "1%" }')
    assert [
        compute_grade(rules, *[make_defect("knot", 30, area_mm2=a)] * 2) for a in (500, 501)
    ] == list("AB")


def test_zones_lie_along_real_sides_only():
    edge, end = (
        create_knot_rules(f"{zone}_zone = 20", 'max_size = { A = "none" }')
        for zone in ("edge", "end")
    )
    assert [compute_grade(edge, make_defect("knot", 10, x=x)) for x in (24, 25, 75, 76)] == list(
        "BAAB"
    )
    assert [compute_grade(end, make_defect("knot", 10, y=y)) for y in (24, 25, 976)] == list("BAB")
    assert compute_grade(end, make_defect("knot", 10, y=5), cut_sides=["top"]) == "A"


def test_depth_is_from_the_nearest_side():
    rules = create_knot_rules('measure = "depth"', "max_size = { A = 5 }")
    assert (
        compute_grade(
            rules, make_defect("knot", 5, 300, x=97.5, y=500), make_defect("knot", 60, 5, y=2.5)
        )
        == "A"
    )
    assert compute_grade(rules, make_defect("knot", 6, 300, x=3, y=500)) == "B"


def test_piece_size_limits_apply():
    rules = create_knot_rules(
        "max_size = { A = 9 }",
        '[piece]\nmin_length = { A = "2 m" }\nmax_width = { A = 150, B = 200 }',
    )
    assert [
        compute_grade(rules, width=w, length=n) for w, n in [(150, 2000), (150, 1999), (201, 2000)]
    ] == list("ABC")
    assert grade_defects(rules).reasons == ["not A: length 1000 mm, at least 2000 mm"]
    cut = grade_defects(rules, cut_sides=["bottom"])
    assert cut.status == "review"
    assert "the frame cuts" in cut.reasons[-1]


TWO_CLASSES = (
    HEADER
    + KNOTS
    + 'max_size = { A = 10, B = 25 }\n[[rule]]\nclasses = "dead"\nmax_size = { A = 6, B = 15 }\n'
)
UNCERTAIN = {"confidence": 1.0, "probabilities": {"knot": 0.55, "dead": 0.45}}


@pytest.mark.parametrize(
    ("defects", "expected"),
    [
        ([make_defect("knot", 8, **UNCERTAIN)], ("review", "A")),
        ([make_defect("knot", 12, **UNCERTAIN)], ("ok", "B")),
        ([make_defect("knot", 8, **UNCERTAIN), make_defect("dead", 14)], ("ok", "B")),
        ([make_defect("knot", 12, confidence=0.55)], ("review", "B")),
        ([make_defect("knot", 12, confidence=0.45)], ("review", "A")),
        ([make_defect("knot", 12, confidence=0.05)] * 50, ("ok", "A")),
        ([make_defect("knot", 10, size_error=0.1)], ("review", "A")),
        ([make_defect("knot", 7, size_error=0.1)], ("ok", "A")),
    ],
)
def test_uncertainty_causes_review_only_if_it_changes_the_grade(defects, expected):
    result = grade_defects(parse_rules_text(TWO_CLASSES), *defects)
    assert (result.status, result.grade) == expected


def test_review_reason_names_the_uncertain_region():
    result = grade_defects(
        parse_rules_text(TWO_CLASSES),
        make_defect("knot", 3, y=10),
        make_defect("knot", 8, y=300, **UNCERTAIN),
    )
    assert result.grade_chances == {"A": 0.55, "B": 0.45}
    assert result.reasons == [
        "review: it may be B (45%), by the region of 8 x 8 mm at x 50, y 300 mm "
        "(knot 55%, dead 45%)"
    ]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("[costs]\nA = { B = 1, C = 2 }\nB = { A = 9, C = 1 }\nC = { A = 9, B = 9 }", "B"),
        ("[costs]\nA = { B = 1, C = 2 }\nB = { A = 1, C = 1 }\nC = { A = 2, B = 1 }", "A"),
        ("[value]\nprices = { A = 9, B = 5, C = 1 }\novergrading_factor = 5", "B"),
        ("[value]\nprices = { A = 9, B = 5, C = 1 }", "A"),
    ],
)
def test_grade_minimizes_the_expected_loss(table, expected):
    result = grade_defects(
        parse_rules_text(TWO_CLASSES + table), make_defect("knot", 12, confidence=0.25)
    )
    assert result.grade == expected
    assert ("least expected loss" in " ".join(result.reasons)) == (expected == "B")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (KNOTS + "max_sise = { A = 1 }", r"rule\[1\]: unknown key 'max_sise'.*'max_size'"),
        (KNOTS + "max_size = { AA = 1 }", r"rule\[1\].max_size: 'AA' is not a grade.*'A'"),
        (KNOTS + "max_size = { B = 1 }", "grade A is missing"),
        (KNOTS + "max_size = { A = 1, B = 2, C = 3 }", r"max_size.C: the last grade"),
        (KNOTS + 'max_size = { A = "1,5" }', r"max_size.A: .*comma"),
        (KNOTS + "max_size = { A = nan }", r"max_size.A"),
        (KNOTS + 'max_count = { A = "2 mm" }', "not a count"),
        (KNOTS + 'max_size = { A = 1 }\nper = "m2"', r"rule\[1\].per"),
        (KNOTS + 'max_size = { A = 1 }\nmeasure = "size"', r"rule\[1\].measure.*across"),
        (KNOTS + "max_size = { A = 9 }\nexceptions = { A = { count = 1, up_to = 5 } }", "up_to"),
        (KNOTS, "sets no limit"),
        (KNOTS + "max_size = { A = 25, B = 10 }", "max_size.B: is stricter"),
        (KNOTS + "ignore_up_to = 30\nmax_size = { A = 10 }", "never apply"),
        (KNOTS + "max_area_percent = { A = 500 }", "over 100"),
        ("", "no limits"),
        ("format_version = 2", "format_version"),
        (KNOTS + "max_size = { A = 1 }\n[trimming]\nlengths = [900]", "needs prices"),
        (KNOTS + "max_size = { A = 1 }\n[value]\nprices = { A = 1 }", "grade B is missing"),
        ('allowed = ["knot"]\n' + KNOTS + "max_size = { A = 1 }", "also limited"),
    ],
)
def test_rule_errors_name_their_key(text, message):
    with pytest.raises(UsageError, match=message):
        parse_rules_text(HEADER + text)


def test_limited_class_must_be_detectable_or_not_assessed():
    text = KNOTS.replace('"knot"', '"knot", "rot"') + "max_size = { A = 1 }"
    with pytest.raises(UsageError, match=r"rule\[1\].classes: the model cannot see 'rot'"):
        parse_rules_text(HEADER + text).check_classes(["knot"])
    rules = parse_rules_text(HEADER + 'not_assessed = ["rot", "stain"]\n' + text)
    assert grade_defects(rules, classes=["knot"]).not_assessed == ["rot", "stain"]


@pytest.mark.parametrize(
    ("header", "label", "expected"),
    [("", "knot", "ok"), ("", "stain", "review"), ('allowed = ["stain"]', "stain", "ok")],
)
def test_unmentioned_class_means_review_only_when_found(header, label, expected):
    rules = create_knot_rules("max_size = { A = 10 }", header=header)
    result = grade_defects(rules, make_defect(label, 5), classes=["knot", "stain"])
    assert (result.status, result.grade) == (expected, "A")
    assert any("stain was found" in reason for reason in result.reasons) == (expected == "review")


def test_rule_file_tolerates_case_bom_and_crlf(tmp_path):
    text = 'Grades = ["A", "B"]\r\nUNITS = "MM"\r\n'
    text += '[[Rule]]\r\nclasses = "Dead knot"\r\nmax-size = { a = "6 MM" }\r\n'
    (tmp_path / "r.toml").write_bytes(text.encode("utf-8-sig"))
    assert compute_grade(Rules.load(tmp_path / "r.toml"), make_defect("dead_knot", 7)) == "B"


@pytest.mark.parametrize(
    ("preset", "defects", "expected"),
    [
        ("en635", [], "E"),
        ("en635", [make_defect("live_knot", 15)] * 2, "I"),
        ("en635", [make_defect("live_knot", 11)] * 3, "II"),
        ("en635", [make_defect("hole", 40)], "III"),
        ("en1611", [make_defect("live_knot", 20), make_defect("dead_knot", 10)], "0"),
        ("en1611", [make_defect("live_knot", 5)] * 5, "2"),
        ("en1611", [make_defect("missing_knot", 50.1)], "4"),
        ("ps1", [make_defect("live_knot", 25.4, 60)], "B"),
        ("ps1", [make_defect("hole", 38.1)] * 2, "C"),
        ("ps1", [make_defect("hole", 38.1)] * 3, "D"),
        ("ps1", [make_defect("hole", 76.3)], "reject"),
    ],
)
def test_preset_gives_the_expected_grade(preset, defects, expected):
    assert compute_grade(Rules.load(find_toml(preset, "rules")), *defects) == expected


def test_fraction_of_a_cropped_length_causes_review():
    rules, knot = create_knot_rules('max_size = { A = "1/5 of length" }'), make_defect("knot", 40)
    assert [
        grade_defects(rules, knot, length=150, cut_sides=cut).status for cut in ([], ["top"])
    ] == [
        "ok",
        "review",
    ]


def test_trimming_uses_the_same_sample_as_the_grade():
    table = "[value]\nprices = { A = 9, B = 5, C = 1 }\novergrading_factor = 9\n"
    table += "[review]\nleast_certainty = 0.7\n[trimming]\nlengths = [1000]"
    result = grade_defects(
        parse_rules_text(TWO_CLASSES + table), make_defect("knot", 30, confidence=0.25)
    )
    assert (result.grade, result.trim.grade, result.trim.value) == ("C", "C", result.value)
