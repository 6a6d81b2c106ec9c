"""CSV escaping, against formula injection."""

import re
from typing import Any

_SIGNED_NUMBER = re.compile(r"[-+][0-9]*[.,]?[0-9]+")


def escape_csv_formula(cell: Any) -> Any:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula.

    Signed numbers and values that are not strings are returned unchanged.
    """
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and not _SIGNED_NUMBER.fullmatch(cell) else cell
