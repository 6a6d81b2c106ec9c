"""Frame ids and line padding, which the Aravis and Basler sources share."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradeline.sources.cameras.basler import read_grab_result
from gradeline.sources.cameras.events import FrameSequence, LineBlock, LinesLost, copy_lines
from gradeline_stages.imaging.line_scan.pixel_formats import PIXEL_FORMATS, get_pixel_format

HEIGHT = 4
MONO8 = get_pixel_format("Mono8")


def create_grab_result(block_id, is_complete=True, padding=0):
    data = (b"\1" * 16 + b"\xff" * padding) * HEIGHT
    return SimpleNamespace(
        GrabSucceeded=lambda: is_complete,
        GetBuffer=lambda: data,
        BlockID=block_id,
        Width=16,
        Height=HEIGHT,
        PaddingX=padding,
    )


def count_lost_lines(events):
    return sum(event.lines for event in events if isinstance(event, LinesLost))


def test_frame_ids_wrap_and_late_frames_are_dropped():
    sequence = FrameSequence(1)
    block = LineBlock(np.zeros(16, np.uint8), 16, MONO8)
    events = [sequence.add_frame(frame_id, [block]) for frame_id in (65533, 65535, 1, 65534, 4, 4)]
    assert [count_lost_lines(e) if e else None for e in events] == [0, 1, 0, None, 2, None]


def test_frame_ids_that_start_over_are_an_error():
    sequence = FrameSequence(1)
    sequence.add_frame(5000, [])
    with pytest.raises(OSError, match="started over: 1 after 5000"):
        sequence.add_frame(1, [])


@given(st.lists(st.sampled_from(["complete", "failed", "dropped"])), st.integers(0, 65535))
def test_each_failed_or_dropped_basler_frame_is_counted_once(outcomes, stale_id):
    sequence = FrameSequence(HEIGHT)
    events = []
    for index, outcome in enumerate(["complete", *outcomes, "complete"]):
        block_id = stale_id if outcome == "failed" else (65530 + index) % 65535 + 1
        if outcome != "dropped":
            grab = create_grab_result(block_id, outcome == "complete")
            events += read_grab_result(grab, MONO8, sequence)
    assert count_lost_lines(events) == HEIGHT * (len(outcomes) - outcomes.count("complete"))
    assert sum(isinstance(event, LineBlock) for event in events) == outcomes.count("complete") + 2


def test_basler_padding_is_removed():
    (block,) = read_grab_result(create_grab_result(1, padding=3), MONO8, FrameSequence(HEIGHT))
    assert block.data.tolist() == [1] * 16 * HEIGHT


@given(st.sampled_from(PIXEL_FORMATS), st.integers(0, 9), st.integers(1, HEIGHT), st.booleans())
def test_padding_is_removed_in_every_format(form, padding, line_count, is_last_line_padded):
    line_bytes = 2 * form.stored_bits
    padded = np.random.default_rng(0).integers(0, 256, (line_count, line_bytes + padding), np.uint8)
    payload = padded.ravel()[: padded.size - (0 if is_last_line_padded else padding)]
    (block,) = copy_lines(payload, 16, HEIGHT, form, padding)
    assert block.data.tobytes() == padded[:, :line_bytes].tobytes()
    assert not np.shares_memory(block.data, payload)
