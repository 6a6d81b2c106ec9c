"""The OPC UA address space. Names follow OPC 40100 (Machine Vision), with built-in types."""

import itertools
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
from asyncua import Node, Server, ua
from asyncua.ua import VariantType

from gradeline.outputs.plant.base import SendReply
from gradeline.outputs.plant.messages import LotRequest, State
from gradeline.outputs.plant.replay_buffer import Cursor, ReplayBuffer
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.lot import Lot, create_lot
from gradeline_stages.core.result import Result

NAMESPACE = "urn:gradeline:1"
MAX_RESULTS_PER_CALL = 200
MAX_BYTES_PER_CALL = 1 << 20  # clients limit the message size
COMPLETED = 1
FAILED = 4
EVENT_FIELDS = {
    **dict.fromkeys(("ResultId", "PartId", "JobId", "ResultContent"), VariantType.String),
    **dict.fromkeys(("InternalRecipeId", "InternalConfigurationId"), VariantType.String),
    "IsPartial": VariantType.Boolean,
    "ResultState": VariantType.Int32,
    "CreationTime": VariantType.DateTime,
    # The rest are not in the standard.
    "Sequence": VariantType.UInt64,
    **dict.fromkeys(("Status", "Grade", "SorterGrade", "Lot"), VariantType.String),
}
LOT_ARGUMENT_TYPES = {
    **dict.fromkeys(("Lot", "Order", "Supplier"), VariantType.String),
    "ThicknessMm": VariantType.Double,
}


def _get_variable_values(state: State) -> dict[str, bool | str | float]:
    lot = state.lot or Lot()
    return {
        "State": state.state,
        "Ready": state.is_ready,
        "Busy": state.is_busy,
        "Fault": bool(state.faults),
        "Alarms": " ".join(state.alarms),
        "InternalRecipeId": state.rules,
        "InternalConfigurationId": state.model,
        "Lot": lot.name,
        "Order": lot.order,
        "Supplier": lot.supplier,
        "ThicknessMm": lot.thickness_mm or 0.0,
    }


class AddressSpace:
    """The nodes of `server`. `GetResultsAfter` with an empty id begins at the cursor `start`.

    `SetLot` passes its request to `send_reply`.
    """

    def __init__(
        self, server: Server, replay_buffer: ReplayBuffer, start: Cursor, send_reply: SendReply
    ) -> None:
        self._send_reply = send_reply
        self._server = server
        self._replay_buffer = replay_buffer
        self._start = start
        self._variable_values = _get_variable_values(State())
        self.fetched_at = 0.0  # when a client last caught up on something

    async def create(self) -> None:
        """Add the object, its variables and methods, and the event type to the server."""
        self._namespace = await self._server.register_namespace(NAMESPACE)
        system = await self._server.nodes.objects.add_object_with_id(
            *self._create_node_names("VisionSystem")
        )
        for name, value in self._variable_values.items():
            await system.add_variable_with_id(
                *self._create_node_names(name), ua.Variant.from_python(value)
            )
        event_type = await self._server.nodes.base_event_type.add_object_type_with_id(
            *self._create_node_names("ResultReadyEventType")
        )
        for name, variant_type in EVENT_FIELDS.items():
            await event_type.add_property(
                self._namespace, name, ua.get_default_value(variant_type), variant_type
            )
        # From the Server object too, which is where most clients subscribe.
        self._generators = [
            await self._server.get_event_generator(event_type.nodeid, emitter)
            for emitter in (system.nodeid, self._server.nodes.server.nodeid)
        ]
        for generator in self._generators:
            generator.event.SourceNode = system.nodeid
            generator.event.SourceName = "VisionSystem"
        await self._add_method(system, "GetResultById", self._get_result_by_id, "Result")
        await self._add_method(
            system, "GetResultsAfter", self._get_results_after, "Results", is_list=True
        )
        lot_arguments = [
            ua.Argument(name, ua.NodeId(ua.Int32(variant_type.value)), ua.ValueRank.Scalar)
            for name, variant_type in LOT_ARGUMENT_TYPES.items()
        ]
        await system.add_method_with_id(
            *self._create_node_names("SetLot"), self._set_lot, lot_arguments, []
        )

    async def update_state(self, state: State) -> None:
        """Write the variables that differ in `state`."""
        for name, value in _get_variable_values(state).items():
            if value != self._variable_values[name]:
                self._variable_values[name] = value
                await self._server.get_node(self._create_node_names(name)[0]).write_value(value)

    async def publish_result(self, line: bytes, sequence: int, job_id: str) -> None:
        """Fire the event of the JSON result `line`, with `sequence` and `job_id` as fields."""
        result = msgspec.json.decode(line, type=Result)
        fields = {
            "ResultId": result.piece_id,
            "PartId": str(result.plc_id or result.piece_id),
            "JobId": job_id,
            "ResultContent": line.decode(),
            "InternalRecipeId": result.rules,
            "InternalConfigurationId": result.model,
            "IsPartial": False,
            "ResultState": FAILED if result.status == "failed" else COMPLETED,
            "CreationTime": result.graded_at and datetime.fromisoformat(result.graded_at),
            "Sequence": sequence,
            "Status": result.status,
            "Grade": result.grade or "",
            "SorterGrade": result.sorter_grade or "",
            "Lot": result.lot.name if result.lot else "",
        }
        for generator in self._generators:
            vars(generator.event).update(fields)
            await generator.trigger(message=f"{result.piece_id}: {result.status}")

    def _create_node_names(self, name: str) -> tuple[ua.NodeId, ua.QualifiedName]:
        node_id = ua.NodeId(ua.String(name), ua.Int16(self._namespace))
        return node_id, ua.QualifiedName(name, self._namespace)

    async def _add_method(
        self,
        parent: Node,
        name: str,
        handler: Callable[[str], Any],
        output_name: str,
        is_list: bool = False,
    ) -> None:
        """Add the method `name`, which calls `handler` with a result id. None is BadNotFound."""

        async def call(_: object, *arguments: ua.Variant) -> Any:
            if len(arguments) != 1 or not isinstance(arguments[0].Value, str | None):
                return ua.StatusCode("BadInvalidArgument")
            return_value = handler(arguments[0].Value or "")
            if return_value is None:
                return ua.StatusCode("BadNotFound")
            return [ua.Variant(return_value, VariantType.String)]

        string_type = ua.NodeId(ua.Int32(ua.ObjectIds.String))
        input_arguments = [ua.Argument("ResultId", string_type, ua.ValueRank.Scalar)]
        rank = ua.ValueRank.OneDimension if is_list else ua.ValueRank.Scalar
        await parent.add_method_with_id(
            *self._create_node_names(name),
            call,
            input_arguments,
            [ua.Argument(output_name, string_type, rank)],
        )

    async def _set_lot(self, _: object, *arguments: ua.Variant) -> Any:
        try:
            name, order, supplier, thickness_mm = msgspec.convert(
                [argument.Value for argument in arguments],
                tuple[str | None, str | None, str | None, float | None],
            )
            # A PLC's REAL has 7 digits: 22.1 arrives as 22.100000381.
            lot = create_lot(name, order, supplier, round(thickness_mm or 0, 3) or None)
        except msgspec.ValidationError, UsageError:
            return ua.StatusCode("BadInvalidArgument")
        self._send_reply(LotRequest(lot, "opcua"))
        return []

    def _get_result_by_id(self, result_id: str) -> str | None:
        item = self._replay_buffer.find(result_id)
        return item.line.decode() if item else None

    def _get_results_after(self, result_id: str) -> list[str] | None:
        item = self._replay_buffer.find(result_id) if result_id else None
        if result_id and not item:
            return None
        items = self._replay_buffer.get_after(
            item.cursor if item else self._start, MAX_RESULTS_PER_CALL
        )
        if items:
            self.fetched_at = time.monotonic()
        offsets = itertools.accumulate((len(item.line) for item in items), initial=0)
        return [
            verdict.line.decode()
            for verdict, offset in zip(items, offsets, strict=False)
            if offset < MAX_BYTES_PER_CALL
        ]
