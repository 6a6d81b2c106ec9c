"""Random samples of pieces that every process and every run agrees on."""

import hashlib

_HASH_BYTES = 8


def is_in_sample(piece_id: str, fraction: float, sample_name: str) -> bool:
    """Return whether a hash of `piece_id` puts it in a sample of `fraction` of all pieces.

    Samples with different values of `sample_name` are independent.
    """
    key = f"{sample_name}:{piece_id}".encode(errors="backslashreplace")
    digest = hashlib.blake2b(key, digest_size=_HASH_BYTES).digest()
    return int.from_bytes(digest) < fraction * 256**_HASH_BYTES
