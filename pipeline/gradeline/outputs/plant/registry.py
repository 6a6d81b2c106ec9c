"""The plant output types. Each name is also that of a config table, an extra and an alarm."""

import importlib.util
from typing import NamedTuple

from gradeline.outputs.plant.mqtt.credentials import check_credentials
from gradeline.settings.config import Config
from gradeline_stages.core import extras
from gradeline_stages.core.schema import Schema


class OutputType(NamedTuple):
    title: str
    library: str
    reference: str
    reads_store: bool = True  # whether its peer can catch up from the store


OUTPUT_TYPES = {
    "modbus": OutputType(
        "Modbus TCP",
        "pymodbus",
        "gradeline.outputs.plant.modbus.server:ModbusOutput",
        reads_store=False,
    ),
    "opcua": OutputType("OPC UA", "asyncua", "gradeline.outputs.plant.opcua.server:OpcUaOutput"),
    "mqtt": OutputType("MQTT", "paho", "gradeline.outputs.plant.mqtt.publisher:MqttOutput"),
}


def _check_library(name: str) -> None:
    """Raise UsageError if the library of the output `name` is not installed."""
    output_type = OUTPUT_TYPES[name]
    if not importlib.util.find_spec(output_type.library):  # the daemon itself does not import it
        extras.require_extra(name, output_type.title, output_type.library)


def get_enabled_outputs(config: Config) -> dict[str, Schema]:
    """Return the output tables of `config` by name, after checking extras and credentials."""
    tables = {name: table for name in OUTPUT_TYPES if (table := getattr(config, name))}
    for name in tables:
        _check_library(name)
    if config.mqtt:
        check_credentials(config.mqtt)
    return tables
