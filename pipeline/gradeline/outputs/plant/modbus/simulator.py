"""A sorter's PLC, simulated. It does what docs/plant.md asks of a real one."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator

from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

from gradeline.outputs.plant.messages import VerdictRegisters
from gradeline.outputs.plant.modbus import registers
from gradeline.outputs.plant.modbus.registers import (
    Control,
    Flag,
    StatusRegisters,
)
from gradeline.outputs.plant.modbus.simulator_log import SortedPiece
from gradeline_stages.core.errors import GradelineError

RETRY_S = 0.2
IDLE_CYCLE_S = 0.005
HEARTBEAT_TIMEOUT_S = 2.0
SHOWN_FLAGS = Flag.READY | Flag.FAULT | Flag.ALARM | Flag.RULE_SET_REFUSED


class SorterSimulator:
    """A Modbus client that takes verdicts from `host` and `port`, and requests `rule_set`.

    It writes a new PLC id every `lug_s` seconds, and with `skips_late` asks the server to discard
    late verdicts. `log` is called with each change of status.
    """

    def __init__(
        self,
        host: str,
        port: int,
        log: Callable[[str], None],
        rule_set: int = 0,
        lug_s: float | None = None,
        skips_late: bool = False,
    ) -> None:
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
        self._client = ModbusTcpClient(host, port=port, timeout=HEARTBEAT_TIMEOUT_S, retries=0)
        self._address = f"{host}:{port}"
        self._log = log
        self._rule_set = rule_set
        self._lug_s = lug_s
        self._mode = Control.SKIP_LATE if skips_late else Control(0)
        self.last_taken: tuple[int, int] | None = None  # its run and its sequence number
        self._started_at = self._heartbeat_at = time.monotonic()
        self._heartbeat = -1
        self._last_logged = ""

    def iter_verdicts(self, cycle_s: float) -> Iterator[SortedPiece]:
        """Poll every `cycle_s` seconds, and yield each verdict once.

        A verdict is acknowledged when the next is requested, so the caller must persist it first.
        """
        is_acknowledging = False
        while True:
            try:
                status_registers, body = self._run_scan_cycle(is_acknowledging)
            except ModbusException, OSError:
                self._client.close()
                self._log_if_changed(f"no daemon answers on {self._address}")
                is_acknowledging = False
                time.sleep(RETRY_S)
                continue
            self._log_status(status_registers)
            is_acknowledging = Flag.VALID in Flag(status_registers.flags)
            if is_acknowledging and (status_registers.run, body.sequence) != self.last_taken:
                self.last_taken = (status_registers.run, body.sequence)
                yield SortedPiece.from_registers(status_registers, body)
            time.sleep(cycle_s if status_registers.waiting else max(cycle_s, IDLE_CYCLE_S))

    def acknowledge(self) -> None:
        """Acknowledge the last verdict. Call it before `close`."""
        with contextlib.suppress(ModbusException, OSError):
            self._run_scan_cycle(is_acknowledging=True)
            self._run_scan_cycle(is_acknowledging=False)

    def close(self) -> None:
        self._client.close()

    def _run_scan_cycle(self, is_acknowledging: bool) -> tuple[StatusRegisters, VerdictRegisters]:
        """Write the outputs, then read the inputs, in one request."""
        age_s = time.monotonic() - self._started_at
        lug = int(age_s / self._lug_s) + 1 if self._lug_s else 0
        control = self._mode | (Control.ACK if is_acknowledging else 0)
        outputs = [control, int(age_s * 10) & 0xFFFF, self._rule_set, *divmod(lug, 1 << 16)]
        reply = self._client.readwrite_registers(
            read_address=0,
            read_count=registers.READABLE,
            write_address=registers.CONTROL,
            values=outputs,
        )
        if reply.isError() or reply.registers[0] != registers.MAP_VERSION:
            raise GradelineError(f"the server on {self._address} has another register map")
        return registers.decode_registers(list(reply.registers))

    def _log_status(self, status_registers: StatusRegisters) -> None:
        if status_registers.heartbeat != self._heartbeat:
            self._heartbeat = status_registers.heartbeat
            self._heartbeat_at = time.monotonic()
        flags = [
            str(flag.name).lower().replace("_", " ")
            for flag in SHOWN_FLAGS & status_registers.flags
        ]
        if time.monotonic() - self._heartbeat_at > HEARTBEAT_TIMEOUT_S:
            flags.append("no heartbeat")
        self._log_if_changed(
            f"{', '.join(flags) or 'not ready'}; rule set {status_registers.rule_set}"
        )

    def _log_if_changed(self, text: str) -> None:
        if text != self._last_logged:
            self._last_logged = text
            self._log(text)
