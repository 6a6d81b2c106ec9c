"""The lot that a piece of wood belongs to."""

import unicodedata

import msgspec

from gradeline_stages.core.errors import UsageError

MAX_TEXT_LENGTH = 100
MIN_THICKNESS_MM, MAX_THICKNESS_MM = 0.1, 600


class Lot(msgspec.Struct, frozen=True, gc=False):
    """What the mill knows of a run of pieces. An unknown text is empty."""

    name: str = ""
    order: str = ""
    supplier: str = ""
    thickness_mm: float | None = None  # nominal


def create_lot(
    name: str | None, order: str | None, supplier: str | None, thickness_mm: float | None
) -> Lot | None:
    """Return the lot with these values, or None if all are blank. Raises UsageError.

    Texts are normalized, so that spacing and Unicode composition do not divide a lot's totals.
    """
    if thickness_mm is not None and not MIN_THICKNESS_MM <= thickness_mm <= MAX_THICKNESS_MM:
        raise UsageError(
            f"thickness_mm: {thickness_mm:g} is not from {MIN_THICKNESS_MM} to {MAX_THICKNESS_MM}"
        )
    lot = Lot(
        _normalize_text("lot", name),
        _normalize_text("order", order),
        _normalize_text("supplier", supplier),
        thickness_mm,
    )
    return None if lot == Lot() else lot


def _normalize_text(key: str, text: str | None) -> str:
    text = unicodedata.normalize("NFC", " ".join((text or "").split()))
    if len(text) > MAX_TEXT_LENGTH:
        raise UsageError(f"{key}: {len(text)} characters exceed the limit of {MAX_TEXT_LENGTH}")
    if not text.isprintable():
        raise UsageError(f"{key}: {text!r} has a control character or an invalid byte")
    return text
