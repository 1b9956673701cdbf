"""python -m benchmarks.accuracy FILE TARGET: mean RMSE over 20 seeds, against linear regression on the same splits."""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LinearRegression

import twinrun
from benchmarks.measure import scratch_folder, show
from benchmarks.settings import read_settings
from twinrun.tables.sources import load_table
from twinrun.tables.split import make_split

# The set-up of Hernandez-Lobato and Adams (2015), Table 1.
PAPER = ("model.hidden=[50]", "optimizer.lr=0.01", "data.batch_size=32", "trainer.max_epochs=40", "data.train_size=0.9")


def linear_rmse(overrides: tuple[str, ...], seed: int) -> float:
    settings = read_settings([*overrides, f"seed={seed}"])
    split = make_split(load_table(settings.data), settings)
    errors = LinearRegression().fit(*split.train).predict(split.val.x) - split.val.y
    return float(np.sqrt(np.mean(errors**2))) * split.encoder.target.scale


if __name__ == "__main__":
    table = ("data=table", f"data.path={Path(sys.argv[1]).resolve()}", f"data.target={sys.argv[2]}")
    with scratch_folder():
        for name, overrides in (("defaults", table), ("50 units, 40 epochs", (*table, *PAPER))):
            study = twinrun.compare("data.shuffle=true,false", *overrides, seeds=20, metric="rmse")
            linear = np.mean([linear_rmse(overrides, seed) for seed in study.seeds])
            show(
                f"{name}: last epoch's RMSE / linear regression's",
                float(np.mean(study.arms[0].scores)),
                float(linear),
                "",
            )
