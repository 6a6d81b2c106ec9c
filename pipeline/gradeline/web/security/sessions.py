"""Authentication by login session or token, and authorization by role."""

import logging
import secrets
import threading
import time
from collections import deque
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import BaseModel, Field

from gradeline.web.security.middleware import SAFE_METHODS
from gradeline.web.security.users import Role, User, read_users
from gradeline_stages.core.errors import UsageError

TOKEN_BYTES = 32
IDLE_TIMEOUT_S = 12 * 3600
MAX_LOGIN_FAILURES = 10  # from one address, within the window
FAILURE_WINDOW_S = 60.0
_DUMMY_USER = User(role="viewer", scrypt=f"{'0' * 32}:{'0' * 64}")

router = APIRouter(tags=["session"])


class Visitor(BaseModel):
    name: str | None = Field(description="None where the console has no login.")
    role: Role


class Credentials(BaseModel):
    name: str = Field(max_length=200)
    password: str = Field(max_length=1000)


class _Session(NamedTuple):
    name: str
    user: User  # the entry in the users file at login
    last_seen_at: float  # monotonic seconds


class Sessions:
    """In-memory login sessions for the users in `users_file`, on the console at `port`."""

    def __init__(self, users_file: Path, port: int) -> None:
        self.cookie_name = f"gradeline-{port}"  # browsers share cookies between a host's ports
        self._users_file = users_file
        self._cached_users: tuple[int, dict[str, User]] = (-1, {})  # with the file's mtime in ns
        self._logged_error = ""
        self._sessions: dict[str, _Session] = {}  # by token
        self._failures: deque[tuple[float, str]] = deque()  # (monotonic seconds, client address)
        self._login_lock = threading.Lock()  # each scrypt hash takes 16 MB and CPU time

    def create_session(self, credentials: Credentials, address: str) -> tuple[str, Visitor]:
        """Verify `credentials` from the client `address`, and return a new token and its user.

        Raises `HTTPException`: 401 for wrong credentials, and 429 after too many from `address`.
        """
        with self._login_lock:
            now = time.monotonic()
            self._check_rate_limit(address, now)
            users = self._load_users()
            requested_name = credentials.name.strip().casefold()
            name = next((name for name in users if name.casefold() == requested_name), "")
            user = users.get(name, _DUMMY_USER)  # an unknown name takes as long as a known one
            if not user.has_password(credentials.password):
                self._failures.append((now, address))
                raise HTTPException(HTTPStatus.UNAUTHORIZED, "wrong name or password")
            self._sessions = {
                token: session
                for token, session in list(self._sessions.items())
                if now - session.last_seen_at < IDLE_TIMEOUT_S
            }
            token = secrets.token_urlsafe(TOKEN_BYTES)
            self._sessions[token] = _Session(name, user, now)
            return token, Visitor(name=name, role=user.role)

    def authenticate(self, token: str) -> Visitor:
        """Return the user of the session `token`, or raise `HTTPException` 401.

        A session expires after `IDLE_TIMEOUT_S`, or when its user's entry in the file changes.
        """
        now = time.monotonic()
        name, user, last_seen_at = self._sessions.get(token, _Session("", _DUMMY_USER, 0.0))
        if self._load_users().get(name) != user or now - last_seen_at > IDLE_TIMEOUT_S:
            raise HTTPException(HTTPStatus.UNAUTHORIZED, "log in first")
        self._sessions[token] = _Session(name, user, now)
        return Visitor(name=name, role=user.role)

    def delete_session(self, token: str) -> None:
        """End the session `token`, if it exists."""
        self._sessions.pop(token, None)

    def _check_rate_limit(self, address: str, now: float) -> None:
        while self._failures and self._failures[0][0] < now - FAILURE_WINDOW_S:
            self._failures.popleft()
        failure_count = sum(failed_address == address for _, failed_address in self._failures)
        if failure_count >= MAX_LOGIN_FAILURES:
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, "too many tries: wait a minute")

    def _load_users(self) -> dict[str, User]:
        """The cause of an error can name users, so only the log gets it."""
        try:
            if (mtime_ns := self._users_file.stat().st_mtime_ns) != self._cached_users[0]:
                self._cached_users = (mtime_ns, read_users(self._users_file))
        except (OSError, UsageError) as error:
            if str(error) != self._logged_error:
                self._logged_error = str(error)
                logging.getLogger(__name__).error("console: %s", error)
            raise HTTPException(
                HTTPStatus.SERVICE_UNAVAILABLE,
                "the users file is invalid: the console's log has the cause",
            ) from error
        return self._cached_users[1]


def _authenticate_token(request: Request) -> Visitor:
    """For a console without logins: a request with the token is an editor's, any other a viewer's.

    The token is never a cookie, which browsers would also send to other ports of the host.
    """
    scheme, _, bearer_token = request.headers.get("authorization", "").partition(" ")
    token = bearer_token if scheme.lower() == "bearer" else request.query_params.get("token", "")
    expected_token = request.app.state.context.options.token
    is_valid = secrets.compare_digest(token.encode(errors="replace"), expected_token.encode())
    return Visitor(name=None, role="editor" if is_valid else "viewer")


async def require_user(request: Request) -> Visitor:
    """Return the user of `request`. Any user may read, and other methods need an editor."""
    sessions: Sessions | None = request.app.state.sessions
    if sessions is None:
        visitor = _authenticate_token(request)
        if request.method not in SAFE_METHODS and visitor.role != "editor":
            raise HTTPException(
                HTTPStatus.FORBIDDEN,
                "a change needs the token: open the address that Gradeline printed at its start",
            )
        return visitor
    visitor = sessions.authenticate(request.cookies.get(sessions.cookie_name, ""))
    if request.method not in SAFE_METHODS and visitor.role != "editor":
        raise HTTPException(HTTPStatus.FORBIDDEN, "only an editor may change this")
    return visitor


CurrentUserDep = Annotated[Visitor, Depends(require_user)]


class AuthoredRequest(BaseModel):
    by: str = Field(default="", max_length=60, description="Who, where the console has no login.")

    def get_author(self, visitor: Visitor) -> str:
        """Return the login name of `visitor`, else `by`, else "operator"."""
        return visitor.name or " ".join(self.by.split()) or "operator"


@router.get("/session", name="session")
async def get_session(visitor: CurrentUserDep) -> Visitor:
    """Who is logged in."""
    return visitor


@router.post("/session")
def log_in(credentials: Credentials, request: Request, response: Response) -> Visitor:
    """Sets the cookie that every other path needs, where the console has users."""
    sessions: Sessions | None = request.app.state.sessions
    if sessions is None:
        return _authenticate_token(request)
    token, visitor = sessions.create_session(
        credentials, request.client.host if request.client else ""
    )
    is_secure = (
        request.url.scheme == "https" or request.app.state.context.options.settings.tls_proxy
    )
    response.set_cookie(
        sessions.cookie_name, token, httponly=True, samesite="strict", secure=is_secure
    )
    return visitor


@router.delete("/session", status_code=HTTPStatus.NO_CONTENT)
async def log_out(request: Request, response: Response) -> None:
    if sessions := request.app.state.sessions:
        sessions.delete_session(request.cookies.get(sessions.cookie_name, ""))
        response.delete_cookie(sessions.cookie_name)
