"""The character reader's errors on the public test sets, for single characters and for strings."""

import time
from collections.abc import Callable

import cv2
import numpy as np

from benchmarks.support.commands import create_parser
from gradeline_stages.characters.alphabet import compute_symbol_probabilities
from gradeline_stages.characters.hypotheses import CHARACTERS, Alphabet, Reading
from gradeline_stages.characters.normalization import normalize_glyph
from gradeline_stages.characters.reader import COMB_REJECT_ODDS, CharacterReader
from gradeline_stages.datasets.formats.characters import CharacterSet, read_character_sets
from gradeline_stages.models.character_model import CLASSES
from gradeline_stages.synthetic.handwriting.fields import write_in_box, write_in_comb
from gradeline_stages.synthetic.handwriting.pen import draw_character

TOLERATED_ERRORS = (0.05, 0.01, 0.001)
PX_PER_MM = 8  # 200 dpi
HEIGHT_PX = 36  # characters of 4.5 mm


def format_acceptance(
    reader: CharacterReader, confidences: np.ndarray, is_wrong: np.ndarray
) -> str:
    """Return table cells: at each tolerated error, the accepted fraction and its error rate."""
    masks = [confidences >= reader.get_min_confidence(error) for error in TOLERATED_ERRORS]
    return " | ".join(
        f"{mask.mean():.1%}, {is_wrong[mask].sum() / max(mask.sum(), 1):.2%}" for mask in masks
    )


def report_single_characters(
    reader: CharacterReader, name: str, test_set: CharacterSet, alphabet: Alphabet
) -> None:
    """Print the error rates of each committee member, and of the committee, on `test_set`."""
    glyphs = np.stack([normalize_glyph(image) for image in test_set.images])
    expected = np.array(CLASSES)[test_set.labels]
    member_logits = reader.model.compute_member_logits(glyphs)
    errors = []
    for logits in (
        *member_logits + reader.model.manifest.offsets,
        reader.model.combine_logits(member_logits),
    ):
        symbols, probabilities = compute_symbol_probabilities(logits, alphabet)
        probabilities *= [COMB_REJECT_ODDS.get(symbol, 1) for symbol in symbols]
        probabilities /= probabilities.sum(1, keepdims=True)
        probabilities = probabilities[
            :, [symbols.index(character) for character in CHARACTERS[alphabet]]
        ]
        is_wrong = np.array(list(CHARACTERS[alphabet]))[probabilities.argmax(1)] != expected
        errors.append(f"{is_wrong.mean():.2%}")
    acceptance = format_acceptance(reader, probabilities.max(1), is_wrong)
    print(f"| {name} | {len(expected):,} | {' | '.join(errors)} | {acceptance} |")


def report_string_type(
    reader: CharacterReader,
    name: str,
    texts: list[str],
    read: Callable[[str], Reading],
) -> None:
    """Print the accuracy, acceptance and CPU time of `read`, which renders and reads a text."""
    start_time = time.process_time()
    readings = [read(text) for text in texts]
    ms_per_character = 1000 * (time.process_time() - start_time) / sum(map(len, texts))
    is_wrong = np.array(
        [reading.text != text for reading, text in zip(readings, texts, strict=True)]
    )
    confidences = np.array([0 if reading.doubt else reading.confidence for reading in readings])
    acceptance = format_acceptance(reader, confidences, is_wrong)
    print(f"| {name} | {1 - is_wrong.mean():.1%} | {acceptance} | {ms_per_character:.1f} |")


def report_strings(reader: CharacterReader, sets: dict[str, CharacterSet], count: int) -> None:
    """Print a row for each type of field, from `count` strings composed of glyphs of `sets`."""
    rng = np.random.default_rng(0)
    side_px = round(1.5 * HEIGHT_PX)

    def sample_glyph(character: str) -> np.ndarray:
        if not character.isalnum():
            return draw_character(character, HEIGHT_PX, rng, pen_px=3.5)
        images, labels = sets["mnist" if character.isdigit() else "capitals"]
        image = images[rng.choice(np.flatnonzero(labels == CLASSES.index(character)))]
        padded = image if character.isdigit() else np.pad(image, 3)
        return cv2.resize(padded, (side_px, side_px), interpolation=cv2.INTER_CUBIC)

    def read_comb(text: str) -> Reading:
        return reader.read_comb(
            *write_in_comb([sample_glyph(c) for c in text], 48), "digits", PX_PER_MM
        )

    def create_box_reader(
        alphabet: Alphabet, min_gap_px: int, max_gap_px: int
    ) -> Callable[[str], Reading]:
        def read(text: str) -> Reading:
            gaps = rng.integers(min_gap_px, max_gap_px + 1, len(text)).tolist()
            return reader.read_box(
                *write_in_box([sample_glyph(c) for c in text], gaps), alphabet, PX_PER_MM
            )

        return read

    numbers = [f"{number:05}" for number in rng.integers(100_000, size=count)]
    amounts = [f"{number[:2]}{rng.choice(list('.,'))}{number[2:4]}" for number in numbers]
    dates = [f"{rng.integers(1, 29):02}/{rng.integers(1, 13):02}/{n[:2]}" for n in numbers]
    words = ["".join(rng.choice(list(CHARACTERS["capitals"]), 5)) for _ in numbers]
    report_string_type(reader, "5 digits in a comb", numbers, read_comb)
    report_string_type(reader, "5 digits, apart", numbers, create_box_reader("digits", 2, 10))
    report_string_type(reader, "5 digits, overlapping", numbers, create_box_reader("digits", -4, 0))
    report_string_type(
        reader, "amounts, `12.50` or `12,50`", amounts, create_box_reader("digits", 2, 8)
    )
    report_string_type(reader, "dates, `03/11/27`", dates, create_box_reader("digits", 2, 8))
    report_string_type(reader, "5 capitals, apart", words, create_box_reader("capitals", 2, 10))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--strings", type=int, default=200, help="of each type")
    options = parser.parse_args()
    sets = read_character_sets(options.data / "characters")["test"]
    reader = CharacterReader()
    levels = " | ".join(f"At {error:.1%}" for error in TOLERATED_ERRORS)
    print(f"| Set | Characters | LeNet | Gabor, SOM, MLP | Committee | {levels} |")
    for name, test_set in sets.items():
        report_single_characters(
            reader, name, test_set, "capitals" if name == "capitals" else "digits"
        )
    print(f"\n| Field | Right | {levels} | ms a character |")
    report_strings(reader, sets, options.strings)


if __name__ == "__main__":
    main()
