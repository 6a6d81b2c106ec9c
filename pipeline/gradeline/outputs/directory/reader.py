"""Read results from a JSON lines file or an archive of one, an `--out` directory or a store."""

from collections.abc import Callable, Iterator
from compression import zstd
from pathlib import Path
from typing import NamedTuple

import msgspec

from gradeline.filenames import DIRECTORY_STORE_FILE, RESULTS_FILE
from gradeline.outputs.directory.carryover import FormCarryover
from gradeline.outputs.directory.wood_carryover import WoodCarryover
from gradeline.outputs.formats.parser import parse_result
from gradeline.store.archive_stubs import ARCHIVE_SUFFIX
from gradeline.store.connection import StoreConnection
from gradeline.store.corrections import compute_source_key, find_corrected_line, get_original_line
from gradeline.store.queries import QueryFilter, iter_numbered_lines
from gradeline.store.schema import is_store, open_for_reading
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Result


class StoredResult(NamedTuple):
    """A result as it stands now and, where the console has kept it, as it was first graded."""

    current: Result
    original: Result | None = None


def read_results(path: Path, corrected: bool = True) -> Iterator[Result]:
    """Yield the results in `path`: a JSON lines file, an `--out` directory or a store.

    The console's corrections of a directory are applied, unless `corrected` is false. Raises
    UsageError, with the line number, for a damaged line.
    """
    return (stored.current for stored in read_stored_results(path, corrected))


def load_correction_lookup(directory: Path) -> Callable[[str | bytes], str | bytes]:
    """Return a function that maps a result line of `directory` to its corrected line, or itself."""
    if not (directory / DIRECTORY_STORE_FILE).exists():
        return lambda line: line
    connection = open_for_reading(directory / DIRECTORY_STORE_FILE)
    carryover = FormCarryover(connection, directory)
    wood_carryover = WoodCarryover(connection, directory)

    def get_current_line(line: str | bytes) -> str | bytes:
        if results := wood_carryover.apply_to_line(line):
            return results[1].to_json()
        corrected_line = find_corrected_line(connection, compute_source_key(line))
        if corrected_line and not carryover.has_newer_corrections(corrected_line):
            return corrected_line
        results = carryover.apply_to_line(line)
        return results[1].to_json() if results else line

    return get_current_line


def parse_stored_row(connection: StoreConnection, row_id: int, line: str) -> StoredResult:
    """Parse the verdict `line` of the piece `row_id`, with its original if it has corrections."""
    current = parse_result(line)
    first_line = get_original_line(connection, row_id) if current.corrections else None
    return StoredResult(current, parse_result(first_line) if first_line else None)


def read_stored_results(path: Path, corrected: bool = True) -> Iterator[StoredResult]:
    """Yield the results of `read_results`, each corrected one with its original."""
    if is_store(path):
        connection = open_for_reading(path)
        for row_id, line in iter_numbered_lines(connection, QueryFilter()):
            yield parse_stored_row(connection, row_id, line)
        return
    file = path / RESULTS_FILE if path.is_dir() else path
    line_number = 0
    apply_corrections = load_correction_lookup(file.parent) if corrected else str
    try:
        open_file = zstd.open if file.name.endswith(ARCHIVE_SUFFIX) else open
        with open_file(file, "rt", encoding="utf-8-sig") as lines:
            for line_number, line in enumerate(lines, 1):  # noqa: B007  (an error names the line)
                if not line.isspace():
                    current_line = apply_corrections(line)
                    original = None if current_line == line else parse_result(line)
                    yield StoredResult(parse_result(current_line), original)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from error
    except (zstd.ZstdError, EOFError) as error:
        raise UsageError(f"{file}: it is damaged: {error}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{file}: not UTF-8 text") from error
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"{file}: line {line_number} is not a result: {error}") from error
