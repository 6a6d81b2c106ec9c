"""The line's current lot, and the reports by lot and by supplier."""

import io
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from gradeline.outputs.formats.lot_report import (
    Grouping,
    create_lot_table,
    write_csv_table,
    write_lot_workbook,
)
from gradeline.review.stored_results import get_newest_graded
from gradeline.store import lots
from gradeline.store.queries import QueryFilter
from gradeline.web.context import AppContextDep
from gradeline.web.routes.exports import Table, create_download
from gradeline.web.routes.history import TimeSpanDep
from gradeline.web.security.sessions import AuthoredRequest, CurrentUserDep
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.lot import create_lot

MAX_LISTED_SUPPLIERS = 200

router = APIRouter(tags=["lots"])


class LotValues(BaseModel):
    name: str = ""
    order: str = ""
    supplier: str = ""
    thickness_mm: float | None = Field(default=None, description="Nominal.")


class LotRequest(LotValues, AuthoredRequest):
    """The whole new lot. If every value is blank, the next pieces have none."""

    model_config = ConfigDict(extra="forbid")  # a misspelt key would end the lot


class CurrentLot(BaseModel):
    lot: LotValues | None
    set_at: datetime | None
    set_by: str | None = Field(description="An operator, or `option`, `modbus` or `opcua`.")
    suppliers: list[str] = Field(description="Of earlier lots, the newest first.")


@router.get("/lot", name="lot")
def get_current_lot(context: AppContextDep) -> CurrentLot:
    """The lot of the pieces that enter now."""
    with context.open_reader() as connection:
        change = lots.get_last_lot_change(connection)
        suppliers = lots.list_suppliers(connection, MAX_LISTED_SUPPLIERS)
    if change is None:
        return CurrentLot(lot=None, set_at=None, set_by=None, suppliers=suppliers)
    return CurrentLot(
        lot=LotValues.model_validate(change.lot, from_attributes=True) if change.lot else None,
        set_at=datetime.fromtimestamp(change.set_at).astimezone(),
        set_by=change.author or change.channel,
        suppliers=suppliers,
    )


@router.post("/lot", name="set_lot")
def set_current_lot(
    context: AppContextDep, visitor: CurrentUserDep, request: LotRequest
) -> CurrentLot:
    """A running daemon follows within a second, and a stopped one at its start."""
    lot = create_lot(request.name, request.order, request.supplier, request.thickness_mm)
    if context.directory_store:
        raise UsageError("a batch gets its lot from the options of `gradeline grade`")
    with context.open_reader() as connection:
        if (newest := get_newest_graded(connection)) and newest.is_form:
            raise UsageError("lots are for wood, and this line reads forms")
    with context.begin_transaction() as connection:
        lots.add_lot_change(connection, lot, "console", request.get_author(visitor))
    return get_current_lot(context)


def _list_lot_totals(context: AppContextDep, span: TimeSpanDep) -> list[lots.LotTotal]:
    with context.open_reader() as connection:
        return list(lots.iter_lot_totals(connection, QueryFilter(*span)))


LotTotalsDep = Annotated[list[lots.LotTotal], Depends(_list_lot_totals)]


@router.get("/lots", name="lots")
def get_lot_report(totals: LotTotalsDep, by: Grouping = "lot") -> Table:
    """Totals by lot or by supplier, of the pieces that were graded in the time span."""
    columns, *rows = create_lot_table(totals, by)
    return Table(columns=columns, rows=rows, time_zone=datetime.now().astimezone().strftime("%Z"))


@router.get("/lots.csv", response_class=StreamingResponse, name="lots_as_csv")
def download_lot_table(totals: LotTotalsDep, by: Grouping = "lot") -> StreamingResponse:
    write_csv_table(create_lot_table(totals, by), text := io.StringIO())
    return create_download(f"{by}s.csv", [text.getvalue().encode()])


@router.get("/lots.xlsx", response_class=StreamingResponse, name="lots_as_xlsx")
def download_lot_workbook(totals: LotTotalsDep) -> StreamingResponse:
    """A sheet by lot, and one by supplier."""
    write_lot_workbook(totals, content := io.BytesIO())
    return create_download("lots.xlsx", [content.getvalue()])
