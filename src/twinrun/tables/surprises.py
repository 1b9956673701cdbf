"""Say where the rows to predict are unlike those that a model has learnt from."""

from collections.abc import Sequence

import numpy as np

from twinrun.errors import listing
from twinrun.tables.encoder import ColumnEncoder, Encoder
from twinrun.tables.table import Column

_OUTLIER = 30  # standard deviations


def find_surprises(encoder: Encoder, columns: Sequence[Column]) -> list[str]:
    """Describe new categories, and numbers far out of range. The columns are in the encoder's order."""
    notes = []
    for trained, column in zip(encoder.features, columns, strict=True):
        if note := _new_categories(trained, column) or _outlier(trained, column):
            notes.append(note)
    return notes


def find_gaps(columns: Sequence[Column]) -> list[str]:
    return [
        f"{column.name!r} is missing in {gaps:,} of {len(column.values):,} rows, and was filled in"
        for column in columns
        if (gaps := int((~column.present).sum()))
    ]


def _new_categories(trained: ColumnEncoder, column: Column) -> str | None:
    places = trained.places(column)[:-1]
    unseen = [repr(label) for label, place in zip(column.labels, places, strict=True) if place < 0]
    if not unseen or trained.pooled:  # a model that has learnt a pool of rare categories knows what to do with more
        return None
    return f"{trained.name!r} has categories that training did not see, taken as missing: {listing(unseen, 3)}"


def _outlier(trained: ColumnEncoder, column: Column) -> str | None:
    if trained.kind != "numeric":
        return None
    far = np.abs(column.values - trained.fill) > _OUTLIER * trained.scale
    if not far.any():
        return None
    return (
        f"{trained.name!r} is {column.values[far][0]:g} in row {far.argmax() + 1:,}, far from the training mean "
        f"of {trained.fill:.4g}: check its unit and data.decimal"
    )
