"""Back up a store while a daemon writes to it, and restore it.

A backup is a directory: a snapshot of the store, the files beside it that it refers to, and a
manifest of their SHA-256 digests. The manifest is written last, so it marks a complete backup.
"""

import contextlib
import shutil
import sqlite3
from pathlib import Path
from typing import Literal

import msgspec

from gradeline.store.archive import list_archives
from gradeline.store.archive_stubs import get_archive_directory
from gradeline.store.file_systems import check_local_file_system
from gradeline.store.files import compute_sha256, sync_directory, sync_file
from gradeline.store.journal import Journal, get_journal_path, read_pending_verdicts
from gradeline.store.liveness import is_held_by_daemon
from gradeline.store.schema import copy_store, open_for_editing
from gradeline.store.shifts import count_pieces_by_status
from gradeline.store.writer import MAX_IN_FLIGHT_PIECES, StoreWriter
from gradeline_stages.core.errors import GradelineError, UsageError
from gradeline_stages.core.files import write_atomically

MANIFEST_FILE = "backup.json"
STORE_FILE = "gradeline.db"
MQTT_SUFFIX = "-mqtt.json"  # of the file that says what the broker has acknowledged


class BackupManifest(msgspec.Struct):
    format_version: Literal[1]
    piece_count: int
    sha256: dict[str, str]  # by path in the backup, each of which starts with `STORE_FILE`
    missing_archives: dict[str, str] = {}  # the error message of each, by file name


def create_backup(
    store_path: Path, directory: Path, previous_directory: Path | None = None
) -> BackupManifest:
    """Write a backup of `store_path` to `directory`, which must be empty or new.

    It has every verdict that was durable at the call, also those that wait in the journal.
    Archives that the backup in `previous_directory` has are hard-linked from there. An archive
    with no intact copy is left out, and listed in the manifest's `missing_archives`.
    """
    if previous_directory:
        read_manifest(previous_directory)
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} is not an empty directory, and a backup overwrites nothing")
    directory.mkdir(parents=True, exist_ok=True)
    snapshot_path = directory / STORE_FILE
    with contextlib.ExitStack() as on_error:
        on_error.callback(_remove_backup_files, snapshot_path)
        # These precede the snapshot: a verdict leaves the journal only once the store has it.
        for source, suffix in (
            (Path(f"{store_path}{MQTT_SUFFIX}"), MQTT_SUFFIX),
            (get_journal_path(store_path), "-pending"),
        ):
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(source, f"{snapshot_path}{suffix}")
        copy_store(store_path, snapshot_path)
        shutil.copymode(store_path, snapshot_path)
        piece_count, archive_digests = _complete_snapshot(
            snapshot_path, is_held_by_daemon(store_path)
        )
        digests = {}
        for path in sorted(directory.iterdir()):
            sync_file(path)
            digests[path.name] = compute_sha256(path)
        missing_archives = {}
        for name, digest in archive_digests.items():
            key = f"{STORE_FILE}-archive/{name}"
            (directory / key).parent.mkdir(exist_ok=True)
            source = get_archive_directory(store_path) / name
            if previous_directory and not _get_verification_error(previous_directory / key, digest):
                _link_or_copy(previous_directory / key, directory / key, digest)
            elif error_message := _get_verification_error(source, digest):
                missing_archives[name] = error_message
                continue
            else:
                _copy_verified(source, directory / key, digest)
            digests[key] = digest
        manifest = BackupManifest(1, piece_count, digests, missing_archives)
        write_atomically(directory / MANIFEST_FILE, msgspec.json.encode(manifest))
        sync_file(directory / MANIFEST_FILE)
        sync_directory(directory.resolve().parent)
        on_error.pop_all()
    return manifest


def restore_backup(directory: Path, store_path: Path) -> BackupManifest:
    """Restore the backup in `directory` to the new store `store_path`, verifying every file.

    Nothing is overwritten. A journal at that path stays, and the next daemon imports it.
    """
    manifest = read_manifest(directory)
    check_local_file_system(store_path)
    if store_path.is_dir():
        raise UsageError(f"{store_path} is a directory: name the store's file, as in {STORE_FILE}")
    store_path = store_path.resolve()
    for path in (Path(f"{store_path}{suffix}") for suffix in ("", "-wal", "-journal")):
        if path.exists():
            raise UsageError(f"{path} exists: stop the daemon and move it away, or name a new file")
    try:
        journal = Journal(store_path)  # its lock keeps a daemon from starting
    except BlockingIOError:
        raise UsageError(f"store: a daemon is writing to {store_path}") from None
    with contextlib.closing(journal):
        for key in sorted(manifest.sha256, reverse=True):  # the store last
            source = directory / key
            path = Path(f"{store_path}{key.removeprefix(STORE_FILE)}")
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                _copy_verified(source, path, manifest.sha256[key])
            elif not key.endswith(MQTT_SUFFIX) and compute_sha256(path) != manifest.sha256[key]:
                raise UsageError(f"{path} exists, and differs from {source}: move it away")
    return manifest


def read_manifest(directory: Path) -> BackupManifest:
    """Return the manifest of the backup in `directory`. Raises UsageError."""
    try:
        content = (directory / MANIFEST_FILE).read_bytes()
        manifest = msgspec.json.decode(content, type=BackupManifest)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{directory} is not a complete backup: {error}") from error
    keys = manifest.sha256
    if STORE_FILE not in keys or any(not k.startswith(STORE_FILE) or ".." in k for k in keys):
        raise UsageError(f"{directory / MANIFEST_FILE} lists other files than a store's")
    return manifest


def _complete_snapshot(path: Path, is_live: bool) -> tuple[int, dict[str, str]]:
    """Import the copy of the journal into the snapshot `path`, and check it.

    If `is_live`, the pieces in flight are removed: they get their verdicts after the snapshot, so a
    restored store must not fail them. Returns its piece count, and the result of `list_archives`.
    """
    with contextlib.closing(open_for_editing(path)) as connection:
        with connection:
            writer = StoreWriter(connection)
            for verdict in read_pending_verdicts(path):
                with contextlib.suppress(sqlite3.IntegrityError):  # the daemon counts it as lost
                    writer.add_item(verdict)
            if is_live:
                connection.execute(
                    """DELETE FROM pieces WHERE id > (SELECT max(id) FROM pieces) - ?
                    AND NOT EXISTS (SELECT 1 FROM verdicts WHERE piece = pieces.id)""",
                    (MAX_IN_FLIGHT_PIECES,),
                )
        get_journal_path(path).unlink(missing_ok=True)
        if (problem := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise GradelineError(f"the copy {path} is corrupt: {problem}")
        return count_pieces_by_status(connection).total(), list_archives(connection)


def _copy_verified(source: Path, destination: Path, digest: str) -> None:
    """Copy `source` durably. `destination` appears only if the copy has the SHA-256 `digest`."""
    partial_path = destination.with_name(f".{destination.name}.partial")
    try:
        shutil.copy(source, partial_path)
        partial_path.chmod(partial_path.stat().st_mode | 0o200)  # a backup may be write-protected
        if compute_sha256(partial_path) != digest:
            raise GradelineError(_format_mismatch(source, digest))
        sync_file(partial_path)
        partial_path.replace(destination)
        sync_directory(destination.parent)
    finally:
        partial_path.unlink(missing_ok=True)


def _link_or_copy(source: Path, destination: Path, digest: str) -> None:
    try:
        destination.hardlink_to(source)
    except OSError:  # another file system, or one without hard links, such as exFAT
        _copy_verified(source, destination, digest)
    else:
        sync_directory(destination.parent)


def _get_verification_error(path: Path, digest: str) -> str | None:
    """Return why `path` is not a file with the SHA-256 `digest`, or None if it is."""
    try:
        return None if compute_sha256(path) == digest else _format_mismatch(path, digest)
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}"


def _format_mismatch(path: Path, digest: str) -> str:
    return f"{path} is damaged: its SHA-256 is not {digest}"


def _remove_backup_files(snapshot_path: Path) -> None:
    shutil.rmtree(get_archive_directory(snapshot_path), ignore_errors=True)
    for path in snapshot_path.parent.glob(f"{STORE_FILE}*"):
        path.unlink()
