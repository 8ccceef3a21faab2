"""Self-contained pages, from the files in templates/. People's text is escaped."""

import base64
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from agents.reporting.plots import encode_figure
from agents.storage import write_atomically

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("agents.reporting"), autoescape=True)


def write_page(path: Path, template: str, /, **values: Any) -> None:
    write_atomically(path, _TEMPLATES.get_template(template).render(**values).encode())


def embedded(figure: Figure) -> str:
    """The figure as the `src` of an image."""
    return "data:image/svg+xml;base64," + base64.b64encode(encode_figure(figure, "svg")).decode()
