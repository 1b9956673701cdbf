"""Open what earlier releases stored: 0.1 wrote checkpoints of format 1, and up to 0.3 tables had other defaults."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from twinrun.settings import Settings
from twinrun.tables.encoder import Encoder
from twinrun.training.config.overrides import key_of

_SETTING_OF_KIND = {"numeric": "data.numeric", "categorical": "data.categorical", "date": "data.dates"}
# The settings that `older_readings` changes. Resuming stores them, so settings.yaml may differ from a checkpoint there.
REREADING = ("data.totals", "data.sheet", *_SETTING_OF_KIND.values())


def keeping_rules(overrides: Sequence[str], stored: Settings) -> list[str]:
    """Complete a stored command, so that today's configs give it the rules and the test rows that it had."""
    if not stored.data.legacy:
        return list(overrides)
    former = {"data.rules": stored.data.rules, "data.test_size": stored.data.test_size}
    typed = set(map(key_of, overrides))
    return [*overrides, *(f"++{key}={value}" for key, value in former.items() if key not in typed)]


def older_readings(settings: Settings, encoder: Encoder) -> Iterator[Settings]:
    """Yield settings with which today's reader may read the table as twinrun 0.1 did.

    That version missed some totals, took a Parquet file's index for a feature, and could choose a hidden sheet.
    """
    from twinrun.tables.binary import sheet_names

    if settings.data.path is None:
        return
    named: dict[str, Any] = {key: [] for key in _SETTING_OF_KIND.values()}
    for feature in encoder.features:
        named[_SETTING_OF_KIND[feature.kind]].append(feature.name)
    sheets = [{"data.sheet": name} for name in sheet_names(Path(settings.data.path))]
    for totals, columns in product(({}, {"data.totals": "keep"}), ({}, *(sheets or [named]))):
        if changes := totals | columns:
            yield settings.changed(changes)


def recorded_origin(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a checkpoint's `origin`. Format 1 has none, but has the `settings` among its hyperparameters."""
    origin: Mapping[str, Any] = checkpoint.get("origin") or checkpoint["hyper_parameters"]
    return origin


def fits_format_1(encoder: Encoder, hyperparameters: Mapping[str, Any]) -> bool:
    """Whether an encoder agrees with all that format 1 records of one: the model's sizes and the target's scale."""
    same_sizes = (encoder.inputs, encoder.outputs) == (hyperparameters["inputs"], hyperparameters["outputs"])
    return same_sizes and math.isclose(encoder.target.scale, hyperparameters["target_scale"], abs_tol=1e-12)
