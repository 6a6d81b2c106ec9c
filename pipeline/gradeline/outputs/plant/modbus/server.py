"""The Modbus TCP server that a sorter's PLC polls."""

import asyncio
import socket
import time
from collections.abc import Sequence

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from gradeline.outputs.plant.base import PlantOutput, SendReply
from gradeline.outputs.plant.delivery_state import CheckpointFile
from gradeline.outputs.plant.messages import (
    LotRequest,
    PlcId,
    RuleSetRequest,
    SorterVerdict,
    Start,
    State,
)
from gradeline.outputs.plant.modbus import registers
from gradeline.outputs.plant.modbus.handshake import Handshake
from gradeline.outputs.plant.modbus.lot_registers import (
    CURRENT_LOT,
    REQUESTED_LOT,
    decode_lot,
    encode_lot,
)
from gradeline.outputs.plant.modbus.registers import PLAN, WRITABLE, Control, Flag, StatusRegisters
from gradeline.settings.plant import ModbusSettings
from gradeline_stages.core.errors import GradelineError, UsageError

REGISTER_FUNCTIONS = (3, 4, 6, 16, 22, 23)
IDLE_CONNECTION_TIMEOUT_S = 120.0  # a PLC that lost power leaves its connection open


class ModbusOutput(PlantOutput[SorterVerdict]):
    def __init__(
        self, start: Start, send_reply: SendReply, checkpoint_file: CheckpointFile
    ) -> None:
        super().__init__(send_reply, checkpoint_file)
        self._settings = ModbusSettings(**start.settings)
        self._run_id = int(start.started_at)
        self._handshake = Handshake(self.checkpoint)
        self._heartbeat = self._plc_id = 0
        self._written = self.checkpoint.written_registers
        self._polled_at = time.monotonic()
        self._plc_heartbeat_at: float | None = None
        self._lot_error_message: str | None = None

    async def open(self) -> int:
        written_values = [self._written.get(address, 0) for address in WRITABLE]
        memory = [
            SimData(0, count=registers.READABLE, datatype=DataType.REGISTERS, readonly=True),
            SimData(WRITABLE.start, values=written_values, datatype=DataType.REGISTERS),
            SimData(PLAN.start, count=len(PLAN), datatype=DataType.REGISTERS, readonly=True),
            SimData(REQUESTED_LOT.start, count=len(REQUESTED_LOT), datatype=DataType.REGISTERS),
            SimData(
                CURRENT_LOT.start,
                count=len(CURRENT_LOT),
                datatype=DataType.REGISTERS,
                readonly=True,
            ),
        ]
        address = (self._settings.host, self._settings.port)
        self._server = ModbusTcpServer(
            SimDevice(0, memory, action=self._on_request),  # 0 answers to every unit id
            address=address,
            max_silence=IDLE_CONNECTION_TIMEOUT_S,
        )
        if not await self._server.listen():
            raise GradelineError(
                "cannot listen on {}:{}: {}".format(*address, await _get_bind_error(*address))
            )
        listener: socket.socket = self._server.transport.sockets[0]  # type: ignore[attr-defined]
        return listener.getsockname()[1]

    def handle_state(self, state: State) -> None:
        super().handle_state(state)
        if state.state != "starting" and not state.faults:
            self._heartbeat = (self._heartbeat + 1) & 0xFFFF

    async def handle_verdict(self, verdict: SorterVerdict) -> None:
        self._handshake.enqueue(verdict)

    def get_error_message(self) -> str | None:
        timeout_s = self._settings.timeout_s
        for since, problem in (
            (self._polled_at, "no sorter has read the registers"),
            (self._plc_heartbeat_at, "the sorter's heartbeat has not changed"),
            (self._handshake.waiting_since, "the sorter has acknowledged nothing"),
        ):
            if since and time.monotonic() - since > timeout_s:
                return f"{problem} for {timeout_s:g} s"
        return self._lot_error_message

    def get_progress(self) -> int | None:
        return len(self._handshake) or None

    async def close(self) -> None:
        await self._server.shutdown()

    async def _on_request(
        self,
        function: int,
        _start: int,
        address: int,
        _count: int,
        memory: list[int],
        values: list[int] | list[bool] | None,
    ) -> ExcCodes | None:
        if function not in REGISTER_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        if values and address in REQUESTED_LOT:
            return self._request_lot(address, values)
        if values:
            for register_address, value in enumerate(values, address):
                self._write_register(register_address, value)
        elif address < registers.READABLE:
            self._polled_at = time.monotonic()
            memory[: registers.READABLE] = self._read_registers()
        elif address in PLAN:
            memory[PLAN.start : PLAN.stop] = self._handshake.read_plan()
        elif address in CURRENT_LOT:
            memory[CURRENT_LOT.start : CURRENT_LOT.stop] = encode_lot(self.state.lot)
        self.save_checkpoint()  # before the response, which the PLC takes as confirmation
        return None

    def _request_lot(self, address: int, words: Sequence[int]) -> ExcCodes | None:
        try:
            lot = decode_lot(address, words)
        except UsageError as error:
            self._lot_error_message = f"the PLC's lot was refused: {error}"
            return ExcCodes.ILLEGAL_VALUE
        self._lot_error_message = None
        if any(words):  # a PLC writes zeros until its program has a lot
            self.send_reply(LotRequest(lot, "modbus"))
        return None

    def _read_registers(self) -> tuple[int, ...]:
        state, (flags, body) = self.state, self._handshake.read()
        for flag, is_set in (
            (Flag.READY, state.is_ready),
            (Flag.BUSY, state.is_busy),
            (Flag.FAULT, state.faults),
            (Flag.ALARM, state.alarms),
            (Flag.RULE_SET_REFUSED, "rule_set" in state.alarms),
        ):
            flags |= flag if is_set else 0
        waiting_count = registers.clamp_to_word(len(self._handshake))
        status_registers = StatusRegisters(
            registers.MAP_VERSION,
            self._heartbeat,
            flags,
            state.rule_set,
            waiting_count,
            self._run_id,
        )
        return registers.encode_registers(status_registers, body)

    def _write_register(self, address: int, value: int) -> None:
        """A PLC writes its whole block in every cycle, so only a change means anything."""
        initial_value = None if address == registers.RULE_SET else 0  # rule set 0 is a request too
        is_new = value != self._written.get(address, initial_value)
        self._written[address] = value
        if address == registers.CONTROL:
            self._handshake.write(Control(value))
        elif address == registers.PLC_HEARTBEAT and is_new:
            self._plc_heartbeat_at = time.monotonic()
        elif address == registers.RULE_SET and is_new:
            self.send_reply(RuleSetRequest(value))
        elif address == registers.PLC_ID_LOW:
            plc_id = self._written.get(registers.PLC_ID_HIGH, 0) << 16 | value
            if plc_id != self._plc_id:
                self._plc_id = plc_id
                self.send_reply(PlcId(plc_id, time.monotonic()))


async def _get_bind_error(host: str, port: int) -> str:
    """Bind again and return the error message, which pymodbus does not expose."""
    try:
        (await asyncio.get_running_loop().create_server(asyncio.Protocol, host, port)).close()
    except OSError as error:
        return str(error)
    return "the port was in use"
