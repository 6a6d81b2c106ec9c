"""Parse results from JSON lines."""

import msgspec

from gradeline_stages.core.result import FORMAT_VERSION, Result, drop_second_readings

_DECODER = msgspec.json.Decoder(Result)


class _FormatHeader(msgspec.Struct):
    format_version: int = FORMAT_VERSION


def parse_result(line: str | bytes) -> Result:
    """Parse one JSON `line`. Raises ValueError if it is not a result of this format version."""
    line = drop_second_readings(line.decode() if isinstance(line, bytes) else line)
    try:
        result = _DECODER.decode(line)
        version = result.format_version
    except msgspec.ValidationError:
        if (
            version := msgspec.json.decode(line, type=_FormatHeader).format_version
        ) == FORMAT_VERSION:
            raise
    if version != FORMAT_VERSION:
        raise ValueError(
            f"its format version is {version}, not {FORMAT_VERSION}: upgrade Gradeline"
        )
    if (
        result.status in ("ok", "review")
        and not result.is_form
        and not min(result.width_mm or 0, result.length_mm or 0) > 0
    ):
        raise ValueError("a graded piece needs a width_mm and a length_mm above 0")
    return result
