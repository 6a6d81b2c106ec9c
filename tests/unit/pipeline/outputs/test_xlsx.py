"""The xlsx writer, read back with another library."""

import io

import openpyxl

from gradeline.outputs.formats import xlsx


def read_sheets(buffer):
    return {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(buffer)}


def test_text_is_never_a_number_a_formula_or_a_link():
    texts = ("007", "=1+1", "{=A1}", "-12", "@x", "https://example.org", " Öz ", "<r>a</r>")
    with xlsx.XlsxWorkbook(buffer := io.BytesIO()) as workbook:
        workbook.add_sheet("results", ["=heading"])(texts)

    header, row = openpyxl.load_workbook(buffer)["results"].rows
    assert tuple(cell.value for cell in row) == texts
    assert {(cell.data_type, cell.hyperlink) for cell in (header[0], *row)} == {("s", None)}


def test_numbers_booleans_and_missing_values_keep_their_type():
    with xlsx.XlsxWorkbook(buffer := io.BytesIO()) as workbook:
        workbook.add_sheet("results", list("abcde"))([3, 2.5, None, True, float("inf")])

    assert read_sheets(buffer)["results"][1] == (3, 2.5, None, True, "inf")


def test_invalid_and_duplicate_sheet_names_are_adapted():
    with xlsx.XlsxWorkbook(buffer := io.BytesIO()) as workbook:
        for name in ("a/b", "A?B", "x" * 40, "x" * 41):
            workbook.add_sheet(name, ["column"])

    assert list(read_sheets(buffer)) == ["a_b", "A_B 2", "x" * 31, "x" * 29 + " 2"]


def test_rows_past_the_limit_continue_on_a_new_sheet(monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_ROW_COUNT", 3)
    with xlsx.XlsxWorkbook(buffer := io.BytesIO()) as workbook:
        append_row = workbook.add_sheet("rows", ["index"])
        for index in range(3):
            append_row([index])

    assert read_sheets(buffer) == {"rows": [("index",), (0,), (1,)], "rows 2": [("index",), (2,)]}
