"""ZeroMQ ROUTER and DEALER sockets between a pool and its workers.

Neither end has a high-water mark, at which ZeroMQ would drop messages: the pool bounds what is
in flight by giving each worker only a few pieces at a time.
"""

import contextlib
import fcntl
import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import zmq

# As plain integers: arithmetic on pyzmq's enums costs more than sending a message.
_EVENTS = int(zmq.EVENTS)
_READABLE = int(zmq.POLLIN)
_MORE = int(zmq.SNDMORE)
_PREFIX = "gradeline-hub-"
_MAX_DIRECTORY_BYTES = 70  # a socket's path may have about 100 bytes


def create_socket(socket_type: int) -> zmq.Socket:
    """Return a socket of `socket_type` in a new context, with no high-water marks or linger."""
    socket = zmq.Context().socket(socket_type)
    socket.sndhwm = socket.rcvhwm = socket.linger = 0
    return socket


def has_message(socket: zmq.Socket) -> bool:
    return bool(int(socket.getsockopt(_EVENTS)) & _READABLE)


def _send_frames(socket: zmq.Socket, frames: Sequence[Any]) -> None:
    """Only large frames are shared rather than copied."""
    for frame in frames[:-1]:
        socket.send(frame, _MORE, copy=False)
    socket.send(frames[-1], copy=False)


def _receive_frames(socket: zmq.Socket) -> list[Any]:
    frames = [socket.recv(copy=False)]
    while frames[-1].more:
        frames.append(socket.recv(copy=False))
    return [frame.buffer for frame in frames]


class IpcServer:
    """Listens in a new temporary directory that only this user can access."""

    def __init__(self) -> None:
        is_short = len(tempfile.gettempdir().encode()) < _MAX_DIRECTORY_BYTES
        parent = Path(tempfile.gettempdir() if is_short else "/tmp")
        _remove_stale_directories(parent)
        self.directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        self._lock = os.open(self.directory, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._socket = create_socket(zmq.ROUTER)
        self._socket.bind(f"ipc://{self.directory}/hub")
        self._poller = zmq.Poller()
        self._poller.register(self._socket, _READABLE)

    def send(self, worker: bytes, frames: Sequence[Any]) -> None:
        _send_frames(self._socket, [worker, *frames])

    def add_wake_sockets(self, sockets: Sequence[zmq.Socket]) -> None:
        """Make `receive` also return when one of `sockets` is readable."""
        for socket in sockets:
            self._poller.register(socket, _READABLE)

    def receive(
        self, timeout_s: float, wake_fd: int | None = None
    ) -> Iterator[tuple[bytes, list[Any]]]:
        """Yield (worker name, frames), waiting up to `timeout_s` or for `wake_fd`."""
        if wake_fd is not None and wake_fd not in self._poller:
            self._poller.register(wake_fd, _READABLE)
        self._poller.poll(math.ceil(timeout_s * 1000))
        while has_message(self._socket):
            worker, *frames = _receive_frames(self._socket)
            yield bytes(worker), frames

    def close(self) -> None:
        self._socket.context.destroy()
        shutil.rmtree(self.directory, ignore_errors=True)
        os.close(self._lock)


def _remove_stale_directories(parent: Path) -> None:
    """Remove the unlocked directories in `parent`, which killed servers have left."""
    for socket in parent.glob(f"{_PREFIX}*/hub"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, lock := os.open(socket.parent, os.O_RDONLY | os.O_NOFOLLOW))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if socket.is_socket() and os.fstat(lock).st_uid == os.getuid():
                socket.unlink()
                socket.parent.rmdir()


class IpcClient:
    """A worker's connection to the server in `server_directory`, with the routing id `name`."""

    def __init__(self, server_directory: Path, name: bytes) -> None:
        self._socket = create_socket(zmq.DEALER)
        self._socket.routing_id = name
        self._socket.connect(f"ipc://{server_directory}/hub")

    def send(self, frames: Sequence[Any]) -> None:
        _send_frames(self._socket, frames)

    @property
    def has_message(self) -> bool:
        return has_message(self._socket)

    def receive(self) -> list[Any]:
        return _receive_frames(self._socket)
