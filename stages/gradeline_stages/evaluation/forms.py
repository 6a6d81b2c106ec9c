"""Metrics of form reading: acceptance, errors among accepted fields, the error-reject curve."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from gradeline_stages.characters.hypotheses import UNKNOWN
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.result import Result
from gradeline_stages.evaluation.ground_truth import GroundTruthDocument, normalize_for_comparison
from gradeline_stages.forms.template.fields import TEXT_TYPES, FormField
from gradeline_stages.forms.template.template import Template

if TYPE_CHECKING:
    from matplotlib.axes import Axes
CURVE_POINT_COUNT = 100


class _Outcome(NamedTuple):
    document: int
    file: str
    field: FormField
    true: str
    reading: FieldReading

    @property
    def is_legible(self) -> bool:
        """Whether the ground truth is legible. If not, every prediction counts as wrong."""
        if self.field.type == "text":  # it may contain a question mark
            return self.true != UNKNOWN
        return UNKNOWN not in self.true or self.field.type == "barcode"

    @property
    def is_correct(self) -> bool:
        return (
            self.is_legible
            and normalize_for_comparison(self.reading.value, self.field) == self.true
        )

    @property
    def is_accepted(self) -> bool:
        return self.reading.status == "ok"


def compute_form_metrics(
    pairs: list[tuple[GroundTruthDocument, Result]], templates: dict[str, Template]
) -> dict[str, Any]:
    """Compute the metrics of `pairs`, each a document's ground truth and its result.

    `templates` maps template names to templates. The metrics are given overall, by field type
    and by field, with a list of the accepted fields that are wrong.
    """
    outcomes = _collect_outcomes(pairs, templates)
    by_field = defaultdict(list)
    by_type = defaultdict(list)
    for outcome in outcomes:
        by_field[outcome.field.name].append(outcome)
        by_type[outcome.field.type].append(outcome)
    wrong = [outcome for outcome in outcomes if outcome.is_accepted and not outcome.is_correct]
    return {
        "documents": len(pairs),
        "documents_ok": sum(result.status == "ok" for _, result in pairs),
        "documents_with_wrong_ok": len({outcome.document for outcome in wrong}),
        **_compute_field_metrics(outcomes),
        "by_type": {name: _compute_field_metrics(subset) for name, subset in by_type.items()},
        "by_field": {name: _compute_field_metrics(subset) for name, subset in by_field.items()},
        "wrong": [
            {
                "file": outcome.file,
                "field": outcome.field.name,
                "true": outcome.true,
                "read": outcome.reading.value,
            }
            for outcome in wrong
        ],
        "error_reject": _compute_error_reject_curve(outcomes),
    }


def draw_error_reject(metrics: dict[str, Any], path: Path) -> None:
    """Plot the error-reject curve in `metrics`, from `compute_form_metrics`, to the PNG `path`."""
    from gradeline_stages.reporting.charts import render_chart

    path.write_bytes(render_chart(lambda axes: _plot_error_reject(axes, metrics), (7, 4.5), "png"))


def _plot_error_reject(axes: Axes, metrics: dict[str, Any]) -> None:
    from matplotlib.ticker import PercentFormatter

    curve = [(point["rejected"], point["error"]) for point in metrics["error_reject"]]
    axes.plot(*zip(*curve, strict=True), label="lowest confidence rejected first", clip_on=False)
    operating_point = (
        1 - metrics["ok"] / metrics["fields"],
        metrics["wrong_ok"] / max(metrics["ok"], 1),
    )
    axes.plot(*operating_point, "o", label="current threshold", clip_on=False)
    axes.set(xlabel="fields sent to review", ylabel="wrong, of the fields accepted", xlim=(0, 1))
    axes.set_title(f"{metrics['fields']} fields of {metrics['documents']} documents")
    axes.set_ylim(0, max(0.01, axes.get_ylim()[1]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid()
    axes.legend()


def _collect_outcomes(
    pairs: list[tuple[GroundTruthDocument, Result]], templates: dict[str, Template]
) -> list[_Outcome]:
    """Every field of a document that could not be read counts as in review."""
    all_fields = {
        field.name: field for template in templates.values() for field in template.fields
    }.values()
    return [
        _Outcome(
            document_index,
            truth.file,
            field,
            normalize_for_comparison(truth.values[field.name], field),
            (result.fields or {}).get(field.name, FieldReading(UNKNOWN, 0, "review")),
        )
        for document_index, (truth, result) in enumerate(pairs)
        for field in (templates[result.template].fields if result.template else all_fields)
        if field.name in truth.values
    ]


def _compute_field_metrics(outcomes: list[_Outcome]) -> dict[str, Any]:
    legible = [outcome for outcome in outcomes if outcome.is_legible]
    texts = [outcome for outcome in legible if outcome.field.type in TEXT_TYPES]
    predictions = [
        normalize_for_comparison(outcome.reading.value, outcome.field) for outcome in texts
    ]
    edit_count = sum(
        map(Levenshtein.distance, predictions, (outcome.true for outcome in texts), strict=True)
    )
    character_count = sum(len(outcome.true) for outcome in texts)
    return {
        "fields": len(outcomes),
        "ok": sum(outcome.is_accepted for outcome in outcomes),
        "wrong_ok": sum(outcome.is_accepted and not outcome.is_correct for outcome in outcomes),
        "legible_ok_share": _compute_fraction(
            sum(outcome.is_accepted for outcome in legible), len(legible)
        ),
        "legible_right_share": _compute_fraction(
            sum(outcome.is_correct for outcome in legible), len(legible)
        ),
        "character_accuracy": _compute_fraction(
            max(character_count - edit_count, 0), character_count
        ),
    }


def _compute_fraction(numerator: int, denominator: int) -> float | None:
    return round(numerator / denominator, 4) if denominator else None


def _compute_error_reject_curve(outcomes: list[_Outcome]) -> list[dict[str, float]]:
    """Compute the error rate of the accepted fields, rejecting the lowest confidence first."""
    ranked = sorted(
        outcomes, key=lambda outcome: (bool(outcome.reading.reasons), -outcome.reading.confidence)
    )
    errors = np.cumsum([not outcome.is_correct for outcome in ranked])
    accepted_counts = {
        round(len(ranked) * step / CURVE_POINT_COUNT) for step in range(1, CURVE_POINT_COUNT + 1)
    } - {0}
    return [
        {
            "rejected": round(1 - count / len(ranked), 4),
            "error": round(float(errors[count - 1]) / count, 5),
        }
        for count in sorted(accepted_counts, reverse=True)
    ]
