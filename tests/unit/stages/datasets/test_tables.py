"""Tables and their numbers, as people save them."""

import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradeline_stages.comparison.inputs.feature_table import read_feature_tables
from gradeline_stages.comparison.inputs.samples import split_train_test
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.numbers import read_numbers
from gradeline_stages.datasets.tables import DataTable, read_table

VALUES = [[1.5, 1200.0], [-0.25, 3.0]]


def read_csv_text(tmp_path, text, **options):
    (path := tmp_path / "table.CSV").write_bytes(text.encode())
    return read_feature_tables(path, None, "grade", report=print, **options)[0]


@pytest.mark.parametrize(
    "text",
    [
        "grade,a,b\nx,1.5,1200\ny,-.25,3\n",
        "\ufeffsep=;\r\nGrade ;a;b\r\nx;1,5;1.200\r\n;;\r\ny;\u22120,25;3\r\n",
        'Stoppers, May\n\n,GRADE,a,b,\n,x, 1.5,"1,200",\n,y,-2.5E-1,3,\nTotal,3,1.25,1203\n',
        "id\tnote\tgrade\ta\tb\n1\tok\tx\t1,5\t1 200\n2\t\ty\t-0,25\t3\n",
        "grade|a|b\nx|1.5|1200\ngrade|a|b\ny|-0.25|3\nFrom the mill\n",
    ],
)
def test_csv_dialects_give_the_same_table(tmp_path, text):
    samples = read_csv_text(tmp_path, text)
    assert samples.values.tolist() == VALUES
    assert (samples.labels.tolist(), samples.columns) == (["x", "y"], ("a", "b"))


def test_workbook_is_read_from_the_sheet_with_the_expected_column(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About", "these", "data"])
    sheet = workbook.create_sheet()
    for row in (["Title"], [], [None, "Grade", "a"], [None, 1.0, 1.234], [None, 7, 2]):
        sheet.append(row)
    sheet["B5"].number_format = "000"
    workbook.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", ["grade"])
    assert (table.get_column("grade"), table.lines) == (["1", "007"], [4, 5])
    assert read_numbers(table, [1]).tolist() == [[1.234], [2]]
    sheet["C4"] = "1.234"
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(UsageError, match="a decimal mark or a thousands mark"):
        read_numbers(read_table(tmp_path / "a.xlsx", ["grade"]), [1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grade,a\nx,1\ny,n/a\nx,2\n", "line 3, column 'a': 'n/a' is not a number"),
        ("grade,a,b\nx,1,2\ny,,3\n", "line 3, column 'a': '' is not a number"),
        ("grade;a\nx;1.200\ny;3\n", "a decimal mark or a thousands mark"),
        ("grade;a\nx;1.5\ny;2,5\n", "line 3.*has a decimal comma"),
        ("grade,a\nx,1e999\ny,1\n", "beyond the limit"),
        ("grade,a\nx,1,5\ny,2\n", "line 2: '5' is beyond the last column"),
        ("grades,a\nx,1\n", "did you mean 'grades'"),
        ("grade,a,Grade \n", "no row has"),
        ("\n\n", "empty"),
    ],
)
def test_invalid_table_error_names_its_cause(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read_csv_text(tmp_path, text)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.booleans(), st.sampled_from([",.2f", ".4e"]))
def test_formatted_numbers_round_trip(numbers, is_comma, format_spec):
    separators = str.maketrans(".,", ",.") if is_comma else {}
    rows = [[format(number, format_spec).translate(separators)] for number in numbers]
    values = read_numbers(DataTable(None, ["a"], rows, [], ";", set()), [0])
    assert values[:, 0].tolist() == [float(format(n, format_spec.strip(","))) for n in numbers]


def test_row_counter_is_a_feature_only_if_requested(tmp_path):
    text = "case,grade,a\n" + "".join(f"{n + 7},{n // 15},{n * n % 11}\n" for n in range(30))
    assert read_csv_text(tmp_path, text).columns == ("a",)
    assert read_csv_text(tmp_path, text, features=["Case"]).columns == ("case",)


def test_only_equivalent_class_spellings_are_merged(tmp_path):
    labels = ["Dead knot", "Dead knot", "dead_knot", "1", "1", "1.0", *["-1", "a", "A"] * 3]
    samples = read_csv_text(
        tmp_path, "grade,b\n" + "".join(f"{label},{len(label)}\n" for label in labels)
    )
    assert set(split_train_test(samples, None, 0, print).classes) == {
        "Dead knot",
        "1",
        "-1",
        "a",
        "A",
    }


def test_damaged_workbook_is_rejected(tmp_path):
    openpyxl.Workbook().save(path := tmp_path / "damaged.xlsx")
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo("xl/workbook.xml")
    content = bytearray(path.read_bytes())
    content[member.header_offset + 30 + len(member.filename)] = 0xFF  # no valid deflate block
    path.write_bytes(content)
    with pytest.raises(UsageError, match="not a readable table"):
        read_table(path)
