"""`gradeline compare` on three small data sets: cork stoppers, vowels and the ORL faces."""

import csv
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.support.commands import create_parser, run_json_command
from gradeline.cli.terminal import print_table


def run_compare(scratch: Path, train: Path, test: Path, *options: object) -> dict[str, Any]:
    """Return the JSON output of `gradeline compare` on `train` and `test`, with `options`."""
    return run_json_command("compare", train, "--test", test, *options, scratch=scratch)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def compare_cork_stoppers(data: Path, scratch: Path) -> None:
    """Print the errors of 1-NN on two halves of the cork stoppers, against the published ones."""
    with (data / "tables/cork_stoppers.csv").open() as file:
        rows = [(row["C"], row["N"], float(row["PRT"]) / 10) for row in csv.DictReader(file)]
    class_1_rows, class_2_rows = ([row for row in rows if row[0] == grade] for grade in "12")
    first, last = (
        write_csv(
            scratch / f"{index}.csv",
            ("C", "N", "PRT10"),
            class_1_rows[index:][:25] + class_2_rows[index:][:25],
        )
        for index in (0, 25)
    )
    table: list[list[object]] = [["Tested on", "Book %", "Here %"]]
    for name, published_percent, train, test in (
        ("the first 25", 28, last, first),
        ("the last 25", 14, first, last),
    ):
        options = ("--label", "C", "--classifiers", "1-nn", "--scaling", "none")
        classifiers = run_compare(scratch, train, test, *options)["classifiers"]
        (error,) = (row["test_error"] for row in classifiers if row["name"] == "1-nn")
        table.append([name, published_percent, f"{100 * error:g}"])
    print_table(table, "Cork stoppers: 1-NN on N and PRT/10, classes 1 and 2")


def compare_vowels(data: Path, scratch: Path) -> None:
    """Print the error of each classifier on the vowels, with folds grouped by speaker."""
    with (data / "tables/vowel.train.csv").open() as file:
        header, *rows = csv.reader(file)
    # Each of the eight speakers said the eleven vowels six times. The test has other speakers.
    rows_with_speaker = ([*row, index // 66] for index, row in enumerate(rows))
    train = write_csv(scratch / "vowels.csv", [*header, "speaker"], rows_with_speaker)
    options = ("--label", "y", "--group", "speaker", "--folds", 8)
    print_errors("Vowels", run_compare(scratch, train, data / "tables/vowel.test.csv", *options))


def compare_faces(data: Path, scratch: Path) -> None:
    """Print the errors of several classifiers on Gabor and SOM features of the faces."""
    for image in (data / "faces").glob("*/*.pgm"):
        directory = scratch / ("train" if int(image.stem) <= 5 else "test") / image.parent.name
        directory.mkdir(parents=True, exist_ok=True)
        (directory / image.name).symlink_to(image)
    names = "nearest-mean,lda,rda,kda,svm,llr,1-nn,clafic,vote"
    options = ("--features", "gabor-som", "--classifiers", names)
    comparison = run_compare(scratch, scratch / "train", scratch / "test", *options)
    print_errors("ORL faces: images 1 to 5 against 6 to 10, Gabor and SOM features", comparison)


def print_errors(title: str, comparison: dict[str, Any]) -> None:
    table = [
        [row["name"], *(f"{100 * row[key]:.1f}" for key in ("cv_error", "test_error"))]
        for row in comparison["classifiers"]
    ]
    print_table(
        [["Classifier", "CV %", "Test %"], *table], f"{title}; chosen: {comparison['chosen']}"
    )


if __name__ == "__main__":
    data_directory = create_parser(__doc__).parse_args().data
    for compare in (compare_cork_stoppers, compare_vowels, compare_faces):
        with tempfile.TemporaryDirectory() as directory:
            compare(data_directory, Path(directory))
