"""Calls of models: what each is given, and what it returns.

To the step, a model's forward pass is one operation. What goes on within it is taken from the last look, and a look is
taken on the scheduled steps, and whenever a model is called in a new situation.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as torch_module

from twinrun.recording.recorder.generators import CPU, is_order, torch_state
from twinrun.recording.recorder.graph import Forward, ModuleCall, Node, Outline, ancestry, is_weight, tensors_in
from twinrun.recording.recorder.journal import Guard
from twinrun.recording.recorder.outlines import outline_of, reach
from twinrun.recording.recorder.passes import autograd_leaves
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.probes.switch import ProbeSwitch
from twinrun.recording.recorder.steps import Steps
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.torch_compat import children_of, is_being_traced, is_compiled, parameters_of
from twinrun.recording.records import BATCH_NORM, COMPILED, DROPOUT, Draw, Mode

MODEL, MODEL_LOSS = "model", "model's loss"
_MOST_SITUATIONS, _MOST_LOOKS_WITHOUT_GRADIENT = 8, 64
# In evaluation these take a fused path, but only if no function mode is active.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


@dataclass
class Interior:
    """What a model did when it was last looked into."""

    outline: Outline
    inputs: list[int]  # positions among its tensor arguments
    targets: list[int]
    draw: Draw | None = None
    location: str = ""  # of that call. What torch's own modules do has the same


@dataclass
class Call:
    operands: list[Node]
    forward: Forward | None
    location: str
    device: torch.device


class Models:
    def __init__(self, steps: Steps, switch: ProbeSwitch, patches: Patches, sees_compiled: bool) -> None:
        self._steps, self._graph, self._switch, self._patches = steps, steps.graph, switch, patches
        self._sees_compiled, self._guard = sees_compiled, Guard(steps.journal, "some forward passes")
        self._interiors: Tags[dict[object, Interior]] = Tags()
        self._original: Callable[..., Any] = nn.Module.__call__
        self._looks = (0, 0)  # a step, and the looks without a gradient in it
        self.locations: Tags[str] = Tags()  # where a module was compiled

    def stand_in(self) -> Callable[..., Any]:
        """Return what replaces Module.__call__. Global hooks would put every module on torch's slow path."""
        original, switch, patches = self._original, self._switch, self._patches

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or not patches.in_force:
                return original(module, *args, **kwargs)
            if is_compiled(module) and not self._sees_compiled:
                return self.call_compiled(lambda: original(module, *args, **kwargs), (args, kwargs), module)
            if not switch.on or switch.fetching or is_being_traced():
                return original(module, *args, **kwargs)
            return (self._follow if self._graph.module else self._call)(module, args, kwargs)

        return call

    def call_compiled(
        self, run: Callable[[], Any], arguments: Any, module: nn.Module | None, location: str = ""
    ) -> Any:
        """Compiled code runs as it would, and is seen from outside only."""
        watching, suspension, call = self._switch.on, self._switch.suspend(), None
        try:
            with self._guard:
                if watching:
                    call = self._enter(tensors_in(arguments))
                    state = torch_state(None, call.device)
            with self._patches.lifted():
                result = run()
            with self._guard:
                if call:
                    location = location or self.locations.get(module) or call.location
                    interior = _from_outside(module, call, tensors_in(result), location)
                    if state != torch_state(None, call.device):
                        self._steps.generators.note(COMPILED, location)
                        interior.draw = Draw(COMPILED, True, state, location)
                    if interior.outline.weights or any(node.weighted for node in call.operands):
                        self._leave(call, interior, result, interior.draw, looked=False)
            return result
        finally:
            self._switch.resume(suspension)

    def _call(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        modules = _modules_of(module)
        parameters = [id(p) for part in modules for p in parameters_of(part).values()]
        if not parameters:  # a transform or a loss
            return self._original(module, *args, **kwargs)
        suspension, call, situation, interior, draw = self._switch.suspend(), None, None, None, None
        try:
            with self._guard:
                arguments = tensors_in((args, kwargs))
                call = self._enter(arguments)
                modes = [part.training for part in modules]
                context = torch.is_grad_enabled(), torch.is_autocast_enabled(), torch.is_autocast_enabled("cpu")
                situation = (*modes, *parameters, *context, *[(t.ndim, t.dtype) for t in arguments])
                interior = None if self._must_look() else (self._interiors.get(module) or {}).get(situation)
                if interior and interior.draw:
                    at = call.location if interior.draw.location == interior.location else interior.draw.location
                    draw = self._steps.generators.draw(interior.draw.how, at, None, call.device)
            if call and situation and not interior:
                return self._look(module, args, kwargs, call, situation, suspension)
            result = self._original(module, *args, **kwargs)
            with self._guard:
                if call and interior:
                    self._leave(call, interior, result, draw, looked=False)
            return result
        finally:
            self._switch.resume(suspension)

    def _must_look(self) -> bool:
        if not self._steps.schedule.looking or torch.is_grad_enabled():
            return self._steps.schedule.looking
        step, looks = self._steps.journal.step, self._looks
        self._looks = step, looks[1] + 1 if looks[0] == step else 1  # a teacher matters, a long evaluation does not
        return self._looks[1] <= _MOST_LOOKS_WITHOUT_GRADIENT

    def _enter(self, arguments: list[Tensor]) -> Call:
        """What a model is given is the data, and all that it does to it is the model's."""
        steps, graph = self._steps, self._graph
        steps.model_calls += 1
        if steps.may_have_updated:
            steps.finish_manual_update()
        call, known = Call([], None, steps.journal.here(), arguments[0].device if arguments else CPU), {}
        for tensor in arguments:
            if id(tensor) not in known:
                is_data = tensor.is_leaf and graph.nodes.get(tensor) is None and not isinstance(tensor, nn.Parameter)
                is_data &= not steps.optimizers.holds(tensor)
                known[id(tensor)] = node = graph.data(tensor) if is_data else graph.operand(tensor)
                if is_data:
                    node.forward = call.forward = call.forward or graph.begin_forward(node, call.location)
            call.operands.append(known[id(tensor)])
        forwards = [node.forward for node in call.operands if node.forward]
        call.forward = max(forwards, key=lambda forward: forward.started, default=None)
        return call

    def _look(self, module: nn.Module, args: Any, kwargs: Any, call: Call, situation: object, suspension: Any) -> Any:
        graph, first = self._graph, self._graph.serial
        graph.arguments = {id(node.tensor): node for node in call.operands if node.kind == "data"}
        self._switch.resume(suspension)
        try:
            result = self._follow(module, args, kwargs)
        finally:
            self._switch.suspend()
            graph.arguments = {}
        with self._guard:
            ends = [node for tensor in tensors_in(result) if (node := graph.nodes.get(tensor)) and node.serial > first]
            if interior := _from_within(ancestry(ends, after=first), ends, call, first):
                known = self._interiors.get(module) or {}
                self._interiors.set(module, (known if len(known) < _MOST_SITUATIONS else {}) | {situation: interior})
                self._leave(call, interior, result, interior.draw, looked=True)
        return result

    def _follow(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        graph, outer = self._graph, self._graph.module
        graph.module = ModuleCall(type(module).__name__, module.training)
        with self._guard:
            graph.module.name = self._steps.registry.name_of(module)
        try:
            if not (isinstance(module, torch.jit.ScriptModule) or _may_fuse(module)):
                return self._original(module, *args, **kwargs)
            with self._switch.shut():
                result = self._original(module, *args, **kwargs)
                with self._guard:
                    operands = tensors_in((args, kwargs, list(module.parameters())))
                    graph.attach(graph.operation(type(module).__name__, operands, {}), result)
                return result
        finally:
            graph.module = outer

    def _leave(self, call: Call, interior: Interior, result: Any, draw: Draw | None, looked: bool) -> None:
        """Make each result the outcome of one operation."""
        graph, outline = self._graph, interior.outline
        node = Node("op", func=MODEL, parents=tuple([call.operands[place] for place in interior.inputs]))
        node.constants, node.outline, node.forward, node.location = (
            (outline.text,),
            outline,
            call.forward,
            call.location,
        )
        node.weighted = node.from_data = True
        node.layer, node.draw, node.fresh = bool(interior.inputs), draw, draw is not None
        node.recomputation, node.with_grad = graph.recomputation, graph.records_gradients()
        if call.forward:
            call.forward.weights |= outline.weights
            for mode in outline.modes if not looked else ():
                if mode.active:
                    self._steps.evaluations.ran_in_training_mode(call.forward, mode)
        outputs = tensors_in(result)
        if interior.targets or len(outputs) != 1:
            graph.add(node, None)
            parents = (node, *[call.operands[place] for place in interior.targets])
            node = replace(node, func=MODEL_LOSS, parents=parents, outline=None, layer=False, draw=None)
        for tensor in outputs:
            inner = graph.nodes.get(tensor)
            if not is_weight(tensor) and all(tensor is not o.tensor and inner is not o for o in call.operands):
                own = node if len(outputs) == 1 else replace(node)
                own.inner = inner if looked and inner and inner.kind == "op" else None
                if own.inner or not looked:
                    graph.add(own, tensor)


def watch(steps: Steps, switch: ProbeSwitch, patches: Patches, sees_compiled: bool) -> Models:
    models, registry, here = Models(steps, switch, patches, sees_compiled), steps.registry, steps.journal.here
    patches.set(nn.Module, "__call__", models.stand_in())

    def note_tensor(module: nn.Module, name: str, tensor: Tensor | None) -> None:
        if isinstance(tensor, nn.Parameter):
            steps.weights.locations.set(tensor, here())
        if not registry.knows(module):
            registry.note(module, here())

    patches.hook(torch_module.register_module_parameter_registration_hook, note_tensor)
    patches.hook(torch_module.register_module_buffer_registration_hook, note_tensor)
    patches.hook(
        torch_module.register_module_module_registration_hook, lambda parent, *_: registry.note(parent, here())
    )

    @patches.around(nn.Module, "__setstate__")
    def note_copy(restore: Any, module: nn.Module, state: Any) -> None:
        restore(module, state)
        registry.note(module, here())

    @patches.around(nn.Module, "load_state_dict")
    def load_state_dict(load: Any, *args: Any, **kwargs: Any) -> Any:
        if switch.on:
            with switch.shut(), Guard(steps.journal, "a hand-written update"):
                steps.finish_manual_update()
        return load(*args, **kwargs)

    return models


def _from_within(nodes: list[Node], ends: list[Node], call: Call, first: int) -> Interior | None:
    """Return None if the model takes something from elsewhere than its arguments. Then it is followed at every call."""
    given = set(call.operands)
    strangers = [n for n in nodes if n not in given and (n.kind == "opaque" or (n.kind == "op" and n.serial <= first))]
    own = [node for node in nodes if node.kind != "op" or node.serial > first]
    feeds_layer, skips_layers = reach(own, ends)

    def places(reached: set[Node]) -> list[int]:
        tensors = {id(node.tensor) for node in reached if node.tensor is not None}
        return [i for i, node in enumerate(call.operands) if node in reached or id(node.tensor) in tensors]

    draws = [node.draw for node in own if node not in given and node.draw and node.fresh and not is_order(node.draw)]
    if strangers or not places(feeds_layer) or not all(draw.shared for draw in draws):
        return None
    outline, targets = outline_of(nodes, after=first), places(skips_layers)
    labels = [call.operands[place] for place in targets if place not in places(feeds_layer)]
    outline.loss_location = next((node.location for node in own if any(p in labels for p in node.parents)), "")
    return Interior(outline, places(feeds_layer), targets, next(iter(draws), None), call.location)


def _from_outside(module: nn.Module | None, call: Call, outputs: list[Tensor], location: str) -> Interior:
    """Guess from the arguments and the submodules what cannot be looked at."""
    weights = list(module.parameters()) if module is not None else autograd_leaves(outputs)
    outline = Outline(
        0, 0, weights={id(weight): weight for weight in weights}, compiled=location, has_gradient_jumps=True
    )
    for part in _modules_of(module) if module is not None else ():
        if isinstance(part, nn.Dropout) and part.p:
            outline.modes.append(Mode(DROPOUT, part.training, part.p, call.location))
        elif isinstance(mean := getattr(part, "running_mean", None), Tensor):
            outline.modes.append(Mode(BATCH_NORM, part.training, getattr(part, "momentum", 0) or 0.0, call.location))
            outline.buffers |= {id(tensor): tensor for tensor in tensors_in([mean, getattr(part, "running_var", None)])}
    outline.text = zlib.crc32(repr([(mode.active, mode.rate) for mode in outline.modes]).encode())
    places = list(range(len(call.operands)))
    returns_loss = any(not output.ndim for output in outputs)
    inputs = 0 if module is None and any(node.weighted for node in call.operands) else 1 if returns_loss else None
    return Interior(outline, places[:inputs], places[inputs:] if inputs is not None else [])


def _modules_of(module: nn.Module) -> list[nn.Module]:
    modules, seen = [module], {id(module)}
    for part in modules:
        for child in children_of(part).values():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                modules.append(child)
    return modules


def _may_fuse(module: nn.Module) -> bool:
    if module.training or not isinstance(module, _FUSED):
        return False
    return not (torch.is_grad_enabled() and any(parameter.requires_grad for parameter in module.parameters()))
