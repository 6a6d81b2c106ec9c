"""Lots in the store, and their reports."""

import random
from contextlib import closing
from datetime import datetime

import pytest

from gradeline.outputs.formats.lot_report import create_lot_table
from gradeline.store.lots import iter_lot_totals
from gradeline.store.queries import QueryFilter, iter_result_lines
from gradeline.store.schema import open_for_editing, open_for_reading
from gradeline.store.writer import StoreWriter
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.lot import Lot, create_lot
from support.lots import FORMULA, NORTH, START, create_piece, write_store


def read_report(store, grouping="lot", query_filter=None):
    with closing(open_for_reading(store)) as connection:
        totals = list(iter_lot_totals(connection, query_filter or QueryFilter()))
    header, *rows = create_lot_table(totals, grouping)
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_a_lot_has_its_count_mix_volume_yield_and_value(tmp_path):
    pieces = [create_piece(index) for index in range(6)] + [create_piece(6, None)]
    pieces[5].fail("late")
    assert read_report(write_store(tmp_path / "s.db", pieces)) == [
        {"lot": "N-1", "order": "PO 7", "supplier": "Müller", "thickness_mm": 20}
        | {"pieces": 6, "ok": 5, "review": 0, "empty": 0, "failed": 1, "ok A": 3, "ok B": 2}
        | {"area_m2": 1.0, "volume_m3": 0.02, "value": 50}
        | {"planned": 5, "yield": 0.75, "planned_value": 60}
    ]


def test_a_supplier_in_two_spellings_has_one_row_and_no_partial_volume(tmp_path):
    store = write_store(tmp_path / "s.db", [create_piece(0), create_piece(1, FORMULA)])
    (row,) = read_report(store, "supplier")
    assert (row["supplier"], row["lots"], row["pieces"], row["volume_m3"]) == ("Müller", 2, 2, None)


def test_any_time_span_counts_exactly_its_pieces(tmp_path):
    interval_s = 7777.0
    store = write_store(tmp_path / "s.db", map(create_piece, range(60)), interval_s)
    generator = random.Random(0)
    for _ in range(40):
        since, until = sorted(START + generator.randrange(-2, 130) * interval_s / 2 for _ in "ab")
        span = QueryFilter(datetime.fromtimestamp(since), datetime.fromtimestamp(until))
        expected = sum(since <= START + index * interval_s < until for index in range(60))
        assert sum(row["pieces"] for row in read_report(store, "lot", span)) == expected


def test_a_replaced_verdict_moves_within_its_lot(tmp_path):
    store = write_store(tmp_path / "s.db", [create_piece(0)])
    with closing(open_for_editing(store)) as connection, connection:
        StoreWriter(connection).replace_verdict(1, create_piece(1))
    (row,) = read_report(store)
    assert (row["pieces"], row["ok B"], "ok A" in row) == (1, 1, False)


def test_the_lot_filter_finds_a_lot_that_was_resumed(tmp_path):
    lots = [NORTH, FORMULA, None, Lot("n-1")]
    store = write_store(tmp_path / "s.db", map(create_piece, range(4), lots, strict=True))
    with closing(open_for_reading(store)) as connection:
        counts = [len([*iter_result_lines(connection, QueryFilter(lot=n))]) for n in ("N-1", "x")]
    assert counts == [2, 0]


def test_typed_variants_are_one_lot():
    assert create_lot(" N-1\n", "PO\u00a0 7", "Mu\u0308ller", 20) == NORTH
    assert create_lot(" ", None, "", None) is None


@pytest.mark.parametrize(
    ("values", "key"),
    [
        (("x" * 101, "", "", None), "lot"),
        (("", "\x1b[2J", "", None), "order"),
        (("", "", "\udcff", None), "supplier"),
        (("", "", "", float("nan")), "thickness_mm"),
        (("", "", "", 0), "thickness_mm"),
    ],
)
def test_an_invalid_value_is_rejected_with_its_key(values, key):
    with pytest.raises(UsageError, match=f"^{key}: "):
        create_lot(*values)
