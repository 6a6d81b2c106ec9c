"""The HTML report of an `--out` directory, which links to the images in that directory."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradeline.filenames import OVERLAYS_DIRECTORY
from gradeline.outputs.formats.documents import QuestionReport
from gradeline.outputs.formats.summary import STATUSES, ResultSummary
from gradeline_stages.core.result import Result
from gradeline_stages.reporting.html import write_html_report

if TYPE_CHECKING:
    from gradeline_stages.grading.rules.rule_set import Rules

MAX_CARDS_PER_STATUS = 1000  # a browser slows beyond a few thousand
MAX_DEFECT_ROWS_PER_CARD = 50


def write_wood_report(path: Path, results: Iterable[Result], rules: Rules) -> None:
    """Write the report on wood `results`, graded by `rules`, to `path`."""
    from gradeline_stages.grading.rules.formatting import format_rules_notes, format_rules_table
    from gradeline_stages.wood.rendering.overlay import get_overlay_name

    write_html_report(
        path,
        "wood.html",
        **_summarize_results(results),
        rules=rules,
        rules_table=format_rules_table(rules),
        rules_notes=format_rules_notes(rules),
        get_overlay_url=lambda face: f"{OVERLAYS_DIRECTORY}/{get_overlay_name(face)}",
        max_defect_rows=MAX_DEFECT_ROWS_PER_CARD,
    )


def write_forms_report(
    path: Path, results: Iterable[Result], field_names: list[str], questions: QuestionReport
) -> None:
    """Write the report on the documents `results` to `path`, with `field_names` as columns.

    `questions` must be complete once `results` is exhausted.
    """
    write_html_report(
        path,
        "forms.html",
        **_summarize_results(results),
        field_names=field_names,
        question_rows=questions.list_rows(),
    )


def _summarize_results(results: Iterable[Result]) -> dict[str, Any]:
    """Return the template variables: counts of all `results`, and those that get a card."""
    summary = ResultSummary()
    listed_results = []
    for result in results:
        summary.add(result)
        if summary.statuses[result.status] <= MAX_CARDS_PER_STATUS:
            listed_results.append(result)
    return {"summary": summary, "statuses": STATUSES, "results": listed_results}
