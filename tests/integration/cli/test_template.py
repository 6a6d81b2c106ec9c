import cv2
import numpy as np
import pytest

from gradeline_stages.core.errors import UsageError
from gradeline_stages.forms.generation.draft import draft_template
from gradeline_stages.forms.generation.reference_page import group_scans_by_page
from gradeline_stages.forms.resources import FormResources
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.synthetic.forms.delivery_note import create_delivery_note, generate_answers
from gradeline_stages.synthetic.forms.filling import fill_form
from gradeline_stages.synthetic.forms.scanning import encode_jpeg, write_pdf
from support.boards import save_image
from support.cli import parse_json_lines, run_cli
from support.forms import (
    ScanProcessor,
    create_choice_field,
    create_questionnaire,
    create_titled_page,
    draw_cells,
    draw_mark,
    draw_text,
    rotate_page,
    simulate_photo,
)


def get_field_layout(template):
    return [(field.type, len(field.cells)) for field in template.fields]


def test_generated_template_reads_a_filled_copy(tmp_path):
    note, rng = create_delivery_note(), np.random.default_rng(3)
    blank = write_pdf(tmp_path / "blank.pdf", map(encode_jpeg, note.pages))
    output = run_cli("template", blank, "--out", tmp_path / "note").stdout
    assert "page 2:" in output and cv2.imread(tmp_path / "note/preview-2.png").any()
    answers = generate_answers(rng) | {"species": "birch", "treatment": "dried,wrapped"}
    scan = write_pdf(tmp_path / "scan.pdf", map(encode_jpeg, fill_form(note, answers, rng)))
    (document,) = parse_json_lines(
        run_cli(
            "read", scan, "--template", tmp_path / "note", "--format", "jsonl", "--workers", 1
        ).stdout
    )
    values = {name: field["value"] for name, field in document["fields"].items()}
    assert (values["species"], values["treatment"]) == ("birch", "dried,wrapped")
    assert values["storage_bay"] == answers["bay"]
    assert (
        "holds a template"
        in run_cli("template", blank, "--out", tmp_path / "note", status=2).stderr
    )


def test_a_blank_that_cannot_be_used_is_refused_by_name(tmp_path):
    (tmp_path / "torn.png").write_bytes(b"\x89PNG")
    save_image(tmp_path / "white.png", np.full((800, 600), 255, np.uint8))
    for name, expected_message in (
        ("torn.png", "torn.png: "),
        ("white.png", "every page is empty"),
    ):
        assert (
            expected_message
            in run_cli("template", tmp_path / name, "--out", tmp_path / "out", status=2).stderr
        )
    assert not (tmp_path / "out").exists()


def draw_assorted_boxes():
    page = create_titled_page()
    draw_cells(page, FormField(name="comb", type="digits", box=(500, 320, 300, 70), columns=6))
    draw_cells(
        page, create_choice_field("apart", 500, 440, count=5, side=64, step=76, kind="digits")
    )
    cv2.rectangle(page, (500, 560), (1100, 640), 0, 2)  # ticks on its floor make it a comb
    for x in range(560, 1100, 60):
        cv2.line(page, (x, 622), (x, 640), 0, 2)
    cv2.line(page, (500, 770), (900, 770), 0, 2)  # a comb without a lid
    for x in range(500, 901, 50):
        cv2.line(page, (x, 710), (x, 770), 0, 2)
    cv2.rectangle(page, (140, 830), (1400, 930), 0, 2)  # a table: a caption, and room to write
    cv2.line(page, (500, 830), (500, 930), 0, 2)
    draw_text(page, "Name of the mill", 160, 890)
    draw_cells(page, create_choice_field("one", 500, 1000, count=1, kind="checkbox"))
    draw_text(page, "I agree to GOOD DOORS", 570, 1030)
    for row in range(3):
        draw_cells(
            page,
            create_choice_field("row", 500, 1200 + 60 * row, 5, 36, 60, labels=[*"ABCDE"]),
            True,
            True,
        )
    grid = {"box": (1000, 1200, 196, 468), "rows": 10, "columns": 4, "cell": (36, 36)}
    draw_cells(page, FormField(name="grid", type="bubbles", **grid), True, True)
    cv2.rectangle(page, (140, 1700), (800, 1920), 0, 2)
    return page


@pytest.mark.parametrize(
    "change", [np.copy, lambda page: rotate_page(page, 2, 0.96), simulate_photo]
)
def test_combs_boxes_and_bubbles_are_found(change):
    (page,) = group_scans_by_page([change(draw_assorted_boxes())], None)
    assert get_field_layout(draft_template("boxes", [page.build_reference_image()])) == [
        *[("mixed", cells) for cells in (6, 5, 10, 8)],
        ("text", 1),
        ("checkbox", 1),
        *[("choose_one", 5)] * 3,
        ("bubbles", 40),
        ("image", 1),
    ]


def test_boxes_without_outlines_are_found_and_read():
    page = create_titled_page()
    page[300:800, 100:1500] = 215
    for x in range(500, 900, 100):
        page[400:440, x : x + 40] = 255
    page[560:640, 500:1100], page[900:980, 500:1100] = 255, 225
    (copies,) = group_scans_by_page([page], None)
    template = draft_template("tinted", [copies.build_reference_image()])
    assert get_field_layout(template) == [("choose_one", 4), ("text", 1), ("text", 1)]
    draw_mark(page, template.fields[0].cells[2], "tick", np.random.default_rng(0))
    assert list(ScanProcessor(template)(rotate_page(page, 1, 0.95)).values()) == ["3", "", ""]


def test_the_blank_is_built_from_filled_copies():
    form, rng, copies = create_questionnaire(), np.random.default_rng(0), []
    for copy in range(3):
        page = form.pages[0].copy()
        for row, field in enumerate(form.fields):
            draw_mark(page, field.cells[(row * copy) % 4], "cross", rng)  # all agree in two rows
        copies.append(rotate_page(page, copy - 1, 1 - copy / 50))
    (page,) = group_scans_by_page(copies, None)
    template = draft_template("built", [page.build_reference_image()])
    assert get_field_layout(template) == [("choose_one", 4)] * 8
    reader = ScanProcessor(template)
    assert list(reader(copies[1]).values()) == [*"12341234"]
    assert set(reader(form.pages[0]).values()) == {""}


def test_blank_pages_of_one_layout_stay_apart():
    pages = [create_questionnaire(title=f"Kiln check, page {number}").pages[0] for number in (1, 2)]
    back = np.full_like(pages[0], 255)
    assert [len(copies) for copies in group_scans_by_page([pages[0], back, pages[1]], None)] == [
        1,
        1,
    ]


def test_template_round_trips_through_disk_and_serialization(tmp_path):
    note = create_delivery_note()
    note.save(tmp_path)
    deserialized = FormResources.from_files(FormResources.load([tmp_path]).to_files()).templates[
        note.name
    ]
    assert (deserialized.fields, deserialized.version) == (note.fields, note.version)


FIELD = '[[field]]\nname = "a"\ntype = "choose_one"\n'


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("format_version = 2", "upgrade Gradeline"),
        (FIELD, "give either box"),
        (FIELD + "box = [250, 10, 100, 20]", "reaches beyond its page"),
        (FIELD + "box = [0, 0, 90, 20]\ncolumns = 3\nlabels = [1, 2]", "2 labels for 3 options"),
        (FIELD + "box = [0, 0, 90, 20]\ncolums = 3", "did you mean 'columns'"),
        (FIELD + "box = [0, 0, 90, 20]\npage = 2", "is on page 2 of 1"),
        ((FIELD + "box = [0, 0, 90, 20]\n") * 2, "two fields are named 'a'"),
    ],
)
def test_invalid_template_is_rejected_with_its_cause(tmp_path, text, expected_message):
    save_image(tmp_path / "blank.png", np.full((400, 300), 255, np.uint8))
    (tmp_path / "template.toml").write_text(f'name = "t"\npages = ["blank.png"]\n{text}')
    with pytest.raises(UsageError, match=expected_message):
        Template.load(tmp_path)
