"""The scanned pages of a form, and the position of each field on them."""

import secrets
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Response
from pydantic import BaseModel, Field

from gradeline.review.scans import FormScan, find_unmatched_neighbors, list_scans
from gradeline.review.stored_results import get_original_result, get_result, load_field_validator
from gradeline.store.connection import StoreConnection
from gradeline.store.queries import get_version_content
from gradeline.web.context import AppContext, AppContextDep, PieceNumber
from gradeline.web.schemas import Box
from gradeline_stages.forms.manual_entry import list_template_pages

CACHE_KEY = secrets.token_hex(4)  # another store may be served at this address later

router = APIRouter(tags=["history"])


class ScanView(BaseModel):
    number: int = Field(description="Of its piece: another one for a failed scan next to this.")
    source: str
    page: int | None = Field(description="From 1, in a file of several pages.")
    template_page: int | None = Field(description="None if it fits no template.")
    picture: str | None = Field(description="A URL. None if the scan is gone.")
    size_px: tuple[int, int] | None = Field(description="None unless the picture is rectified.")


class FieldPosition(BaseModel):
    page: int
    bounds: Box = Field(description="In the pixels of its page's `size_px`.")
    is_multiline: bool
    options: list[str] = Field(description="Empty unless its value is chosen from these.")


class Paper(BaseModel):
    scans: list[ScanView] = Field(
        description="As they were scanned. If a page is missing, nearby failed scans follow."
    )
    fields: dict[str, FieldPosition]
    template_pages: list[str] = Field(
        description="For a failed scan, the values of a correction of the kind `template`."
    )


@router.get(
    "/pieces/{number}/scans/{index}",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}},
    name="scan",
)
def get_scan_image(
    context: AppContextDep, number: PieceNumber, index: Annotated[int, Path(ge=1)]
) -> Response:
    """One scan of a form, from 1: upright and cut to its page, unless it failed."""
    with context.open_reader() as connection:
        scans = list_scans(connection, context.images, number)
    if index <= len(scans) and (jpeg := scans[index - 1].render_jpeg()):
        return Response(
            jpeg, headers={"cache-control": "private, max-age=60"}, media_type="image/jpeg"
        )
    raise HTTPException(HTTPStatus.NOT_FOUND, f"piece number {number} has no readable scan {index}")


def create_paper(context: AppContext, connection: StoreConnection, row_id: int) -> Paper:
    """Return the scans of the form `row_id`, and the positions of its fields."""
    form = get_result(connection, row_id)
    validator = load_field_validator(connection, form)
    fields = validator.fields
    scanned_pages = {page.template_page for page in form.pages or []}
    row_ids = [row_id]
    if any(field.page not in scanned_pages for field in fields.values()):
        row_ids += find_unmatched_neighbors(connection, row_id)
    has_failed = get_original_result(connection, row_id).status == "failed"
    rules_json = get_version_content(connection, form.rules) if has_failed else None
    return Paper(
        scans=[
            _create_scan_view(scan_row_id, index, scan)
            for scan_row_id in row_ids
            for index, scan in enumerate(list_scans(connection, context.images, scan_row_id), 1)
        ],
        fields={
            name: FieldPosition(
                page=field.page,
                bounds=field.bounds,
                is_multiline=field.type == "text",
                options=validator.get_options(name),
            )
            for name, field in fields.items()
        },
        template_pages=list(list_template_pages(rules_json)),
    )


def _create_scan_view(row_id: int, index: int, scan: FormScan) -> ScanView:
    page = scan.page
    return ScanView(
        number=row_id,
        source=page.source,
        page=page.page,
        template_page=page.template_page or None,
        picture=f"api/pieces/{row_id}/scans/{index}?v={CACHE_KEY}" if scan.load else None,
        size_px=page.location.size_px if page.location else None,
    )
