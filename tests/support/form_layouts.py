"""Blank forms in the layouts that drafting must understand, each with its expected fields."""

import cv2
import numpy as np

from support.forms import HEIGHT, WIDTH, draw_text


def create_page(title):
    page = np.full((HEIGHT, WIDTH), 255, np.uint8)
    draw_text(page, title, 140, 150, 1.8, 3)
    return page


def draw_caption(page, text, x, y, is_centered=False):
    """Draw `text` with its middle at `y`, and return its right end."""
    width = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.9, 1)[0][0]
    left = x - width // 2 if is_centered else x
    draw_text(page, text, left, y + 9, 0.9, 1)
    return left + width


def draw_box(page, x, y, width=34, height=34):
    """Draw a box from `x`, with its middle at `y`."""
    cv2.rectangle(page, (x, y - height // 2), (x + width, y + height // 2), 0, 2)


def draw_bubble(page, x, y, label=""):
    cv2.circle(page, (x, y), 16, 0, 2, cv2.LINE_AA)
    draw_text(page, label, x - 6, y + 7, 0.65, 1)


def create_questionnaire_layout():
    page = create_page("Customer survey")
    draw_caption(page, "Are you a member?", 140, 260)
    draw_caption(page, "Would you order again?", 140, 320)
    for y in (260, 320):
        for x, label in ((600, "Yes"), (760, "No")):
            draw_box(page, x, y)
            draw_caption(page, label, x + 50, y)
    draw_caption(page, "Delivery", 140, 420)
    for x, label in ((400, "Truck"), (620, "Rail"), (840, "Ship")):
        draw_box(page, draw_caption(page, label, x, 420) + 14, 420)
    for x, heading, labels in (
        (140, "Species bought", ["Spruce", "Pine", "Birch"]),
        (800, "Payment", ["Cash", "Card", "Invoice"]),
    ):
        draw_caption(page, heading, x, 530)
        for index, label in enumerate(labels):
            draw_box(page, x, 585 + 52 * index)
            draw_caption(page, label, x + 52, 585 + 52 * index)
    draw_caption(page, "4. Where did you hear of us? Tick all that apply", 140, 790)
    for index, label in enumerate(["Radio", "Press", "A friend", "Trade fair"]):
        x, y = 160 + 400 * (index // 2), 845 + 52 * (index % 2)
        draw_bubble(page, x, y)
        draw_caption(page, label, x + 32, y)
    for index, label in enumerate(["Poor", "Fair", "Good", "Very good"]):
        draw_caption(page, label, 717 + 170 * index, 1010, is_centered=True)
        for y in (1065, 1120, 1175):
            draw_box(page, 700 + 170 * index, y)
    for y, text in ((1065, "Price"), (1120, "Drying quality"), (1175, "Staff")):
        draw_caption(page, text, 140, y)
    for index, text in enumerate(["", "Moisture", "Packaging"]):
        y = 1290 + 60 * index
        for column, label in enumerate([text, "Pass", "Fail", "N/A"]):
            x, width = (700 + 130 * (column - 1), 130) if column else (140, 560)
            draw_box(page, x, y, width, 60)
            draw_caption(page, label if bool(index) != bool(column) else "", x + 30, y)
    draw_box(page, 140, 1540)
    draw_caption(page, "Send me offers", 195, 1540)
    draw_caption(page, "Comments", 140, 1640)
    draw_box(page, 140, 1790, 1300, 240)
    scale = ["Poor", "Fair", "Good", "Very good"]
    return page, [
        ("are_you_a_member", "choose_one", ["Yes", "No"]),
        ("would_you_order_again", "choose_one", ["Yes", "No"]),
        ("delivery", "choose_many", ["Truck", "Rail", "Ship"]),
        ("species_bought", "choose_many", ["Spruce", "Pine", "Birch"]),
        ("payment", "choose_many", ["Cash", "Card", "Invoice"]),
        (
            "q4_where_did_you_hear_of_us_tick_all_that_apply",
            "choose_many",
            ["Radio", "Press", "A friend", "Trade fair"],
        ),
        *((name, "choose_one", scale) for name in ("price", "drying_quality", "staff")),
        *((name, "choose_one", ["Pass", "Fail", "N/A"]) for name in ("moisture", "packaging")),
        ("send_me_offers", "checkbox", 1),
        ("comments", "text", 1),
    ]


def create_answer_sheet_layout():
    page = create_page("Answer sheet")
    for index in range(12):  # numbered across, with the numbers where a first bubble could be
        x, y = 220 + 420 * (index % 2), 280 + 48 * (index // 2)
        draw_text(page, f"{index + 18}.", x - 66, y + 9, 0.9, 2)
        for column, label in enumerate("ABCD"):
            draw_bubble(page, x + 48 * column, y, label)
    draw_caption(page, "Candidate", 1130, 210)
    for column in range(4):
        draw_box(page, 1126 + 48 * column, 262, 48, 52)
        for row, label in enumerate("1234567890"):
            draw_bubble(page, 1150 + 48 * column, 320 + 44 * row, label)
    for column in range(6):  # a question in each column
        draw_caption(page, str(column + 30), 220 + 70 * column, 840, is_centered=True)
        for row, label in enumerate("ABC"):
            draw_bubble(page, 220 + 70 * column, 890 + 46 * row, label)
    for column, label in enumerate("ABCDE"):  # slots, in two blocks under one heading
        draw_caption(page, label, 238 + 66 * column, 1110, is_centered=True)
        for row in range(6):
            y = 1150 + 44 * row + 110 * (row // 3)
            draw_box(page, 220 + 66 * column, y, 38, 14)
            draw_caption(page, "" if column else str(row + 36), 160, y)
    draw_caption(page, "Room", 900, 1100)
    for row in range(10):  # labels beside the grid
        draw_caption(page, str(row), 860, 1150 + 46 * row)
        for column in range(3):
            draw_bubble(page, 920 + 50 * column, 1150 + 46 * row)
    return page, [
        ("candidate_written", "digits", 4),
        *((f"q{number}", "choose_one", list("ABCD")) for number in range(18, 30)),
        ("candidate", "bubbles", list("1234567890")),
        *((f"q{number}", "choose_one", list("ABC")) for number in range(30, 36)),
        ("room", "bubbles", list("0123456789")),
        *((f"q{number}", "choose_one", list("ABCDE")) for number in range(36, 42)),
    ]


def create_order_layout():
    page = create_page("Timber order")
    cv2.line(page, (140, 190), (1480, 190), 0, 3)
    cv2.line(page, (draw_caption(page, "Customer:", 140, 280) + 10, 292), (800, 292), 0, 2)
    for x in range(draw_caption(page, "Town", 880, 280) + 14, 1480, 9):
        cv2.circle(page, (x, 290), 1, 0, -1)
    draw_caption(page, "Date of order", 140, 390)
    for index in range(6):  # separate boxes, in groups of two
        draw_box(page, 420 + 62 * index + 34 * (index // 2), 390, 50, 50)
    draw_caption(page, "Postcode", 140, 470)
    for index in range(5):
        draw_box(page, 140 + 52 * index, 530, 52, 60)
    draw_box(page, 600, 515, 880, 90)
    draw_text(page, "Street", 612, 496, 0.7, 1)
    draw_caption(page, "Age", 140, 650)
    draw_box(page, 220, 650, 66, 66)
    draw_caption(page, "Items", 140, 770)
    columns = (("No", 140, 90), ("Article", 230, 620), ("Qty", 850, 200), ("Length", 1050, 200))
    for row in range(4):
        for heading, x, width in columns:
            draw_box(page, x, 835 + 70 * row, width, 70)
            text = (str(row) if heading == "No" else "") if row else heading
            draw_caption(page, text, x + 20, 835 + 70 * row)
    for y, text in ((1200, "Mill"), (1270, "Contact")):
        draw_box(page, 140, y, 400, 70)
        draw_box(page, 540, y, 700, 70)
        draw_caption(page, text, 160, y)
    draw_caption(page, "Remarks:", 140, 1390)
    for y in (1470, 1540, 1610):
        cv2.line(page, (140, y), (1480, y), 0, 2)
    cv2.line(
        page, (140, 1734), (draw_caption(page, "Terms of delivery apply", 140, 1720), 1734), 0, 2
    )
    for x, text in ((140, "Place"), (900, "Signature")):
        cv2.line(page, (x, 1950), (x + 520, 1950), 0, 2)
        draw_caption(page, text, x, 1974)
    cells = [("article", "text"), ("qty", "digits"), ("length", "text")]
    return page, [
        ("customer", "text", 1),
        ("town", "text", 1),
        ("date_of_order", "digits", 6),
        ("street", "text", 1),
        ("postcode", "mixed", 5),
        ("age", "digits", 1),
        *((f"items[{row}].{name}", cell_type, 1) for row in (1, 2, 3) for name, cell_type in cells),
        ("mill", "text", 1),
        ("contact", "text", 1),
        ("remarks", "text", 3),
        ("place", "text", 1),
        ("signature", "image", 1),
    ]


def describe_fields(template):
    """Return each field as the layouts list it: its name, type, and labels or cell count."""
    return [(field.name, field.type, field.labels or len(field.cells)) for field in template.fields]
