"""`gradeline classify`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli import options
from gradeline.cli.terminal import print_notice, with_progress


def classify(
    paths: Annotated[list[Path], typer.Argument(help="Images and directories of them.")],
    model: Annotated[
        Path, typer.Option(metavar="DIR", help="A model that was trained from class directories.")
    ],
    output_format: options.FormatOption = options.OutputFormat.table,
) -> None:
    """Give each whole image a class."""
    from gradeline.sources.files import find_images
    from gradeline.workflows.classification import (
        classify_images,
        create_classification_writer,
        load_whole_image_model,
    )
    from gradeline_stages.wood.model_loader import find_model_directory

    classifier = load_whole_image_model(find_model_directory(model))
    files = find_images(paths)
    statuses = Counter[str]()
    write = create_classification_writer(
        output_format, sys.stdout, files, classifier.manifest.classes
    )
    for row in with_progress(classify_images(classifier, files), len(files)):
        statuses[row.status] += 1
        write(row)
    sys.stdout.flush()
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    print_notice(f"{len(files)} images: {counts}")
    if statuses["failed"]:
        raise typer.Exit(1)
