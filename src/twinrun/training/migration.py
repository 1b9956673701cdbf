"""Read a stored run's table to the very values that it trained on."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from twinrun.errors import TwinrunError
from twinrun.settings import Settings
from twinrun.tables.sources import load_table
from twinrun.tables.table import Table
from twinrun.training.folder import RunFolder

_NAMES_OF_KIND = {"numeric": "numeric", "categorical": "categorical", "date": "dates"}


def reread_table(
    folder: RunFolder, settings: Settings, read: Callable[[Settings], Table] = lambda own: load_table(own.data)
) -> tuple[Settings, Table]:
    """Return the table, with the settings that read it so. The run's digest shows which those are."""
    digest = folder.read_result().data.digest if (folder.path / "result.json").exists() else ""
    try:
        table = read(settings)
        if digest in ("", table.digest):
            return settings, table
        raise TwinrunError(
            f"The table {settings.data.path} has changed since the run began. "
            "Restore the original, point data.path at a copy of it, or start a new run."
        )
    except TwinrunError:
        for older in _older_readings(folder, settings):
            with suppress(TwinrunError):
                if (table := read(older)).digest == digest:
                    return older, table
        raise


def _older_readings(folder: RunFolder, settings: Settings) -> Iterator[Settings]:
    """twinrun 0.1 missed some totals, took a Parquet file's index for a feature, and could choose a hidden sheet."""
    from twinrun.tables.binary import sheet_names

    if settings.data.path is None or not (folder.path / "encoder.json").exists():
        return
    named: dict[str, Any] = {f"data.{key}": [] for key in _NAMES_OF_KIND.values()}
    for feature in folder.read_encoder().features:
        named[f"data.{_NAMES_OF_KIND[feature.kind]}"].append(feature.name)
    sheets = [{"data.sheet": name} for name in sheet_names(Path(settings.data.path))]
    for totals, columns in product(({}, {"data.totals": "keep"}), ({}, *(sheets or [named]))):
        if changes := totals | columns:
            yield settings.changed(changes)
