"""Imputing, scaling and one-hot encoding: fitted on training rows, stored as plain data."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinrun.common.cores import available_cores
from twinrun.tables.labels import find_places
from twinrun.tables.table import Column, Conventions, Kind, Table

FORMAT = 2
Rows = NDArray[np.intp] | slice
_BLOCK_CELLS = 500_000
_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0


@dataclass(frozen=True)
class ColumnEncoder:
    name: str
    kind: Kind
    fill: float = 0.0  # stands in for a missing number
    shift: float = 0.0
    scale: float = 1.0
    periods: tuple[float, ...] = ()  # of a date's cycles, in days
    categories: tuple[str, ...] = ()  # a missing, pooled or unseen one is all zeros
    edges: tuple[float, ...] = ()  # of a number's bins
    frequencies: tuple[float, ...] = ()  # of a number's Fourier features, in radians per standard deviation
    spellings: dict[str, str] = field(default_factory=dict)  # each other spelling in the file -> its category
    pooled: int = 0  # the number of categories that were too rare for an input of their own

    @staticmethod
    def of_categories(column: Column, codes: Sequence[int], pooled: int = 0) -> "ColumnEncoder":
        categories = tuple(column.labels[code] for code in codes)
        kept = set(categories)
        spellings = {spelling: label for spelling, label in column.spellings.items() if label in kept}
        return ColumnEncoder(column.name, column.kind, categories=categories, spellings=spellings, pooled=pooled)

    @staticmethod
    def fit(
        column: Column, rows: Rows, scaled: bool, bins: int = 0, frequencies: int = 0, max_categories: int | None = None
    ) -> "ColumnEncoder":
        values = column.values[rows]
        if column.kind == "categorical":
            counts = np.bincount(values + 1)[1:]
            seen = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
            frequent = sorted(seen[:max_categories].tolist())
            return ColumnEncoder.of_categories(column, frequent, pooled=len(seen) - len(frequent))
        if (missing := np.isnan(values)).any():
            values = values[~missing]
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
        edges = np.unique(np.quantile(values, np.linspace(0, 1, bins + 1), method="nearest")).tolist() if bins else []
        edges = edges if len(edges) > 2 else []  # a single bin says nothing new
        has_waves = frequencies and column.kind == "numeric" and len(np.unique(values)) > 2
        octaves = tuple(2.0 ** (number + 1) for number in range(frequencies if has_waves else 0))
        return ColumnEncoder(column.name, column.kind, mean, mean, scale, tuple(periods), (), tuple(edges), octaves)

    @property
    def width(self) -> int:
        if self.kind == "categorical":
            return len(self.categories)
        return 1 + 2 * len(self.periods) + 2 * len(self.frequencies) + len(self.edges[1:])

    def places(self, column: Column) -> NDArray[np.intp]:
        """Map each of a column's codes to its index in `categories`, or to -1. The last entry is for the code -1."""
        if column.labels == self.categories:
            return np.array([*range(len(column.labels)), -1])
        return np.array([*find_places(column.labels, self.categories, self.spellings), -1])

    def write(self, values: NDArray[Any], places: NDArray[np.intp], out: NDArray[np.float32]) -> None:
        """Fill `out`, of shape (width, rows)."""
        if self.kind == "categorical":
            out[:] = places[values] == np.arange(self.width)[:, None]
            return
        out[0] = (values - self.shift) / self.scale
        for number, period in enumerate(self.periods):
            turns = values / period
            angle = (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)
            out[1 + 2 * number], out[2 + 2 * number] = np.sin(angle), np.cos(angle)
        if (missing := np.isnan(values)).any():
            out[:, missing] = 0
            out[0, missing] = (self.fill - self.shift) / self.scale
        if count := len(self.frequencies):  # only a date has periods, so these come next
            angles = np.array(self.frequencies, np.float32)[:, None] * out[0]
            out[1 : 1 + count], out[1 + count : 1 + 2 * count] = np.sin(angles) / 2, np.cos(angles) / 2
        if self.edges:  # piecewise linear encoding: how far the number has come through each bin
            edges, filled = np.array(self.edges)[:, None], np.where(missing, self.fill, values)
            out[1 - len(edges) :] = ((filled - edges[:-1]) / np.diff(edges, axis=0)).clip(0, 1) - 0.5


@dataclass(frozen=True)
class Encoder:
    features: tuple[ColumnEncoder, ...]
    target: ColumnEncoder
    conventions: Conventions
    format: int = FORMAT

    @staticmethod
    def fit(table: Table, rows: Rows) -> "Encoder":
        with ThreadPoolExecutor(available_cores()) as pool:
            run = pool.map if table.rows > 100_000 else map
            fit = partial(
                ColumnEncoder.fit,
                rows=rows,
                scaled=table.scaled,
                bins=table.bins,
                frequencies=table.frequencies,
                max_categories=table.max_categories,
            )
            features = tuple(run(fit, table.features))
        if table.task == "classification":  # every class needs an output, or its rows could not be scored
            target = ColumnEncoder.of_categories(table.target, range(len(table.target.labels)))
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

    def encode(self, columns: Sequence[Column], order: NDArray[np.intp] | None = None) -> NDArray[np.float32]:
        """Return (rows, inputs), with the rows in `order`, which holds each once."""
        rows = len(columns[0].values)
        destinations = np.arange(rows)
        if order is not None:
            destinations[order] = np.arange(rows)
        out = np.empty((rows, self.inputs), np.float32)
        places = [feature.places(column) for feature, column in zip(self.features, columns, strict=True)]
        size = max(256, _BLOCK_CELLS // max(self.inputs, 1))

        # Block by block in the file's order: gathering each column in shuffled order would miss the cache every time.
        @np.errstate(over="ignore", invalid="ignore")  # the caller finds the infinite numbers
        def fill(begin: int) -> None:
            chosen = slice(begin, begin + size)
            block, start = np.empty((self.inputs, len(destinations[chosen])), np.float32), 0
            for feature, column, own in zip(self.features, columns, places, strict=True):
                feature.write(column.values[chosen], own, block[start : start + feature.width])
                start += feature.width
            out[destinations[chosen]] = np.ascontiguousarray(block.T)

        with ThreadPoolExecutor(available_cores()) as pool:
            list((pool.map if rows > size else map)(fill, range(0, rows, size)))
        return out

    def encode_target(self, column: Column, rows: Rows) -> NDArray[Any]:
        """Return class numbers of shape (rows,), or scaled values of shape (rows, 1)."""
        if self.classes:
            return column.values[rows].astype(np.int64)
        return np.asarray((column.values[rows] - self.target.shift) / self.target.scale, np.float32)[:, None]
