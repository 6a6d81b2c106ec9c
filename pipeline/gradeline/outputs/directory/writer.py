"""Write an `--out` directory, which a later run resumes.

The record file is an append-only log of results, and .inputs.jsonl indexes it by input file, piece
and content. For wood the record file is results.jsonl. For forms it is .pages.jsonl, since a
document depends on the neighboring pages, and results.jsonl is collated from it. The tables and the
report are derived from results.jsonl.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import msgspec

from gradeline.filenames import CROPS_DIRECTORY, INPUTS_FILE, PAGES_FILE, RESULTS_FILE
from gradeline.jobs.job import Job
from gradeline.outputs.directory.input_identities import record_identity
from gradeline.outputs.directory.input_index import (
    UNKNOWN,
    InputEntry,
    describe_files,
    get_key,
    get_signature,
    hash_bytes,
    parse_index_line,
)
from gradeline.outputs.directory.lock import lock_output_directory
from gradeline.outputs.directory.moved_inputs import (
    IndexedResult,
    find_moves,
    move_corrections,
    rename_overlays,
    replace_sources,
)
from gradeline.outputs.directory.reader import read_results
from gradeline.outputs.directory.reports import write_reports
from gradeline.outputs.formats import writers
from gradeline.outputs.formats.parser import parse_result
from gradeline.sources.files import ImageFile
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.files import write_atomically
from gradeline_stages.core.result import Result, format_id_suffix


class ResultsDirectory:
    """The `--out` directory `path`, locked for one run of `job` until `close`.

    Raises UsageError if `path` is locked, damaged or holds results of other settings.
    """

    def __init__(self, path: Path, job: Job) -> None:
        self.path = path
        self._job = job
        self.image_directory = path / job.image_directory_name
        self._record_path = path / (PAGES_FILE if job.buffers_views else RESULTS_FILE)
        try:
            self._lock = lock_output_directory(path, job)
            self.image_directory.mkdir(exist_ok=True)
            self._record_file = self._record_path.open("a+b")
            self._index_file = (path / INPUTS_FILE).open("a+b")
        except OSError as error:
            raise UsageError(f"--out: {error.filename}: {error.strerror}") from error
        self._entries: dict[str, InputEntry] = {}  # by key
        self._superseded: set[str] = set()  # digests of lines that a later entry replaced
        self._offsets = {
            hash_bytes(line): offset for offset, line in _iter_complete_lines(self._record_file)
        }
        for _, line in _iter_complete_lines(self._index_file):
            if parsed := parse_index_line(line.decode(errors="replace")):  # else graded again
                self._set_entry(*parsed)
        for _ in read_results(self._record_path, corrected=False):  # fail early on a damaged line
            pass

    def follow_moved_inputs(self, pieces: list[list[ImageFile]]) -> None:
        """Give the stored results of `pieces` whose files have moved their new sources."""
        if not self._entries:
            return
        keys = [[get_key(file) for file in files] for files in pieces]
        new_pieces = [
            files
            for files, piece_keys in zip(pieces, keys, strict=True)
            if all(self._get_entry(key).line_digest not in self._offsets for key in piece_keys)
        ]
        if not new_pieces:
            return
        moves = find_moves(new_pieces, self._read_results_without(set(itertools.chain(*keys))))
        new_sources = {old: new for move in moves for old, new in move.new_sources.items()}
        old_results = [self._read_image_results(move.old) for move in moves]
        if moves:  # first, so that an interrupted run finds the remaining moves again
            documents = self._job.collate_documents(itertools.chain(*old_results))
            move_corrections(self.path, documents, new_sources)
        for move, image_results in zip(moves, old_results, strict=True):
            entries = describe_files(move.files)
            if not move.is_unchanged:
                entries = [InputEntry()] * len(entries)
            for old_result in image_results:
                result = replace_sources(old_result, move.new_sources)
                rename_overlays(self.path, old_result, result)
                self._write_result(move.files, entries, result)
            for key in move.old.entries:
                for piece_key in self._list_piece_keys(key):
                    self._write_entry(piece_key, InputEntry())

    def _read_image_results(self, first: IndexedResult) -> list[Result]:
        """Return the stored results of `first` and of the other pieces in its image."""
        keys = self._list_piece_keys(next(iter(first.entries)))[1:]
        digests = (self._entries[key].line_digest for key in keys)
        return [first.result, *(self._read_result(d) for d in digests if d in self._offsets)]

    def describe_inputs(self, files: list[ImageFile]) -> list[InputEntry]:
        """Return the index entries of one piece's `files`, for `add`."""
        return describe_files(files)

    def find_previous_results(self, files: list[ImageFile]) -> list[Result]:
        """Return the stored result of each piece in `files`; none if one failed or they changed."""
        if (first := self._find_previous_result(files, 1)) is None:
            return []
        others = [self._find_previous_result(files, n) for n in range(2, first.piece_count + 1)]
        return [first, *filter(None, others)] if all(others) else []

    def _find_previous_result(self, files: list[ImageFile], piece_number: int) -> Result | None:
        suffix = format_id_suffix(piece_number)
        entry = self._get_entry(get_key(files[0]) + suffix)
        if entry.line_digest not in self._offsets or entry.signature != get_signature(files):
            return None
        # A replaced file may have the same size and mtime. Up to 0.2.0, no digest was stored.
        for file, current in zip(files, describe_files(files), strict=True):
            stored_digest = self._get_entry(get_key(file) + suffix).content_digest
            if stored_digest not in (UNKNOWN, current.content_digest):
                return None
        result = self._read_result(entry.line_digest)
        is_outdated = result.model != self._job.model_version
        return None if result.status == "failed" or is_outdated else result

    def add(
        self,
        files: list[ImageFile],
        entries: list[InputEntry],
        result: Result,
        attachments: Mapping[str, bytes],
    ) -> None:
        """Store the `result` of one piece or page.

        Parameters
        ----------
        files : list of ImageFile
            The piece's views.
        entries : list of InputEntry
            From `describe_inputs`, called before the files were graded.
        result : Result
            The `crop` of each field that has an attachment is set in place.
        attachments : mapping of str to bytes
            JPEGs: crops by field name, and overlays by file name.
        """
        self._save_attachments(result, attachments)
        if result.is_form and result.status == "failed":  # what is keyed in is for this scan only
            result.scan_digest = entries[0].content_digest
        if self._job.buffers_views and (files[0].page or 1) == 1:
            self._drop_previous_scan(files[0], entries[0].signature)
        self._write_result(files, entries, result)

    def _write_result(
        self, files: list[ImageFile], entries: list[InputEntry], result: Result
    ) -> None:
        line = msgspec.json.encode(result) + b"\n"  # every key, which collating pages needs
        digest = hash_bytes(line)
        record_identity(self.path, line, entries)
        # Index every face: a later run may grade any of them without the others.
        for file, entry in zip(files, entries, strict=True):
            key = get_key(file)
            self._write_entry(
                key + format_id_suffix(result.piece_number), entry._replace(line_digest=digest)
            )
            # An earlier version of the file may have shown more pieces.
            for stale_key in self._list_piece_keys(key)[result.piece_count :]:
                self._write_entry(stale_key, InputEntry())
        if digest not in self._offsets:
            self._offsets[digest] = _append_line(self._record_file, line)
        else:
            self._offsets[digest] = self._offsets.pop(
                digest
            )  # move to the end, in this run's order

    def _write_entry(self, key: str, entry: InputEntry) -> None:
        if self._entries.get(key) != entry:
            _append_line(self._index_file, f"{key} {' '.join(entry)}\n".encode())
            self._set_entry(key, entry)

    def _list_piece_keys(self, key: str) -> list[str]:
        """Return the index keys of the pieces in the image `key`, in order."""
        keys = (key + format_id_suffix(number) for number in itertools.count(1))
        return list(itertools.takewhile(self._entries.__contains__, keys))

    def _get_entry(self, key: str) -> InputEntry:
        return self._entries.get(key, InputEntry())

    def _read_result(self, line_digest: str) -> Result:
        return parse_result(self._read_line(self._offsets[line_digest]))

    def _read_results_without(self, keys: set[str]) -> Iterator[IndexedResult]:
        """Yield each stored result none of whose files has one of `keys`."""
        entries_by_line = defaultdict[str, dict[str, InputEntry]](dict)
        for key, entry in self._entries.items():
            entries_by_line[entry.line_digest][key] = entry
        for line_digest, entries in entries_by_line.items():
            if line_digest in self._offsets and keys.isdisjoint(entries):
                result = self._read_result(line_digest)
                if result.piece_number == 1:  # the other pieces of its image move with it
                    yield IndexedResult(result, entries)

    def _drop_previous_scan(self, file: ImageFile, signature: str) -> None:
        """Drop the pages of an earlier version of `file`, which may have had more pages."""
        for page in itertools.chain([None], itertools.count(1)):
            if (key := get_key(replace(file, page=page))) not in self._entries:
                if page:
                    return
            elif self._entries[key].signature != signature:
                self._superseded.add(self._entries.pop(key).line_digest)

    def _save_attachments(self, result: Result, attachments: Mapping[str, bytes]) -> None:
        for name, jpeg in attachments.items():
            if field := (result.fields or {}).get(name):
                stem = re.sub(r"[^A-Za-z0-9_-]+", "_", f"{result.piece_id[-60:]}-{name[:60]}")
                field.crop = f"{CROPS_DIRECTORY}/{stem}-{hash_bytes(jpeg)[:8]}.jpg"
                (self.path / field.crop).write_bytes(jpeg)
            else:  # the name may come from another host, so it must not leave the directory
                (self.image_directory / Path(name).name).write_bytes(jpeg)

    def _set_entry(self, key: str, entry: InputEntry) -> None:
        if key in self._entries:
            self._superseded.add(self._entries[key].line_digest)
        self._entries[key] = entry

    def close(self) -> None:
        """Drop the lines that later ones replace, and write the tables and the report."""
        stale = self._superseded - {entry.line_digest for entry in self._entries.values()}
        offsets = [offset for digest, offset in self._offsets.items() if digest not in stale]
        if offsets != sorted(self._offsets.values()):
            write_atomically(self._record_path, map(self._read_line, offsets))
        self._record_file.close()
        self._index_file.close()
        if self._job.buffers_views:
            documents = self._job.collate_documents(
                read_results(self._record_path, corrected=False)
            )
            write_atomically(self.path / RESULTS_FILE, map(writers.encode_json_line, documents))
        write_reports(self.path)
        self._lock.close()

    def _read_line(self, offset: int) -> bytes:
        self._record_file.seek(offset)
        return self._record_file.readline()


def _iter_complete_lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield (offset, line) for `file`. Truncate a last line that a crash left incomplete."""
    file.seek(0)
    offset = 0
    for line in file:
        if not line.endswith(b"\n"):
            file.truncate(offset)
            return
        yield offset, line
        offset += len(line)


def _append_line(file: BinaryIO, line: bytes) -> int:
    offset = file.seek(0, 2)
    file.write(line)
    file.flush()
    return offset
