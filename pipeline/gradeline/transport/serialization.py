"""A piece as message frames: a MessagePack header, then each array's own bytes. No pickles."""

from collections.abc import Collection, Sequence
from dataclasses import fields
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from gradeline.transport.shared_images import SHARED_IMAGES, SharedLocation, map_image
from gradeline_stages.core.piece import Piece

# MessagePack extension types. The frame of a shared image holds only its `SharedLocation`.
_ARRAY, _SHARED_IMAGE = 1, 2
_ALWAYS_KEPT = ("result", "path", "extras", "attachments", "siblings")
_PRUNABLE = [field.name for field in fields(Piece) if field.name not in _ALWAYS_KEPT]


def drop_unused_fields(piece: Piece, needed: Collection[str]) -> None:
    """Clear the fields and extras of `piece` whose names are not in `needed`."""
    for name in _PRUNABLE:
        if ("image" if name == "jpeg" else name) not in needed:
            setattr(piece, name, None)
    piece.extras = {key: value for key, value in piece.extras.items() if key in needed}


def serialize_piece(piece: Piece, *, to_child: bool = False) -> list[Any]:
    """Return the frames of `piece`. They share memory with its arrays, which must not change.

    With `to_child`, a shared image is passed by reference: keep it until the child has replied.
    """
    arrays: list[Any] = []

    def encode_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise TypeError(f"a {type(value).__name__} cannot pass between processes")
        if location := SHARED_IMAGES.locate_image(value) if to_child else None:
            arrays.append(msgspec.msgpack.encode(location))
        else:
            arrays.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        layout = (len(arrays), value.dtype.str, value.shape)
        return msgspec.msgpack.Ext(
            _SHARED_IMAGE if location else _ARRAY, msgspec.msgpack.encode(layout)
        )

    return [msgspec.msgpack.encode(piece, enc_hook=encode_array), *arrays]


def deserialize_piece(frames: Sequence[Any], *, from_parent: bool = False) -> Piece:
    """Return the piece that `serialize_piece` encoded as `frames`, with copies of its arrays.

    Only with `from_parent` is a shared image mapped, so that no other peer can name a descriptor.
    """
    if len(frames) == 1:
        return _HEADER_ONLY.decode(frames[0])

    def decode_array(extension_type: int, layout: memoryview) -> np.ndarray:
        frame, dtype, shape = msgspec.msgpack.decode(layout)
        if extension_type == _SHARED_IMAGE and from_parent:
            return map_image(msgspec.msgpack.decode(frames[frame], type=SharedLocation), shape)
        # A copy is aligned and writable, as the kernels were compiled for.
        return np.frombuffer(frames[frame], dtype).reshape(shape).copy()

    return msgspec.msgpack.decode(frames[0], type=Piece, ext_hook=decode_array)


def pack_batch(pieces: Sequence[Sequence[Any]]) -> list[Any]:
    """Join serialized `pieces` into one message, to amortize the cost of waking the receiver."""
    headers = [(frames[0], len(frames) - 1) for frames in pieces]
    return [msgspec.msgpack.encode(headers), *(part for frames in pieces for part in frames[1:])]


def unpack_batch(frames: Sequence[Any]) -> list[list[Any]]:
    """Split the output of `pack_batch` into the frames of each piece."""
    arrays = iter(frames[1:])
    return [[header, *islice(arrays, count)] for header, count in msgspec.msgpack.decode(frames[0])]


_HEADER_ONLY = msgspec.msgpack.Decoder(Piece)
