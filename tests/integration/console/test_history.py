import contextlib
import sqlite3

import cv2
import numpy as np
import pytest

from gradeline.outputs.formats.parser import parse_result
from gradeline.store import queries, schema
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord
from gradeline_stages.core.image_metadata import ImageMetadata, read_metadata
from gradeline_stages.core.piece import Piece
from gradeline_stages.wood.rendering import thumbnail
from support.console import SIMPLE, create_store, find_piece_ids, parse_response
from support.grading import grade_defects

FIRST_TABLES = ("versions", "pieces", "verdicts", "defects", "quarter_hours")
START = 1_800_000_000


@pytest.fixture
def first_version(wood_store, tmp_path):
    with contextlib.closing(
        schema.open_for_writing(tmp_path / "1.db", schema.MIGRATIONS[:1])
    ) as old:
        old.execute("ATTACH ? AS new", (str(wood_store),))
        for table in FIRST_TABLES:
            old.execute(f"INSERT INTO main.{table} SELECT * FROM new.{table}")
        old.execute("INSERT INTO main.thumbnails VALUES (1, 2, NULL, 0, 4, x'ffd8ffe0')")
        old.commit()
    return tmp_path / "1.db"


def test_a_store_of_the_first_version_opens_whole(serve, first_version, wood_store):
    client = serve(first_version)
    assert client.get("api/export?format=jsonl").text == "".join(
        f"{line}\n"
        for line in queries.iter_result_lines(sqlite3.connect(wood_store), queries.QueryFilter())
    )
    assert find_piece_ids(client, status="review", **{"class": "dead_knot"}) == [2]
    (face,) = parse_response(client.get("api/pieces/2"))["faces"]
    assert face["picture"] and not face["is_marked"] and face["extent_mm"] == [140, 300]


def test_a_read_only_store_is_read_from_a_copy(first_version, monkeypatch):
    open_existing = (
        schema._open_existing
    )  # root may write to any file, so the mode stands in for that
    monkeypatch.setattr(schema, "_open_existing", lambda path, *_: open_existing(path, "ro"))
    before, connection = first_version.read_bytes(), schema.open_for_reading(first_version)
    (line,) = queries.iter_result_lines(connection, queries.QueryFilter(defect_class="crack"))
    assert parse_result(line).piece_id == "cracked" and first_version.read_bytes() == before


@pytest.mark.parametrize(("since_min", "until_min"), [(7, 22), (2, 9), (15, 30), (7, 50)])
def test_a_shift_report_counts_exactly_its_time_span(serve, tmp_path, since_min, until_min):
    result = grade_defects(SIMPLE)
    with contextlib.closing(schema.open_for_writing(tmp_path / "s.db")) as connection, connection:
        for minute in range(60):
            entry = PieceEntry(str(minute), "", None, 0)
            record = VerdictRecord(entry, result, START + 60 * minute, {}, [])
            StoreWriter(connection).add_verdict(record)
    span = {"since": START + 60 * since_min, "until": START + 60 * until_min}
    rows = parse_response(serve(tmp_path / "s.db").get("api/shifts", params=span))["rows"]
    assert sum(row[1] for row in rows) == until_min - since_min


def test_search_finds_part_of_an_id_or_of_a_value(serve, store, form_store):
    client = serve(store)
    assert find_piece_ids(client, search="RACK") == [3]
    assert parse_response(client.get("api/piece-count?search=c"))["count"] == 3
    client = serve(form_store)
    assert [find_piece_ids(client, search=text) for text in ("120", "total")] == [[1], []]


def test_pagination_returns_every_piece(serve, store):
    client, row_ids, extra = serve(store), [], {}
    while extra.get("before", True):
        page = parse_response(client.get("api/pieces", params={"limit": 2} | extra))
        row_ids += [piece["number"] for piece in page["pieces"]]
        extra = {"before": page["before"]}
    assert row_ids == [5, 4, 3, 2, 1]


@pytest.mark.parametrize(
    ("size", "expected_size"),
    [((7000, 220), (7000, 220)), ((1800, 3600), (1280, 2560)), ((70_000, 35), (16_000, 8))],
)
def test_a_long_board_keeps_its_detail_and_a_sheet_is_reduced(size, expected_size):
    piece = Piece(grade_defects(SIMPLE, doubts=["novel"]), image=np.zeros(size, np.uint8))
    thumbnail.ThumbnailStage(thumbnail.ThumbnailParams(pieces="doubtful", side_px=None), None)(
        piece
    )
    jpeg = np.frombuffer(piece.attachments["thumbnail"], np.uint8)
    assert cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE).shape == expected_size


def test_previews_are_limited_in_cpu_time_and_store_space(monkeypatch, tmp_path):
    monkeypatch.setattr(thumbnail, "PREVIEW_CPU_FRACTION", 1e-12)
    stage = thumbnail.ThumbnailStage(
        thumbnail.ThumbnailParams(pieces="doubtful", side_px=100), None
    )
    image = np.zeros((300, 200, 3), np.uint8)
    pieces = [
        Piece(grade_defects(SIMPLE, doubts=doubts), image=image) for doubts in ([], [], ["novel"])
    ]
    for piece in pieces:
        stage(piece)
    preview, skipped, review_image = (piece.attachments.get("thumbnail", b"") for piece in pieces)
    assert (read_metadata(preview), skipped) == (ImageMetadata((200, 300), is_preview=True), b"")

    store = create_store(tmp_path / "s.db", [pieces[2].result], [(None, review_image)])
    writer = StoreWriter(schema.open_for_writing(store))
    for row_id in range(100):
        entry = PieceEntry(str(row_id), "", None, 0)
        writer.add_verdict(VerdictRecord(entry, pieces[0].result, START * 2, {}, [(None, preview)]))
    writer.prune_thumbnails(older_than=0, max_bytes=50 * len(preview), max_rows=999)
    query = "SELECT (SELECT count(*) FROM thumbnails), count(*) FROM recent_pictures"
    assert writer.connection.execute(query).fetchone() == (1, 2)
