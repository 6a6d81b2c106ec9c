"""Real GigE Vision and pylon's emulator, on a network with only loopback, without CAP_NET_RAW."""

import ctypes.util
import importlib.util
import os
import subprocess

import pytest

from support.boards import KNOT, draw_board, save_image
from support.daemon import ENCODER, draw_belt_with_boards, extract_findings

needs_aravis = pytest.mark.skipif(not ctypes.util.find_library("aravis-0.8"), reason="needs Aravis")
GIGE = (
    ENCODER
    + 'line.piece_length_mm = [290, 310]\n[[camera]]\nsource = "aravis"\naddress = "127.0.0.1"\n'
)
CAMERA = ("--gige", "127.0.0.1", "--speed", 200)


@pytest.fixture
def boards(tmp_path):
    for number in range(2):
        save_image(tmp_path / f"in/{number}.png", draw_board(*[KNOT] * number).image)
    return tmp_path / "in"


def test_the_tests_network_is_loopback_without_raw_sockets(network_namespace):
    shown = subprocess.run(
        [*network_namespace, "sh", "-c", "ip -o link; grep CapEff /proc/self/status"],
        capture_output=True,
        text=True,
    )
    *links, capabilities = shown.stdout.splitlines()
    assert [link.split()[1] for link in links if "UP" in link] == ["lo:"]
    assert not int(capabilities.split()[1], 16) & 1 << 13


@needs_aravis
@pytest.mark.parametrize("form", ["RGB8", "Mono12p", "BayerRG8"])
def test_gige_frames_are_graded_across_a_frame_id_wrap(
    live, simulate, network_namespace, boards, form
):
    simulate(
        boards,
        *CAMERA,
        "--loop",
        "--count",
        6,
        "--pixel-format",
        form,
        "--first-frame-id",
        65525,
        prefix=network_namespace,
    )
    daemon = live(GIGE + "features = { GainRaw = 1 }", prefix=network_namespace)
    daemon.wait_for_verdicts(6)
    verdicts = daemon.end()
    assert [v["grade"] for v in verdicts] == list("ACACAC")
    assert daemon.wait_for_log_event("stopped")["lost_lines"] == 0


@needs_aravis
def test_no_piece_is_graded_from_a_frame_with_lost_packets(
    live, simulate, network_namespace, boards
):
    simulate(
        boards,
        *CAMERA,
        "--loop",
        "--count",
        30,
        "--lose",
        0.0012,
        "--block-lines",
        32,
        prefix=network_namespace,
    )
    daemon = live(GIGE, prefix=network_namespace)
    daemon.wait_for_verdicts(30)
    verdicts = daemon.end()
    assert len(verdicts) == 30
    whole = [
        (number % 2, str(extract_findings(v)))
        for number, v in enumerate(verdicts)
        if v["status"] != "failed"
    ]
    assert 0 < len(whole) < 30 and len(set(whole)) <= 2
    assert all(v["grade"] in (None, "AC"[number % 2]) for number, v in enumerate(verdicts))


@needs_aravis
def test_a_lost_camera_is_reopened(live, simulate, network_namespace, tmp_path):
    save_image(tmp_path / "in/0.png", draw_board().image)
    save_image(tmp_path / "in/1.png", draw_board(size_mm=(140, 7000), margin_mm=25).image)
    # A frame a second: a client that has just connected may drop faster ones on a busy machine.
    slow_camera = (tmp_path / "in", "--gige", "127.0.0.1", "--speed", 20, "--block-lines", 512)
    camera = simulate(*slow_camera, prefix=network_namespace)
    daemon = live(GIGE, prefix=network_namespace)
    daemon.wait_for_verdicts(1)
    camera.kill()
    daemon.wait_for_verdicts(2)
    simulate(*slow_camera, "--count", 1, prefix=network_namespace)
    daemon.wait_for_verdicts(3)
    verdicts = daemon.end()
    assert [v["grade"] for v in verdicts] == ["A", None, "A"]
    assert "camera was lost" in verdicts[1]["reasons"][0]


@needs_aravis
def test_a_feature_that_the_camera_lacks_is_named(live, simulate, network_namespace, boards):
    simulate(boards, *CAMERA, prefix=network_namespace)
    daemon = live(GIGE + "features = { LineRait = 1 }", prefix=network_namespace)
    daemon.wait_for_log_event("alarm", message="features: the camera has no feature 'LineRait'")


@pytest.mark.skipif(not importlib.util.find_spec("pypylon"), reason="needs the basler extra")
@pytest.mark.parametrize("faults", ["", ", ForceFailedBufferCount = 2, ForceFailedBuffer = true"])
def test_an_emulated_basler_camera_streams_lines(live, network_namespace, tmp_path, faults):
    belt = draw_belt_with_boards([KNOT], [])[:1000]
    frames = tmp_path / "frames"
    for number in range(10):
        save_image(frames / f"{number}.png", belt[100 * number : 100 * number + 100])
    daemon = live(
        f"""{ENCODER}[[camera]]
source = "basler"
address = "0815-0000"
features = {{ TestImageSelector = "Off", ImageFileMode = "On", ImageFilename = "{frames}", \
Width = 272, Height = 100, PixelFormat = "RGB8Packed"{faults} }}""",
        prefix=network_namespace,
        env=os.environ | {"PYLON_CAMEMU": "1"},
    )
    daemon.wait_for_verdicts(5)
    verdicts = daemon.end()
    assert "".join(v["grade"] or "-" for v in verdicts[1:5]) == "ACAC"
    assert daemon.wait_for_log_event("stopped")["lost_lines"] == (200 if faults else 0)
