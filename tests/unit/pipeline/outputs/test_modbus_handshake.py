"""The Valid/Ack handshake of the Modbus output."""

import time

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradeline.outputs.plant.messages import Checkpoint, SorterVerdict
from gradeline.outputs.plant.modbus.handshake import Handshake, encode_body
from gradeline.outputs.plant.modbus.registers import Control, Flag
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.result import Result


def create_sorter_verdict(sequence, deadline=None, **keys):
    result = Result(**{"source": "", "piece_id": "a", "status": "ok", "grade": "B"} | keys)
    return SorterVerdict(sequence, deadline, encode_body(result, sequence, ["A", "B"], 0))


@given(st.lists(st.sampled_from(["offer", "read", "ack", "clear"]), max_size=60))
def test_whatever_a_plc_does_it_reads_each_verdict_before_the_next(steps):
    checkpoint = Checkpoint()
    sent_count = 0
    read_sequences = []
    handshake = Handshake(checkpoint)
    for step in steps + ["clear", "read", "ack"] * len(steps):
        if step == "offer":
            handshake.enqueue(create_sorter_verdict(sent_count := sent_count + 1))
        elif step == "read":
            flags, body = handshake.read()
            read_sequences += [body.sequence] * (Flag.VALID in flags)
        else:
            handshake.write(Control.ACK if step == "ack" else Control(0))
    assert read_sequences == sorted(read_sequences) and set(read_sequences) == set(
        range(1, sent_count + 1)
    )
    assert checkpoint.delivered == sent_count


@given(st.lists(st.sampled_from(["offer", "read", "ack", "clear", "restart"]), max_size=60))
def test_a_restart_at_any_step_is_invisible_to_the_plc(steps):
    checkpoint = Checkpoint()
    verdicts = []
    reference = Handshake(Checkpoint())
    handshake = Handshake(checkpoint)
    for step in steps + ["clear", "read", "ack"] * len(steps):
        if step == "offer":
            verdicts.append(create_sorter_verdict(len(verdicts) + 1))
            reference.enqueue(verdicts[-1])
            handshake.enqueue(verdicts[-1])
        elif step == "restart":
            checkpoint = msgspec.json.decode(msgspec.json.encode(checkpoint), type=Checkpoint)
            handshake = Handshake(checkpoint)
            for verdict in verdicts:
                handshake.enqueue(verdict)
        elif step == "read":
            assert handshake.read() == reference.read()
        else:
            reference.write(control := Control(step == "ack"))
            handshake.write(control)
    assert (checkpoint.delivered, checkpoint.dropped) == (len(verdicts), 0)


def test_a_full_queue_drops_and_counts_its_oldest_verdicts(monkeypatch):
    monkeypatch.setattr("gradeline.outputs.plant.modbus.handshake.MAX_QUEUE_LENGTH", 3)
    handshake = Handshake(checkpoint := Checkpoint())
    for sequence in range(1, 6):
        handshake.enqueue(create_sorter_verdict(sequence))
    assert (handshake.read()[1].sequence, checkpoint.dropped) == (3, 2)


def test_a_late_verdict_goes_to_the_fail_safe_bin_or_is_skipped():
    handshake = Handshake(checkpoint := Checkpoint())
    for sequence, remaining_s in enumerate((-1, -1, 100), 1):
        handshake.enqueue(create_sorter_verdict(sequence, time.monotonic() + remaining_s))
    flags, body = handshake.read()
    assert (flags, body.grade, body.graded_as) == (Flag.VALID | Flag.LATE, 0, 2)
    handshake.write(Control.ACK)
    handshake.write(Control.SKIP_LATE)
    flags, body = handshake.read()
    assert (flags, body.sequence, body.grade) == (Flag.VALID, 3, 2)
    assert (checkpoint.late, checkpoint.skipped) == (2, 1)


@pytest.mark.parametrize(("status", "grade", "review_count"), [("ok", 1, 0), ("review", 0, 1)])
def test_a_form_maps_to_the_accept_or_the_fail_safe_bin(status, grade, review_count):
    handshake = Handshake(Checkpoint())
    fields = {"sum": FieldReading("12", 0.9, status)}
    long_id = "ä" * 40 + "~17"
    handshake.enqueue(
        create_sorter_verdict(
            1, piece_id=long_id, status=status, grade=None, template="tally", fields=fields
        )
    )
    body = handshake.read()[1]
    assert (body.grade, body.defects, body.grade_name) == (grade, review_count, b"tally")
    assert body.piece_id.decode() == long_id[-33:]
