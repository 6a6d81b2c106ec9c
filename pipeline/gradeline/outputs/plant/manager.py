"""Send verdicts and the daemon's state to the plant outputs, and receive PLC requests."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from gradeline.monitoring.status import DaemonStatus
from gradeline.outputs.plant import messages
from gradeline.outputs.plant.modbus.handshake import encode_body, encode_plan
from gradeline.outputs.plant.process import OutputProcess
from gradeline.outputs.plant.registry import get_enabled_outputs
from gradeline.settings.config import Config
from gradeline.sources.input_queue import InputPiece
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.result import Result

MAX_UNCLAIMED_IDS = 10_000


class Delivery(NamedTuple):
    """A result, its monotonic deadline, and the grades and index of the rule set that graded it."""

    result: Result
    deadline: float
    grades: list[str]
    rule_set: int


class OutputManager:
    """Owns one process for each output in `config`.

    `select_rule_set` and `select_lot` get the peers' requests, the latter with the output's name.
    """

    def __init__(
        self,
        config: Config,
        status: DaemonStatus,
        select_rule_set: Callable[[int], None],
        select_lot: Callable[[Lot | None, str], None],
    ) -> None:
        self._status = status
        self._select_rule_set = select_rule_set
        self._select_lot = select_lot
        self._processes = [
            OutputProcess(
                name,
                messages.Start(table.model_dump(mode="json"), config.store.path, time.time()),
                status.alarms,
            )
            for name, table in get_enabled_outputs(config).items()
        ]
        self._unclaimed_ids: deque[messages.PlcId] = deque(maxlen=MAX_UNCLAIMED_IDS)
        self._last_id = 0
        self._sequence = 0
        self._state = messages.State()
        self._state_sent_at = 0.0

    @property
    def has_started(self) -> bool:
        """Whether every output is listening or has reported an error."""
        return all(process.has_reported for process in self._processes)

    @property
    def has_ended(self) -> bool:
        return all(process.has_ended for process in self._processes)

    def poll_outputs(self) -> None:
        """Handle requests and send the heartbeat. Call it in every iteration of the event loop."""
        for process in self._processes:
            for request in process.receive():
                if isinstance(request, messages.RuleSetRequest):
                    self._select_rule_set(request.number)
                elif isinstance(request, messages.LotRequest):
                    self._select_lot(request.lot, request.channel)
                elif (
                    request.number != self._last_id
                ):  # a restarted process reports the last id again
                    self._unclaimed_ids.append(request)
                    self._last_id = request.number
        status = self._status
        has_changed = (status.state, status.rule_set) != (self._state.state, self._state.rule_set)
        if self._processes and (
            has_changed or time.monotonic() - self._state_sent_at > messages.STATE_INTERVAL_S
        ):
            self._state_sent_at = time.monotonic()
            self._state = _create_state_message(status)
            self._broadcast(self._state)
        self._flush()

    def claim_plc_id(self, input_piece: InputPiece, piece_id: str) -> int | None:
        """Return the PLC id that was current when `input_piece` passed, or None if it is claimed.

        Ids are matched by time, so a piece that only one side detected shifts no other id.
        `piece_id` is used in the alarm message.
        """
        plc_id = None
        passed_at = input_piece.passed_at or input_piece.arrived_at
        while self._unclaimed_ids and self._unclaimed_ids[0].written_at <= passed_at:
            plc_id = self._unclaimed_ids.popleft().number
        if self._last_id and not plc_id:
            self._status.alarms.raise_alarm(
                "plc_id", f"the PLC gave no new id for piece {piece_id}"
            )
        return plc_id or None

    def deliver(self, deliveries: list[Delivery]) -> None:
        """Send `deliveries` to every output, in order and without blocking."""
        for result, deadline, grades, rule_set in deliveries if self._processes else ():
            self._sequence += 1
            line = None
            for process in self._processes:
                if process.output_type.reads_store:
                    line = line or result.to_json()
                    process.send(messages.Verdict(self._sequence, msgspec.Raw(line)))
                else:
                    body = encode_body(result, self._sequence, grades, rule_set)
                    optional_deadline = None if math.isinf(deadline) else deadline
                    process.send(
                        messages.SorterVerdict(
                            self._sequence, optional_deadline, body, encode_plan(result)
                        )
                    )
        self._flush()

    def stop(self, timeout_s: float) -> None:
        """Ask the outputs to drain and exit. Each gives up after `timeout_s` without progress."""
        self._broadcast(messages.Stop(timeout_s))

    def close(self) -> None:
        """Kill the output processes."""
        for process in self._processes:
            process.close()

    def _broadcast(self, message: messages.State | messages.Stop) -> None:
        for process in self._processes:
            process.send(message)

    def _flush(self) -> None:
        for process in self._processes:
            process.flush()


def _create_state_message(status: DaemonStatus) -> messages.State:
    return messages.State(
        state=status.state,
        faults=status.get_faults(),
        alarms=sorted({alarm["alarm"] for alarm in status.alarms.get_active()}),
        is_busy=status.is_busy,
        model=status.model,
        rules=status.rules,
        rule_set=status.rule_set,
        lot=status.lot,
    )
