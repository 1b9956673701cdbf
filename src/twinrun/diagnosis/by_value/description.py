"""Put the place at which two runs part into words, as a cause."""

import math
from dataclasses import replace

from twinrun.diagnosis.by_value import transplant, walk
from twinrun.diagnosis.by_value.matching import Run
from twinrun.diagnosis.by_value.places import kind_of, lines_of
from twinrun.diagnosis.by_value.transplant import Plan
from twinrun.diagnosis.by_value.walk import Parting
from twinrun.diagnosis.facts import MODEL, Fact, other
from twinrun.diagnosis.findings import Operation
from twinrun.recording.records import own_line
from twinrun.recording.tape import Entry

_PROOFS = {
    True: "Confirmed: given A's values {}, B goes on as A does.",
    False: "Not confirmed: given A's values {}, B still differs.",
    None: "Not confirmed by a rerun.",
}


def describe(a: Run, b: Run, step: int, parting: Parting, plan: Plan | None, confirmed: bool | None) -> Fact:
    """`plan` is the transplant that was tried, and `confirmed` says whether the runs then agreed."""
    first, second = a[parting.at[0]], b[parting.at[1]]
    pair = plan.pairs[0] if plan and confirmed else parting.at
    gaps = transplant.largest_gap(a, b, pair) if parting.reason != "cut" else None
    calls = _spell(first, second, parting), _spell(second, first, parting)
    operation = Operation(*calls, b[pair[1]].shape, *(gaps or (None, None)))
    proved = [y for _, y in plan.pairs[:1]] if plan and confirmed else []
    places = [("B", line) for line in lines_of(b, parting, proved)] + [("A", line) for line in lines_of(a, parting)]
    # Where B only lacks something, such as a step in preparing the data, A's place says in which part it lies.
    kind = kind_of(a, parting)
    is_in_a = kind == "input_values" or not parting.regions[1] or (parting.reason == "cut" and second.needs_grad)
    kind = kind if is_in_a else kind_of(b, parting)
    modules = tuple(dict.fromkeys(filter(None, (second.module, first.module))))
    given_at = own_line(b[pair[1]].location)
    proof = _PROOFS[confirmed].format("there" if given_at == own_line(second.location) else f"at {given_at}")
    message = f"{_message(parting, first, second, operation)} {proof}"
    fact = Fact(kind, step, message, places, calls, modules, operation=operation, confirmed=confirmed)
    # A transplant does not put a generator back, so a model that draws more still shifts the later draws.
    return replace(fact, follows=MODEL) if kind == "rng_stream" else fact


def _spell(entry: Entry, twin: Entry, parting: Parting) -> str:
    """Write a call with the arguments that set it apart."""
    if entry.phase == "python":
        return "a NumPy array"
    if not entry.operation:
        return "a value from outside torch or from an earlier step"
    name = entry.operation.removeprefix("_foreach").strip("_").removeprefix("native_")
    if parting.reason == "dtype":
        return f"{name} in {entry.dtype}"
    if entry.random and entry.shape != twin.shape:
        return f"{name} of shape {entry.shape}"
    is_alike = entry.operation.strip("_") == twin.operation.strip("_")
    names = walk.other_arguments(entry, twin) if is_alike else list(entry.arguments)
    shown = [(key, value) for key in names if (value := entry.arguments.get(key)) is not None]
    shown = shown if is_alike else [(key, value) for key, value in shown if value not in (1, False)][:3]
    arguments = (f"{key}={value:.6g}" if type(value) is float else f"{key}={value!r}" for key, value in shown)
    return f"{name}({', '.join(arguments)})"


def _message(parting: Parting, first: Entry, second: Entry, operation: Operation) -> str:
    module = second.module or first.module
    within = f" (in {module})" * bool(module) + ", in the backward pass" * (second.phase == "backward")
    stops, spoilt = "B" if first.needs_grad else "A", "A" if second.is_finite else "B"
    what = {
        "call": f"Where A has {operation.a}, B has {operation.b}{within}.",
        "dtype": f"Where A computes {operation.a}, B computes {operation.b}{within}.",
        "operand": f"Both call {operation.b}{within}, but give it different tensors.",
        "random": f"Both call {operation.b}{within}, and draw different numbers.",
        "cut": f"The losses agree, but {stops} stops the gradient at a value where {other(stops)} lets it flow.",
        "nan": f"In {spoilt} alone, {operation.a if spoilt == 'A' else operation.b}{within} leads to a NaN.",
        "nothing": f"Both have {operation.b}{within}, but with other values.",
    }["nothing" if parting.reason == "call" and operation.a == operation.b else parting.reason]
    if operation.max_abs and operation.max_rel is not None and math.isfinite(operation.max_abs):
        what += f" The results, of shape {operation.shape}, differ by up to {operation.max_abs:.2g}"
        what += f", which is {operation.max_rel:.2g} of the largest."
    elif first.size != second.size and first.operation == second.operation and not first.random:
        what += f" The results have the shapes {first.shape} and {second.shape}."
    return what
