"""Where a seeded generator stands."""

import math
from collections.abc import Iterator
from itertools import zip_longest

from twinrun.diagnosis.facts import DATA, MODEL, Fact, Places, both, by_side
from twinrun.diagnosis.findings import Kind
from twinrun.diagnosis.pair import Pair
from twinrun.recording.records import COMPILED, MOST_DRAWS, Draw

_WITH_REPLACEMENT = ("randint", "multinomial")
_WORKERS = "num_workers is {1} in B and {0} in A, and a worker has a copy of each generator"
_OTHER_DEVICE = (
    "A draws them on {} and B on {}, and each kind of device makes other numbers from the same seed. To compare the "
    "rest, turn the noise off, or draw it on the CPU and move it. To compare the scores, run both over many seeds"
)
_DRAWN = {"order": "row orders", "rows": "rows", "inputs": "inputs", "dropout": "dropout masks"}
# Whatever changes how much is drawn shifts all later draws.
_DRAWS_OTHERWISE: frozenset[Kind] = frozenset({*DATA, *MODEL, "initial_weights"})


def other_seeds(pair: Pair) -> Fact | None:
    """Explain other initial weights, if torch's generator is first seeded otherwise."""
    first, second = (next((s for s in trace.seedings if "torch" in s.generator), None) for trace in (pair.a, pair.b))
    if not (first and second) or first.seed == second.seed:
        return None
    message = f"B's seed is {second.seed}, and A's {first.seed}."
    return Fact("initial_weights", 0, message, both(first.location, second.location), (first.seed, second.seed))


def noise(pair: Pair) -> Iterator[Fact]:
    """Dropout masks and other noise that goes into the loss."""
    for step, a, b in pair.steps():
        if a.noise and b.noise and _shifted(a.noise, b.noise):
            yield _shift(pair, step, a.noise.how, a.noise, b.noise)
            return


def compiled_noise(pair: Pair) -> Iterator[Fact]:
    """Inductor has a generator of its own, which it seeds from torch's."""
    step = pair.divergence_step or 1
    (a, of_a), (b, of_b) = ((s.noise, s.loss) for s in (pair.a.steps[step - 1], pair.b.steps[step - 1]))
    if not (a and b and pair.same_start) or (a.how == COMPILED) == (b.how == COMPILED) or None in (of_a, of_b):
        return
    if not math.isclose(of_a or 0, of_b or 0, rel_tol=pair.precision(step).step):
        side, places = ("B", both(a.location, b.location)) if b.how == COMPILED else ("A", [("A", a.location)])
        message = (
            f"{side} draws random numbers within torch.compile, whose default backend makes others from the same "
            "seed than uncompiled code does. torch._inductor.config.fallback_random = True makes them alike."
        )
        yield Fact("rng_stream", step, message, places, (a.how, b.how))


def recomputed_noise(pair: Pair) -> Iterator[Fact]:
    for step, *programs in pair.programs:
        a, b = ([r.location for r in p.recomputations if r.draws and not r.preserves_generator] for p in programs)
        if bool(a) != bool(b) and pair.checks_gradients:
            side = "B" if b else "A"
            message = (
                f"{side} checkpoints a block that draws random numbers, with preserve_rng_state=False. Its backward "
                "pass draws others than its forward pass, so the gradient does not belong to the loss."
            )
            yield Fact("rng_stream", step, message, [(side, (a or b)[0])], by_side(side, "redrawn", "kept"))
            return


def resampled(pair: Pair, step: int) -> Fact | None:
    """Explain other rows, if both runs draw each batch anew from a generator that stands elsewhere."""
    if step >= pair.common:
        return None
    (a, next_a), (b, next_b) = ((t.steps[step - 1].order, t.steps[step].order) for t in (pair.a, pair.b))
    each_step = a and b and next_a and next_b and a.state != next_a.state and b.state != next_b.state
    if not (a and b and next_a and next_b and each_step and a.how in _WITH_REPLACEMENT):
        return None
    if not _shifted(a, b) and pair.a.steps[step - 1].passes > 1:  # a step notes only its first pass's draw
        a, b = next_a, next_b
    return _shift(pair, step, "rows", a, b) if _shifted(a, b) else None


def reshuffled(pair: Pair, step: int) -> Fact | None:
    """Explain another order of rows, if both runs draw it alike from a generator that stands elsewhere."""
    a, b = (trace.steps[min(step, len(trace.steps)) - 1] for trace in (pair.a, pair.b))
    if a.order and b.order and a.order.shared and _shifted(a.order, b.order):
        return _shift(pair, step, "order", a.order, b.order)
    agreed_before = step > 1 and not a.order and not b.order
    return other_stream(pair, step, "order") if agreed_before else None


def redrawn_inputs(pair: Pair, step: int) -> Fact | None:
    """Explain other input values, if both runs draw them from a generator that stands elsewhere."""
    for at in range(step, min(step + 1, pair.common) + 1):  # the first batch does not show that it was drawn
        a, b = pair.a.steps[at - 1].noise, pair.b.steps[at - 1].noise
        # If they stood alike at the step before, it is the dataset itself that has drawn more or less since.
        if a and b and a.how != "dropout" and _shifted(a, b) and (at == step or not _began_alike(pair, step)):
            return _shift(pair, step, "inputs", a, b)
        of_a, of_b = pair.a.loader(at), pair.b.loader(at)
        drawn = any(draw and draw.how != "dropout" for draw in (a, b))
        drawn |= any(trace.steps[at - 1].streams for trace in (pair.a, pair.b))
        if of_a and of_b and of_a.workers != of_b.workers and drawn:
            workers, places = (of_a.workers, of_b.workers), both(of_a.location, of_b.location)
            return _other_draws(step, "inputs", _WORKERS.format(*workers), places, workers)
    return None if any(stream.repeats for stream in pair.streams) else other_stream(pair, step, "inputs")


def _began_alike(pair: Pair, step: int) -> bool:
    a, b = pair.a.steps[step - 1].order, pair.b.steps[step - 1].order
    return bool(a and b and a.shared and a.state == b.state)


def _shifted(a: Draw, b: Draw) -> bool:
    def family(draw: Draw) -> str:
        return draw.how.removesuffix("_like").replace("normal_", "randn").replace("uniform_", "rand")

    # Noise from two different generators is also a matter of where they stand. Two kinds of shuffling are not.
    same_source = a.shared == b.shared or family(a) in ("randn", "rand")
    return family(a) == family(b) and same_source and a.state != b.state


def other_stream(pair: Pair, step: int, drawn: str) -> Fact | None:
    if step > pair.common:
        return None
    for at in range(step, 0, -1):  # an order is drawn at the start of its pass
        of_a, of_b = pair.a.steps[at - 1].streams, pair.b.steps[at - 1].streams
        for name in sorted(of_a.keys() & of_b.keys()):
            if of_a[name] != of_b[name]:
                seedings = [(side, s) for side, trace in pair.sides[::-1] for s in trace.seedings[::-1]]
                places = [(side, seeding.location) for side, seeding in seedings if "torch" not in seeding.generator]
                # The state of a generator outside torch is read only after the step's draws.
                why = f"{name} stands elsewhere after it, from another seed, an extra draw or another distribution"
                return _other_draws(step, drawn, why, places[:2], (of_a[name], of_b[name]))
        if of_a or of_b:
            break
    return None


def _shift(pair: Pair, step: int, drawn: str, a: Draw, b: Draw) -> Fact:
    if a.device and b.device and a.device != b.device:
        why = _OTHER_DEVICE.format(a.device, b.device)
        return _other_draws(step, drawn, why, both(a.location, b.location), (a.state, b.state))
    fixed = _why_shifted(pair, at := min(step, pair.common))
    counted = (_more_draws(pair, done) for done in range(max(_last_agreement(pair, at), at - 2), at))
    why, places = fixed or next(filter(None, counted), ("their generators stand at different places", []))
    fact = _other_draws(step, drawn, why, places + both(a.location, b.location), (a.state, b.state))
    return fact if fixed else pair.unless_from_weights(fact)


def _other_draws(step: int, drawn: str, why: str, places: Places, values: tuple[int, int]) -> Fact:
    message = f"The runs draw other {_DRAWN.get(drawn, f'numbers from {drawn}')} from update {step:,}: {why}."
    return Fact("rng_stream", step, message, places, values, follows=_DRAWS_OTHERWISE)


def _why_shifted(pair: Pair, step: int) -> tuple[str, Places] | None:
    """Find what one script does to the generator, and the other does not."""
    of_a, of_b = pair.a.loader(step), pair.b.loader(step)
    if of_a and of_b and of_a.workers != of_b.workers:
        return _WORKERS.format(of_a.workers, of_b.workers), []
    seeds = [[s for s in trace.seedings if s.seed is not None and "torch" in s.generator] for trace in (pair.a, pair.b)]
    for first, second in zip_longest(*seeds) if all(seeds) else ():
        if first and second and first.seed != second.seed:
            return f"B sets the seed {second.seed} and A {first.seed}", both(first.location, second.location)
        if not first or not second:
            name, seeding = ("A", first) if first else ("B", second)
            return f"{name} sets the seed again, which replays the generator", [(name, seeding.location)]
    for at in range(_last_agreement(pair, step), step):
        for name, own, other in (("B", pair.b, pair.a), ("A", pair.a, pair.b)):
            if extra := _unmatched(own.steps[at].draws, other.steps[at].draws, at == 0 and pair.same_start):
                return f"in {name}, {extra[0]} also draws from torch's global generator", [(name, extra[1])]
    return None


def _more_draws(pair: Pair, done: int) -> tuple[str, Places] | None:
    """Both make the same calls between two updates, but one makes more of them, as for a longer evaluation."""
    a, b = pair.a.steps[done], pair.b.steps[done]
    if [how for how, _ in a.draws] != [how for how, _ in b.draws]:
        return None
    for index, (of_a, of_b) in enumerate(zip(a.draw_counts, b.draw_counts, strict=False)):
        if of_a != of_b and a.draws[index][0] != "dropout":
            name, trace = pair.sides[of_b > of_a]
            how, location = trace.steps[done].draws[index]
            evaluations = [(name, read.location) for read in trace.reads if read.step == done]
            why = f"on the way to update {done + 1:,}, B calls {how} {of_b:,} times and A {of_a:,}"
            return why, [(name, location), *evaluations[:1]]
    return None


def _last_agreement(pair: Pair, before: int) -> int:
    """The last step at which both runs drew from the same place, or 0."""
    for step in range(before - 1, 0, -1):
        a, b = pair.a.steps[step - 1].noise, pair.b.steps[step - 1].noise
        if a and b and a.state == b.state:
            return step - 1
    return 0


def _unmatched(own: list[tuple[str, str]], other: list[tuple[str, str]], set_up_alike: bool) -> tuple[str, str] | None:
    """Return a draw with no counterpart. Layers draw at as many locations as the script happens to spread them over."""
    if len(other) == MOST_DRAWS:  # the counterpart may be past the end of the list
        return None
    kinds = [how for how, _ in other]
    for how, location in own:
        by_layers = how == "dropout" or (set_up_alike and how in ("kaiming_uniform_", "uniform_", "normal_"))
        if how not in kinds:
            return how, location
        if not by_layers:
            kinds.remove(how)
    return None
