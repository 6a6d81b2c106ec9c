"""Run the console's HTTP server.

The daemon runs this module with a listening socket's descriptor as its argument. Standard input
has JSON lines: the `ConsoleOptions`, then a status snapshot at every interval.
"""

import gc
import json
import os
import signal
import socket
import sys
import threading
import time

import uvicorn

from gradeline.web.app import create_app
from gradeline.web.context import AppContext
from gradeline.web.options import ConsoleOptions
from gradeline.web.security.tls import ensure_self_signed_certificate

MAX_CONNECTIONS = 500
SHUTDOWN_TIMEOUT_S = 2
NICENESS = 5  # the same as the workers'


def create_server(context: AppContext, listener: socket.socket) -> uvicorn.Server:
    """Return a server for `context` on the port of `listener`, with TLS if it is configured."""
    settings = context.options.settings
    certificate, private_key = settings.certificate, settings.private_key
    if settings.is_self_signed:
        certificate, private_key = map(str, ensure_self_signed_certificate(settings))
    config = uvicorn.Config(
        create_app(context, listener.getsockname()[1]),
        log_level="error",
        server_header=False,
        proxy_headers=False,
        access_log=False,
        ws="none",
        lifespan="off",
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        ssl_certfile=certificate,
        ssl_keyfile=private_key,
    )
    return uvicorn.Server(config)


def serve(context: AppContext, listener: socket.socket) -> None:
    """Serve `context` on `listener` until the process is interrupted."""
    server = create_server(context, listener)
    gc.freeze()  # a full collection of the imported modules would delay a response by 80 ms
    server.run([listener])


def _read_daemon_status(context: AppContext) -> None:
    for line in sys.stdin:
        context.daemon_status = json.loads(line)
        context.daemon_status_at = time.monotonic()
    os._exit(0)  # the pipe closes however the daemon ends


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a reload may be sent to the whole service
    os.nice(NICENESS)
    app_context = AppContext(ConsoleOptions.model_validate(json.loads(sys.stdin.readline())))
    app_context.daemon_status = json.loads(sys.stdin.readline() or "null")
    threading.Thread(target=_read_daemon_status, args=(app_context,), daemon=True).start()
    serve(app_context, socket.socket(fileno=int(sys.argv[1])))
