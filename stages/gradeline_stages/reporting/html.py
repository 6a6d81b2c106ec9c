"""Render the HTML reports from the templates in `templates/`."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from gradeline_stages.core.filenames import escape_filename


def _encode_data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_ENVIRONMENT.filters |= {"data_url": _encode_data_url, "filename": escape_filename}


def write_html_report(path: Path, template_name: str, /, **context: Any) -> None:
    """Render a template and write the page, which loads nothing from the network.

    Parameters
    ----------
    path : Path
        The file to write, in UTF-8.
    template_name : str
        A file in `templates/`, such as "wood.html".
    **context
        The template's variables. Strings are HTML-escaped, and a missing variable is an error.
    """
    path.write_text(_ENVIRONMENT.get_template(template_name).render(context), encoding="utf-8")
