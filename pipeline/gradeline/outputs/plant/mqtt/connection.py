"""One connection to an MQTT broker. It is never reused, so paho's unbounded queue stays empty."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from gradeline.outputs.plant.mqtt.credentials import create_tls_context, read_password
from gradeline.settings.plant import MqttSettings

KEEP_ALIVE_S = 5
OFFLINE_STATUS_TIMEOUT_S = 1.0
MAX_WINDOW = 16  # MQTT 3.1.1 cannot state a limit, and Mosquitto allows 20
MAX_PACKET_BYTES = 268_435_455  # of the protocol
# Of a PUBLISH: the fixed header, the topic's length, the packet id and the properties' length.
HEADER_BYTES = 5 + 2 + 2 + 1
RETAIN_NOT_SUPPORTED, QOS_NOT_SUPPORTED = 0x9A, 0x9B  # reason codes in CONNACK
OFFLINE = b'{"format_version":1,"state":"%s","ready":false}'


@dataclass
class BrokerLimits:
    """The limits in the last CONNACK (MQTT 5.0, 3.2.2.3). paho applies Server Keep Alive itself."""

    window: int = MAX_WINDOW  # unacknowledged PUBLISH packets, status messages included
    qos: int = 1
    can_retain: bool = True
    max_packet_bytes: int = MAX_PACKET_BYTES
    keep_alive_s: int = KEEP_ALIVE_S

    @property
    def rewind_s(self) -> float:
        """The seconds of verdicts to send again after a lost connection.

        QoS 0 has no acknowledgement, so this covers the time to detect a dead connection.
        """
        return 1.0 if self.qos else 3.0 * max(self.keep_alive_s, KEEP_ALIVE_S)

    def update(self, properties: object) -> None:
        """Take the limits from the `properties` of a CONNACK, which are None in MQTT 3.1.1."""
        self.window = min(getattr(properties, "ReceiveMaximum", MAX_WINDOW), MAX_WINDOW)
        self.qos = min(getattr(properties, "MaximumQoS", 1), 1)
        self.can_retain = bool(getattr(properties, "RetainAvailable", True))
        self.max_packet_bytes = getattr(properties, "MaximumPacketSize", MAX_PACKET_BYTES)
        self.keep_alive_s = getattr(properties, "ServerKeepAlive", KEEP_ALIVE_S)


class BrokerConnection:
    """The callbacks run in the asyncio loop, and none runs after `disconnect`.

    `limits` is updated in place, and shared between connections: the last will is sent before
    CONNACK. If the broker refuses the will's QoS or retain flag, `on_lost` gets None.
    """

    def __init__(
        self,
        settings: MqttSettings,
        limits: BrokerLimits,
        on_connected: Callable[[], None],
        on_acknowledged: Callable[[], None],
        on_lost: Callable[[str | None], None],
    ) -> None:
        self._on_connected = on_connected
        self._on_acknowledged = on_acknowledged
        self._on_lost = on_lost
        self._topic = settings.topic
        self._limits = limits
        self._is_connected = self._is_closed = False
        self.in_flight: set[int] = set()  # packet ids; at QoS 0, until the socket has taken them
        self._waiting_since = time.monotonic()
        self._client = client = _create_client(settings, f"{self._topic}@{socket.gethostname()}")
        client.will_set(f"{self._topic}/status", OFFLINE % b"lost", limits.qos, limits.can_retain)
        client.on_connect = self._wrap_for_event_loop(self._handle_connack)
        client.on_publish = self._wrap_for_event_loop(self._handle_puback)
        client.on_disconnect = self._wrap_for_event_loop(self._on_disconnect)
        self._connecting = asyncio.create_task(self._connect(settings.host, settings.broker_port))

    @property
    def free_slots(self) -> int:
        """How many more messages may be published now."""
        return self._limits.window - len(self.in_flight) if self._is_connected else 0

    @property
    def max_payload_bytes(self) -> int:
        """The largest payload that fits the broker's packet size, on either topic."""
        topic_bytes = len(f"{self._topic}/verdicts".encode())
        return self._limits.max_packet_bytes - HEADER_BYTES - topic_bytes

    def has_timed_out(self, timeout_s: float) -> bool:
        """Return whether a CONNACK or a PUBACK has been due for more than `timeout_s`."""
        is_waiting = bool(self.in_flight) or not self._is_connected
        return is_waiting and time.monotonic() - self._waiting_since > timeout_s

    def send_verdict(self, line: bytes) -> int:
        """Publish `line`, and return its packet id. The caller must check `free_slots`."""
        return self._publish("verdicts", line, retain=False).mid

    def send_status(self, status: bytes) -> paho.MQTTMessageInfo:
        """Publish `status`, retained if possible. The caller must check `free_slots`."""
        return self._publish("status", status, retain=self._limits.can_retain)

    def publish_offline_status(self) -> None:
        self._is_closed = True
        with contextlib.suppress(RuntimeError):
            self.send_status(OFFLINE % b"stopped").wait_for_publish(OFFLINE_STATUS_TIMEOUT_S)
        self._client.disconnect()
        self._client.loop_stop()

    def disconnect(self) -> None:
        """The broker then sends the last will, and paho's thread ends."""
        self._is_closed = True
        if isinstance(line := self._client.socket(), socket.socket):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(line, socket.SHUT_RDWR)  # beneath TLS, which paho is using

    def _publish(self, subtopic: str, payload: bytes, retain: bool) -> paho.MQTTMessageInfo:
        if not self.in_flight:
            self._waiting_since = time.monotonic()
        message = self._client.publish(
            f"{self._topic}/{subtopic}", payload, self._limits.qos, retain
        )
        self.in_flight.add(message.mid)
        return message

    async def _connect(self, host: str, port: int) -> None:
        try:
            await asyncio.to_thread(self._client.connect, host, port, KEEP_ALIVE_S)
        except (OSError, ValueError) as error:
            if not self._is_closed:
                self._on_lost(str(error))
            return
        if self._is_closed:
            self.disconnect()
        else:
            self._client.loop_start()

    def _wrap_for_event_loop(self, handle: Callable[..., None]) -> Callable[..., None]:
        loop = asyncio.get_running_loop()

        def deliver(*details: Any) -> None:
            if not self._is_closed:
                handle(*details)

        def handle_paho_callback(_client: object, _user: object, *details: Any) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(deliver, *details)

        return handle_paho_callback

    def _handle_connack(self, _flags: object, reason: paho.ReasonCode, properties: object) -> None:
        limits = self._limits
        if reason.value == QOS_NOT_SUPPORTED and limits.qos:
            limits.qos = 0
            self._on_lost(None)
        elif reason.value == RETAIN_NOT_SUPPORTED and limits.can_retain:
            limits.can_retain = False
            self._on_lost(None)
        elif reason.is_failure:
            self._on_lost(f"it refused the connection: {reason}")
        else:
            limits.update(properties)
            self._is_connected = True
            self._on_connected()

    def _handle_puback(self, packet_id: int, reason: paho.ReasonCode, _properties: object) -> None:
        if reason.is_failure:
            self._on_lost(f"it refused a message: {reason}")
        else:
            self.in_flight.discard(packet_id)
            self._waiting_since = time.monotonic()
            self._on_acknowledged()

    def _on_disconnect(
        self, flags: paho.DisconnectFlags, reason: paho.ReasonCode, _properties: object
    ) -> None:
        detail = f": {reason}" if flags.is_disconnect_packet_from_server else ""
        self._on_lost(f"the connection was closed{detail}")


def _create_client(settings: MqttSettings, default_id: str) -> paho.Client:
    client = paho.Client(
        CallbackAPIVersion.VERSION2,
        settings.client_id or default_id,
        protocol=paho.MQTTv311 if settings.protocol == "3.1.1" else paho.MQTTv5,
        reconnect_on_failure=False,
    )
    if context := create_tls_context(settings):
        client.tls_set_context(context)
    if settings.username:
        client.username_pw_set(settings.username, read_password(settings))
    return client
