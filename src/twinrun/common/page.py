"""Write report.html: one self-contained page, from the template that every command shares."""

import base64
import io
import warnings
from importlib.metadata import version
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from twinrun.common.files import write_text


def png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # a name in a script that the font lacks is still a name
        figure.savefig(picture, format="png", dpi=120)
    return picture.getvalue()


def save_page(folder: Path, picture: bytes, **content: object) -> None:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template("page.html").render(
        content, figure=base64.b64encode(picture).decode(), version=version("twinrun")
    )
    write_text(folder / "report.html", page)
