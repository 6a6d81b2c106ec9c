"""Detection and decoding of barcodes and QR codes, with ZXing."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import zxingcpp

from gradeline_stages.characters.hypotheses import UNKNOWN
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.forms.alignment.preprocessing import extract_strokes
from gradeline_stages.forms.template.fields import BarcodeVariant

_QUIET_ZONE_PX = 24
_MAX_EMPTY_INK_FRACTION = 0.02
# ZXing's `formats` by variant. By default it guesses a variant from the decoded text, and so
# reports the Code 39 symbol 100001 as the Code 32 symbol A033554433.
_FORMAT_NAMES: dict[BarcodeVariant | None, str] = {
    None: "Code39Std,TelepenAlpha,Codabar,Code93,Code128,ITF,DataBar,EANUPC,DXFilmEdge,AllMatrix",
    "code39_extended": "Code39Std,Code39Ext",
    "code32": "Code32",
    "telepen_numeric": "TelepenNumeric",
    "upca": "UPCA",
}

_FRAME_INSET_FRACTION = 0.08  # of the field's shorter side
_MAX_BAR_WIDTH_PX = 31
_MIN_BAR_DARKNESS = 50


class Barcode(NamedTuple):
    """A decoded symbol and its position."""

    text: str
    corners: np.ndarray  # (4, 2) in pixels, clockwise from the top left


def find_barcodes(gray: np.ndarray, variant: BarcodeVariant | None = None) -> list[Barcode]:
    """Find and decode the barcodes in an image.

    Parameters
    ----------
    gray : (H, W) ndarray of uint8
    variant : BarcodeVariant, optional
        The variant to decode. By default, any plain symbology.

    Returns
    -------
    list of Barcode
    """
    formats = zxingcpp.barcode_formats_from_str(_FORMAT_NAMES[variant])
    for image in _generate_filtered_images(gray):
        padded = cv2.copyMakeBorder(image, *[_QUIET_ZONE_PX] * 4, cv2.BORDER_CONSTANT, value=255)
        if results := zxingcpp.read_barcodes(padded, formats):
            # ZXing pads UPC-A to the 13 digits of EAN-13.
            start = 1 if variant == "upca" else 0
            return [
                Barcode(code.text[start:], _get_corners(code.position) - _QUIET_ZONE_PX)
                for code in results
            ]
    return []


def read_barcode(
    gray: np.ndarray, box: np.ndarray, variant: BarcodeVariant | None = None
) -> FieldReading:
    """Read the barcode whose center lies in a field.

    Parameters
    ----------
    gray : (H, W) ndarray of uint8
        The field and a margin.
    box : (4,) ndarray
        Left, top, right and bottom of the field, in pixels of `gray`.
    variant : BarcodeVariant, optional
        As for `find_barcodes`.

    Returns
    -------
    FieldReading
        In review if the field has several codes, or ink that cannot be decoded.
    """
    centers = ((code.text, code.corners.mean(axis=0)) for code in find_barcodes(gray, variant))
    texts = sorted(
        {
            text
            for text, center in centers
            if (box[:2] <= center).all() and (center <= box[2:]).all()
        }
    )
    if len(texts) > 1:
        return FieldReading(",".join(texts), 0.0, "review", ["more than one code"])
    if texts:
        return FieldReading(texts[0], 1.0, "ok")
    inset = _FRAME_INSET_FRACTION * (box[2:] - box[:2]).min()  # excludes a printed frame
    left, top, right, bottom = np.rint(box + inset * np.array([1, 1, -1, -1])).astype(int)
    is_bar = extract_strokes(gray, _MAX_BAR_WIDTH_PX) > _MIN_BAR_DARKNESS
    is_ink = is_bar | (gray < gray.max() // 3)
    if is_ink[top:bottom, left:right].mean() < _MAX_EMPTY_INK_FRACTION:
        return FieldReading("", 1.0, "ok")
    reason = f"the code cannot be read as {variant}" if variant else "the code cannot be read"
    return FieldReading(UNKNOWN, 0.0, "review", [reason])


def _generate_filtered_images(gray: np.ndarray) -> Iterator[np.ndarray]:
    yield gray
    blurred = cv2.GaussianBlur(gray, (0, 0), 2)
    yield cv2.addWeighted(gray, 2.5, blurred, -1.5, 0)  # unsharp mask, for a blurred or coarse scan
    yield cv2.blur(gray, (3, 3))  # for a noisy scan


def _get_corners(position: zxingcpp.Position) -> np.ndarray:
    points = (position.top_left, position.top_right, position.bottom_right, position.bottom_left)
    return np.array([(point.x, point.y) for point in points], float)
