"""Cut the run into steps. A step gathers backward passes until an optimizer, or the script, changes the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from twinrun.trace.recording.echo import Echo
from twinrun.trace.recording.evaluations import Evaluations
from twinrun.trace.recording.fingerprints import as_array, digest, dot, norm, sketch, unwrap
from twinrun.trace.recording.graph import Graph, Node
from twinrun.trace.recording.passes import Pass, Roles, summarise
from twinrun.trace.recording.randomness import Randomness
from twinrun.trace.recording.rules import Arrays, Rules, has_no_state
from twinrun.trace.recording.session import Session
from twinrun.trace.recording.shortcuts import Shortcuts
from twinrun.trace.recording.snapshots import Snapshots, describe_step
from twinrun.trace.recording.watcher import is_order
from twinrun.trace.recording.weights import Weights
from twinrun.trace.recording.writer import ROW_BYTES
from twinrun.trace.records import MODULUS, Draw, Snapshot, Step

_MOST_PROGRAMS_KEPT = 256


@dataclass
class Clock:
    """Seconds spent in the present step."""

    began: float | None = None
    data: float = 0.0
    compute: float = 0.0
    own: float = 0.0  # the recorder's
    total: float = 0.0  # of all steps

    def take(self) -> tuple[int, int, int]:
        now = perf_counter()
        if self.began is None:  # what came before the first step is set-up
            self.began, self.data = now - self.compute - self.own, 0.0
        spent = max(now - self.began - self.own, self.data + self.compute)
        micros = int(1e6 * self.data), int(1e6 * self.compute), int(1e6 * (spent - self.data - self.compute))
        self.began, self.total = now, self.total + spent
        self.data = self.compute = self.own = 0.0
        return micros


@dataclass
class Draft:
    """The step that is under way."""

    step: Step = field(default_factory=Step)
    tensors: dict[int, Tensor] = field(default_factory=dict)  # the weights that its losses depend on, by number
    sketches: dict[bytes, None] = field(default_factory=dict)
    buffers: dict[int, Tensor] = field(default_factory=dict)
    stale: set[int] = field(default_factory=set)
    digest: int = 0
    norm: float | None = None  # of the gradients, when the script first touched them
    by_hand: bool = False
    before: Arrays = field(default_factory=list)  # these three only for a hand-written update
    gradients: Arrays = field(default_factory=list)
    site: str = ""
    snapshot: tuple[Snapshot, dict[str, NDArray[Any]]] | None = None


class Recorder:
    def __init__(self, session: Session) -> None:
        self.session, self.writer, self.sites = session, session.writer, session.sites
        self.graph, self.clock = Graph(), Clock()
        self.weights = Weights(self.writer)
        self.rules = Rules(self.writer, self.weights)
        self.randomness = Randomness(session.seeds)
        self.evaluations = Evaluations(self)
        self.snapshots = Snapshots(self.writer.folder, session.options.snapshots)
        self.shortcuts = Shortcuts(session.options.snapshots)
        self.echo = Echo(self)
        self.passes: list[Pass] = []
        self.draft = Draft()
        self.may_have_updated = False
        self.changes = 0  # counts writes to weights outside optimizers
        self.hook_site: str | None = None
        self.batch_source: tuple[int, Draw | None, Draw | None] = (-1, None, None)  # loader, order, noise
        self._buffers: dict[int, Tensor] = {}
        self._roles: dict[int, Roles] = {}
        self._programs: dict[tuple[int, ...], int] = {}
        self.last_weights: list[int] = []
        self.digest = 0  # of those, after the last step that has been written
        self._addresses: set[int] = set()
        self.edit_site: str | None = None
        self._replaces_tensors = False

    # What the watcher and the hooks report.

    def backward(
        self, losses: list[Tensor], wanted: list[Tensor] | None, run: Callable[[], Any], already_run: bool = False
    ) -> Any:
        """`wanted` is for autograd.grad, which returns the gradients in place of storing them."""
        entered = perf_counter()
        self.echo.write_kept()
        one = Pass(losses, [self.graph.operand(loss) for loss in losses], self.rules.is_optimized)
        if not one.weights or (wanted is not None and not {*map(id, wanted)} & {*map(id, one.weights)}):
            return run()  # a gradient for the inputs alone
        self.settle(replacements=one.weights)
        forward_began = self._add(one, stores=wanted is None and not already_run)
        started = perf_counter()
        result = run()
        ended = perf_counter()
        draft = self.draft
        if draft.by_hand:
            returned = dict(zip(map(id, wanted), result, strict=True)) if wanted else None
            draft.gradients = self._gradients(returned)
        self.clock.compute += entered - max(forward_began, self.clock.began or 0) + ended - started
        self.clock.own += started - entered + perf_counter() - ended
        return result

    def gradient_touched(self) -> None:
        if self.passes and self.draft.norm is None:
            self.draft.norm, self.draft.step.gradient_site = norm(self._stored_gradients()), self.sites.here()

    def about_to_change(self, tensors: list[Tensor]) -> None:
        if any(self.weights.numbers.get(t) is not None or _address(t) in self._addresses for t in tensors):
            self.changes += 1
            if not (self.passes and self.draft.by_hand):
                self.edit_site = self.edit_site or self.sites.here()
            elif not self.may_have_updated:
                self.may_have_updated, self.draft.site = True, self.sites.here()
                if self._note_gradients():
                    self.draft.gradients = self._gradients(None)

    def before_update(self, optimizer: Optimizer) -> None:
        """The gradients are final, and the optimizer is about to use them."""
        started, draft = perf_counter(), self.draft
        self.echo.write_kept()
        groups = [[t for t in group["params"] if t.grad is not None] for group in optimizer.param_groups]
        members = [self._enrol(group, "") for group in groups]
        draft.step.setup = self.rules.of_optimizer(optimizer, members)
        updated = [number for numbers in members for number in numbers]
        draft.step.stale = not draft.stale.isdisjoint(updated)
        seasoned = next((number for number in updated if number in self.weights.updated), None)
        draft.step.restarted = seasoned is not None and has_no_state(optimizer, draft.tensors[seasoned])
        self.weights.updated.update(updated)
        self.edit_site = self.edit_site or draft.site or None
        self._note_gradients()
        self._begin_update(self.weights.arrays(list(draft.tensors.values())), None)
        self.clock.own += perf_counter() - started

    def after_update(self, optimizer: Optimizer) -> None:
        self.draft.step.restarted &= any(optimizer.state.values())  # plain SGD never has any
        weights, passes, step = list(self.draft.tensors.values()), self.passes, self.draft.step
        self._end_step(self.weights.arrays(weights), simple=len(passes) == 1)
        if len(passes) == 1 and passes[0].shortcut:
            self.echo.learn(passes[0], step, optimizer, weights)

    def settle(self, operands: list[Tensor] | None = None, replacements: list[Tensor] | None = None) -> None:
        """End the step if the script has updated the weights by hand. Called wherever it may have finished to."""
        draft = self.draft
        if not (self.passes and draft.by_hand):
            return
        if operands and not any(self.graph.operand(tensor).kind == "data" for tensor in operands):
            return  # a product within the update, not the next forward pass
        if not draft.site:
            self._follow_replacements(replacements or [])
        after = self.weights.arrays(list(draft.tensors.values()))
        self.may_have_updated = False
        changes = [new - old for old, new in zip(draft.before, after, strict=True)]
        if not draft.site and not any(change.any() for change in changes):
            return
        if any(map(self.rules.is_optimized, draft.tensors.values())) and not dot(changes, draft.gradients) < 0:
            return  # an optimizer has yet to step, and this is a probe uphill, as in sharpness-aware training
        site = draft.site or self.passes[-1].site
        draft.step.setup = self.rules.of_hand(list(draft.tensors), draft.before, draft.gradients, after, site)
        draft.step.stale = bool(draft.stale)
        self.weights.updated.update(draft.tensors)
        self._begin_update(draft.before, draft.gradients)
        self._end_step(after)

    def finish(self) -> dict[str, Any]:
        """Return the Ending's fields."""
        self.echo.write_kept()
        self.settle()
        self.snapshots.save_sample()
        strays = self.evaluations.end_step()
        self.clock.take()
        return {
            "steps": self.graph.step,
            "buffers": self._buffer_digest(),
            "strays": strays,
            "seconds": self.clock.total,
        }

    # The making of a step.

    def _add(self, one: Pass, stores: bool) -> float:
        """Add a pass to the step, and return when its forward pass began."""
        draft, step = self.draft, self.draft.step
        one.site = "" if one.shortcut else self.sites.here()
        if one.key not in self._roles:
            if len(self._roles) >= _MOST_PROGRAMS_KEPT:
                self._roles.clear()
            self._roles[one.key] = one.find_roles()
        one.roles = self._roles[one.key]
        if not one.shortcut and (*[earlier.key for earlier in self.passes], one.key) not in self._programs:
            one.loops = self.sites.loops()
        known = set(draft.tensors)
        numbers = self._enrol(one.weights, one.site)
        filled = {
            n
            for n, t in zip(numbers, one.weights, strict=True)
            if stores and t.grad is not None and as_array(t.grad).any()
        }
        if self.passes and stores and not filled and known.issuperset(numbers):  # the earlier passes were thrown away
            step.discarded += sum(map(len, draft.sketches)) // ROW_BYTES
            self.passes, draft.sketches, draft.stale = [], {}, set()
        draft.stale |= filled - known
        draft.norm = None
        draft.by_hand = not self.rules.in_use or not any(map(self.rules.is_optimized, draft.tensors.values()))
        if draft.by_hand:
            draft.before = [array.copy() for array in self.weights.arrays(list(draft.tensors.values()))]
            self._addresses = {_address(tensor) for tensor in draft.tensors.values()}
        self.passes.append(one)

        began = perf_counter()
        draft.buffers |= one.shortcut.buffers if one.shortcut else {}
        for node in one.nodes:
            if node.forward and not node.forward.trained:
                node.forward.trained, began = True, min(began, node.forward.started)
            if node.kind == "buffer" and node.tensor is not None:
                draft.buffers[id(node.tensor)] = node.tensor
        self.note_draws(step, one.batch[0], one.nodes)
        if rows := one.rows():
            sketches = sketch(*rows)
            if sketches not in draft.sketches:  # a batch may be passed twice
                draft.sketches[sketches] = None
                self.snapshots.sample(*rows)
        return began

    def note_draws(self, step: Step, main: Node | None, nodes: Sequence[Node] = ()) -> None:
        """Note which draws chose the rows of the main input, and which put noise into the pass."""
        for node in nodes or ([main] if main else []):
            if node.draw and is_order(node.draw):
                step.order = step.order or (node.draw if node is main else None)
            elif node.draw and node.fresh and (self.graph.step or node is not main):
                step.noise = step.noise or node.draw
        step.loader, order, noise = self.batch_source
        step.order, step.noise = order or step.order, noise or step.noise

    def close(self, step: Step) -> None:
        """Fill in what happened between the last update and this one."""
        step.strays, step.draws = self.evaluations.end_step(), self.randomness.take_draws()
        step.streams, step.micros = self.randomness.moved_streams(), self.clock.take()
        self.graph.next_step()
        self.session.step_done(self.graph.step)

    def _follow_replacements(self, next_weights: list[Tensor]) -> None:
        """Functional code makes new tensors in place of changing the old. The next pass shows which."""
        tensors = self.draft.tensors
        if [tensor.shape for tensor in next_weights] == [tensor.shape for tensor in tensors.values()]:
            for number, tensor in zip(list(tensors), next_weights, strict=True):
                if self.weights.numbers.get(tensor) is None:
                    tensors[number], self._replaces_tensors = tensor, True
                    self.weights.replace(number, tensor)
        elif self._replaces_tensors:  # after the last update there is no next pass
            tensors |= {number: tensor for number, tensor in self.weights.successors.items() if number in tensors}

    def _enrol(self, tensors: list[Tensor], site: str) -> list[int]:
        numbers = self.weights.enrol(tensors, self.graph.step + 1, site)
        self.draft.tensors.update(zip(numbers, tensors, strict=True))
        return numbers

    def _begin_update(self, before: Arrays, gradients: Arrays | None) -> None:
        draft, number = self.draft, self.graph.step + 1
        same_weights = list(draft.tensors) == self.last_weights
        draft.digest = self.digest if same_weights and self.edit_site is None else digest(before)
        if self.edit_site is not None and not (same_weights and draft.digest == self.digest):
            draft.step.edit = self.edit_site
        if shortcut := next((one.shortcut for one in self.passes if one.shortcut), None):
            draft.step.program = shortcut.program
            return
        if self.passes:
            key = tuple(one.key for one in self.passes)
            if key not in self._programs:
                if len(self._programs) >= _MOST_PROGRAMS_KEPT:
                    self._programs.clear()
                self._programs[key] = self.writer.write(summarise(self.passes))
            draft.step.program = self._programs[key]
        if self.snapshots.wants(number, draft.step.program, sum(array.nbytes for array in before)):
            snapshot, arrays = draft.snapshot = describe_step(number, self.passes, self.weights.numbers)
            snapshot.hooked = self.hook_site
            for weight, values, gradient in zip(draft.tensors, before, gradients or self._gradients(None), strict=True):
                arrays |= {f"before{weight}": values.copy(), f"gradient{weight}": gradient}

    def _end_step(self, after: Arrays, simple: bool = False) -> None:
        started, draft, step = perf_counter(), self.draft, self.draft.step
        self.last_weights, self.digest = list(draft.tensors), digest(after)
        step.change = (self.digest - draft.digest) % MODULUS
        step.loss = sum(one.loss for one in self.passes) if self.passes else None
        sketches = b"".join(draft.sketches)
        step.rows, step.offset = len(sketches) // ROW_BYTES, self.writer.write_rows(sketches)
        self._buffers = draft.buffers
        step.buffers = self._buffer_digest()
        if draft.snapshot:
            snapshot, arrays = draft.snapshot
            self.snapshots.save(snapshot, arrays | {f"after{n}": a for n, a in zip(draft.tensors, after, strict=True)})
        if self.graph.step % 16 == 0:
            self._addresses = {_address(tensor) for tensor in draft.tensors.values()}
        self.shortcuts.step_done(self.graph.step + 1, step.program, self.passes[0] if simple else None)
        self.passes, self.draft, self.edit_site, self.may_have_updated = [], Draft(), None, False
        self.weights.successors.clear()
        self.writer.write(step)  # `close` completes it before the writer next flushes
        self.clock.own += perf_counter() - started
        self.close(step)

    def _note_gradients(self) -> bool:
        """If the script has touched the gradients since the backward pass, note what it did to them."""
        if self.draft.norm is None:
            return False
        gradients = self._stored_gradients()
        largest = max((float(np.abs(gradient).max(initial=0)) for gradient in gradients), default=0.0)
        self.draft.step.gradient = self.draft.norm, norm(gradients), largest
        return bool(gradients)

    def _stored_gradients(self) -> Arrays:
        return [as_array(tensor.grad) for tensor in self.draft.tensors.values() if tensor.grad is not None]

    def _gradients(self, returned: dict[int, Tensor | None] | None) -> Arrays:
        tensors = self.draft.tensors.values()
        gradients = [tensor.grad if returned is None else returned.get(id(tensor)) for tensor in tensors]
        return [
            np.zeros_like(as_array(tensor)) if gradient is None else as_array(gradient).copy()
            for tensor, gradient in zip(tensors, gradients, strict=True)
        ]

    def _buffer_digest(self) -> int:
        return digest([as_array(buffer) for buffer in self._buffers.values()]) if self._buffers else 0


def _address(tensor: Tensor) -> int:
    tensor = unwrap(tensor)
    return -1 if tensor.is_sparse or is_lazy(tensor) else tensor.untyped_storage().data_ptr()
