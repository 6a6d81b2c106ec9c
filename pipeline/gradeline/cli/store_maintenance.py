"""`gradeline backup`, `restore` and `archive`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli.terminal import print_notice
from gradeline_stages.core.errors import GradelineError

StoreArgument = Annotated[Path, typer.Argument(help="The daemon's store.")]


def run_backup(
    store: StoreArgument,
    directory: Annotated[Path, typer.Argument(help="A new or empty directory.")],
    link_from: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="An earlier backup, to hard-link its archives from."),
    ] = None,
) -> None:
    """Copy a store with its journal and archives, even while a daemon writes to it."""
    from gradeline.store.backup import create_backup

    manifest = create_backup(store, directory, link_from)
    print_notice(f"{manifest.piece_count} pieces backed up to {directory}")
    if error_messages := manifest.missing_archives.values():
        raise GradelineError(
            f"the backup has all but {len(error_messages)} of the archives: "
            + "; ".join(error_messages)
        )


def run_restore(
    directory: Annotated[Path, typer.Argument(help="A directory from `gradeline backup`.")],
    store: Annotated[Path, typer.Argument(help="The store to create.")],
) -> None:
    """Verify a backup, and create a store from it. Nothing is overwritten."""
    from gradeline.store.backup import restore_backup

    manifest = restore_backup(directory, store)
    print_notice(f"{manifest.piece_count} pieces restored to {store}")
    if names := ", ".join(manifest.missing_archives):
        print_notice(f"the backup lacks {names}: copy each to {store}-archive from an older one")


def run_archive(
    store: StoreArgument,
    keep_months: Annotated[
        int,
        typer.Option(metavar="N", min=0, max=600, help="Whole months to keep, before this one."),
    ] = 3,
    compact: Annotated[
        bool, typer.Option("--compact", help="Then shrink the file. The daemon must be stopped.")
    ] = False,
) -> None:
    """Move old months' results to compressed files, which every command still reads."""
    from gradeline.store.archive import add_months, archive_months, compact_store

    before = add_months(datetime.now(), -keep_months)
    for path, piece_count, line_bytes in archive_months(store, before):
        sizes = f"{line_bytes / 1e6:,.1f} MB compressed to {path.stat().st_size / 1e6:,.1f} MB"
        print_notice(f"{path}: {piece_count} pieces, {sizes}")
    print_notice(f"every piece before {before:%Y-%m-%d} is archived")
    if compact:
        compact_store(store)
