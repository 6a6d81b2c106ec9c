"""Stores and requests for the console's tests."""

import contextlib
import csv
import io
import time

from gradeline.settings.presets import find_toml
from gradeline.store.schema import open_for_writing
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord, format_timestamp
from gradeline_stages.grading.rules.rule_set import Rules

SIMPLE_FILE = find_toml("simple", "rules")
SIMPLE = Rules.load(SIMPLE_FILE)
LENIENT_ON_CRACKS = SIMPLE_FILE.read_text().replace(
    '["crack"]\nmax_size = { A = 10', '["crack"]\nmax_size = { A = 22'
)
KNOT_PX = (94, 192, 27, 30)


def create_store(path, results, images, rules_json=SIMPLE.as_json):
    """Create a store of `results` at `path`. Those in review get `images` as thumbnails."""
    with contextlib.closing(open_for_writing(path)) as connection, connection:
        for result in results:
            now = time.time()
            versions = {result.rules: rules_json}
            result.graded_at = format_timestamp(now)
            result.latency_ms = 12
            entry = PieceEntry(result.piece_id, result.source, None, now)
            thumbnails = images if result.status == "review" else []
            StoreWriter(connection).add_verdict(
                VerdictRecord(entry, result, now, versions, thumbnails)
            )
    return path


def parse_response(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def post_correction(client, number, kind, value, subject="", status=200, **extra_keys):
    body = {"kind": kind, "subject": subject, "value": value} | extra_keys
    return parse_response(client.post(f"api/pieces/{number}/corrections", json=body), status)


def answer_first_question(client, number, value, **extra_keys):
    """Answer the first question on a piece."""
    question = parse_response(client.get(f"api/review/{number}"))["questions"][0]
    case = post_correction(
        client, number, question["kind"], value, question["subject"], **extra_keys
    )
    return case["piece"]


def find_piece_ids(client, **filters):
    return [
        piece["number"]
        for piece in parse_response(client.get("api/pieces", params=filters))["pieces"]
    ]


def parse_csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))
