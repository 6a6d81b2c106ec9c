"""`gradeline template`."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gradeline_stages.core.errors import UsageError


class TextType(StrEnum):
    digits = "digits"
    capitals = "capitals"
    mixed = "mixed"
    text = "text"


def generate_template(
    pages: Annotated[
        list[Path],
        typer.Argument(
            metavar="BLANK...",
            help="The blank form as a PDF or images, or else several filled copies of it.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The template directory to write.")],
    name: Annotated[str | None, typer.Option(show_default="the directory's")] = None,
    text: Annotated[
        TextType | None,
        typer.Option(
            case_sensitive=False,
            help="What boxes, combs and lines hold.",
            show_default="inferred for each",
        ),
    ] = None,
    filled: Annotated[
        bool | None,
        typer.Option(
            "--filled/--blank",
            help="Whether the pages are written on. Unless told, pages that look alike are taken "
            "for filled copies, and the others for blank.",
        ),
    ] = None,
) -> None:
    """Find the fields on a form, name them after their captions, and write its template."""
    from gradeline.workflows.template_generation import generate_template_from_files
    from gradeline_stages.forms.generation.preview import save_with_previews
    from gradeline_stages.forms.template.template import TEMPLATE_FILE

    if (out / TEMPLATE_FILE).exists():
        raise UsageError(
            f"--out: {out} holds a template, which may be edited: choose another directory"
        )
    draft, copy_counts = generate_template_from_files(
        pages, name or out.resolve().name, text and text.value, filled
    )
    previews = save_with_previews(draft, out)
    for page_number, count in enumerate(copy_counts, 1):
        types = Counter(field.type for field in draft.get_page_fields(page_number))
        field_summary = (
            ", ".join(f"{field_count} {field_type}" for field_type, field_count in types.items())
            or "no fields found"
        )
        copies_note = f", built from {count} copies" if count > 1 else ""
        print(f"page {page_number}{copies_note}: {field_summary}; see {previews[page_number - 1]}")
    print(f"Check the preview, correct any name or type in {out / TEMPLATE_FILE}, then:")
    print(f"  gradeline read SCANS... --template {out}")
