"""Write report.html: one self-contained page, from the template that every command shares."""

import base64
from importlib.metadata import version
from pathlib import Path

import jinja2

from twinrun.common.files import write_text


def save_page(folder: Path, picture: bytes, **content: object) -> None:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template("page.html").render(
        content, figure=base64.b64encode(picture).decode(), version=version("twinrun")
    )
    write_text(folder / "report.html", page)
