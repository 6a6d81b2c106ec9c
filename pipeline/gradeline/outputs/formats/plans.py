"""Cutting plans as rows, and their totals."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, TextIO

from gradeline.outputs.formats.writers import (
    LOT_COLUMNS,
    STORED_ID_WIDTH,
    RowWriter,
    create_csv_writer,
    create_stream_writer,
    escape_control_characters,
    get_lot_cells,
)
from gradeline_stages.core.plan import Section
from gradeline_stages.core.result import Result

PLAN_COLUMNS = (
    *("source", "piece_id", "type", "from_mm", "to_mm", "left_mm", "right_mm", "product"),
    *("value", "probability", "grade", "status", "reasons", "x_mm", "y_mm", "die"),
)


class PlanSummary:
    """Running totals of the plans of results. The counters are by product."""

    def __init__(self) -> None:
        self.piece_count = self.unplanned_count = self.patch_count = self.truncated_count = 0
        self.value = self.uncut_value = self.patch_cost = self.review_value = 0.0
        self.area_m2 = self.used_area_m2 = 0.0
        self.section_counts: Counter[str] = Counter()
        self.review_counts: Counter[str] = Counter()
        self.values: defaultdict[str, float] = defaultdict(float)
        self.not_assessed: dict[str, None] = {}  # an ordered set

    def add(self, result: Result) -> None:
        if not (plan := result.plan):
            self.unplanned_count += 1
            return
        area_m2 = (result.width_mm or 0) * (result.length_mm or 0) / 1e6
        self.piece_count += 1
        self.not_assessed |= dict.fromkeys(result.not_assessed)
        self.area_m2 += area_m2
        self.used_area_m2 += area_m2 * plan.yield_fraction
        self.value += plan.value
        self.uncut_value += plan.uncut_value
        self.patch_count += len(plan.patches)
        self.patch_cost += sum(patch.cost for patch in plan.patches)
        self.truncated_count += not plan.is_optimal
        for section in plan.sections:
            self.section_counts[section.product] += 1
            self.values[section.product] += section.value
            if section.status == "review":
                self.review_counts[section.product] += 1
                self.review_value += section.value

    def format_totals(self) -> list[str]:
        """Return the lines that follow the table of products."""
        gain = self.value - self.uncut_value
        lines = [
            f"yield: {self.used_area_m2 / (self.area_m2 or 1):.1%} of {self.area_m2:,.2f} m²",
            f"value: {self.uncut_value:,.2f} as they are -> {self.value:,.2f} ({gain:+,.2f})",
            f"value in review: {self.review_value:,.2f}",
        ]
        if self.patch_count:
            lines.append(f"patches: {self.patch_count}, at a cost of {self.patch_cost:,.2f}")
        if self.truncated_count:
            lines.append(f"plans that may not be optimal: {self.truncated_count}")
        if self.unplanned_count:
            lines.append(f"failed or empty, without a plan: {self.unplanned_count}")
        if self.not_assessed:
            lines.append(f"not assessed: {', '.join(self.not_assessed)}")
        return lines


def create_plan_writer(output_format: str, file: TextIO) -> RowWriter:
    """Return a writer of results' plans to `file` in `output_format`: "jsonl", "table" or "csv"."""
    if output_format == "jsonl":
        return create_stream_writer(output_format, file)
    if output_format == "csv":
        return create_csv_writer(file, PLAN_COLUMNS + LOT_COLUMNS, _iter_csv_rows)
    row = f"{{:<{STORED_ID_WIDTH}}}  {{:<32}}  {{:<20}}  {{:<6}}  {{:<6}}  {{:>8}}"
    print(row.format("piece", "position, mm", "product", "grade", "status", "value"), file=file)

    def write(result: Result) -> None:
        for cells in _iter_table_rows(result):
            print(
                escape_control_characters(row.format(result.piece_id, *cells).rstrip()), file=file
            )

    return write


def _iter_csv_rows(result: Result) -> Iterator[tuple[Any, ...]]:
    """Yield a row for each patch and section of `result`, or one row if it has no section."""
    plan = result.plan
    records: list[dict[str, Any]] = [
        {"type": "patch", "value": -p.cost, "x_mm": p.x_mm, "y_mm": p.y_mm, "die": p.die}
        for p in (plan.patches if plan else ())
    ]
    for section in plan.sections if plan else ():
        fields = {name: getattr(section, name) for name in section.__struct_fields__}
        records.append(fields | {"type": "section", "reasons": "; ".join(section.reasons)})
    empty_record = {"type": "waste" if plan else "no plan", "status": result.status}
    for record in records or [empty_record]:
        cells = map(record.get, PLAN_COLUMNS[2:])
        yield (result.source, result.piece_id, *cells, *get_lot_cells(result))


def _iter_table_rows(result: Result) -> Iterator[tuple[str, ...]]:
    if not (result.plan and result.plan.sections):
        yield "-", "(waste)" if result.plan else "(no plan)", result.grade or "-", result.status, ""
        return
    for patch in result.plan.patches:
        position = f"x {patch.x_mm:.0f}, y {patch.y_mm:.0f}"
        yield position, f"(patch {patch.die})", "", "", f"{-patch.cost:.2f}"
    for section in result.plan.sections:
        verdict = (section.grade, section.status)
        yield _format_position(section), section.product, *verdict, f"{section.value:.2f}"


def _format_position(section: Section) -> str:
    strip = (
        "" if section.left_mm is None else f"strip {section.left_mm:g} to {section.right_mm:g}: "
    )
    return f"{strip}{section.from_mm:g} to {section.to_mm:g}"
