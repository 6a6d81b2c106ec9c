"""Fields read with templates as `gradeline template` drafts them, unedited."""

import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.accuracy.forms import report_accuracy
from benchmarks.support.commands import create_parser
from benchmarks.support.form_samples import FormSample, read_csv_rows
from gradeline.workflows.template_generation import generate_template_from_files
from gradeline_stages.forms.template.template import Template

# The draft's name of each field that the exam's truth names otherwise.
EXAM_NAMES = {
    "last": "last_name",
    "sid": "student_id",
    "course": "course_id",
    "form": "test_form_code",
}


def load_exam(directory: Path, name: str, sources: list[Path] | None) -> FormSample:
    """Return the exam with a template `name`: drafted from `sources`, or else the edited one."""
    if sources:
        template = generate_template_from_files(sources, name, None, None)[0]
    else:
        template = replace(Template.load(directory / "template"), name=name)
    answers = {
        row.pop("file"): {
            EXAM_NAMES.get(column, column.lower()) if sources else column: value
            for column, value in row.items()
        }
        for row in read_csv_rows(directory / "truth.csv")
    }
    return FormSample(template, sorted(directory.glob("scans/*.png")), answers)


def main() -> None:
    exam = create_parser(__doc__).parse_args().data / "forms" / "exam"
    sources = {"edited": None, "from-blank": [exam / "blank.pdf"], "from-scans": [exam / "scans"]}
    with tempfile.TemporaryDirectory() as directory:
        for name, paths in sources.items():
            report_accuracy(load_exam(exam, name, paths), Path(directory))


if __name__ == "__main__":
    main()
