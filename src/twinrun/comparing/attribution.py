"""Make the arms that show which of two runs' differing settings matter."""

import filecmp
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from twinrun.comparing.plan import Arm
from twinrun.errors import TwinrunError
from twinrun.settings import Settings, name_of
from twinrun.tables.sources import STORED_FRAME, TableCache


def attribution_arms(
    names: tuple[str, str], a: Settings, b: Settings, tables: TableCache
) -> tuple[list[Arm], list[str]]:
    """Return A, B, A with each of B's settings alone, and B at A's number of updates; and notes."""
    notes = []
    if a.seed != b.seed:
        notes.append(
            f"The runs' seeds differ ({a.seed} and {b.seed}). That is chance, and the spread over seeds shows its size."
        )
    # Neither the logger nor the place of a table has a part in training.
    b = b.changed({"seed": a.seed} | ({"data.path": a.data.path} if _same_frame(a, b) else {}))
    a, b = (replace(settings, logger=Settings().logger) for settings in (a, b))
    changes = {key: new for key, (_, new) in a.differences(b).items()}
    arms = [Arm(names[0], a), Arm(names[1], b)]
    for key in changes:
        keys = _smallest_valid_change(a, b, key, tables)
        name = " ".join(f"{own}={name_of(changes[own])}" for own in keys)
        arms.append(Arm(name, a.adopting(b, keys), keys=keys))

    rows_a, rows_b = map(tables.training_rows, (a, b))
    if (updates := a.updates(rows_a)) != b.updates(rows_b):
        epochs = max(b.trainer.max_epochs, math.ceil(updates / b.updates_per_epoch(rows_b)))
        verb = "stopped at" if updates < b.updates(rows_b) else "continued to"
        matched = b.changed({"trainer.max_steps": updates, "trainer.max_epochs": epochs})
        arms.append(Arm(f"B {verb} {updates:,} updates", matched, stopped=True))
    return arms, notes


def _same_frame(a: Settings, b: Settings) -> bool:
    """Whether both runs trained on the same DataFrame, of which each keeps its own copy."""
    paths = [Path(settings.data.path or "") for settings in (a, b)]
    return all(path.name == STORED_FRAME for path in paths) and filecmp.cmp(paths[0], paths[1], shallow=False)


def _smallest_valid_change(a: Settings, b: Settings, key: str, tables: TableCache) -> tuple[str, ...]:
    """Return `key`, with the fewest other keys that A must take from B along with it, as momentum needs SGD."""
    others = [other for other in a.differences(b) if other != key]
    group = [other for other in others if other.partition(".")[0] == key.partition(".")[0]]
    for companions in ([], *([other] for other in group), group):
        with suppress(TwinrunError):
            tables.training_rows(a.adopting(b, (key, *companions)))
            return (key, *companions)
    return (key, *others)
