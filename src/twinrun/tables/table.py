"""A table that is ready to learn from."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from twinrun.settings import DataSettings, DateOrder, Task

Kind = Literal["numeric", "categorical", "date"]


@dataclass(frozen=True)
class Column:
    """Numbers and dates (days since 1970) are floats, NaN where missing. Categories index `labels`, or are -1."""

    name: str
    kind: Kind
    values: NDArray[Any]
    labels: tuple[str, ...] = ()
    spellings: dict[str, str] = field(default_factory=dict)  # each other spelling in the file -> its label

    @property
    def present(self) -> NDArray[np.bool_]:
        return np.asarray(self.values >= 0 if self.kind == "categorical" else ~np.isnan(self.values))

    @cached_property
    def distinct(self) -> int:
        return len(np.unique(self.values[self.present]))


@dataclass(frozen=True)
class Conventions:
    """How the training file was written, for files to predict that are too short to show it."""

    columns: tuple[str, ...] = ()
    header: bool = True
    decimal: Literal["auto", "point", "comma"] = "auto"
    date_order: Literal["auto"] | DateOrder = "auto"
    delimiter: str = ""
    units: dict[str, str] = field(default_factory=dict)  # column -> what stood beside its numbers
    target_dtype: str = ""  # pandas' name for it, where the table had typed columns
    signs: dict[str, str] = field(default_factory=dict)  # column -> the currency or percent sign of its numbers


@dataclass(frozen=True)
class Table:
    name: str
    features: list[Column]
    target: Column
    conventions: Conventions
    scaled: bool = True
    ignored: dict[str, str] = field(default_factory=dict)  # column -> reason
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    groups: Column | None = None  # the column of data.group
    times: Column | None = None  # of data.order_by
    bins: int = 0  # data.bins
    frequencies: int = 0  # data.frequencies
    weights: NDArray[np.float64] | None = None  # an estimator's sample_weight, all above zero
    max_categories: int = DataSettings().max_categories
    # A number for each row. Rows that share it, as copies do, stay on one side of a split. It takes in `groups`.
    clusters: NDArray[np.intp] | None = None

    @property
    def rows(self) -> int:
        return len(self.target.values)

    @property
    def width(self) -> int:
        """The most inputs that its features can become."""
        plain = sum(map(self._plain_width, self.features))
        binned = (column.distinct for column in self.features if self.bins > 1 and column.kind != "categorical")
        waved = sum(column.distinct > 2 for column in self.features if self.frequencies and column.kind == "numeric")
        bins = sum(min(self.bins, distinct - 1) for distinct in binned if distinct > 2)
        return plain + bins + 2 * self.frequencies * waved

    @property
    def task(self) -> Task:
        return "classification" if self.target.kind == "categorical" else "regression"

    def encoded_as(self, settings: DataSettings) -> "Table":
        if (self.bins, self.frequencies) == (settings.bins, settings.frequencies):
            return self  # which keeps its digest
        return replace(self, bins=settings.bins, frequencies=settings.frequencies)

    def take(self, rows: NDArray[np.intp]) -> "Table":
        def part(column: Column) -> Column:
            return replace(column, values=column.values[rows])

        return replace(
            self,
            features=list(map(part, self.features)),
            target=part(self.target),
            groups=self.groups and part(self.groups),
            times=self.times and part(self.times),
            weights=None if self.weights is None else self.weights[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
        )

    @cached_property
    def digest(self) -> str:
        """A checksum of the content, which saving the file in another dialect leaves alone."""
        digest = hashlib.sha256()
        for column in filter(None, (*self.features, self.target, self.groups, self.times)):
            digest.update(repr((column.kind, column.labels)).encode())
            digest.update(np.where(column.present, column.values, np.inf).tobytes())
        return digest.hexdigest()

    def _plain_width(self, column: Column) -> int:
        if column.kind == "date":
            return 7  # the days, and a sine and a cosine for each of three cycles
        return min(len(column.labels), self.max_categories) or 1
