"""Protection against CSRF, DNS rebinding and oversized requests, and the security headers."""

import ipaddress
import socket
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gradeline.settings.console import ConsoleSettings, is_loopback

MAX_BODY_BYTES = 2_000_000
MAX_BODY_BYTES_BY_PATH = {"/api/templates/samples": 40_010_000}  # a file of 30 MB in Base64
SAFE_METHODS = ("GET", "HEAD")
SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'; "
        "object-src 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class SecurityMiddleware:
    """Rejects cross-site requests to `app`, and adds `SECURITY_HEADERS` to every response."""

    def __init__(self, app: ASGIApp, settings: ConsoleSettings) -> None:
        self._app = app
        self._has_login = bool(settings.users)
        hostname = socket.gethostname()
        names = (settings.host, hostname, f"{hostname}.local", *settings.names)
        self._allowed_names = {name.lower() for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        rejection = self._check_request(scope["method"], scope["path"], Headers(scope=scope))
        app = JSONResponse({"detail": rejection[1]}, rejection[0]) if rejection else self._app
        await app(scope, receive, send_with_headers)

    def _check_request(self, method: str, path: str, headers: Headers) -> tuple[int, str] | None:
        """Return the status code and message to reject the request with, or None to allow it."""
        host = headers.get("host", "").lower()
        if not self._is_allowed_host(host):
            return HTTPStatus.FORBIDDEN, "this host name is not among the config's console.names"
        is_navigation = (method, path, headers.get("sec-fetch-dest")) == ("GET", "/", "document")
        is_same_origin = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        origin = headers.get("origin", f"http://{host}").lower()
        if not (is_same_origin or is_navigation) or origin not in (
            f"http://{host}",
            f"https://{host}",
        ):
            return HTTPStatus.FORBIDDEN, "another site may not use the console"
        if method in SAFE_METHODS:
            return None
        # A cross-origin request of this type needs a CORS preflight, which is never granted.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send application/json"
        if "transfer-encoding" in headers:
            return HTTPStatus.LENGTH_REQUIRED, "send a Content-Length"
        max_bytes = MAX_BODY_BYTES_BY_PATH.get(path, MAX_BODY_BYTES)
        if int(headers.get("content-length", 0)) > max_bytes:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the limit is {max_bytes:,} bytes"
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """Check the Host header. An IP address is safe, because DNS rebinding needs a name."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if not self._has_login or is_loopback(name):
                return is_loopback(name)
            return name in self._allowed_names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False
