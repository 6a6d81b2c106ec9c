"""An MQTT 5 broker that enforces the limits in its CONNACK, written from the OASIS standard.

Mosquitto cannot replace it: it acknowledges each QoS 1 packet before it reads the next, so it
never detects that Receive Maximum was exceeded.
"""

import contextlib
import json
import select
import socket
import struct
import threading

CONNECT = 1
PUBLISH = 3
PINGREQ = 12
DISCONNECT = 14
WILL_QOS_MASK = 0x18
WILL_RETAIN = 0x20
IDLE_S = 0.02  # acknowledgements are withheld until the client has sent nothing for this long


class StrictBroker:
    """Serves one client at a time. `violations` names each limit that a PUBLISH exceeded."""

    def __init__(
        self,
        receive_maximum=65535,
        max_qos=1,
        can_retain=True,
        max_packet_bytes=1 << 20,
        keep_alive_s=60,
    ):
        self._receive_maximum = receive_maximum
        self._max_qos = max_qos
        self._can_retain = can_retain
        self._max_packet_bytes = max_packet_bytes
        self._properties = struct.pack(
            ">BHBBBBBIBH",
            *(0x21, receive_maximum, 0x24, max_qos, 0x25, can_retain),
            *(0x27, max_packet_bytes, 0x13, keep_alive_s),
        )
        self.verdicts = []
        self.states = []
        self.violations = []
        self.ping_count = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_clients(self):
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as client, contextlib.suppress(OSError, IndexError):
                    self._serve_client(client)

    def _serve_client(self, client):
        unacknowledged = []
        while True:
            if unacknowledged and not select.select([client], [], [], IDLE_S)[0]:
                client.sendall(b"".join(b"\x40\x02" + packet_id for packet_id in unacknowledged))
                unacknowledged.clear()
            header, body, packet_bytes = read_packet(client)
            if header >> 4 == CONNECT and not self._answer_connect(client, flags=body[7]):
                return
            if header >> 4 == DISCONNECT:
                return
            if header >> 4 == PINGREQ:
                self.ping_count += 1
                client.sendall(b"\xd0\x00")
            if header >> 4 != PUBLISH:
                continue
            qos = header >> 1 & 3
            topic_end = 2 + int.from_bytes(body[:2])
            if qos:
                unacknowledged.append(body[topic_end : topic_end + 2])
            for name, reason_code, is_exceeded in (
                ("Receive Maximum", 0x93, len(unacknowledged) > self._receive_maximum),
                ("Maximum Packet Size", 0x95, packet_bytes > self._max_packet_bytes),
                ("Retain Available", 0x9A, header & 1 > self._can_retain),
                ("Maximum QoS", 0x9B, qos > self._max_qos),
            ):
                if is_exceeded:
                    self.violations.append(name)
                    client.sendall(bytes([DISCONNECT << 4, 2, reason_code, 0]))
                    return
            messages = self.verdicts if body[:topic_end].endswith(b"verdicts") else self.states
            messages.append(json.loads(body[topic_end + 2 * qos + 1 :]))

    def _answer_connect(self, client, flags):
        """Return whether the connection is accepted, which depends on its last will."""
        reason_code = 0
        if (flags & WILL_QOS_MASK) >> 3 > self._max_qos:
            reason_code = 0x9B
        elif flags & WILL_RETAIN and not self._can_retain:
            reason_code = 0x9A
        properties = b"" if reason_code else self._properties
        header = [0x20, 3 + len(properties), 0, reason_code, len(properties)]
        client.sendall(bytes(header) + properties)
        return not reason_code


def read_packet(client):
    """Return the first byte, the body and the total size. Raises IndexError at end of file."""
    header = client.recv(1)[0]
    body_bytes = 0
    for index in range(4):
        digit = client.recv(1)[0]
        body_bytes |= (digit & 0x7F) << 7 * index
        if digit < 0x80:
            break
    body = client.recv(body_bytes, socket.MSG_WAITALL) if body_bytes else b""
    return header, body, 2 + index + body_bytes
