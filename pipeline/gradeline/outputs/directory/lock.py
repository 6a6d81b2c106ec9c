"""Lock an `--out` directory: one run writes to it at a time, always with the same settings."""

import contextlib
import fcntl
import json
import re
import shutil
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TextIO

import msgspec

from gradeline import filenames
from gradeline.jobs.job import Job
from gradeline.jobs.stage_registry import find_custom_source_files
from gradeline.outputs.directory.input_identities import record_current_identities
from gradeline.outputs.directory.input_index import hash_bytes
from gradeline.outputs.directory.reader import read_results
from gradeline.outputs.formats.parser import parse_result
from gradeline.store.corrections import iter_corrected_lines
from gradeline.store.schema import open_if_readable
from gradeline_stages.core.errors import UsageError

FORMAT_VERSION = 1
STAGE_CODE = "stage_code"  # the key of the digests of custom stages
# Files with names that another program might use too.
VISIBLE_FILES = (
    filenames.RESULTS_FILE,
    filenames.PIECES_TABLE_FILE,
    filenames.DEFECTS_TABLE_FILE,
    filenames.DOCUMENTS_TABLE_FILE,
    filenames.REPORT_FILE,
)
STATE_FILES = (
    filenames.INPUTS_FILE,
    filenames.IDENTITIES_FILE,
    filenames.PAGES_FILE,
    filenames.RULES_FILE,
    filenames.DIRECTORY_STORE_FILE,
    filenames.RUN_FILE,
)


def lock_output_directory(directory: Path, job: Job) -> TextIO:
    """Lock `directory` for a run of `job`, and return the file whose closing releases the lock.

    Raises UsageError if another run holds the lock, or if `directory` has results of other
    settings or files that this run would overwrite.
    """
    run_file = directory / filenames.RUN_FILE
    settings = json.loads(json.dumps(_get_run_settings(job)))  # so that tuples compare as lists
    if not run_file.exists():
        if conflicts := [name for name in VISIBLE_FILES if (directory / name).exists()]:
            raise UsageError(
                f"--out: {directory} holds a {conflicts[0]} that is not from Gradeline"
            )
        directory.mkdir(parents=True, exist_ok=True)
    lock = run_file.open("a+")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        stored_settings = msgspec.json.decode(run_file.read_bytes() or "null", type=dict | None)
    except BlockingIOError:
        raise UsageError(f"--out: another run is writing to {directory}") from None
    except msgspec.DecodeError as error:
        raise UsageError(f"--out: {run_file} is damaged: {error}") from error
    if stored_settings and _can_read_again(directory, stored_settings, settings):
        _check_stage_code(run_file, stored_settings, job)
        _archive_readings(directory, stored_settings.get("rules") != settings["rules"])
        lock.truncate(0)
        stored_settings = None
    if stored_settings is None:
        settings[STAGE_CODE] = _hash_stage_code(job)
        print(json.dumps(settings, indent=2), file=lock, flush=True)
    elif key := next((key for key in settings if stored_settings.get(key) != settings[key]), None):
        can_regrade = key == "rules" and not filenames.has_form_results(directory)
        raise UsageError(
            f"--out: {directory} holds results with {key} {stored_settings.get(key)}, and this run "
            f"has {settings[key]}: choose another directory"
            + (", or use `gradeline regrade`" if can_regrade and job.grades else "")
        )
    else:
        _check_stage_code(run_file, stored_settings, job)
    (directory / filenames.RULES_FILE).write_text(job.versions[job.rules_version], encoding="utf-8")
    return lock


def clear_results(directory: Path, is_disposable: Callable[[str], bool]) -> None:
    """Delete the run in `directory`; raise UsageError unless `is_disposable` every source."""
    if not (directory / filenames.RUN_FILE).exists():
        return
    for path in (directory / filenames.RESULTS_FILE, directory / filenames.PAGES_FILE):
        if path.exists() and not all(is_disposable(result.source) for result in read_results(path)):
            raise UsageError(f"--out: {directory} holds other results: choose another directory")
    for name in filenames.get_image_directory_names(directory):
        shutil.rmtree(directory / name, ignore_errors=True)
    for name in (*VISIBLE_FILES, *STATE_FILES):
        (directory / name).unlink(missing_ok=True)


def _can_read_again(
    directory: Path, stored_settings: dict[str, Any], settings: dict[str, Any]
) -> bool:
    """Return whether the only difference is one that corrections must outlive.

    For forms that is the content of templates with the same names, or the model, which changes with
    a release. For wood it is the model, once the directory has corrections.
    """
    changed_keys = [key for key in settings if stored_settings.get(key) != settings[key]]
    if not filenames.has_form_results(directory):
        return changed_keys == ["model"] and _has_corrections(directory)
    old_names, new_names = (
        re.sub("@[0-9a-f]+", "", str(table.get("rules"))) for table in (stored_settings, settings)
    )
    is_renamed = old_names != new_names
    return bool(changed_keys) and set(changed_keys) <= {"model", "rules"} and not is_renamed


def _has_corrections(directory: Path) -> bool:
    if (connection := open_if_readable(directory / filenames.DIRECTORY_STORE_FILE)) is None:
        return False
    with contextlib.closing(connection):
        return any(parse_result(line).corrections for _, line in iter_corrected_lines(connection))


def _archive_readings(directory: Path, has_new_templates: bool) -> None:
    """Keep a copy of results.jsonl, and drop all pages if `has_new_templates`.

    A result of another model is replaced only when its input is given again.
    """
    with contextlib.suppress(FileNotFoundError):
        archive_name = f"results-until-{datetime.now():%Y%m%dT%H%M%S}.jsonl"
        (directory / filenames.RESULTS_FILE).copy(directory / archive_name)
    if has_new_templates:
        (directory / filenames.PAGES_FILE).write_bytes(b"")
    elif not filenames.has_form_results(directory):
        record_current_identities(directory)


def _hash_stage_code(job: Job) -> dict[str, str]:
    """Return, by stage name, a digest of the source files of each of the user's own stages."""
    return {
        spec.name: hash_bytes(b"".join(path.read_bytes() for path in paths))
        for spec in job.stages
        if (paths := find_custom_source_files(spec.reference))
    }


def _check_stage_code(run_file: Path, stored_settings: dict[str, Any], job: Job) -> None:
    """Raise UsageError if a custom stage was edited after `run_file` was written."""
    digests = _hash_stage_code(job)
    for spec in job.stages:
        if STAGE_CODE in stored_settings:
            is_edited = stored_settings[STAGE_CODE].get(spec.name) != digests.get(spec.name)
        else:  # versions up to 0.2.0 stored no digests
            mtimes = (path.stat().st_mtime for path in find_custom_source_files(spec.reference))
            is_edited = any(mtime > run_file.stat().st_mtime for mtime in mtimes)
        if is_edited:
            raise UsageError(
                f"--out: {run_file.parent} holds results from before the code of the stage "
                f"'{spec.name}' changed: choose another directory"
            )


def _get_run_settings(job: Job) -> dict[str, Any]:
    """Return every setting of `job` that affects a result."""
    stages = (
        " ".join([spec.name, *(f"{key}={value}" for key, value in spec.params.items())])
        for spec in job.stages
    )
    return {
        "format_version": FORMAT_VERSION,
        "model": job.model_version,
        "rules": job.rules_version,
        "scale": job.require_scale(),
        "stages": ", ".join(stages),
    }
