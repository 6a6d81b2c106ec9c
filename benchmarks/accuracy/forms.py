"""Fields and marks read on the sample forms, and the time for a bubble sheet."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

from benchmarks.support.commands import create_parser, read_json_lines, time_command
from benchmarks.support.form_samples import FormSample, iter_form_samples, load_bubble_samples
from benchmarks.support.resource_usage import get_child_cpu_s
from gradeline_stages.forms.template.fields import MARK_TYPES


def prepare_read_command(sample: FormSample, scratch: Path) -> list[object]:
    """Save the template of `sample` in `scratch`, and return the arguments that read with it."""
    directory = scratch / sample.template.name
    sample.template.save(directory)
    return ["read", "--template", directory, "--format", "jsonl", "--workers", 1]


def report_accuracy(sample: FormSample, scratch: Path) -> None:
    """Print the field accuracy on `sample`. An accepted illegible field counts as wrong."""
    time_command(
        *prepare_read_command(sample, scratch), *sample.scans, output_path=scratch / "out.jsonl"
    )
    documents = {Path(line["source"]).name: line for line in read_json_lines(scratch / "out.jsonl")}
    counts = {"marks": Counter[str](), "written fields": Counter[str]()}
    for file, answers in sample.answers.items():
        for field in (field for field in sample.template.fields if field.name in answers):
            expected = answers[field.name]
            totals = counts["marks" if field.type in MARK_TYPES else "written fields"]
            reading = documents[file]["fields"].get(field.name, {"value": "", "status": "review"})
            if is_wrong := reading["status"] == "ok" and reading["value"] != expected:
                print(f"  {file} {field.name}: accepted '{reading['value']}' for '{expected}'")
            totals["wrong"] += is_wrong
            if "?" not in expected:
                totals.update(legible=1, ok=reading["status"] == "ok" and not is_wrong)
                totals.update(
                    characters=len(expected), edits=Levenshtein.distance(reading["value"], expected)
                )
    for field_group, totals in counts.items():
        if totals["legible"]:
            line = "{ok} of {legible} right and ok, {wrong} wrong and ok".format_map(totals)
            if field_group != "marks":
                character_accuracy = 1 - totals["edits"] / totals["characters"]
                line += f"; {character_accuracy:.1%} of {totals['characters']} characters right"
            print(f"{sample.template.name}, {field_group}: {line}")


def measure_wall_and_cpu_s(*arguments: object) -> np.ndarray:
    """Run `gradeline` with `arguments`, and return its wall and CPU seconds."""
    cpu_before_s = get_child_cpu_s()
    return np.array([time_command(*arguments), get_child_cpu_s() - cpu_before_s])


def measure_seconds_per_page(sample: FormSample, scratch: Path, page_count: int) -> np.ndarray:
    """Return wall and CPU seconds per page, with one worker and without start-up."""
    directory = scratch / f"{sample.template.name}-copies"
    command = prepare_read_command(sample, scratch)
    directory.mkdir()
    copy_count = max(1, page_count // len(sample.scans))
    for copy_index in range(copy_count + 1):
        for scan in sample.scans:
            (directory / f"{copy_index}-{scan.name}").symlink_to(scan)
    seconds = measure_wall_and_cpu_s(*command, directory) - measure_wall_and_cpu_s(
        *command, *sample.scans
    )
    return seconds / (copy_count * len(sample.scans))


def report_speed(name: str, seconds: np.ndarray) -> None:
    print("{}: {:.0f} ms per page, and {:.0f} ms of CPU".format(name, *1000 * seconds))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--pages", type=int, default=120, help="to time; 0 skips the timing")
    options = parser.parse_args()
    forms = options.data / "forms"
    with tempfile.TemporaryDirectory() as directory:
        for sample in iter_form_samples(forms):
            report_accuracy(sample, Path(directory))
        sheets = []
        for sample in load_bubble_samples(forms) if options.pages else []:
            seconds = measure_seconds_per_page(sample, Path(directory), options.pages)
            sheets += [seconds] * len(sample.scans)
            report_speed(sample.template.name, seconds)
        if sheets:
            report_speed(f"all {len(sheets)} bubble sheets", np.mean(sheets, axis=0))


if __name__ == "__main__":
    main()
