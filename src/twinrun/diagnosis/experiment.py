"""Give B's recorded program A's weights and A's rows, and see what it computes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from twinrun.diagnosis.pair import Pair, factor_between, gap, is_transposed
from twinrun.diagnosis.replay import Array, Replayed, replay
from twinrun.trace.operations import is_loss, short_name
from twinrun.trace.records import Snapshot, Value
from twinrun.trace.trace import Arrays

SAME = 1e-5  # replays are in double precision, but their constants were rounded to single


@dataclass
class Subject:
    snapshot: Snapshot
    arrays: Arrays

    @property
    def values(self) -> list[Value]:
        return self.snapshot.values

    @cached_property
    def last_layer(self) -> int:
        return max((index for index, value in enumerate(self.values) if value.layer and value.shape), default=-1)

    @cached_property
    def output(self) -> int:
        """The operation that gives the model's output: the last within a module, before any loss."""
        output = self.last_layer
        for index, value in enumerate(self.values[output + 1 :], start=output + 1):
            if value.kind == "op" and (
                not value.in_model or is_loss(short_name(value.name)) or self._meets_target(value)
            ):
                break
            output = index if value.kind == "op" and value.shape else output
        return output

    def _meets_target(self, value: Value) -> bool:
        operands = [item["value"] for item in value.args if isinstance(item, dict) and "value" in item]
        return any(self.values[index].role == "target" and self.values[index].primary for index in operands)

    def feeds(self, role: str) -> list[int]:
        return [index for index, value in enumerate(self.values) if value.primary and value.role == role]

    @cached_property
    def rows(self) -> int:
        return sum(
            self.values[index].shape[0]
            for index in self.feeds("target") or self.feeds("input")
            if self.values[index].shape
        )

    @cached_property
    def side_feeds(self) -> list[int]:
        """Operands beside the main input and target that change from batch to batch: masks, noise, carried state."""
        sizes = {
            self.values[index].shape[0]
            for role in ("input", "target")
            for index in self.feeds(role)
            if self.values[index].shape
        }
        return [
            index
            for index, value in enumerate(self.values)
            if value.kind in ("state", "buffer")
            or (
                value.kind == "data"
                and not value.primary
                and (sizes & set(value.shape[:2]) or value.random and self.snapshot.step > 1)
            )
        ]

    def run(self, injected: tuple[int, Array] | None = None) -> Replayed | None:
        return replay(self.snapshot, self.arrays, {self.last_layer, self.output}, injected)

    def reproduces_itself(self, tolerance: float, has_dropout: bool) -> bool:
        """Custom autograd functions and compiled modules are not recorded well enough to run again."""
        result = None if any(value.kind == "opaque" for value in self.values) else self.run()
        if result is None or self.snapshot.loss is None:
            return False
        reaches_all = all(
            g.any() or not self.arrays[f"gradient{n}"].any() or has_dropout for n, g in result.gradients.items()
        )
        lost_grad = any(value.layer and not value.with_grad for value in self.values) or any(
            not v.with_grad and v.kind == "op" for v in self.values
        )
        right_loss = has_dropout or math.isclose(result.loss, self.snapshot.loss, rel_tol=10 * tolerance, abs_tol=1e-6)
        return right_loss and (reaches_all or not lost_grad)


@dataclass(frozen=True)
class Outcome:
    """What differs when both programs get the same operands. None where the experiment could not tell."""

    layers: bool | None
    outputs: bool | None
    gradients: bool | None
    loss_function: bool | None  # given the same output
    factor: float | None  # B's gradient against A's, if it is a multiple
    losses: tuple[float, float]
    output_gap: float


def experiment(pair: Pair, a: Subject, b: Subject, same_rows: bool) -> Outcome | None:
    """Try each fair way to share the operands. The programs differ only if they do under all of them."""
    a, b = _share_weights(pair, a, b)
    trials = [(a, b)] if same_rows else []
    trials += [(a, _lend(a, b, a.rows, keep_own=same_rows)), (_lend(b, a, b.rows, keep_own=same_rows), b)]
    if a.rows != b.rows:
        # A batch size may be fixed within the program, as in sum() / len(x). Then repeat a few rows to fill each.
        few = math.gcd(a.rows, b.rows)
        trials.append((_lend(a, a, a.rows, few), _lend(a, b, b.rows, few)))
    updated = pair.a.updated(a.snapshot.step), pair.b.updated(b.snapshot.step)
    shared = {n: m for n, m in pair.partners.items() if n in updated[0] and m in updated[1]} if pair.same_shapes else {}
    outcomes = [outcome for x, y in trials if x and y and (outcome := _compare(x, y, shared, pair.same_shapes))]
    for outcome in outcomes:
        summed = (
            a.rows != b.rows
            and outcome is outcomes[-1]
            and math.isclose(outcome.factor or 0, b.rows / a.rows, rel_tol=1e-4)
        )
        if outcome.gradients is False or (summed and len(outcomes) == 1):
            return replace(outcome, gradients=False)
    return min(outcomes, key=lambda o: (bool(o.layers), bool(o.loss_function), o.gradients is None), default=None)


def _compare(a: Subject, b: Subject, shared: dict[int, int], same_shapes: bool) -> Outcome | None:
    ours, theirs = a.run(), b.run()
    if ours is None or theirs is None:
        return None

    def differ(first: int, second: int) -> float:
        x, y = ours.values.get(first), theirs.values.get(second)
        if x is None or y is None or not same_shapes:
            return math.nan
        count = min(x.size, y.size)  # with several passes, or repeated rows, the last rows correspond
        return min(gap(x.ravel()[-count:], y.ravel()[-count:]), gap(np.sort(x, axis=None), np.sort(y, axis=None)))

    gradients = factor = None
    if pairs := [
        (ours.gradients[n], theirs.gradients[m])
        for n, m in shared.items()
        if n in ours.gradients and m in theirs.gradients
    ]:
        turned = [
            is_transposed(a.arrays[f"before{n}"], b.arrays[f"before{m}"])
            for n, m in shared.items()
            if n in ours.gradients and m in theirs.gradients
        ]
        first = np.concatenate([x.T if turn else x for (x, _), turn in zip(pairs, turned, strict=True)], axis=None)
        second = np.concatenate([y for _, y in pairs], axis=None)
        gradients, factor = gap(first, second) > SAME, factor_between(first, second, SAME)

    loss_function, losses = None, (ours.loss, theirs.loss)
    if len(a.snapshot.losses) == len(b.snapshot.losses) == 1:
        for cut_a, cut_b in ((a.output, b.output), (a.last_layer, b.last_layer)):
            if cut_a in ours.values and loss_function is not False:
                x, y = a.run((cut_a, ours.values[cut_a])), b.run((cut_b, ours.values[cut_a]))
                if x and y and x.injected_gradient is not None and y.injected_gradient is not None:
                    loss_function, losses = gap(x.injected_gradient, y.injected_gradient) > SAME, (x.loss, y.loss)
    layers, outputs = differ(a.last_layer, b.last_layer), differ(a.output, b.output)
    verdicts = [None if math.isnan(distance) else distance > SAME for distance in (layers, outputs)]
    return Outcome(verdicts[0], verdicts[1], gradients, loss_function, factor, losses, outputs)


def _share_weights(pair: Pair, a: Subject, b: Subject) -> tuple[Subject, Subject]:
    ours, theirs = dict(a.arrays), dict(b.arrays)
    random = np.random.default_rng(0)
    for n, m in pair.partners.items() if pair.same_shapes else ():
        if f"before{n}" in ours and f"before{m}" in theirs:
            values, turn = ours[f"before{n}"], is_transposed(ours[f"before{n}"], theirs[f"before{m}"])
            if not np.ptp(values):  # a layer that starts at zero would hide all that comes before it
                values = ours[f"before{n}"] = values + 0.05 * random.standard_normal(values.shape)
            theirs[f"before{m}"] = (values.T if turn else values).reshape(theirs[f"before{m}"].shape)
    return Subject(a.snapshot, ours), Subject(b.snapshot, theirs)


def _lend(
    lender: Subject, taker: Subject, rows: int, period: int | None = None, keep_own: bool = False
) -> Subject | None:
    """Give `taker` the lender's batch, as `rows` rows: all of them, or the first `period` again and again."""
    arrays, values = dict(taker.arrays), list(taker.values)
    groups = [(lender.feeds(role), taker.feeds(role)) for role in ("input", "target")]
    side = [
        [i for i in s.side_feeds if not keep_own or s.values[i].kind != "data" or s.values[i].random]
        for s in (lender, taker)
    ]
    if len(side[0]) == len(side[1]):
        groups += [([ours], [theirs]) for ours, theirs in zip(*side, strict=True)]
    elif not keep_own and any(
        s.values[i].kind != "buffer" for s, feeds in zip((lender, taker), side, strict=True) for i in feeds
    ):
        return None
    for sources, places in groups:
        given = [lender.arrays[f"value{index}"] for index in sources]
        owned = [arrays[f"value{index}"] for index in places]
        if not given or not owned or any(x.ndim == 0 for x in given + owned):
            if bool(given) != bool(owned) and not keep_own:
                return None
            continue
        flat = np.concatenate(given, axis=None)
        if flat.size == sum(x.size for x in owned) and not period:
            parts = np.split(flat, np.cumsum([x.size for x in owned])[:-1])
            shapes = [x.shape for x in owned]
        elif (
            flat.size * taker.rows == sum(x.size for x in owned) * lender.rows
            and len(owned) == 1
            and len(owned[0]) == taker.rows
        ):
            table = flat.reshape(lender.rows, -1)[: period or rows]
            parts, shapes = [np.resize(table, (rows, table.shape[1]))], [(rows, *owned[0].shape[1:])]
        elif keep_own or (period and flat.size == owned[0].size):
            continue
        else:
            return None
        for index, part, shape in zip(places, parts, shapes, strict=True):
            arrays[f"value{index}"] = part.reshape(shape).astype(arrays[f"value{index}"].dtype)
    if rows != taker.rows:  # an injected output must take the new number of rows
        values = [replace(v, shape=[-1, *v.shape[1:]]) if v.kind == "op" and v.shape else v for v in values]
    return Subject(replace(taker.snapshot, values=values), arrays)
