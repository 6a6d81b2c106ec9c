"""Total the lots of a store or of a batch."""

import contextlib
import operator
from pathlib import Path

from gradeline.outputs.directory.reader import read_results
from gradeline.store.lots import LotTotal, Measures, iter_lot_totals, measure_piece
from gradeline.store.queries import QueryFilter
from gradeline.store.schema import is_store, open_for_reading
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.lot import Lot


def read_lot_totals(path: Path, span: QueryFilter) -> list[LotTotal]:
    """Return the totals of the store, results file or directory `path`, with its corrections.

    Only a store takes a time `span`. Raises UsageError.
    """
    if is_store(path):
        with contextlib.closing(open_for_reading(path)) as connection:
            return list(iter_lot_totals(connection, span))
    if span.since or span.until:
        raise UsageError(f"--since and --until are for a store, and {path} is not one")
    sums: dict[tuple[Lot, str, str], Measures] = {}
    for result in read_results(path):
        if result.lot:
            key = (result.lot, result.status, result.grade or "")
            measures = measure_piece(result)
            if key in sums:
                measures = Measures(*map(operator.add, sums[key], measures, strict=True))
            sums[key] = measures
    return [LotTotal(*key, measures) for key, measures in sums.items()]
