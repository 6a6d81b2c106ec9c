"""Listening TCP sockets."""

import socket

from gradeline_stages.core.errors import UsageError

BIND_RETRY_S = 2.0  # for an address that is not up yet, or a port that is in use


def create_listener(table_name: str, host: str, port: int) -> socket.socket:
    """Listen on `host` and `port`. Raises UsageError, naming the config table `table_name`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(
            f"{table_name}: cannot listen on {host}:{port}: {error.strerror}"
        ) from error
    # Connections inherit this. Without it, each response waits 40 ms between headers and body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
