"""Send GVSP packets with faults to the Aravis source, and print its events as JSON.

Run it in a network namespace that has only loopback. Aravis's fake camera serves the control
channel and, as it waits for a trigger, sends no frames of its own.
"""

import contextlib
import ctypes
import json
import queue
import socket
import struct
import threading
import time

import numpy as np

from gradeline.settings.line import CameraSettings
from gradeline.sources.cameras.aravis import open_aravis_stream
from gradeline.sources.cameras.events import LineBlock
from gradeline.sources.cameras.libaravis import load_aravis

ADDRESS = "127.0.0.1"
WIDTH = 128
HEIGHT = 32
MONO8 = 0x01080001
STREAM_PORT_REGISTER = 0xD00
PACKET_SIZE_REGISTER = 0xD04
LEADER = 1
TRAILER = 2
PAYLOAD = 3
HEADER_BYTES = 36
PAUSE_S = 0.5  # five times Aravis's default frame retention


def create_pixels(frame_id, width=WIDTH):
    return np.random.default_rng(frame_id).integers(0, 256, (HEIGHT, width), np.uint8)


class StreamSender:
    def __init__(self):
        self._server = load_aravis().arv_gv_fake_camera_new(ADDRESS.encode(), b"TEST")
        features = {"Width": WIDTH, "Height": HEIGHT, "PixelFormat": "Mono8", "TriggerMode": "On"}
        self._blocks = open_aravis_stream(
            CameraSettings(source="aravis", address=ADDRESS, features=features)
        )
        assert next(self._blocks) is None
        self._events = queue.Queue()
        self._frame_id = 0
        self._expected = {}
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.connect((ADDRESS, self._read_register(STREAM_PORT_REGISTER)))
        self._payload_bytes = self._read_register(PACKET_SIZE_REGISTER) - HEADER_BYTES
        threading.Thread(target=self._receive_events, daemon=True).start()

    def _read_register(self, register):
        camera = ctypes.c_void_p(load_aravis().arv_gv_fake_camera_get_fake_camera(self._server))
        value = ctypes.c_uint32()
        load_aravis().arv_fake_camera_read_register(camera, register, ctypes.byref(value))
        return value.value & 0xFFFF

    def _receive_events(self):
        try:
            for event in filter(None, self._blocks):
                self._events.put(event)
        except OSError as error:
            self._events.put(error)

    def send_frame(self, drop=(), pause_before=None, x_padding=0, line_count=HEIGHT):
        """Send the next frame. `drop` and `pause_before` are packet ids; the leader's is 0."""
        self._frame_id += 1
        width = WIDTH - x_padding
        pixels = create_pixels(self._frame_id, width)[:line_count]
        self._expected[pixels.tobytes()] = self._frame_id
        data = np.pad(pixels, ((0, 0), (0, x_padding))).tobytes()
        leader = struct.pack(">HHQIIIIIHH", 0, 1, 0, MONO8, width, HEIGHT, 0, 0, x_padding, 0)
        starts = range(0, len(data), self._payload_bytes)
        packets = [
            (LEADER, leader),
            *((PAYLOAD, data[start : start + self._payload_bytes]) for start in starts),
            (TRAILER, struct.pack(">HHI", 0, 1, line_count)),
        ]
        for packet_id, (packet_type, body) in enumerate(packets):
            if packet_id == pause_before:
                time.sleep(PAUSE_S)
            if packet_id not in drop:
                header = struct.pack(">HHI", 0, self._frame_id, packet_type << 24 | packet_id)
                self._socket.send(header + body)

    def collect_events(self):
        """Send an intact frame, and describe the events that come before it."""
        self.send_frame()
        descriptions = []
        with contextlib.suppress(queue.Empty):
            while not isinstance(event := self._events.get(timeout=20), OSError):
                if not isinstance(event, LineBlock):
                    descriptions.append(f"lost {event.lines}")
                elif (frame_id := self._expected.get(event.data.tobytes())) == self._frame_id:
                    return descriptions
                else:
                    descriptions.append("exact" if frame_id else "wrong pixels")
        return [*descriptions, "stream ended"]


SCENARIOS = {
    "pause_within_frame": [{"pause_before": 2}],
    "pause_after_leader": [{"pause_before": 1}],
    "pause_before_trailer": [{"pause_before": 5}],
    "line_padding": [{"x_padding": 4}],
    "short_frame": [{"line_count": 20}],
    "short_padded_frame": [{"line_count": 20, "x_padding": 6}],
    "lost_payload": [{"drop": [2]}, {}, {}],
    "lost_trailer": [{"drop": [5]}, {}],
    "lost_frame": [{"drop": range(6)}, {}],
    "lost_leader": [{"drop": [0]}, {}],
}


def main():
    sender = StreamSender()
    results = {}
    for name, frames in SCENARIOS.items():
        if name == "lost_leader":  # Every buffer must first hold an id over 1,000 frames old.
            for _ in range(1100):
                sender.collect_events()
        for options in frames:
            sender.send_frame(**options)
        results[name] = sender.collect_events()
    print(json.dumps(results))


if __name__ == "__main__":
    main()
