"""Imputing, scaling and one-hot encoding: fitted on training rows, stored as plain data."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinrun.data.table import Column, Conventions, Kind, Table

FORMAT = 1
Rows = NDArray[np.intp] | slice
_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0


def label_key(label: str) -> str:
    """Labels with one key are the same: ' Café.' and 'café', '7' and '7.0'. But 'a' and 'A' are codes."""
    key = " ".join(unicodedata.normalize("NFKC", label).split())
    key = key.casefold().removesuffix(".") if len(key) > 1 else key
    whole, point, fraction = key.partition(".")
    return whole if point and whole.lstrip("-").isdigit() and not fraction.strip("0") else key


@dataclass(frozen=True)
class ColumnEncoder:
    name: str
    kind: Kind
    fill: float = 0.0  # stands in for a missing number
    shift: float = 0.0
    scale: float = 1.0
    periods: tuple[float, ...] = ()  # of a date's cycles, in days
    categories: tuple[str, ...] = ()  # a missing or unseen one is all zeros

    @staticmethod
    def fit(column: Column, rows: Rows, scaled: bool) -> "ColumnEncoder":
        values = column.values[rows]
        if column.kind == "categorical":
            seen = np.flatnonzero(np.bincount(values + 1)[1:])
            return ColumnEncoder(column.name, column.kind, categories=tuple(column.labels[code] for code in seen))
        values = values[~np.isnan(values)]
        if not len(values):
            return ColumnEncoder(column.name, column.kind)
        mean = float(values.mean())
        if not scaled:
            return ColumnEncoder(column.name, column.kind, fill=mean)
        span = float(np.ptp(values))
        periods = []
        if column.kind == "date":
            cycles = (_YEAR, _WEEK, _DAY) if (values % 1).any() else (_YEAR, _WEEK)
            periods = [period for period in cycles if span >= 0.9 * period]
        scale = float(values.std()) if span else 1.0
        return ColumnEncoder(column.name, column.kind, mean, mean, scale, tuple(periods))

    @property
    def width(self) -> int:
        return len(self.categories) if self.kind == "categorical" else 1 + 2 * len(self.periods)

    def write(self, column: Column, rows: Rows, out: NDArray[np.float32]) -> None:
        """Fill `out`, which is zeros of shape (rows, width)."""
        values = column.values[rows]
        if self.kind == "categorical":
            known = {label_key(label): place for place, label in enumerate(self.categories)}
            # The last entry is for the code -1.
            places = np.array([*(known.get(label_key(label), -1) for label in column.labels), -1])[values]
            hot = np.flatnonzero(places >= 0)
            out[hot, places[hot]] = 1
            return
        missing = np.isnan(values)
        out[:, 0] = (np.where(missing, self.fill, values) - self.shift) / self.scale
        for place, wave in enumerate(self._waves(values), start=1):
            out[:, place] = np.where(missing, 0, wave)

    def _waves(self, days: NDArray[np.float64]) -> Iterator[NDArray[np.float64]]:
        for period in self.periods:
            angle = 2 * np.pi * (days % period) / period
            yield from (np.sin(angle), np.cos(angle))


@dataclass(frozen=True)
class Encoder:
    features: tuple[ColumnEncoder, ...]
    target: ColumnEncoder
    conventions: Conventions
    format: int = FORMAT

    @staticmethod
    def fit(table: Table, rows: Rows) -> "Encoder":
        features = tuple(ColumnEncoder.fit(column, rows, table.scaled) for column in table.features)
        if table.task == "classification":  # every class needs an output, or its rows could not be scored
            target = ColumnEncoder(table.target.name, "categorical", categories=table.target.labels)
        else:
            target = ColumnEncoder.fit(table.target, rows, table.scaled)
        return Encoder(features, target, table.conventions)

    @property
    def inputs(self) -> int:
        return sum(feature.width for feature in self.features)

    @property
    def outputs(self) -> int:
        return self.target.width

    @property
    def classes(self) -> tuple[str, ...]:
        return self.target.categories

    def encode(self, columns: Sequence[Column], rows: Rows) -> NDArray[np.float32]:
        out = np.zeros((len(columns[0].values[rows]), self.inputs), np.float32)
        start = 0
        for feature, column in zip(self.features, columns, strict=True):
            feature.write(column, rows, out[:, start : start + feature.width])
            start += feature.width
        return out

    def encode_target(self, column: Column, rows: Rows) -> NDArray[Any]:
        """Return class numbers of shape (rows,), or scaled values of shape (rows, 1)."""
        if self.classes:
            return column.values[rows].astype(np.int64)
        return np.asarray((column.values[rows] - self.target.shift) / self.target.scale, np.float32)[:, None]
