"""Read a new table's columns as those that a model was trained on."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from twinrun.errors import TwinrunError, listing
from twinrun.settings import DataSettings
from twinrun.tables.columns import RawColumn
from twinrun.tables.encoder import ColumnEncoder, Encoder, label_key
from twinrun.tables.reader import read_sheet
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
        return list(map(self._read, self.encoder.features))

    def target(self) -> Column | None:
        return None if self.sheet.find(self.encoder.target.name) is None else self._read(self.encoder.target)

    def as_written(self, index: int) -> list[str]:
        return RawColumn(self.sheet, index, self.settings).as_written()

    def _read(self, column: ColumnEncoder) -> Column:
        known, index = self.encoder.conventions, self.sheet.require(column.name, "the run")
        order = None if known.date_order == "auto" else known.date_order
        return RawColumn(self.sheet, index, self.settings, order, known.units.get(column.name, "")).read(column.kind)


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
