"""scikit-learn's estimator protocol, as a front to what tune and predict do."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from twinrun.common.arguments import StrPath, as_texts
from twinrun.common.cores import available_cores
from twinrun.common.files import claim
from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings, Settings
from twinrun.tables.building import DISGUISED, read_table
from twinrun.tables.columns import missing_numbers
from twinrun.tables.frames import dtype_name, named_columns, typed_labels
from twinrun.tables.labels import label_key
from twinrun.tables.matching import MatchedSheet
from twinrun.tables.sheet import unique_names
from twinrun.tables.surprises import find_surprises
from twinrun.tables.table import Column, Table
from twinrun.tables.target import FEWEST_ROWS
from twinrun.training.arguments import single_precision
from twinrun.training.trained import TrainedModel
from twinrun.tuning.design import check_limit
from twinrun.tuning.fitting import fit_recipe, fit_search

Features = Any  # a DataFrame of pandas or polars, or anything that NumPy makes a matrix of


class _TabularEstimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        *,
        seconds: float | None = None,
        trials: int | None = None,
        overrides: Sequence[str] = (),
        threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.seconds = seconds
        self.trials = trials
        self.overrides = overrides
        self.threads = threads
        self.random_state = random_state

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """X is a DataFrame, which may hold text, dates and gaps, or an array of numbers."""
        check_limit(self.seconds, self.trials)
        overrides = as_texts([self.overrides] if isinstance(self.overrides, str) else self.overrides)
        threads = _count_threads(self.threads)
        X = _as_pandas(X)
        name = getattr(y, "name", None)
        is_frame = isinstance(X, pd.DataFrame)
        target = validate_data(self, y=y, y_numeric=not is_classifier(self))
        X = validate_data(self, X, skip_check_array=is_frame, ensure_all_finite=False, ensure_min_samples=FEWEST_ROWS)
        check_consistent_length(X, target)
        weights = np.ones(len(target)) if sample_weight is None else np.asarray(sample_weight, np.float64)
        if weights.shape != target.shape or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise ValueError("sample_weight needs a finite weight for each row, none negative, and not all zero.")
        features = pd.DataFrame(named_columns(pd.DataFrame(X)))
        name = unique_names([*features.columns, name if isinstance(name, str) else "target"])[-1]
        cautions: list[str] = []

        def read(settings: Settings) -> Table:
            data = replace(settings.data, target=name)
            if not is_frame:  # every column of an array is meant as a feature, even one that looks like an id
                named = (*data.ignore, *data.categorical, *data.dates, data.group)
                data = replace(data, numeric=tuple(own for own in features.columns if own not in named))
            has_target = ~_is_declared_missing(target, data)
            rows = (weights > 0)[has_target]
            column, dtype = self._target_column(name, target[has_target], rows)
            frame = features[has_target][rows]
            frame.insert(frame.shape[1], name, column.values)
            table = read_table(frame, data, column)
            self.ignored_ = table.ignored
            cautions.extend(_cautions(table))
            conventions = replace(table.conventions, header=hasattr(self, "feature_names_in_"), target_dtype=dtype)
            own_weights = None if sample_weight is None else weights[has_target][rows]
            return replace(table, conventions=conventions, weights=own_weights)

        seed = int(check_random_state(self.random_state).randint(2**31))
        with single_precision():
            if self.seconds or self.trials:
                self.model_ = fit_search(read, overrides, seed, self.seconds, self.trials, threads)
            else:
                self.model_ = fit_recipe(read, overrides, seed)
        for caution in cautions:
            warnings.warn(caution, UserWarning, stacklevel=2)
        return self

    @classmethod
    def load(cls, folder: StrPath, trust: bool = False) -> Self:
        """Return the model of a run, a search or `save`, as a fitted estimator. Fitting it again starts afresh."""
        estimator = cls()
        estimator.model_ = model = TrainedModel.open(Path(folder), trust, "pass trust=True")
        encoder, known = model.encoder, model.encoder.conventions
        if bool(encoder.classes) != is_classifier(estimator):
            other = "TabularClassifier" if encoder.classes else "TabularRegressor"
            raise TwinrunError(f"{folder} holds a model of another task. Use {other}.load.")
        names = [name for name in known.columns if name != encoder.target.name]
        estimator.n_features_in_ = len(names)
        if known.header:
            estimator.feature_names_in_ = np.array(names, object)
        if encoder.classes:
            labels = typed_labels(encoder.classes, known.target_dtype)
            estimator._class_order = labels.argsort()  # scikit-learn's scorers expect sorted classes
            estimator.classes_ = labels[estimator._class_order]
        return estimator

    def save(self, folder: StrPath) -> None:
        """Write the model into a new or empty folder, which `twinrun predict`, `twinrun export` and `load` take."""
        check_is_fitted(self, "model_")
        with claim(Path(folder)) as claimed:
            self.model_.save(claimed)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.seconds is not None
        return tags

    def _target_column(self, name: str, y: NDArray[Any], rows: NDArray[np.bool_]) -> tuple[Column, str]:
        """Return the target in these rows, and the name of its type."""
        return Column(name, "numeric", y[rows].astype(np.float64)), "float64"

    def _predict(self, X: Features) -> NDArray[np.float64]:
        """Columns are matched as `twinrun predict` does: by name if both sides have names, and else by position."""
        check_is_fitted(self, "model_")
        model, known = self.model_, self.model_.encoder.conventions
        X = _as_pandas(X)
        if not (known.header and isinstance(X, pd.DataFrame) and all(isinstance(c, str) for c in X.columns.tolist())):
            X = X if isinstance(X, pd.DataFrame) else check_array(X, dtype=None, ensure_all_finite=False)
            X = pd.DataFrame(validate_data(self, X, reset=False, skip_check_array=True), copy=False)
            X = X.set_axis([name for name in known.columns if name != model.encoder.target.name], axis="columns")
        columns = MatchedSheet(X, model.encoder, model.settings.data).features()
        for surprise in find_surprises(model.encoder, columns):
            warnings.warn(surprise, UserWarning, stacklevel=3)
        return model.decode(model.outputs(columns, "X"))


class TabularRegressor(RegressorMixin, _TabularEstimator):  # type: ignore[misc]
    """An ensemble of small neural networks that predicts a number.

    Args:
        seconds, trials: With one of these, `fit` searches for settings as `twinrun tune` does. With neither, it trains
            the best general recipe.
        overrides: Settings as on the command line, such as `["model.hidden=[64]", "data.order_by=day"]`.
        threads: For a search. All cores unless given. As with `n_jobs`, -1 is all of them, and -2 all but one.
        random_state: Decides the splits, the initial weights and the trials.
    """

    def predict(self, X: Features) -> NDArray[np.float64]:
        return self._predict(X)


class TabularClassifier(ClassifierMixin, _TabularEstimator):  # type: ignore[misc]
    """An ensemble of small neural networks that predicts a class. It takes the arguments of `TabularRegressor`."""

    def predict(self, X: Features) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Features) -> NDArray[np.float64]:
        """Return (rows, classes), in the order of `classes_`."""
        return self._predict(X)[:, self._class_order]

    def _target_column(self, name: str, y: NDArray[Any], rows: NDArray[np.bool_]) -> tuple[Column, str]:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        self._class_order = np.arange(len(self.classes_))
        if len(np.unique(codes[rows])) < 2:
            raise ValueError("y has only one class, among the rows with a weight above zero. A classifier needs two.")
        column = Column(name, "categorical", codes[rows].astype(np.int32), tuple(map(str, self.classes_)))
        return column, dtype_name(pd.Series(self.classes_))


def _as_pandas(X: Features) -> Features:
    """Convert a table of polars or pyarrow, so that its columns keep their names and their types."""
    return X.to_pandas() if hasattr(X, "to_pandas") else X


def _count_threads(threads: int | None) -> int:
    if threads is None:
        return available_cores()
    if not isinstance(threads, Integral) or threads == 0:
        raise ValueError(f"threads={threads!r} is not possible. Give a whole number above 0, or -1 for all cores.")
    return threads if threads > 0 else max(1, available_cores() + 1 + threads)


def _is_declared_missing(y: NDArray[Any], settings: DataSettings) -> NDArray[np.bool_]:
    """Mark the targets that data.missing names."""
    if y.dtype.kind in "iuf":
        return np.isin(y, missing_numbers(settings))
    keys = set(map(label_key, settings.missing))
    return np.array([label_key(str(label)) in keys for label in y], np.bool_)


def _cautions(table: Table) -> list[str]:
    """Return what `twinrun train` would print about the table, and a caller must not miss."""
    left_out = [
        f"{name!r} is {DISGUISED}, and was left out; to use it, name it in data.numeric or data.categorical"
        for name, reason in table.ignored.items()
        if reason == DISGUISED
    ]
    return left_out + table.warnings
