"""The images of a piece: from a store, or from a results directory and its input files."""

import contextlib
import functools
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

import msgspec

from gradeline.filenames import INPUTS_FILE, OVERLAYS_DIRECTORY, PAGES_FILE
from gradeline.outputs.directory.input_index import (
    InputEntry,
    hash_bytes,
    is_indexed_file,
    parse_index_line,
)
from gradeline.outputs.directory.store_sync import DirectoryStore
from gradeline.review.stored_results import get_original_result
from gradeline.store.connection import StoreConnection
from gradeline.store.images import (
    get_image_metadata,
    get_stored_image,
)
from gradeline.store.queries import get_result_lines, get_source_key
from gradeline_stages.core.errors import BadInputError
from gradeline_stages.core.fields import ScannedPage
from gradeline_stages.core.image_metadata import ImageMetadata, read_metadata
from gradeline_stages.core.result import Result
from gradeline_stages.imaging.io.decode import read_image
from gradeline_stages.wood.rendering.overlay import get_overlay_name
from gradeline_stages.wood.rendering.thumbnail import encode_thumbnail, mask_other_pieces

MAX_SIDE_PX = 8000
CACHE_SIZE = 24
PartName = str | None  # a face, or a form's field


class _PageRecord(msgspec.Struct, frozen=True):
    source: str
    page: int | None


class StoreImages:
    """The thumbnails and field crops that a daemon has stored."""

    get_metadata = staticmethod(get_image_metadata)
    get_jpeg = staticmethod(get_stored_image)


class DirectoryImages:
    """The field crops of a results directory, and its input files or else their overlays."""

    def __init__(self, directory_store: DirectoryStore) -> None:
        self._directory = directory_store.path.resolve()
        self._digests = directory_store.digests
        self._inputs = defaultdict[str, list[InputEntry]](list)  # by result line digest
        with (
            contextlib.suppress(OSError),
            (directory_store.path / INPUTS_FILE).open(errors="replace") as file,
        ):
            for _, entry in filter(None, map(parse_index_line, file)):
                self._inputs[entry.line_digest].append(entry)
        self._encode_image = functools.lru_cache(CACHE_SIZE)(_encode_image)

    def get_metadata(
        self, connection: StoreConnection, row_id: int
    ) -> dict[PartName, ImageMetadata]:
        """Return the metadata of each image of the piece `row_id`, by face or field name."""
        return {
            part: read_metadata(jpeg) for part, jpeg in self._load_jpegs(connection, row_id).items()
        }

    def get_jpeg(self, connection: StoreConnection, row_id: int, part: PartName) -> bytes | None:
        """Return the JPEG of the face or field `part` of the piece `row_id`, or None."""
        return self._load_jpegs(connection, row_id).get(part)

    def find_scan_file(self, page: ScannedPage) -> Path | None:
        """Return the unchanged input file of `page`, or None if it is gone or ambiguous."""
        line_digests = self._page_digests.get(_PageRecord(page.source, page.page), [])
        if len(line_digests) != 1:
            return None
        return self._find_input_file(page.source, self._inputs.get(line_digests[0], []))

    @functools.cached_property
    def _page_digests(self) -> dict[_PageRecord, list[str]]:
        """The digests of the lines in the record file, by the page that each is of."""
        digests = defaultdict[_PageRecord, list[str]](list)
        with (
            contextlib.suppress(OSError, msgspec.DecodeError),  # a run may be appending a line
            (self._directory / PAGES_FILE).open("rb") as file,
        ):
            for line in file:
                digests[msgspec.json.decode(line, type=_PageRecord)].append(hash_bytes(line))
        return digests

    def _load_jpegs(self, connection: StoreConnection, row_id: int) -> dict[PartName, bytes]:
        if not get_result_lines(connection, [row_id]):
            return {}
        result = get_original_result(connection, row_id)
        source_key = get_source_key(connection, row_id) or ""
        entries = self._inputs.get(self._digests.get(source_key, ""), [])
        jpegs: dict[PartName, bytes | None] = {
            name: self._read_output_file(field.crop)
            for name, field in (result.fields or {}).items()
            if field.crop
        }
        for face in [] if result.is_form else result.faces or [result]:
            jpegs[face.face] = self._render_input(face, entries) or self._read_output_file(
                f"{OVERLAYS_DIRECTORY}/{get_overlay_name(face)}"
            )
        return {part: jpeg for part, jpeg in jpegs.items() if jpeg}

    def _render_input(self, face: Result, entries: list[InputEntry]) -> bytes | None:
        """Return the input file of `face` as a JPEG, or None if none matches `entries`."""
        with contextlib.suppress(OSError, ValueError, BadInputError):
            if path := self._find_input_file(face.source, entries):
                return self._encode_image(path, face.page, face.bbox_px)
        return None

    def _find_input_file(self, source: str, entries: list[InputEntry]) -> Path | None:
        """Return the file that matches one of `entries`, or None.

        It is at its indexed path or, if it has moved, at `source` relative to the current
        directory, the results directory or an ancestor of that.
        """
        paths = [Path(unquote(entry.quoted_path, errors="surrogateescape")) for entry in entries]
        paths += [base / source for base in (Path(), self._directory, *self._directory.parents)]
        for path in paths:
            with contextlib.suppress(OSError, ValueError):
                if any(is_indexed_file(path, entry) for entry in entries):
                    return path
        return None

    def _read_output_file(self, name: str) -> bytes | None:
        """Return the file `name`, or None if it is missing or outside the results directory."""
        with contextlib.suppress(OSError, ValueError):
            if (path := (self._directory / name).resolve()).is_relative_to(self._directory):
                return path.read_bytes()
        return None


type ImageSource = StoreImages | DirectoryImages


def _encode_image(path: Path, page: int | None, bbox_px: tuple[int, int, int, int] | None) -> bytes:
    return encode_thumbnail(mask_other_pieces(read_image(path, page), bbox_px), MAX_SIDE_PX)
