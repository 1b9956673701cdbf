"""Which columns a model relies on: scikit-learn's permutation importance, on the test rows."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.dummy import DummyRegressor
from sklearn.inspection import permutation_importance

from twinrun.tables.split import Examples
from twinrun.training.metrics import row_losses
from twinrun.training.trained import TrainedModel

_WORK = 2e10  # multiply-adds: about a second
_FEWEST_ROWS = 50
_MOST_REPEATS = 5


def column_importance(model: TrainedModel, test: Examples) -> dict[str, float]:
    """Return by how much the loss rises when each column is shuffled, largest first. Empty if that takes too long."""
    features = model.encoder.features
    weights = sum(weight.numel() for weight in model.network.parameters())
    affordable = int(_WORK / max(weights, 1) / len(features))
    if affordable < _FEWEST_ROWS:
        return {}
    rows = np.random.default_rng(0).permutation(len(test.y))[:affordable]
    widths = [feature.width for feature in features]

    # What gets shuffled is the row that each column is taken from, so that all of a column's inputs move together.
    def score(_: object, sources: NDArray[np.intp], y: NDArray[Any]) -> float:
        x = np.take_along_axis(test.x, sources.repeat(widths, axis=1), axis=0)
        return -float(row_losses(model.forward(x), torch.from_numpy(y)).mean()) * model.encoder.target.scale**2

    sources, repeats = rows[:, None].repeat(len(features), axis=1), min(affordable // len(rows), _MOST_REPEATS)
    found = permutation_importance(
        DummyRegressor(), sources, test.y[rows], scoring=score, n_repeats=repeats, n_jobs=1, random_state=0
    )
    rises = zip((feature.name for feature in features), found.importances_mean.tolist(), strict=True)
    return dict(sorted(rises, key=lambda pair: -pair[1]))
