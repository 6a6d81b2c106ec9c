"""Changes that name the version that they were made on."""

from gradeline.review import leases
from support.console import LENIENT_ON_CRACKS, SIMPLE, parse_response, post_correction


def test_a_correction_of_a_stale_revision_is_refused(serve, store):
    client = serve(store)
    revision = parse_response(client.get("api/pieces/5"))["revision"]
    post_correction(client, 5, "grade", "B", revision=revision, by="Day shift")
    detail = post_correction(client, 5, "grade", "C", status=409, revision=revision)["detail"]
    assert "Day shift set the verdict to 'B'" in detail
    assert parse_response(client.get("api/pieces/5"))["grade"] == "B"


def test_undo_restores_another_editors_earlier_answer(serve, store):
    client = serve(store)
    post_correction(client, 5, "grade", "B", by="Day shift")
    piece = post_correction(client, 5, "grade", "C", by="Night shift")["piece"]
    undo = {"undoes": piece["corrections"][-1]["at"]}
    post_correction(client, 5, "grade", None, status=409, by="Day shift", **undo)
    piece = post_correction(client, 5, "grade", None, by="Night shift", **undo)["piece"]
    assert piece["grade"] == "B"


def test_a_lease_ends_when_it_is_released_or_expires(serve, store, monkeypatch):
    client = serve(store)

    def get_next_number(editor):
        piece = parse_response(client.get("api/review", params={"editor": editor}))["piece"]
        return piece and piece["number"]

    assert [get_next_number(editor) for editor in "abcda"] == [5, 4, 2, None, 5]
    client.request("DELETE", "api/review/leases/b", json={}).raise_for_status()
    monkeypatch.setattr(leases, "LEASE_DURATION_S", 0)
    assert [get_next_number(editor) for editor in "de"] == [4, 4]


def test_a_rollback_from_a_stale_page_is_refused(serve, store):
    client = serve(store)
    applied = parse_response(client.post("api/rules/apply", json={"toml": LENIENT_ON_CRACKS}))
    parse_response(client.post("api/rules/roll-back", json={"replaces": SIMPLE.version}), 409)
    assert parse_response(client.get("api/rules"))["version"] == applied["version"]


def test_a_stale_cell_label_is_refused(serve, map_directory):
    client = serve(map_directory)
    parse_response(client.put("api/map/cells/A1", json={"label": "crack", "replaces": ""}))
    response = client.put("api/map/cells/A1", json={"label": "resin", "replaces": ""})
    assert "'crack'" in parse_response(response, 409)["detail"]
