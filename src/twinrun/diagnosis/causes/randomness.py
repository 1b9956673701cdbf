"""Where a seeded generator stands."""

from collections.abc import Iterator
from itertools import zip_longest

from twinrun.diagnosis.findings import Candidate, Kind
from twinrun.diagnosis.pair import Pair, both
from twinrun.trace.records import Draw

# Any of these changes how much is drawn, and so shifts all later draws.
_SHIFTERS: frozenset[Kind] = frozenset(
    {
        "initial_weights",
        "architecture",
        "train_eval_mode",
        "dtype",
        "input_values",
        "batch_size",
        "batch_order",
        "dropped_samples",
        "data_split",
    }
)


def noise(pair: Pair) -> Iterator[Candidate]:
    """Dropout masks and other noise that goes into the loss."""
    for step, a, b in pair.steps():
        if a.noise and b.noise and _shifted(a.noise, b.noise):
            what = "dropout masks" if a.noise.how == "dropout" else f"numbers from {a.noise.how}"
            yield _candidate(pair, step, what, both(a.noise.location, b.noise.location), (a.noise.state, b.noise.state))
            return


def reshuffled(pair: Pair, step: int) -> Candidate | None:
    """Explain another order of rows, if both runs draw it alike from a generator that stands elsewhere."""
    a, b = (trace.steps[min(step, len(trace.steps)) - 1] for trace in (pair.a, pair.b))
    if a.order and b.order and a.order.shared and _shifted(a.order, b.order):
        return _candidate(
            pair, step, "row orders", both(a.order.location, b.order.location), (a.order.state, b.order.state)
        )
    agreed_before = step > 1 and not a.order and not b.order
    return _other_stream(pair, step, "row orders") if agreed_before else None


def redrawn_inputs(pair: Pair, step: int) -> Candidate | None:
    """Explain other input values, if both runs draw them from a generator that stands elsewhere."""
    for at in range(step, min(step + 1, pair.common) + 1):  # the first batch does not show that it was drawn
        a, b = pair.a.steps[at - 1].noise, pair.b.steps[at - 1].noise
        if a and b and a.how != "dropout" and _shifted(a, b):
            return _candidate(pair, step, "inputs", both(a.location, b.location), (a.state, b.state))
        ours, theirs = pair.a.loader(at), pair.b.loader(at)
        drawn = any(draw and draw.how != "dropout" for draw in (a, b)) or any(
            t.steps[at - 1].streams for t in (pair.a, pair.b)
        )
        if ours and theirs and ours.workers != theirs.workers and drawn:
            return _candidate(
                pair, step, "inputs", both(ours.location, theirs.location), (ours.workers, theirs.workers)
            )
    return None if any(stream.repeats for stream in pair.streams) else _other_stream(pair, step, "inputs")


def _shifted(a: Draw, b: Draw) -> bool:
    def family(draw: Draw) -> str:
        return draw.how.removesuffix("_like").replace("normal_", "randn").replace("uniform_", "rand")

    # Noise from two different generators is also a matter of where they stand. Two kinds of shuffling are not.
    same_source = a.shared == b.shared or family(a) in ("randn", "rand")
    return family(a) == family(b) and same_source and a.state != b.state


def _other_stream(pair: Pair, step: int, what: str) -> Candidate | None:
    if step > pair.common:
        return None
    for at in range(step, 0, -1):  # an order is drawn at the start of its pass
        ours, theirs = pair.a.steps[at - 1].streams, pair.b.steps[at - 1].streams
        for name in ours.keys() & theirs.keys():
            if ours[name] != theirs[name]:
                message = f"The runs draw other {what} from update {step:,}, because {name} stands elsewhere."
                locations = [
                    (n, s.location)
                    for n, trace in pair.sides[::-1]
                    for s in trace.seedings[::-1]
                    if "torch" not in s.generator
                ][:2]
                return Candidate("rng_stream", step, message, locations, (ours[name], theirs[name]), _SHIFTERS)
        if ours or theirs:
            break
    return None


def _candidate(
    pair: Pair, step: int, what: str, locations: list[tuple[str, str]], values: tuple[int, int]
) -> Candidate:
    reason, culprits = _why_shifted(pair, min(step, pair.common))
    message = f"The runs draw other {what} from update {step:,}: {reason}."
    return Candidate("rng_stream", step, message, culprits + locations, values, _SHIFTERS)


def _why_shifted(pair: Pair, step: int) -> tuple[str, list[tuple[str, str]]]:
    ours, theirs = pair.a.loader(step), pair.b.loader(step)
    if ours and theirs and ours.workers != theirs.workers:
        return (
            f"num_workers is {theirs.workers} in B and {ours.workers} in A, and a worker has a copy of each generator",
            [],
        )
    seeds = [[s for s in trace.seedings if s.seed is not None and "torch" in s.generator] for trace in (pair.a, pair.b)]
    for first, second in zip_longest(*seeds):
        if first and second and first.seed != second.seed:
            return f"B sets the seed {second.seed} and A {first.seed}", both(first.location, second.location)
        if not first or not second:
            name, seeding = ("A", first) if first else ("B", second)
            return f"{name} sets the seed again, which replays the generator", [(name, seeding.location)]
    for at in range(_last_agreement(pair, step), step):
        for name, own, other in (("B", pair.b, pair.a), ("A", pair.a, pair.b)):
            if extra := _unmatched(own.steps[at].draws, other.steps[at].draws, at == 0 and pair.same_start):
                return f"in {name}, {extra[0]} also draws from torch's global generator", [(name, extra[1])]
    return "their generators stand at different places", []


def _last_agreement(pair: Pair, before: int) -> int:
    """The last step at which both runs drew from the same place, or 0."""
    for step in range(before - 1, 0, -1):
        a, b = pair.a.steps[step - 1].noise, pair.b.steps[step - 1].noise
        if a and b and a.state == b.state:
            return step - 1
    return 0


def _unmatched(own: list[tuple[str, str]], other: list[tuple[str, str]], set_up_alike: bool) -> tuple[str, str] | None:
    """Return a draw with no counterpart. Layers draw at as many locations as the script happens to spread them over."""
    kinds = [how for how, _ in other]
    for how, location in own:
        by_layers = how == "dropout" or (set_up_alike and how in ("kaiming_uniform_", "uniform_", "normal_"))
        if how not in kinds:
            return how, location
        if not by_layers:
            kinds.remove(how)
    return None
