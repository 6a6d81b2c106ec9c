"""An unexpected exception in a writer thread costs one item, and its alarm names the cause."""

from gradeline.monitoring.alarms import Alarms
from gradeline.outputs.stdout import StdoutWriter
from support.store import StoreSession, create_verdict, read_piece_ids


def test_the_printer_continues_after_an_encoding_error():
    alarms, printed = Alarms(), []

    def write_ascii(results):
        printed.extend(result.piece_id.encode("ascii") for result in results)

    printer = StdoutWriter(write_ascii, alarms)
    printer([create_verdict(piece_id).result for piece_id in ("a", "ä", "b")])
    assert printer.close()
    assert (printed, alarms.get_counts()["dropped_output"]) == ([b"a", b"b"], 1)
    assert "UnicodeEncodeError" in alarms.get_active()[0]["message"]


def test_the_store_continues_after_an_invalid_verdict(tmp_path):
    invalid_verdict = create_verdict(1, thumbnails=[(None, b"\xff\xd8\xff\xfe\0\4??")])
    with StoreSession(tmp_path / "s.db") as session:
        session.write(create_verdict(0), invalid_verdict, create_verdict(2))
    assert (read_piece_ids(tmp_path / "s.db"), session.lost_count) == ([0, 2], 1)
    assert "DecodeError" in session.get_alarm_message()
