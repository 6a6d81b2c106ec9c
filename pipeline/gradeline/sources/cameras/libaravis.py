"""Aravis 0.8 through ctypes, which needs no compiler and no GObject bindings."""

import ctypes
import functools
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from gradeline_stages.core.errors import UsageError

LIBRARY = "libaravis-0.8.so.0"


class _GError(ctypes.Structure):
    _fields_ = [("domain", c_uint32), ("code", c_int), ("message", c_char_p)]


_OBJECT = c_void_p
_ERROR = POINTER(POINTER(_GError))
ControlLost = ctypes.CFUNCTYPE(None, _OBJECT, c_void_p)
FillPattern = ctypes.CFUNCTYPE(None, _OBJECT, c_void_p, c_uint32, c_uint32, c_uint32)

# The result's type, then the arguments'.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "arv_camera_new": (_OBJECT, c_char_p, _ERROR),
    "arv_camera_new_with_device": (_OBJECT, _OBJECT, _ERROR),
    "arv_camera_get_device": (_OBJECT, _OBJECT),
    "arv_camera_is_gv_device": (c_int, _OBJECT),
    "arv_camera_get_payload": (c_uint32, _OBJECT, _ERROR),
    "arv_camera_get_integer": (ctypes.c_int64, _OBJECT, c_char_p, _ERROR),
    "arv_camera_set_acquisition_mode": (None, _OBJECT, c_int, _ERROR),
    "arv_camera_create_stream": (_OBJECT, _OBJECT, c_void_p, c_void_p, _ERROR),
    "arv_camera_start_acquisition": (None, _OBJECT, _ERROR),
    "arv_camera_stop_acquisition": (None, _OBJECT, _ERROR),
    "arv_gv_device_new": (_OBJECT, _OBJECT, _OBJECT, _ERROR),
    "arv_device_get_feature": (_OBJECT, _OBJECT, c_char_p),
    "arv_gc_feature_node_set_value_from_string": (None, _OBJECT, c_char_p, _ERROR),
    "arv_stream_push_buffer": (None, _OBJECT, _OBJECT),
    "arv_stream_timeout_pop_buffer": (_OBJECT, _OBJECT, c_uint64),
    "arv_stream_get_n_buffers": (None, _OBJECT, POINTER(c_int), POINTER(c_int)),
    "arv_buffer_new_allocate": (_OBJECT, c_size_t),
    "arv_buffer_get_status": (c_int, _OBJECT),
    "arv_buffer_get_frame_id": (c_uint64, _OBJECT),
    "arv_buffer_set_frame_id": (None, _OBJECT, c_uint64),
    "arv_buffer_get_data": (c_void_p, _OBJECT, POINTER(c_size_t)),
    "arv_buffer_get_image_width": (c_int, _OBJECT),
    "arv_buffer_get_image_height": (c_int, _OBJECT),
    "arv_buffer_get_image_padding": (None, _OBJECT, POINTER(c_int), POINTER(c_int)),
    "arv_buffer_get_image_pixel_format": (c_uint32, _OBJECT),
    "arv_gv_fake_camera_new": (_OBJECT, c_char_p, c_char_p),
    "arv_gv_fake_camera_is_running": (c_int, _OBJECT),
    "arv_gv_fake_camera_get_fake_camera": (_OBJECT, _OBJECT),
    "arv_fake_camera_write_register": (c_int, _OBJECT, c_uint32, c_uint32),
    "arv_fake_camera_set_fill_pattern": (None, _OBJECT, FillPattern, c_void_p),
    "g_inet_address_new_from_string": (_OBJECT, c_char_p),
    "g_signal_connect_data": (c_uint64, _OBJECT, c_char_p, ControlLost, c_void_p, c_void_p, c_int),
    "g_object_set": (None, _OBJECT, c_char_p),
    "g_object_unref": (None, _OBJECT),
    "g_error_free": (None, POINTER(_GError)),
}


@functools.cache
def load_aravis() -> Any:
    """Load the library, with wrappers that raise each GError as an OSError."""
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise UsageError(
            f"GigE and USB3 cameras need Aravis (Debian: libaravis-0.8-0): {error}"
        ) from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments
        if arguments[-1] is _ERROR:
            setattr(library, name, functools.partial(_call_with_gerror, library, function))
    return library


def _call_with_gerror(library: Any, function: Any, *arguments: Any) -> Any:
    error = POINTER(_GError)()
    result = function(*arguments, byref(error))
    if error:
        message = error.contents.message.decode(errors="replace")
        library.g_error_free(error)
        raise OSError(message)
    return result
