"""A seed's training and validation rows, encoded."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinrun.data.encoder import Encoder
from twinrun.data.table import Table
from twinrun.errors import TwinrunError, list_setting
from twinrun.settings import Settings


@dataclass(frozen=True)
class Split:
    encoder: Encoder
    x_train: NDArray[np.float32]  # (rows, inputs)
    y_train: NDArray[Any]
    x_val: NDArray[np.float32]
    y_val: NDArray[Any]

    def baseline(self) -> dict[str, float]:
        """Score the model that ignores its inputs: it predicts the mean, or the classes' shares."""
        if not self.encoder.classes:
            errors = self.y_val - self.y_train.mean(dtype=np.float64)
            mse = float(np.mean(errors**2)) * self.encoder.target.scale**2
            return {"mse": mse, "rmse": math.sqrt(mse)}
        counts = np.bincount(self.y_train, minlength=self.encoder.outputs)
        shares = np.maximum(counts, 0.5) / counts.sum()
        return {
            "accuracy": float(np.mean(self.y_val == counts.argmax())),
            "log_loss": float(-np.log(shares[self.y_val]).mean()),
        }


def count_training_rows(table: Table, settings: Settings) -> int:
    """Return how many rows train, after checking that the settings leave something to do."""
    data = settings.data
    rows = math.floor(data.train_size * table.rows)
    if not 0 < rows < table.rows:
        raise TwinrunError(
            f"data.train_size={data.train_size} of {table.rows} rows leaves none to train or to validate on. "
            "Choose a value nearer to 0.8."
        )
    if not settings.updates(rows):
        raise TwinrunError(
            f"data.drop_last=true drops every row, as {rows} training rows do not fill a batch of "
            f"{data.batch_size} on each device. Lower data.batch_size, or set data.drop_last=false."
        )
    if (cells := table.rows * table.width) > data.max_cells:
        widest = max(table.features, key=lambda column: len(column.labels))
        raise TwinrunError(
            f"Encoded, the table has {cells:,} cells, and the limit is {data.max_cells:,}. Leave out a column with "
            f"many categories, as with {list_setting('data.ignore', widest.name)}, or raise data.max_cells."
        )
    return rows


def split_rows(table: Table, train_size: float, seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    from sklearn.model_selection import train_test_split

    rows = np.arange(table.rows)
    if table.task == "regression":
        train, val = train_test_split(rows, train_size=train_size, random_state=seed)
        return train, val

    # A class's only row goes to training, so that the other classes can still be stratified.
    codes = table.target.values
    alone = np.bincount(codes)[codes] == 1
    total = math.floor(train_size * table.rows)
    wanted, classes = total - int(alone.sum()), len(table.target.labels) - int(alone.sum())
    if not 0 < classes <= min(wanted, table.rows - total):
        train, val = train_test_split(rows, train_size=train_size, random_state=seed)
        return train, val
    train, val = train_test_split(rows[~alone], train_size=wanted, random_state=seed, stratify=codes[~alone])
    return np.concatenate([train, rows[alone]]), val


def make_split(table: Table, settings: Settings) -> Split:
    count_training_rows(table, settings)
    return encode_split(table, *split_rows(table, settings.data.train_size, settings.seed))


def encode_split(table: Table, train: NDArray[np.intp], val: NDArray[np.intp]) -> Split:
    encoder = Encoder.fit(table, np.sort(train))
    order = np.concatenate([train, val])
    x, y = encoder.encode(table.features, order), encoder.encode_target(table.target, order)
    return Split(encoder, x[: len(train)], y[: len(train)], x[len(train) :], y[len(train) :])
