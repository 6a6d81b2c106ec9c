"""ZeroMQ over TCP between a daemon and the workers on other machines. A message is one frame.

Sending never blocks, and a message may be lost with its connection: the daemon treats each new
connection as a new peer, and retries the tasks of the old one.
"""

import contextlib
from collections.abc import Callable, Iterator

import zmq
from zmq.utils.monitor import recv_monitor_message

from gradeline.transport.ipc import create_socket, has_message
from gradeline.transport.keys import KeyDirectory, KeyFile
from gradeline_stages.core.errors import GradelineError, UsageError

MAX_REPLY_BYTES = 256 << 20
# By default, TCP retransmits on a broken link for about 15 minutes, with exponential backoff.
RETRANSMIT_TIMEOUT_MS = 5000
CONNECT_TIMEOUT_MS = 2000
KEEPALIVE_IDLE_S = 10
KEEPALIVE_INTERVAL_S = 2
MAX_FAILED_HANDSHAKES = 3
_REJECTION_EVENTS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL


def _create_tcp_socket(socket_type: int, address: str, key: KeyFile | None) -> zmq.Socket:
    socket = create_socket(socket_type)
    socket.ipv6 = "[" in address
    socket.tcp_maxrt = RETRANSMIT_TIMEOUT_MS
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = KEEPALIVE_IDLE_S
    socket.tcp_keepalive_intvl = KEEPALIVE_INTERVAL_S
    if key:
        socket.curve_secretkey = bytes.fromhex(key.secret_key or "")
        socket.curve_publickey = bytes.fromhex(key.public_key)
    return socket


class TcpServer:
    """The daemon's socket. With `keys`, it uses CURVE and accepts only the listed workers.

    `on_auth_failure` is called with the host of each client whose key is not listed.
    """

    def __init__(
        self, address: str, keys: KeyDirectory | None, on_auth_failure: Callable[[str], None]
    ) -> None:
        self._keys = keys
        self._on_auth_failure = on_auth_failure
        self._socket = _create_tcp_socket(
            zmq.ROUTER, address, keys.load_daemon_key() if keys else None
        )
        self._socket.maxmsgsize = MAX_REPLY_BYTES
        # ZeroMQ asks here whether a key is admitted (ZAP, its RFC 27).
        self._zap_socket = self._socket.context.socket(zmq.REP)
        self._zap_socket.bind("inproc://zeromq.zap.01")
        self.sockets = (self._socket, self._zap_socket)
        if keys:
            self._socket.curve_server = True
            self._socket.zap_domain = b"gradeline"
        self._address = address

    def listen(self) -> str:
        """Bind, and return the address with its actual port. Retry on GradelineError."""
        try:
            self._socket.bind(self._address)
        except zmq.ZMQError as error:
            reason = zmq.strerror(error.errno or 0)
            raise GradelineError(
                f"remote.listen: cannot listen on {self._address}: {reason}"
            ) from error
        return self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def send(self, peer: bytes, message: bytes) -> None:
        self._socket.send_multipart([peer, message], copy=False)

    def receive(self) -> Iterator[tuple[bytes, str | None, memoryview]]:
        """Yield (peer id, key name, message) for each queued message, without blocking."""
        while has_message(self._zap_socket):
            self._check_key()
        while has_message(self._socket):
            peer, *_, message = self._socket.recv_multipart(copy=False)
            yield peer.bytes, str(message["User-Id"]) if self._keys else None, message.buffer

    def close(self) -> None:
        self._socket.context.destroy(linger=0)

    def _check_key(self) -> None:
        version, request, _, host, *_, public_key = self._zap_socket.recv_multipart()
        name = self._keys.find_name(public_key) if self._keys else None
        status = b"200" if name else b"400"
        self._zap_socket.send_multipart([version, request, status, b"", (name or "").encode(), b""])
        if not name:
            self._on_auth_failure(host.decode())


class TcpClient:
    """A worker's socket, which reconnects to `address` whenever the connection is lost."""

    def __init__(self, address: str, key: KeyFile | None) -> None:
        self._address = address
        self._failed_handshake_count = 0
        self._has_authenticated = False
        self._is_connected = False
        self._socket = _create_tcp_socket(zmq.DEALER, address, key)
        self._socket.immediate = True  # nothing is queued for a later connection
        self._socket.connect_timeout = CONNECT_TIMEOUT_MS
        if key:
            self._socket.curve_serverkey = bytes.fromhex(key.daemon_key or "")
        self._events = self._socket.get_monitor_socket(
            _REJECTION_EVENTS
            | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
            | zmq.EVENT_HANDSHAKE_SUCCEEDED
            | zmq.EVENT_DISCONNECTED
        )
        self.sockets = (self._socket,)
        try:
            self._socket.connect(address)
        except zmq.ZMQError as error:
            self._socket.context.destroy(linger=0)
            raise UsageError(f"--connect: {error}") from error

    def is_connected(self) -> bool:
        """Return whether the handshake has succeeded. Raises UsageError on a key mismatch."""
        while has_message(self._events):
            event = recv_monitor_message(self._events)["event"]
            self._is_connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            self._has_authenticated |= self._is_connected
            # A wrong daemon key closes the connection with no detail, as a network error does.
            self._failed_handshake_count += event == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise UsageError(f"{self._address} refused this worker: its key is not listed")
            if event & _REJECTION_EVENTS or (
                self._failed_handshake_count >= MAX_FAILED_HANDSHAKES
                and not self._has_authenticated
            ):
                raise UsageError(
                    f"{self._address} refused this worker: a daemon with keys needs a --key from "
                    "its own key directory, and one without takes none"
                )
        return self._is_connected

    def send(self, message: bytes) -> None:
        with contextlib.suppress(zmq.Again):
            self._socket.send(message, zmq.DONTWAIT, copy=False)

    def receive(self) -> Iterator[memoryview]:
        while has_message(self._socket):
            yield self._socket.recv(copy=False).buffer

    def close(self, linger_ms: int) -> None:
        self._socket.context.destroy(linger=linger_ms)
