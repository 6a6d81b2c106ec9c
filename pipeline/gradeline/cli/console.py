"""`gradeline console`."""

import contextlib
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gradeline.cli import options
from gradeline.cli.terminal import print_notice
from gradeline_stages.core.errors import UsageError

if TYPE_CHECKING:
    from gradeline.web.context import AppContext


class RoleName(StrEnum):
    viewer = "viewer"
    editor = "editor"


def run_console(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            help="A store or a directory from --out; template directories; a directory from `map`.",
            show_default=f"the config's store, or {options.DEFAULT_STORE}",
        ),
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="For its [console], store and rules.")
    ] = None,
    rules: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The file that the results were graded by, to edit."),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(help="Any other needs --users, and is HTTPS.", show_default="127.0.0.1"),
    ] = None,
    port: Annotated[int | None, typer.Option(help="0 for a free one.", show_default="8470")] = None,
    users: Annotated[Path | None, typer.Option(metavar="FILE", help="Who may log in.")] = None,
    add_user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Add one to --users, and exit.")
    ] = None,
    role: Annotated[
        RoleName | None,
        typer.Option(
            case_sensitive=False, help="For --add-user.", show_default="the present one, or viewer"
        ),
    ] = None,
    training_set: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the corrections for `train`; exit.")
    ] = None,
) -> None:
    """Watch, search, review and correct results in a browser; edit rules, labels and templates."""
    if add_user is not None:
        _add_user(users, add_user, role)
        return
    from gradeline.settings.config import load_config
    from gradeline.web.address import format_address, prepare_address
    from gradeline.web.context_factory import create_context
    from gradeline.web.options import create_console_listener
    from gradeline.web.server import serve

    paths = paths or [Path((config and load_config(config)[0].store.path) or options.DEFAULT_STORE)]
    context = create_context(paths, config, rules, host=host, port=port, users=users)
    if training_set:
        _write_training_set(context, training_set)
        return
    with (
        create_console_listener(context.options.settings) as listener,
        contextlib.suppress(KeyboardInterrupt),
    ):
        address = format_address(prepare_address(listener, context.options))
        print_notice(f"open {address} in a browser; Ctrl-C ends the console")
        serve(context, listener)


def _add_user(users: Path | None, name: str, role: RoleName | None) -> None:
    from gradeline.web.security.users import add_user

    if users is None:
        raise UsageError("--add-user needs --users FILE")
    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    stored_role = add_user(users, name, role.value if role else None, password)
    print_notice(f"{name} is in {users}, as {stored_role}")


def _write_training_set(context: AppContext, directory: Path) -> None:
    from gradeline.review.dataset_export import iter_dataset_files

    if context.store is None:
        raise UsageError("--training-set needs a store, or a directory from --out")
    if directory.exists() and any(directory.iterdir()):
        raise UsageError(f"--training-set: {directory} is not empty")
    image_count = 0
    with context.open_reader() as connection:
        for name, content in iter_dataset_files(connection, context.images, context.rule_lookup):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
            image_count += name.endswith(".jpg")
    print_notice(f"{image_count} images with their labels are in {directory}")
