"""Listeners beyond loopback, in a network namespace that has only the loopback interface."""

import ipaddress
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography import x509

from gradeline.web.security.users import add_user
from support.boards import MM_PER_PX, draw_board, save_image
from support.cli import COMMAND, run_cli
from support.plant_outputs import store_result

ADDRESS = "192.0.2.1"
LISTENERS = ("monitor", "console", "remote", "modbus", "opcua")
PASSWORD = "quarter sawn"
HTTP_CLIENT = """
import httpx, json, ssl, sys
url, ca_file, body = json.loads(sys.argv[1])
verify = ssl.create_default_context(cafile=ca_file)
with httpx.Client(verify=verify, trust_env=False, timeout=120) as client:
    response = client.request("POST" if body else "GET", url, json=body)
print(json.dumps(response.json() | {"cookie": response.headers.get("set-cookie")}))
"""


def send_request(prefix, url, ca_file=None, body=None):
    command = [*prefix, sys.executable, "-c", HTTP_CLIENT, json.dumps([url, ca_file, body])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_each_listener_waits_for_its_address_while_grading_goes_on(
    network_namespace, start, tmp_path
):
    for library in ("pymodbus", "asyncua"):
        pytest.importorskip(library)
    add_user(tmp_path / "users.toml", "anna", "editor", PASSWORD)
    run_cli("keys", tmp_path / "keys", "second")
    save_image(tmp_path / "in/1.png", draw_board().image)
    (tmp_path / "line.toml").write_text(
        f"mm_per_px = {MM_PER_PX}\nworkers = 1\nmonitor.host = '{ADDRESS}'\n"
        f"modbus.host = '{ADDRESS}'\n"
        f"console = {{ host = '{ADDRESS}', users = 'users.toml' }}\n"
        f"opcua = {{ host = '{ADDRESS}', certificates = 'pki' }}\n"
        f"remote = {{ listen = '{ADDRESS}', keys = 'keys' }}\n"
        "[[camera]]\nsource = 'folder'\naddress = 'in'\nsettle_s = 0.05"
    )
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    options = ("--config", tmp_path / "line.toml", "--store", tmp_path / "store.db")
    daemon = start("run", *options, prefix=network_namespace, env=environment)
    for name in LISTENERS:
        message = daemon.wait_for_log_event("alarm", alarm=name)["message"]
        assert "cannot listen on" in message and ADDRESS in message
    daemon.wait_for_verdicts(1)

    subprocess.run([*network_namespace, "ip", "address", "add", ADDRESS, "dev", "lo"], check=True)
    for name in ("monitor", "console", "remote"):
        daemon.wait_for_log_event("alarm_cleared", alarm=name)
    for name in ("modbus", "opcua"):
        daemon.wait_for_log_event("output_started", output=name)
    assert send_request(network_namespace, f"http://{ADDRESS}:9464/status")["pieces"]["ok"] == 1
    console = daemon.wait_for_log_event("console")
    assert console["url"] == f"https://{ADDRESS}:8470/"
    login = {"name": "anna", "password": PASSWORD}
    session = send_request(
        network_namespace, f"{console['url']}api/session", console["certificate"], login
    )
    assert session["role"] == "editor" and "Secure" in session["cookie"]


def test_the_console_on_a_wildcard_address_serves_https(network_namespace, tmp_path):
    add_user(tmp_path / "users.toml", "anna", "editor", PASSWORD)
    store_result(tmp_path / "store.db", "piece")
    subprocess.run([*network_namespace, "ip", "address", "add", ADDRESS, "dev", "lo"], check=True)
    arguments = ["console", tmp_path / "store.db", "--users", tmp_path / "users.toml"]
    with subprocess.Popen(
        [*network_namespace, *COMMAND, *arguments, "--host", "0.0.0.0"],
        stderr=subprocess.PIPE,
        env=os.environ | {"XDG_STATE_HOME": str(tmp_path)},
    ) as process:
        try:
            assert b"https://" in process.stderr.readline()
            (ca_file,) = map(str, tmp_path.glob("gradeline/*.crt"))
            url = f"https://{ADDRESS}:8470/api/session"
            login = {"name": "anna", "password": PASSWORD}
            assert send_request(network_namespace, url, ca_file, login)["name"] == "anna"
        finally:
            process.kill()


def test_the_opcua_certificate_for_a_wildcard_address_names_real_addresses(tmp_path):
    pytest.importorskip("asyncua")
    from gradeline.outputs.plant.opcua.certificates import CertificateStore

    certificate = x509.load_der_x509_certificate(
        CertificateStore(tmp_path, "0.0.0.0").server_certificate
    )
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    addresses = names.get_values_for_type(x509.IPAddress)
    assert ipaddress.ip_address("127.0.0.1") in addresses
    assert not any(address.is_unspecified for address in addresses)


def test_the_systemd_unit_restarts_after_every_exit_status():
    unit = (Path(__file__).parents[3] / "deploy/gradeline.service").read_text()
    assert "\nRestart=always\n" in unit and "RestartPreventExitStatus" not in unit


@pytest.mark.parametrize("path", ["deploy/Containerfile", "docs/deploying.md"])
def test_the_documented_build_uses_the_image_format_that_has_a_health_check(path):
    text = (Path(__file__).parents[3] / path).read_text()
    assert text.count("podman build") == text.count("podman build --format docker") == 1
