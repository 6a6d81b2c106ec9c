import http.client
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from gradeline import UsageError
from gradeline.outputs.directory.reader import read_results
from gradeline.settings.console import ConsoleSettings
from gradeline.web.security import tls
from gradeline.web.security.middleware import SECURITY_HEADERS
from gradeline.web.security.users import add_user, read_users
from support.cli import COMMAND, run_cli
from support.console import parse_csv_rows, parse_response, post_correction
from support.polling import wait_until

GRADE = {"kind": "grade", "value": "B"}
PASSWORD = "quarter sawn"


@pytest.fixture(scope="module")
def users_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("users") / "users.toml"
    run_cli("console", "--users", path, "--add-user", "Editor", "--role", "editor", input=PASSWORD)
    add_user(path, "wall", "viewer", PASSWORD)
    assert path.stat().st_mode & 0o077 == 0 and PASSWORD not in path.read_text()
    return path.read_text()


@pytest.fixture
def users(users_text, tmp_path):
    (tmp_path / "users.toml").write_text(users_text)
    return tmp_path / "users.toml"


def log_in(client, name, password=PASSWORD):
    return client.post("api/session", json={"name": name, "password": password})


def list_operations(client):
    """Every method and path that the OpenAPI description has, but those of logging in."""
    paths = parse_response(client.get("openapi.json"))["paths"]
    operations = [(method, re.sub(r"{\w+}", "1", path)) for path in paths for method in paths[path]]
    assert len(operations) > 20
    return [(method, path) for method, path in operations if path != "/api/session"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "grader"])
def test_it_does_not_start_beyond_loopback_without_users(serve, store, host):
    with pytest.raises(UsageError, match="needs a login"):
        serve(store, host=host)


def test_every_operation_requires_a_login(serve, store, users):
    client = serve(store, users=users)
    for method, path in list_operations(client):
        assert client.request(method, path, json={}).status_code == 401, path


def test_a_viewer_can_read_but_not_change(serve, store, users):
    client = serve(store, users=users)
    cookie = log_in(client, "wall").headers["set-cookie"].lower()
    assert "httponly" in cookie and "samesite=strict" in cookie
    assert client.get("api/pieces/2/picture").status_code == 200
    for method, path in list_operations(client):
        assert (client.request(method, path, json={}).status_code == 403) == (method != "get"), path


@pytest.mark.parametrize("authorization", [b"", b"Bearer", b"Bearer wrong", "Bearer é".encode()])
def test_without_users_a_request_without_the_token_changes_nothing(serve, store, authorization):
    client = serve(store)
    headers = {"authorization": authorization}
    for method, path in list_operations(client):
        status_code = client.request(method, path, json={}, headers=headers).status_code
        assert (status_code == 403) == (method != "get"), path
    assert parse_response(
        client.post("api/session", json={"name": "", "password": ""}, headers=headers)
    ) == {
        "name": None,
        "role": "viewer",
    }


def test_no_response_contains_the_token(serve, store):
    client = serve(store)
    token = client.headers.pop("authorization").removeprefix("Bearer ")
    paths = [path for method, path in list_operations(client) if method == "get"]
    assert not [path for path in ["/", "/api/session", *paths] if token in client.get(path).text]


def test_a_world_readable_log_does_not_get_the_token(store, tmp_path):
    with tempfile.NamedTemporaryFile("w+", dir="/tmp") as log:
        os.fchmod(log.fileno(), 0o644)
        environment = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
        command = [*COMMAND, "console", store, "--port", "0"]
        with subprocess.Popen(command, stderr=log, env=environment) as process:
            try:
                wait_until(lambda: "Ctrl-C" in Path(log.name).read_text())
            finally:
                process.kill()
        log_text = Path(log.name).read_text()
    (url_file,) = (tmp_path / "gradeline").iterdir()
    assert url_file.read_text().strip().split("?token=")[1] not in log_text
    assert str(url_file) in log_text and url_file.stat().st_mode & 0o077 == 0


def test_behind_a_tls_proxy_the_session_cookie_is_secure(serve, store, users):
    client = serve(store, users=users, tls_proxy=True)
    assert "secure" in log_in(client, "wall").headers["set-cookie"].lower()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, False),
        ({"host": "0.0.0.0"}, True),
        ({"host": "grader"}, True),
        ({"host": "0.0.0.0", "tls_proxy": True}, False),
        ({"host": "0.0.0.0", "certificate": "own.pem"}, False),
    ],
)
def test_a_certificate_is_generated_only_where_nothing_else_encrypts(keys, expected):
    assert ConsoleSettings(users="users.toml", **keys).is_self_signed == expected


def test_the_generated_certificate_is_reused_until_it_is_damaged_or_expiring(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    settings = ConsoleSettings(users="users.toml", host="0.0.0.0")

    def get_current_fingerprint():
        return tls.get_fingerprint(tls.ensure_self_signed_certificate(settings)[0])

    first = get_current_fingerprint()
    assert get_current_fingerprint() == first
    _, key_path = tls.ensure_self_signed_certificate(settings)
    assert key_path.stat().st_mode & 0o077 == 0
    key_path.write_text("")
    assert (second := get_current_fingerprint()) != first
    monkeypatch.setattr(tls, "RENEWAL_MARGIN", tls.VALIDITY)
    assert get_current_fingerprint() != second


def test_an_editors_name_is_the_logins_until_the_session_ends(serve, store, users):
    client = serve(store, users=users)
    assert parse_response(log_in(client, " editor")) == {"name": "Editor", "role": "editor"}
    piece = post_correction(client, 5, "grade", "B", by="someone else")["piece"]
    assert piece["corrections"][0]["by"] == "Editor"
    saved_cookies = dict(client.cookies)
    client.request("DELETE", "api/session", json={})
    client.cookies.update(saved_cookies)
    assert client.get("api/about").status_code == 401
    client.cookies.clear()
    parse_response(log_in(client, "editor"))
    add_user(users, "editor", "viewer", "another password")
    assert client.get("api/about").status_code == 401


def test_failed_logins_are_rate_limited(serve, store, users, monkeypatch):
    monkeypatch.setattr("gradeline.web.security.sessions.MAX_LOGIN_FAILURES", 2)
    client = serve(store, users=users)
    attempts = [("nobody", PASSWORD), ("wall", "wrong"), ("wall", PASSWORD)]
    assert [log_in(client, *credentials).status_code for credentials in attempts] == [401, 401, 429]


def test_another_site_can_neither_read_nor_change(serve, store):
    client = serve(store)
    for headers in (
        {"origin": "http://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
        {"host": "rebound.example"},
        {"host": "localhost.rebound.example", "origin": "http://localhost.rebound.example"},
        {"host": "[unclosed"},
    ):
        assert client.get("api/pieces", headers=headers).status_code == 403, headers
        response = client.post("api/pieces/5/corrections", json=GRADE, headers=headers)
        assert response.status_code == 403, headers
    as_form = {
        "content": '{"kind": "grade", "value": "B"}',
        "headers": {"content-type": "text/plain"},
    }
    assert client.post("api/pieces/5/corrections", **as_form).status_code == 415
    assert not any(result.corrections for result in read_results(store))
    response = client.get(
        "", headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    )
    assert response.status_code == 200
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("path", "media_type"),
    [("", "text/html"), ("static/main.js", "text/javascript"), ("static/base.css", "text/css")],
)
def test_static_files_have_their_media_type_and_the_security_headers(
    serve, store, path, media_type
):
    headers = serve(store).get(path).headers
    assert headers["content-type"].startswith(media_type)
    assert {name: headers[name] for name in SECURITY_HEADERS} == SECURITY_HEADERS


def test_no_path_from_a_request_reaches_a_file(serve, store, template):
    client = serve(store, template)
    connection = http.client.HTTPConnection(
        "127.0.0.1", client.base_url.port
    )  # it sends dots as given
    for path in (
        "/static/../app.py",
        "/static/..%2fapp.py",
        f"/static/{store}",
        f"/api/pieces/2/picture?part={store}",
        "/api/templates/1/pages/..%2ftemplate.toml",
        "/api/templates/0/pages/1",
        "/api/templates/1/pages/-1",
    ):
        connection.request("GET", path)
        response = connection.getresponse()
        assert (response.status, response.read()[:10]) == (404, b'{"detail":'), path


def test_invalid_requests_get_an_error_message(serve, store):
    client = serve(store)
    for query in ("since=yesterday", "until=0001-01-01", "status=good", "limit=9999", "before=0"):
        assert isinstance(parse_response(client.get(f"api/pieces?{query}"), 422)["detail"], str)
    as_json = {"content-type": "application/json"}
    for body in ("{", "[" * 100_000, '{"toml": "\\ud800"}', '{"toml": "a = "}', '{"toml": ""}'):
        response = client.post("api/rules/preview", content=body, headers=as_json)
        assert response.status_code in (400, 422) and isinstance(response.json()["detail"], str)
    assert client.post("api/rules/preview", json={"toml": "#" * 2_000_001}).status_code == 413


def test_the_export_escapes_csv_formulas(serve, store):
    assert parse_csv_rows(serve(store).get("api/export").text)[3]["source"].startswith("'=1+1")


def test_a_password_reset_keeps_the_role(tmp_path):
    add_user(path := tmp_path / "users.toml", "anna", "editor", PASSWORD)
    options = ("--users", path, "--add-user", "Anna")
    run_cli("console", *options, input="another password\n")
    assert read_users(path)["Anna"].role == "editor"


def test_an_invalid_users_file_reveals_no_name(serve, store, users):
    client = serve(store, users=users)
    users.write_text(users.read_text().replace('"viewer"', '"viewr"'))
    response = client.get("api/session")
    assert response.status_code == 503 and "wall" not in response.text
