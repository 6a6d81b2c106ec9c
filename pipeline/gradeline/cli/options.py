"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

DEFAULT_STORE = "gradeline.db"


class OutputFormat(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


class ExportFormat(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"
    xlsx = "xlsx"


class Grain(StrEnum):
    down = "down"
    across = "across"


ConfigOption = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="The stage graph and its settings.", show_default="wood"),
]
RulesOption = Annotated[
    str | None,
    Option(
        metavar="NAME|FILE",
        help="simple, en635, en1611, ps1, or a rule file.",
        show_default="simple",
    ),
]
ModelOption = Annotated[
    str | None,
    Option(metavar="DIR", help="A model directory.", show_default="the shipped softwood"),
]
ScaleOption = Annotated[
    str | None, Option(metavar="X[,Y]", help="A pixel's size in mm, across and down the image.")
]
WorkersOption = Annotated[
    int | None, Option(metavar="N", help="Worker processes.", show_default="one a core")
]
ConfidenceOption = Annotated[
    float | None,
    Option(
        metavar="P",
        help="List regions from this confidence. It never changes a grade.",
        show_default="the model's threshold",
    ),
]
GrainOption = Annotated[
    Grain | None,
    Option(case_sensitive=False, help="How the grain runs in the image.", show_default="down"),
]
FormatOption = Annotated[
    OutputFormat, Option("--format", case_sensitive=False, help="For standard output.")
]
ExportFormatOption = Annotated[
    ExportFormat, Option("--format", case_sensitive=False, help="For standard output.")
]
StoreOption = Annotated[
    Path | None, Option(metavar="FILE", help="Keep the verdicts in this SQLite store.")
]
TemplatesOption = Annotated[
    list[str] | None,
    Option("--template", metavar="DIR", help="A form's template. Repeat it for a mixed batch."),
]
ToleratedErrorOption = Annotated[
    float | None,
    Option(
        metavar="SHARE",
        min=0,
        max=0.5,
        help="Of the accepted text fields, how many may be wrong: 0.001 is 1 in 1,000.",
        show_default="0.01",
    ),
]
TruthOption = Annotated[
    Path | None,
    Option(metavar="FILE", help="The forms' true values.", show_default="truth.csv, by the scans"),
]
ClusterOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
LotOption = Annotated[
    str | None, Option("--lot", metavar="NAME", help="The lot that the pieces belong to.")
]
OrderOption = Annotated[str | None, Option(metavar="NAME", help="The lot's order.")]
SupplierOption = Annotated[str | None, Option(metavar="NAME", help="The lot's supplier.")]
ThicknessOption = Annotated[
    float | None, Option(metavar="MM", help="The lot's nominal thickness, for its volume.")
]
OutOption = Annotated[
    Path | None,
    Option(metavar="DIR", help="Also write results, tables, images and a report here; resumes."),
]
