"""Tables and paragraphs for a terminal."""

import re
import shutil
import textwrap
from collections.abc import Sequence


def printable(text: str) -> str:
    """Show control characters in users' text, which a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def columns(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def paragraph(text: str, first: str = "") -> str:
    """Wrap text, with the lines after the first indented to match `first`."""
    width = min(shutil.get_terminal_size((100, 24)).columns, 110)
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )
