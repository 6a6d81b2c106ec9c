"""A killed output process is refilled, and verdicts that cannot be delivered are counted."""

import asyncio
import json
import threading
from contextlib import closing

import pytest

from gradeline.outputs.plant.modbus import registers
from gradeline.outputs.plant.modbus.registers import Control, Flag
from support.daemon import reserve_port
from support.mqtt_broker import StrictBroker
from support.plant_outputs import Outputs, get_piece_ids
from support.polling import wait_until

ModbusTcpClient = pytest.importorskip("pymodbus.client").ModbusTcpClient
PIECE_IDS = [str(index) for index in range(12)]


class Plc:
    """Each step of the handshake is one request on a new connection."""

    def __init__(self):
        self.port = reserve_port()

    def connect(self):
        client = ModbusTcpClient("127.0.0.1", port=self.port, timeout=60)
        wait_until(client.connect)
        return closing(client)

    def read_piece_id(self):
        with self.connect() as client:
            values = client.read_holding_registers(0, count=registers.READABLE).registers
        head, body = registers.decode_registers(values)
        return registers.decode_text_field(body.piece_id) if head.flags & Flag.VALID else None

    def write_control(self, control):
        with self.connect() as client:
            assert not client.write_register(registers.CONTROL, int(control)).isError()

    def take_piece_id(self):
        piece_id = wait_until(self.read_piece_id, 20)
        self.write_control(Control.ACK)
        self.write_control(0)
        return piece_id


@pytest.fixture
def plc():
    return Plc()


@pytest.fixture
def outputs(plc, tmp_path):
    with closing(Outputs(tmp_path, f"modbus.port = {plc.port}")) as outputs:
        yield outputs


def test_modbus_resumes_at_each_step_of_the_handshake(outputs, plc):
    outputs.deliver_results(*PIECE_IDS)
    assert plc.take_piece_id() == "0"

    outputs.kill_process("modbus")
    assert wait_until(plc.read_piece_id, 20) == "1"

    outputs.kill_process("modbus")  # read, and not yet acknowledged
    plc.write_control(Control.ACK)

    outputs.kill_process("modbus")  # acknowledged, with Ack still set
    assert plc.read_piece_id() is None
    plc.write_control(Control.ACK)
    plc.write_control(0)

    assert [plc.take_piece_id() for _ in PIECE_IDS[2:]] == PIECE_IDS[2:]
    outputs.close()
    assert (outputs.get_count("modbus_delivered"), outputs.get_count("modbus_dropped")) == (12, 0)


def test_modbus_is_restarted_during_a_stop_for_its_pending_verdicts(outputs, plc):
    outputs.deliver_results("first", "second")
    outputs.kill_process("modbus")
    stopping = threading.Thread(target=outputs.stop, kwargs={"timeout_s": 60})
    stopping.start()
    assert plc.take_piece_id() == "first"
    assert wait_until(plc.read_piece_id) == "second"
    plc.write_control(Control.ACK)
    stopping.join()
    assert outputs.get_count("modbus_delivered") == 2


def test_verdicts_pending_at_exit_are_counted_with_an_alarm(outputs, plc):
    outputs.deliver_results(*PIECE_IDS)
    plc.take_piece_id()
    wait_until(plc.read_piece_id)
    outputs.kill_process("modbus")
    outputs.close()
    assert (outputs.get_count("modbus_delivered"), outputs.get_count("modbus_dropped")) == (1, 11)
    assert "modbus: 11 verdicts did not reach the peer" in outputs.get_alarm_message("output_lost")


def test_verdicts_beyond_the_daemons_buffer_are_counted(outputs, plc, monkeypatch):
    monkeypatch.setattr("gradeline.outputs.plant.process.MAX_RETAINED_BYTES", 500)
    outputs.deliver_results(*PIECE_IDS)
    outputs.kill_process("modbus")
    first_index = PIECE_IDS.index(plc.take_piece_id())
    assert wait_until(lambda: outputs.get_count("modbus_dropped")) == first_index > 0


@pytest.mark.parametrize("has_store", [True, False])
def test_mqtt_is_refilled_and_counts_each_verdict_once(tmp_path, has_store):
    pytest.importorskip("paho")
    with (
        closing(StrictBroker()) as broker,
        closing(Outputs(tmp_path, f"mqtt.port = {broker.port}", has_store)) as outputs,
    ):
        outputs.deliver_results(*PIECE_IDS[:4])
        wait_until(lambda: outputs.get_count("mqtt_delivered") == 4)
        outputs.process("mqtt").suspend()
        outputs.deliver_results(*PIECE_IDS[4:])
        outputs.kill_process("mqtt")
        wait_until(lambda: PIECE_IDS[-1] in get_piece_ids(broker.verdicts), 20)
        outputs.stop(timeout_s=60)
    assert list(dict.fromkeys(get_piece_ids(broker.verdicts))) == PIECE_IDS
    assert (outputs.get_count("mqtt_delivered"), outputs.get_count("mqtt_dropped")) == (12, 0)


def test_opcua_without_a_store_keeps_its_history_across_a_kill(tmp_path):
    asyncua = pytest.importorskip("asyncua")
    port = reserve_port()

    async def get_results_after(piece_id):
        async with asyncua.Client(f"opc.tcp://127.0.0.1:{port}", timeout=60) as client:
            system = client.get_node(asyncua.ua.NodeId("VisionSystem", 2))
            (lines,) = await system.call_method(asyncua.ua.NodeId("GetResultsAfter", 2), piece_id)
            return [json.loads(line) for line in lines]

    with closing(Outputs(tmp_path, f"opcua.port = {port}", has_store=False)) as outputs:
        outputs.deliver_results(*PIECE_IDS[:4])
        wait_until(lambda: outputs.get_count("opcua_delivered") == 4)
        outputs.kill_process("opcua")
        outputs.deliver_results(*PIECE_IDS[4:])
        wait_until(lambda: outputs.get_count("opcua_delivered") == 12)
        assert get_piece_ids(asyncio.run(get_results_after("1"))) == PIECE_IDS[2:]
