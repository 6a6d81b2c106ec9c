"""Build the template of the election tally form from filled pages, since no blank is available."""

import argparse
from dataclasses import replace
from pathlib import Path

from gradeline_stages.forms.generation.draft import draft_template
from gradeline_stages.forms.generation.preview import save_with_previews
from gradeline_stages.forms.generation.reference_page import group_scans_by_page
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.imaging.io.decode import SUFFIXES
from gradeline_stages.imaging.io.scans import read_pages

FIELD_NAMES = ("cand01", "cand02", "valid", "invalid", "total")  # from the top down
SUMS = ["cand01 + cand02 = valid", "valid + invalid = total"]


def build_tally_template(directory: Path) -> Template:
    """Return the template, drafted from the filled pages in `directory`."""
    paths = sorted(path for path in directory.iterdir() if path.suffix.lower() in SUFFIXES)
    pages = group_scans_by_page(
        (page for path in paths for page in read_pages(path)), are_copies=True
    )
    if not pages:
        raise SystemExit(f"{directory} holds no scans")
    draft = draft_template("tally", [max(pages, key=len).build_reference_image()], "digits")
    combs = [field for field in draft.fields if field.type == "digits" and len(field.cells) == 3]
    if len(combs) < len(FIELD_NAMES):
        raise SystemExit(f"found {len(combs)} rows of three boxes, not {len(FIELD_NAMES)}")
    fields = [
        FormField.model_validate(
            comb.model_dump(exclude_defaults=True) | {"name": name, "marks": ""}
        )
        for name, comb in zip(FIELD_NAMES, combs, strict=False)
    ]
    return replace(draft, fields=fields, sums=SUMS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", metavar="PAGES_DIR", type=Path)
    parser.add_argument("output_directory", metavar="OUT_DIR", type=Path)
    options = parser.parse_args()
    save_with_previews(build_tally_template(options.pages), options.output_directory)
