"""The store inside an `--out` directory, which indexes its results and holds corrections."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gradeline.filenames import DIRECTORY_STORE_FILE, RESULTS_FILE, RULES_FILE
from gradeline.outputs.directory.carryover import FormCarryover
from gradeline.outputs.directory.input_index import hash_bytes
from gradeline.outputs.directory.reader import read_results
from gradeline.outputs.directory.report_updater import update_reports
from gradeline.outputs.directory.wood_carryover import WoodCarryover
from gradeline.outputs.formats.parser import parse_result
from gradeline.store.connection import StoreConnection
from gradeline.store.corrections import (
    archive_result,
    compute_source_key,
    get_archived_lines,
    get_original_line,
    list_corrected_pieces,
)
from gradeline.store.queries import find_row_id, get_result_lines, get_row_ids_by_source_key
from gradeline.store.schema import copy_store, disable_write_ahead_log, open_for_writing
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord
from gradeline_stages.core.errors import UsageError


class DirectoryStore:
    """Mirrors the results.jsonl of the directory `path` into a store, for the console.

    Attributes
    ----------
    store : Path
        The store: inside `path`, or a temporary copy if `path` is read-only.
    digests : dict of str to str
        By source key, the digest under which the input index lists the result's line.
    added_pieces : list of int
        Row ids of the pieces that the store did not have before.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.store = path / DIRECTORY_STORE_FILE
        self.digests: dict[str, str] = {}
        self._temporary_directory = None
        if not os.access(path, os.W_OK):
            self._temporary_directory = tempfile.TemporaryDirectory(prefix="gradeline-")
            self.store = Path(self._temporary_directory.name) / DIRECTORY_STORE_FILE
            if (path / DIRECTORY_STORE_FILE).exists():
                copy_store(path / DIRECTORY_STORE_FILE, self.store)
        with contextlib.closing(open_for_writing(self.store)) as connection:
            with connection:
                self.added_pieces = self._sync_results(connection)
            has_corrections = bool(list_corrected_pieces(connection))
            disable_write_ahead_log(connection)  # a single file is safe to copy
        if has_corrections and not self._temporary_directory:
            update_reports(path)  # a power failure may have interrupted the last update

    def check_writable(self) -> None:
        """Raise UsageError if the directory is read-only."""
        if self._temporary_directory:
            raise UsageError(f"{self.path} cannot be written, so no change could be kept")

    def _sync_results(self, connection: StoreConnection) -> list[int]:
        """Apply what a resumed run changed in results.jsonl. Return the new pieces' row ids."""
        writer = StoreWriter(connection)
        old_row_ids = get_row_ids_by_source_key(connection)
        archived_lines = get_archived_lines(connection)
        carryover = FormCarryover(connection, self.path)
        wood_carryover = WoodCarryover(connection, self.path)
        timestamp = (self.path / RESULTS_FILE).stat().st_mtime
        rules_file = self.path / RULES_FILE
        rules_json = rules_file.read_text(encoding="utf-8") if rules_file.exists() else None
        for line in self._read_lines():
            key = compute_source_key(line)
            is_outdated = key in old_row_ids and _has_other_plan(connection, old_row_ids[key], line)
            if key not in self.digests and is_outdated:
                writer.withdraw_verdict(old_row_ids[key])
            if key not in self.digests and (key not in old_row_ids or is_outdated):
                if key in archived_lines and carryover.has_newer_corrections(archived_lines[key]):
                    del archived_lines[key]
                carried = wood_carryover.apply_to_line(line) or (
                    None if key in archived_lines else carryover.apply_to_line(line)
                )
                result = carried[0] if carried else parse_result(archived_lines.get(key, line))
                # Piece ids may repeat in a batch, but must be unique in a store.
                entry = PieceEntry(f"{result.piece_id}~{key}", result.source, key, timestamp)
                versions = {result.rules: rules_json} if rules_json else {}
                writer.add_verdict(VerdictRecord(entry, result, timestamp, versions, []))
                if carried and (row_id := find_row_id(connection, entry.piece_id)):
                    writer.replace_verdict(row_id, carried[1])
            self.digests[key] = hash_bytes(line.encode())
        for key in old_row_ids.keys() - self.digests.keys():
            archive_result(connection, old_row_ids[key])
            writer.withdraw_verdict(old_row_ids[key])
        row_ids = get_row_ids_by_source_key(connection)
        return [row_id for key, row_id in row_ids.items() if key not in old_row_ids]

    def _read_lines(self) -> Iterator[str]:
        for _ in read_results(self.path, corrected=False):  # raises UsageError for a damaged line
            pass
        with (self.path / RESULTS_FILE).open(encoding="utf-8-sig") as lines:
            yield from (line for line in lines if not line.isspace())


def _has_other_plan(connection: StoreConnection, row_id: int, line: str) -> bool:
    """Return whether `line` has another plan than the uncorrected piece `row_id`.

    A run that resumes under another cutting list changes the plan, but not the source key.
    """
    (stored_line,) = get_result_lines(connection, [row_id])
    if '"plan":' not in line + stored_line or get_original_line(connection, row_id):
        return False
    return parse_result(line).plan != parse_result(stored_line).plan
