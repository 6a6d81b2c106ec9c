"""Recognition of combs and open boxes with the shipped character model."""

import json
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from gradeline_stages.characters.hypotheses import EMPTY, SCRIBBLE
from gradeline_stages.characters.normalization import estimate_slant, normalize_glyph
from gradeline_stages.characters.reader import (
    MAX_DISPUTED_CONFIDENCE,
    UNEXPLAINED_INK,
    CharacterReader,
    build_reading,
)
from gradeline_stages.core.errors import UsageError
from gradeline_stages.models.character_manifest import SHIPPED_CHARACTERS, get_shipped_version
from gradeline_stages.models.character_model import CharacterModel
from gradeline_stages.synthetic.handwriting.fields import write_in_box, write_in_comb
from gradeline_stages.synthetic.handwriting.pen import draw_character

PX_PER_MM = 8
HEIGHT_PX = 36
PITCH_PX = 52


@pytest.fixture(scope="module")
def reader():
    return CharacterReader()


def draw_glyphs(text, seed=0, pen_px=2.6):
    rng = np.random.default_rng(seed)
    empty_glyph = np.zeros((54, 54), np.uint8)
    return [
        empty_glyph if character == EMPTY else draw_character(character, HEIGHT_PX, rng, pen_px)
        for character in text
    ]


def render_text(text, size_px):
    """Render `text` in Pillow's default font, which is not in the model's training data."""
    image = Image.new("L", (size_px * (len(text) + 2), 3 * size_px))
    ImageDraw.Draw(image).text((size_px, size_px), text, 255, ImageFont.load_default(size_px))
    return np.asarray(image), np.array([10, 10, image.width - 10, image.height - 10])


def is_accepted(reading):
    return not reading.doubt and reading.confidence >= CharacterReader.get_min_confidence(0.01)


@given(st.sampled_from("2478AEK"), st.floats(-0.4, 0.6), st.floats(0.7, 3))
@settings(max_examples=30)
def test_normalization_is_invariant_to_size_slant_and_contrast(character, slant, scale):
    ink = np.pad(draw_glyphs(character, pen_px=4)[0], 30)
    affine_transform = scale * np.array([[1, -slant, 57 * slant], [0, 1, 0]])
    transformed = cv2.warpAffine(ink, affine_transform, (round(114 * scale),) * 2) // 2
    first = normalize_glyph(ink)
    second = normalize_glyph(transformed)
    assert abs(estimate_slant(second)) < 0.03
    assert np.corrcoef(first.ravel(), second.ravel())[0, 1] > 0.85


@pytest.mark.parametrize(
    ("text", "alphabet", "expected"),
    [
        ("007", "digits", "007"),
        ("**38", "digits", "38"),
        ("  62", "digits", "62"),
        ("***", "digits", ""),
        ("   ", "digits", ""),
        ("-3.75", "digits", "-3.75"),
        ("MAX BERG ", "capitals", "MAX BERG"),
        ("K7R3", "mixed", "K7R3"),
    ],
)
def test_comb_is_read_correctly(reader, text, alphabet, expected):
    reading = reader.read_comb(*write_in_comb(draw_glyphs(text), PITCH_PX), alphabet, PX_PER_MM)
    assert (reading.text, reading.doubt, len(reading.positions)) == (expected, "", len(text))


@pytest.mark.parametrize(
    ("text", "expected_reason"),
    [
        (f"3{SCRIBBLE}8", "scribbled out"),
        ("3 8", "gap"),
        ("3*8", "gap"),
        ("3M8", UNEXPLAINED_INK),
        ("3..8", "mark"),
    ],
)
def test_malformed_number_has_a_review_reason(reader, text, expected_reason):
    assert (
        expected_reason
        in reader.read_comb(*write_in_comb(draw_glyphs(text), PITCH_PX), "digits", PX_PER_MM).doubt
    )


def create_comb_with_point():
    ink, cells = write_in_comb(draw_glyphs("1250"), PITCH_PX)
    cv2.circle(ink, (int(cells[1, 2]) - 6, 63), 2, 255, cv2.FILLED)
    return ink, cells


def test_decimal_point_in_a_digit_cell_is_read(reader):
    ink, cells = create_comb_with_point()
    assert reader.read_comb(ink, cells, "digits", PX_PER_MM).text == "12.50"


def test_decimal_point_is_unexplained_ink_if_no_marks_are_allowed(reader):
    ink, cells = create_comb_with_point()
    assert reader.read_comb(ink, cells, "digits", PX_PER_MM, marks="").doubt == UNEXPLAINED_INK


def test_noise_line_remnants_and_margin_ink_are_ignored(reader):
    ink, cells = write_in_comb(draw_glyphs(" 83"), PITCH_PX)
    ink[30, 40] = ink[25:70, cells[0, 0] + 1] = 200
    ink[4:14, 30:150:3] = 255
    reading = reader.read_comb(ink, cells, "digits", PX_PER_MM)
    assert reading.text == "83" and is_accepted(reading)


def test_character_across_a_divider_is_not_split(reader):
    ink, cells = write_in_comb(draw_glyphs("3 "), PITCH_PX)
    assert reader.read_comb(np.roll(ink, 20, 1), cells, "digits", PX_PER_MM).text == "3"


def test_partly_erased_character_has_a_review_reason(reader):
    ink, cells = write_in_comb(draw_glyphs("738"), PITCH_PX)
    ink[35:, : cells[0, 2]] = 0
    assert reader.read_comb(ink, cells, "digits", PX_PER_MM).doubt


@pytest.mark.parametrize("text", ["0123456789", "12.50", "3,75", "-48", "+36", "27/03/86", "9:45"])
@pytest.mark.parametrize("slant", [0, 0.3])
def test_open_box_is_segmented_into_characters(reader, text, slant):
    reading = reader.read_box(*write_in_box(draw_glyphs(text), 5, slant), "digits", PX_PER_MM)
    assert (reading.text, reading.doubt) == (text, "")


def test_touching_digits_are_segmented_or_rejected(reader):
    texts = [str(number) for number in np.random.default_rng(0).integers(200, 999, 20)]
    inks = [write_in_box(draw_glyphs(text, seed), -2) for seed, text in enumerate(texts)]
    readings = [reader.read_box(*ink, "digits", PX_PER_MM) for ink in inks]
    assert sum(cv2.connectedComponents(ink // 128)[0] - 1 < 3 for ink, _ in inks) >= 8
    misread = [
        reading for reading, text in zip(readings, texts, strict=True) if reading.text != text
    ]
    assert len(misread) <= 7 and not any(map(is_accepted, misread))


def test_broken_strokes_are_merged(reader):
    ink, box = write_in_box(draw_glyphs("HENRY", pen_px=2), 24)
    ink[35::12] = ink[36::12] = 0
    assert reader.read_box(ink, box, "capitals", PX_PER_MM).text == "HENRY"


@given(st.integers(0, 9999), st.sampled_from(".,"), st.integers(1, 14), st.floats(1.5, 4.5))
@settings(max_examples=60)
def test_decimal_mark_is_never_silently_dropped(reader, number, mark, gap, pen_px):
    text = f"{number // 100}{mark}{number % 100:02}"
    reading = reader.read_box(
        *write_in_box(draw_glyphs(text, number, pen_px), gap), "digits", PX_PER_MM
    )
    assert not is_accepted(reading) or set(reading.text) & set(".,")


@pytest.mark.parametrize("size_px", [28, 64])
@pytest.mark.parametrize(
    ("text", "alphabet"),
    [("1,204.50", "digits"), ("31/12/2026", "digits"), ("NORTH MILL", "capitals")],
)
def test_machine_print_is_read_correctly(reader, text, alphabet, size_px):
    reading = reader.read_box(*render_text(text, size_px), alphabet, size_px / 3.5)
    assert (reading.text, reading.doubt) == (text, "")


def test_unexpected_length_has_a_review_reason(reader):
    ink, box = write_in_box(draw_glyphs("386"), 6)
    assert not reader.read_box(ink, box, "digits", PX_PER_MM, length=3).doubt
    assert "4 are expected" in reader.read_box(ink, box, "digits", PX_PER_MM, length=4).doubt


def test_second_line_of_text_has_a_review_reason(reader):
    ink, box = write_in_box(draw_glyphs("386"), 6)
    two_lines = np.vstack([ink[:-20], ink[20:]])
    assert reader.read_box(two_lines, box + np.array([0, 0, 0, 54]), "digits", PX_PER_MM).doubt


@given(st.integers(0, 2**32), st.floats(0.02, 1), st.integers(1, 5), st.booleans())
@settings(max_examples=25)
def test_noise_is_never_an_accepted_value(reader, seed, density, speck_size_px, is_comb):
    specks = (
        np.random.default_rng(seed).random((90 // speck_size_px, 200 // speck_size_px)) < density
    )
    ink = np.kron(specks, np.full((speck_size_px, speck_size_px), 255)).astype(np.uint8)
    if is_comb:
        cells = np.array([(left, 20, left + 50, 70) for left in (20, 70, 120)])
        reading = reader.read_comb(ink, cells, "digits", PX_PER_MM)
    else:
        reading = reader.read_box(ink, np.array([20, 20, 170, 70]), "mixed", PX_PER_MM)
    assert sum(probability for _, probability in reading.guesses) <= 1 + 1e-6
    assert not (is_accepted(reading) and reading.text)


def test_copied_model_has_the_shipped_version(tmp_path):
    directory = shutil.copytree(SHIPPED_CHARACTERS, tmp_path / "model")
    assert CharacterModel.load(directory).version == get_shipped_version()


def test_corrupt_model_file_is_rejected(tmp_path):
    directory = shutil.copytree(SHIPPED_CHARACTERS, tmp_path / "model")
    (directory / "lenet.onnx").write_bytes(b"cut")
    with pytest.raises(UsageError, match="damaged"):
        CharacterModel.load(directory)


def test_newer_model_format_is_rejected(tmp_path):
    directory = shutil.copytree(SHIPPED_CHARACTERS, tmp_path / "model")
    (directory / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UsageError, match="upgrade Gradeline"):
        CharacterModel.load(directory)


@pytest.mark.parametrize("size_px", [28, 48])
@pytest.mark.parametrize("text", ["5 l", "1 250", "12 50", "3 75"])
def test_number_with_a_space_is_not_accepted(reader, text, size_px):
    assert not is_accepted(reader.read_box(*render_text(text, size_px), "digits", PX_PER_MM))


@pytest.mark.parametrize("text", ["4 66", "2 500"])
def test_handwritten_number_with_a_wide_gap_is_not_accepted(reader, text):
    ink, box = write_in_box(draw_glyphs(text), 5)
    assert not is_accepted(reader.read_box(ink, box, "digits", PX_PER_MM))


def test_agreement_accepts_words_that_the_committee_alone_does_not(reader):
    words = ["HARBOUR", "SAWMILL", "ANDERSEN", "WHITFIELD", "BERGMANN", "KOWALSKI"]
    decodings = [
        reader.decode_comb(*write_in_comb(draw_glyphs(word), PITCH_PX), "capitals", PX_PER_MM, "")
        for word in words
    ]
    both = [build_reading(decoding, "capitals") for decoding in decodings]
    alone = [build_reading(d._replace(second_reading=None), "capitals") for d in decodings]
    assert [reading.text for reading in both] == words
    assert sum(map(is_accepted, both)) > sum(map(is_accepted, alone))


def test_disagreement_sends_a_confident_value_to_review(reader):
    first, other = (
        reader.decode_comb(*write_in_comb(draw_glyphs(text), PITCH_PX), "digits", PX_PER_MM, "")
        for text in ("2738", "2788")
    )
    assert is_accepted(build_reading(first, "digits"))
    disputed = build_reading(first._replace(second_reading=other.second_reading), "digits")
    assert not is_accepted(disputed)
    assert {"2738", "2788"} <= {text for text, _ in disputed.guesses[:4]}


@pytest.mark.parametrize("text", ["1250", "711"])
def test_side_bearings_of_a_printed_one_are_not_a_space(reader, text):
    reading = reader.read_box(*render_text(text, 36), "digits", PX_PER_MM)
    assert (reading.text, reading.doubt) == (text, "")
    assert reading.confidence > MAX_DISPUTED_CONFIDENCE
