"""Open a stored run, and refuse one whose files contradict each other.

The checkpoints are the reference: they have checksums, and record the settings and the encoder that made them.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from twinrun.common import trees
from twinrun.common.files import plain
from twinrun.errors import TwinrunError
from twinrun.settings import Settings, as_stored, spell
from twinrun.tables.encoder import Encoder
from twinrun.tables.sources import load_table
from twinrun.tables.table import Table
from twinrun.training.folder import RunFolder
from twinrun.training.migration import REREADING, fits_format_1, older_readings, recorded_origin
from twinrun.training.result import Result
from twinrun.training.trust import require_trust

CHANGEABLE_ON_RESUME = ("trainer.max_epochs", "trainer.accelerator", "data.path", "data.num_workers")


def open_run(path: Path, trust: bool, how: str) -> tuple[RunFolder, Settings]:
    """Return a run's folder and its settings, after checking the files that are there.

    `how` tells the user how to trust a run that names custom code, as in "add --trust".
    """
    from twinrun.training.checkpoints import read_checkpoint

    folder = RunFolder.open(path)
    settings = folder.read_settings()
    require_trust(settings, trust, path, how)
    folder.read_environment()
    result = folder.result_so_far()
    encoder = folder.read_encoder() if folder.has_encoder else None
    checkpoints = {file: read_checkpoint(file, trust) for file in (folder.last, folder.best) if file.exists()}
    for file, checkpoint in checkpoints.items():
        if "hyper_parameters" not in checkpoint:
            raise TwinrunError(f"{file} is no run's checkpoint. Restore it from a copy, or train again.")
        origin = recorded_origin(checkpoint)
        recorded = Settings.parse(as_stored(origin["settings"])) if "settings" in origin else settings
        if change := first_change(recorded, settings):
            raise contradiction(path / "settings.yaml", file, change)
        if encoder and not made_with(encoder, origin, checkpoint["hyper_parameters"]):
            raise contradiction(path / "encoder.json", file, "The columns are encoded differently")
    if encoder and result.data.digest and not _describes(result, encoder):
        raise contradiction(path / "encoder.json", path / "result.json", "They name other columns or classes")
    if result.status == "completed":
        _check_result(folder, result, settings, checkpoints)
    return folder, settings


def reread_table(
    folder: RunFolder, settings: Settings, read: Callable[[Settings], Table] = lambda own: load_table(own.data)
) -> tuple[Settings, Table]:
    """Read a stored run's table to the values that it trained on, and return it with the settings that did so."""
    digest = folder.result_so_far().data.digest
    try:
        table = read(settings)
        if digest in ("", table.digest):
            return settings, table
        raise TwinrunError(
            f"The table {settings.data.path} has changed since the run began. "
            "Restore the original, point data.path at a copy of it, or start a new run."
        )
    except TwinrunError:
        for older in older_readings(settings, folder.read_encoder()) if folder.has_encoder else ():
            with suppress(TwinrunError):
                if (table := read(older)).digest == digest:
                    return older, table
        raise


def origin_of(settings: Settings, encoder: Encoder) -> dict[str, Any]:
    """Return what a checkpoint stores as its `origin`."""
    return {"settings": plain(settings), "encoding": encoding_of(encoder)}


def encoding_of(encoder: Encoder) -> list[dict[str, Any]]:
    """Describe each column's encoding. Names and spellings are left out, as a copy of the table may have others."""
    columns = map(plain, (*encoder.features, encoder.target))
    return [{key: value for key, value in column.items() if key not in ("name", "spellings")} for column in columns]


def same_encoding(encoder: Encoder, recorded: list[dict[str, Any]]) -> bool:
    """Compare up to rounding, as a mean's last bits may differ from one machine to another."""
    own = encoding_of(encoder)
    pairs = zip(own, recorded, strict=True)
    return len(own) == len(recorded) and all(_close(new.get(key), old[key]) for new, old in pairs for key in old)


def made_with(encoder: Encoder, origin: Mapping[str, Any], hyperparameters: Mapping[str, Any]) -> bool:
    """Whether the model with this origin and these hyperparameters was trained with this encoder."""
    recorded = origin.get("encoding")
    return same_encoding(encoder, recorded) if recorded else fits_format_1(encoder, hyperparameters)


def first_change(before: Settings, after: Settings, free: tuple[str, ...] = ()) -> str | None:
    """Describe the first differing setting that resuming cannot change, skipping keys that start with `free`."""
    for key, (old, new) in before.differences(after).items():
        if key not in (*CHANGEABLE_ON_RESUME, *REREADING) and not key.startswith(free):
            return f"One has {key}={spell(new)}, and the other {spell(old)}"
    return None


def contradiction(file: Path, other: Path, reason: str) -> TwinrunError:
    return TwinrunError(
        f"{file} contradicts {other}. {reason}, so one of them was edited, is damaged or is from another run. "
        "Restore it from a copy, or train again."
    )


def _close(a: object, b: object) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_close, a, b))
    return math.isclose(a, b, abs_tol=1e-12) if isinstance(a, float) and isinstance(b, float) else a == b


def _describes(result: Result, encoder: Encoder) -> bool:
    names = [column.name for column in (*encoder.features, encoder.target)]
    return names == [*result.data.features, result.data.target] and list(encoder.classes) == result.data.classes


def _check_result(folder: RunFolder, result: Result, settings: Settings, checkpoints: dict[Path, Any]) -> None:
    """Check a completed run's result.json against its checkpoints. An unfinished run's may lag behind them."""
    file, last, best = folder.path / "result.json", checkpoints.get(folder.last), checkpoints.get(folder.best)
    if last:
        expected = replace(result, updates=last["global_step"])
        expected.record(last.get("history", {}))
        if keys := trees.differences(plain(expected), plain(result)):
            raise contradiction(file, folder.last, f"They differ in {next(iter(keys))}")
        if settings.trainer.max_epochs <= last["epoch"]:
            raise contradiction(folder.path / "settings.yaml", folder.last, "It allows fewer epochs than were made")
    if best and best["epoch"] != result.best_epoch:
        raise contradiction(file, folder.best, "They differ in the best epoch")
