"""Read a new table's columns as those that a model was trained on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from twinrun.errors import TwinrunError, listing
from twinrun.settings import DataSettings
from twinrun.tables.columns import RawColumn
from twinrun.tables.encoder import ColumnEncoder, Encoder
from twinrun.tables.labels import label_key
from twinrun.tables.reader import read_sheet
from twinrun.tables.refusals import Refusals
from twinrun.tables.sheet import Hints, Sheet
from twinrun.tables.table import Column


class MatchedSheet:
    """A table to predict. `keep` names columns, such as ids, that are wanted as they are written."""

    def __init__(
        self, source: Path | pd.DataFrame, encoder: Encoder, settings: DataSettings, keep: Sequence[str] = ()
    ) -> None:
        known = encoder.conventions
        categorical = [column.name for column in (*encoder.features, encoder.target) if column.kind == "categorical"]
        hints = Hints(
            names=tuple(feature.name for feature in encoder.features) if known.header else (),
            text=(*categorical, *keep),
            labels=frozenset(label_key(label) for feature in encoder.features for label in feature.categories),
            decimal=None if known.decimal == "auto" else known.decimal,
            delimiter=known.delimiter,
        )
        self.sheet, self.encoder, self.settings = read_sheet(source, settings, hints), encoder, settings
        if not self.sheet.header or not known.header:
            _name_by_position(self.sheet, encoder)
        self.kept = [self.sheet.require(name, "--keep") for name in keep]

    def features(self) -> list[Column]:
        """Return the columns in the encoder's order."""
        sheet = self.sheet
        if missing := [repr(feature.name) for feature in self.encoder.features if sheet.find(feature.name) is None]:
            raise TwinrunError(
                f"{sheet.path.name} lacks the column{'s' * (len(missing) > 1)} {listing(missing)}, which the model "
                f"needs. Add or rename {'them' if len(missing) > 1 else 'it'}; "
                f"it has {listing(map(repr, sheet.names), 20)}."
            )
        return self._read_all(self.encoder.features)

    def target(self) -> Column | None:
        if self.sheet.find(self.encoder.target.name) is None:
            return None
        return self._read_all([self.encoder.target])[0]

    def as_written(self, index: int) -> list[str]:
        return RawColumn(self.sheet, index, self.settings).as_written()

    def _read_all(self, trained: Sequence[ColumnEncoder]) -> list[Column]:
        refusals = Refusals(self.sheet.path.name, self.settings)
        columns = []
        for own in trained:
            with refusals.gathering():
                columns.append(self._read(own))
        refusals.raise_any()
        return columns

    def _read(self, trained: ColumnEncoder) -> Column:
        known = self.encoder.conventions
        raw = RawColumn(
            self.sheet,
            self.sheet.require(trained.name, "the run"),
            self.settings,
            date_order=None if known.date_order == "auto" else known.date_order,
            unit=known.units.get(trained.name, ""),
            known_labels=frozenset([*trained.categories, *trained.spellings]),
        )
        column = raw.read(trained.kind)
        if trained.kind == "numeric" and not self.settings.legacy:
            _check_sign(column, raw.sign, trained, known.signs.get(trained.name, ""))
        return column


def _check_sign(column: Column, sign: str, trained: ColumnEncoder, trained_sign: str) -> None:
    """Refuse another currency than in training, and percentages that one of the files writes as 10 for 10%."""
    if sign == trained_sign:
        return
    if sign and trained_sign:
        raise TwinrunError(
            f"The column {column.name!r} is in {sign}, and in training it was in {trained_sign}. Convert it."
        )
    if "%" not in (sign, trained_sign) or not column.present.any():
        return
    # Bare numbers are fractions, as from a spreadsheet, unless they are too large for that beside the percentages.
    size = float(np.sqrt(np.nanmean(column.values**2)))
    trained_size = float(np.hypot(trained.fill, trained.scale))
    if sign and trained_size > max(1, 10 * size):
        raise TwinrunError(
            f"The column {column.name!r} has percent signs, so 10% is 0.1, but in training it had bare numbers of "
            f"about {trained_size:.3g}. Remove the signs."
        )
    if trained_sign and size > max(1, 10 * trained_size):
        raise TwinrunError(
            f"The column {column.name!r} has bare numbers of about {size:.3g}, and in training it had percent signs. "
            "Write ten percent as 10% or as 0.1."
        )


def _name_by_position(sheet: Sheet, encoder: Encoder) -> None:
    """Without names on both sides, the columns must be those of training, with or without the target."""
    trained = list(encoder.conventions.columns)
    if sheet.header and all(sheet.find(feature.name) is not None for feature in encoder.features):
        return
    if len(sheet.names) > len(trained):
        sheet.trim()
    for names in (trained, [name for name in trained if name != encoder.target.name]):
        if len(names) == len(sheet.names):
            sheet.names = names
            sheet.notes.append("columns are matched by position, in the order of the training file")
            return
    raise TwinrunError(
        f"{sheet.path.name} has {len(sheet.names)} columns and cannot be matched by name. Give it the training "
        f"file's {len(trained)} columns, with or without the target, or a header: {listing(trained, 20)}."
    )
