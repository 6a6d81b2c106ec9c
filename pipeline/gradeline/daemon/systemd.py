"""The sd_notify protocol."""

import contextlib
import os
import socket


def notify(message: str) -> None:
    """Send `message` to $NOTIFY_SOCKET without blocking. Does nothing if it is unset."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket,
            contextlib.suppress(OSError),
        ):
            notify_socket.setblocking(False)
            notify_socket.sendto(
                message.encode(), "\0" + address[1:] if address[0] == "@" else address
            )
