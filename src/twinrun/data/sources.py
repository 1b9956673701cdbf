"""From data settings to a Table."""

import numpy as np

from twinrun.data.table import Column, Conventions, Table
from twinrun.settings import DataSettings


def load_table(settings: DataSettings) -> Table:
    if settings.name == "iris":
        return _iris()
    from twinrun.data.roles import read_table

    return read_table(settings)


def _iris() -> Table:
    from sklearn.datasets import load_iris

    iris = load_iris()
    features = [Column(name, "numeric", iris.data[:, index]) for index, name in enumerate(iris.feature_names)]
    target = Column("species", "numeric", iris.target.astype(np.float64))
    return Table("iris", features, target, Conventions((*iris.feature_names, "species")), scaled=False)
