"""The public API: `twinrun.train`, `predict`, `diff` and `compare`. Trouble raises TwinrunError."""

import os
from collections.abc import Callable

from twinrun.diagnosis.findings import Diagnosis
from twinrun.diagnosis.investigate import investigate
from twinrun.diagnosis.sides import Side
from twinrun.files import output_folder, to_json, write_text
from twinrun.trace.recording.session import Options

StrPath = str | os.PathLike[str]


def diff(
    a: StrPath,
    b: StrPath,
    *,
    out: StrPath | None = None,
    max_steps: int | None = None,
    timeout: float | None = None,
    say: Callable[[str], None] = lambda text: None,
) -> Diagnosis:
    sides = Side.parse(os.fspath(a)), Side.parse(os.fspath(b))
    folder = output_folder(out, "diff")
    diagnosis, pair = investigate(*sides, folder, Options(max_steps, timeout), say)
    write_text(folder / "diff.json", to_json(diagnosis))
    return diagnosis
