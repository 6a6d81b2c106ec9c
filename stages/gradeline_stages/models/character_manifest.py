"""The character model's manifest, which is read without loading the model or its kernels."""

from pathlib import Path

import msgspec

from gradeline_stages.models.directory import MANIFEST_FILE, compute_version

FORMAT_VERSION = 1
SHIPPED_CHARACTERS = Path(__file__).with_name("characters")


class CharacterManifest(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    format_version: int = FORMAT_VERSION
    name: str = "characters"
    votes: tuple[float, float] = (0.5, 0.5)  # the weights of the two members' logits
    offsets: list[float]  # added to the logits, so that no class is favoured for being common
    sha256: dict[str, str] = {}  # of the other files
    card: dict[str, object] = {}


def get_shipped_version() -> str:
    """Return the `name@digest` of the shipped character model."""
    text = (SHIPPED_CHARACTERS / MANIFEST_FILE).read_bytes()
    return compute_version(msgspec.json.decode(text, type=CharacterManifest))
