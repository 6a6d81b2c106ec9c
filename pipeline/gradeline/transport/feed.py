"""The sockets of the line feed: a frame grabber pushes, and the daemon pulls."""

from collections.abc import Sequence
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

MAX_BLOCK_BYTES = 64 << 20
MAX_QUEUED_BLOCKS = 16


class FeedReceiver:
    """A PULL socket bound to `address`. Raises OSError if it cannot bind."""

    def __init__(self, address: str) -> None:
        self._socket = zmq.Context().socket(zmq.PULL)
        self._socket.rcvhwm = MAX_QUEUED_BLOCKS
        self._socket.maxmsgsize = MAX_BLOCK_BYTES
        self._events = self._socket.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._sender_count = 0
        try:
            self._socket.bind(address)
        except zmq.ZMQError as error:
            self.close()
            raise OSError(f"cannot listen on {address}: {error}") from error

    def receive(self, timeout_s: float) -> list[Any] | None:
        """Return the frames of the next message, or None after `timeout_s` seconds."""
        if not self._socket.poll(round(timeout_s * 1000)):
            return None
        return [frame.buffer for frame in self._socket.recv_multipart(copy=False)]

    @property
    def has_sender(self) -> bool:
        while self._events.poll(0):
            is_new = recv_monitor_message(self._events)["event"] == zmq.EVENT_ACCEPTED
            self._sender_count += 1 if is_new else -1
        return self._sender_count > 0

    def close(self) -> None:
        self._socket.context.destroy(linger=0)


class FeedSender:
    """A PUSH socket connected to `address`. Raises OSError if that is invalid."""

    def __init__(self, address: str) -> None:
        self._socket = zmq.Context().socket(zmq.PUSH)
        self._socket.sndhwm = MAX_QUEUED_BLOCKS
        self._socket.immediate = True
        try:
            self._socket.connect(address)
        except zmq.ZMQError as error:
            raise OSError(f"cannot connect to {address}: {error}") from error

    def send(self, frames: Sequence[Any]) -> None:
        """Send `frames`, blocking while the queue is full. They must not be modified afterwards."""
        self._socket.send_multipart(frames, copy=False)

    def close(self, linger_s: float) -> None:
        self._socket.context.destroy(linger=round(linger_s * 1000))
