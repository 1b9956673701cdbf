"""The words for each fact that a diff finds. A sentence says only what its fact holds."""

from typing import Any

from twinrun.diagnosis import facts as f
from twinrun.diagnosis.findings import Kind
from twinrun.errors import listing
from twinrun.recording.records import COPIES, DROPOUT

_UNSTEADY: dict[Kind | None, str] = {
    "initial_weights": "its initial weights differ",
    "batch_order": "its row order differs",
    "data_split": "its training rows differ",
    "dropped_samples": "its training rows differ",
    "input_values": "its inputs differ",
    "label_alignment": "its labels differ",
    "rng_stream": "it draws other random numbers",
    "evaluation": "its score differs",
    "unexplained": "its weights differ",
}
_MISUSES = {
    "left over": "adds to gradients that are left over from before",
    "missing": "has no gradients: they were cleared first, or never computed",
    "cleared early": "clears its earlier batches' gradients before it uses them",
    "left over from outside": "adds to gradients left over from a backward pass outside training",
}
_TRANSFORMS = {
    "none": "leaves the gradient as it is",
    "norm": "clips the gradient's norm to {:.5g}",
    "value": "clips each gradient to {:.5g}",
    "scale": "scales the gradient by {:.5g}",
    "other": "alters the gradient",
}
_DRAWN = {"order": "row orders", "rows": "rows", "inputs": "inputs", "dropout": "dropout masks"}


def message(fact: f.Fact) -> str:
    for words in (_of_the_start, _of_the_data, _of_chance, _of_the_model, _of_the_update, _of_the_rest):
        if text := words(fact, fact.side, *fact.values):
            return text.strip()
    raise AssertionError(f"no words for {type(fact).__name__}")


def evidence(fact: f.Fact) -> tuple[object, object]:
    """Return A's and B's value, as `diff --json` has them."""
    match fact:
        case f.OtherTransform(actions=(a, b)):
            return _transform(*a), _transform(*b)
        case f.MisusedGradient(values=(a, b)):
            return _MISUSES.get(a, "uses its own gradients"), _MISUSES.get(b, "uses its own gradients")
        case f.OtherOrder(values=(a, b)):
            return _habit(a), _habit(b)
    return fact.values


def _of_the_start(fact: f.Fact, side: str, a: Any, b: Any) -> str | None:
    match fact:
        case f.OtherStart():
            count = "all" if fact.differing == fact.tensors else f"{fact.differing} of"
            seeds = (
                f" B's seed is {b}, and A's {a}." if fact.by_seed else f" They have {b} in B, and {a} in A." * (a != b)
            )
            first = _named(fact, ", first ", 1)
            return f"The weights start from other values: {count} {fact.tensors} tensors{first}.{seeds}"
        case f.RearrangedStart():
            return f"{_named(fact, '', 1) or 'A tensor'} starts from the same values in other places."
        case f.OtherShapes():
            ours, theirs = (f"shape {shape}" if shape is not None else "no counterpart" for shape in fact.shapes)
            return (
                f"B's model has {b:,} weights and A's {a:,}. The first tensor to differ has {theirs} in B and "
                f"{ours} in A.{_named(fact, ' Without a match: ', 4, '.')}"
            )
    return None


def _of_the_data(fact: f.Fact, side: str, a: Any, b: Any) -> str | None:
    since = f"from update {fact.step:,}"
    match fact:
        case f.OtherBatchSize():
            return f"B takes {b:,} rows per update where A takes {a:,}, {since}."
        case f.OtherSplit(values=(ours, theirs), shared=shared):
            counts = f"{shared:,} are in both, {ours - shared:,} only in A and {theirs - shared:,} in B"
            return f"The runs train on different rows: {counts if shared else 'none is in both'}."
        case f.OtherDatasetSize():
            return f"B's DataLoader has {b:,} rows, and A's {a:,}."
        case f.DroppedRows(values=counts):
            which = "the last, short batch" if fact.short_batch else "the same ones each time"
            return f"{side} leaves {max(counts) - min(counts):,} of the {max(counts):,} rows out of each pass: {which}."
        case f.SkippedBatch():
            return f"{side} passes over the {fact.rows:,} rows that {_other(side)} trains on at update {fact.step:,}."
        case f.OtherOrder(values=habits):
            both_shuffle = all(habit not in ("fixed", None) for habit in habits)
            why = "both shuffle, but not alike" if both_shuffle else _habit(habits[side == "B"]) * (a != b)
            return f"{side} feeds the rows in another order, {since}{': ' * bool(why)}{why}."
        case f.OtherInputs():
            values = f": {a} in A, and {b} in B" if a else ""
            call = f" Only {fact.calls[0]} calls {fact.calls[1]} on its data." if fact.calls else ""
            return f"The inputs have other values, {since}{values}.{call}"
        case f.OtherExperience():
            return f"The runs meet other data {since}. They act on their model's output, and the weights had parted."
        case f.OtherTargets():
            return f"The same rows have other target values: {b} in B, {a} in A."
        case f.OtherLabels():
            unsteady = f" {fact.unsteady} gives one row different labels at different times." if fact.unsteady else ""
            return f"The same inputs come with other labels, {since}.{unsteady}"
    return None


def _of_chance(fact: f.Fact, side: str, a: Any, b: Any) -> str | None:
    match fact:
        case f.Unseeded():
            source = {
                "seed": f"its seed was {a} in one run and {b} in the next",
                "no seed": f"it draws from {fact.generator} without a seed",
                "seeded late": f"it draws from {fact.generator} before it sets the seed",
                "new generator": f"it makes {fact.generator} without a seed",
                "hashing": "it depends on the order of a set of strings, or on hash(). Sort the set, or export "
                "PYTHONHASHSEED",
                None: "",
            }[fact.source]
            if fact.shows_in is None:
                return f"{side} would not agree with its own rerun: {source}."
            what = _UNSTEADY.get(fact.shows_in, f"it differs in {fact.shows_in}")
            return f"{side} does not agree with its own rerun: {what}{', because ' * bool(source)}{source}."
        case f.ShiftedDraws():
            drawn = _DRAWN.get(fact.drawn, f"numbers from {fact.drawn}")
            return f"The runs draw other {drawn} from update {fact.step:,}: {_why_shifted(fact)}."
        case f.RedrawnInBackward():
            return (
                f"{side} checkpoints a block that draws random numbers, with preserve_rng_state=False. Its backward "
                "pass draws others than its forward pass, so the gradient does not belong to the loss."
            )
        case f.CompiledDraws():
            return (
                f"{side} draws random numbers within torch.compile, whose default backend makes others from the same "
                "seed than uncompiled code does. torch._inductor.config.fallback_random = True makes them alike."
            )
    return None


def _why_shifted(fact: f.ShiftedDraws) -> str:
    match fact.reason, fact.detail:
        case "workers", (a, b):
            return f"num_workers is {b} in B and {a} in A, and a worker has a copy of each generator"
        case "seed", (a, b):
            return f"B sets the seed {b} and A {a}"
        case "reseeded", _:
            return f"{fact.side} sets the seed again, which replays the generator"
        case "more draws", (how, a, b, step):
            return f"on the way to update {step:,}, B calls {how} {b:,} times and A {a:,}"
        case "extra draw", how:
            return f"in {fact.side}, {how} also draws from torch's global generator"
    if fact.detail:  # the state of a generator outside torch is read only after the step's draws
        return f"{fact.detail} stands elsewhere after it, from another seed, an extra draw or another distribution"
    return "their generators stand at different places"


def _of_the_model(fact: f.Fact, side: str, a: Any, b: Any) -> str | None:
    within = _named(fact, " in ", 1)
    match fact:
        case f.OtherPrecision():
            return f"B {'keeps its weights' if fact.of_weights else 'computes'} in {b}, and A in {a}."
        case f.SkippedUpdates():
            return f"{side}'s GradScaler skips update {fact.step:,}. In all, B skips {b:,} and A {a:,}."
        case f.Broadcast(shapes=(prediction, target)):
            return (
                f"In {side}, predictions of shape {prediction} meet targets of shape {target}. They broadcast, "
                "so every prediction is compared with every row's target."
            )
        case f.OtherModel(output_gap=gap):
            effect = (
                "the same output, but another gradient"
                if gap is None
                else f"outputs that differ by {min(gap, 9):.2g} of their size"
            )
            return f"From the same weights and rows, the models give {effect}. {_calls(fact.calls, within)}"
        case f.OtherDropout() | f.OtherNormMomentum():
            what = "drops out" if isinstance(fact, f.OtherDropout) else "updates its running statistics"
            return f"B's model {what} {_rates(b)}, and A's {_rates(a)}.{_named(fact, ' See ', 2, '.')}"
        case f.OtherNoise():
            return f"The same operations get noise of another kind: B draws it with {b}, and A with {a}."
        case f.OtherNormRows():
            return (
                f"Both update on the same number of rows, but batch normalisation{_named(fact, ' (', 3, ')')} takes "
                f"its statistics over {b:,} at a time in B and {a:,} in A: over those of one rank and one pass."
            )
        case f.TrainsInEvalMode(layer="model"):
            return (
                f"At update {fact.step:,}, {side}'s model is in evaluation mode, and computes something else{within}."
            )
        case f.TrainsInEvalMode():
            layer = fact.layer + _named(fact, " (", 3, ")")
            return (
                f"At update {fact.step:,}, {side} trains with its {layer} in evaluation mode, and {_other(side)} not."
            )
        case f.EvaluatesInTrainMode():
            when = "After training" if fact.after_training else f"Before update {fact.step:,}"
            effect = (
                "makes the result random, and shifts later masks" if fact.layer == DROPOUT else "changes its statistics"
            )
            what = f"a pass that it does not train on, with {fact.layer} in training mode"
            return f"{when}, {side} makes {what}. That {effect}."
        case f.OtherLoss():
            factor = f" B's gradient is {fact.factor:.5g} times A's." if fact.factor else ""
            losses = f"B's loss is {b:.6g} and A's {a:.6g}"
            if f"{a:.6g}" == f"{b:.6g}":
                losses = f"both losses are {a:.6g}, but their gradients differ"
            return f"From the same rows and outputs, {losses}.{factor} {_calls(fact.calls, within)}"
        case f.WithoutGrad():
            return (
                f"The operations agree, but {side} runs a layer{_named(fact, ' (', 1, ')')} under no_grad, and "
                f"{_other(side)} lets the gradient flow through it."
            )
        case f.UsesUntrainedWeights():
            return (
                f"The operations agree, but {side} gives one a weight that it does not train"
                f"{_named(fact, ' (', 1, ')')}, where {_other(side)} gives it a trained one."
            )
        case f.LonePenalty():
            return f"{side}'s loss adds a penalty of {a or b:.4g} on the weights, and {_other(side)}'s has none."
    return None


def _of_the_update(fact: f.Fact, side: str, a: Any, b: Any) -> str | None:
    step, of = f"update {fact.step:,}", _named(fact, " For ", 3, ".")
    moved = (
        f"From the same gradient, {step} moves the weights by {b:.5g} in B and {a:.5g} in A."
        if isinstance(a, float)
        else ""
    )
    match fact:
        case f.MisusedGradient():
            return f"In {side}, {step} {_MISUSES[fact.problem]}."
        case f.OtherTransform(actions=(ours, theirs)):
            habits = f"B {_transform(*theirs)}, and A {_transform(*ours)}"
            return f"After the backward pass, {habits}. That first tells at {step}."
        case f.AlteredGradient():
            return f"At {step} the loss agrees, but {side} alters the gradient, by {fact.gap:.2g} of its size."
        case f.LeftOutWeights():
            more = f" and {fact.count - 1} more" if fact.count > 1 else ""
            first = fact.modules[0] if fact.modules else f"the one of shape {fact.shape}"
            why = " No input of its reentrant checkpoint needs a gradient, so the block gets none." * fact.cut_off
            return f"{step.capitalize()} changes {b} tensors in B and {a} in A: {side} leaves out {first}{more}.{why}"
        case f.OtherRule():
            return f"B updates by {b}, and A by {a}.{of}"
        case f.OtherRate(schedules=(ours, theirs)):
            schedules = f" B's schedule is {theirs or 'none'}, and A's {ours or 'none'}." * (ours != theirs)
            before = " Until then they agree." * (fact.step > 1)
            return f"At {step} the learning rate is {b:.6g} in B and {a:.6g} in A.{before}{schedules}{of}"
        case f.LostState():
            return f"At {step}, {side}'s {fact.rule} starts afresh, without the averages that it had built up."
        case f.OtherState():
            return f"{moved} The settings agree, so the state does not."
        case f.OtherStepLength():
            return f"{moved} Both go the same way."
        case f.OtherHandRule():
            return f"{moved} The changes are not alike, so the update rules differ."
        case f.OutOfSync():
            return f"After {step}, the ranks of {side} hold different weights. Those of {_other(side)} do not."
    return None


def _of_the_rest(fact: f.Fact, side: str, a: Any, b: Any) -> str | None:
    step = f"update {fact.step:,}"
    match fact:
        case f.WeightEdit():
            when = "After the last update" if isinstance(fact, f.FinalEdit) else f"Before {step}"
            what = _named(fact, "", 3) or "weights"
            if fact.in_both:
                return f"{when}, both runs change {what} outside any update, but not alike."
            return f"{when}, {side} changes {what} outside any update, and {_other(side)} does not."
        case f.ReplacedWeights():
            return f"From {step}, {side} trains new tensors of the same shapes, which do not hold the trained values."
        case f.OtherCopies():
            what = (
                "a copy of the weights"
                if fact.name == COPIES
                else f"tensors that they do not train (of the {fact.name})"
            )
            effect = " The trained weights part at that update." * fact.used_in_training
            return f"Both runs keep {what}, and by {step} they have changed that differently.{effect}"
        case f.OtherUnusedTensors():
            return (
                f"Training agrees, but frozen weights or buffers of the {fact.name} have other values from the start."
            )
        case f.OtherStatistics() | f.StrayStatistics():
            return f"The weights agree, but batch normalisation's running statistics differ after {step}."
        case f.RecomputedStatistics():
            return (
                f"The weights agree, but the running statistics differ after {step}. {side} checkpoints a block with "
                "batch normalisation, which updates them again when the block is recomputed."
            )
        case f.RepeatedUpdate():
            return f"{side} steps again on the same gradients, from {step}. B makes {b:,} updates, and A {a:,}."
        case f.ReusedRows():
            return (
                f"Before {step}, {_other(side)} runs its model to gather more rows, and {side} goes on with those it "
                f"has. B makes {b:,} updates, and A {a:,}."
            )
        case f.OtherTurns():
            return (
                f"At {step} the runs step different optimizers. In all, B updates {_named(fact, '', 1) or 'a tensor'} "
                f"{b:,} times, and A {a:,}."
            )
        case f.MoreUpdates():
            return _more_updates(fact)
        case f.OtherScore():
            return _other_score(fact)
        case f.Unexplained():
            return _unexplained(fact)
    return None


def _more_updates(fact: f.MoreUpdates) -> str:
    few, many = sorted(fact.values)
    amount = f"{many / few:.3g} times as many" if many >= 1.5 * few else f"{many - few:,} more"
    text = f"{fact.side} makes {'at least ' * fact.at_least}{amount} updates ({many:,} against {few:,})"
    if fact.nested:
        return (
            f"{text}: between evaluations it passes over the same {fact.nested[0]:,} rows {fact.nested[1]:.0f} times."
        )
    passes = [f"{count:.3g}" for count in fact.passes or (0, 0)]
    return f"{text}: {passes[0]} passes over its rows against {passes[1]}." if passes[0] != passes[1] else f"{text}."


def _other_score(fact: f.OtherScore) -> str:
    a, b = fact.values
    if fact.lines:
        what = f"B prints {fact.lines[1]!r}, and A {fact.lines[0]!r}"
    elif fact.reason == "rows" and a == b:
        what = "the results are not from the same rows"
    else:
        what = "the predictions differ" if a is None or b is None else f"B's result is {b:.6g}, and A's {a:.6g}"
    why = {
        "weights": "The scores come from different weights, such as the best epoch's and the last one's.",
        "rows": "B scores {1:,} rows and A {0:,}, of which {2:,} are the same.".format(*fact.rows),
        "arithmetic": "They score the same rows with the same weights, so they compute or average it differently.",
        "unknown": "",
    }[fact.reason]
    return f"Training agrees, but {what}. {why}"


def _unexplained(fact: f.Unexplained) -> str:
    at, (a, b) = f"At update {fact.step:,}", fact.values
    size = f"by {fact.gap:.2g} of their size" if fact.gap < 10 else "widely"
    text = {
        "loss": f"{at} the losses differ, {b or 0:.6g} in B and {a or 0:.6g} in A.",
        "gradient": f"{at} the gradients differ {size}.",
        "update": f"{at} the gradients agree, but the updates differ {size}.",
        "sudden": f"{at} the weights part by a little. Both runs had agreed in every bit, and nothing that twinrun "
        "sees is computed in another order there, so rounding is not shown.",
        "unseen": f"{at} the weights of {fact.side} could not be read, so nothing shows that the runs agree.",
    }[fact.stage]
    drift = " Rounding had parted the weights earlier, and may have grown to this." * fact.gradual
    return f"{text}{drift} {_calls(fact.calls, _named(fact, ' in ', 1))}"


def _calls(calls: f.Calls, within: str) -> str:
    return f"Where A calls {calls[0]}, B calls {calls[1]}{',' * bool(within)}{within}." if calls else ""


def _named(fact: f.Fact, before: str, most: int, after: str = "") -> str:
    names = list(filter(None, dict.fromkeys(fact.modules)))
    return before + (names[0] if most == 1 else listing(names, most)) + after if names else ""


def _rates(rates: list[float]) -> str:
    if len(set(rates)) > 1:
        return f"at the rates {listing(map(str, rates))}"
    return f"at the rate {rates[0]}{f' in {len(rates)} layers' * (len(rates) > 1)}" if rates else "nowhere"


def _transform(action: str, number: float) -> str:
    return _TRANSFORMS[action].format(number)


def _habit(habit: str | None) -> str:
    known = {"shuffled": "it shuffles for each pass", "fixed": "it keeps one order", None: ""}
    return (
        known[habit]
        if habit in known
        else f"its {habit}"
        if "DataLoader" in str(habit)
        else f"it draws them with {habit}"
    )


def _other(side: str) -> str:
    return "A" if side == "B" else "B"
