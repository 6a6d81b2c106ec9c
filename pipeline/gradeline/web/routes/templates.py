"""Form templates: their blank pages, their fields and sums, and a preview on sample scans."""

from http import HTTPStatus
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Base64Bytes, BaseModel, Field

from gradeline.jobs.loader import load_job
from gradeline.review.template_editing import (
    FieldEdit,
    InvalidTemplateError,
    TemplateProblem,
    edit_template,
    get_field_options,
)
from gradeline.review.template_keys import FIELD_TYPES, FieldKey, list_field_keys
from gradeline.review.template_samples import MAX_SAMPLE_COUNT
from gradeline.store.changes import add_rule_change
from gradeline.web.context import AppContext, AppContextDep
from gradeline.web.security.sessions import AuthoredRequest, CurrentUserDep
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Result, Status
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template

router = APIRouter(prefix="/templates", tags=["templates"])


class FieldPlace(FieldEdit):
    cells: list[list[float]] = Field(description="Boxes, as fractions of the bounds.")


class TemplateView(BaseModel):
    number: int
    name: str
    revision: str
    pages: list[tuple[int, int]] = Field(description="Each one's width and height in pixels.")
    fields: list[FieldPlace]
    sums: list[str]
    types: list[str]
    keys: list[FieldKey] = Field(description="What the `options` of a field can hold.")


class TemplateEdit(AuthoredRequest):
    revision: str = Field(description="Refused if the template has changed since this.")
    fields: list[FieldEdit] = Field(description="All that stay or are new; others are removed.")
    sums: list[str] | None = Field(default=None, description="None keeps them, renamed.")


class TemplateDraft(TemplateEdit):
    samples: list[str] = Field(default=[], max_length=MAX_SAMPLE_COUNT, description="Their keys.")


class SampleFile(BaseModel):
    name: str = Field(max_length=300)
    content: Base64Bytes


class SampleKey(BaseModel):
    key: str


class SamplePage(BaseModel):
    source: str
    status: Status
    reasons: list[str]
    template_page: int | None = Field(description="None if it fits no page.")
    picture: str | None = Field(description="The URL of the scan, aligned with the blank page.")
    fields: dict[str, dict[str, Any]] = Field(description="As in a result's JSON line.")


class TemplatePreview(BaseModel):
    problems: list[TemplateProblem] = Field(description="If there are any, no sample is read.")
    pages: list[SamplePage]


@router.get("", name="templates")
def list_templates(context: AppContextDep) -> list[TemplateView]:
    return [
        _create_template_view(context, number + 1)
        for number in range(len(context.options.templates))
    ]


@router.post(
    "/samples",
    name="add_sample",
    openapi_extra={
        "requestBody": {"content": {"application/json": {"schema": SampleFile.model_json_schema()}}}
    },
)
async def add_sample(context: AppContextDep, request: Request) -> SampleKey:
    """Keeps a scan of up to 30 MB for previews, until 20 newer ones have come."""
    try:  # read here, and not as a parameter, so that only an editor's body is buffered
        file = SampleFile.model_validate_json(await request.body())
    except ValueError as error:
        raise UsageError("a sample needs a `name`, and its `content` in Base64") from error
    return SampleKey(key=await run_in_threadpool(context.samples.add_file, file.name, file.content))


@router.get("/samples/{key}/pages/{page}", response_class=Response, name="sample_page")
def get_sample_page(context: AppContextDep, key: str, page: int) -> Response:
    """A JPEG."""
    return Response(context.samples.get_jpeg(key, page), media_type="image/jpeg")


@router.get("/{number}/pages/{page}", response_class=Response, name="blank_page")
def get_blank_page(context: AppContextDep, number: int, page: int) -> Response:
    """A PNG."""
    pages = Template.load(_get_template_path(context, number)).pages
    if not 1 <= page <= len(pages):
        raise HTTPException(HTTPStatus.NOT_FOUND, "the template has no such page")
    return Response(cv2.imencode(".png", pages[page - 1])[1].tobytes(), media_type="image/png")


@router.post("/{number}/preview", name="preview_template")
def preview_template(context: AppContextDep, number: int, draft: TemplateDraft) -> TemplatePreview:
    """Validates an edit, and reads the samples under it. Nothing is saved."""
    path = _check_revision(context, number, draft.revision)
    try:
        template = edit_template(path, draft.fields, draft.sums).template
    except InvalidTemplateError as error:
        return TemplatePreview(problems=error.problems, pages=[])
    pages = []
    if draft.samples:
        job = load_job("forms", templates=[str(path)], params=context.options.stage_params)
        pages = context.samples.read_pages(draft.samples, job, template)
    return TemplatePreview(problems=[], pages=[_create_sample_page(*page) for page in pages])


@router.put("/{number}", name="save")
def save_template(
    context: AppContextDep, visitor: CurrentUserDep, number: int, edit: TemplateEdit
) -> TemplateView:
    """Writes template.toml. A daemon on this console's store reloads its templates."""
    with context.edit_lock:
        path = _check_revision(context, number, edit.revision)
        edited = edit_template(path, edit.fields, edit.sums)
        edited.save()
        if context.options.store:
            paths = dict.fromkeys(path.resolve() for path in context.options.templates)
            version = " ".join(Template.load(path).version for path in paths)
            author = edit.get_author(visitor)
            with context.begin_transaction() as transaction:
                add_rule_change(transaction, author, version, edited.text, edit.revision)
    return _create_template_view(context, number)


def _get_template_path(context: AppContext, number: int) -> Path:
    if not 1 <= number <= len(context.options.templates):
        raise HTTPException(HTTPStatus.NOT_FOUND, "there is no such template")
    return context.options.templates[number - 1]


def _check_revision(context: AppContext, number: int, revision: str) -> Path:
    """Return the path of the template `number`, or raise 409 unless it is at `revision`."""
    path = _get_template_path(context, number)
    if (version := Template.load(path).version) != revision:
        message = f"the template has been changed meanwhile, from {revision} to {version}"
        raise HTTPException(HTTPStatus.CONFLICT, message)
    return path


def _create_template_view(context: AppContext, number: int) -> TemplateView:
    template = Template.load(_get_template_path(context, number))
    return TemplateView(
        number=number,
        name=template.name,
        revision=template.version,
        pages=[page.shape[::-1] for page in template.pages],
        fields=list(map(_create_field_view, template.fields)),
        sums=template.sums,
        types=list(FIELD_TYPES),
        keys=list_field_keys(),
    )


def _create_field_view(field: FormField) -> FieldPlace:
    bounds = field.bounds
    cells = field.cells
    boxes = np.hstack([cells[:, :2] - bounds[:2], cells[:, 2:] - cells[:, :2]])
    return FieldPlace(
        saved_name=field.name,
        name=field.name,
        type=field.type,
        bounds=bounds,
        page=field.page,
        options=get_field_options(field),
        cells=(boxes / np.tile(bounds[2:], 2)).round(4).tolist(),
    )


def _create_sample_page(key: str, result: Result) -> SamplePage:
    page = result.template_page if result.page_location and result.status != "failed" else None
    return SamplePage(
        source=result.source,
        status=result.status,
        reasons=result.doubts if page else result.reasons,
        template_page=page or None,
        picture=f"api/templates/samples/{key}/pages/{page}" if page else None,
        fields=msgspec.to_builtins(result.fields or {}),
    )
