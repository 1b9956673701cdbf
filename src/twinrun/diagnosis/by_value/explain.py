"""Find where two tapes part, confirm it by a transplant, and go on to the next place."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from twinrun.diagnosis import tolerances
from twinrun.diagnosis.by_value import gaps, transplant, walk
from twinrun.diagnosis.by_value.blur import exact_runs
from twinrun.diagnosis.by_value.description import Proof, describe
from twinrun.diagnosis.by_value.matching import Both, Run, distance
from twinrun.diagnosis.by_value.results import unmatched_results, widest_gap
from twinrun.diagnosis.by_value.transplant import Fetch, Plan, Transplants
from twinrun.diagnosis.by_value.walk import Parting
from twinrun.diagnosis.facts import Fact
from twinrun.recording.records import own_line
from twinrun.recording.tape import Entry, Role, Tape, with_like_results

Rerun = Callable[[Transplants], Tape | None]  # runs B again with some values replaced, if it can
_MOST_ROUNDS = 4  # of finding a place, and giving B the values of A there


@dataclass
class Comparison:
    """Two tapes of one step, or of two scripts that never train. If both have shadows, those are what is compared."""

    a: Run
    b: Run
    computed: tuple[Run, Run]  # with the scripts' own values. Without shadows, these are `a` and `b`
    step: int
    of_results: bool  # else of the loss, the gradient and the update
    rerun: Rerun = lambda transplants: None
    fetch: Fetch = lambda serials: None
    coarsest: float = 0.0
    given: Transplants = field(default_factory=dict)  # to B, so far
    by_position: bool = False  # each result stands for the other run's of the same number
    is_window: bool = False  # the tapes hold only a stretch of the runs, up to one result
    masked: Parting | None = None  # a difference that the transplants have kept from the results
    loss_differs: bool = False  # by the records. Else a loss that gives the same gradient counts as the same
    like_gradients: list[tuple[int, int]] = field(default_factory=list)  # of one tensor, by their places in the marks
    drifted: bool = False  # rounding had parted the runs before this step
    kept_differs: bool = False  # by the shadows' sums. Else what only one run keeps beside its weights would count

    @staticmethod
    def of(a: Tape, b: Tape, step: int, of_results: bool, coarsest: float = 0.0, drifted: bool = False) -> "Comparison":
        if of_results and not step:
            a, b = with_like_results(a, b)
        computed = first, second = Run.pair(a, b, coarsest)
        if a.has_shadows and b.has_shadows:
            first, second = exact_runs(a, b, coarsest, drifted)
        elif step > 1:
            weights = [p for p in second.ancestors(b.marked("loss") + b.marked("result")) if b[p].weight]
            apart = [gap for gap in map(second.distance, weights) if gap < tolerances.DRIFTED]
            first.drift = second.drift = sorted(apart)[len(apart) // 2] if apart else 0.0
        return Comparison(first, second, computed, step, of_results, coarsest=coarsest, drifted=drifted)

    @property
    def has_shadows(self) -> bool:
        return self.b.blur is not None

    @property
    def pairs(self) -> list[Both] | None:
        """The results that stand for each other, if that is known."""
        if not (self.by_position and self.of_results):
            return None
        return list(zip(self.a.tape.marked("result"), self.b.tape.marked("result"), strict=False))

    def differs(self, rescaled: bool = False) -> bool:
        """Whether the shadows show other mathematics. `rescaled`: the update rules undo another gradient."""
        a, b = self.a, self.b
        a.tolerance = b.tolerance = math.inf
        if self.of_results:
            return self._of_results() is not None
        if self.within_rounding() or (self.loss_differs and self._other_losses()):
            return True
        if self.kept_differs and gaps.is_beyond_rounding(a, b, "kept"):
            return True
        if gaps.is_beyond_rounding(a, b, "updated"):
            return True
        return not rescaled and (gaps.is_beyond_rounding(a, b, "gradient") or self._unlike_gradients() is not None)

    def blind_spot(self) -> float:
        """Return how large a change could hide here, as a share of a value. It is 0 where the shadows are exact."""
        role: Role = "result" if self.of_results else "gradient"
        return gaps.blind_spot(self.a, self.b, role)

    def parting(self) -> Parting | None:
        a, b = self.a, self.b
        a.tolerance = b.tolerance = math.inf
        if self.of_results:
            return self.masked or self._of_results()
        if not (a.tape.marked("loss") and b.tape.marked("loss")):
            return None
        losses = a.tape.marked("loss")[0], b.tape.marked("loss")[0]
        gradients = self._furthest("gradient")
        if a.tape.marked("gradient") and not gradients and not self.loss_differs:
            return self.within_rounding() or self._cut_without_update(losses) or self._after_gradients()
        if other_losses := self._other_losses():
            return self._earlier(walk.locate(a, b, "loss", other_losses))
        return (
            self.within_rounding()
            or walk.lone_cut(a, b, losses)
            or (walk.locate(a, b, "gradient", gradients) if gradients else None)
        )

    def within_rounding(self) -> Parting | None:
        role: Role = "result" if self.of_results else "loss"
        pairs = zip(self.a.tape.marked(role)[-1:], self.b.tape.marked(role)[-1:], strict=False)
        return next(filter(None, (walk.within_rounding(self.a, self.b, role, pair) for pair in pairs)), None)  # type: ignore[arg-type]

    def causes(self) -> list[Fact]:
        """Each is found with the values of those before it replaced, so none is a consequence of another."""
        found: list[Fact] = []
        comparison: Comparison | None = self
        for _ in range(_MOST_ROUNDS):
            if comparison is None or (parting := comparison.parting()) is None:
                break
            # After a transplant, the same call with other inputs may only show that something was left out of it.
            if comparison.given and found and parting.reason == "nothing":
                break
            needs_proof = bool(comparison.given) and parting.reason in ("operand", "nothing")
            fact, comparison = comparison.confirm(parting)
            is_new = not any(fact.places[0] == earlier.places[0] for earlier in found)
            if is_new and (fact.confirmed or not needs_proof):
                found.append(fact)
        return found

    def may_part_in_attention(self) -> bool:
        """Whether a fused attention hides what the other run spells out, or is itself where the runs part."""
        parting = self.parting()
        if parting is None:
            return False
        if self.a[parting.at[0]].is_fused_attention or self.b[parting.at[1]].is_fused_attention:
            return True
        in_a = any(self.a[position].is_fused_attention for position in parting.regions[0])
        in_b = any(self.b[position].is_fused_attention for position in parting.regions[1])
        return in_a != in_b

    def has_same_batch(self) -> bool:
        """Whether the batch of one run, just as it is, also leads to the other's loss."""

        def is_also_used(run: Run) -> bool:
            used = run.other.ancestors(run.other.tape.marked("loss"))
            batch = run.tape.marked("inputs")
            return bool(batch) and all(not used.isdisjoint(run.twins(position)) for position in batch)

        as_many_passes = len(self.a.tape.marked("loss")) == len(self.b.tape.marked("loss"))
        return as_many_passes and (is_also_used(self.a) or is_also_used(self.b))

    def parts_in_unseen_state(self) -> bool:
        """Whether the runs part at a tensor that was last written in a step that is not on the tapes."""
        parting = self.parting()
        entries = [run[run.original(run.of(parting.at))] for run in (self.a, self.b)] if parting else []
        return any(
            not (entry.operation or entry.inputs or entry.weight) and entry.phase != "python" for entry in entries
        )

    def parts_at_draws(self) -> bool:
        return (parting := self.parting()) is not None and self.a[parting.at[0]].random and self.b[parting.at[1]].random

    def out_of_step(self) -> tuple[str, str] | None:
        """Return a side and a line of both scripts that only this side runs in this step."""

        def texts(tape: Tape, entries: list[Entry]) -> dict[str, str]:
            lines = (own_line(entry.location) for entry in entries if entry.phase == "forward")
            return {tape.sources.get(line, ""): line for line in lines}

        for run in (self.b, self.a):
            own, other_tape = run.tape, run.other.tape
            earlier, now = other_tape.entries[: other_tape.last_step], other_tape.entries[other_tape.last_step :]
            passed_over = texts(other_tape, earlier).keys() - texts(other_tape, now).keys()
            for text, line in texts(own, own.entries[own.last_step :]).items():
                if text in passed_over:
                    return run.name, line
        return None

    def with_level_start(self, with_batch: bool) -> "Comparison | None":
        """Return the comparison in which B has A's start, if that can be had."""
        return self._with(transplant.level_start(self.a, self.b, with_batch))

    def weights_parting(self, weights: Both) -> Parting:
        """Walk back from two initial weights, to what made them differ."""
        return walk.locate(self.a, self.b, "loss", weights)

    def has_same_loss(self) -> bool:
        return bool(self.b.tape.marked("loss")) and self._other_losses() is None

    def accounts_for(self, gap: float) -> bool:
        """Whether the results on these tapes lie about as far apart as those of the untaped runs did."""
        a, b = self.computed
        pairs = unmatched_results(a, b) if self.pairs is None else self.pairs
        return gap <= tolerances.OTHER_KERNELS * widest_gap(a, b, pairs)

    def _results(self) -> list[Both]:
        return unmatched_results(self.a, self.b) if self.pairs is None else self.pairs

    def unconfirmed(self, parting: Parting) -> Fact:
        return describe(self.a, self.b, self.step, parting, None, "untried")

    def confirm(self, parting: Parting) -> tuple[Fact, "Comparison | None"]:
        """Return the cause, and the comparison in which to look for the next."""
        plans = list(transplant.plans(self.a, self.b, parting)) if parting.reason not in ("cut", "dtype") else []
        proof: Proof = "untried"
        for plan in plans:
            if (after := self._with(plan)) is None:
                break
            if not after._still_differs(parting):
                proof = "window" if self.is_window else parting.stage
                after.masked = after._masked_by(self, parting)
                # Where B has been given only data or constants, its gradient and its update can be judged too.
                goes_on = after.masked or not (self.of_results or any(self.b[y].needs_grad for _, y in plan.pairs))
                return describe(self.a, self.b, self.step, parting, plan, proof), after if goes_on else None
            if after._has_rejoined(self, plan):
                return describe(self.a, self.b, self.step, parting, plan, "rejoined"), after
            proof = "failed"
        return describe(self.a, self.b, self.step, parting, next(iter(plans), None), proof), None

    def _of_results(self) -> Parting | None:
        a, b = self.a, self.b
        roots = next((pair for pair in self._results() if walk.differ(a, b, pair)), None)
        if roots is None:
            return self.within_rounding()
        parting = walk.locate(a, b, "result", roots)
        return walk.other_draw(a, b, parting) or self._earlier(parting)

    def _after_gradients(self) -> Parting | None:
        if updated := self._furthest("updated"):
            return walk.locate(self.a, self.b, "updated", updated)
        if self.kept_differs and (kept := self._furthest("kept")):
            return walk.locate(self.a, self.b, "kept", kept)
        return None

    def _earlier(self, parting: Parting) -> Parting:
        """Where the walk ends at no reason, a type or a constant may have made a difference that has grown since."""
        small = (
            walk.within_rounding(self.a, self.b, parting.stage, parting.roots) if parting.reason == "nothing" else None
        )
        return small or parting

    def _cut_without_update(self, losses: Both) -> Parting | None:
        """All of B's gradients agree, but one run may lack some. In training, the records of the update show that."""
        counts = {len(run.tape.marked("gradient")) for run in (self.a, self.b)}
        return walk.lone_cut(self.a, self.b, losses) if len(counts) > 1 and not self.step else None

    def _other_losses(self) -> Both | None:
        """Losses may be cut up in other ways, as by accumulation. Then their totals tell."""
        first, second = ([run[p] for p in run.tape.marked("loss")] for run in (self.a, self.b))
        pairs = list(zip(self.a.tape.marked("loss"), self.b.tape.marked("loss"), strict=False))
        if len(first) == len(second) or not pairs:
            return next((pair for pair in pairs if walk.differ(self.a, self.b, pair)), None)
        totals = (sum(entry.sums[-1] for entry in losses if entry.sums) for losses in (first, second))
        return None if math.isclose(*totals, rel_tol=self.b.limit(pairs[0][1])) else pairs[0]

    def _furthest(self, role: Role) -> Both | None:
        """Of the gradients or the new weights, return the two that are furthest apart, if that is more than rounding.

        Distances count against all of them together, as a small tensor may hold nothing but rounding errors.
        """
        a, b = self.a, self.b
        first, second = a.tape.marked(role), b.tape.marked(role)
        total = math.hypot(*(b[y].length for y in second)) or 1

        def error(y: int) -> float:
            # If the runs update other sets of weights, the records say so. A may still have computed this one.
            apart = b.distance_to(y, first) if len(first) == len(second) else b.distance(y)
            return math.inf if apart and not b[y].is_finite else min(apart, 1) * (b[y].length / total or 1)

        y = max(second, key=error, default=None)
        if y is None or not first or error(y) <= b.floor(y) * (1 if role == "gradient" else 1 / 8):
            return self._unlike_gradients() if role == "gradient" else None
        x = first[second.index(y)] if len(first) == len(second) else first[0]
        return (x if a[x].size == b[y].size else min(first, key=lambda x: distance(a[x], b[y]))), y

    def _unlike_gradients(self) -> Both | None:
        """Where it is known which gradients belong together, no other can stand in for one."""
        a, b = self.a, self.b
        first, second = a.tape.marked("gradient"), b.tape.marked("gradient")
        total = math.hypot(*(b[y].length for y in second))
        for x, y in ((first[i], second[j]) for i, j in self.like_gradients if i < len(first) and j < len(second)):
            if min(distance(a[x], b[y]), 2) * max(a[x].length, b[y].length) > b.limit(y) * total:
                return x, y
        return None

    def _with(self, plan: Plan) -> "Comparison | None":
        if not (transplants := plan.transplants(self.a, self.b, self.fetch)):
            return None
        given = self.given | transplants
        if (tape := self.rerun(given)) is None:
            return None
        runs = Comparison.of(self.computed[0].tape, tape, self.step, self.of_results, self.coarsest, self.drifted)
        return replace(self, a=runs.a, b=runs.b, computed=runs.computed, given=given, loss_differs=False, masked=None)

    def _masked_by(self, before: "Comparison", parting: Parting) -> Parting | None:
        """B has been given A's values at each call of a line. That hides a fault in what later calls are given."""
        if parting.stage != "result" or not all(map(before.b.is_shared, before.b.inputs(parting.at[1]))):
            return None
        positions = {entry.serial: position for position, entry in enumerate(self.b.tape.entries)}
        for x, earlier in transplant.later_calls(before.a, before.b, parting.at):
            for y in self.b.inputs(positions.get(before.b[earlier].serial, 0)):
                alike = [source for source in self.a.ancestors([x]) if self.a[source].size == self.b[y].size]
                if alike and not self.b.is_shared(y):
                    found = walk.locate(self.a, self.b, "result", (max(alike), y))
                    return found if found.reason == "call" else None
        return None

    def _still_differs(self, parting: Parting) -> bool:
        """A line that computes something else also has another gradient, so a forward pass is judged by its end."""
        if parting.stage == "result":
            is_unfinished = not self.b.tape.marked("result")
            return is_unfinished or any(walk.differ(self.a, self.b, pair) for pair in self._results())
        if parting.stage == "loss":
            return not self.has_same_loss()
        return not self.b.tape.marked(parting.stage) or self._furthest(parting.stage) is not None

    def _has_rejoined(self, before: "Comparison", plan: Plan) -> bool:
        """Whether B has computed from the transplants a value of A's that it lacked before."""
        given = {before.b[y].serial for _, y in plan.pairs}
        places = {entry.serial: position for position, entry in enumerate(before.b.tape.entries) if _computes(entry)}
        touched: set[int] = set()
        for position, entry in enumerate(self.b.tape.entries):
            if entry.serial in given or not touched.isdisjoint(entry.inputs):
                touched.add(position)
                is_new = entry.serial in places and entry.serial not in given and self.b.is_shared(position)
                if is_new and not before.b.is_shared(places[entry.serial]):
                    return True
        return False


def _computes(entry: Entry) -> bool:
    return entry.serial > 0 and not entry.rearranges and entry.size > 1 and entry.phase == "forward"
