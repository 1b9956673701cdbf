"""python -m benchmarks.tuning FILE:TARGET...: tune's test error against scikit-learn's default boosting.

Both learn from the same rows and are scored on the same others. The error is RMSE, or log loss for classes.
Each table may be followed by its own overrides, as in wine.csv:quality:data.task=classification.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

import twinrun
from benchmarks.measure import scratch_folder, show
from benchmarks.settings import read_settings
from twinrun.tables.sources import load_table
from twinrun.tables.table import Table

_MOST_CATEGORIES = 255  # boosting takes a column with more as numbers


def boosting_errors(table: Table, test_rows: list[int]) -> tuple[float, float]:
    """It gets the columns as they were read, with its own handling of categories and gaps."""
    x = np.column_stack([np.where(column.present, column.values, np.nan) for column in table.features])
    y, test = table.target.values, np.isin(np.arange(table.rows), test_rows)
    categorical = [0 < len(column.labels) <= _MOST_CATEGORIES for column in table.features]
    kind = HistGradientBoostingClassifier if table.target.labels else HistGradientBoostingRegressor
    model = kind(categorical_features=categorical, random_state=0).fit(x[~test], y[~test])
    if table.target.labels:
        return log_loss(y[test], model.predict_proba(x[test]), labels=model.classes_), 1 - model.score(x[test], y[test])
    return (root_mean_squared_error(y[test], model.predict(x[test])),) * 2


def against_boosting(path: Path, overrides: list[str], arguments: argparse.Namespace) -> np.ndarray:
    """Return the ratio of the mean errors over the splits, and the same with the share of wrong classes."""
    overrides = ["data=table", f"data.path={path}", *overrides]
    table, ours, theirs, efforts = load_table(read_settings(overrides).data), [], [], []
    for seed in range(arguments.splits):
        started = time.process_time()
        tuning = twinrun.tune(*overrides, f"seed={seed}", seconds=arguments.seconds, threads=arguments.threads)
        efforts.append((tuning.trials, tuning.seconds, time.process_time() - started))
        test = tuning.test
        ours.append((test["log_loss"], 1 - test["accuracy"]) if table.target.labels else (test["rmse"],) * 2)
        with threadpool_limits(1):  # its result is the same, and its threads spin on a busy machine
            theirs.append(boosting_errors(table, tuning.test_rows))
    errors, (trials, seconds, cpu) = np.mean([ours, theirs], axis=1), np.mean(efforts, axis=0)
    show(f"{path.name}, {table.rows} rows: {trials:.0f} trials, {seconds:.0f} s, {cpu:.0f} s of CPU", *errors[:, 0], "")
    if table.target.labels:
        show("  the share of wrong classes", *errors[:, 1], "")
    return errors[0] / errors[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", metavar="FILE:TARGET")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    tables = [(Path(file).resolve(), rest) for file, *rest in (text.split(":") for text in arguments.tables)]
    with scratch_folder():
        twinrun.tune("trainer.max_epochs=1", trials=1)  # compiles the kernel
        ratios = [
            against_boosting(path, [f"data.target={target}", *more], arguments) for path, (target, *more) in tables
        ]
    by_loss, by_wrong_classes = gmean(ratios)
    print(f"geometric mean of tune / boosting: {by_loss:.3f}, or {by_wrong_classes:.3f} by the share of wrong classes")
