"""Read a new file's columns as those that a model was trained on."""

from pathlib import Path

from twinrun.data.columns import RawColumn
from twinrun.data.encoder import Encoder, label_key
from twinrun.data.reader import read_sheet
from twinrun.data.sheet import Hints, Sheet
from twinrun.data.table import Column
from twinrun.errors import TwinrunError, listing
from twinrun.settings import DataSettings


def read_features(path: Path, encoder: Encoder, settings: DataSettings) -> tuple[list[Column], list[str]]:
    """Return the columns in the encoder's order, and notes on how the file was read."""
    known = encoder.conventions
    names = tuple(feature.name for feature in encoder.features)
    hints = Hints(
        names=names if known.header else (),
        text=tuple(feature.name for feature in encoder.features if feature.kind == "categorical"),
        labels=frozenset(label_key(label) for feature in encoder.features for label in feature.categories),
        decimal=None if known.decimal == "auto" else known.decimal,
        delimiter=known.delimiter,
    )
    sheet = read_sheet(path, settings, hints)
    if not sheet.header or not known.header:
        _name_by_position(sheet, encoder)
    places = {name: sheet.find(name) for name in names}
    if missing := [repr(name) for name, place in places.items() if place is None]:
        raise TwinrunError(
            f"{path.name} lacks the column{'s' * (len(missing) > 1)} {listing(missing)}, which the model needs. "
            f"Add or rename {'them' if len(missing) > 1 else 'it'}; the file has {listing(map(repr, sheet.names), 20)}."
        )
    order = None if known.date_order == "auto" else known.date_order
    columns = [
        RawColumn(sheet, sheet.require(name, "the run"), settings, order, known.units.get(name, "")).read(feature.kind)
        for name, feature in zip(names, encoder.features, strict=True)
    ]
    return columns, sheet.notes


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
