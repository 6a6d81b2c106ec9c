"""Fields of free text."""

import cv2
import matplotlib
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from gradeline_stages.characters.text_reader import CANCELLED, NOT_LATIN, read_text
from gradeline_stages.synthetic.handwriting.fields import write_in_comb
from gradeline_stages.synthetic.handwriting.pen import draw_character

PX_PER_MM = 8
FONT = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 30)
BOX = np.array([10, 10, 490, 190])


def render_text(text, spacing_px=12):
    image = Image.new("L", (500, 200))
    ImageDraw.Draw(image).text((30, 30), text, 255, FONT, spacing=spacing_px)
    return np.array(image)


def is_accepted(reading):
    return not reading.doubt and reading.confidence >= 0.99


@pytest.mark.parametrize("text", ["Harbour Lane", "Smith & Sons", "Paid 25 March"])
def test_printed_line_is_accepted_as_written(text):
    reading = read_text(render_text(text), BOX, PX_PER_MM)
    assert (reading.text, is_accepted(reading)) == (text, True)


def test_accents_are_kept():
    assert read_text(render_text("Müller, José"), BOX, PX_PER_MM).text == "Müller, José"


@pytest.mark.parametrize(("spacing_px", "degrees"), [(12, 0), (0, 0), (4, 3)])
def test_lines_are_joined_by_newlines(spacing_px, degrees):
    text = "Deliver to the gate\nbehind the sawmill by\nnoon"
    rotation = cv2.getRotationMatrix2D((250, 100), degrees, 1)
    ink = cv2.warpAffine(render_text(text, spacing_px), rotation, (500, 200))
    assert read_text(ink, BOX, PX_PER_MM).text == text


def test_empty_cell_of_a_comb_is_a_space():
    rng = np.random.default_rng(0)
    glyphs = [
        np.zeros((54, 54), np.uint8) if character == " " else draw_character(character, 36, rng)
        for character in "MAX BERG  "
    ]
    assert read_text(*write_in_comb(glyphs, 60), PX_PER_MM).text == "MAX BERG"


def test_field_with_only_dust_is_empty():
    ink = cv2.circle(render_text(""), (200, 90), 2, 255, cv2.FILLED)
    reading = read_text(ink, BOX, PX_PER_MM)
    assert (reading.text, is_accepted(reading)) == ("", True)


def test_struck_out_word_needs_review():
    ink = cv2.line(render_text("Harbour Lane"), (28, 48), (150, 50), 255, 2)
    assert read_text(ink, BOX, PX_PER_MM).doubt == CANCELLED


def test_underlined_word_is_not_struck_out():
    ink = cv2.line(render_text("Harbour Lane"), (28, 63), (150, 63), 255, 2)
    reading = read_text(ink, BOX, PX_PER_MM)
    assert (reading.text, reading.doubt) == ("Harbour Lane", "")


@pytest.mark.parametrize("seed", range(5))
def test_scribble_is_not_accepted(seed):
    points = np.random.default_rng(seed).integers((240, 35), (275, 65), (14, 2), np.int32)
    ink = cv2.polylines(render_text("Harbour Lane"), [points], False, 255, 2)
    assert not is_accepted(read_text(ink, BOX, PX_PER_MM))


def test_other_script_needs_review():
    assert read_text(render_text("Ξάνθη"), BOX, PX_PER_MM).doubt == NOT_LATIN


def test_wrong_length_needs_review():
    assert "4 characters where 5" in read_text(render_text("Lane"), BOX, PX_PER_MM, 5).doubt


@pytest.mark.parametrize("text", ["Nguyễn", "Москва", "Trần Hữu"])
def test_letter_that_the_recognizer_lacks_is_never_dropped_silently(text):
    reading = read_text(render_text(text), BOX, PX_PER_MM)
    assert reading.doubt or (len(reading.text) == len(text) and not is_accepted(reading))


@pytest.mark.parametrize("position", [(420, 56), (100, 170)])
def test_distant_speck_does_not_change_the_reading(position):
    ink = render_text("Harbour Lane")
    expected = read_text(ink, BOX, PX_PER_MM)
    assert read_text(cv2.circle(ink, position, 2, 255, cv2.FILLED), BOX, PX_PER_MM) == expected
