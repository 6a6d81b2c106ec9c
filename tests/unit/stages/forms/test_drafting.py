"""Templates that are drafted from blanks, photos, filled copies and fillable PDFs."""

import cv2
import numpy as np
import pytest

from gradeline import FormReader
from gradeline.workflows.template_generation import generate_template_from_files
from gradeline_stages.forms.generation.draft import draft_template
from gradeline_stages.forms.generation.naming import repair_numbering
from gradeline_stages.forms.generation.option_labels import normalize_labels
from gradeline_stages.forms.generation.reference_page import group_scans_by_page
from gradeline_stages.synthetic.forms.scanning import simulate_scan
from support import form_layouts as layouts
from support.forms import HEIGHT, WIDTH, draw_mark, draw_text, rotate_page, simulate_photo
from support.pdfs import write_fillable_pdf

pytestmark = pytest.mark.slow


def build_reference(*scans, is_filled=None):
    (copies,) = group_scans_by_page(scans, is_filled)
    return copies.build_reference_image(bool(is_filled))


def draft_fields(page):
    return layouts.describe_fields(draft_template("form", [page]))


def test_options_are_grouped_by_question_and_named_after_their_captions():
    page, expected = layouts.create_questionnaire_layout()
    scan = simulate_scan(page, np.random.default_rng(1), scale=0.75, skew_deg=1.2)
    assert draft_fields(build_reference(scan)) == expected


def test_an_answer_sheet_has_its_questions_in_the_order_of_their_numbers():
    page, expected = layouts.create_answer_sheet_layout()
    assert sorted(fields := draft_fields(page)) == sorted(expected)
    assert [name for name, *_ in fields if name[0] == "q"] == [f"q{n}" for n in range(18, 42)]


def test_lines_digit_boxes_and_tables_are_found_on_a_sideways_scan():
    page, expected = layouts.create_order_layout()
    assert draft_fields(build_reference(np.ascontiguousarray(np.rot90(page)))) == expected


def test_slots_between_brackets_are_options():
    page = layouts.create_page("Answers")
    for row, column in np.ndindex(4, 4):
        x, y = 240 + 70 * column, 300 + 50 * row
        for side, end in ((x, x + 11), (x + 44, x + 33)):
            points = [(end, y - 7), (side, y - 7), (side, y + 7), (end, y + 7)]
            cv2.polylines(page, [np.int32(points)], False, 0, 2)
        layouts.draw_caption(page, "" if column else str(row + 1), 190, y)
    assert draft_fields(page) == [(f"q{n}", "choose_one", list("ABCD")) for n in range(1, 5)]


def test_a_short_row_of_a_grid_has_its_own_labels():
    page = layouts.create_page("Answers")
    expected = ["ABCD", "ABCD", "ABCD", "TF", "YN"]
    for row, labels in enumerate(expected):
        layouts.draw_caption(page, f"{row + 1}.", 170, 300 + 50 * row)
        for column, label in enumerate(labels):
            layouts.draw_bubble(page, 240 + 50 * column, 300 + 50 * row, label)
    drafted = ["".join(labels).replace("(?)", "") for *_, labels in draft_fields(page)]
    assert drafted == expected


def test_illegible_labels_are_marked_as_uncertain():
    page = layouts.create_page("Answers")
    rng = np.random.default_rng(0)
    for column in range(4):
        layouts.draw_bubble(page, x := 240 + 50 * column, 300)
        page[294:306, x - 6 : x + 6] = rng.integers(100, 200, (12, 12))
    ((*_, labels),) = draft_fields(page)
    assert [label[-3:] for label in labels] == ["(?)"] * 4


def test_a_label_keeps_its_minus_sign():
    page = layouts.create_page("Answers")
    for index, number in enumerate(["25", "15", "35"]):
        layouts.draw_bubble(page, x := 300 + 200 * index, 300)
        cv2.line(page, (x + 28, 302), (x + 35, 302), 0, 2)
        layouts.draw_caption(page, number, x + 39, 300)
    assert draft_fields(page)[0][2] == ["-25", "-15", "-35"]


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ("1 2 3 4 9", "1 2 3 4 9"),
        ("1 2 3 4 6(?)", "1 2 3 4 5"),
        ("A 8 C D", "A B C D"),
        ("0 P Q", "O P Q"),
        ("1 ll III IV", "I II III IV"),
        ("S M(?) L L XL", "S M(?) 3(?) 4(?) XL"),
    ],
)
def test_a_sequence_repairs_only_labels_that_may_be_misread(readings, expected):
    assert normalize_labels(readings.split()) == expected.split()


def test_a_misread_question_number_is_repaired_from_its_neighbors():
    assert repair_numbering(["7.", "3.", "", "10.", "11.", "12."]) == [
        "7.", "8.", "9.", "10.", "11.", "12.",
    ]  # fmt: skip


def test_the_sheet_is_cut_from_a_table_that_is_brighter_in_places():
    page = layouts.create_page("Customer survey")
    cv2.rectangle(page, (140, 400), (1480, 2100), 0, 3)
    is_sheet = simulate_photo(np.full_like(page, 255), table=0) > 0
    illumination = np.linspace(0.5, 1, HEIGHT)[:, None] * np.ones(WIDTH)
    photo = simulate_photo(page, table=205) * illumination
    photo[~is_sheet & (np.indices(page.shape).sum(axis=0) < 400)] = 0  # the table's edge

    reference = build_reference(photo.astype(np.uint8))

    frame = cv2.boundingRect((reference[300:-50, 50:-50] < 128).view(np.uint8))
    fractions = np.add(frame, (50, 300, 0, 0)) / np.tile(reference.shape[::-1], 2)
    assert fractions == pytest.approx(
        np.divide((140, 400, 1340, 1700), (WIDTH, HEIGHT) * 2), abs=0.02
    )


def create_tally_blank():
    page = layouts.create_page("Count of the morning shift")
    for row in range(8):
        layouts.draw_caption(
            page, f"Is kiln number {row + 1} in good order today?", 140, 300 + 48 * row
        )
        for column, label in enumerate("ABCD"):
            layouts.draw_bubble(page, 800 + 48 * column, 300 + 48 * row, label)
    for column in range(3):
        layouts.draw_box(page, 800 + 70 * column, 900, 70, 80)
    for row in range(4):
        draw_text(page, "Hand this sheet to the foreman by noon."[row:], 140, 1500 + 170 * row, 1.6)
    return page


def fill_bubble(page, row, column):
    cv2.circle(page, (800 + 48 * column, 300 + 48 * row), 14, 70, -1)


def measure_difference(reference, blank):
    """Return the area in pixels of the ink that only one of the two has."""
    pairs = ((reference, blank), (blank, reference))
    return sum(((a < 150) & (cv2.erode(b, np.ones((5, 5))) > 200)).sum() for a, b in pairs)


def test_copies_that_differ_only_in_small_bubbles_are_one_page():
    copies = [create_tally_blank() for _ in range(2)]
    for column, page in enumerate(copies):
        fill_bubble(page, 0, column)
    assert [len(page) for page in group_scans_by_page(copies, None)] == [2]


def test_a_blank_has_no_mark_or_filler_cross_that_all_copies_share():
    rng = np.random.default_rng(0)
    copies = [create_tally_blank() for _ in range(3)]
    for index, page in enumerate(copies):
        fill_bubble(page, 2, 1)
        fill_bubble(page, 5, index)
        draw_mark(page, np.array([812, 872, 858, 928]), "cross", rng)
    assert measure_difference(build_reference(*copies), create_tally_blank()) < 15


def test_a_blank_has_no_writing_that_all_copies_but_one_share():
    blank = create_tally_blank()
    layouts.draw_box(blank, 300, 1200, 700, 90)
    copies = [blank.copy() for _ in range(5)]
    for page in copies[1:]:
        draw_text(page, "Harbour Lane", 330, 1215, 1.4, 2)
    assert measure_difference(build_reference(*copies, is_filled=True), blank) < 15


def test_a_blank_keeps_a_bubble_that_one_copy_has_whited_out():
    copies = [create_tally_blank() for _ in range(3)]
    for index, page in enumerate(copies):
        fill_bubble(page, 5, index)
    cv2.circle(copies[1], (848, 396), 22, 255, -1)
    copies[2] = rotate_page(copies[2], 1)
    assert measure_difference(build_reference(*copies), create_tally_blank()) < 15


def test_a_blank_keeps_labels_that_differ_from_those_of_their_neighbors():
    blank = create_tally_blank()
    for row, label in enumerate("WXYZMNRH"):
        layouts.draw_bubble(blank, 992, 300 + 48 * row, label)
    copies = [blank.copy() for _ in range(2)]
    for column, page in enumerate(copies):
        fill_bubble(page, 0, column)
    assert measure_difference(build_reference(*copies), blank) < 15


def format_widget(x, y, width, height, entries):
    rectangle = f"{x} {HEIGHT - y - height} {x + width} {HEIGHT - y}"
    return f"<</Type/Annot/Subtype/Widget/F 4/Rect[{rectangle}]{entries}>>"


def test_a_fillable_pdf_gives_its_own_fields(tmp_path):
    page = layouts.create_page("Application")
    layouts.draw_caption(page, "Town", 140, 430)
    button = "/FT/Btn/Ff 49152/T(size)/AP<</N<</{} 4 0 R>>>>"
    widgets = [
        format_widget(400, 300, 800, 60, "/FT/Tx/T(Street)"),
        format_widget(400, 400, 800, 60, "/FT/Tx/T(Text2)"),
        format_widget(400, 500, 300, 60, "/FT/Tx/T(postcode)/Ff 16777216/MaxLen 5"),
        format_widget(400, 600, 36, 36, "/FT/Btn/T(Check Box1)/TU(Is a member)"),
        format_widget(400, 700, 36, 36, button.format("small")),
        format_widget(600, 700, 36, 36, button.format("large")),
        format_widget(400, 800, 600, 120, "/FT/Sig/T(applicant)"),
        format_widget(400, 1000, 200, 60, "/FT/Btn/Ff 65536/T(print)"),
    ]
    write_fillable_pdf(tmp_path / "form.pdf", page, widgets)

    template, _ = generate_template_from_files([tmp_path / "form.pdf"], "form", None, None)

    assert layouts.describe_fields(template) == [
        ("Street", "text", 1),
        ("town", "text", 1),
        ("postcode", "text", 5),
        ("is_a_member", "checkbox", 1),
        ("size", "choose_one", ["small", "large"]),
        ("applicant", "image", 1),
    ]
    assert template.fields[0].box == pytest.approx((400, 300, 800, 60), abs=2)


def test_checked_buttons_and_dropdowns_of_a_pdf_are_read_as_set(tmp_path):
    def write_form(name, size, town):
        button = "/FT/Btn/Ff 49152/T(size)/V/{1}/AS/{2}/AP<</N<</{0} 99 0 R>>>>"
        widgets = [
            format_widget(x, 1200, 36, 36, button.format(v, size, v if v == size else "Off"))
            for x, v in ((400, "small"), (600, "large"))
        ]
        dropdown = f"/FT/Ch/Ff 131072/T(town)/V({town})/DA(/Helv 30 Tf 0 g)"
        widgets.append(format_widget(400, 1300, 500, 60, dropdown))
        page = create_tally_blank()
        for x in (400, 600):
            layouts.draw_box(page, x, 1218, 36, 36)
        if size == "large":
            cv2.circle(page, (618, 1218), 5, 0, -1)
        write_fillable_pdf(tmp_path / name, page, widgets)
        return tmp_path / name

    template, _ = generate_template_from_files(
        [write_form("blank.pdf", "Off", "")], "f", None, None
    )
    template.save(tmp_path / "form")

    (document,) = FormReader(tmp_path / "form").read(write_form("filled.pdf", "large", "Oslo"))

    assert {name: (f.value, f.confidence) for name, f in document.fields.items()} == {
        "size": ("large", 1),
        "town": ("Oslo", 1),
    }


def test_a_caption_is_taken_from_the_text_layer(tmp_path):
    page = layouts.create_page("Application")
    layouts.draw_caption(page, "Town", 140, 430)
    layouts.draw_box(page, 400, 430, 800, 70)
    invisible_text = f"BT 3 Tr /Helv 24 Tf 140 {HEIGHT - 438} Td (City) Tj ET"
    write_fillable_pdf(tmp_path / "form.pdf", page, [], operators=invisible_text)

    template, _ = generate_template_from_files([tmp_path / "form.pdf"], "form", None, None)

    assert layouts.describe_fields(template) == [("city", "text", 1)]
