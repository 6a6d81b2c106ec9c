"""`gradeline regrade`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli import options
from gradeline.cli.terminal import format_count_rows, print_table


def regrade(
    results: Annotated[Path, typer.Argument(help="A results.jsonl, its directory, or a store.")],
    rules: Annotated[str, typer.Option(metavar="NAME|FILE", help="The rules to apply.")],
    output_format: options.FormatOption = options.OutputFormat.table,
) -> None:
    """Apply other rules to stored results, and show what changes. Nothing is overwritten."""
    from gradeline.outputs.formats.writers import create_stream_writer
    from gradeline.settings.presets import find_toml
    from gradeline.workflows.regrading import regrade_stored_results
    from gradeline_stages.evaluation.metrics import to_nested_counts
    from gradeline_stages.grading.rules.rule_set import Rules

    new_rules = Rules.load(find_toml(rules, "rules"))
    is_table = output_format == options.OutputFormat.table
    write = None if is_table else create_stream_writer(output_format, sys.stdout)
    totals = regrade_stored_results(results, new_rules, write)
    changes = totals.changes
    summary = totals.summary
    sys.stdout.flush()

    file = sys.stdout if is_table else sys.stderr
    rows = format_count_rows("was \\ now", to_nested_counts(changes.transitions), new_rules.grades)
    print_table(rows, f"{summary.pieces} pieces under {new_rules.version}", file)
    lines = [
        f"changed grade: {totals.changed_count}",
        f"in review: {changes.previous_review_count} -> {summary.statuses['review']}",
    ]
    if summary.value is None:
        lines.append("value: these rules have no prices")
    elif changes.unpriced_count:
        lines.append(
            f"value: {summary.value:,.2f} ({changes.unpriced_count} earlier grades had no price)"
        )
    else:
        before = changes.previous_value
        lines.append(
            f"value: {before:,.2f} -> {summary.value:,.2f} ({summary.value - before:+,.2f})"
        )
    if totals.trimmed_value:
        lines.append(f"value of the best sections after trimming: {totals.trimmed_value:,.2f}")
    if summary.not_assessed:
        lines.append(f"not assessed: {', '.join(summary.not_assessed)}")
    print(*lines, sep="\n", file=file)
