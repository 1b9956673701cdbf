"""Two runs start from other weights. Say from their tapes which those are, and what made them differ.

The weights are compared by themselves, since another batch would keep a walk from the loss from ever reaching them.
"""

from collections.abc import Iterator
from dataclasses import replace

from twinrun.diagnosis.by_value import start
from twinrun.diagnosis.by_value.description import what_differs
from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.checks.randomness import other_seeds
from twinrun.diagnosis.facts import Fact
from twinrun.diagnosis.pair import Pair


def other_initial_weights(comparison: Comparison, pair: Pair) -> Iterator[Fact]:
    a = comparison.a
    b = comparison.b
    if shapes := start.other_shapes(a, b):
        yield shapes
        yield from start.other_scale(a, b)
        return
    if not (unlike := start.unlike_weights(a, b)):
        return
    message = start.describe_weights(a, b, unlike)
    names = tuple(b[y].name for _, y in unlike)
    parting = comparison.weights_parting(unlike[0])
    are_drawn = a[parting.at[0]].random and b[parting.at[1]].random
    if are_drawn and (seeds := other_seeds(pair)):
        yield replace(seeds, message=f"{message} {seeds.message}", modules=names)
    elif are_drawn and (types := start.other_types(a, b, step=0)):
        yield replace(types, message=f"{types.message} One seed gives other initial weights in another type.")
    else:
        found = comparison.unconfirmed(parting)
        message = f"{message} {what_differs(a, b, parting)}"
        yield Fact("initial_weights", 0, message, found.places, found.values, names, operation=found.operation)


def with_proof(fact: Fact, levelled: Comparison | None) -> Fact:
    """`levelled` is the comparison in which B has been given A's weights."""
    is_about_start = fact.kind == "initial_weights" and not fact.step
    if not (is_about_start and levelled and levelled.given and levelled.has_same_loss()):
        return fact
    proof = "Confirmed: given A's weights, and the same batch and noise, B's loss agrees with A's."
    return replace(fact, message=f"{fact.message} {proof}", confirmed=True)
