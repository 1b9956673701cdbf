"""Once a run repeats itself, take a model's whole forward pass for one operation.

Following each layer would double the time of a small model. The weights' checksum, the rows, the loss and the
update are still recorded at every step, and every 101st step is followed in full. So a change within the
model always shows at once in the weights, and in the program soon after, or exactly in a rerun.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from torch import Tensor, nn

from twinrun.trace.recording.graph import Node, ancestry
from twinrun.trace.records import Mode

if TYPE_CHECKING:
    from twinrun.trace.recording.passes import Pass

STEADY_AFTER = 100  # steps with no new program
LOOK_EVERY = 101  # a prime, so that it does not keep meeting the same batch of an epoch


@dataclass(eq=False)
class Shortcut:
    """What a model did when it was last followed."""

    modules: list[nn.Module]  # its submodules
    situation: object
    weights: dict[int, Tensor]
    buffers: dict[int, Tensor]
    active_modes: list[Mode]  # with no site if theirs is wherever the model is called
    program: int = -1  # of the step in which it was followed
    outline: int | None = None  # the key of the first pass that took it, which all later ones must match

    def is_like(self, other: "Shortcut") -> bool:
        return (self.program, self.situation, self.weights.keys()) == (
            other.program,
            other.situation,
            other.weights.keys(),
        )

    def node_for(self, data: list[Node]) -> Node:
        """Return the one operation that stands for the model's forward pass on `data`."""
        forward, any_weight = data[0].forward, Node("weight", next(iter(self.weights.values())), weighted=True)
        assert forward is not None
        forward.weights = dict(self.weights)
        return Node("op", func=Shortcut, parents=(*data, any_weight), forward=forward, weighted=True, shortcut=self)


class Shortcuts:
    def __init__(self, kept_in_full: list[int]) -> None:
        self.learning = False  # these two are for the step under way
        self._allowed = False
        self._kept_in_full = kept_in_full
        self._known: dict[int, tuple[nn.Module, Shortcut]] = {}  # by id, as a module need not be hashable
        self._candidate: tuple[nn.Module, Node, Shortcut] | None = None
        self._programs_seen = self._steady_since = 0

    def __contains__(self, model: nn.Module) -> bool:
        return id(model) in self._known

    def find(self, model: nn.Module, arguments: list[Tensor]) -> Shortcut | None:
        _, shortcut = self._known.get(id(model), (None, None)) if self._allowed else (None, None)
        return shortcut if shortcut and shortcut.situation == _situation(model, shortcut.modules, arguments) else None

    def learn(self, model: nn.Module, arguments: list[Tensor], output: Node) -> None:
        """`output` came from `arguments` with no random draw but dropout's, and no change to a weight."""
        nodes, modules = ancestry([output]), list(model.modules())[1:]
        weights, buffers = (
            {id(node.tensor): node.tensor for node in nodes if node.kind == kind and node.tensor is not None}
            for kind in ("weight", "buffer")
        )
        if weights and all(node.kind in ("op", "weight", "data", "buffer") for node in nodes):
            modes = [node.mode for node in nodes if node.mode and node.mode.active]
            called_at = output.forward.site if output.forward else ""
            modes = [replace(mode, site="") if mode.site == called_at else mode for mode in modes]
            shortcut = Shortcut(modules, _situation(model, modules, arguments), weights, buffers, modes)
            self._candidate = model, output, shortcut

    def step_done(self, step: int, program: int, only_pass: "Pass | None") -> None:
        """`only_pass` is None unless the step was one backward pass and an optimizer's update."""
        taken = only_pass.shortcut if only_pass else None
        if only_pass and taken and taken.outline is None:
            taken.outline = only_pass.key
        if not only_pass or program >= self._programs_seen or (taken and taken.outline != only_pass.key):
            self._known.clear()
            self._steady_since = step
        elif self._candidate and self._candidate[1] in only_pass.nodes:
            model, _, shortcut = self._candidate
            shortcut.program, (_, known) = program, self._known.get(id(model), (None, None))
            if not (known and known.is_like(shortcut)):
                self._known = {id(model): (model, shortcut)}
        self._programs_seen, self._candidate = max(self._programs_seen, program + 1), None
        self.advance(step)

    def advance(self, step: int) -> None:
        steady = step - self._steady_since >= STEADY_AFTER
        self.learning = steady and step % LOOK_EVERY == 0
        self._allowed = steady and not self.learning and step + 1 not in self._kept_in_full


def _situation(model: nn.Module, modules: list[nn.Module], arguments: list[Tensor]) -> object:
    return model.training, [module.training for module in modules], [(t.shape, t.dtype) for t in arguments]
