"""Create the console's context from command-line arguments."""

import enum
from pathlib import Path
from typing import Any

from gradeline.filenames import DIRECTORY_STORE_FILE, RESULTS_FILE
from gradeline.jobs.loader import load_job
from gradeline.review.rule_changes import regrade_stored_pieces
from gradeline.settings.console import ConsoleSettings
from gradeline.settings.presets import find_toml
from gradeline.store.changes import RULE_CHANGES
from gradeline.store.schema import is_store, open_for_reading
from gradeline.web.context import AppContext
from gradeline.web.launcher import create_console_options
from gradeline.web.options import ConsoleOptions, check_files
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.schema import validate_table
from gradeline_stages.datasets.formats.region_map import RegionMap, is_map
from gradeline_stages.forms.template.template import TEMPLATE_FILE, Template


class _PathType(enum.StrEnum):
    RESULTS = enum.auto()
    TEMPLATE = enum.auto()
    MAP = enum.auto()


def create_context(
    paths: list[Path], config: str | None, rules: str | None, **overrides: Any
) -> AppContext:
    """Validate the arguments of `gradeline console`, and return the context that serves them.

    Parameters
    ----------
    paths : list of Path
        At most one store or results directory, at most one map, and any templates.
    config, rules : str or None
        A path or a preset name.
    **overrides
        Values that replace keys of `[console]`, unless they are None.
    """
    options = create_console_options(load_job(config)) if config else ConsoleOptions()
    paths_by_type: dict[_PathType, list[Path]] = {path_type: [] for path_type in _PathType}
    for path in paths:
        path_type, root_path = _classify_path(path)
        paths_by_type[path_type].append(root_path)
    for path_type in (_PathType.RESULTS, _PathType.MAP):
        if extra_paths := paths_by_type[path_type][1:]:
            raise UsageError(
                f"a console shows one {path_type} path, and {extra_paths[0]} is a second"
            )
    overrides["map"] = next(iter(paths_by_type[_PathType.MAP]), None)
    table = options.settings.model_dump() | {
        key: str(value) if isinstance(value, Path) else value
        for key, value in overrides.items()
        if value is not None
    }
    updates: dict[str, Any] = {
        "settings": validate_table(ConsoleSettings, table, "console"),
        "templates": [*options.templates, *paths_by_type[_PathType.TEMPLATE]],
    }
    for path in paths_by_type[_PathType.RESULTS]:
        updates |= {"store": None, "results_directory": path} if path.is_dir() else {"store": path}
    if rules:
        updates["rule_file"] = find_toml(rules, "rules")
    options = options.model_copy(update=updates)
    _check_paths(options)
    context = AppContext(options)
    _regrade_new_results(context)
    return context


def _classify_path(path: Path) -> tuple[_PathType, Path]:
    """Return the type of `path` by its content, and the path to open it by."""
    if not path.exists():
        raise UsageError(f"{path} is not there")
    directory = path.parent if path.name in (RESULTS_FILE, DIRECTORY_STORE_FILE) else path
    if (directory / RESULTS_FILE).is_file():
        return _PathType.RESULTS, directory
    if is_store(path):
        return _PathType.RESULTS, path
    if path.name == TEMPLATE_FILE or (path / TEMPLATE_FILE).is_file():
        return _PathType.TEMPLATE, path
    if is_map(path):
        return _PathType.MAP, path
    raise UsageError(
        f"{path} is not a daemon's store, a directory from --out, a template or a map"
        + (": give a config as --config" if path.suffix == ".toml" else "")
    )


def _check_paths(options: ConsoleOptions) -> None:
    check_files(options.settings)
    if options.store:
        open_for_reading(options.store).close()
    for path in options.templates:
        Template.load(path)
    if options.settings.map:
        RegionMap.load(Path(options.settings.map))


def _regrade_new_results(context: AppContext) -> None:
    """Apply a results directory's active rule change to the pieces that a resumed run added."""
    if not (context.directory_store and context.directory_store.added_pieces):
        return
    with context.open_reader() as connection:
        change = RULE_CHANGES.get_active(connection)
    if change:
        rules = context.rule_lookup.get_rules(change.version)
        with context.begin_transaction() as connection:
            regrade_stored_pieces(connection, context.directory_store.added_pieces, rules)
