"""Cut the run into steps. The probes report here, and nothing else holds a step's state.

A step gathers backward passes until an optimizer, or the script itself, changes the weights.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from twinrun.recording.options import Options
from twinrun.recording.recorder import shards
from twinrun.recording.recorder.checkpoints import Checkpoints
from twinrun.recording.recorder.clock import Clock
from twinrun.recording.recorder.evaluations import Evaluations
from twinrun.recording.recorder.fingerprints import digest, measure, norm, sum_of_squares
from twinrun.recording.recorder.generators import Generators, is_order
from twinrun.recording.recorder.graph import Graph
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.manual import ManualUpdate
from twinrun.recording.recorder.optimizers import Optimizers, skips_itself, unscaled_gradients
from twinrun.recording.recorder.passes import MOST_CACHED, Batch, Pass, custom_backwards, program_of
from twinrun.recording.recorder.registry import ModuleRegistry
from twinrun.recording.recorder.rows import RowLog, Rows
from twinrun.recording.recorder.seeds import Seeds
from twinrun.recording.recorder.snapshots import PendingSnapshot, Schedule
from twinrun.recording.recorder.state import State, Update, length
from twinrun.recording.recorder.tape_recorder import TapeRecorder
from twinrun.recording.recorder.transfers import Later
from twinrun.recording.recorder.untrained import Untrained
from twinrun.recording.recorder.weights import Weights
from twinrun.recording.records import WEIGHTS, Draw, Ending, OptimizerConfig, Step

_MOST_UNWRITTEN, _MOST_SECONDS_UNWRITTEN = 64, 0.5


@dataclass
class PendingStep:
    record: Step = field(default_factory=Step)
    passes: list[Pass] = field(default_factory=list)
    tensors: dict[int, Tensor] = field(default_factory=dict)  # the weights that its losses depend on, by number
    batches: list[Rows] = field(default_factory=list)
    buffers: dict[int, Tensor] = field(default_factory=dict)
    stale: dict[int, Later[float]] = field(default_factory=dict)  # the squares of gradients that were there before
    scale: Later[float] | None = None  # by which a GradScaler has multiplied the gradients
    untouched: Later[float] | Tensor | None = None  # the gradients' size, when the script first touched them
    gradient_written: bool = False
    altered_at: str | None = None  # the line that changed the gradients between two passes
    manual: ManualUpdate | None = None  # if no optimizer is known to be in charge
    measured_untrained: bool = False
    update: Update | None = None  # these two are set just before the update
    snapshot: PendingSnapshot | None = None
    later: dict[str, Later[Any]] = field(default_factory=dict)  # the record's fields whose values are on their way


class Steps:
    def __init__(
        self,
        journal: Journal,
        options: Options,
        seeds: Seeds,
        registry: ModuleRegistry,
        tape: TapeRecorder,
        on_step: Callable[[], None],
    ) -> None:
        self.journal, self.registry, self.tape, self._on_step = journal, registry, tape, on_step
        self.graph, self.clock, self.generators = Graph(journal), Clock(), Generators(seeds)
        self.weights, self.optimizers = Weights(journal, registry), Optimizers(journal)
        self.state, self.evaluations = State(journal, registry, self.weights), Evaluations(journal)
        self.schedule, self.untrained, self._rows = (
            Schedule(options.snapshots),
            Untrained(registry),
            RowLog(journal.writer),
        )
        self._checkpoints = Checkpoints(journal, options)
        self.pending = PendingStep()
        self._unwritten: list[tuple[Step, list[Rows], dict[str, Later[Any]]]] = []
        self.batch_source: tuple[int, Draw | None, Draw | None] = (-1, None, None)  # loader, order, noise
        self.hook_location: str | None = None
        self.clips: dict[str, str] = {}
        self.model_calls = 0
        self.may_have_updated = False
        self._buffers: dict[int, Tensor] = {}
        self._batches: dict[int, Batch] = {}
        self._programs: dict[tuple[int, ...], int] = {}
        self._replaces_tensors, self._written_at, self._seconds = False, 0.0, 0.0
        self._hidden: Update | None = None
        self._guard_weights, self._guard_rows = Guard(journal, WEIGHTS), Guard(journal, "some batches")
        self._guard_details = Guard(journal, "the details of some steps")
        self._guard_untrained = Guard(journal, "the tensors that are not trained")

    # Backward passes.

    def add_pass(self, one: Pass, stores: bool) -> None:
        """`stores` is false for autograd.grad, which returns the gradients."""
        self.finish_manual_update(replacements=one.weights)
        pending, record = self.pending, self.pending.record
        one.location, one.stores = self.journal.here(), stores
        if (*[earlier.key for earlier in pending.passes], one.key) not in self._programs:
            one.loops = self.journal.locations.loops()
            one.custom_backwards = custom_backwards(one.losses, self.journal.locations)
        one.losses = []
        weights = self.weights.enrol(one.weights, one.location)
        # Gradients may hold zeros, or the last step's values. Within a step, only the script can have cleared them.
        held = {n: t.grad for n, t in weights.items() if stores and t.grad is not None}
        is_again = pending.passes and stores and pending.tensors.keys() >= weights.keys()
        may_be_held = bool(held) or shards.in_use()  # FSDP2 can keep them back until the last pass
        if is_again and not (may_be_held and (pending.untouched is None or norm(held.values()))):
            if any(earlier.stores for earlier in pending.passes):  # thrown away, and not just an inner loop's
                record.discarded += sum(rows.count for rows in pending.batches)
            pending.passes, pending.batches, pending.stale = [], [], {}
        pending.stale |= {n: sum_of_squares([gradient]) for n, gradient in held.items() if n not in pending.tensors}
        if (
            pending.passes
            and pending.untouched is not None
            and length(pending.untouched) != length(self._gradient_size())
        ):
            pending.altered_at = record.gradient_location
        pending.tensors |= weights
        pending.untouched = None
        pending.passes.append(one)
        for node in one.nodes:
            if node.forward and not node.forward.trained:
                node.forward.trained = True
                self.clock.note_forward(node.forward.started)
            if node.outline:
                pending.buffers |= node.outline.buffers
            elif node.kind == "buffer" and node.tensor is not None:
                pending.buffers[id(node.tensor)] = node.tensor
        with self._guard_rows:
            self._note_batch(one)

    def after_backward(self, returned: Mapping[int, Tensor | None] | None) -> None:
        """`returned` holds autograd.grad's results, by the id of their weight."""
        pending = self.pending
        optimized = any(map(self.optimizers.holds, pending.tensors.values()))
        if optimized and self.optimizers.in_use:
            pending.manual = None
            return
        gradients = {n: t.grad if returned is None else returned.get(id(t)) for n, t in pending.tensors.items()}
        pending.manual = ManualUpdate(pending.tensors, {n: g for n, g in gradients.items() if g is not None})
        self.tape.mark("gradient", gradients.values(), anew=True)
        self._measure_untrained(pending.manual.tensors)
        if not optimized:  # else the copies can wait for a write, which will hardly come
            pending.manual.remember()

    def gradient_touched(self, writes: bool = False) -> None:
        """The line of the first write stands for all, or failing that the line of the first look."""
        pending = self.pending
        is_first = pending.untouched is None or (writes and not pending.gradient_written)
        if pending.passes and is_first:
            pending.record.gradient_location, pending.gradient_written = self.journal.here(), writes
        if pending.passes and pending.untouched is None:
            pending.untouched = self._gradient_size()

    def _gradient_size(self) -> Later[float] | Tensor:
        gradients = [tensor.grad for tensor in self.pending.tensors.values() if tensor.grad is not None]
        return self.state.size_of(gradients, self.pending.scale)

    def _note_batch(self, one: Pass) -> None:
        if one.key not in self._batches or self.schedule.looking:
            if len(self._batches) >= MOST_CACHED:
                self._batches.clear()
            self._batches[one.key] = one.find_batch()
        one.batch, record = self._batches[one.key], self.pending.record
        main = one.main
        for node in one.nodes:  # which draws chose the rows, and which put noise into the pass
            if node.draw and is_order(node.draw):
                record.order = record.order or (node.draw if node is main else None)
            elif node.draw and node.fresh and (self.journal.step or node is not main):
                record.noise = record.noise or node.draw
        record.loader, order, noise = self.batch_source
        sampling = main.forward.sampling if record.loader < 0 and main and main.forward else None
        record.order, record.noise = order or record.order or sampling, noise or record.noise
        if rows := one.rows():
            self._rows.add(self.pending.batches, *rows)
            self.tape.mark("inputs", [main.tensor if main else None])
            self.tape.mark("targets", [one.target.tensor if one.target else None])

    # Updates by an optimizer.

    def before_update(self, optimizer: Optimizer, skipped: Later[bool] | None = None) -> None:
        """The gradients are final, and the optimizer is about to use them, unless a GradScaler has `skipped` it."""
        with self._guard_weights:
            record, skipped = self.pending.record, skipped or skips_itself(optimizer)
            updated = set(self.weights.updated) if skipped else self.weights.updated
            members = self._describe_update(optimizer, lambda tensor: tensor.grad is not None)
            if skipped:
                self.pending.later["skipped"] = skipped
                if record.stateless and skipped():  # so the next update is the first
                    record.stateless, record.restarted, self.weights.updated = False, False, updated
            self.tape.mark("gradient", [tensor.grad for tensor in members.values()], anew=True)
            self._begin_update(members, unscaled_gradients(optimizer, members), {})

    def after_update(self, optimizer: Optimizer) -> None:
        record = self.pending.record
        if record.stateless and not any(optimizer.state.values()):  # plain SGD never has any
            record.stateless = record.restarted = False
        self._end_step(optimizer)

    def skip_update(self, optimizer: Optimizer) -> None:
        self.before_update(optimizer, skipped=lambda: True)
        self._end_step(optimizer)

    def before_hidden_updates(self) -> None:
        """Code that we cannot see into is about to run, and may make any optimizer step."""
        tensors = [t for o in self.optimizers for group in o.param_groups for t in group["params"] if t.requires_grad]
        members = self.weights.enrol(tensors, "")
        self._hidden = self.state.before_update(members, {n: tensor.grad for n, tensor in members.items()}, {})

    def after_hidden_update(self, optimizer: Optimizer, arguments: list[Tensor], results: list[Tensor]) -> None:
        pending = self.pending
        self._measure_untrained(self._describe_update(optimizer, lambda tensor: tensor.requires_grad))
        pending.update, pending.record.program = self._hidden, self._program()
        if not pending.passes:
            self.journal.unseen("the model and the gradients", "the whole training step is compiled")
            pending.record.loss = next((float(result.detach()) for result in results if not result.ndim), None)
            if batch := [t for t in arguments if t.ndim and t.numel() and len(t) == len(arguments[0])]:
                self._rows.add(pending.batches, len(batch[0]), batch[0], next(iter(batch[1:]), None))
        self._end_step(optimizer)

    def _describe_update(self, optimizer: Optimizer, is_member: Callable[[Tensor], bool]) -> dict[int, Tensor]:
        """Return the weights that the optimizer updates, by number."""
        pending, record = self.pending, self.pending.record
        if not self.optimizers.knows(optimizer):
            self.optimizers.note(optimizer)
        groups = [self.weights.enrol(list(filter(is_member, g["params"])), "") for g in optimizer.param_groups]
        members = groups[0] if len(groups) == 1 else {n: tensor for group in groups for n, tensor in group.items()}
        record.config = self.optimizers.config(optimizer, [list(group) for group in groups])
        self._note_stale(members)
        seasoned = next((tensor for number, tensor in members.items() if number in self.weights.updated), None)
        witness = next(iter(members.values()), None) if seasoned is None else seasoned
        record.stateless = witness is not None and self.optimizers.has_no_state(optimizer, witness)
        record.restarted = record.stateless and seasoned is not None
        self.weights.updated.update(members)
        pending.tensors |= members
        if pending.manual and pending.manual.location:  # what might have been an update by hand was an edit
            self.state.edited_from(members, pending.manual.before, pending.manual.location)
        pending.manual = None
        return members

    def _note_stale(self, numbers: Iterable[int]) -> None:
        if self.pending.stale:
            found = [self.pending.stale[number] for number in numbers if number in self.pending.stale]
            self.pending.later["stale"] = lambda: any(squares() for squares in found)

    # Updates by hand, and edits.

    def about_to_write(self, identities: list[int]) -> None:
        """The script is about to change some tensors in place: weights, or copies of them."""
        manual = self.pending.manual
        if manual and not {*map(id, manual.tensors.values())}.isdisjoint(identities):
            if not self.may_have_updated:
                self.may_have_updated, manual.location = True, self.journal.here()
                stored = {n: t.grad for n, t in manual.tensors.items() if t.grad is not None}
                manual.gradients |= stored if self.pending.untouched is not None else {}
                manual.remember()
        else:
            self.state.note_write(identities, self.journal.here())
        if any(identity in self.weights.numbers.entries for identity in identities):
            self.evaluations.before_change()

    def finish_manual_update(self, replacements: list[Tensor] | None = None) -> None:
        """End the step if the script has updated the weights by hand. Called wherever it may have finished to."""
        pending, manual = self.pending, self.pending.manual
        if not manual or not manual.before:
            return
        if not manual.location:
            self._follow_replacements(manual, replacements or [])
        self.may_have_updated, changes = False, manual.changes()
        if not manual.location and not changes:
            return
        if any(map(self.optimizers.holds, manual.tensors.values())) and not manual.goes_downhill(changes):
            return  # an optimizer has yet to step, and this is a probe uphill, as in sharpness-aware training
        with self._guard_weights:
            pending.record.config = self.journal.write(
                manual.config(changes, manual.location or pending.passes[-1].location)
            )
            self._note_stale(pending.stale)
            pending.tensors |= manual.tensors
            self.weights.updated.update(manual.tensors)
            self._begin_update(manual.tensors, manual.gradients, manual.before)
        self._end_step(None)

    def _follow_replacements(self, manual: ManualUpdate, next_weights: list[Tensor]) -> None:
        """Functional code makes new tensors in place of changing the old. The next pass shows which."""
        tensors = self.pending.tensors
        if [tensor.shape for tensor in next_weights] == [tensor.shape for tensor in tensors.values()]:
            offered = zip(tensors, next_weights, strict=True)
            new = {n: t for n, t in offered if n in manual.tensors and self.weights.numbers.get(t) is None}
            # The same values in new tensors are a copy of the model, and no update.
            if new and digest(new.values()) != digest(manual.before[number] for number in new):
                manual.tensors, self._replaces_tensors = manual.tensors | new, True
                for number, tensor in new.items():
                    self.weights.replace(number, tensor)
        elif self._replaces_tensors:  # after the last update there is no next pass
            manual.tensors |= manual.successors

    # What all updates share.

    def _begin_update(
        self, members: dict[int, Tensor], gradients: Mapping[int, Tensor | None], old_values: Mapping[int, Tensor]
    ) -> None:
        pending, record = self.pending, self.pending.record
        pending.update = self.state.before_update(members, gradients, old_values)
        pending.update.untouched = pending.untouched
        self._measure_untrained(members)
        with self._guard_details:
            self.evaluations.before_change()
            record.repeat = None if pending.passes else self.journal.here()  # it stays if the gradients are the same
            record.program = self._program()
            size = 3 * sum(t.numel() * t.itemsize for t in pending.tensors.values()) if self.schedule.looking else 0
            if (room := self.schedule.room_for(record.program, size)) is not None:
                snapshot = PendingSnapshot(self.journal.step + 1, pending.passes, self.weights.numbers, room)
                snapshot.record.hooked = self.hook_location or pending.altered_at
                snapshot.add_weights({**pending.tensors, **old_values}, gradients)
                pending.snapshot = snapshot

    def _program(self) -> int:
        key = tuple([one.key for one in self.pending.passes])
        if key and key not in self._programs:
            if len(self._programs) >= MOST_CACHED:
                self._programs.clear()
            self._programs[key] = self.journal.write(program_of(self.pending.passes))
            self.schedule.met_new_program()
        return self._programs.get(key, -1)

    def _measure_untrained(self, members: Mapping[int, Tensor]) -> None:
        if not self.pending.measured_untrained:
            self.pending.measured_untrained = True
            with self._guard_untrained:
                trained = self.state.identities.union(map(id, members.values()))
                if self.tape.has_shadows:
                    self.tape.mark("kept", self.untrained.floating(trained))
                self.pending.later["untrained"] = self.untrained.measure(
                    trained, self.state.writes, self.schedule.looking
                )

    def _end_step(self, optimizer: Optimizer | None) -> None:
        paused, pending, record, journal = self.clock.pause(), self.pending, self.pending.record, self.journal
        self.pending, self.may_have_updated = PendingStep(), False
        with self._guard_weights:
            assert pending.update is not None
            self.state.after_update(record, pending.update)
        if record.config < 0:
            record.config = journal.write(OptimizerConfig("unseen", False, [], ""))
        record.passes = len(pending.passes)
        if losses := [one.loss for one in pending.passes]:
            pending.later["loss"] = lambda: sum([loss() for loss in losses])
        record.train_mode_evaluations = self.evaluations.take_train_mode_evaluations()
        (record.draws, record.draw_counts), self._buffers = self.generators.take_draws(), pending.buffers
        with self._guard_details:
            pending.later |= self._measure_buffers()
            record.streams = self.generators.moved_streams()
            if pending.snapshot:
                self.schedule.spend(pending.snapshot.save(journal.writer, pending.tensors))
        self.tape.mark("updated", pending.tensors.values())
        journal.step += 1
        with self._guard_details:
            self._checkpoints.save(self.state.trained, optimizer)
            if self._checkpoints.follow_guide(self.state.trained, optimizer):
                self.state.take_as_given()
            if self._checkpoints.is_before_shadows:
                self._checkpoints.level_untrained(self.untrained.floating(self.state.identities))
        self.graph.end_step()
        self.weights.end_step()
        self.tape.end_step()
        self.schedule.advance(journal.step + 1)
        if len(self._unwritten) >= _MOST_UNWRITTEN or paused - self._written_at > _MOST_SECONDS_UNWRITTEN:
            self._write()
        self._unwritten.append((record, pending.batches, pending.later))
        if journal.step == 1:
            self.clock.device = next((t.device for t in self.state.trained.values() if not t.is_cpu), None)
        pending.later["micros"] = self.clock.take(paused)
        self._on_step()

    def _write(self) -> None:
        with self._guard_weights:
            self.state.catch_up()
        with self._guard_rows:
            self._rows.catch_up()
        unwritten, self._unwritten, self._written_at = self._unwritten, [], perf_counter()
        for record, batches, later in unwritten:
            with self._guard_details:
                _fill_in(record, later)
            self._seconds += sum(record.micros) / 1e6
            self._rows.write(record, batches)
            self.journal.write(record)

    def _measure_buffers(self) -> dict[str, Later[Any]]:
        if not self._buffers:
            return {}
        sums = measure(self._buffers.values())
        return {"buffers": lambda: sums().digest, "buffer_squares": lambda: sums().squares}

    def finish(self, ending: Ending) -> None:
        self.finish_manual_update()
        ending.model_calls = self.model_calls
        if not self.journal.step:
            return
        self._write()
        self._rows.save_sample()
        ending.sharded = shards.in_use()
        ending.clips = self.clips
        ending.is_padded = self._rows.is_padded
        self.evaluations.before_change()
        ending.seconds = self._seconds + sum(self.clock.take(self.clock.pause())()) / 1e6
        ending.train_mode_evaluations = self.evaluations.take_train_mode_evaluations()
        _fill_in(ending, self._measure_buffers())
        self.state.finish(ending)
        ending.untrained = self.untrained.measure(self.state.identities, self.state.writes, looking=True, at_end=True)()


def _fill_in(record: Step | Ending, fields: Mapping[str, Later[Any]]) -> None:
    for name, value in fields.items():
        setattr(record, name, value())
