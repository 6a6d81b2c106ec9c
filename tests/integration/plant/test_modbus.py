"""The Modbus output, against a client written from the register map in docs/plant.md."""

import os
import signal
import socket
import struct
import subprocess
import threading
import time

import pytest

from gradeline.settings.presets import PRESET_DIRECTORY
from gradeline_stages.core.errors import GradelineError
from support.boards import KNOT, draw_board
from support.cli import COMMAND
from support.daemon import ENCODER, FrameGrabber, reserve_address
from support.polling import wait_until

READY, BUSY, FAULT, VALID, LATE, ALARM, REFUSED = (1 << bit for bit in range(7))


class Plc:
    def __init__(self, port):
        self.client = pytest.importorskip("pymodbus.client").ModbusTcpClient("127.0.0.1", port=port)

    def read(self):
        return self.client.read_holding_registers(0, count=72).registers

    def write(self, address, *values):
        assert not self.client.write_registers(address, list(values)).isError()

    def take(self):
        words = wait_until(lambda: (words := self.read())[2] & VALID and words)
        assert self.read()[10:] == words[10:], "it is held until it is acknowledged"
        self.write(100, 1)
        assert not self.read()[2] & VALID
        self.write(100, 0)
        return {
            "piece_id": struct.pack(">32H", *words[40:72]).rstrip(b"\0").decode(),
            "plc_id": words[12] << 16 | words[13],
            "bin": words[14],
            "status": words[15],
            "rule_set": words[17],
            "length_mm": words[19],
        }


def test_a_plc_exchanges_verdicts_and_requests_with_a_live_daemon(live, tmp_path):
    pytest.importorskip("pymodbus")
    simple = (PRESET_DIRECTORY / "simple.toml").read_text()
    address = reserve_address()
    (tmp_path / "mild.toml").write_text(simple.replace("B = 15", "B = 50"))
    daemon = live(
        f"{ENCODER}workers = 1\nmodbus = {{ port = 0, rule_sets = ['simple', 'mild.toml'] }}\n"
        f"[[camera]]\nsource = 'feed'\naddress = '{address}'"
    )
    plc = Plc(daemon.wait_for_log_event("output_started")["port"])
    sender = FrameGrabber(address)
    knotty = draw_board(KNOT)
    wait_until(lambda: plc.read()[2] & (READY | FAULT) == READY)
    assert plc.client.write_register(2, 0).isError() and plc.client.write_coil(100, True).isError()

    def get_line_count():
        return daemon.get_status()["events"]["lines"]

    # After a restart, the PLC may want other rules than the config's.
    sender.send(knotty.image)
    unchosen = plc.take()
    assert (unchosen["bin"], unchosen["status"]) == (0, 2) and plc.read()[2] & REFUSED
    plc.write(102, 0)
    wait_until(lambda: not plc.read()[2] & REFUSED)

    # The next id is written before a piece ends, one id has no piece, and one piece has no id.
    plc.write(103, 1, 7)
    sender.send(knotty.image[:400])
    wait_until(lambda: get_line_count() == len(knotty.image) + 400)
    plc.write(103, 1, 8)
    plc.write(103, 1, 9)
    sender.send(knotty.image[400:])
    sender.send(draw_board().image)
    sender.send(knotty.image, lose=[3])
    taken = [plc.take() for _ in range(3)]
    assert [(t["plc_id"], t["bin"], t["status"]) for t in taken] == [
        (65543, 3, 1),
        (65545, 1, 1),
        (0, 0, 3),
    ]
    assert taken[0]["length_mm"] == 300
    daemon.wait_for_log_event("alarm", alarm="plc_id")

    plc.write(102, 2)
    wait_until(lambda: plc.read()[3] == 2)
    sender.send(knotty.image)
    taken.append(plc.take())
    plc.write(102, 9)
    wait_until(lambda: plc.read()[2] & REFUSED)
    sender.send(knotty.image)
    taken.append(plc.take())
    assert [(t["rule_set"], t["bin"], t["status"]) for t in taken[3:]] == [(2, 2, 1), (2, 0, 2)]

    (tmp_path / "mild.toml").write_text((PRESET_DIRECTORY / "en635.toml").read_text())
    daemon.process.send_signal(signal.SIGHUP)
    assert "by number" in daemon.wait_for_log_event("alarm", alarm="reload_refused")["message"]

    def is_beating():
        before = plc.read()[1]
        time.sleep(0.35)
        return plc.read()[1] != before

    wait_until(is_beating)
    os.kill(daemon.process.pid, signal.SIGSTOP)
    wait_until(lambda: not is_beating())
    os.kill(daemon.process.pid, signal.SIGCONT)
    sender.socket.close()
    wait_until(lambda: plc.read()[2] & (READY | FAULT) == FAULT)
    assert not is_beating()

    _, *verdicts = daemon.end()
    assert [t["piece_id"] for t in taken] == [v["piece_id"] for v in verdicts]
    assert [v.get("plc_id") for v in verdicts[:3]] == [65543, 65545, None]
    assert daemon.wait_for_log_event("stopped")["modbus_delivered"] == 6


def test_the_simulator_cannot_guess_a_free_port(tmp_path):
    pytest.importorskip("pymodbus")
    (tmp_path / "line.toml").write_text("modbus.port = 0")
    command = [*COMMAND, "sorter", "--config", tmp_path / "line.toml"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2 and "give --port" in ended.stderr


def test_the_simulator_leaves_another_device_alone():
    pytest.importorskip("pymodbus")
    from gradeline.outputs.plant.modbus.simulator import SorterSimulator

    def reject_address():
        with device.accept()[0] as line:
            request = line.recv(256)
            line.sendall(request[:4] + bytes([0, 3, request[6], request[7] | 0x80, 2]))

    with socket.create_server(("127.0.0.1", 0)) as device:
        threading.Thread(target=reject_address, daemon=True).start()
        sorter = SorterSimulator(*device.getsockname(), log=pytest.fail)
        with pytest.raises(GradelineError, match="another register map"):
            next(sorter.iter_verdicts(0))
        sorter.close()
