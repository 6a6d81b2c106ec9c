"""All-zero lines are lost lines, unless the belt itself is black."""

import numpy as np
import pytest

from gradeline.sources.cameras.events import LineBlock
from gradeline.sources.cameras.line_scan import LineStream
from gradeline_stages.imaging.line_scan.calibration import Calibration
from gradeline_stages.imaging.line_scan.pixel_formats import encode_lines, get_pixel_format
from gradeline_stages.imaging.line_scan.stitching import BeltSettings
from support.boards import KNOT, MM_PER_PX
from support.daemon import ENCODER, WIDTH, FrameGrabber, draw_belt_with_boards, reserve_address

BOARDS = draw_belt_with_boards(
    [KNOT], [], [KNOT]
)  # 501 lines each, of which 36 at both ends are belt
IS_BELT = BOARDS.max(axis=2) < 45


def stitch_lines(pixels, height=64, format_name="BGR8", calibration=None, **belt):
    """Return whether each piece failed, and the number of dead lines."""
    form = get_pixel_format(format_name)
    blocks = [
        LineBlock(encode_lines(pixels[top : top + height], form, top), pixels.shape[1], form, top)
        for top in range(0, len(pixels), height)
    ]
    stream = LineStream(blocks[0], (MM_PER_PX, MM_PER_PX), calibration, BeltSettings(**belt))
    cuts = [cut for block in blocks for cut in stream.push(block)]
    return [cut.error_message is not None for cut in cuts], stream.dead_line_count


def erase_lines(pixels, start, count):
    pixels = pixels.copy()
    pixels[start : start + count] = 0
    return pixels


@pytest.mark.parametrize("format_name", ["BGR8", "Mono12p", "BayerRG8"])
@pytest.mark.parametrize("height", [1, 37, 2000])
@pytest.mark.parametrize("count", [1, 16, 201])
def test_dead_lines_fail_only_the_piece_that_they_cross(format_name, height, count):
    pixels = erase_lines(BOARDS, 700, count)
    assert stitch_lines(pixels, height, format_name) == ([False, True, False], count)


def test_dead_lines_between_pieces_fail_none():
    assert stitch_lines(erase_lines(BOARDS, 493, 16)) == ([False] * 3, 16)


def test_dead_lines_are_found_on_a_light_belt():
    pixels = erase_lines(draw_belt_with_boards([], [], belt_bgr=(235, 235, 235)), 700, 16)
    assert stitch_lines(pixels, is_dark=False, level=190) == ([False, True], 16)


def test_dead_lines_are_found_where_calibration_makes_the_belt_black():
    calibration = Calibration(dead_columns=[], dark=[[40] * 3] * WIDTH, gains=[[1] * 3] * WIDTH)
    pixels = erase_lines(BOARDS, 700, 16)
    assert stitch_lines(pixels, calibration=calibration) == ([False, True, False], 16)


def create_black_belt(variant):
    pixels = np.where(IS_BELT[..., None], 0, BOARDS).astype(np.uint8)
    if variant == "noise":
        pixels |= np.random.default_rng(0).random(pixels.shape) < 0.002
    elif variant == "flare":  # beside each board, and ten lines beyond its ends
        for top in (0, 501, 1002):
            pixels[top + 26 : top + 475] |= 4
    elif variant == "splice":
        pixels = np.insert(pixels, 501, np.full((200, WIDTH, 3), 30), axis=0)
    return pixels[:, 45:225] if variant == "full_width" else pixels


@pytest.mark.parametrize("height", [1, 64])
@pytest.mark.parametrize("variant", ["plain", "noise", "flare", "splice", "full_width"])
def test_a_black_belt_separates_pieces(variant, height):
    assert stitch_lines(create_black_belt(variant), height) == ([False] * 3, 0)


def test_dead_lines_in_the_feed_give_one_failed_verdict_and_an_alarm(live):
    address = reserve_address()
    daemon = live(f'{ENCODER}[[camera]]\nsource = "feed"\naddress = "{address}"')
    sender = FrameGrabber(address)
    sender.send(erase_lines(BOARDS, 700, 16))
    daemon.wait_for_verdicts(3)
    assert [verdict["grade"] for verdict in daemon.end()] == ["C", None, "C"]
    assert "all zero" in daemon.wait_for_log_event("alarm", alarm="lost_lines")["message"]
    assert daemon.wait_for_log_event("stopped")["lost_lines"] == 16


@pytest.mark.parametrize("format_name", ["BGR8", "Mono12p", "BayerRG8"])
@pytest.mark.parametrize("height", [1, 37, 2000])
@pytest.mark.parametrize("value", [1, 8, (8, 9, 7)])
def test_constant_lines_are_dead_on_a_noisy_belt(format_name, height, value):
    pixels = BOARDS.copy()
    pixels[700:730] = value
    assert stitch_lines(pixels, height, format_name) == ([False, True, False], 30)


@pytest.mark.parametrize("height", [1, 64])
def test_constant_lines_are_belt_where_it_has_no_noise(height):
    pixels = np.where(IS_BELT[..., None], 8, BOARDS).astype(np.uint8)
    assert stitch_lines(pixels, height) == ([False] * 3, 0)
