"""Read the labels of options: inside them, beside them, or as column headings."""

import re
from collections.abc import Sequence
from string import ascii_uppercase, digits

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import create_square_kernel
from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.generation.box_shape import Shape, compute_median_size
from gradeline_stages.forms.generation.captions import (
    MIN_LABEL_CONFIDENCE,
    Captions,
    recognize_label,
    recognize_print,
)
from gradeline_stages.forms.template.fields import UNCERTAIN_SUFFIX

MAX_LABEL_GAP_PX = 9 * PX_PER_MM  # between an option and the label beside it

_SEQUENCES = (
    list(ascii_uppercase),
    list(digits),
    list("1234567890"),
    [str(number) for number in range(1, 101)],
    list("FGHJK"),
    list("ABCDEFGHJKLMN"),
    ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X"],
)
_LETTER_PREFIX = re.compile(r"\(?([A-Za-z])[.)]")  # as in "B. Spruce"
_LOOKALIKES = str.maketrans("OIL|SZ", "011152")
_MIN_SEQUENCE_AGREEMENT = 0.6  # fraction of the labels
_MIN_LABEL_CONTRAST = 35  # gray levels
_MIN_STROKE_FRACTION = 0.35  # of a label's contrast
_MAX_CHARACTER_ASPECT_RATIO = 1.2  # of a padded label; a wider one may have several characters
_MAX_LABEL_LENGTH = 60
_MAX_HEADING_GAP_PX = 10 * PX_PER_MM
_MAX_HEADING_LINES = 3
_ROTATED_ANGLES_DEG = (90, 75, 60, 45)
_ROTATED_SIZE_PX = (round(30 * PX_PER_MM), round(4.5 * PX_PER_MM))
_MIN_SHORT_CONFIDENCE = 0.85  # of a label that is read without its context
_MIN_SLOT_ASPECT_RATIO = 1.8


def _strip_label(label: str) -> str:
    return label.replace(UNCERTAIN_SUFFIX, "").strip("()[].: ")


def _is_lookalike(label: str, expected: str) -> bool:
    return label.upper().translate(_LOOKALIKES) == expected.upper().translate(_LOOKALIKES)


def fit_label_sequence(labels: Sequence[str]) -> list[str]:
    """Return the sequence, such as A, B, C or 0, 1, 2, that most of `labels` follow, or []."""
    labels = [_strip_label(label) for label in labels]

    def count_matches(sequence: list[str]) -> float:
        return sum(
            (label.upper() == expected) / 2 + _is_lookalike(label, expected) / 2
            for label, expected in zip(labels, sequence, strict=False)
        )

    later_letters = [
        list(ascii_uppercase[start:])
        for start, letter in enumerate(ascii_uppercase)
        if labels and _is_lookalike(labels[0], letter)
    ]
    candidates = [s for s in (*_SEQUENCES, *later_letters) if len(s) >= len(labels)]
    best = max(candidates, key=count_matches, default=[])[: len(labels)]
    others = ["" if _is_lookalike(a, b) else a for a, b in zip(labels, best, strict=False)]
    has_word = any(len(label) > 1 and not label.isdecimal() for label in others[-1:]) or any(
        len(label) > 2 for label in others
    )
    if has_word or count_matches(best) < _MIN_SEQUENCE_AGREEMENT * len(labels):
        return []
    is_lowercase = sum(map(str.islower, labels)) > sum(map(str.isupper, labels))
    return [label.lower() for label in best] if is_lowercase else best


def _keep_final_codes(sequence: list[str], labels: Sequence[str]) -> list[str]:
    """Return `sequence` with the last of `labels` that clearly leave it, as in 1, 2, 3, 8, 9."""
    merged = list(sequence)
    for index in reversed(range(len(labels))):
        label = _strip_label(labels[index])
        is_clear = label.isalnum() and UNCERTAIN_SUFFIX not in labels[index]
        if not is_clear or _is_lookalike(label, sequence[index]) or label in merged[:index]:
            break
        merged[index] = label
    return merged if len(set(merged)) == len(merged) else sequence


def normalize_labels(labels: Sequence[str]) -> list[str]:
    """Return `labels` as a template requires them, or [] if most are missing or repeated.

    Misread labels of a sequence are repaired. Any other missing or repeated label is replaced by
    its option's number, with `UNCERTAIN_SUFFIX`.
    """
    prefixes = [match[1] if (match := _LETTER_PREFIX.match(label)) else "" for label in labels]
    for readings in (labels, prefixes):
        if sequence := fit_label_sequence(readings):
            return _keep_final_codes(sequence, readings)
    cleaned = [
        " ".join(label.replace(UNCERTAIN_SUFFIX, "").replace(",", " ").split()).strip(".:;_ ")
        for label in labels
    ]
    cleaned = [label[:_MAX_LABEL_LENGTH] for label in cleaned]
    if sum(map(str.islower, cleaned)) > len(cleaned) / 2:  # c and C have the same shape
        cleaned = [label.lower() if len(label) == 1 else label for label in cleaned]
    unique = [label if cleaned.count(label) == 1 else "" for label in cleaned]
    numbered = [
        (label or str(number)) + UNCERTAIN_SUFFIX * (not label or UNCERTAIN_SUFFIX in reading)
        for number, (label, reading) in enumerate(zip(unique, labels, strict=True), 1)
    ]
    is_valid = sum(map(bool, unique)) > len(labels) / 2 and len(set(numbered)) == len(labels)
    return numbered if is_valid else []


def read_phrase_labels(phrases: Sequence[Shape | None], captions: Captions) -> list[str]:
    """Return the normalized labels in `phrases`, which has one for each option, or []."""
    return normalize_labels([captions.read_label([phrase]) for phrase in phrases])


def create_default_labels(options: Sequence[Shape], is_uncertain: bool) -> list[str]:
    """Return labels for `options`; `is_uncertain` says that they have print that was not read."""
    count = len(options)
    is_lettered = options[0].is_round or options[0].width > 2 * options[0].height
    if count == len(digits):
        labels = list(digits)
    elif is_lettered and count <= len(ascii_uppercase):
        labels = list(ascii_uppercase[:count])
    else:
        labels = [str(number) for number in range(1, count + 1)]
    return [label + UNCERTAIN_SUFFIX * is_uncertain for label in labels]


def extract_interiors(options: Sequence[Shape], page: np.ndarray) -> np.ndarray:
    """Return the (N, H, W) darkness within `options`, without their outlines and any tint."""
    width, height = (max(3, round(side) - 4) for side in compute_median_size(options))
    is_inside = np.ones((height, width), np.uint8)
    if options[0].is_round:
        ellipse = (((width - 1) / 2, (height - 1) / 2), (width - 1, height - 1), 0)
        is_inside = cv2.ellipse(np.zeros_like(is_inside), ellipse, 1, cv2.FILLED)
    patches = np.array([option.extract_patch(page, (width, height)) for option in options], float)
    backgrounds = np.percentile(patches[:, is_inside > 0], 80, axis=1)
    return (backgrounds[:, None, None] - patches).clip(0) * is_inside


def read_inner_labels(questions: Sequence[Sequence[Shape]], captions: Captions) -> list[str]:
    """Return the labels that are printed inside the options, which all `questions` share."""
    labels = [captions.read_text_layer(option) for option in questions[0]]
    if all(labels) and all(
        captions.read_text_layer(question[0]) == labels[0] for question in questions
    ):
        return normalize_labels(labels)
    images = _extract_label_images(questions, captions.page)
    if sequence := _recognize_sequence(images):
        return sequence
    return normalize_labels(["" if image is None else recognize_label(image) for image in images])


def read_row_labels(
    row: Sequence[Shape], shared: list[str], captions: Captions, is_short: bool
) -> list[str]:
    """Return the labels inside the options of `row`: the `shared` ones, unless it has others.

    A row that `is_short` has fewer options than its grid, so its print must confirm `shared`.
    """
    if all(labels := [captions.read_text_layer(option) for option in row]):
        return normalize_labels(labels) or shared
    labels = normalize_labels(_recognize_together(_extract_label_images([row], captions.page)))
    if is_short and not labels and has_inner_print([row], captions.page):
        labels = read_inner_labels([row], captions)
        labels = labels or [_strip_label(label) + UNCERTAIN_SUFFIX for label in shared]
        if not _is_certain(labels):
            return labels
    agreement = sum(
        map(_is_lookalike, map(_strip_label, labels), map(_strip_label, shared), strict=False)
    )
    if not labels:
        return shared
    if _is_certain(labels):
        return labels if agreement < len(row) / 2 or not _is_certain(shared) else shared
    return shared if agreement > (len(row) / 2 if is_short else 0) else labels


def _is_certain(labels: Sequence[str]) -> bool:
    return not any(UNCERTAIN_SUFFIX in label for label in labels)


def has_inner_print(questions: Sequence[Sequence[Shape]], page: np.ndarray) -> bool:
    """Return whether most options of `questions` have a label inside, legible or not."""
    images = _extract_label_images(questions, page)
    return sum(image is not None for image in images) > len(images) / 2


def _extract_label_images(
    questions: Sequence[Sequence[Shape]], page: np.ndarray
) -> list[np.ndarray | None]:
    """Return the median gray image of each label of `questions`, or None for an empty option."""
    darknesses = [_extract_label(options, page) for options in zip(*questions, strict=True)]
    return [_crop_label(darkness) for darkness in darknesses]


def _crop_label(darkness: np.ndarray) -> np.ndarray | None:
    """Return the gray image of the strokes that reach the center of `darkness`, or None.

    With what is left of a bubble's outline, a digit would be read as a circled number.
    """
    height, width = darkness.shape
    center = np.s_[height // 4 : height - height // 4, width // 4 : width - width // 4]
    if (contrast := darkness[center].max()) < _MIN_LABEL_CONTRAST:
        return None
    is_stroke = (darkness > _MIN_STROKE_FRACTION * contrast).view(np.uint8)
    components = cv2.connectedComponents(is_stroke)[1]
    is_label = (np.isin(components, components[center]) * is_stroke).astype(np.uint8)
    x, y, width, height = cv2.boundingRect(cv2.dilate(is_label, create_square_kernel(3)))
    gray = 255 - 255 * (darkness[y : y + height, x : x + width] / contrast).clip(0, 1)
    return np.pad(gray.astype(np.uint8), max(2, height // 6), constant_values=255)


def _recognize_together(images: Sequence[np.ndarray | None]) -> list[str]:
    """Recognize labels of one character as one line; return [] unless each gives a character."""
    present = [image for image in images if image is not None]
    is_wide = any(image.shape[1] > _MAX_CHARACTER_ASPECT_RATIO * len(image) for image in present)
    if len(present) < len(images) or is_wide:
        return []
    height = max(map(len, present))
    padded = [np.pad(i, ((height - len(i), 0), (0, 0)), constant_values=255) for i in present]
    text, confidence = recognize_print(np.hstack(padded))
    characters = text.replace(" ", "")
    suffix = UNCERTAIN_SUFFIX * (confidence < MIN_LABEL_CONFIDENCE)
    return [character + suffix for character in characters] * (len(characters) == len(images))


def _recognize_sequence(images: Sequence[np.ndarray | None]) -> list[str]:
    readings = _recognize_together(images)
    return normalize_labels(readings) if fit_label_sequence(readings) else []


def _extract_label(options: Sequence[Shape], page: np.ndarray) -> np.ndarray:
    """Return the median darkness within `options`. A slot's label may be taller than the slot."""
    width, height = compute_median_size(options)
    if options[0].is_round or width < _MIN_SLOT_ASPECT_RATIO * height:
        return np.median(extract_interiors(options, page), axis=0)
    size = (width / 2 + 4, height + 1.5 * PX_PER_MM)
    centers = [Shape.from_center(o.center_x, o.center_y, *size, False) for o in options]
    darkness = np.median(extract_interiors(centers, page), axis=0)
    return darkness - darkness.min(axis=1, keepdims=True)  # removes the slot's long sides


def find_column_headings(
    cells: Sequence[Shape], captions: Captions, is_below: bool = False
) -> list[list[Shape]]:
    """Return the lines of the heading of each of `cells`, a row; [] unless most have their own."""
    centers = np.array([cell.center_x for cell in cells])
    pitch = np.diff(centers).min(initial=max(cells[0].width, 25 * PX_PER_MM))
    headings = []
    for index, cell in enumerate(cells):
        half_width = max(cell.width, pitch / 2) / 2
        top, bottom = cell.top - _MAX_HEADING_GAP_PX, cell.top
        if is_below:
            top, bottom = cell.bottom, cell.bottom + _MAX_HEADING_GAP_PX / 2
        lines: list[Shape] = []
        while len(lines) < (1 if is_below else _MAX_HEADING_LINES):
            phrases = captions.find_within(
                cell.center_x - half_width, top, cell.center_x + half_width, bottom
            )
            phrase = max(phrases, key=lambda phrase: phrase.center_y, default=None)
            others = np.delete(centers, index)
            if not phrase or ((others > phrase.left) & (others < phrase.right)).any():
                break
            distances = [max(c.left - phrase.center_x, phrase.center_x - c.right) for c in cells]
            if np.argmin(distances) != index or captions.is_used(phrase):
                break
            lines.insert(0, phrase)
            top, bottom = phrase.top - 1.2 * max(phrase.height, 2.5 * PX_PER_MM), phrase.top
        headings.append(lines)
    return headings if sum(map(bool, headings)) > 0.7 * len(cells) else []


def read_column_headings(options: Sequence[Shape], captions: Captions) -> list[str]:
    """Return the labels above a row of `options`, upright or rotated, or [] if it has none."""
    headings = find_column_headings(options, captions)
    labels = normalize_labels([captions.read_label(lines) for lines in headings])
    above = Shape.enclose(options)
    has_print = captions.find_line_above(above, _MAX_HEADING_GAP_PX / 2)
    is_upright = all(line.width > 0.8 * line.height for lines in headings for line in lines)
    if has_print and not fit_label_sequence(labels) and not (labels and is_upright):
        labels = _read_rotated_headings(options, captions.page) or labels
    if labels:
        captions.mark_used(line for lines in headings for line in lines)
    return labels


def _read_rotated_headings(options: Sequence[Shape], page: np.ndarray) -> list[str]:
    def recognize_at(option: Shape, angle_deg: float) -> tuple[str, float]:
        cosine, sine = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
        axes = np.array([[cosine, sine], [-sine, cosine]])
        origin = (option.center_x, option.top - PX_PER_MM) - axes[:, 1] * _ROTATED_SIZE_PX[1] / 2
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        strip = cv2.warpAffine(
            page, np.column_stack([axes, origin]), _ROTATED_SIZE_PX, flags=flags, borderValue=255
        )
        return recognize_print(strip)

    def compute_score(angle_deg: float) -> float:
        text, confidence = recognize_at(options[len(options) // 2], angle_deg)
        return len(text) * confidence**4

    angle_deg = max(_ROTATED_ANGLES_DEG, key=compute_score)
    readings = []
    for option in options:
        text, confidence = recognize_at(option, angle_deg)
        if confidence < _MIN_SHORT_CONFIDENCE or len(text) < 2:
            return []
        readings.append(text)
    return normalize_labels(readings)


def find_side_labels(
    options: Sequence[Shape], captions: Captions
) -> tuple[list[Shape | None], bool]:
    """Return the phrase beside each of `options`, and whether they are on the left.

    The side is the one on which more options have a phrase or, in a tie, the nearer one.
    """

    def compute_cost(is_left: bool) -> float:
        gaps = [
            max(option.left - phrase.right, phrase.left - option.right)
            if (phrase := captions.find_adjacent(option, is_left, MAX_LABEL_GAP_PX))
            else 4 * MAX_LABEL_GAP_PX
            for option in options
        ]
        return sum(gaps)

    is_left = compute_cost(True) < compute_cost(False)
    return [
        captions.find_adjacent(option, is_left, MAX_LABEL_GAP_PX) for option in options
    ], is_left
