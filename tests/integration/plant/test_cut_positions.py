"""Live plans, from a camera feed to the registers of docs/plant.md."""

from contextlib import closing

import pytest

from gradeline.outputs.plant.messages import Checkpoint, SorterVerdict, VerdictRegisters
from gradeline.outputs.plant.modbus.handshake import Handshake
from gradeline_stages.core.plan import Plan, Section
from support.boards import KNOT, draw_board
from support.daemon import ENCODER, FrameGrabber, reserve_address, reserve_port
from support.plant_outputs import Outputs
from support.polling import wait_until

ModbusTcpClient = pytest.importorskip("pymodbus.client").ModbusTcpClient
READY, FAULT, VALID = 1, 4, 8
CUTTING_LIST = """
cross_cut = { kerf = 4, end_trim = 5, clearance = 5 }
product = [
    { name = "long", grade = "A", length = 130, price = 3 },
    { name = "short", grade = "A", length = 90, price = 2 },
]
"""


def read_words(client, address, count):
    return client.read_holding_registers(address, count=count).registers


def connect(port):
    client = ModbusTcpClient("127.0.0.1", port=port, timeout=60)
    wait_until(client.connect)
    return closing(client)


def test_a_plc_reads_the_cuts_around_a_knot_from_a_live_daemon(live, tmp_path):
    (tmp_path / "order.toml").write_text(CUTTING_LIST)
    address = reserve_address()
    daemon = live(
        f"cutting_list = 'order.toml'\n{ENCODER}workers = 1\nmodbus.port = 0\n"
        f"[[camera]]\nsource = 'feed'\naddress = '{address}'"
    )
    with connect(daemon.wait_for_log_event("output_started")["port"]) as client:
        sender = FrameGrabber(address)
        wait_until(lambda: read_words(client, 2, 1)[0] & (READY | FAULT) == READY)
        sender.send(draw_board(KNOT).image)
        wait_until(lambda: read_words(client, 2, 1)[0] & VALID)
        assert read_words(client, 200, 5) == [0, 1, 2, 1, 0]
        assert read_words(client, 210, 5) == [2, 5, 95, 0, 0]
        product_number, start_mm, end_mm = read_words(client, 215, 3)
        assert (product_number, end_mm - start_mm) == (1, 130)
        assert start_mm > 130
        client.write_register(100, 1)
        assert read_words(client, 200, 20) == [0] * 20


def test_the_largest_plan_survives_the_replacement_of_the_output_process(tmp_path):
    verdict = {"value": 1, "probability": 1, "grade": "A", "reasons": []}
    positions = dict.fromkeys(("from_mm", "to_mm", "left_mm", "right_mm"), 60_000)
    sections = [
        Section(product="p", product_number=500, status=status, **verdict, **positions)
        for status in ["review"] + ["ok"] * 102
    ]
    plan = Plan(
        cutting_list="", axis="along", sections=sections, value=1, uncut_value=0, yield_fraction=1
    )
    port = reserve_port()
    with closing(Outputs(tmp_path, f"modbus.port = {port}")) as outputs:
        outputs.deliver_results("x" * 100, plan=plan)
        with connect(port) as client:
            wait_until(lambda: read_words(client, 2, 1)[0] & VALID)
        outputs.kill_process("modbus")
        with connect(port) as client:
            assert read_words(client, 202, 3) == [100, 1, 3]
            assert read_words(client, 210, 1) == [0]
            assert read_words(client, 705, 5) == [500, *positions.values()]


def test_a_late_verdict_has_no_sections():
    handshake = Handshake(Checkpoint())
    handshake.enqueue(SorterVerdict(1, 0.0, VerdictRegisters(sequence=1), (1, 1)))
    handshake.read()
    assert handshake.read_plan()[:4] == [0, 1, 0, 0]
