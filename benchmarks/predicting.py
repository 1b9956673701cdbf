"""python -m benchmarks.predicting: a loaded ensemble's time and memory, against scikit-learn's default boosting."""

from time import process_time
from timeit import timeit

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.measure import medians, peak_megabytes, scratch_folder, show
from twinrun import TabularRegressor


def make_rows(count: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    frame = pd.DataFrame({f"c{n}": random.normal(size=count) for n in range(8)})
    frame["c0"] = frame["c0"].where(random.random(count) > 0.05)
    frame["shop"] = pd.Categorical.from_codes(random.integers(0, 5, count), [*"abcde"])
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 1500, count), "D")
    return frame


if __name__ == "__main__":
    torch.set_num_threads(1)
    ours = make_rows(1_000_000)
    theirs, y = ours.assign(day=ours.day.astype("int64")), (ours.c1 * ours.c2)[:2000]
    boosting = HistGradientBoostingRegressor().fit(theirs[:2000], y)
    with scratch_folder():
        TabularRegressor(random_state=0).fit(ours[:2000], y).save("model")
        model, our_row, their_row = TabularRegressor.load("model"), ours[:1], theirs[:1]
        ones = (
            lambda: timeit(lambda: model.predict(our_row), number=100),
            lambda: timeit(lambda: boosting.predict(their_row), number=100),
        )
        show("one row / boosting", *(10 * seconds for seconds in medians(*ones, repeats=9, clock=process_time)), "ms")
        alls = (lambda: model.predict(ours), lambda: boosting.predict(theirs))
        show("1,000,000 rows / boosting", *medians(*alls, clock=process_time))
        ready = "from benchmarks.predicting import *; X, model = make_rows(1_000_000), TabularRegressor.load('model')"
        added = peak_megabytes(f"{ready}; model.predict(X)") - peak_megabytes(ready)
        show("added peak memory / the frame's", added, ours.memory_usage(deep=True).sum() / 2**20, "MB")
