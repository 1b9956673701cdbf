"""python -m benchmarks.tables: reading and encoding 1,000,000 rows of 20 columns, against pandas.read_csv."""

import numpy as np
import pandas as pd

from benchmarks.measure import medians, peak_megabytes, scratch_folder, show
from twinrun.settings import DataSettings, Settings
from twinrun.tables.sources import load_table
from twinrun.tables.split import make_split


def write_table(path: str, rows: int, mixed: bool) -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 20)).round(4), columns=[f"c{n}" for n in range(20)])
    if mixed:
        for name in ("c1", "c2", "c3"):
            frame[name] = random.choice(["north", "south", "east", "west", "centre"], rows)
        frame["c4"] = frame["c4"].where(random.random(rows) > 0.05)
        frame["c5"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 1500, rows), "D")
    frame.to_csv(path, index=False)


def read_and_encode(path: str) -> None:
    settings = Settings(data=DataSettings(name="table", path=path, target="c19"))
    make_split(load_table(settings.data), settings)


def measure(kind: str) -> None:
    write_table("large.csv", 1_000_000, kind == "mixed")
    write_table("small.csv", 100_000, kind == "mixed")
    ours, bare, small = medians(
        lambda: read_and_encode("large.csv"),
        lambda: pd.read_csv("large.csv"),
        lambda: read_and_encode("small.csv"),
        repeats=9,
    )
    show(f"{kind}: read and encode / pandas.read_csv", ours, bare)
    show(f"{kind}: 1,000,000 rows / 100,000 rows", ours, small)
    imports = "from benchmarks.tables import *; import sklearn.model_selection, twinrun.tables.building"
    added = peak_megabytes(f"{imports}; read_and_encode('large.csv')") - peak_megabytes(imports)
    show(
        f"{kind}: peak memory / the frame's",
        added,
        pd.read_csv("large.csv").memory_usage(deep=True).sum() / 2**20,
        "MB",
    )


if __name__ == "__main__":
    with scratch_folder():
        measure("numeric")
        measure("mixed")
