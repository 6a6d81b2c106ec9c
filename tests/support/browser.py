"""Assertions on the console in Chromium."""

import pytest

from support.polling import wait_until

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

KEY_INTERVAL_MS = 80


def wait_until_answerable(page):
    """Wait until Review or Label accepts an answer to the item that it shows."""
    expect(page.locator(".view")).not_to_have_attribute("aria-busy", "true")


def type_slowly(page, text):
    """Type `text` at a fast typist's speed. A tab or a newline presses Tab or Enter."""
    for character in text:
        page.keyboard.press({"\t": "Tab"}.get(character, character), delay=KEY_INTERVAL_MS)


class RequestGate:
    """Intercepts the requests of `page` that match `pattern`, for the rest of its life.

    `action` is "pass", "hold" or "abort". A test may change it at any time.
    """

    def __init__(self, page, pattern, action):
        self.action = action
        self._page = page
        self._held_routes = []
        page.route(pattern, self._handle_route)

    def release_requests(self):
        """Wait until a request is held, and pass it and all later ones."""
        # A call to the page dispatches the handler.
        wait_until(lambda: self._page.evaluate("true") and self._held_routes)
        self.action = "pass"
        while self._held_routes:
            self._held_routes.pop(0).continue_()

    def _handle_route(self, route):
        if self.action == "hold":
            self._held_routes.append(route)
        elif self.action == "abort":
            route.abort()
        else:
            route.continue_()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def log_in(page, name="clerk", password="quarter sawn"):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
