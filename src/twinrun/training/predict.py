"""Apply a run's best weights to a table. Needs the run folder and nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from twinrun.data.encoder import ColumnEncoder, label_key
from twinrun.data.matching import read_features
from twinrun.data.table import Column
from twinrun.errors import TwinrunError, listing
from twinrun.model import build_mlp
from twinrun.settings import FILE_SETTINGS, Settings
from twinrun.training.checkpoints import read_checkpoint
from twinrun.training.folder import RunFolder

_CELLS_AT_ONCE = 10_000_000
_FAR = 30  # standard deviations


@dataclass(frozen=True)
class Predictions:
    """One entry per input row, in order."""

    values: list[float] | list[str]
    classes: tuple[str, ...]
    probabilities: NDArray[np.float64] | None  # (rows, classes); None for regression
    notes: list[str]

    @property
    def header(self) -> list[str]:
        return ["prediction", *(f"probability_{label}" for label in self.classes)]

    def rows(self) -> Iterator[Sequence[object]]:
        for row, value in enumerate(self.values):
            yield ([value] if self.probabilities is None else [value, *self.probabilities[row].round(9).tolist()])


def predict_file(run: Path, file: Path, reading: Mapping[str, Any]) -> Predictions:
    """`reading` holds settings such as data.delimiter, for a file that needs them."""
    folder = RunFolder.open(run)
    settings, checkpoint, encoder = (
        folder.read_settings(),
        read_checkpoint(folder.best),
        folder.read_encoder(),
    )
    if wrong := [key for key in reading if key.removeprefix("data.") not in FILE_SETTINGS]:
        raise TwinrunError(f"predict does not take {wrong[0]}. It takes data.{', data.'.join(FILE_SETTINGS)}.")
    # The new file may come from elsewhere, so its dialect is found afresh.
    inherited = {"data.missing": settings.data.missing, "data.max_cells": settings.data.max_cells}
    columns, notes = read_features(file, encoder, Settings().changed({**inherited, **reading}).data)
    notes += [note for pair in zip(encoder.features, columns, strict=True) if (note := _surprises(*pair))]

    with torch.device("meta"):  # no initial weights are drawn, so the caller's generator is left alone
        model = build_mlp(encoder.inputs, encoder.outputs, settings.model).eval()
    try:
        model.load_state_dict({k.removeprefix("mlp."): v for k, v in checkpoint["state_dict"].items()}, assign=True)
    except RuntimeError:
        raise TwinrunError(f"{folder.best} is from another run than its folder. Restore the right one.") from None
    rows, step = (
        len(columns[0].values),
        max(1, _CELLS_AT_ONCE // max(encoder.inputs, *settings.model.hidden, 1)),
    )
    blocks = ([replace(c, values=c.values[at : at + step]) for c in columns] for at in range(0, rows, step))
    with torch.no_grad(), np.errstate(over="ignore"):
        parts = [model(torch.from_numpy(encoder.encode(block))) for block in blocks]
    output = torch.cat(parts).double()
    if not (finite := output.isfinite().all(dim=1)).all():
        row = int(finite.int().argmin()) + 1
        raise TwinrunError(f"Row {row:,} of {file.name} has a number too large for the model. Mend or remove it.")

    if encoder.classes:
        labels = [encoder.classes[code] for code in output.argmax(dim=1).tolist()]
        return Predictions(labels, encoder.classes, output.softmax(dim=1).numpy(), notes)
    return Predictions((output[:, 0] * encoder.target.scale + encoder.target.shift).tolist(), (), None, notes)


def _surprises(feature: ColumnEncoder, column: Column) -> str | None:
    known = set(map(label_key, feature.categories))
    if unseen := [repr(label) for label in column.labels if label_key(label) not in known]:
        return f"{feature.name!r} has categories that training did not see, taken as missing: {listing(unseen, 3)}"
    if feature.kind == "numeric" and (far := np.abs(column.values - feature.fill) > _FAR * feature.scale).any():
        return (
            f"{feature.name!r} is {column.values[far][0]:g} in row {far.argmax() + 1:,}, far from the training mean "
            f"of {feature.fill:.4g}: check its unit and data.decimal"
        )
    if gaps := int((~column.present).sum()):
        return f"{feature.name!r} is missing in {gaps:,} of {len(column.values):,} rows, and was filled in"
    return None
