"""Which thumbnails the age limit deletes."""

from gradeline.store.schema import open_for_writing
from gradeline.store.writer import StoreWriter
from support.store import create_verdict

NO_SIZE_LIMIT = 1e12


def create_writer(statuses):
    """Return a writer with a piece and thumbnail for each status. Piece N is graded at time N."""
    writer = StoreWriter(open_for_writing(":memory:"))
    for row_id, status in enumerate(statuses, 1):
        writer.add_verdict(
            create_verdict(row_id, status, thumbnails=[(None, b"jpeg")], graded_at=row_id)
        )
    return writer


def get_thumbnail_row_ids(writer):
    return [row_id for (row_id,) in writer.connection.execute("SELECT piece FROM thumbnails")]


def test_age_deletes_old_thumbnails_behind_any_number_that_wait_for_review():
    writer = create_writer(["review"] * 5 + ["ok", "failed", "ok"])
    for _ in range(4):
        writer.prune_thumbnails(8, NO_SIZE_LIMIT, 2)
    assert get_thumbnail_row_ids(writer) == [1, 2, 3, 4, 5, 8]


def test_age_deletes_a_thumbnail_once_its_piece_is_reviewed():
    writer = create_writer(["review", "review"])
    writer.prune_thumbnails(1e18, NO_SIZE_LIMIT, 10)
    writer.replace_verdict(1, create_verdict(1, "ok").result)
    writer.prune_thumbnails(1e18, NO_SIZE_LIMIT, 10)
    assert get_thumbnail_row_ids(writer) == [2]
