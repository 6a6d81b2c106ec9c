"""Totals by lot and by supplier, as tables."""

import csv
import itertools
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, BinaryIO, Literal, TextIO, get_args

from gradeline.outputs.formats.writers import LOT_COLUMNS
from gradeline.store.lots import LotTotal, Measures
from gradeline_stages.core.escaping import escape_csv_formula
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.result import Status

Grouping = Literal["lot", "supplier"]
type Table = list[list[Any]]  # a header row, then the rows

_STATUSES: tuple[str, ...] = get_args(Status)


def create_lot_table(totals: list[LotTotal], grouping: Grouping) -> Table:
    """Return a row for each lot or supplier of `totals`, in order of appearance.

    Names that differ only in case are one group, under the first spelling.
    """
    groups = defaultdict[Hashable, list[LotTotal]](list)
    get_key = _get_supplier_key if grouping == "supplier" else _get_lot_key
    for lot, lot_totals in itertools.groupby(totals, operator.attrgetter("lot")):
        groups[get_key(lot)] += lot_totals
    grades = sorted({total.grade for total in totals if total.status == "ok"} - {""})
    header = [
        *(("supplier", "lots") if grouping == "supplier" else LOT_COLUMNS),
        *("pieces", *_STATUSES, *(f"ok {grade}" for grade in grades)),
        *("area_m2", "volume_m3", "value", "planned", "yield", "planned_value"),
    ]
    rows = [
        [*_get_group_cells(group, grouping), *_compute_total_cells(group, grades)]
        for group in groups.values()
    ]
    return [header, *rows]


def write_csv_table(table: Table, file: TextIO) -> None:
    """Write `table` to `file`, with text that a spreadsheet would evaluate escaped."""
    csv.writer(file).writerows(map(escape_csv_formula, row) for row in table)


def write_lot_workbook(totals: list[LotTotal], destination: Path | BinaryIO) -> None:
    """Write an xlsx workbook of `totals` to `destination`, with a sheet for each grouping."""
    from gradeline.outputs.formats.xlsx import XlsxWorkbook

    with XlsxWorkbook(destination) as workbook:
        for grouping in get_args(Grouping):
            header, *rows = create_lot_table(totals, grouping)
            append_row = workbook.add_sheet(f"by {grouping}", header)
            for row in rows:
                append_row(row)


def _get_supplier_key(lot: Lot) -> Hashable:
    return lot.supplier.casefold()


def _get_lot_key(lot: Lot) -> Hashable:
    return lot.name.casefold(), lot.order.casefold(), lot.supplier.casefold(), lot.thickness_mm


def _get_group_cells(group: list[LotTotal], grouping: Grouping) -> tuple[Any, ...]:
    lot = group[0].lot
    if grouping == "supplier":
        return lot.supplier, len({total.lot.name.casefold() for total in group})
    return lot.name, lot.order, lot.supplier, lot.thickness_mm


def _compute_total_cells(group: list[LotTotal], grades: list[str]) -> Iterable[Any]:
    """Return the cells from `pieces` on. The volume is None unless every lot has a thickness."""
    sums = Measures(*map(sum, zip(*(total.measures for total in group), strict=True)))
    status_counts, ok_counts = dict.fromkeys(_STATUSES, 0), dict.fromkeys(grades, 0)
    volume_m3: float | None = 0.0
    for lot, status, grade, measures in group:
        status_counts[status] += measures.pieces
        if status == "ok" and grade:
            ok_counts[grade] += measures.pieces
        if volume_m3 is not None and grade:
            thickness_mm = lot.thickness_mm
            volume_m3 = thickness_mm and volume_m3 + measures.area_m2 * thickness_mm / 1000
    is_planned = sums.planned_pieces > 0 and sums.planned_area_m2 > 0
    return (
        *(sums.pieces, *status_counts.values(), *ok_counts.values()),
        *(round(sums.area_m2, 2), volume_m3 and round(volume_m3, 4)),
        round(sums.value, 2) if sums.priced_pieces else None,
        sums.planned_pieces,
        round(sums.used_area_m2 / sums.planned_area_m2, 4) if is_planned else None,
        round(sums.planned_value, 2) if is_planned else None,
    )
