"""Regrade stored results under other rules, and total the differences."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from gradeline.outputs.directory.reader import read_stored_results
from gradeline.outputs.formats.summary import ResultSummary
from gradeline.review.regrading import RegradeSummary, regrade_results
from gradeline_stages.core.result import Result
from gradeline_stages.grading.rules.rule_set import Rules


@dataclass
class RegradeTotals:
    """The differences from the stored results, and the totals of the new ones."""

    changes: RegradeSummary = field(default_factory=RegradeSummary)
    summary: ResultSummary = field(default_factory=ResultSummary)
    trimmed_value: float = 0.0  # of the best section of each board

    @property
    def changed_count(self) -> int:
        """The number of pieces whose grade changed."""
        return sum(count for (old, new), count in self.changes.transitions.items() if old != new)


def regrade_stored_results(
    path: Path, rules: Rules, write: Callable[[Result], object] | None
) -> RegradeTotals:
    """Apply `rules` to the results file, directory or store at `path`, which is not modified.

    `write`, if given, receives each new result.
    """
    totals = RegradeTotals()
    for result in regrade_results(read_stored_results(path), rules, totals.changes):
        totals.summary.add(result)
        totals.trimmed_value += result.trim.value if result.trim else 0
        if write:
            write(result)
    return totals
