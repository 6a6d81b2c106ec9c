"""The console's ASGI application: routes, static files and error handlers."""

from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from gradeline.review.errors import ConflictError, NotFoundError
from gradeline.store.connection import StoreError
from gradeline.web.context import AppContext
from gradeline.web.routes import (
    exports,
    history,
    labels,
    live,
    lots,
    models,
    paper,
    review,
    rules,
    templates,
    trends,
)
from gradeline.web.security import sessions
from gradeline.web.security.middleware import SecurityMiddleware
from gradeline_stages.core.errors import GradelineError

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_LISTED_ERRORS = 5
DESCRIPTION = """What the operator's console reads and changes. Send changes as application/json.
Where the console has users, log in at /api/session and send its cookie; changes need an editor.
Otherwise changes need the token in the printed address, as `Authorization: Bearer` or `?token=`.
An error is an object whose `detail` is a sentence."""


def create_app(context: AppContext, port: int) -> ASGIApp:
    """Return the application that serves `context`. `port` names its session cookie."""
    # FastAPI's documentation pages would fetch scripts from the internet.
    app = FastAPI(
        title="Gradeline console",
        description=DESCRIPTION,
        version=version("gradeline"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    settings = context.options.settings
    app.state.context = context
    app.state.sessions = sessions.Sessions(Path(settings.users), port) if settings.users else None
    app.include_router(sessions.router, prefix="/api")
    for module in (
        live,
        history,
        paper,
        exports,
        review,
        labels,
        rules,
        templates,
        lots,
        trends,
        models,
    ):
        app.include_router(
            module.router, prefix="/api", dependencies=[Depends(sessions.require_user)]
        )
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    app.add_api_route("/", _get_index_page, include_in_schema=False)
    for error_class in (RequestValidationError, GradelineError, StoreError, OSError):
        app.add_exception_handler(error_class, _handle_error)
    return SecurityMiddleware(app, settings)


async def _get_index_page() -> FileResponse:
    return FileResponse(STATIC_DIRECTORY / "index.html")


async def _handle_error(_: Request, error: Exception) -> Response:
    detail = str(error)
    match error:
        case RequestValidationError():
            status_code = HTTPStatus.UNPROCESSABLE_ENTITY
            items = error.errors()[:MAX_LISTED_ERRORS]
            detail = "; ".join(f"{item['loc'][-1]}: {item['msg']}" for item in items)
        case NotFoundError():
            status_code = HTTPStatus.NOT_FOUND
        case ConflictError():
            status_code = HTTPStatus.CONFLICT
        case GradelineError():
            status_code = HTTPStatus.UNPROCESSABLE_ENTITY
        case _:
            status_code = HTTPStatus.SERVICE_UNAVAILABLE
            detail = f"the disk or the store is unavailable: {error}"
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status_code)
