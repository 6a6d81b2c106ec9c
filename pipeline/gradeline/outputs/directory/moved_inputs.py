"""Recognize input files that moved between two runs, and update what refers to their paths."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import msgspec

from gradeline.filenames import DIRECTORY_STORE_FILE, OVERLAYS_DIRECTORY
from gradeline.outputs.directory.input_index import UNKNOWN, InputEntry, describe_files
from gradeline.outputs.formats.parser import parse_result
from gradeline.sources.files import ImageFile
from gradeline.store.corrections import compute_source_key, rekey_piece
from gradeline.store.schema import open_for_editing
from gradeline_stages.core.result import Result
from gradeline_stages.wood.rendering.overlay import get_overlay_name

FileNames = tuple[tuple[str, int | None], ...]  # the name and the page of each face


class IndexedResult(NamedTuple):
    result: Result
    entries: dict[str, InputEntry]  # by key


class InputMove(NamedTuple):
    old: IndexedResult
    files: list[ImageFile]
    is_unchanged: bool  # whether the content is known to be the same; if not, it is graded again

    @property
    def new_sources(self) -> dict[str, str]:
        """The new source for each old one."""
        pairs = zip(_get_faces(self.old.result), self.files, strict=True)
        return {face.source: file.source for face, file in pairs}


def find_moves(
    new_pieces: list[list[ImageFile]], absent: Iterable[IndexedResult]
) -> list[InputMove]:
    """Match pieces that the index lacks with stored results whose files this run lacks.

    A stored result is a candidate if its files no longer exist, or if it has the piece's relative
    path. It matches a piece with the same file names and content; with no content digest, size and
    mtime stand in. Other files match by name where their directory is then known to have moved.
    """
    new_names = set(map(_get_names, new_pieces))
    new_sources = {files[0].source for files in new_pieces}
    by_fingerprint = defaultdict[tuple[FileNames, str], list[IndexedResult]](list)
    by_directory: dict[tuple[FileNames, PurePath], IndexedResult] = {}
    for old in absent:
        names = _get_names(_get_faces(old.result))
        if names in new_names and (old.result.source in new_sources or _is_missing(old)):
            by_fingerprint[names, _get_fingerprint(old.entries.values())].append(old)
            by_directory[names, _get_directory(old.result)] = old
    candidate_names = {names for names, _ in by_fingerprint}

    moves: dict[int, InputMove] = {}  # by the id of the stored result
    unmatched: list[list[ImageFile]] = []
    old_directories: dict[PurePath, PurePath] = {}
    for files in (files for files in new_pieces if _get_names(files) in candidate_names):
        entries = describe_files(files)
        matches = (
            InputMove(old, files, is_unchanged=fingerprint != entries[0].signature)
            for fingerprint in (_get_fingerprint(entries), entries[0].signature)
            for old in by_fingerprint.get((_get_names(files), fingerprint), [])
            if id(old) not in moves and (old.result.source == files[0].source or _is_missing(old))
        )
        if move := next(matches, None):
            moves[id(move.old)] = move
            old_directories[_get_directory(files[0])] = _get_directory(move.old.result)
        else:
            unmatched.append(files)
    for files in unmatched:
        if old_directory := old_directories.get(_get_directory(files[0])):
            candidate = by_directory.get((_get_names(files), old_directory))
            if candidate and _is_missing(candidate):
                moves.setdefault(id(candidate), InputMove(candidate, files, is_unchanged=False))
    return list(moves.values())


def replace_sources(result: Result, new_sources: dict[str, str]) -> Result:
    """Return a copy of `result` with its sources, and its faces' and pages', from `new_sources`."""
    copy = msgspec.json.decode(msgspec.json.encode(result), type=Result)
    for part in (copy, *copy.faces):
        part.source = new_sources.get(part.source, part.source)
    for page in copy.pages or []:
        page.source = new_sources.get(page.source, page.source)
    return copy


def rename_overlays(directory: Path, old: Result, new: Result) -> None:
    """Rename the overlays of `old` in `directory` for `new`: a name has a digest of the source."""
    overlays = directory / OVERLAYS_DIRECTORY
    for old_face, new_face in zip(_get_faces(old), _get_faces(new), strict=True):
        with contextlib.suppress(FileNotFoundError):  # a failed piece has none
            (overlays / get_overlay_name(old_face)).rename(overlays / get_overlay_name(new_face))


def move_corrections(
    directory: Path, old_results: Iterable[Result], new_sources: dict[str, str]
) -> None:
    """Update the console's store in `directory`, whose keys hold a digest of each source.

    `old_results` are as results.jsonl has them: of forms, documents and not pages.
    """
    if not (directory / DIRECTORY_STORE_FILE).exists():
        return

    def rewrite_line(line: str) -> str:
        return replace_sources(parse_result(line), new_sources).to_json().decode()

    with (
        contextlib.closing(open_for_editing(directory / DIRECTORY_STORE_FILE)) as connection,
        connection,
    ):
        for old in old_results:
            new = replace_sources(old, new_sources)
            source_key = compute_source_key(new.to_json())
            rekey_piece(
                connection,
                compute_source_key(old.to_json()),
                piece_id=f"{new.piece_id}~{source_key}",
                source=new.source,
                source_key=source_key,
                rewrite_line=rewrite_line,
            )


def _get_faces(result: Result) -> list[Result]:
    return result.faces or [result]


def _get_directory(face: Result | ImageFile) -> PurePath:
    return PurePath(face.source).parent


def _get_names(faces: Iterable[Result | ImageFile]) -> FileNames:
    return tuple((PurePath(face.source).name, face.page) for face in faces)


def _get_fingerprint(entries: Iterable[InputEntry]) -> str:
    """Return the content digests of a piece's `entries` or, if one lacks it, their signature."""
    entries = sorted(entries, key=lambda entry: entry.quoted_path)
    digests = [entry.content_digest for entry in entries]
    return entries[0].signature if UNKNOWN in digests else " ".join(digests)


def _is_missing(indexed: IndexedResult) -> bool:
    return not any(map(os.path.lexists, _get_old_paths(indexed)))


def _get_old_paths(indexed: IndexedResult) -> Iterator[bytes | str]:
    for entry in indexed.entries.values():
        is_known = entry.quoted_path != UNKNOWN
        yield unquote_to_bytes(entry.quoted_path) if is_known else indexed.result.source
