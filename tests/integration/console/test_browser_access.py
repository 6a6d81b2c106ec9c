"""Logins and HTTPS, in Chromium."""

import pytest

from gradeline.outputs.directory.reader import read_results
from gradeline.settings.console import ConsoleSettings
from gradeline.web.security import sessions, tls
from gradeline.web.security.users import add_user
from support.browser import click_button, expect, log_in, type_slowly

pytestmark = pytest.mark.browser


@pytest.fixture
def users(tmp_path):
    add_user(tmp_path / "users.toml", "clerk", "editor", "quarter sawn")
    return tmp_path / "users.toml"


def correct_total(page, text):
    page.get_by_label("total", exact=True).select_text()
    type_slowly(page, f"{text}\n")


def test_a_correction_is_saved_over_https(open_page, serve, form_store, users, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(users.parent))
    certificate, private_key = tls.ensure_self_signed_certificate(ConsoleSettings())
    client = serve(form_store, users=users, certificate=certificate, private_key=private_key)
    page = open_page("piece?n=1", client, ignore_https_errors=True)
    log_in(page)
    correct_total(page, "17")
    expect(page.get_by_text("✓ Saved")).to_be_visible()
    (cookie,) = page.context.cookies()
    assert page.url.startswith("https://") and cookie["secure"] and cookie["httpOnly"]
    assert next(read_results(form_store)).corrections[0].by == "clerk"


def test_an_idle_login_expires_and_returns_to_its_page(open_view, form_store, users, monkeypatch):
    page = open_view("piece?n=1", form_store, users=users)
    log_in(page)
    expect(page.get_by_alt_text("note as scanned")).to_have_js_property("naturalWidth", 200)
    with monkeypatch.context() as patch:
        patch.setattr(sessions, "IDLE_TIMEOUT_S", 0)
        correct_total(page, "17")
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    log_in(page)
    expect(page.get_by_label("total", exact=True)).to_have_value("71")
    assert not next(read_results(form_store)).corrections


def test_a_password_reset_keeps_the_role_and_a_typo_reveals_no_name(open_view, form_store, users):
    add_user(users, "clerk", None, "plain sawn")
    page = open_view("history", form_store, users=users)
    log_in(page, password="plain sawn")
    expect(page.locator("#visitor")).to_contain_text("clerk (editor)")
    click_button(page, "Log out")
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    users.write_text(users.read_text().replace("role", "rol"))
    page.reload()
    expect(page.locator("main")).to_contain_text("the users file is invalid")
    assert "clerk" not in page.content()
