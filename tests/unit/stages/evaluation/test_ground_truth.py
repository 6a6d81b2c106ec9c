"""The ground truth table of forms."""

import pytest

from gradeline_stages.core.errors import UsageError
from gradeline_stages.evaluation.ground_truth import read_truth


def read_files(tmp_path, text):
    (tmp_path / "truth.csv").write_text(text)
    return [document.file for document in read_truth(tmp_path / "truth.csv", ["amount"])]


@pytest.mark.parametrize("row", [",Total,7", ",TOTAL:,7", "Grand total,,7", "Total,2,7"])
def test_summary_row_is_not_a_document(tmp_path, row):
    text = f"note,file,amount\nTotal,a.pdf,3\n,total.pdf,4\n{row}\n"
    assert read_files(tmp_path, text) == ["a.pdf", "total.pdf"]


@pytest.mark.parametrize(
    ("row", "message"), [(",1,3", "column 'file' is empty"), ("a.pdf,one,3", "page 'one' is not")]
)
def test_invalid_row_error_names_its_line_and_value(tmp_path, row, message):
    with pytest.raises(UsageError, match=f"line 2: {message}"):
        read_files(tmp_path, f"file,page,amount\n{row}\n")
