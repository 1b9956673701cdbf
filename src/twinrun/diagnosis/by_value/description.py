"""Put the place at which two runs part into words, as a cause."""

import math
from dataclasses import replace
from typing import Any, Literal

from twinrun.diagnosis.by_value import start, state, transplant, walk
from twinrun.diagnosis.by_value.kinds import kind_of
from twinrun.diagnosis.by_value.matching import Run
from twinrun.diagnosis.by_value.places import lines_of
from twinrun.diagnosis.by_value.transplant import Plan
from twinrun.diagnosis.by_value.walk import Parting, Stage
from twinrun.diagnosis.facts import MODEL, Fact, other
from twinrun.diagnosis.findings import Kind, Operation
from twinrun.recording.records import own_line
from twinrun.recording.tape import HIDDEN_WRITE, Entry

# What a transplant has shown. A stage is the one at which the runs then agreed.
Proof = Stage | Literal["window", "rejoined", "failed", "untried"]
_PROOFS: dict[Proof, str] = {
    "result": "Confirmed: given A's values {}, all of B's results agree with A's.",
    "window": "Confirmed: given A's values {}, the first result that differed agrees. Later ones were not tried.",
    "loss": "Confirmed: given A's values {}, B's loss agrees with A's.",
    "gradient": "Confirmed: given A's values {}, B's gradient agrees with A's.",
    "updated": "Confirmed: given A's values {}, B's update agrees with A's.",
    "kept": "Confirmed: given A's values {}, B keeps what A does.",
    "rejoined": "Confirmed: given A's values {}, B goes on as A does, until they part again.",
    "failed": "Not confirmed: given A's values {}, B still differs.",
    "untried": "Not confirmed by a rerun.",
}
_REDUCTIONS = {0: "none", 1: "mean", 2: "sum"}  # ATen numbers them
_MOST_ARGUMENTS = 3


def describe(a: Run, b: Run, step: int, parting: Parting, plan: Plan | None, proof: Proof) -> Fact:
    """`plan` is the transplant that was tried."""
    confirmed = None if proof == "untried" else proof != "failed"
    first = a[parting.at[0]]
    second = b[parting.at[1]]
    proved = plan.pairs[:1] if plan and confirmed else []
    pair = proved[0] if proved else parting.at
    gaps = transplant.largest_gap(a, b, pair) if parting.reason != "cut" else None
    max_abs, max_rel = gaps or (None, None)
    calls = _spell(first, second, parting), _spell(second, first, parting)
    operation = Operation(a=calls[0], b=calls[1], shape=b[pair[1]].shape, max_abs=max_abs, max_rel=max_rel)

    given_at = own_line(b[pair[1]].location)
    there = "there" if given_at == own_line(second.location) else f"at {given_at}"
    kind = _kind(a, b, parting)
    sentences = [
        start.describe_batch(a, b) if kind == "input_values" else "",
        what_differs(a, b, parting),
        _how_far(first, second, operation, there),
        *state.remarks(b, parting),
        *state.remarks(a, parting),
        _PROOFS[proof].format(there),
    ]
    of_b = [("B", line) for line in lines_of(b, parting, [y for _, y in proved])]
    of_a = [("A", line) for line in lines_of(a, parting)]
    fact = Fact(
        kind=kind,
        step=step,
        message=" ".join(filter(None, sentences)),
        places=of_b + of_a,
        values=calls,
        modules=tuple(dict.fromkeys(filter(None, (second.module, first.module)))),
        operation=operation,
        confirmed=confirmed,
    )
    # A transplant does not put a generator back, so a model that draws more still shifts the later draws.
    return replace(fact, follows=MODEL) if fact.kind == "rng_stream" else fact


def _kind(a: Run, b: Run, parting: Parting) -> Kind:
    """Where B only lacks something, such as a step in preparing the data, A's place says in which part it lies."""
    if state.cached_cast(a, parting) or state.cached_cast(b, parting):
        return "weight_edit"
    in_a = kind_of(a, parting)
    in_b = kind_of(b, parting)
    if in_b == "initial_weights":  # a draw for the weights shifts those for the data
        return in_b
    only_a_cuts = parting.reason == "cut" and b[parting.at[1]].needs_grad
    if in_a == "input_values" or not parting.regions[1] or only_a_cuts:
        return in_a
    return in_b


def _spell(entry: Entry, twin: Entry, parting: Parting) -> str:
    """Write a call with the arguments that set it apart."""
    if entry.phase == "python":
        return f"the array {name}" if (name := state.variable_of(entry)) else "a NumPy array"
    if not (entry.operation or entry.name) and entry.size == 1 and entry.values is not None:
        return f"the number {entry.values[0]:.6g}"
    if not entry.operation:
        return entry.name or "a value from outside torch or from an earlier step"
    if entry.operation == HIDDEN_WRITE:
        return HIDDEN_WRITE
    if entry.onnx_node:
        constant = f" with the constant {entry.arguments['constant']:.6g}" if entry.arguments else ""
        return f"the ONNX node {entry.operation}{constant} ({entry.onnx_node})"
    name = _name(entry)
    if parting.reason == "dtype":
        return f"{name} in {entry.dtype}"
    if entry.random and entry.shape != twin.shape:
        return f"{name} of shape {entry.shape}"
    if _name(twin) == name:
        keys = [key for key in walk.other_arguments(entry, twin) if entry.arguments.get(key) is not None]
    else:
        telling = (key for key, value in entry.arguments.items() if value not in (None, 1, False))
        keys = [key for key in telling if key.isidentifier()][:_MOST_ARGUMENTS]
    return f"{name}({', '.join(_argument(key, entry.arguments[key]) for key in keys)})"


def _name(entry: Entry) -> str:
    name = entry.operation.removeprefix("_foreach").strip("_").removeprefix("native_").removesuffix("_forward")
    return name.partition("_flash_attention")[0] + "_attention" if "_flash_attention" in name else name


def _argument(key: str, value: Any) -> str:
    if key == "reduction":
        value = _REDUCTIONS.get(value, value)
    return f"{key}={value:.6g}" if type(value) is float else f"{key}={value!r}"


def what_differs(a: Run, b: Run, parting: Parting) -> str:
    first = a[parting.at[0]]
    second = b[parting.at[1]]
    in_a = _spell(first, second, parting)
    in_b = _spell(second, first, parting)
    within = f" (in {module})" if (module := second.module or first.module) else ""
    if second.phase == "backward":
        within += ", in a custom backward function" if second.in_custom_backward else ", in the backward pass"
    elif parting.stage == "gradient" and _kind(a, b, parting) == "gradient_transform":
        within += ", after the backward pass"
    match parting.reason:
        case "call" if second.operation and not (b.is_shared(parting.at[1]) or walk.are_related(a, b, parting.at)):
            return f"B's first value that A does not have comes from {in_b}{within}."
        case "call" | "nothing" if in_a != in_b:
            return f"Where A has {in_a}, B has {in_b}{within}."
        case "call" if first.code != second.code:
            return f"Both launch {in_b}{within}, and its code differs."
        case "dtype":
            return f"Where A computes {in_a}, B computes {in_b}{within}."
        case "operand":
            return f"Both call {in_b}{within}, but give it different tensors."
        case "random":
            return f"Both call {in_b}{within}, and draw different numbers."
        case "cut":
            stops = "B" if first.needs_grad else "A"
            return f"The losses agree, but {stops} stops the gradient at a value where {other(stops)} lets it flow."
        case "nan" if second.is_finite:
            return f"In A alone, {in_a}{within} leads to a NaN."
        case "nan":
            return f"In B alone, {in_b}{within} leads to a NaN."
    return f"Both have {in_b}{within}, but with other values."


def _how_far(first: Entry, second: Entry, operation: Operation, there: str) -> str:
    if operation.max_abs and operation.max_rel is not None and math.isfinite(operation.max_abs):
        return (
            f"The results {there}, of shape {operation.shape}, differ by up to {operation.max_abs:.2g}, "
            f"which is {operation.max_rel:.2g} of the largest."
        )
    if first.size != second.size and first.operation == second.operation and not first.random:
        return f"The results have the shapes {first.shape} and {second.shape}."
    return ""
