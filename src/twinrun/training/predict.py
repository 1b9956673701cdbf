"""Apply a run's best weights, or a search's ensemble, to a table. Needs their folder and nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from twinrun.errors import TwinrunError
from twinrun.settings import FILE_SETTINGS, DataSettings, Settings
from twinrun.tables.frames import typed_labels
from twinrun.tables.matching import MatchedSheet
from twinrun.tables.surprises import find_gaps, find_surprises
from twinrun.training.config.request import is_trusted
from twinrun.training.trained import TrainedModel


@dataclass(frozen=True)
class Predictions:
    """One entry per input row, in order."""

    values: list[float] | list[str]
    classes: tuple[str, ...]
    probabilities: NDArray[np.float64] | None  # (rows, classes); None for regression
    notes: list[str]
    score: dict[str, float] = field(default_factory=dict)  # on the rows that hold the target
    scored_rows: int = 0
    kept: pd.DataFrame | None = field(default=None, compare=False, repr=False)  # the input's index and kept columns
    target_dtype: str = ""

    @property
    def header(self) -> list[str]:
        kept = () if self.kept is None else map(str, self.kept.columns)
        return [*kept, "prediction", *(f"probability_{label}" for label in self.classes)]

    def rows(self) -> Iterator[Sequence[object]]:
        kept = None if self.kept is None else self.kept.to_numpy()
        for row, value in enumerate(self.values):
            probabilities = () if self.probabilities is None else self.probabilities[row].round(9).tolist()
            yield [*(() if kept is None else kept[row]), value, *probabilities]

    def to_frame(self) -> pd.DataFrame:
        """Return the columns of `header`, on the input's index, with labels in the target's own type."""
        columns: list[Any] = [self.values]
        if self.probabilities is not None:
            labels = typed_labels(self.classes, self.target_dtype)
            columns = [labels[self.probabilities.argmax(axis=1)], *self.probabilities.T]
        own = pd.DataFrame(dict(zip(self.header[-len(columns) :], columns, strict=True)))
        return own if self.kept is None else pd.concat([self.kept, own.set_axis(self.kept.index)], axis="columns")


def open_model(run: Path, overrides: Mapping[str, Any]) -> tuple[TrainedModel, DataSettings]:
    """Return the model, and the settings with which to read a new file. `overrides` are predict's."""
    reading = dict(overrides)
    model = TrainedModel.open(run, is_trusted(reading.pop("trust", False)), "add trust=true")
    if wrong := [key for key in reading if key not in [f"data.{name}" for name in FILE_SETTINGS]]:
        raise TwinrunError(
            f"predict does not take {wrong[0]}. It takes trust and data.{', data.'.join(FILE_SETTINGS)}."
        )
    # The new file may come from elsewhere, so its dialect is found afresh.
    inherited = {f"data.{name}": getattr(model.settings.data, name) for name in ("missing", "max_cells", "rules")}
    return model, Settings().changed(inherited | reading).data


def predict_table(
    model: TrainedModel, source: Path | pd.DataFrame, reading: DataSettings, keep: Sequence[str]
) -> Predictions:
    encoder = model.encoder
    table = MatchedSheet(source, encoder, reading, keep)
    columns, notes = table.features(), table.sheet.notes
    notes += find_surprises(encoder, columns) + find_gaps(columns)

    output = model.outputs(columns, table.sheet.path.name)
    score, scored_rows = _score(table, output, notes)
    if isinstance(source, pd.DataFrame):
        kept = source.iloc[:, table.kept]
    else:
        texts = {table.sheet.names[index]: table.as_written(index) for index in table.kept}
        kept = pd.DataFrame(texts, index=range(len(output)))
    rest = notes, score, scored_rows, kept, encoder.conventions.target_dtype
    if encoder.classes:
        labels = [encoder.classes[code] for code in output.argmax(dim=1).tolist()]
        return Predictions(labels, encoder.classes, model.decode(output), *rest)
    return Predictions(model.decode(output).tolist(), (), None, *rest)


def _score(table: MatchedSheet, output: Tensor, notes: list[str]) -> tuple[dict[str, float], int]:
    """Return the scores on the rows that hold the target, and their number. An unreadable target adds a note."""
    encoder = table.encoder
    try:
        target = table.target()
    except TwinrunError as error:
        notes.append(f"there is no score, as the target cannot be read. {error}")
        return {}, 0
    if target is None:
        return {}, 0
    if encoder.classes:
        filled, target = target.present, replace(target, values=encoder.target.places(target)[target.values])
        if unseen := int((filled & ~target.present).sum()):
            notes.append(f"the score leaves out {unseen:,} of the rows, whose class training did not see")
    if not (rows := np.flatnonzero(target.present)).size:
        return {}, 0
    from twinrun.training.metrics import score_outputs

    return score_outputs(output[rows], torch.from_numpy(encoder.encode_target(target, rows)), encoder), len(rows)
