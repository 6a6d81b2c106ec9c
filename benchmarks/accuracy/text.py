"""Acceptance and errors of both readers on simulated fields, and CPU time of a page of text."""

import tempfile
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from benchmarks.accuracy.characters import TOLERATED_ERRORS, format_acceptance
from benchmarks.support.commands import create_parser
from gradeline import FormReader
from gradeline_stages.characters.hypotheses import Reading, symbols_to_value
from gradeline_stages.characters.reader import CharacterReader, build_reading
from gradeline_stages.characters.text_reader import read_text
from gradeline_stages.datasets.formats.characters import read_character_sets
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.synthetic.forms.scanning import simulate_scan
from gradeline_stages.training.characters.calibration import decode_sample
from gradeline_stages.training.characters.field_generator import PX_PER_MM, FieldGenerator

SEED = 100  # calibration uses 0
PAGE_VALUES = {
    "First name": "Annemarie",
    "Family name": "Müller",
    "Street": "12 Harbour Lane",
    "Town": "Kristiansand",
    "Country": "Norway",
    "Company": "Berg & Sons",
    "Position": "Yard manager",
    "Species": "Scots pine",
    "Telephone": "380 214 96",
    "Remarks": "Deliver by noon",
}


def report_rows(reader: CharacterReader, rows: dict[str, list[tuple[Reading, str]]]) -> None:
    """Print a table row for each named list of (reading, true value) pairs."""
    for name, pairs in sorted(rows.items()):
        is_wrong = np.array([reading.text != value for reading, value in pairs])
        confidences = np.array([0 if r.doubt else r.confidence for r, _ in pairs])
        acceptance = format_acceptance(reader, confidences, is_wrong)
        print(f"| {name} | {len(pairs)} | {1 - is_wrong.mean():.1%} | {acceptance} |", flush=True)


def report_simulated_fields(generator: FieldGenerator, field_count: int, line_count: int) -> None:
    """Print the table of `field_count` fields of characters and `line_count` lines of text."""
    reader = CharacterReader()
    levels = " | ".join(f"At {error:.1%}" for error in TOLERATED_ERRORS)
    print(f"| Fields | Count | Correct | {levels} |")
    rows = defaultdict(list)
    for alphabet, sample in generator.iter_character_fields(field_count):
        decoding, value = decode_sample(reader, sample, alphabet), symbols_to_value(sample.value)
        first_only = decoding._replace(second_reading=None)
        rows[f"`{alphabet}`, committee alone"].append((build_reading(first_only, alphabet), value))
        rows[f"`{alphabet}`, both readers"].append((build_reading(decoding, alphabet), value))
    for _ in range(line_count):
        sample = generator.generate_text()
        style = "handwritten" if sample.style == "pen" else sample.style
        reading = read_text(sample.ink, sample.cells, PX_PER_MM)
        rows[f"`text`, {style}"].append((reading, sample.value))
    report_rows(reader, rows)


def report_page_time(page_count: int) -> None:
    """Print the median CPU time to read a 200 dpi page with the ten fields of `PAGE_VALUES`."""
    blank = np.full((2304, 1629), 255, np.uint8)
    font = cv2.FontFace("sans")
    cv2.putText(blank, "Customer registration", (140, 220), 0, font, 70)
    fields = []
    for index, caption in enumerate(PAGE_VALUES):
        top = 350 + 170 * index
        cv2.putText(blank, caption, (140, top + 60), 0, font, 36)
        cv2.rectangle(blank, (500, top), (1400, top + 90), 0, 2)
        fields.append(FormField(name=caption, type="text", box=(500, top, 900, 90)))
    page = blank.copy()
    for index, value in enumerate(PAGE_VALUES.values()):
        cv2.putText(page, value, (530, 410 + 170 * index), 30, cv2.FontFace("italic"), 42)
    with tempfile.TemporaryDirectory() as directory:
        Template("registration", [blank], fields, []).save(Path(directory))
        reader = FormReader(directory)
    rng = np.random.default_rng(SEED)
    times_s = []
    correct_count = accepted_count = 0
    for _ in range(page_count):
        scan = simulate_scan(page, rng, skew_deg=rng.normal(0, 1))
        start_time = time.process_time()
        (document,) = reader.read(scan)
        times_s.append(time.process_time() - start_time)
        for name, reading in document.fields.items():
            accepted_count += reading.status == "ok"
            correct_count += reading.status == "ok" and reading.value == PAGE_VALUES[name]
    print(
        f"ten text fields: {1000 * np.median(times_s):.0f} ms of CPU per page; {accepted_count} of"
        f" {page_count * len(fields)} fields accepted, {accepted_count - correct_count} wrong"
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("fonts", type=Path, help="a directory of .ttf and .otf files")
    parser.add_argument("words", type=Path, help="a directory of word lists")
    parser.add_argument("--fields", type=int, default=1000, help="of characters")
    parser.add_argument("--lines", type=int, default=600, help="of free text")
    parser.add_argument("--pages", type=int, default=9, help="to time")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    report_page_time(options.pages)
    datasets = read_character_sets(options.data / "characters")["test"]
    generator = FieldGenerator(datasets, options.fonts, options.words, SEED)
    report_simulated_fields(generator, options.fields, options.lines)


if __name__ == "__main__":
    main()
