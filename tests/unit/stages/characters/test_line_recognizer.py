import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gradeline_stages.characters.line_recognizer import recognize_line
from gradeline_stages.characters.text_detection import read_text_lines


def draw_lines(size, texts_by_position):
    image = Image.new("L", size, 255)
    for position, text in texts_by_position.items():
        ImageDraw.Draw(image).text(position, text, 0, ImageFont.load_default(28))
    return np.asarray(image)


def test_line_keeps_letter_case_and_punctuation():
    line = recognize_line(draw_lines((270, 40), {(6, 2): "Harbour Lane, 12b"}))
    assert line.text == "Harbour Lane, 12b"
    assert len(line.confidences) == len(line.text)
    assert line.positions == sorted(line.positions)


def test_lines_of_a_page_are_found_with_their_bounds():
    page = draw_lines((500, 200), {(30, 20): "Family name", (250, 120): "Date of birth"})
    first, second = read_text_lines(page)
    assert (first.line.text, second.line.text) == ("Family name", "Date of birth")
    assert np.allclose(second.bounds, (250, 122, 410, 154), atol=12)


def test_blank_page_has_no_lines():
    assert read_text_lines(np.full((70, 90), 255, np.uint8)) == []
