"""What `read` makes of its readings: several forms in an image, scores, tables and workbooks."""

import csv
import io
from dataclasses import replace

import cv2
import numpy as np
import openpyxl
import pytest

from gradeline import FormReader
from gradeline.jobs.loader import load_form_job
from gradeline.outputs.formats.documents import FormColumns
from gradeline.outputs.formats.workbook import open_workbook_writer
from gradeline.store.corrections import compute_source_key
from gradeline.workflows.answer_keys import add_answer_keys
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.result import Correction, Result
from gradeline_stages.core.scoring import Question
from gradeline_stages.evaluation.answer_key import read_answer_key
from gradeline_stages.forms.corrections import FieldValidator, apply_form_corrections
from support.boards import save_image
from support.cli import parse_json_lines, run_cli
from support.form_layouts import create_order_layout
from support.forms import create_questionnaire, draw_mark, rotate_page

QUIZ = create_questionnaire("quiz", rows=4, is_round=True, kind="choose_one")


def fill_quiz(*answers, degrees=0):
    """Return a scan on which each question has the options in its string marked."""
    page, rng = QUIZ.pages[0].copy(), np.random.default_rng(0)
    for field, options in zip(QUIZ.fields, answers, strict=False):
        for option in options:
            draw_mark(page, field.cells[int(option) - 1], "fill", rng)
    return cv2.resize(
        rotate_page(page, degrees), None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA
    )


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    QUIZ.save(directory := tmp_path_factory.mktemp("quiz"))
    return directory


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), pytest.param((2, 3), marks=pytest.mark.slow)])
def test_each_form_in_an_image_is_a_document_in_reading_order(template, shape):
    answers = [str(index % 4 + 1) for index in range(np.prod(shape))]
    scans = [fill_quiz(answer, degrees=index % 3 - 1) for index, answer in enumerate(answers)]
    image = np.block([scans[row * shape[1] : (row + 1) * shape[1]] for row in range(shape[0])])

    documents = FormReader(template).read(image)

    assert [(form.status, form.fields["q0"].value) for form in documents] == [
        ("ok", answer) for answer in answers
    ]
    assert [form.piece_id for form in documents[:2]] == ["array-1", "array-1#2"]


def arrange_on_table(sheets, table_level):
    return np.hstack([np.pad(sheet, 50, constant_values=table_level) for sheet in sheets])


def test_each_sheet_on_a_dark_table_is_read(template):
    image = arrange_on_table([fill_quiz("1"), np.rot90(fill_quiz("2"), 2)], 50)

    assert [form.fields["q0"].value for form in FormReader(template).read(image)] == ["1", "2"]


@pytest.mark.slow
@pytest.mark.parametrize("table_level", [50, 255])
def test_a_second_sheet_that_fits_no_template_fails(template, table_level):
    other = cv2.resize(create_order_layout()[0], fill_quiz().shape[::-1])

    documents = FormReader(template).read(arrange_on_table([fill_quiz("1"), other], table_level))

    assert [form.status for form in documents] == ["ok", "failed"]
    assert "fits no template" in documents[1].reasons[0]


def test_a_form_is_in_review_if_another_in_its_image_cannot_be_read(template):
    coarse = cv2.resize(fill_quiz("2"), None, fx=1 / 12, fy=1 / 12, interpolation=cv2.INTER_AREA)
    noise = np.random.default_rng(0).integers(0, 255, fill_quiz().shape)
    darkness = 255 - cv2.resize(coarse, noise.shape[::-1])
    speckled = np.where(noise < 1.5 * darkness, 0, 255).astype(np.uint8)

    documents = FormReader(template).read(np.hstack([fill_quiz("1"), speckled]))

    assert [form.status for form in documents] == ["review"]
    assert "another form" in documents[0].reasons[0]


@pytest.mark.slow
def test_a_run_writes_scores_and_resumes_images_of_several_forms(template, tmp_path):
    scans = tmp_path / "scans"
    save_image(scans / "pair.png", np.hstack([fill_quiz(*"1234"), fill_quiz("1", "", "4", "24")]))
    (key := tmp_path / "key.csv").write_text(
        "field,answer,weight\nq0,1,\nq1,2,\nq2,3,2\nq3,4,0.5\n"
    )
    arguments = ("read", scans, "--template", template, "--answer-key", key, "--workers", 1)
    out = tmp_path / "out"
    out.mkdir()

    first = run_cli(*arguments, "--out", out, "--format", "jsonl").stdout
    (out / "gradeline-results.xlsx").touch()
    second = run_cli(*arguments, "--out", out, "--format", "jsonl")

    assert "2 resumed" in second.stderr and second.stdout == first
    scores = [(r["score"], r["max_score"], r.get("score_range")) for r in parse_json_lines(first)]
    assert scores == [(4.5, 4.5, None), (None, 4.5, [1, 1.5])]
    assert [row["score"] for row in read_csv(out / "documents.csv")] == ["4.5", ""]
    columns = ("correct", "wrong", "empty", "review", "wrong_answers")
    assert [tuple(map(row.get, columns)) for row in read_csv(out / "question-report.csv")] == [
        ("2", "0", "0", "0", ""),
        ("1", "0", "1", "0", ""),
        ("1", "1", "0", "0", "4: 1"),
        ("1", "0", "0", "1", ""),
    ]
    assert "4.5 of 4.5" in (out / "report.html").read_text()
    workbook = openpyxl.load_workbook(out / "gradeline-results.xlsx")
    assert workbook.sheetnames == ["documents", "questions"]


def test_a_filled_sheet_is_an_answer_key(template, tmp_path):
    save_image(tmp_path / "key.png", fill_quiz("2", "", "4", "1"))

    job = add_answer_keys(load_form_job([template]), [tmp_path / "key.png"])

    assert [f.correct for f in job.resources.templates["quiz"].fields] == [["2"], [], ["4"], ["1"]]


def test_a_sheet_with_an_unclear_answer_is_no_answer_key(template, tmp_path):
    save_image(tmp_path / "key.png", fill_quiz("2", "13"))

    with pytest.raises(UsageError, match="in review at q1"):
        add_answer_keys(load_form_job([template]), [tmp_path / "key.png"])


def create_scored_form(correct="2"):
    fields = {"q0": FieldReading("1", 1, "ok"), "q1": FieldReading("2", 0.5, "review")}
    questions = {"q0": Question(["1"], 1), "q1": Question([correct], 2)}
    form = Result(source="a.png", piece_id="a", template="quiz", fields=fields, questions=questions)
    form.update_form_status()
    return form


@pytest.mark.parametrize(("typed_value", "expected_score"), [("2", 3), ("3", 1)])
def test_a_correction_makes_the_score_final(typed_value, expected_score):
    form = create_scored_form()
    correction = Correction("operator", "2027-01-01", "field", "q1", "2", typed_value)

    corrected = apply_form_corrections(form, [correction], FieldValidator(None, "quiz"))

    assert (form.score, corrected.score) == (None, expected_score)
    assert "score_range" not in corrected.to_dict()


def test_a_corrected_result_is_not_reused_under_another_answer_key():
    first, second = (compute_source_key(create_scored_form(key).to_json()) for key in "23")
    assert first != second


@pytest.mark.parametrize(
    "text",
    [
        'field,answer,weight\nq1,B,1.5\nq2,A|C,\nq3,,\nq4_species,"C,A",\n',
        "Key for May\n\nQuestion;Correct answer;Points\n1;b;1,5\n2;A or C;1\n4;CA;1\nTotal;;3,5\n",
        "Q01,B,1.5\nQ2,a|c,1\nQ4,A;C,1\n",
    ],
)
def test_spellings_of_an_answer_key_give_the_same_questions(tmp_path, text):
    (tmp_path / "key.csv").write_text(text)

    assert read_answer_key(tmp_path / "key.csv", create_lettered_quiz()) == {
        "q1": Question(["B"], 1.5),
        "q2": Question(["A", "C"], 1),
        "q4_species": Question(["A,C"], 1),
    }


def test_a_key_without_a_header_keeps_a_first_row_that_has_no_weight(tmp_path):
    (tmp_path / "key.csv").write_text("1,B,\n2,A,3\n")

    assert read_answer_key(tmp_path / "key.csv", create_lettered_quiz()) == {
        "q1": Question(["B"], 1),
        "q2": Question(["A"], 3),
    }


def test_a_key_with_an_unknown_numeric_column_is_refused(tmp_path):
    (tmp_path / "key.csv").write_text("Question,Answer,Punkte\n1,B,2\n2,A,3\n")

    with pytest.raises(UsageError, match="'Punkte' may hold weights"):
        read_answer_key(tmp_path / "key.csv", create_lettered_quiz())


def test_an_answer_with_an_uncertain_label_is_in_review(tmp_path):
    fields = [field.model_copy(update={"labels": ["A", "B(?)", "C", "D"]}) for field in QUIZ.fields]
    replace(QUIZ, fields=fields).save(tmp_path)

    (document,) = FormReader(tmp_path).read(fill_quiz("1", "2"))

    assert [document.fields[name].status for name in ("q0", "q1")] == ["ok", "review"]


def create_lettered_quiz():
    updates = [{"name": f"q{number}"} for number in (1, 2, 3)]
    updates.append({"name": "q4_species", "type": "choose_many"})
    fields = [
        field.model_copy(update=update | {"labels": list("ABCD")})
        for field, update in zip(QUIZ.fields, updates, strict=True)
    ]
    return replace(QUIZ, fields=fields)


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("q9,A,1", "line 3: 'q9' is not a field"),
        ("q2,E,1", "line 3: 'E' is not an option of 'q2'"),
        ("q2,AB,1", "line 3: 'q2' takes one answer"),
        ("q1,B,1", "line 3: 'q1' has two rows"),
        ("q2,A,-1", "line 3: the weight '-1'"),
    ],
)
def test_an_invalid_answer_key_is_rejected_with_its_line(tmp_path, row, expected_message):
    (tmp_path / "key.csv").write_text(f"field,answer,weight\nq1,A,1\n{row}\n")

    with pytest.raises(UsageError, match=expected_message):
        read_answer_key(tmp_path / "key.csv", create_lettered_quiz())


def create_order():
    values = {"customer": "=1+1", "items[1].code": "007", "items[1].qty": "3"}
    values |= {"items[2].code": "", "items[2].qty": "", "items[3].code": "12", "items[3].qty": "?"}
    fields = {
        name: FieldReading(value, 1, "review" if value == "?" else "ok")
        for name, value in values.items()
    }
    return Result(source="a.png", piece_id="a", template="order", fields=fields)


def test_a_workbook_has_a_row_for_each_filled_row_of_a_table():
    order = create_order()
    with open_workbook_writer(buffer := io.BytesIO(), FormColumns.collect([order])) as write:
        write(order)

    workbook = openpyxl.load_workbook(buffer)
    assert [row[5:] for row in workbook["items"].values] == [
        ("row", "code", "qty", "review_fields"),
        ("1", "007", "3", None),
        ("3", "12", None, "qty"),
    ]
    assert (workbook["documents"]["F2"].value, workbook["documents"]["F2"].data_type) == (
        "=1+1",
        "s",
    )


def test_json_lists_the_filled_rows_of_a_table():
    assert create_order().to_dict()["tables"] == {
        "items": {"1": {"code": "007", "qty": "3"}, "3": {"code": "12", "qty": None}}
    }


def test_print_around_a_form_is_no_second_form(tmp_path):
    page = np.full_like(QUIZ.pages[0], 255)
    page[150:900] = QUIZ.pages[0][150:900]
    cv2.rectangle(page, (60, 60), (1570, 2240), 0, 6)
    replace(QUIZ, pages=[page]).save(tmp_path)
    scan = page.copy()
    for inset in (15, 30):  # the edges of the sheets under it
        cv2.rectangle(scan, (inset, inset), (1630 - inset, 2300 - inset), 0, 6)

    assert [form.reasons for form in FormReader(tmp_path).read(scan)] == [[]]
