"""`gradeline check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gradeline.cli import options
from gradeline.cli.terminal import print_table

if TYPE_CHECKING:
    from gradeline.jobs.job import Job


def check(
    file: Annotated[
        str, typer.Argument(metavar="NAME|FILE", help="A config, rules, cutting list or template.")
    ],
    model: options.ModelOption = None,
) -> None:
    """Validate a config, a rule file, a cutting list or a template, and print it as a table."""
    from gradeline.jobs.loader import load_job
    from gradeline.settings.presets import find_toml, is_rule_file
    from gradeline_stages.core.errors import UsageError
    from gradeline_stages.core.schema import read_toml

    template_file = Path(file, "template.toml")
    path = template_file if template_file.is_file() else find_toml(file, "file")
    table = read_toml(path)
    if not table:
        raise UsageError(f"{path}: the file is empty, or holds only comments")
    if "product" in map(str.lower, table):
        _check_cutting_list(path)
        return
    if is_rule_file(table):
        job = load_job(rules=path, model=model)
    elif "pages" in table:
        job = load_job("forms", templates=[str(path)], model=model)
    else:
        job = load_job(path, model=model)
        _check_graph(job)
    if job.rules:
        _print_rules(job)
    else:
        _print_templates(job)
    print(f"\n{file} is valid with the model {job.model_version}.")


def _check_cutting_list(path: Path) -> None:
    from gradeline.jobs.cutting_lists import load_cutting_list

    cutting_list = load_cutting_list(path)
    rows = [
        [p.name, cutting_list.rules.grades[p.grade], *p.sizes, f"{p.price:g}", p.per, p.quantity]
        for p in cutting_list.products
    ]
    header = ["Product", "Grade", "Width, mm", "Length, mm", "Price", "Per", "Quantity"]
    print_table([header, *rows], f"{cutting_list.version}  {cutting_list.file.title}")
    print(f"{path} is valid with the rules {cutting_list.rules.version}.")


def _check_graph(job: Job) -> None:
    if job.config.camera:
        from gradeline.sources.factory import create_live_source

        create_live_source(job)
    rows = [
        [", ".join(spec.name for spec in chain.stages), replicas]
        for chain, replicas in zip(job.get_chain_specs(), job.replicas, strict=True)
    ]
    scale = job.config.mm_per_px
    title = f"{scale[0]:g} x {scale[1]:g} mm/px" if scale else "No scale: give --mm-per-px"
    print_table([["Stages in a process", "Replicas"], *rows], title if job.rules else "")


def _print_rules(job: Job) -> None:
    from gradeline.outputs.formats.writers import escape_control_characters
    from gradeline_stages.grading.rules.formatting import format_rules_notes, format_rules_table

    rules = job.resources.rules
    not_assessed = job.not_assessed
    print_table(format_rules_table(rules), f"{rules.version}  {rules.file.title}")
    for line in [f"Not assessed: {', '.join(not_assessed)}."] * bool(
        not_assessed
    ) + format_rules_notes(rules):
        print(escape_control_characters(line))


def _print_templates(job: Job) -> None:
    from gradeline.outputs.formats.writers import escape_control_characters

    for template in job.resources.templates.values():
        rows = [
            [field.name, field.type, field.page, len(field.cells), field.rules_summary]
            for field in template.fields
        ]
        print_table([["Field", "Type", "Page", "Cells", "Rules"], *rows], template.version)
        for text in template.sums:
            print(escape_control_characters(f"Sum: {text}"))
