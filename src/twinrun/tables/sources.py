"""From data settings to a Table."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from twinrun.settings import ENCODING_SETTINGS, DataSettings, Settings
from twinrun.tables.split import checked_partition
from twinrun.tables.table import Column, Conventions, Table

STORED_FRAME = "DataFrame.parquet"  # the file in which a run or a sweep keeps the DataFrame that it was given
_BATCHING = ("shuffle", "batch_size", "drop_last", "num_workers", "loader", "passes_per_epoch")


def load_table(settings: DataSettings) -> Table:
    if settings.path is None:
        return _iris()
    from twinrun.tables.building import read_table
    from twinrun.tables.frames import load_frame

    path = Path(settings.path)
    return read_table(load_frame(path) if path.name == STORED_FRAME else path, settings)


class TableCache:
    """Read each table once, for all the settings that differ only in how they split it or train on it."""

    def __init__(self) -> None:
        self._read: dict[DataSettings, Table] = {}

    def of(self, settings: Settings) -> Table:
        key = _without(settings.data, *_BATCHING, "train_size", "test_size", "class_weight", *ENCODING_SETTINGS)
        if key not in self._read:
            self._read[key] = load_table(key)
        return self._read[key].encoded_as(settings.data)

    def training_rows(self, settings: Settings) -> int:
        """Count the training rows at the settings' seed, and check that the settings fit the table."""
        return len(checked_partition(self.of(settings), settings).train)


def _without(settings: DataSettings, *names: str) -> DataSettings:
    return replace(settings, **{name: getattr(DataSettings(), name) for name in names})


def without_batching(settings: Settings) -> Settings:
    return replace(settings, data=_without(settings.data, *_BATCHING))


def _iris() -> Table:
    from sklearn.datasets import load_iris

    iris = load_iris()
    features = [Column(name, "numeric", iris.data[:, index]) for index, name in enumerate(iris.feature_names)]
    target = Column("species", "numeric", iris.target.astype(np.float64))
    return Table("iris", features, target, Conventions((*iris.feature_names, "species")), scaled=False)
