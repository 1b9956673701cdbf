"""Start a run, or resume one. Everything that can be checked is checked before any training."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinrun.data.sources import load_table
from twinrun.data.split import Split, make_split
from twinrun.data.table import Table
from twinrun.errors import TwinrunError
from twinrun.files import exclusive, make_folder
from twinrun.settings import Settings, spell
from twinrun.training.devices import choose_device
from twinrun.training.folder import RunFolder
from twinrun.training.result import LOSS, DataSummary, Result

CHANGEABLE_ON_RESUME = ("trainer.max_epochs", "trainer.accelerator", "data.path", "data.num_workers")


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    result: Result

    def __fspath__(self) -> str:
        return str(self.folder)


@dataclass(frozen=True)
class Audience:
    """Who is told about a run while it goes."""

    show_bar: bool = False
    on_table: Callable[[Table], None] = lambda table: None
    on_folder: Callable[[Path], None] = lambda folder: None


def start_run(
    settings: Settings, path: Path, audience: Audience, *, numbered: bool = False, job: int | None = None
) -> Run:
    choose_device(settings.trainer)
    table = load_table(settings.data)
    split = make_split(table, settings)
    audience.on_table(table)
    folder = RunFolder(make_folder(path, numbered=numbered))
    with exclusive(folder.path):
        _refuse_to_overwrite(folder)
        result = Result(task=table.task, baseline=split.baseline(), data=DataSummary.of(table), job=job)
        folder.write_settings(settings)  # from here on, the folder can be resumed
        return _train(folder, settings, split, result, audience)


def resume_run(path: Path, changes: Mapping[str, Any], audience: Audience, copy_to: Path | None = None) -> Run:
    folder = RunFolder.open(path)
    with exclusive(folder.path):
        stored = folder.read_settings()
        settings = _settings_to_resume(stored, changes)
        choose_device(settings.trainer)
        table = load_table(settings.data)
        split = make_split(table, settings)
        result = folder.read_result() if (path / "result.json").exists() else Result()
        check_table(result, table, settings)
        _check_checkpoints(folder, result, settings)
        result.task, result.baseline, result.data = table.task, split.baseline(), DataSummary.of(table)
        if copy_to is None or copy_to.resolve() == path.resolve():
            if result.status == "completed" and settings == stored and (path / "curve.png").exists():
                return Run(path, settings, result)
            folder.write_settings(settings)
            return _train(folder, settings, split, result, audience)

        copy = RunFolder(make_folder(copy_to))
        with exclusive(copy.path):
            _refuse_to_overwrite(copy)
            for file in path.iterdir():
                if file.is_file() and not file.name.startswith("."):
                    shutil.copyfile(file, copy.path / file.name)
            copy.write_settings(settings)
            return _train(copy, settings, split, result, audience)


def check_table(result: Result, table: Table, settings: Settings) -> None:
    if result.data.digest not in ("", table.digest):
        raise TwinrunError(
            f"The table {settings.data.path} has changed since the run began. "
            "Restore the original, point data.path at a copy of it, or start a new run."
        )


def _train(folder: RunFolder, settings: Settings, split: Split, result: Result, audience: Audience) -> Run:
    audience.on_folder(folder.path)
    result.status, result.reason = "running", None
    try:
        folder.write_result(result)
        folder.write_encoder(split.encoder)
        if settings.trainer.devices > 1:
            from twinrun.training.ddp import fit_in_processes

            result = fit_in_processes(folder, settings.trainer.devices, audience.show_bar)
        else:
            from twinrun.training.fit import fit  # importing Lightning takes seconds, so it comes last

            fit(folder, settings, split, result, audience.show_bar)
    except BaseException as error:
        if (folder.path / "result.json").exists() and (stored := folder.read_result()).status == "running":
            stored.status = "failed" if isinstance(error, Exception) else "interrupted"
            stored.reason = str(error) or None
            folder.write_result(stored)
        raise
    _plot(folder, result)
    return Run(folder.path, settings, result)


def _plot(folder: RunFolder, result: Result) -> None:
    from twinrun.plots import draw_curves, new_figure, save_png

    if result.best_epoch is None:
        return
    loss, epochs = LOSS[result.task], range(len(result.losses))
    figure, (axes,) = new_figure()
    curves = {"training": (epochs, result.history[f"train/{loss}"]), "validation": (epochs, result.losses)}
    draw_curves(axes, curves, "epoch", loss)
    axes.plot(result.best_epoch, result.best[loss], "o", color="C1")
    axes.set_title(f"best {loss} {result.best[loss]:.4g} at epoch {result.best_epoch}")
    save_png(figure, folder.path / "curve.png")


def _refuse_to_overwrite(folder: RunFolder) -> None:
    if folder.holds_run or any(path.exists() for path in (folder.best, folder.last, folder.path / "result.json")):
        raise TwinrunError(
            f"{folder.path} already holds a run. Choose another hydra.run.dir, or continue it with resume={folder.path}"
        )


def _settings_to_resume(stored: Settings, changes: Mapping[str, Any]) -> Settings:
    settings = stored.changed(changes)
    for key, (old, new) in stored.differences(settings).items():
        if key not in CHANGEABLE_ON_RESUME:
            raise TwinrunError(
                f"The run has {key}={spell(old)}, and cannot resume with {spell(new)}. Remove that override, "
                f"or start a new run. Only {', '.join(CHANGEABLE_ON_RESUME)} may change."
            )
    return settings


def _check_checkpoints(folder: RunFolder, result: Result, settings: Settings) -> None:
    from twinrun.training.checkpoints import read_checkpoint

    if not result.losses and not folder.last.exists():
        return  # it was stopped in its first epoch, and starts over
    read_checkpoint(folder.last)
    read_checkpoint(folder.best)
    if settings.trainer.max_epochs < len(result.losses):
        raise TwinrunError(f"The run has already made {len(result.losses)} epochs. Raise trainer.max_epochs.")
