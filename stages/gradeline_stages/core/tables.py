"""The tables of a form. A field that is named `TABLE[ROW].COLUMN` is a cell of one."""

import re
from collections.abc import Iterable, Mapping

from gradeline_stages.core.fields import FieldReading

_CELL_NAME = re.compile(r"([^\[\]]+)\[([^\[\]]+)\]\.(.+)")

TableLayout = dict[str, dict[str, str]]  # field names, by row key and column name


def format_cell_name(table: str, row: str, column: str) -> str:
    """Return the name of the field in `row` and `column` of `table`."""
    return f"{table}[{row}].{column}"


def group_table_fields(field_names: Iterable[str]) -> dict[str, TableLayout]:
    """Return the layout of each table among `field_names`, by its name, in their order."""
    tables: dict[str, TableLayout] = {}
    for match in filter(None, map(_CELL_NAME.fullmatch, field_names)):
        table, row, column = match.groups()
        tables.setdefault(table, {}).setdefault(row, {})[column] = match.string
    return tables


def list_table_rows(
    layout: TableLayout, fields: Mapping[str, FieldReading]
) -> dict[str, dict[str, str | None]]:
    """Return the values of each row of `layout` that is not empty, by row key and column name.

    A cell in review is None. A cell that is not among `fields` is omitted.
    """
    rows = {
        key: {
            column: fields[name].value if fields[name].status == "ok" else None
            for column, name in names.items()
            if name in fields
        }
        for key, names in layout.items()
    }
    return {key: row for key, row in rows.items() if any(value != "" for value in row.values())}
