"""Basler cameras, through pypylon."""

import ipaddress
from typing import Any

import numpy as np

from gradeline.settings.line import CameraSettings
from gradeline.sources.cameras.events import (
    POLL_INTERVAL_S,
    CameraStream,
    FrameSequence,
    LineBlock,
    LinesLost,
    copy_lines,
)
from gradeline_stages.core.extras import require_extra
from gradeline_stages.imaging.line_scan.pixel_formats import PixelFormat, get_pixel_format

BUFFER_COUNT = 64
NO_BLOCK_ID = 2**64 - 1


def load_pylon() -> Any:
    """Import and return `pypylon.pylon`. Raises UsageError if the extra is not installed."""
    require_extra("basler", "A Basler camera", "pypylon.pylon")
    from pypylon import pylon

    return pylon


def open_basler_stream(settings: CameraSettings) -> CameraStream:
    """Yield the events of the camera at `settings.address`. Raises OSError if it is lost."""
    pylon = load_pylon()
    camera = pylon.InstantCamera()
    try:
        camera.Attach(
            pylon.TlFactory.GetInstance().CreateFirstDevice(
                _create_device_filter(pylon, settings.address)
            )
        )
        camera.Open()
        for name, value in settings.features.items():
            node = getattr(camera, name)
            node.Execute() if hasattr(node, "Execute") else node.SetValue(value)
        camera.MaxNumBuffer.SetValue(BUFFER_COUNT)
        pixel_format = get_pixel_format(camera.PixelFormat.GetValue())
        height = camera.Height.GetValue()
        # A GigE frame pauses for as long as the encoder does. Other transports lack this node.
        retention = pylon.IntegerParameter(camera.GetStreamGrabberNodeMap(), "FrameRetention")
        retention.TrySetToMaximum()
        camera.StartGrabbing(pylon.GrabStrategy_OneByOne)
        sequence = FrameSequence(height)
        while not camera.IsCameraDeviceRemoved():
            grab = camera.RetrieveResult(
                round(POLL_INTERVAL_S * 1000), pylon.TimeoutHandling_Return
            )
            if not grab.IsValid():
                yield None
                continue
            events = read_grab_result(grab, pixel_format, sequence)
            grab.Release()
            yield from events
        raise OSError("the camera was removed")
    except pylon.GenericException as error:
        raise OSError(str(error).partition(" : ")[0]) from error
    finally:
        camera.DestroyDevice()


def read_grab_result(
    grab: Any, pixel_format: PixelFormat, sequence: FrameSequence
) -> list[LineBlock | LinesLost]:
    """Return the lines of pylon's grab result `grab`, and the losses that it reveals."""
    if not grab.GrabSucceeded():
        return [sequence.add_failed_frame()]
    payload = np.frombuffer(grab.GetBuffer(), np.uint8)
    blocks = copy_lines(payload, grab.Width, grab.Height, pixel_format, grab.PaddingX)
    # Dropped frames show in BlockID, not in ImageNumber.
    return sequence.add_frame(grab.BlockID, blocks) if 0 < grab.BlockID < NO_BLOCK_ID else [*blocks]


def _create_device_filter(pylon: Any, address: str) -> Any:
    """Return a DeviceInfo that matches `address`: an IPv4 address or a serial number."""
    device_filter = pylon.DeviceInfo()
    try:
        device_filter.SetIpAddress(str(ipaddress.IPv4Address(address)))
    except ValueError:
        device_filter.SetSerialNumber(address)
    return device_filter
