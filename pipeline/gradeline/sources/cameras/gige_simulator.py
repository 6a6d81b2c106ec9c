"""Serve a simulated belt over real GigE Vision, with Aravis's fake camera."""

import ctypes
import itertools
import queue
from typing import Any

from gradeline.sources.cameras.events import FrameSequence
from gradeline.sources.cameras.libaravis import FillPattern, load_aravis
from gradeline.sources.cameras.simulator import SimulatedBelt

WIDTH = 0x100
HEIGHT = 0x104
SENSOR_HEIGHT = 0x118
SENSOR_WIDTH = 0x11C
PIXEL_FORMAT = 0x128
FRAME_PERIOD_US = 0x138


def serve_gige(belt: SimulatedBelt, address: str, lost_packets: float, first_frame_id: int) -> None:
    """Serve `belt` on the local IPv4 `address` forever, with empty belt after the last piece.

    The belt advances only while a client acquires. `lost_packets` is the fraction of packets to
    drop, and `first_frame_id` is the id of the first frame.
    """
    arv = load_aravis()
    server = arv.arv_gv_fake_camera_new(address.encode(), b"GRADELINE")
    if not arv.arv_gv_fake_camera_is_running(server):
        raise OSError(f"cannot serve GigE Vision on {address}: is it this machine's, and free?")
    frame_queue: queue.Queue[Any] = queue.Queue(64)
    frame_ids = itertools.count(first_frame_id - 1)

    def fill_buffer(buffer: int, *_: object) -> None:
        data = frame_queue.get()
        arv.arv_buffer_set_frame_id(buffer, next(frame_ids) % FrameSequence.MAX_ID + 1)
        size = ctypes.c_size_t()
        target = arv.arv_buffer_get_data(buffer, ctypes.byref(size))
        ctypes.memmove(target, data.ctypes.data, len(data))

    camera = arv.arv_gv_fake_camera_get_fake_camera(server)
    callback = FillPattern(fill_buffer)
    registers = {SENSOR_WIDTH: belt.width, WIDTH: belt.width, PIXEL_FORMAT: belt.pixel_format.code}
    registers |= {SENSOR_HEIGHT: belt.block_lines, HEIGHT: belt.block_lines}
    registers[FRAME_PERIOD_US] = max(round(belt.block_period_s * 1e6), 1)
    for register, value in registers.items():
        arv.arv_fake_camera_write_register(camera, register, value)
    arv.arv_fake_camera_set_fill_pattern(camera, callback, None)
    arv.g_object_set(server, b"gvsp-lost-ratio", ctypes.c_double(lost_packets), None)
    # A client enlarges its socket buffer only once the first frame has begun, and may lose that.
    empty_block = belt.draw_empty_block()
    blocks = (block.data for block in belt.iter_blocks())
    for data in itertools.chain([empty_block], blocks, itertools.repeat(empty_block)):
        frame_queue.put(data)
