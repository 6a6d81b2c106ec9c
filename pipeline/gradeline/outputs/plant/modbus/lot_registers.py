"""The block of registers that holds a lot: three texts, and the thickness in 0.01 mm."""

import struct
from collections.abc import Sequence

from gradeline.outputs.plant.modbus.registers import clamp_to_word, encode_text_field
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.lot import Lot, create_lot

TEXT_BYTES = 32
UNITS_PER_MM = 100
_LAYOUT = struct.Struct(">" + f"{TEXT_BYTES}s" * 3 + "H")
_WORD_COUNT = _LAYOUT.size // 2
_WORDS = struct.Struct(f">{_WORD_COUNT}H")

REQUESTED_LOT = range(800, 800 + _WORD_COUNT)  # the PLC writes it
CURRENT_LOT = range(900, 900 + _WORD_COUNT)


def encode_lot(lot: Lot | None) -> tuple[int, ...]:
    """Return the words of `lot`, which are all 0 for None."""
    lot = lot or Lot()
    texts = (encode_text_field(text, TEXT_BYTES) for text in (lot.name, lot.order, lot.supplier))
    thickness = clamp_to_word((lot.thickness_mm or 0) * UNITS_PER_MM)
    return _WORDS.unpack(_LAYOUT.pack(*texts, thickness))


def decode_lot(address: int, words: Sequence[int]) -> Lot | None:
    """Return the lot in the `words` written from `address`, or None if it is blank.

    Raises UsageError unless they are the whole block, since a part would mix two lots. A text ends
    at its first NUL: a PLC leaves the rest of a longer, earlier one behind it.
    """
    if (address, len(words)) != (REQUESTED_LOT.start, _WORD_COUNT):
        raise UsageError(
            f"write {REQUESTED_LOT.start} to {REQUESTED_LOT[-1]} in one request, "
            f"not {address} to {address + len(words) - 1}"
        )
    *fields, thickness = _LAYOUT.unpack(_WORDS.pack(*words))
    try:
        name, order, supplier = (field.partition(b"\0")[0].decode() for field in fields)
    except UnicodeDecodeError as error:
        raise UsageError(f"{error.object!r} is not UTF-8") from None
    return create_lot(name, order, supplier, thickness / UNITS_PER_MM or None)
