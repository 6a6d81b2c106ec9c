"""The three outputs against real peers: restarts, outages, certificates and lost processes."""

import asyncio
import contextlib
import json
import shutil
import signal
import socket
import subprocess
import time

import pytest

from gradeline.monitoring.alarms import Alarms
from gradeline.outputs.plant.registry import get_enabled_outputs
from gradeline.outputs.plant.replay_buffer import Cursor, ReplayBuffer
from gradeline.settings.config import load_config
from gradeline.store.writer import format_timestamp
from gradeline_stages.core.errors import UsageError
from support.boards import MM_PER_PX
from support.daemon import reserve_port
from support.plant_outputs import Outputs, get_piece_ids, store_result
from support.plant_peers import MOSQUITTO, MosquittoBroker, run_through_restarts
from support.polling import wait_until


@pytest.fixture
def extras():
    for library in ("pymodbus", "asyncua", "paho"):
        pytest.importorskip(library)
    if not (MOSQUITTO and shutil.which("openssl")):
        pytest.skip("needs mosquitto and openssl")


@pytest.fixture
def closing(extras):
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


def create_self_signed_certificate(directory, name, alternative_name):
    files = directory / f"{name}.pem", directory / f"{name}-key.pem"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name}".split()
    more = ["-addext", f"subjectAltName={alternative_name}", "-out", files[0], "-keyout", files[1]]
    subprocess.run(command + more, check=True, capture_output=True)
    return files


def test_each_peer_gets_every_verdict_across_its_restart(extras, inspector, tmp_path):
    verdicts, taken = run_through_restarts(tmp_path, 120)
    assert len(verdicts) == 120 and len({verdict["grade"] for verdict in verdicts}) == 2
    assert [(t["piece_id"], t["grade"]) for t in taken["modbus"]] == [
        (v["piece_id"], v["grade"]) for v in verdicts
    ]
    assert taken["opcua"] == verdicts
    assert list({t["piece_id"]: t for t in taken["mqtt"]}.values()) == verdicts


def test_mqtt_over_tls_catches_up_from_the_store_and_leaves_a_will(closing, tmp_path):
    (certificate, key), port = (
        create_self_signed_certificate(tmp_path, "broker", "IP:127.0.0.1"),
        reserve_port(),
    )
    listener = f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\n"
    daemon_certificate, _ = create_self_signed_certificate(tmp_path, "line", "DNS:line")
    listener += (
        f"cafile {daemon_certificate}\nrequire_certificate true\nuse_identity_as_username true"
    )
    broker = closing(MosquittoBroker(tmp_path, listener))
    store_result(tmp_path / "store.db", "from before")

    distrustful = closing(Outputs(tmp_path, f"mqtt = {{ port = {port}, tls = true }}"))
    distrustful.deliver_results(*map(str, range(50)))
    assert "certificate verify failed" in wait_until(lambda: distrustful.get_alarm_message("mqtt"))
    distrustful.stop()

    files = "ca_file = 'broker.pem', certificate = 'line.pem', private_key = 'line-key.pem'"
    outputs = closing(Outputs(tmp_path, f"mqtt = {{ port = {port}, {files} }}"))
    outputs.deliver_results("50")
    wait_until(lambda: broker.count() == 51 and broker.states and broker.states[-1]["ready"])
    assert get_piece_ids(broker.verdicts) == list(
        map(str, range(51))
    ) and not outputs.get_alarm_message("mqtt")

    outputs.process("mqtt").kill()
    outputs.deliver_results("51")
    wait_until(lambda: "lost" in [state["state"] for state in broker.states])
    wait_until(lambda: broker.count() == 52)
    assert "died" in outputs.get_alarm_message("output_lost")
    outputs.stop()
    wait_until(lambda: broker.states[-1]["state"] == "stopped")


def test_mqtt_logs_in_abridges_what_is_too_large_and_rewinds_after_an_outage(closing, tmp_path):
    (tmp_path / "users").write_text("line:sëcret\n")
    (tmp_path / "password").write_text("sëcret\r\n")
    subprocess.run(["mosquitto_passwd", "-U", tmp_path / "users"], check=True)
    port = reserve_port()
    listener = f"max_packet_size 4000\nlistener {port} 127.0.0.1\npassword_file {tmp_path}/users"
    broker = closing(MosquittoBroker(tmp_path, listener))
    text = f"mqtt = {{ port = {port}, username = 'line', password_file = 'password' }}"
    outputs = closing(Outputs(tmp_path, text))
    outputs.deliver_results("large", reasons=["x" * 5000])
    wait_until(lambda: outputs.status.alarms.get_counts().get("mqtt_delivered") and broker.verdicts)
    assert broker.verdicts[0]["abridged"] and broker.verdicts[0]["grade"] == "A"
    broker.stop()
    wait_until(lambda: outputs.get_alarm_message("mqtt"))
    broker.start()
    wait_until(lambda: not outputs.get_alarm_message("mqtt") and len(broker.verdicts) >= 2)
    assert outputs.status.alarms.get_counts()["mqtt_delivered"] == 1


def test_a_hung_output_and_a_busy_port_block_no_other_output(closing, tmp_path):
    broker = closing(MosquittoBroker(tmp_path))
    taken = closing(socket.create_server(("127.0.0.1", 0)))
    port = taken.getsockname()[1]
    text = f"mqtt.port = {broker.port}\nmodbus = {{ port = {port}, timeout_s = 0.2 }}"
    outputs = closing(Outputs(tmp_path, text))
    assert "address already in use" in outputs.get_alarm_message("modbus")
    taken.close()
    wait_until(lambda: "no sorter has read" in outputs.get_alarm_message("modbus"))
    outputs.process("modbus").suspend()
    outputs.deliver_results(
        *(f"{number}{'x' * 5000}" for number in range(40))
    )  # more than a socket holds
    wait_until(lambda: broker.count() == 40)
    wait_until(lambda: "does not keep up" in outputs.get_alarm_message("modbus"))
    outputs.stop()


def test_a_new_modbus_process_gives_no_id_a_second_time(closing, tmp_path):
    from pymodbus.client import ModbusTcpClient

    port = reserve_port()
    outputs = closing(Outputs(tmp_path, f"modbus.port = {port}"))

    def write_id(number):
        """Returns once the daemon has heard it, as it hears of an Ack that follows."""
        with contextlib.closing(ModbusTcpClient("127.0.0.1", port=port, timeout=60)) as plc:
            wait_until(plc.connect)
            plc.write_registers(100, [0, 0, 0, 0, number])
            taken = outputs.status.alarms.get_counts().get("modbus_delivered", 0)
            outputs.deliver_results(f"piece {taken}")
            wait_until(lambda: plc.read_holding_registers(2).registers[0] & 8)
            plc.write_register(100, 1)
        wait_until(lambda: outputs.status.alarms.get_counts().get("modbus_delivered", 0) > taken)

    for number in (signal.SIGHUP, signal.SIGTERM):
        outputs.process("modbus").send_signal(number)
    write_id(7)
    assert outputs.claim_id() == 7 and not outputs.get_alarm_message("output_lost")
    outputs.process("modbus").kill()
    wait_until(lambda: outputs.get_alarm_message("output_lost"))
    write_id(7)
    assert outputs.claim_id() is None
    write_id(8)
    assert outputs.claim_id() == 8


def test_opcua_admits_only_trusted_certificates_and_names_its_fields(closing, tmp_path):
    from asyncua import Client, ua

    port, (certificate, key) = (
        reserve_port(),
        create_self_signed_certificate(tmp_path, "scada", "URI:urn:scada"),
    )
    text = f"opcua = {{ port = {port}, certificates = 'pki', timeout_s = 0.2 }}"
    outputs = closing(Outputs(tmp_path, text))
    outputs.deliver_results("missed")
    wait_until(lambda: "no client" in outputs.get_alarm_message("opcua"))

    async def try_without_a_certificate():
        """Over the plain channel that discovery needs, while a trusted client has a session."""
        for token in range(1000, 1006):  # as a server that counts would number them
            untrusted_client = Client(f"opc.tcp://127.0.0.1:{port}", timeout=60)
            await untrusted_client.connect_sessionless()
            untrusted_client.uaclient.protocol.authentication_token = ua.NodeId(token)
            with pytest.raises(ua.UaError):
                await untrusted_client.uaclient.activate_session(ua.ActivateSessionParameters())
            with pytest.raises(ua.UaError):
                await untrusted_client.get_node(ua.NodeId("Ready", 2)).read_value()
            with pytest.raises(ua.uaerrors.BadSecurityPolicyRejected):
                await untrusted_client.uaclient.register_server(ua.RegisteredServer())
            untrusted_client.disconnect_socket()

    async def run_session(is_secure):
        client = Client(f"opc.tcp://127.0.0.1:{port}", timeout=60)
        events = asyncio.Queue()
        client.application_uri = "urn:scada"
        events.event_notification = events.put_nowait
        if is_secure:
            daemon_certificate = tmp_path / "pki/own/certificate.der"
            await client.set_security_string(
                f"Basic256Sha256,SignAndEncrypt,{certificate},{key},{daemon_certificate}"
            )
        async with client:
            system = await client.nodes.objects.get_child_from_string("/2:VisionSystem")
            assert await (await system.get_child_from_string("/2:Ready")).read_value() is True
            (missed,) = await system.call_method(ua.NodeId("GetResultById", 2), "missed")
            assert json.loads(missed)["grade"] == "A"
            with pytest.raises(ua.uaerrors.BadNotFound):
                await system.call_method(ua.NodeId("GetResultsAfter", 2), "unknown")
            with pytest.raises(ua.uaerrors.BadServiceUnsupported):  # it would need no session
                await client.uaclient.register_server(ua.RegisteredServer())
            subscription = await client.create_subscription(20, events)
            await subscription.subscribe_events(evtypes=[ua.NodeId("ResultReadyEventType", 2)])
            await try_without_a_certificate()
            outputs.deliver_results("seen")
            return await asyncio.wait_for(events.get(), 60)

    for is_secure in (False, True):
        with pytest.raises(ua.UaError):
            asyncio.run(run_session(is_secure))
    wait_until(lambda: "not trusted" in outputs.get_alarm_message("opcua"))
    (rejected,) = (tmp_path / "pki/rejected").iterdir()
    rejected.rename(tmp_path / "pki/trusted/scada.der")
    event = asyncio.run(run_session(True))
    assert (event.ResultId, event.PartId, event.Grade, event.Sequence) == ("seen", "seen", "A", 2)
    assert (event.IsPartial, event.ResultState) == (False, 1)
    assert event.CreationTime.isoformat() == json.loads(event.ResultContent)["graded_at"]
    assert (tmp_path / "pki/own/key.pem").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("page", [1, 3, 100])
def test_the_replay_buffer_joins_the_store_and_memory_without_a_gap(tmp_path, page):
    store = tmp_path / "store.db"
    start = Cursor(format_timestamp(time.time()))
    results = [store_result(store, str(number)) for number in range(20)]
    replay_buffer = ReplayBuffer(str(store), max_bytes=5.5 * len(results[0].to_json()))
    for result in results[8:17]:
        replay_buffer.add(result.to_json())

    def read_from(mark):
        while items := replay_buffer.get_after(mark, page):
            yield from (item.cursor.piece_id for item in items)
            mark = items[-1].cursor

    assert list(read_from(start)) == list(map(str, range(17)))
    assert list(read_from(replay_buffer.find("18").cursor)) == [], "stored, and not yet announced"
    of_another_store = Cursor(start.graded_at, "15")
    assert len(list(read_from(of_another_store))) == 17


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("opcua.host = '0.0.0.0'", "opcua: certificates: name a directory"),
        ("mqtt.topic = 'mill/#'", "mqtt.topic: give a prefix"),
        ("mqtt.host = 'mqtt://broker:1883'", "mqtt.host: give the name or the address alone"),
        ("modbus.host = '192.0.2.20:502'", "modbus.host: give the name"),
        ("opcua.host = 'opc.tcp://localhost:4840'", "opcua.host: give the name"),
        ("mqtt = { tls = false, ca_file = 'ca.pem' }", "tls = false"),
        ("modbus.rule_sets = ['en653']", "did you mean 'en635'"),
    ],
)
def test_wrong_settings_are_named(tmp_path, text, message):
    (tmp_path / "line.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_config(tmp_path / "line.toml")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("username = 'line', password_file = 'secret'", "password_file: .* is not UTF-8"),
        ("ca_file = 'secret'", "ca_file: .* must be PEM"),
        ("certificate = 'secret'", "must be a pair"),
        ("ca_file = 'absent'", "ca_file: .* is not there"),
    ],
)
def test_bad_credentials_stop_the_start_and_are_not_quoted(tmp_path, keys, message):
    pytest.importorskip("paho")
    (tmp_path / "secret").write_text("swordfishé", "latin-1")
    (tmp_path / "line.toml").write_text(f"mqtt = {{ {keys} }}")
    with pytest.raises(UsageError, match=message) as refusal:
        get_enabled_outputs(load_config(tmp_path / "line.toml")[0])
    assert "swordfish" not in str(refusal.value)


def test_each_new_cause_of_an_outputs_alarm_is_logged(caplog):
    alarms = Alarms()
    for cause in ("no client", "no client", "a client was refused"):
        alarms.set_alarm("opcua", cause)
    assert [r.details["message"] for r in caplog.records] == ["no client", "a client was refused"]


def test_a_broker_on_another_machine_gets_tls_unless_told_otherwise(tmp_path):
    (tmp_path / "line.toml").write_text("mqtt.host = 'broker.example'")
    settings = load_config(tmp_path / "line.toml")[0].mqtt
    assert (settings.uses_tls, settings.broker_port) == (True, 8883)


def test_a_replay_does_not_start_the_outputs_of_a_camera_config(start, images, tmp_path):
    config = f"mm_per_px = {MM_PER_PX}\nworkers = 1\nmodbus.port = 0\n[[camera]]\nsource = 'feed'"
    (tmp_path / "line.toml").write_text(config)
    trial = start("replay", images, "--config", tmp_path / "line.toml")
    assert trial.end(None) and "output_started" not in [entry["event"] for entry in trial.log]
