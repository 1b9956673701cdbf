"""Make a coarse tape of a step that a trace has kept, for a side that cannot be run again.

It holds only the forward pass, and of each operation's result only the sum of its squares.
"""

from typing import Any

import numpy as np

from twinrun.recording.operations import PICK, short_name
from twinrun.recording.records import Value
from twinrun.recording.tape import Entry, Tape
from twinrun.recording.trace import Trace

_REARRANGING = {
    *(PICK, "view", "reshape", "flatten", "squeeze", "unsqueeze"),
    *("contiguous", "t", "T", "transpose", "permute"),
}


def coarse_tape(trace: Trace, step: int) -> Tape | None:
    if (kept := trace.snapshot(step)) is None:
        return None
    (snapshot, arrays), tape = kept, Tape(sources=trace.sources)
    for position, value in enumerate(snapshot.values):
        name, operands = short_name(value.name), _operands([value.args, *(value.kwargs or {}).values()])
        entry = Entry(name, operands, value.shape, value.dtype, value.location)
        entry.arguments, entry.rearranges, entry.random = _constants(value), name in _REARRANGING, value.random
        entry.module, entry.in_model, entry.weight = value.module, value.in_model, value.kind == "weight"
        follows_weights = any(tape[source].needs_grad for source in entry.inputs)
        entry.needs_grad = value.with_grad and (entry.weight or follows_weights) and name not in ("detach", "data")
        entry.sums, entry.nans = None if value.squares is None else [value.squares], int(not value.finite)
        if (numbers := arrays.get(f"before{value.weight}" if entry.weight else f"value{position}")) is not None:
            entry.values = np.real(numbers).ravel()
            entry.measure([entry.values])
        for source in entry.inputs:  # an operand has no line but that of its use
            tape[source].location = tape[source].location or entry.location
        tape.add(entry)
        if value.primary and value.role:
            tape.marks.setdefault("inputs" if value.role == "input" else "targets", []).append(position)
    tape.marks["loss"] = snapshot.losses
    return tape


def _constants(value: Value) -> dict[str, Any]:
    arguments = {f"argument {place + 1}": item for place, item in enumerate(value.args or ())} | (value.kwargs or {})
    return {name: item for name, item in arguments.items() if not _operands(item) and name != "inplace"}


def _operands(argument: object) -> list[int]:
    """In a snapshot, {"value": n} stands for the nth value."""
    if isinstance(argument, dict):
        return [argument["value"]] if isinstance(argument.get("value"), int) else _operands(list(argument.values()))
    return [position for item in argument for position in _operands(item)] if isinstance(argument, list) else []
