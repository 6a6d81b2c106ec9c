"""Request the status of a running daemon."""

import http.client
import json
from contextlib import closing
from typing import Any

from gradeline_stages.core.errors import GradelineError

REQUEST_TIMEOUT_S = 5
STATUS_KEYS = {"state", "uptime_s", "model", "rules", "alarms", "problems"}


def fetch_daemon_status(host: str, port: int) -> dict[str, Any]:
    """Return the decoded `/status` of the daemon at `host`:`port`.

    Raises GradelineError if nothing answers there, or another program does.
    """
    connection = http.client.HTTPConnection(host, port, timeout=REQUEST_TIMEOUT_S)
    try:
        with closing(connection):
            connection.request("GET", "/status")
            status = json.load(connection.getresponse())
        if not (isinstance(status, dict) and status.keys() >= STATUS_KEYS):
            raise ValueError("the response is not a daemon's status")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise GradelineError(f"no daemon answers on {host}:{port}: {error}") from error
    return status
