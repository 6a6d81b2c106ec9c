"""A PLC or an OPC UA client sets the lot, as docs/plant.md describes it."""

import asyncio
import signal
import struct
from contextlib import closing

import pytest

from gradeline.store.lots import add_lot_change
from gradeline.store.schema import open_for_editing
from gradeline_stages.core.lot import Lot
from support.boards import draw_board
from support.daemon import ENCODER, FrameGrabber, reserve_address, reserve_port
from support.plant_outputs import Outputs
from support.polling import wait_until
from support.store import query_column

ModbusTcpClient = pytest.importorskip("pymodbus.client").ModbusTcpClient


def encode_block(name=b"", order=b"", supplier=b"", thickness=0):
    return list(struct.unpack(">49H", struct.pack(">32s32s32sH", name, order, supplier, thickness)))


def connect(port):
    client = ModbusTcpClient("127.0.0.1", port=port, timeout=60)
    wait_until(client.connect)
    return closing(client)


def wait_for_current_lot(client, words):
    wait_until(lambda: client.read_holding_registers(900, count=49).registers == words)


def test_an_operators_lot_survives_a_kill_and_the_plcs_repeat_of_an_older_one(live, tmp_path):
    address, port = reserve_address(), reserve_port()
    config = (
        f"{ENCODER}workers = 1\nmodbus.port = {port}\n"
        f"[[camera]]\nsource = 'feed'\naddress = '{address}'"
    )
    plc_block = encode_block(b"L-1", b"PO 7", "Sågverk".encode(), 2250)
    daemon = live(config)
    with connect(port) as client:
        client.write_registers(800, plc_block)
        wait_for_current_lot(client, plc_block)
        FrameGrabber(address).send(draw_board().image)
        daemon.wait_for_verdicts(1)
        wait_until(lambda: query_column(tmp_path / "store.db", "SELECT id FROM lot_changes"))
        with closing(open_for_editing(tmp_path / "store.db")) as connection, connection:
            add_lot_change(connection, Lot("L-2"), "console", "kim")
        wait_for_current_lot(client, encode_block(b"L-2"))
    (first,) = daemon.end(signal.SIGKILL)
    expected = {"name": "L-1", "order": "PO 7", "supplier": "Sågverk", "thickness_mm": 22.5}
    assert first["lot"] == expected

    daemon = live(config)
    with connect(port) as client:
        client.write_registers(800, plc_block)
        FrameGrabber(address).send(draw_board().image)
        daemon.wait_for_verdicts(1)
    assert daemon.get_status()["lot"]["name"] == daemon.verdicts[0]["lot"]["name"] == "L-2"


def test_modbus_takes_only_a_whole_valid_lot(tmp_path):
    port = reserve_port()
    config = f"modbus = {{ port = {port}, timeout_s = 600 }}"
    with closing(Outputs(tmp_path, config)) as outputs, connect(port) as client:
        client.write_registers(800, encode_block(b"A\0old text"))
        wait_for_current_lot(client, encode_block(b"A"))
        assert not client.write_registers(800, encode_block()).isError()
        assert client.write_registers(800, encode_block(b"B")[:16]).isError()
        assert client.write_registers(900, encode_block(b"B")).isError()
        assert client.write_registers(800, encode_block("Å".encode("latin-1"))).isError()
        wait_until(lambda: "is not UTF-8" in outputs.get_alarm_message("modbus"))
        assert outputs.status.lot == Lot("A")
        client.write_registers(800, encode_block(b" "))
        wait_until(lambda: outputs.status.lot is None)


def test_an_opcua_client_sets_the_lot_and_reads_it_back(tmp_path):
    ua = pytest.importorskip("asyncua").ua
    port = reserve_port()

    async def set_lot():
        from asyncua import Client

        async with Client(f"opc.tcp://127.0.0.1:{port}", timeout=60) as client:
            system = client.get_node(ua.NodeId("VisionSystem", 2))
            method = ua.NodeId("SetLot", 2)
            for arguments in (["L-1", "", "", -1.0], ["L\x01", "", "", 22.0]):
                with pytest.raises(ua.uaerrors.BadInvalidArgument):
                    await system.call_method(method, *arguments)
            (thickness,) = struct.unpack("f", struct.pack("f", 22.1))  # as a PLC's REAL
            await system.call_method(method, "L-1", "", "North", thickness)
            async with asyncio.timeout(60):
                while await client.get_node(ua.NodeId("Supplier", 2)).read_value() != "North":
                    await asyncio.sleep(0.05)

    with closing(Outputs(tmp_path, f"opcua.port = {port}")) as outputs:
        asyncio.run(set_lot())
        assert outputs.status.lot == Lot("L-1", "", "North", 22.1)
