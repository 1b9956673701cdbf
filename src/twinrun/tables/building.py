"""From a Sheet to a Table: read each column in its role, and see to it that the table can give an honest score."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from twinrun.errors import TwinrunError, listing
from twinrun.settings import DataSettings, DateOrder
from twinrun.tables.columns import RawColumn
from twinrun.tables.copies import Codes, clusters_of, find_copies
from twinrun.tables.ids import is_repeated_id, lies_within, looks_like_an_id, question_about
from twinrun.tables.labels import by_key
from twinrun.tables.leaks import is_disguised_target, leak_warnings
from twinrun.tables.reader import read_sheet
from twinrun.tables.refusals import Refusals
from twinrun.tables.roles import AN_ID, Role, chosen_roles, read_feature, read_split_column
from twinrun.tables.sentinels import refuse_sentinels
from twinrun.tables.sheet import Hints, Sheet
from twinrun.tables.table import Column, Conventions, Table
from twinrun.tables.target import drop_rows_without, read_target

DISGUISED = "the target in disguise"


def read_table(source: Path | pd.DataFrame, settings: DataSettings, target: Column | None = None) -> Table:
    """An estimator gives its `target` as it is, with no gaps. Its caller does the scoring, and so decides about ids."""
    named = (settings.target,) if settings.target else ()
    text = settings.categorical + (named if settings.task == "classification" else ())
    sheet = read_sheet(source, settings, Hints(named, text))
    sheet.trim()
    if settings.target is None:
        raise TwinrunError(f"Which column is to be predicted? Add data.target=COLUMN, from: {listing(sheet.names, 30)}")
    target_index = sheet.require(settings.target, "data.target")
    builder = _Builder(
        sheet=sheet,
        settings=settings,
        target_index=target_index,
        chosen=chosen_roles(sheet, settings, target_index),
        refusals=Refusals(sheet.path.name, settings),
        is_scored=target is None,
    )
    builder.add_target(target)
    builder.add_split_columns()
    for index in range(len(sheet.names)):
        if index != target_index:
            with builder.refusals.gathering():
                builder.add_column(index)
    builder.refusals.raise_any()
    return builder.finish()


@dataclass
class _Builder:
    """A column that cannot be read goes to `refusals`, and the others are read nevertheless."""

    sheet: Sheet
    settings: DataSettings
    target_index: int
    chosen: dict[int, Role]
    refusals: Refusals
    is_scored: bool
    target: Column | None = None
    groups: Column | None = None
    times: Column | None = None
    features: list[Column] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # column -> reason
    ignored_ids: list[RawColumn] = field(default_factory=list)
    disguised: list[str] = field(default_factory=list)  # the columns that are the target in disguise
    warnings: list[str] = field(default_factory=list)
    date_order: DateOrder | None = None
    units: dict[str, str] = field(default_factory=dict)
    signs: dict[str, str] = field(default_factory=dict)

    def add_target(self, given: Column | None) -> None:
        raw = RawColumn(self.sheet, self.target_index, self.settings)
        with self.refusals.gathering():
            self.target = drop_rows_without(given or read_target(raw), self.sheet)
            self._note_sign(raw)
            if not self.settings.legacy:
                refuse_sentinels(self.target, self.settings)
        if self.sheet.suspected_total and not self.settings.legacy:
            self.refusals.errors.append(
                TwinrunError(
                    f"Line {self.sheet.suspected_total} of {self.sheet.path.name} is the sum of the rows above it, "
                    "and other totals may have gone unnoticed. Remove them all, or if it is data, set data.totals=keep."
                )
            )

    def add_split_columns(self) -> None:
        sheet = self.sheet
        settings = self.settings
        with self.refusals.gathering():
            self.groups = read_split_column(sheet, settings, "data.group", settings.group, self.target_index)
        with self.refusals.gathering():
            self.times = read_split_column(sheet, settings, "data.order_by", settings.order_by, self.target_index)

    def add_column(self, index: int) -> None:
        raw = RawColumn(self.sheet, index, self.settings, self.date_order)
        found = self._read(raw)
        if isinstance(found, Column) and not self.settings.legacy:
            found = self._screen(found, is_chosen=index in self.chosen)
        if isinstance(found, Column):
            self._add_feature(found, raw)
            return
        is_stray_delimiter = found == "empty" and (not self.sheet.header or raw.name == f"column {index}")
        if not is_stray_delimiter:
            self.ignored[raw.name] = found
        if found.startswith(AN_ID) and looks_like_an_id(raw.name, raw.some_texts()):
            self.ignored_ids.append(raw)

    def finish(self) -> Table:
        sheet = self.sheet
        target = self.target
        assert target is not None  # or there was a refusal
        if not self.features:
            reasons = listing(f"{name} is {reason}" for name, reason in self.ignored.items())
            raise TwinrunError(
                f"{sheet.path.name} has no column to learn from: {reasons or 'it has only the target'}. "
                "Name one in data.numeric or data.categorical, or set data.delimiter."
            )
        conventions = Conventions(
            columns=tuple(sheet.names),
            header=sheet.header,
            decimal=sheet.decimal or "auto",
            date_order=self.date_order or "auto",
            delimiter=sheet.delimiter,
            units=self.units,
            target_dtype=sheet.dtypes.get(target.name, ""),
            signs=self.signs,
        )
        table = Table(
            name=sheet.path.name,
            features=self.features,
            target=target,
            conventions=conventions,
            ignored=self.ignored,
            notes=sheet.notes,
            warnings=[*self.warnings, *_lone_classes(target), *leak_warnings(self.features, target, self.disguised)],
            groups=self.groups,
            times=self.times,
            max_categories=self.settings.max_categories,
        )
        if not self.settings.legacy and not self.times:  # a split in time asks about the future, copies or not
            table = replace(table, clusters=self._clusters(target))
        return table.encoded_as(self.settings)

    def _read(self, raw: RawColumn) -> Column | str:
        """Return the column, or the reason to ignore it."""
        role = self.chosen.get(raw.index)
        if role == "ignore":
            return "data.ignore"
        if role is None and self.groups and raw.name == self.groups.name:
            if not self.settings.order_by:
                return "data.group"  # the groups that are scored are new to the model
            role = "categorical"
        if role is None and raw.name in self.sheet.index:
            return "the stored index"
        return read_feature(raw, role)

    def _screen(self, column: Column, is_chosen: bool) -> Column | str:
        """Return the column if it is fit to learn from, or the reason to ignore it. Stop if only the user can tell."""
        if self.target and is_disguised_target(column, self.target):
            is_only_column = len(self.sheet.names) == 2  # then it is what the user means to learn from
            if not is_chosen and not is_only_column:
                return DISGUISED
            self.disguised.append(column.name)
        if self.target and not is_chosen and self._could_flatter(column, self.target):
            if self.is_scored:
                raise question_about(column, has_groups=bool(self.groups))
            self.warnings.append(
                f"{column.name!r} looks like an id whose values repeat; to score the model for new ones, "
                "keep each one's rows on one side of your split, and name it in data.group"
            )
        if column.kind == "numeric":
            refuse_sentinels(column, self.settings)
        return column

    def _could_flatter(self, column: Column, target: Column) -> bool:
        """Whether the column is an id that would be on both sides of the split. In time, they do come again."""
        if self.settings.order_by or not is_repeated_id(column, target):
            return False
        if self.settings.group and not self.groups:
            return False  # the refusal of data.group comes first
        return not (self.groups and lies_within(column, self.groups))

    def _add_feature(self, column: Column, raw: RawColumn) -> None:
        self.features.append(column)
        self.date_order = raw.date_order or self.date_order
        notes = self.sheet.notes
        if raw.unit and column.kind == "numeric":
            self.units[raw.name] = raw.unit
            notes.append(f"{raw.name!r} is in {raw.unit}")
        self._note_sign(raw)
        if len(column.labels) > self.settings.max_categories:
            notes.append(
                f"{raw.name!r} has {len(column.labels):,} categories; all but the {self.settings.max_categories:,} "
                "most frequent are pooled"
            )
        alike = max(by_key(column.labels).values(), key=len, default=[])
        if len(alike) > 1 and self.settings.labels == "auto" and not raw.is_declared:
            notes.append(f"in {raw.name!r}, {listing(alike)} are different labels; data.labels=fold makes them one")

    def _note_sign(self, raw: RawColumn) -> None:
        if raw.sign:
            self.signs[raw.name] = raw.sign
        if raw.sign == "%":
            self.sheet.notes.append(f"{raw.name!r} has percentages: 10% is 0.1")

    def _clusters(self, target: Column) -> Codes | None:
        """Number the clusters of rows that must stay together, if there are any beside those of data.group."""
        ties: list[Codes] = []
        if self.settings.copies == "together" and (copies := find_copies(self.features, target)).max() >= 0:
            surplus = len(copies) - clusters_of([copies]).max() - 1
            self.sheet.notes.append(f"copies of a row stay on its side of every split ({surplus:,} found)")
            ties.append(copies)
        if self.groups:
            clusters = clusters_of([*ties, self.groups.values])
            return clusters if clusters.max() + 1 < self.groups.distinct else None
        # An id that is no feature can be split by at no cost. Several could chain all rows together, so take one.
        repeats = {raw.name: raw.repeats() for raw in self.ignored_ids}
        repeated_rows = {name: int((codes >= 0).sum()) for name, codes in repeats.items()}
        if any(repeated_rows.values()):
            name = max(repeated_rows, key=repeated_rows.__getitem__)
            self.sheet.notes.append(f"rows with the same {name!r} stay on one side of every split")
            ties.append(repeats[name])
        return clusters_of(ties) if ties else None


def _lone_classes(target: Column) -> list[str]:
    if not target.labels:
        return []
    counts = np.bincount(target.values, minlength=len(target.labels))
    if alone := [repr(label) for label, count in zip(target.labels, counts, strict=True) if count == 1]:
        return [f"only one row has the class {listing(alone)}: a typo? It cannot be both learnt and scored"]
    return []
