"""A bar code is read in its plain symbology, unless its field names a variant."""

import numpy as np
import pytest
import zxingcpp

from gradeline_stages.forms.extraction.barcodes import read_barcode
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template


def read_generated_code(barcode_format, text, *variant):
    barcode = zxingcpp.create_barcode(text, zxingcpp.BarcodeFormat[barcode_format])
    image = np.array(barcode.to_image(scale=4))
    return read_barcode(image, np.array([0, 0, *image.shape[::-1]]), *variant)


@pytest.mark.parametrize(
    ("barcode_format", "text"),
    [
        ("Code39", "100001"), ("Code39", "12/A7"), ("Code39", "A+B $D%E"), ("Code93", "12/a7"),
        ("Code128", "100001"), ("Codabar", "A1234B"), ("ITF", "12345678901231"),
        ("EAN13", "9780306406157"), ("EAN8", "96385074"), ("TelepenAlpha", "LOT42"),
        ("QRCode", "12/A7"), ("MicroQRCode", "1234"), ("DataMatrix", "12/A7"),
        ("PDF417", "12/A7"), ("Aztec", "12/A7"), ("DataBar", "(01)01234567890128"),
    ],
)  # fmt: skip
def test_a_code_is_read_as_it_was_encoded(barcode_format, text):
    reading = read_generated_code(barcode_format, text)
    assert (reading.value, reading.status) == (text, "ok")


@pytest.mark.parametrize(
    ("variant", "barcode_format", "text", "expected"),
    [
        ("code39_extended", "Code39", "12/A7", "12!7"),
        ("code39_extended", "Code39", "100001", "100001"),
        ("code32", "Code39", "100001", "A033554433"),
        ("telepen_numeric", "TelepenNumeric", "466X", "466X"),
        ("upca", "UPCA", "036000291452", "036000291452"),
    ],
)
def test_a_named_variant_is_decoded(variant, barcode_format, text, expected):
    reading = read_generated_code(barcode_format, text, variant)
    assert (reading.value, reading.status) == (expected, "ok")


def test_a_code_that_is_not_of_the_named_variant_goes_to_review():
    assert read_generated_code("Code39", "LOT-42", "code32").status == "review"


def test_only_a_barcode_field_has_a_variant():
    with pytest.raises(ValueError, match="variant"):
        FormField(name="lot", type="digits", box=(0, 0, 50, 50), variant="code32")


def test_a_template_without_a_variant_keeps_its_released_version():
    field = FormField(name="lot", type="barcode", box=(0, 0, 50, 50))
    template = Template("ticket", [np.zeros((200, 200), np.uint8)], [field], [])
    assert template.version == "ticket@13f2cddb83fe"
