"""Name the part of the program in which a place on the tapes lies."""

from twinrun.diagnosis.by_value.matching import Run
from twinrun.diagnosis.by_value.places import is_lone
from twinrun.diagnosis.by_value.walk import Parting
from twinrun.diagnosis.findings import Kind
from twinrun.recording.tape import Entry, Role

_PRODUCTS = ("mm", "matmul", "linear", "conv", "embedding")


def kind_of(run: Run, parting: Parting) -> Kind:
    at = run.of(parting.at)
    entry = run[at]
    tape = run.tape
    if parting.reason == "dtype":
        return "dtype"
    twin = run.other[run.other.of(parting.at)]
    is_same_line = not is_lone(run, entry.location) and not is_lone(run, entry.module_location)
    is_same_code = is_same_line or entry.random or parting.reason == "operand"
    if entry.in_model and twin.in_model and entry.training != twin.training and is_same_code:
        return "train_eval_mode"
    origin = run.of(parting.operands) if parting.operands else at
    if parting.stage == "kept":
        return "weight_edit"
    if parting.stage == "updated":
        is_earlier = origin < min(tape.marked("loss"), default=0) or not entry.operation
        return "optimizer_state" if is_earlier else "unexplained" if parting.reason == "nothing" else "optimizer"
    is_past_loss = entry.phase == "backward" or at > min(tape.marked("loss"), default=0)
    if parting.stage == "gradient" and parting.reason != "cut" and is_past_loss:
        is_own_backward = entry.forward >= 0 and entry.location == run[entry.forward].location
        if not is_own_backward:
            return "unexplained" if parting.reason == "nothing" else "gradient_transform"
        at = entry.forward
    lineage = run.ancestors([run.of(parting.roots), *tape.marked("loss")])
    weighted = _with_descendants(run, {position for position in lineage if run[position].weight}, lineage)
    start = run.ancestors((position for position in lineage if run[position].weight), past_weights=True)
    # An operand that both runs have is just another weight, unless a line of this run's own has made it.
    is_own = not run.is_shared(origin) or is_lone(run, run[run.original(origin)].location)
    if (origin if is_own else at) in start and not any(run[position].phase == "backward" for position in start):
        return "initial_weights"
    made = run.original(origin) if is_own and parting.operands else at
    if any(run[position].weight and run.original(position) == made for position in lineage):
        return "weight_edit"  # the last update agreed
    if parting.reason == "random" or (entry.random and at not in lineage):  # unused numbers only shift later ones
        return "rng_stream"
    if parting.reason == "nothing" and entry.phase != "python" and entry.operation:
        return "unexplained"
    if parting.stage == "result":
        layers = [position for position in lineage if is_product(run[position])]
        is_in_model = entry.in_model or entry.code or at in _with_descendants(run, set(layers), lineage)
        return "architecture" if is_in_model else "input_values"
    return _in_training(run, at, origin, lineage, weighted)


def is_selection(run: Run, parting: Parting) -> bool:
    """Whether the runs part where they choose rows of the same data, and not where they compute with them."""
    at = run.of(parting.at)
    are_indices = run[at].dtype == "int64" and at not in run.tape.marked("inputs")
    return (are_indices and (run[at].random or run[at].phase == "python")) or (run.is_shared(at) and not run.twins(at))


def is_product(entry: Entry) -> bool:
    return any(word in entry.operation for word in _PRODUCTS)


def _in_training(run: Run, at: int, origin: int, lineage: set[int], weighted: set[int]) -> Kind:
    """The model is all that leads up to the last layer, and the rest of its module. The loss is what follows."""
    roles: tuple[Role, ...] = ("inputs", "targets")
    batch, other_batch = ([p for role in roles for p in own.tape.marked(role)] for own in (run, run.other))
    unlike = [position for position in batch if run.distance_to(position, other_batch) > run.limit(position)]
    if not run.ancestors(unlike).isdisjoint({at, origin} - weighted):
        return "input_values"
    from_data = _with_descendants(run, set(batch), lineage)

    def takes_weights(position: int) -> bool:
        return any(p in weighted and p not in from_data and run[p].shape for p in run.inputs(position))

    trained = (position for position in lineage if run[position].needs_grad and run[position].shape)
    layers = [p for p in trained if (p in from_data or is_product(run[p])) and takes_weights(p)]
    meeting = min(_with_descendants(run, {at}, lineage) & weighted, default=at)  # where it first meets the weights
    if is_product(run[meeting]) and takes_weights(meeting) and at not in weighted and not run[at].in_model:
        return "input_values"
    in_loss = _with_descendants(run, {*run.tape.marked("targets")} - run.ancestors(run.tape.marked("inputs")), lineage)
    is_trained = run[meeting].needs_grad or meeting in run.ancestors(layers)
    in_module = run[meeting].in_model and is_trained and meeting not in in_loss
    return "architecture" if in_module or meeting in run.ancestors(layers) else "loss_function"


def _with_descendants(run: Run, positions: set[int], within: set[int]) -> set[int]:
    found = set(positions)
    for position in sorted(within):
        if not found.isdisjoint(run.inputs(position)):
            found.add(position)
    return found
