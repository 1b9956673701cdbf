"""Keep a command's output off its inputs, and off the files of what twinrun has stored."""

import csv
from pathlib import Path

from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.encoder import Encoder
from twinrun.tables.reader import read_sheet
from twinrun.tables.sheet import Hints

# The file by which each kind of stored folder is known.
STORED = {
    "search.json": "a search",
    "ensemble.json": "a saved model",
    "study.json": "a study",
    "multirun.yaml": "a sweep",
    "trace.json": "a trace",
    "encoder.json": "a run",
}
_NOT_CSV = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".yaml", ".ckpt", ".npz", ".onnx", ".png", ".html")


def stored_in(folder: Path) -> str | None:
    """Say what twinrun has stored in a folder, as in "a search"."""
    return next((what for name, what in STORED.items() if (folder / name).is_file()), None)


def refuse_other_work(folder: Path, option: str) -> None:
    """Refuse a folder for a new run or sweep, if it holds anything stored. `option` is how to choose another."""
    if what := stored_in(folder):
        raise TwinrunError(f"{folder} already holds {what}. Choose another {option}.")


def check_predictions_file(output: Path, source: Path, settings: DataSettings, encoder: Encoder) -> None:
    """Refuse a place for the predictions of a model on `source`, if something of value is there."""
    path = output.resolve()
    if path.is_file():
        if source.exists() and path.samefile(source):
            raise _would_overwrite(output, "the input")
        if settings.path and Path(settings.path).exists() and path.samefile(settings.path):
            raise _would_overwrite(output, "the table that the model was trained on")
        if path.stat().st_size and not _holds_predictions(path):
            if what := next(filter(None, map(stored_in, path.parents)), None):
                raise _would_overwrite(output, f"a file of {what}")
            if _could_have_trained(path, encoder):  # the table may have moved, and an estimator's never had a path
                raise _would_overwrite(output, "a table like the one that the model was trained on")
    if path.is_dir() or {output.suffix.lower(), path.suffix.lower()} & set(_NOT_CSV):
        raise TwinrunError(f"--output is a CSV file, and {output} cannot be one. Give a name such as predictions.csv.")


def _would_overwrite(output: Path, what: str) -> TwinrunError:
    return TwinrunError(f"--output would overwrite {what}, {output}. Choose another name.")


def _holds_predictions(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        names = next(csv.reader([file.readline(100_000).replace("\0", "")]), [])
    return [name for name in names if not name.startswith("probability_")][-1:] == ["prediction"]


def _could_have_trained(path: Path, encoder: Encoder) -> bool:
    """Whether a file has all of a model's columns, with the target."""
    names = [column.name for column in (*encoder.features, encoder.target)]
    try:
        sheet = read_sheet(path, DataSettings(), Hints(names=tuple(names)))
        return all(sheet.find(name) is not None for name in names)
    except TwinrunError:
        return False
