"""Templates and answers for the survey, NIST and bubble samples, made as a user would make them."""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.support.tally_template import build_tally_template
from gradeline.workflows.template_generation import generate_template_from_files
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template

Box = tuple[float, float, float, float]
Answers = dict[str, dict[str, str]]  # by file and field; a "?" in a value is illegible
# The centers of the four registration marks on the page of the contest sheet.
CONTEST_TARGETS = np.array([[135, 306], [1515, 297], [146, 1416], [1509, 1431]], np.float32)


@dataclass
class FormSample:
    """A template, filled scans of it, and their ground truth."""

    template: Template
    scans: list[Path]
    answers: Answers


def iter_form_samples(forms: Path) -> Iterator[FormSample]:
    """Yield every sample in the directory `forms`."""
    yield _load_tally(forms / "tally")
    yield _load_survey(forms / "survey")
    yield _load_nist(forms / "nist")
    yield from load_bubble_samples(forms)


def load_bubble_samples(forms: Path) -> list[FormSample]:
    """Return the bubble sheet samples in the directory `forms`."""
    loaders = {"sample1": _load_contest, "sample4": _load_quiz, "sample6": _load_exam}
    return [load(forms / "bubbles" / directory) for directory, load in loaders.items()]


def _edit_field(field: FormField, name: str, field_type: str, **changes: object) -> FormField:
    table = field.model_dump(exclude_defaults=True)
    return FormField.model_validate(table | {"name": name, "type": field_type} | changes)


def read_csv_rows(path: Path) -> list[dict[str, str]]:
    """Return the rows of the CSV file `path`, by column name."""
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _load_tally(directory: Path) -> FormSample:
    template = build_tally_template(directory)
    remove_fillers = str.maketrans("", "", "X_")
    answers = {
        row["file"]: {f.name: row[f.name].translate(remove_fillers) for f in template.fields}
        for row in read_csv_rows(directory / "truth.csv")
    }
    return FormSample(template, sorted(directory.glob("*.jpg")), answers)


def _load_survey(directory: Path) -> FormSample:
    draft = generate_template_from_files(
        [directory / "test_blank.pdf"], "survey", "capitals", None
    )[0]
    names = ["A1.1", "A1.2", "B1.1", "B1.2", "B1.3", "first_name", "surname", "B3", "location"]
    names += ["B4", "C1", "language", "C2"]
    detected_fields = [field for field in draft.fields if field.type != "barcode"]
    fields = [
        _edit_field(
            field, name, "digits" if name == "B4" else field.type.replace("many", "one"), labels=[]
        )
        for name, field in zip(names, detected_fields, strict=True)
    ]
    answers: Answers = {}
    for file, truth in json.loads((directory / "truth.json").read_text()).items():
        rows = {f"{q}.{n}": value for q in ("A1", "B1") for n, value in enumerate(truth[q], 1)}
        answers[f"{file}.pdf"] = {name: str((truth | rows)[name]) for name in names}
    return FormSample(
        replace(draft, fields=fields), sorted(directory.glob("test_filled*")), answers
    )


def _load_nist(directory: Path) -> FormSample:
    ((file, truth),) = json.loads((directory / "truth.json").read_text()).items()
    draft = generate_template_from_files([directory / file], "nist", "digits", True)[0]
    boxes = [field for field in draft.fields if field.type == "digits"][2:]  # after date and city
    fields = [
        _edit_field(box, f"digits{n}", "digits", marks="") for n, box in enumerate(boxes[:28], 1)
    ]
    fields.append(_edit_field(boxes[29], "capitals", "capitals"))
    written = ["675" if prompt == "625" else prompt for prompt in truth["digits"]]  # see its note
    values = dict(zip((field.name for field in fields), [*written, truth["upper"]], strict=True))
    return FormSample(replace(draft, fields=fields), [directory / file], {file: values})


def _read_expected_answers(path: Path, template: Template) -> Answers:
    """Read OMRChecker's output in `path`, which concatenates multiple choices."""
    return {
        row["file_id"]: {
            field.name: ("," if field.type == "choose_many" else "").join(row[field.name])
            for field in template.fields
        }
        for row in read_csv_rows(next(path.glob("Results/*.csv")))
    }


def _load_quiz(directory: Path) -> FormSample:
    scans = sorted(directory.glob("*.jpg"))
    draft = generate_template_from_files(scans, "quiz", "mixed", True)[0]
    rows = [field for field in draft.fields if len(field.cells) == 6]
    fields = [
        FormField(
            name=f"q{n}", type="choose_many", boxes=_to_boxes(row.cells[:4]), labels=[*"ABCD"]
        )
        for n, row in enumerate(rows, 1)
    ]
    template = replace(draft, fields=fields)
    return FormSample(template, scans, _read_expected_answers(directory / "expected", template))


def _load_exam(directory: Path) -> FormSample:
    scans = sorted(directory.glob("doc-scans/*.jpg"))
    draft = generate_template_from_files(scans, "exam", "mixed", True)[0]
    prefix, number, *checks = (f for f in draft.fields if f.type in ("choose_one", "bubbles"))
    letters = _to_boxes(np.vstack([check.cells for check in checks]))
    fields = [
        _edit_field(prefix, "prefix", "choose_one", labels=["U", "A", "HT", "NT"]),
        _edit_field(number, "number", "bubbles"),
        FormField(name="check", type="choose_one", boxes=letters, labels=[*"ABEHJLMNRUWXY"]),
    ]
    rolls = read_csv_rows(next(directory.glob("expected/doc-scans/Results/*.csv")))
    answers = {
        row["file_id"]: {"prefix": roll[0], "number": roll[1:-1], "check": roll[-1]}
        for row in rolls
        if (roll := row["Roll"])
    }
    return FormSample(replace(draft, fields=fields), scans, answers)


def _load_contest(directory: Path) -> FormSample:
    """One filled photo of about 50 dpi: the positions come from OMRChecker's own template."""
    scans = sorted(directory.glob("MobileCamera/*.jpg"))
    draft = generate_template_from_files(scans, "contest", "mixed", False)[0]
    layout = json.loads((directory / "template.json").read_text())
    width, height = layout["pageDimensions"]
    to_page = cv2.getPerspectiveTransform(
        np.array([[0, 0], [width, 0], [0, height], [width, height]], np.float32), CONTEST_TARGETS
    )

    def create_grid(
        block: dict, x_pitch: float, y_pitch: float, columns: int, rows: range
    ) -> list[Box]:
        corners = [
            (block["origin"] + np.array([x * x_pitch, y * y_pitch]))
            for y in rows
            for x in range(columns)
        ]
        cells = np.array([[corner + 5, corner + 35] for corner in corners], np.float32)
        return _to_boxes(cv2.perspectiveTransform(cells, to_page).reshape(-1, 4))

    fields = []
    for name, block in layout["fieldBlocks"].items():
        option_gap, question_gap = block["bubblesGap"], block["labelsGap"]
        if name == "Medium":
            boxes = create_grid(block, 0, option_gap, 1, range(2))
            fields.append(FormField(name=name, type="choose_one", boxes=boxes, labels=[*"EH"]))
        elif block["fieldType"] == "QTYPE_INT":
            name, count = ("Roll", 9) if name == "Roll" else (name[-2:].lower(), 2)
            boxes = create_grid(block, question_gap, option_gap, count, range(10))
            fields.append(FormField(name=name, type="bubbles", boxes=boxes, columns=count))
        else:
            first, last = map(int, block["fieldLabels"][0][1:].split(".."))
            for row_index in range(last - first + 1):
                boxes = create_grid(
                    block, option_gap, question_gap, 4, range(row_index, row_index + 1)
                )
                fields.append(
                    FormField(
                        name=f"q{first + row_index}",
                        type="choose_one",
                        boxes=boxes,
                        labels=[*"ABCD"],
                    )
                )
    (row,) = read_csv_rows(next(directory.glob("expected/MobileCamera/Results/*.csv")))
    row |= {"Medium": row["Roll"][0], "Roll": row["Roll"][1:]}
    answers = {row["file_id"]: {field.name: row[field.name] for field in fields}}
    return FormSample(replace(draft, fields=fields), scans, answers)


def _to_boxes(cells: np.ndarray) -> list[Box]:
    boxes = np.hstack([cells[:, :2], cells[:, 2:] - cells[:, :2]])
    return [tuple(box) for box in boxes.round().tolist()]
