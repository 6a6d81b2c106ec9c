"""GigE Vision and USB3 Vision cameras, through Aravis."""

import contextlib
import ctypes
import ipaddress
import socket
import threading
from typing import Any

import numpy as np

from gradeline.settings.line import CameraSettings
from gradeline.sources.cameras.events import (
    CameraStream,
    FrameSequence,
    LineBlock,
    LinesLost,
    copy_lines,
)
from gradeline.sources.cameras.libaravis import ControlLost, load_aravis
from gradeline_stages.imaging.line_scan.pixel_formats import get_pixel_format

CONTROL_PORT = 3956
BUFFERED_BYTES = 64 << 20
MIN_BUFFERS = 8
MAX_BUFFERS = 1024
SUCCESS = CONTINUOUS = FIXED_SOCKET_BUFFER = 0
POP_TIMEOUT_US = 20_000
# How long after its last packet Aravis abandons a frame: see `_update_frame_retention`.
RESEND_RETENTION_US = 100_000
PAUSE_RETENTION_US = 2**32 - 1


def open_aravis_stream(settings: CameraSettings) -> CameraStream:
    """Yield the events of the camera at `settings.address`. Raises OSError if it is lost."""
    arv = load_aravis()
    is_lost = threading.Event()
    on_lost = ControlLost(lambda *_: is_lost.set())
    with contextlib.ExitStack() as stack:
        camera = _open_camera(settings.address, stack)
        device = arv.arv_camera_get_device(camera)
        arv.g_signal_connect_data(device, b"control-lost", on_lost, None, None, 0)
        arv.arv_camera_set_acquisition_mode(camera, CONTINUOUS)
        for name, value in settings.features.items():
            _set_feature(
                device, name, str(value).lower() if isinstance(value, bool) else str(value)
            )
        stream = _unref_on_exit(arv.arv_camera_create_stream(camera, None, None), stack)
        is_gige = arv.arv_camera_is_gv_device(camera)
        if is_gige:  # the default socket buffer overflows on most frames
            arv.g_object_set(stream, b"socket-buffer", ctypes.c_int(FIXED_SOCKET_BUFFER), None)
            size = ctypes.c_int(settings.socket_buffer_mb << 20)
            arv.g_object_set(stream, b"socket-buffer-size", size, None)
        payload = arv.arv_camera_get_payload(camera)
        height = arv.arv_camera_get_integer(camera, b"Height")
        buffer_count = min(max(BUFFERED_BYTES // max(payload, 1), MIN_BUFFERS), MAX_BUFFERS)
        for _ in range(buffer_count):
            arv.arv_stream_push_buffer(stream, arv.arv_buffer_new_allocate(payload))
        if is_gige:
            _update_frame_retention(stream, buffer_count)
        arv.arv_camera_start_acquisition(camera)
        stack.callback(lambda: None if is_lost.is_set() else _stop_acquisition(camera))
        sequence = FrameSequence(height)
        while True:
            events: list[LineBlock | LinesLost] = []
            if buffer := arv.arv_stream_timeout_pop_buffer(stream, POP_TIMEOUT_US):
                try:
                    events = _read_buffer(buffer, sequence)
                finally:
                    arv.arv_stream_push_buffer(stream, buffer)
            elif is_lost.is_set():
                raise OSError("the camera no longer answers")
            if is_gige:
                _update_frame_retention(stream, buffer_count)
            yield from events
            if not buffer:
                yield None


def _update_frame_retention(stream: int, buffer_count: int) -> None:
    """Wait for the rest of a frame, unless a later frame has begun.

    A frame pauses for as long as the encoder does. But frames are delivered in order, so with a
    fixed long retention one lost packet would block all that follow.
    """
    arv = load_aravis()
    idle_count = ctypes.c_int()
    filled_count = ctypes.c_int()
    arv.arv_stream_get_n_buffers(stream, ctypes.byref(idle_count), ctypes.byref(filled_count))
    receiving_count = buffer_count - idle_count.value - filled_count.value
    retention_us = RESEND_RETENTION_US if receiving_count > 1 else PAUSE_RETENTION_US
    arv.g_object_set(stream, b"frame-retention", ctypes.c_uint(retention_us), None)


def _read_buffer(buffer: int, sequence: FrameSequence) -> list[LineBlock | LinesLost]:
    arv = load_aravis()
    # Only the status reveals missing packets: the buffer keeps an older frame's data there.
    if arv.arv_buffer_get_status(buffer) != SUCCESS:
        return [sequence.add_failed_frame()]
    size = ctypes.c_size_t()
    x_padding = ctypes.c_int()
    y_padding = ctypes.c_int()
    address = arv.arv_buffer_get_data(buffer, ctypes.byref(size))
    arv.arv_buffer_get_image_padding(buffer, ctypes.byref(x_padding), ctypes.byref(y_padding))
    blocks = copy_lines(
        np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (size.value,)),
        arv.arv_buffer_get_image_width(buffer),
        arv.arv_buffer_get_image_height(buffer),
        get_pixel_format(arv.arv_buffer_get_image_pixel_format(buffer)),
        x_padding.value,
    )
    return sequence.add_frame(arv.arv_buffer_get_frame_id(buffer), blocks)


def _open_camera(address: str, stack: contextlib.ExitStack) -> Any:
    """Open an IPv4 `address` directly, and any other name by discovery, which broadcasts."""
    arv = load_aravis()
    try:
        ipaddress.IPv4Address(address)
    except ValueError:
        return _unref_on_exit(arv.arv_camera_new(address.encode()), stack)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, CONTROL_PORT))  # sends nothing: it only picks the interface
        local_address = probe.getsockname()[0]
    endpoints = [
        _unref_on_exit(arv.g_inet_address_new_from_string(text.encode()), stack)
        for text in (local_address, address)
    ]
    device = _unref_on_exit(arv.arv_gv_device_new(*endpoints), stack)
    return _unref_on_exit(arv.arv_camera_new_with_device(device), stack)


def _unref_on_exit(handle: int | None, stack: contextlib.ExitStack) -> int:
    if not handle:
        raise OSError("the camera cannot be opened")
    stack.callback(load_aravis().g_object_unref, handle)
    return handle


def _set_feature(device: int, name: str, value: str) -> None:
    if not (node := load_aravis().arv_device_get_feature(device, name.encode())):
        raise OSError(f"features: the camera has no feature '{name}'")
    load_aravis().arv_gc_feature_node_set_value_from_string(node, value.encode())


def _stop_acquisition(camera: int) -> None:
    with contextlib.suppress(OSError):
        load_aravis().arv_camera_stop_acquisition(camera)
