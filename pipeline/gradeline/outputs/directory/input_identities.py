"""Which input each result of an `--out` directory is of, across changes of the model.

The file exists only once the model has changed. It is an append-only log.
"""

import contextlib
from collections import defaultdict
from pathlib import Path

import msgspec

from gradeline.filenames import IDENTITIES_FILE, INPUTS_FILE, RESULTS_FILE
from gradeline.outputs.directory.input_index import (
    UNKNOWN,
    InputEntry,
    hash_bytes,
    parse_index_line,
)
from gradeline.outputs.formats.parser import parse_result
from gradeline.store.corrections import compute_source_key


class InputIdentity(msgspec.Struct):
    """The input of the result with `source_key`. The field names are the stored keys."""

    source_key: str
    piece_id: str
    content_digests: list[str]  # of its files, sorted
    signature: str

    def is_same_input(self, other: InputIdentity) -> bool:
        """Compare by content or, for a result from up to 0.2.0, by size and mtime."""
        if self.piece_id != other.piece_id:
            return False
        if UNKNOWN in self.content_digests + other.content_digests:
            return self.signature == other.signature != UNKNOWN
        return self.content_digests == other.content_digests


def record_current_identities(directory: Path) -> None:
    """Append the identity of each result in `directory`, before another model replaces them."""
    entries_by_line = defaultdict[str, list[InputEntry]](list)
    with (directory / INPUTS_FILE).open(errors="replace") as index:
        for entry in dict(filter(None, map(parse_index_line, index))).values():
            entries_by_line[entry.line_digest].append(entry)
    with (
        (directory / RESULTS_FILE).open("rb") as lines,
        (directory / IDENTITIES_FILE).open("ab") as file,
    ):
        for line in lines:
            if entries := entries_by_line.get(hash_bytes(line)):
                file.write(_encode_identity(line, entries))


def record_identity(directory: Path, line: bytes, entries: list[InputEntry]) -> None:
    """Append that the result `line` is of the files `entries`, if the model has ever changed."""
    if (directory / IDENTITIES_FILE).exists():
        with (directory / IDENTITIES_FILE).open("ab") as file:
            file.write(_encode_identity(line, entries))


def _encode_identity(line: bytes, entries: list[InputEntry]) -> bytes:
    identity = InputIdentity(
        compute_source_key(line),
        parse_result(line).piece_id,
        sorted(entry.content_digest for entry in entries),
        entries[0].signature,
    )
    return b"\n" + msgspec.json.encode(identity)  # so that a truncated record damages no other


class InputIdentities:
    """Reads the identities in `directory`, including those that a run appends meanwhile."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / IDENTITIES_FILE
        self._offset = 0
        self._identities: dict[str, InputIdentity] = {}

    def find_identity(self, source_key: str) -> InputIdentity | None:
        """Return the newest identity of the result with `source_key`, or None."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                with contextlib.suppress(msgspec.DecodeError):
                    identity = msgspec.json.decode(line, type=InputIdentity)
                    self._identities[identity.source_key] = identity
            self._offset = file.tell()
        return self._identities.get(source_key)
