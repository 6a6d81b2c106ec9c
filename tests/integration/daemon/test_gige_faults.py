"""The Aravis source under pauses, packet loss and padding in a GigE Vision stream."""

import ctypes.util
import json
import subprocess
import sys

import pytest

from support import gvsp_sender


@pytest.mark.skipif(not ctypes.util.find_library("aravis-0.8"), reason="needs Aravis")
def test_each_frame_is_exact_or_is_counted_once_as_lost(network_namespace):
    command = [*network_namespace, sys.executable, gvsp_sender.__file__]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout
    lost_frame = f"lost {gvsp_sender.HEIGHT}"
    assert json.loads(output) == {
        "pause_within_frame": ["exact"],
        "pause_after_leader": ["exact"],
        "pause_before_trailer": ["exact"],
        "line_padding": ["exact"],
        "short_frame": ["exact"],
        "short_padded_frame": ["exact"],
        "lost_payload": [lost_frame, "exact", "exact"],
        "lost_trailer": [lost_frame, "exact"],
        "lost_frame": [lost_frame, "exact"],
        "lost_leader": [lost_frame, "exact"],
    }
