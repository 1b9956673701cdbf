"""From data settings to a Table."""

from pathlib import Path

import numpy as np

from twinrun.settings import DataSettings
from twinrun.tables.table import Column, Conventions, Table

STORED_FRAME = "DataFrame.parquet"  # the file in which a run or a sweep keeps the DataFrame that it was given


def load_table(settings: DataSettings) -> Table:
    if settings.path is None:
        return _iris()
    from twinrun.tables.frames import load_frame
    from twinrun.tables.roles import read_table

    path = Path(settings.path)
    return read_table(load_frame(path) if path.name == STORED_FRAME else path, settings)


def _iris() -> Table:
    from sklearn.datasets import load_iris

    iris = load_iris()
    features = [Column(name, "numeric", iris.data[:, index]) for index, name in enumerate(iris.feature_names)]
    target = Column("species", "numeric", iris.target.astype(np.float64))
    return Table("iris", features, target, Conventions((*iris.feature_names, "species")), scaled=False)
