"""Start a run, or resume one. Everything that can be checked is checked before any training."""

import glob
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from twinrun.common.files import claim, require_absent, write_bytes
from twinrun.errors import TwinrunError, describe
from twinrun.settings import Settings, spell
from twinrun.tables.sources import load_table
from twinrun.tables.split import Split, make_split
from twinrun.tables.table import Table
from twinrun.training.consistency import (
    CHANGEABLE_ON_RESUME,
    contradiction,
    encoding_of,
    open_run,
    reread_table,
    same_encoding,
)
from twinrun.training.devices import choose_device
from twinrun.training.folder import LOGS, RunFolder
from twinrun.training.result import LOSS, Result


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    result: Result

    def __fspath__(self) -> str:
        return str(self.folder)


@dataclass(frozen=True)
class RunListener:
    """How a run reports its progress: the bar, and callbacks for its table, its folder and its job in a sweep."""

    show_bar: bool = False
    on_table: Callable[[Table], None] = lambda table: None
    on_folder: Callable[[Path], None] = lambda folder: None
    on_job: Callable[[int, str], None] = lambda number, name: None


def start_run(settings: Settings, path: Path, listener: RunListener, result: Result | None = None) -> Run:
    """Train a new run in `path`. In a sweep, `result` comes with the job's number and its swept values."""
    choose_device(settings.trainer)
    table = load_table(settings.data)
    split = make_split(table, settings)
    listener.on_table(table)
    check_run(settings, table, split)
    folder, result = RunFolder(path), result or Result()
    with claim(path, refuse_to_overwrite):
        result.describe(table, split)
        settings = folder.keep_frame(settings)
        folder.write_settings(settings)  # from here on, the folder can be resumed
        return _train(folder, settings, split, result, listener)


def resume_run(
    path: Path,
    changes: Mapping[str, Any],
    listener: RunListener,
    *,
    trust: bool = False,
    copy_to: Path | None = None,
    sweep_job: Result | None = None,
) -> Run:
    """Continue the run in `path`, or a copy of it in `copy_to`. `sweep_job` gives its number and values in a sweep."""
    folder, stored = open_run(path, trust, "add trust=true")
    with claim(path, check=None):
        settings = _settings_to_resume(stored, changes)
        choose_device(settings.trainer)
        settings, table = reread_table(folder, settings)
        split = make_split(table, settings)
        result = folder.result_so_far()
        if folder.has_encoder and not same_encoding(folder.read_encoder(), encoding_of(split.encoder)):
            raise contradiction(path / "encoder.json", Path(table.name), "The columns are encoded differently")
        _check_checkpoints(folder, result, settings, trust)
        in_place = copy_to is None or copy_to.resolve() == path.resolve()
        if in_place and result.status == "completed" and settings == stored and (path / "curve.png").exists():
            return Run(path, settings, result)
        check_run(settings, table, split)
        result.describe(table, split)
        if sweep_job:
            result = replace(result, job=sweep_job.job, varied=sweep_job.varied)
        if copy_to is None or in_place:
            folder.write_result(replace(result, status="running"))  # it is not completed by the new settings
            folder.write_settings(settings)
            return _train(folder, settings, split, result, listener)

        copy = RunFolder(copy_to)
        with claim(copy_to, refuse_to_overwrite):
            files = [file for file in path.iterdir() if file.is_file() and not file.name.startswith(".")]
            require_absent(copy_to, [glob.escape(file.name) for file in files], "hydra.run.dir")
            for file in files:
                shutil.copyfile(file, copy.path / file.name)
            settings = copy.keep_frame(settings)
            copy.write_settings(settings)
            return _train(copy, settings, split, result, listener)


def check_run(settings: Settings, table: Table, split: Split) -> None:
    from twinrun.training import trainer  # importing Lightning takes seconds, so it comes after the quick checks

    trainer.check_settings(settings)
    trainer.check_against_table(settings, split, table.task)


def _train(folder: RunFolder, settings: Settings, split: Split, result: Result, listener: RunListener) -> Run:
    from twinrun.training.ddp import fit_in_processes
    from twinrun.training.fit import fit

    listener.on_folder(folder.path)
    result.status, result.reason, result.test, result.beats_baseline = "running", None, {}, None
    if not folder.last.exists():  # it was stopped before its first checkpoint, and starts over
        result.history, result.updates = {}, 0
    try:
        folder.write_result(result)
        folder.write_encoder(split.encoder)
        folder.clear_logs()  # they may run past last.ckpt, and are written again from its history
        if settings.trainer.distributed:
            result = fit_in_processes(folder, settings.trainer.devices, listener.show_bar)
        else:
            fit(folder, settings, split, result, listener.show_bar)
    except BaseException as error:
        if (folder.path / "result.json").exists() and (stored := folder.read_result()).status == "running":
            stored.status = "failed" if isinstance(error, Exception) else "interrupted"
            stored.reason = describe(error) if isinstance(error, Exception) else None
            folder.write_result(stored)
        raise
    _plot(folder, result)
    return Run(folder.path, settings, result)


def _plot(folder: RunFolder, result: Result) -> None:
    from twinrun.common.plots import draw_curves, new_figure, png

    if result.best_epoch is None:
        return
    loss, epochs = LOSS[result.task], result.epochs
    figure, (axes,) = new_figure()
    curves = {
        "training": (epochs, result.history[f"train/{loss}"]),
        "validation": (epochs, result.history[f"val/{loss}"]),
    }
    draw_curves(axes, curves, "epoch", loss)
    axes.plot(result.best_epoch, result.best[loss], "o", color="C1")
    axes.set_title(f"best {loss} {result.best[loss]:.4g} at epoch {result.best_epoch}")
    write_bytes(folder.path / "curve.png", png(figure, dpi=100))


def refuse_to_overwrite(path: Path) -> None:
    if any((path / name).exists() for name in ("settings.yaml", "best.ckpt", "last.ckpt", "result.json")):
        raise TwinrunError(
            f"{path} already holds a run. Choose another hydra.run.dir, or continue it with resume={path}"
        )
    require_absent(path, [*LOGS, "encoder.json", "environment.json", "metrics.csv", "curve.png"], "hydra.run.dir")


def _settings_to_resume(stored: Settings, changes: Mapping[str, Any]) -> Settings:
    settings = stored.changed(changes)
    for key, (old, new) in stored.differences(settings).items():
        if key not in CHANGEABLE_ON_RESUME:
            raise TwinrunError(
                f"The run has {key}={spell(old)}, and cannot resume with {spell(new)}. Remove that override, "
                f"or start a new run. Only {', '.join(CHANGEABLE_ON_RESUME)} may change."
            )
    return settings


def _check_checkpoints(folder: RunFolder, result: Result, settings: Settings, trust: bool) -> None:
    from twinrun.training.checkpoints import read_checkpoint

    if not folder.last.exists() and (len(set(result.epochs)) < 2 and result.status != "completed"):
        return  # it was stopped in its first epoch, and starts over
    last = read_checkpoint(folder.last, trust)
    if last["history"]:
        read_checkpoint(folder.best, trust)
    if settings.trainer.max_epochs <= last["epoch"]:
        raise TwinrunError(f"The run has already made {last['epoch'] + 1} epochs. Raise trainer.max_epochs.")
