"""`gradeline keys`."""

from pathlib import Path
from typing import Annotated

import typer

from gradeline_stages.core.errors import UsageError


def manage_keys(
    folder: Annotated[Path, typer.Argument(help="The daemon's keys: `remote.keys` in its config.")],
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Workers to admit.")
    ] = None,
) -> None:
    """Make a key for each new worker, and list those that are admitted."""
    from gradeline.transport.keys import KeyDirectory

    key_directory = KeyDirectory(folder)
    for file in key_directory.add(names) if names else ():
        print(f"made {file}: move it to that worker, and give it as --key")
    if not key_directory.list_names():
        raise UsageError(f"no worker is admitted: name one, as in `gradeline keys {folder} shed`")
    print(f"admitted: {', '.join(key_directory.list_names())}")
