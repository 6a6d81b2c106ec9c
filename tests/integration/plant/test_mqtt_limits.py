"""The MQTT output keeps each limit that a broker states in CONNACK."""

import asyncio
import contextlib
from contextlib import closing

import pytest

from gradeline.settings.plant import MqttSettings
from support.mqtt_broker import StrictBroker
from support.plant_outputs import Outputs, get_piece_ids
from support.polling import wait_until

pytest.importorskip("paho")
PIECE_IDS = [str(index) for index in range(40)]


@contextlib.contextmanager
def connect_output(directory, **limits):
    with (
        closing(StrictBroker(**limits)) as broker,
        closing(Outputs(directory, f"mqtt.port = {broker.port}")) as outputs,
    ):
        yield outputs, broker


@pytest.mark.parametrize(
    "limits",
    [
        {"receive_maximum": 10},
        {"receive_maximum": 1},
        {"max_qos": 0, "can_retain": False},
        {"max_packet_bytes": 150},
    ],
    ids=str,
)
def test_every_verdict_arrives_once_within_the_limits(tmp_path, limits):
    with connect_output(tmp_path, **limits) as (outputs, broker):
        outputs.deliver_results(*PIECE_IDS)
        wait_until(lambda: outputs.get_count("mqtt_delivered") == 40 or broker.violations)
        assert broker.violations == [] and not outputs.get_alarm_message("mqtt")
        wait_until(lambda: len(broker.verdicts) == 40 and broker.states[-1]["ready"])
        outputs.stop(timeout_s=60)
        wait_until(lambda: broker.states[-1]["state"] == "stopped")
    assert get_piece_ids(broker.verdicts) == PIECE_IDS and broker.violations == []


def test_a_verdict_is_abridged_only_if_it_exceeds_the_packet_size(tmp_path):
    with connect_output(tmp_path, max_packet_bytes=1000) as (outputs, broker):
        outputs.deliver_results("small", reasons=["x"])
        outputs.deliver_results("large", reasons=["x" * 1000])
        wait_until(lambda: len(broker.verdicts) == 2)
    assert [verdict.get("abridged") for verdict in broker.verdicts] == [None, True]


def test_a_verdict_that_cannot_fit_is_counted_and_blocks_no_other(tmp_path):
    with connect_output(tmp_path, max_packet_bytes=1000) as (outputs, broker):
        outputs.deliver_results("x" * 1000, "next")
        wait_until(lambda: outputs.get_count("mqtt_delivered") or broker.violations)
        assert outputs.get_count("mqtt_dropped") == 1 and "mqtt" in outputs.get_alarm_message(
            "output_lost"
        )
    assert get_piece_ids(broker.verdicts) == ["next"]


def test_server_keep_alive_replaces_the_clients_own(monkeypatch):
    from gradeline.outputs.plant.mqtt.connection import BrokerConnection, BrokerLimits

    async def wait_for_ping():
        connection = BrokerConnection(
            MqttSettings(port=broker.port), BrokerLimits(), print, print, print
        )
        await asyncio.to_thread(wait_until, lambda: broker.ping_count)
        connection.disconnect()

    monkeypatch.setattr("gradeline.outputs.plant.mqtt.connection.KEEP_ALIVE_S", 3600)
    with closing(StrictBroker(keep_alive_s=1)) as broker:
        asyncio.run(wait_for_ping())
    assert broker.ping_count >= 1
