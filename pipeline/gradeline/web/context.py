"""The state that the routes share."""

import contextlib
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Path, Request

from gradeline.outputs.directory.report_updater import update_reports
from gradeline.outputs.directory.store_sync import DirectoryStore
from gradeline.review.images import DirectoryImages, ImageSource, StoreImages
from gradeline.review.leases import ReviewLeases
from gradeline.review.rule_changes import get_active_version
from gradeline.review.rule_lookup import RuleLookup
from gradeline.review.template_samples import SampleScans
from gradeline.store.connection import StoreConnection, begin_transaction
from gradeline.store.queries import MAX_ROW_ID
from gradeline.store.schema import open_for_editing, open_for_reading
from gradeline.web.options import ConsoleOptions


class AppContext:
    """The store, images and rules that a console with `options` serves."""

    def __init__(self, options: ConsoleOptions) -> None:
        self.options = options
        self.daemon_status: dict[str, Any] | None = None  # None unless a daemon hosts the console
        self.daemon_status_at = time.monotonic()  # when `daemon_status` last arrived
        self.directory_store: DirectoryStore | None = None
        self.store = options.store
        self.images: ImageSource = StoreImages()
        if options.results_directory:
            self.directory_store = DirectoryStore(options.results_directory)
            self.store = self.directory_store.store
            self.images = DirectoryImages(self.directory_store)
        self.rule_lookup = RuleLookup(self.store, options.rule_file)
        self.edit_lock = threading.Lock()
        self.review_leases = ReviewLeases()
        self.samples = SampleScans()

    @property
    def daemon_rules_version(self) -> str | None:
        """The version of the rules that the hosting daemon grades by, if there is one."""
        return self.daemon_status["rules"] if self.daemon_status else None

    def get_active_version(self, connection: StoreConnection) -> str:
        """Return the version of the active rules, or raise `UsageError` if there are none."""
        return get_active_version(connection, self.daemon_rules_version)

    def open_reader(self) -> contextlib.closing[StoreConnection]:
        """Open the store for one request. An idle reader would keep a daemon from closing it."""
        if self.store is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, "this console has no results")
        return contextlib.closing(open_for_reading(self.store))

    @contextlib.contextmanager
    def begin_transaction(self) -> Iterator[StoreConnection]:
        """Yield a write transaction, and then update the reports of a results directory.

        It blocks a daemon's commits, so do slow work beforehand.
        """
        assert self.store is not None
        if self.directory_store:
            self.directory_store.check_writable()
        connection = open_for_editing(self.store)
        with contextlib.closing(connection), begin_transaction(connection):
            yield connection
        if self.directory_store:
            update_reports(self.directory_store.path)


async def _get_context(request: Request) -> AppContext:
    return request.app.state.context


AppContextDep = Annotated[AppContext, Depends(_get_context)]
PieceNumber = Annotated[int, Path(ge=1, le=MAX_ROW_ID, description="As /api/pieces gives it.")]
