"""Two runs do the same mathematics. Find where one does it much less precisely than the other.

The final errors do not tell: a rotary table in bfloat16 adds little to the gradient's error at a short length, and one
tipped ReLU makes that of a float32 run five hundred times larger. So the errors are compared value by value, among the
values whose shadows both runs have. A loss of precision begins where one run has a narrower type, and goes on through
values whose error stays larger. It counts once that error is much larger than the other run's, and than what the other
run's own later casts will add anyway. That last part clears an upcast which changes little.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value.equality import are_unlike
from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.matching import Both, Run
from twinrun.diagnosis.by_value.measurement import added_error, forward_pass
from twinrun.diagnosis.by_value.places import ranked_lines
from twinrun.diagnosis.facts import Fact, by_side
from twinrun.diagnosis.findings import Operation
from twinrun.diagnosis.shares import share
from twinrun.diagnosis.tolerances import EPSILON
from twinrun.recording.tape import Entry, Role

_ENDS: tuple[Role, ...] = ("result", "loss", "gradient", "updated")


@dataclass(frozen=True)
class _Loss:
    origin: int  # the value at which it begins
    shown: int  # and that at which it is plain
    own: float  # the errors there
    others: float


def lost_precision(comparison: Comparison) -> Fact | None:
    """Return the cause `dtype`, if there is one."""
    if not comparison.has_shadows:
        return None
    comparison.a.tolerance = comparison.b.tolerance = math.inf
    a = _Errors(comparison.a, comparison.computed[0])
    b = _Errors(comparison.b, comparison.computed[1])
    for find in (_by_narrower_type, _by_unstable_formula):
        for own, other in ((b, a), (a, b)):
            if loss := find(own, other):
                return _describe(own, loss, comparison.step)
    return None


def tipped_result(comparison: Comparison, pairs: list[Both]) -> Fact | None:
    """Return the cause `dtype` for results that must be equal and are not, though their shadows are."""
    a, b = comparison.computed
    for x, y in pairs:
        if are_unlike(a[x], b[y], math.inf):
            run, end = (b, y) if b[y].error else (a, x)
            choices = [p for p in sorted(run.ancestors([end])) if run[p].error and run[p].dtype not in EPSILON]
            entry = run[next(iter(choices), end)]
            message = (
                f"In float64 the results agree. As computed they do not: in {run.name}, rounding tips "
                f"{_name(entry)}{_within(entry)} the other way."
            )
            return Fact("dtype", comparison.step, message, [(run.name, entry.location)], modules=(entry.module,))
    return None


class _Errors:
    """One run's rounding errors, with its shadows to match them by."""

    def __init__(self, exact: Run, computed: Run) -> None:
        self.exact = exact
        self.computed = computed
        self.ends = [position for role in _ENDS for position in exact.tape.marked(role)]
        on_the_way = sorted(exact.ancestors(self.ends, past_weights=True))
        self.positions = [position for position in on_the_way if _is_measured(exact[position])]

    def twins(self, position: int) -> list[int]:
        return [twin for twin in self.exact.twins(position) if _is_measured(self.exact.other[twin])]

    @cached_property
    def expected(self) -> dict[int, float]:
        """A value's error, with luck taken out: a few numbers get at least what their type and operands let expect."""
        found: dict[int, float] = {}
        for position, entry in enumerate(self.computed.tape.entries):
            found[position] = entry.error
            if _is_measured(entry) and 0 < entry.size < tolerances.FEW and entry.shadowing == "computed":
                sources = self.computed.inputs(position)
                averaged = [found[p] * math.sqrt(min(entry.size / (self.computed[p].size or 1), 1)) for p in sources]
                rounded = EPSILON[entry.dtype] / 2 if entry.error and not entry.rearranges else 0.0
                found[position] = max(entry.error, rounded, *averaged)
        return found

    @cached_property
    def still_to_come(self) -> dict[int, float]:
        """For each value, the error of the narrowest type that it cannot avoid on its way to an end.

        The end of a value of the forward pass is the loss. A weight also goes to its own update, uncast.
        """
        found = dict.fromkeys(self.ends, 0.0)
        forward = set(forward_pass(self.exact))
        for position in reversed(self.positions):
            own = max(found.get(position, 0.0), tolerances.roundoff(self.exact[position].dtype))
            found[position] = own
            for source in self.exact.inputs(position):
                leaves_forward = source in forward and position not in forward
                if self.exact[source].phase == self.exact[position].phase and not leaves_forward:
                    found[source] = min(found.get(source, math.inf), own)
        return found


def _by_narrower_type(own: _Errors, other: _Errors) -> _Loss | None:
    run = own.exact
    origins: dict[int, int] = {}
    for position in own.positions:
        entry = run[position]
        sources = [source for source in run.inputs(position) if source in origins and run[source].phase == entry.phase]
        origin = origins[max(sources, key=own.expected.__getitem__)] if sources else None
        error = own.expected[position]
        if not error and origin is None:
            continue
        if not (twins := own.twins(position)):
            if origin is not None:
                origins[position] = origin
            continue
        if entry.phase == "backward":  # any more than this may come from a tipped ReLU
            error = min(error, tolerances.roundoff(_type_of(entry)))
        others = max(other.expected[twin] for twin in twins)
        if not error > tolerances.LARGER_ERROR * others:
            continue
        if origin is None and EPSILON[_type_of(entry)] > min(EPSILON[_type_of(run.other[twin])] for twin in twins):
            origin = position
        if origin is None:
            continue
        origins[position] = origin
        to_come = [other.still_to_come[twin] for twin in twins if twin in other.still_to_come]
        allowed = max(others, min(to_come, default=math.inf))
        matters = error > tolerances.SETTING or allowed < tolerances.EXACT  # float32 is enough, unless all is float64
        if matters and error > tolerances.MUCH_LARGER_ERROR * allowed:
            return _Loss(origin, position, entry.error or error, max(run.other[twin].error for twin in twins))
    return None


def _by_unstable_formula(own: _Errors, other: _Errors) -> _Loss | None:
    """With the same types, one spelling may still overflow, or take the difference of two large numbers."""
    run = own.computed
    forward = forward_pass(run)
    if any(run[position].error and not _is_measured(run[position]) for position in forward):
        return None  # rounding has tipped a choice, and all after it is another computation
    for end in [*run.tape.marked("result"), *run.tape.marked("loss")]:
        limit = tolerances.limit(run.epsilons[end])
        if run[end].error <= limit or not (twins := own.twins(end)):
            continue
        others = max(other.expected[twin] for twin in twins)
        if others < limit and run[end].error > tolerances.UNSTABLE * others:
            origin = max(sorted(run.ancestors([end])), key=lambda position: added_error(run, position))
            return _Loss(origin, origin, run[origin].error, others)
    return None


def _describe(errors: _Errors, loss: _Loss, step: int) -> Fact:
    run, other = errors.exact, errors.exact.other
    origin, shown = run[loss.origin], run[loss.shown]
    twins = errors.twins(loss.origin) or errors.twins(max(errors.ends, key=lambda end: run[end].error))
    twin = min((other[twin] for twin in twins), key=lambda entry: EPSILON[_type_of(entry)], default=origin)
    own_call = f"{_name(origin)} in {_type_of(origin)}"
    other_call = f"{_name(twin)} in {_type_of(twin)}"
    if _type_of(origin) != _type_of(twin):
        what = f"{run.name} has {own_call}{_within(origin)}, where {other.name} keeps {_type_of(twin)}."
    else:
        what = f"{run.name} loses digits in {_name(origin)}{_within(origin)}, as it is spelled there."
    where = "There" if loss.shown == loss.origin else f"By {_name(shown)}{_within(shown)},"
    if math.isinf(loss.own):
        effect = f"{where} it is no longer finite."
    else:
        effect = f"{where} it is {share(loss.own)} from the exact value, against {share(loss.others)} in {other.name}."
    calls = by_side(run.name, own_call, other_call)
    lines = ranked_lines(run, origin.location, [origin.autocast, origin.module_location, shown.location])
    return Fact(
        kind="dtype",
        step=step,
        message=f"The mathematics is the same, but {what} {effect}",
        places=[*((run.name, line) for line in lines), (other.name, twin.location)],
        values=by_side(run.name, _type_of(origin), _type_of(twin)),
        modules=(origin.module,),
        operation=Operation(a=calls[0], b=calls[1], shape=origin.shape, max_abs=None, max_rel=None),
    )


def _is_measured(entry: Entry) -> bool:
    return bool(entry.shadowing) and entry.dtype in EPSILON


def _type_of(entry: Entry) -> str:
    return entry.kernel_type or entry.dtype


def _name(entry: Entry) -> str:
    if not entry.operation:
        return "a weight" if entry.weight else "a value"
    return "a cast" if entry.operation == "_to_copy" else entry.operation.strip("_")


def _within(entry: Entry) -> str:
    return f" (in {entry.module})" if entry.module else ""
