"""From two runs to the arms that show which of their differences matter."""

import math
from contextlib import suppress

from twinrun.data.split import count_training_rows
from twinrun.errors import TwinrunError
from twinrun.settings import Settings, spell
from twinrun.study.blocks import Tables
from twinrun.study.plan import Arm


def attribution_arms(names: tuple[str, str], a: Settings, b: Settings, tables: Tables) -> tuple[list[Arm], list[str]]:
    """Return A, B, A with each of B's settings alone, and B at A's number of updates; and notes."""
    notes = []
    if a.seed != b.seed:
        notes.append(
            f"The runs' seeds differ ({a.seed} and {b.seed}). That is chance, and the spread over seeds shows its size."
        )
    b = b.changed({"seed": a.seed})
    changes = {key: new for key, (_, new) in a.differences(b).items()}
    arms = [Arm(names[0], a), Arm(names[1], b)]
    for key in changes:
        applied = _alone(a, key, changes, tables)
        name = " ".join(f"{own}={spell(value)}" for own, value in applied.items())
        arms.append(Arm(name, a.changed(applied), keys=tuple(applied)))

    rows_a, rows_b = (count_training_rows(tables.of(settings), settings) for settings in (a, b))
    if (updates := a.updates(rows_a)) != b.updates(rows_b):
        epochs = max(b.trainer.max_epochs, math.ceil(updates / b.updates_per_epoch(rows_b)))
        verb = "stopped at" if updates < b.updates(rows_b) else "continued to"
        matched = b.changed({"trainer.max_steps": updates, "trainer.max_epochs": epochs})
        arms.append(Arm(f"B {verb} {updates:,} updates", matched, stopped=True))
    return arms, notes


def _alone(a: Settings, key: str, changes: dict[str, object], tables: Tables) -> dict[str, object]:
    """Some changes cannot stand alone: momentum needs SGD. They bring along the fewest others that they need."""
    group = [other for other in changes if other != key and other.partition(".")[0] == key.partition(".")[0]]
    for companions in ([], *([other] for other in group), group):
        applied = {own: changes[own] for own in (key, *companions)}
        with suppress(TwinrunError):
            settings = a.changed(applied)
            count_training_rows(tables.of(settings), settings)
            return applied
    return {key: changes[key]} | changes
