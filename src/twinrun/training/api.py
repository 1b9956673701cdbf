"""Train, sweep, predict and export."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from twinrun.common.arguments import StrPath, as_texts
from twinrun.errors import TwinrunError
from twinrun.training.arguments import hydra_app, single_precision, table_overrides

if TYPE_CHECKING:
    from pandas import DataFrame

    from twinrun.training.config.sweep import Sweep
    from twinrun.training.predict import Predictions
    from twinrun.training.runs import Run


def train(
    *overrides: str,
    data: DataFrame | None = None,
    out: StrPath | None = None,
    progress: bool = False,
    config_dir: StrPath | None = None,
    config_name: str = "config",
) -> Run:
    """Train one model, with overrides as on the command line: train("data.target=rent", data=frame).

    A run that diverges is returned, with `result.status == "failed"`.
    """
    from twinrun.training.config.command import plan_command
    from twinrun.training.config.single import RunPlan, run_single
    from twinrun.training.runs import RunListener

    with table_overrides(data, overrides) as texts, single_precision():
        plan = plan_command(
            hydra_app(config_dir, config_name), [*texts, *_folder_override("hydra.run.dir", out)], False
        )
        if not isinstance(plan, RunPlan):
            raise TwinrunError("These settings make a sweep. Run it with twinrun.sweep.")
        return run_single(plan, RunListener(show_bar=progress))


def sweep(
    *overrides: str,
    data: DataFrame | None = None,
    out: StrPath | None = None,
    progress: bool = False,
    config_dir: StrPath | None = None,
    config_name: str = "config",
) -> Sweep:
    """Run a sweep, as `twinrun train -m` does: sweep("optimizer.lr=0.001,0.01"). A failed job raises no error."""
    from twinrun.training.config.command import plan_command
    from twinrun.training.config.sweep import prepare_folder, run_sweep
    from twinrun.training.config.sweep_plan import SweepPlan
    from twinrun.training.config.sweep_report import save_sweep
    from twinrun.training.runs import RunListener

    with table_overrides(data, overrides) as texts, single_precision():
        plan = plan_command(
            hydra_app(config_dir, config_name), [*texts, *_folder_override("hydra.sweep.dir", out)], True
        )
        assert isinstance(plan, SweepPlan)
        return run_sweep(plan, prepare_folder(plan), RunListener(show_bar=progress), save_sweep)


def predict(
    run: Run | StrPath, file: DataFrame | StrPath, *overrides: str, keep: Sequence[str] = (), trust: bool = False
) -> Predictions:
    """Apply a run's best weights, or a search's ensemble, to a file or a DataFrame.

    Overrides such as "data.decimal=comma" say how to read it.
    `keep` names columns, such as ids, to copy into the result.
    """
    from pandas import DataFrame

    from twinrun.training.config.compose import read_values
    from twinrun.training.predict import open_model, predict_table

    folder, *texts = as_texts([run, *overrides])
    source = file if isinstance(file, DataFrame) else Path(*as_texts([file]))
    with single_precision():
        model, reading = open_model(Path(folder), {"trust": trust} | read_values(texts))
        return predict_table(model, source, reading, [keep] if isinstance(keep, str) else keep)


def export(run: Run | StrPath, output: StrPath, *, trust: bool = False) -> None:
    """Write a run's best weights, or a search's ensemble, with the encoding of its columns, as one ONNX file."""
    folder, path = map(Path, as_texts([run, output]))
    # A link is written through, so what it points to counts as well.
    if {path.suffix.lower(), path.resolve().suffix.lower()} != {".onnx"} or (path.exists() and not path.is_file()):
        raise TwinrunError(f"The output is an ONNX file, and {path} cannot be one. Give a name such as model.onnx.")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise TwinrunError('Export needs the onnx extra. Install it: pip install "twinrun[onnx]"')
    from twinrun.training.export import export_model
    from twinrun.training.trained import TrainedModel

    with single_precision():
        export_model(TrainedModel.open(folder, trust, "add --trust"), path)


def _folder_override(key: str, folder: StrPath | None) -> list[str]:
    from twinrun.training.config.overrides import literal

    return [] if folder is None else [f"{key}={literal(os.fspath(folder))}"]
