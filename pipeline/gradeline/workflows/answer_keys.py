"""Add the answer keys of `read --answer-key` to a form job."""

from dataclasses import replace
from pathlib import Path

from gradeline.jobs.job import Job
from gradeline.runtime.executor import InlineExecutor
from gradeline.sources.files import find_images
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.scoring import Question
from gradeline_stages.datasets.tables import is_table
from gradeline_stages.evaluation.answer_key import (
    add_answer_key,
    extract_answer_key,
    read_answer_key,
)
from gradeline_stages.forms.resources import FormResources

AnswerKey = tuple[str, dict[str, Question]]  # a template's name, and its questions by field name


def add_answer_keys(job: Job, paths: list[Path]) -> Job:
    """Return a copy of the form `job` whose templates have the answer keys in `paths`.

    Each is a table, or the scan of a filled sheet. Raises UsageError unless each has answers for
    one template that has no other key.
    """
    keys: dict[str, dict[str, Question]] = {}
    for path in paths:
        for name, questions in (
            [_read_table(job, path)] if is_table(path) else _read_sheets(job, path)
        ):
            if not questions:
                raise UsageError(f"--answer-key: {path} has no answers")
            if keys.setdefault(name, questions) is not questions:
                raise UsageError(f"--answer-key: {path} holds a second key for the template {name}")
    resources = FormResources(
        {
            name: add_answer_key(template, keys[name]) if name in keys else template
            for name, template in job.resources.templates.items()
        }
    )
    return replace(job, resources=resources, model_files=resources.to_files())


def _read_table(job: Job, path: Path) -> AnswerKey:
    keys, errors = [], []
    for name, template in job.resources.templates.items():
        try:
            keys.append((name, read_answer_key(path, template)))
        except UsageError as error:
            errors.append(error)
    if not keys:
        raise errors[0]
    keys = [key for key in keys if key[0] == path.stem] or keys
    if len(keys) > 1:
        raise UsageError(
            f"--answer-key: {path} fits the templates {' and '.join(name for name, _ in keys)}: "
            f"name the file after one, as in {keys[0][0]}{path.suffix}"
        )
    return keys[0]


def _read_sheets(job: Job, path: Path) -> list[AnswerKey]:
    executor = InlineExecutor(job)
    scans = (executor.run(job.create_piece(file)) for file in find_images([path], with_pdf=True))
    keys = []
    for sheet in job.collate_documents(p.result for scan in scans for p in scan.with_siblings):
        if sheet.status == "failed":
            raise UsageError(f"--answer-key: {sheet.source}: {sheet.reasons[0]}")
        if sheet.template:
            template = job.resources.templates[sheet.template]
            keys.append((template.name, extract_answer_key(sheet, template)))
    return keys or [("", {})]
