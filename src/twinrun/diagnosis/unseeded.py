"""A script that does not agree with its own rerun, and where its randomness comes from."""

from itertools import zip_longest

from twinrun.diagnosis.findings import Candidate, Kind
from twinrun.diagnosis.pair import Pair
from twinrun.trace.trace import Trace

# What chance can change from one run to the next.
BY_CHANCE: frozenset[Kind] = frozenset(
    {"initial_weights", "rng_stream", "batch_order", "data_split", "input_values", "label_alignment"}
    | {"dropped_samples", "evaluation", "unexplained"}
)


def source_of_chance(trace: Trace, rerun: Trace | None, kinds: set[Kind]) -> tuple[str, str] | None:
    """Return a clause that names it, and its site."""
    for first, second in zip_longest(trace.seedings, rerun.seedings if rerun else trace.seedings):
        if first and second and first.seed != second.seed:
            return f"its seed was {first.seed} in one run and {second.seed} in the next", first.site
    unseeded = [seeding for seeding in trace.seedings if seeding.seed is None]
    in_torch = bool(kinds & {"initial_weights", "rng_stream"})
    for seeding in sorted(unseeded, key=lambda seeding: ("torch" in seeding.generator) != in_torch):
        if seeding.generator.startswith("a "):
            return f"it makes {seeding.generator} without a seed", seeding.site
        if any(later.generator == seeding.generator and later.seed is not None for later in trace.seedings):
            return f"it draws from {seeding.generator} before it sets the seed", seeding.site
        return f"it draws from {seeding.generator} without a seed", seeding.site
    return None


def unseeded(name: str, itself: Pair, how: list[Candidate], source: tuple[str, str] | None) -> Candidate:
    first = min(how, key=lambda candidate: candidate.step)
    what = {
        "initial_weights": "its initial weights differ",
        "evaluation": "its score differs",
        "batch_order": "its row order differs",
        "data_split": "its training rows differ",
        "input_values": "its inputs differ",
    }.get(first.kind, f"its weights differ after update {itself.parting or first.step:,}")
    message = f"{name} does not agree with its own rerun: {what}" + (f", because {source[0]}." if source else ".")
    sites = [(name, site) for site in (source[1] if source else "", *(site for _, site in first.sites[:1]))]
    values = ("changes from run to run", None)
    return Candidate("unseeded", first.step, message, sites, values if name == "A" else values[::-1])
