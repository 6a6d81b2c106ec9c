"""`gradeline optimize`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli import options
from gradeline.cli.terminal import print_table


def optimize(
    results: Annotated[Path, typer.Argument(help="A results.jsonl, its directory, or a store.")],
    cutting_list: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="boards, veneer, veneer-patching, or a file.")
    ],
    rules: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="The rules to apply.", show_default="the list's"),
    ] = None,
    output_format: options.FormatOption = options.OutputFormat.table,
) -> None:
    """Plan the most valuable cuts or patches for stored results. Nothing is overwritten."""
    from gradeline.jobs.cutting_lists import load_cutting_list
    from gradeline.outputs.directory.reader import read_stored_results
    from gradeline.outputs.formats.plans import PlanSummary, create_plan_writer
    from gradeline.review.regrading import RegradeSummary, regrade_results
    from gradeline.settings.presets import find_toml
    from gradeline_stages.grading.rules.rule_set import Rules
    from gradeline_stages.optimization.planner import Planner

    loaded_list = load_cutting_list(
        cutting_list, Rules.load(find_toml(rules, "rules")) if rules else None
    )
    planner, summary = Planner(loaded_list), PlanSummary()
    write = create_plan_writer(output_format, sys.stdout)
    for result in regrade_results(
        read_stored_results(results), loaded_list.rules, RegradeSummary()
    ):
        planner.set_plan(result)
        summary.add(result)
        write(result)
    sys.stdout.flush()

    file = sys.stdout if output_format == options.OutputFormat.table else sys.stderr
    rows = [
        [
            *(product.name, summary.section_counts[product.name]),
            *(summary.review_counts[product.name], product.quantity),
            f"{summary.values[product.name]:,.2f}",
        ]
        for product in loaded_list.products
    ]
    title = f"{summary.piece_count} pieces under {loaded_list.version}, {loaded_list.rules.version}"
    print(file=file)
    print_table([["product", "sections", "in review", "ordered", "value"], *rows], title, file)
    print(*summary.format_totals(), sep="\n", file=file)
