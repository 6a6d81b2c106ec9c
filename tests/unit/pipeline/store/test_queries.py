"""The indexed queries and summary tables, against a linear search."""

from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradeline.store import queries, schema
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord
from support.console import SIMPLE
from support.grading import grade_defects, make_defect

pytestmark = pytest.mark.slow
LABELS = ("crack", "resin", "dead_knot")
START = 1_800_000_000


@pytest.fixture(scope="module")
def random_store():
    """Pieces under a clock that jumps back, some of whose verdicts were replaced."""
    rng, writer, pieces = np.random.default_rng(0), StoreWriter(schema.open_for_writing("")), {}

    def create_random_result():
        defects = [
            make_defect(
                str(label), float(rng.uniform(3, 30)), confidence=float(rng.uniform(0.3, 1))
            )
            for label in rng.choice(LABELS, rng.integers(4))
        ]
        result = grade_defects(SIMPLE, *defects)
        if rng.random() < 0.1:
            result.fail("late")
        return result

    for row_id in range(1, 121):
        timestamp, result = START + 60 * (row_id % 70), create_random_result()
        writer.add_verdict(
            VerdictRecord(PieceEntry(str(row_id), "", None, timestamp), result, timestamp, {}, [])
        )
        if row_id % 3 == 0:
            writer.replace_verdict(row_id, result := create_random_result())
        pieces[row_id] = (timestamp, result)
    return writer.connection, pieces


TIMESTAMPS = st.none() | st.integers(-2, 72).map(
    lambda n: datetime.fromtimestamp(START + 60 * n, UTC)
)


@given(
    st.builds(
        queries.QueryFilter,
        since=TIMESTAMPS,
        until=TIMESTAMPS,
        status=st.sampled_from([None, "ok", "review", "failed"]),
        grade=st.sampled_from([None, "A", "B", "C"]),
        defect_class=st.sampled_from([None, *LABELS]),
        last=st.none() | st.integers(1, 30),
    )
)
def test_any_filter_finds_what_a_plain_search_does(random_store, query_filter):
    connection, pieces = random_store
    expected = [
        row_id
        for row_id, (timestamp, result) in pieces.items()
        if query_filter.span[0] <= timestamp < query_filter.span[1]
        and query_filter.status in (None, result.status)
        and query_filter.grade in (None, result.grade)
        and query_filter.defect_class
        in (None, *(d.label for d in result.regions if d.confidence >= 0.5))
    ]
    row_ids = [row_id for row_id, _ in queries.iter_numbered_lines(connection, query_filter)]
    assert row_ids == expected[-(query_filter.last or 999) :]


def test_totals_follow_replaced_verdicts(random_store):
    connection, _ = random_store
    totals = "SELECT status, grade, sum(pieces) FROM quarter_hours GROUP BY 1, 2"
    counted = "SELECT status, coalesce(grade, ''), count(*) FROM verdicts GROUP BY 1, 2"
    assert connection.execute(totals).fetchall() == connection.execute(counted).fetchall()
    query = "SELECT (SELECT sum(defects) FROM quarter_hours) = (SELECT count(*) FROM defects)"
    assert connection.execute(query).fetchone() == (1,)
