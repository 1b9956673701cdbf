"""Name the first operation in which two recorded programs differ."""

import math
from itertools import zip_longest

from twinrun.diagnosis.facts import Calls, Places
from twinrun.diagnosis.pair import both
from twinrun.diagnosis.tolerances import SETTING
from twinrun.recording.operations import PICK, short_name
from twinrun.recording.records import Value

_PLUMBING = {PICK, "dropout", "squeeze", "unsqueeze", "contiguous", "t", "T", "to", "float"}
_RESHAPES = {"view", "reshape", "flatten"}


class Difference:
    """False if there is none. Reshaping is passed over, as long as something else is left to tell.

    On the `same_batch`, equal operations may still be given other tensors, such as a mask. It then points at the first.
    """

    def __init__(self, ours: list[Value], theirs: list[Value], same_batch: bool = False) -> None:
        options = [_first_unlike(ours, theirs, skipped) for skipped in (_PLUMBING | _RESHAPES, _PLUMBING, {PICK})]
        # Where the programs then differ in length, what was passed over stood in for an operation.
        self.a, self.b, _ = next((found for found in options if found[2]), next(filter(any, options), options[0]))
        self._in_calls = bool(self.a or self.b)
        if same_batch and not self._in_calls:
            operations = zip(
                *([value for value in side if value.kind == "op"] for side in (ours, theirs)), strict=False
            )
            unlike = ((a, b) for a, b in operations if a.given and b.given and a.given != b.given)
            self.a, self.b = next(unlike, (None, None))

    def __bool__(self) -> bool:
        return self._in_calls

    @property
    def modules(self) -> tuple[str, ...]:
        return tuple({value.module: None for value in (self.b, self.a) if value and value.module})

    @property
    def only_in_constants(self) -> bool:
        return bool(self.a and self.b and self.a.name == self.b.name)

    @property
    def places(self) -> Places:
        return both(self.a.location if self.a else "", self.b.location if self.b else "") if self.calls else []

    @property
    def calls(self) -> Calls:
        if self:
            return _spell(self.a, self.b), _spell(self.b, self.a)
        if not (self.a and self.a.given and self.b and self.b.given):
            return None
        ours, theirs = self.a.given[0], self.b.given[0]
        other = "it on one with other values" if ours == theirs else f"it on one of shape {theirs}"
        return f"{_spell(self.a, self.b)} on a tensor of shape {ours}", other


def operands_of(value: Value) -> list[int]:
    """Return the positions of the values that an operation takes."""

    def within(argument: object) -> list[int]:
        if isinstance(argument, list):
            return [index for item in argument for index in within(item)]
        return [argument["value"]] if isinstance(argument, dict) and "value" in argument else []

    return within([value.args, list((value.kwargs or {}).values())])


def first_without_grad(ours: list[Value], theirs: list[Value]) -> tuple[Value, Value] | None:
    """Of two equal lists of operations, return the first layer that only one runs under no_grad."""
    layers = zip(*([value for value in side if value.layer] for side in (ours, theirs)), strict=False)
    return None if Difference(ours, theirs) else next(((a, b) for a, b in layers if a.with_grad != b.with_grad), None)


def differ_in_a_constant(ours: list[Value], theirs: list[Value]) -> bool:
    """Whether the operations are the same, and a number that one is given differs by more than its rounding."""
    first, second = ([value for value in side if value.kind == "op"] for side in (ours, theirs))
    if [value.name for value in first] != [value.name for value in second]:
        return False
    return any(
        type(x) is type(y) is float and not math.isclose(x, y, rel_tol=SETTING)
        for a, b in zip(first, second, strict=True)
        for x, y in zip([*a.args, *a.kwargs.values()], [*b.args, *b.kwargs.values()], strict=False)
    )


def _first_unlike(ours: list[Value], theirs: list[Value], skipped: set[str]) -> tuple[Value | None, Value | None, bool]:
    first, second = (
        [v for v in side if v.kind == "op" and short_name(v.name) not in skipped] for side in (ours, theirs)
    )
    for a, b in zip_longest(first, second):
        if _spell(a) != _spell(b):
            return a, b, len(first) == len(second)
    return None, None, False


def _spell(value: Value | None, beside: Value | None = None) -> str:
    """Write a call with its constants, but not the keywords that it shares with the one `beside` it."""
    if value is None:
        return "nothing more"
    shared = (beside.kwargs or {}) if beside else {}
    options = {key: item for key, item in (value.kwargs or {}).items() if key != "inplace" and shared.get(key) != item}
    constants = [repr(item) for item in value.args if isinstance(item, int | float | str)]
    constants += [f"{key}={item!r}" for key, item in options.items() if isinstance(item, int | float | str)]
    return f"{short_name(value.name).rstrip('_')}({', '.join(constants)})"
