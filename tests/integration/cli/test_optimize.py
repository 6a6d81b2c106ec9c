"""`gradeline optimize`, on stored results and the example lists."""

import csv

import pytest
from typer.testing import CliRunner

from gradeline.cli.main import app
from gradeline.jobs.cutting_lists import load_cutting_list
from gradeline_stages.core.result import Result
from support.cli import parse_json_lines, run_cli
from support.grading import grade_defects, make_defect

CUTTING_LIST = """
rules = "simple"
cross_cut = { kerf = 4 }

[[product]]
name = "=clear"
grade = "A"
length = "1 m"
price = 5

[[product]]
name = "common"
grade = "C"
length = "2.4 m"
price = 3
"""


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def write_results(path, *results):
    path.write_bytes(b"".join(result.to_json() + b"\n" for result in results))
    return path


@pytest.fixture
def arguments(tmp_path):
    list_path = tmp_path / "order.toml"
    list_path.write_text(CUTTING_LIST)
    rules = load_cutting_list(list_path).rules
    board = grade_defects(rules, make_defect("dead_knot", 40, y=1020), length=2500)
    failed = Result(source="b.png", piece_id="b", status="failed", reasons=["unreadable"])
    results_path = write_results(tmp_path / "results.jsonl", board, failed)
    return "optimize", results_path, "--cutting-list", list_path


def test_the_totals_name_what_the_rules_limit_and_the_model_cannot_find(arguments):
    output = invoke(*arguments[:2], "--cutting-list", "boards").stdout
    assert output.splitlines()[-1].startswith("not assessed: rot, bark")


def test_the_table_has_each_section_and_the_totals(arguments):
    lines = [" ".join(line.split()) for line in invoke(*arguments).stdout.splitlines()]
    assert lines[1:4] == [
        "a 0 to 1000 =clear A ok 5.00",
        "a 1040 to 2040 =clear A ok 5.00",
        "b - (no plan) - failed",
    ]
    assert "yield: 80.0% of 0.25 m²" in lines
    assert "value: 3.00 as they are -> 10.00 (+7.00)" in lines


def test_json_lines_are_the_results_with_their_plans(arguments):
    board, failed = parse_json_lines(invoke(*arguments, "--format", "jsonl").stdout)
    assert (board["grade"], board["plan"]["yield"], "plan" in failed) == ("C", 0.8, False)
    assert board["plan"]["sections"][1] == {
        "from_mm": 1040,
        "to_mm": 2040,
        "product": "=clear",
        "product_number": 1,
        "value": 5,
        "probability": 1,
        "grade": "A",
        "status": "ok",
        "reasons": [],
    }


def test_csv_has_a_row_for_each_section_with_formulas_escaped(arguments):
    rows = csv.DictReader(invoke(*arguments, "--format", "csv").stdout.splitlines())
    assert [(row["type"], row["to_mm"], row["product"]) for row in rows] == [
        ("section", "1000.0", "'=clear"),
        ("section", "2040.0", "'=clear"),
        ("no plan", "", ""),
    ]


def test_rules_without_the_grades_of_the_list_are_a_usage_error(arguments):
    process = run_cli(*arguments, "--rules", "en1611", status=2)
    assert "order.toml: product[1].grade: 'A' is not a grade" in process.stderr


@pytest.mark.parametrize(
    ("name", "width", "length", "expected_row"),
    [
        ("boards", 150, 3000, "joinery 0 ok"),
        ("veneer", 2000, 2500, "face sheet E ok"),
        ("veneer-patching", 1300, 2500, "x 100, y 300 (patch 60 x 100) -0.16"),
    ],
)
def test_an_example_list_recovers_value_around_a_hole(tmp_path, name, width, length, expected_row):
    rules, hole = load_cutting_list(name).rules, make_defect("hole", 50, x=100, y=300)
    piece = grade_defects(rules, hole, width=width, length=length)
    results_path = write_results(tmp_path / "results.jsonl", piece)
    output = invoke("optimize", results_path, "--cutting-list", name).stdout
    assert expected_row in " ".join(output.split())
    assert "(+" in output
    assert "is valid with the rules" in invoke("check", name).stdout
