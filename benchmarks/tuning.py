"""python -m benchmarks.tuning FILE:TARGET...: test errors of tune and of the estimators, against default CatBoost.

Each FILE is a plain CSV, and a target of words means classes. All learn from the same rows and are scored on the same
other fifth, which the seed alone decides. You have to install CatBoost yourself, and pytabkit for `--methods realmlp`.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from twinrun import TabularClassifier, TabularRegressor


def build(method: str, classes: bool, X: pd.DataFrame, seed: int, arguments: argparse.Namespace):
    """Return the model, and the table as it needs it: the peers take no gaps among words, nor RealMLP among numbers."""
    if method in ("recipe", "tune"):
        search = {"seconds": arguments.seconds, "threads": arguments.threads} if method == "tune" else {}
        return (TabularClassifier if classes else TabularRegressor)(random_state=seed, **search), X
    words = list(X.select_dtypes(exclude="number"))
    X = X.assign(**{name: X[name].astype(object).fillna("").map(str) for name in words})
    if method == "catboost":
        from catboost import CatBoostClassifier, CatBoostRegressor

        quiet = {"verbose": 0, "allow_writing_files": False}
        kind = CatBoostClassifier if classes else CatBoostRegressor
        return kind(cat_features=words, thread_count=arguments.threads, random_seed=seed, **quiet), X
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    X = X.fillna(X.mean(numeric_only=True)).astype(dict.fromkeys(words, "category"))
    options = {"n_threads": arguments.threads, "random_state": seed, "verbosity": 0}
    return RealMLP_TD_Classifier(**options) if classes else RealMLP_TD_Regressor(**options), X


def measure(method: str, X: pd.DataFrame, y: pd.Series, seed: int, arguments: argparse.Namespace) -> dict[str, float]:
    classes = y.dtype.kind not in "fi"
    model, X = build(method, classes, X, seed, arguments)
    y = y.to_numpy(str if classes else float)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=seed, stratify=y if classes else None)
    started = time.process_time()
    model.fit(X, y)
    found = {"CPU seconds": time.process_time() - started}
    if not classes:
        return found | {"RMSE": root_mean_squared_error(y_test, model.predict(X_test))}
    probabilities = model.predict_proba(X_test)
    wrong = np.mean(np.asarray(model.classes_)[probabilities.argmax(axis=1)] != y_test)
    return found | {"log loss": log_loss(y_test, probabilities, labels=model.classes_), "error rate": wrong}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", metavar="FILE:TARGET")
    parser.add_argument("--methods", nargs="+", choices=["recipe", "tune", "realmlp"], default=["recipe", "tune"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    TabularRegressor().fit(np.eye(10), np.arange(10))  # compiles the kernel

    records = []
    for seed in range(arguments.splits):
        for file, target in (text.split(":") for text in arguments.tables):
            X = pd.read_csv(file)
            y = X.pop(target)
            for method in ("catboost", *arguments.methods):
                found = measure(method, X, y, seed, arguments)
                print(Path(file).stem, seed, method, found, flush=True)
                records += [(name, Path(file).stem, method, value) for name, value in found.items()]
    results = pd.DataFrame(records, columns=["measure", "table", "method", "value"])
    means = results.pivot_table("value", ["measure", "table"], "method", sort=False)
    ratios = means[arguments.methods].div(means.catboost, axis="index")
    print("\nCatBoost's mean over the splits, and the others' as ratios to it")
    print(ratios.assign(catboost=means.catboost).sort_index(level=0, sort_remaining=False).round(3).to_string())
    print(ratios.groupby("measure").agg(["median", "max"]).round(3).to_string())
    losses = ratios[ratios.index.isin(["RMSE", "log loss"], "measure")]
    print("The median over RMSE and log loss together:", losses.median().round(3).to_dict())
