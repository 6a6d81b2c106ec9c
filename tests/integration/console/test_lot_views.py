"""Lots, archived months and long searches in the console."""

import io
import zipfile
from datetime import datetime

import pytest

from gradeline.store import queries
from gradeline.store.archive import archive_months
from support.console import find_piece_ids, parse_csv_rows, parse_response, post_correction
from support.lots import FORMULA, create_piece, write_store


@pytest.fixture
def lot_store(tmp_path):
    pieces = [*map(create_piece, range(3)), create_piece(3, FORMULA)]
    pieces[0].piece_id = "MÜLLER-0"
    return write_store(tmp_path / "lots.db", pieces)


def test_setting_the_lot_needs_the_token_and_valid_values(serve, lot_store):
    client = serve(lot_store)
    assert client.post("api/lot", json={"name": "A"}, headers={"authorization": ""}).is_error
    response = client.post("api/lot", json={"name": "A", "thickness_mm": -1})
    assert "thickness_mm" in parse_response(response, 422)["detail"]
    assert parse_response(client.get("api/lot"))["lot"] is None


def test_a_request_with_an_unknown_key_does_not_end_the_lot(serve, lot_store):
    client = serve(lot_store)
    parse_response(client.post("api/lot", json={"name": "A"}))
    assert "lot" in parse_response(client.post("api/lot", json={"lot": "B"}), 422)["detail"]
    assert parse_response(client.get("api/lot"))["lot"]["name"] == "A"


def test_a_lot_that_looks_like_a_formula_stays_text_in_every_download(serve, lot_store):
    client = serve(lot_store)
    for path in ("lots.csv", "export?format=csv", "export?format=defects"):
        assert parse_csv_rows(client.get(f"api/{path}").text)[-1]["lot"] == "'=1+1"
    workbook = zipfile.ZipFile(io.BytesIO(client.get("api/lots.xlsx").content))
    assert b"<t>=1+1</t>" in workbook.read("xl/worksheets/sheet1.xml")
    assert "Müller".encode() in workbook.read("xl/worksheets/sheet2.xml")


def test_an_archived_piece_is_found_and_corrected_within_its_lot(serve, lot_store):
    list(archive_months(lot_store, datetime.now()))
    client = serve(lot_store)
    assert find_piece_ids(client, search="müller") == [1]
    assert find_piece_ids(client, lot="n-1", grade="A") == [3, 1]
    assert post_correction(client, 1, "grade", "C")["piece"]["original"]["grade"] == "A"
    row = parse_csv_rows(client.get("api/lots.csv").text)[0]
    assert [row[f"ok {grade}"] for grade in "ABC"] == ["1", "1", "1"]


def test_a_time_limited_search_continues_at_its_cursor(serve, lot_store, monkeypatch):
    monkeypatch.setattr(queries, "SCAN_WINDOW", 3)
    client, parameters = serve(lot_store), {"search": "-0", "scan_ms": 0}
    page = parse_response(client.get("api/pieces", params=parameters))
    assert page == {"pieces": [], "before": 2}
    assert not parse_response(client.get("api/piece-count", params=parameters))["is_exact"]
    assert find_piece_ids(client, **parameters, before=2) == [1]


def test_an_operator_starts_a_lot_and_opens_the_pieces_of_another(open_view, lot_store):
    page = open_view("lots?since=2025-01-01T00:00", lot_store)
    page.get_by_label("New lot").fill("<b>S-9")
    page.get_by_label("Thickness").fill("22,5")
    page.get_by_role("button", name="Start lot").click()
    page.locator(".current-lot", has_text="<b>S-9 · 22.5 mm").wait_for()
    page.get_by_role("link", name="N-1").click()
    page.get_by_text("3 found").wait_for()
