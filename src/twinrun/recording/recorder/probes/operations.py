"""See each torch function that the script calls outside its models, and within them on the steps that are looked at.

A TorchFunctionMode, not a TorchDispatchMode: that is ten times as slow, and under it torch picks other kernels.
"""

from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from twinrun.recording.operations import find_dropout, has_dropout
from twinrun.recording.recorder.fingerprints import is_dense, sum_of_squares
from twinrun.recording.recorder.functions import Function, Role, describe
from twinrun.recording.recorder.generators import is_order
from twinrun.recording.recorder.graph import Node, address, is_weight, tensors_in
from twinrun.recording.recorder.journal import Guard
from twinrun.recording.recorder.probes.autograd import Backward
from twinrun.recording.recorder.probes.switch import ProbeSwitch
from twinrun.recording.recorder.steps import Steps
from twinrun.recording.recorder.torch_compat import is_being_traced, transforms_are_active
from twinrun.recording.records import BATCH_NORM, DROPOUT, Draw, Mode

Keywords = dict[str, Any]


class Operations(TorchFunctionMode):
    def __init__(self, steps: Steps, switch: ProbeSwitch) -> None:
        super().__init__()
        self._steps, self._graph, self._switch, self._here = steps, steps.graph, switch, steps.journal.here
        self._backward, self._guard = Backward(steps, switch), Guard(steps.journal, "some operations")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling() or not self._switch.on or (function := describe(func)).role is Role.IGNORE:
            return func(*args, **kwargs)
        if is_being_traced():
            return func(*args, **kwargs)
        role = function.role
        if self._switch.fetching:
            with self._guard:
                if function.short == "randperm":  # by a sampler of the user's own
                    self._switch.shuffle = Draw(function.short, False, 0, self._here())
            return func(*args, **kwargs)
        if role is Role.BACKWARD and (function.short == "backward" or not _is_part_of_loss(kwargs)):
            return self._backward(func, args, kwargs)
        if role in (Role.COMPUTE, Role.BACKWARD):
            return self._compute(function, func, args, kwargs)
        if role is Role.DRAW:
            return self._draw(function, func, args, kwargs)
        if role is Role.COPY:
            return self._copy(func, args, kwargs)
        with self._guard:
            if role is Role.GRADIENT:
                self._steps.gradient_touched(writes=function.in_place)
            elif role is Role.HOOK:
                self._steps.hook_location = self._here()
            else:
                self._read(args[0])
        return func(*args, **kwargs)

    def _compute(self, function: Function, func: Any, args: Any, kwargs: Keywords) -> Any:
        steps, graph = self._steps, self._graph
        operands = tensors_in(args) + tensors_in(kwargs) if kwargs else tensors_in(args)
        if not any(map(graph.follows, operands)):
            return self._prepare_data(function, func, args, kwargs, operands)
        node = None
        with self._guard:
            if function.in_place:
                self._note_write(tensors_in(args[0]) if args else operands[:1], operands)
            # A product with data is the next forward pass. Other products may be part of the update.
            elif (
                function.is_product
                and steps.may_have_updated
                and any(graph.operand(t).kind == "data" for t in operands)
            ):
                steps.finish_manual_update()
            node = graph.operation(func, args, kwargs)
            if function.has_mode:
                self._note_mode(function.short, node, args, kwargs)
        result = func(*args, **kwargs)
        if node:
            with self._guard:
                self._note_result(function, node, args[0] if function.short == "setitem" else result)
        return result

    def _note_result(self, function: Function, node: Node, result: Any) -> None:
        steps = self._steps
        steps.graph.attach(node, result)
        if not isinstance(result, Tensor):
            return
        if node.origin and not result.requires_grad and not node.module:
            if node.shape == node.origin.shape and address(result) != node.origin.address and not node.discrete:
                steps.untrained.copies.set(result, node.location)
        elif steps.schedule.closely and is_dense(result) and not transforms_are_active():
            paused = steps.clock.pause()
            node.squares = sum_of_squares([result])()
            steps.clock.resume(paused)
        if (manual := steps.pending.manual) and function.short in ("add", "sub") and len(node.parents) == 2:
            first = node.parents[0]
            while first.kind == "op" and len(first.parents) == 1:  # as in w.detach() * 0.99
                first = first.parents[0]
            if first.tensor is not None and first.shape == node.shape:
                manual.note_sum(first.tensor, result)

    def _note_write(self, written: list[Tensor], operands: list[Tensor]) -> None:
        """Find the weights and copies among the tensors that an operation is about to change."""
        identities = []
        for tensor in written:
            node = self._graph.nodes.get(tensor)
            if is_weight(tensor):
                identities.append(id(tensor))
            elif node and node.origin and address(tensor) == node.origin.address:  # as through `.data`
                identities.append(node.origin.identity)
            elif not tensor.requires_grad and not self._graph.module:
                origins = [self._graph.operand(other).origin for other in operands]
                if any(origin and origin.shape == tensor.shape for origin in origins) and not self._is_gradient(tensor):
                    self._steps.untrained.copies.set(tensor, self._here())
                    identities.append(id(tensor))
        if identities:
            self._steps.about_to_write(identities)

    def _is_gradient(self, tensor: Tensor) -> bool:
        gradients = (weight.grad for weight in self._steps.pending.tensors.values())
        return any(gradient is not None and address(gradient) == address(tensor) for gradient in gradients)

    def _copy(self, func: Any, args: Any, kwargs: Keywords) -> Any:
        result = func(*args, **kwargs)
        with self._guard:
            if (node := self._graph.nodes.get(args[0])) and node.origin and node.shape == node.origin.shape:
                self._steps.untrained.copies.set(result, self._here())
                self._graph.add(Node("state", weighted=True, origin=node.origin), result)
        return result

    def _read(self, tensor: Tensor) -> None:
        self._steps.tape.add_result(tensor)
        node = self._graph.nodes.get(tensor)
        if node and node.weighted and node.forward and not node.forward.trained:
            if self._steps.may_have_updated:
                self._steps.finish_manual_update()
            self._steps.evaluations.read(tensor, node, node.forward)

    def _note_mode(self, layer: str, node: Node, args: Any, kwargs: Keywords) -> None:
        module = node.module.name if node.module else ""
        if has_dropout(layer):
            _, rate, active = find_dropout(layer, args, kwargs)
            if not rate:
                return
            node.mode = Mode(DROPOUT, active, rate, node.location, module)
            if active:
                node.draw = self._steps.generators.draw("dropout", node.location, None, tensors_in(args)[0].device)
                node.fresh = True
                self._note_draw_in_block()
        else:
            statistics = [parent for parent in node.parents[1:] if parent.kind in ("data", "state")][:2]
            if not statistics or (len(args) == 1 and kwargs.get("running_mean") is None):
                return
            for parent in statistics:
                parent.kind = "buffer"
            training = kwargs.get("training", kwargs.get("use_input_stats", len(args) > 5 and args[5] is True))
            node.mode = Mode(BATCH_NORM, bool(training), kwargs.get("momentum") or 0.0, node.location, module)
            node.mode.rows = node.parents[0].shape[0] if layer == "batch_norm" and node.parents[0].shape else 0
            if training and node.recomputation:
                node.recomputation.normalises = True
        if node.mode.active and node.forward:
            self._steps.evaluations.ran_in_training_mode(node.forward, node.mode)

    def _prepare_data(self, function: Function, func: Any, args: Any, kwargs: Keywords, operands: list[Tensor]) -> Any:
        steps, draws = self._steps, self._graph.draws
        tags = [tag for operand in operands if (tag := draws.get(operand))]
        with self._guard:
            if (
                function.has_mode
                and has_dropout(function.short)
                and all(find_dropout(function.short, args, kwargs)[1:])
            ):
                tags.append(
                    (steps.generators.draw("dropout", self._here(), None, operands[0].device), steps.journal.step)
                )
            only_looked = steps.pending.untouched is not None and not steps.pending.gradient_written
            if (
                only_looked
                and function.in_place
                and steps.schedule.looking
                and any(map(self._is_gradient, operands[:1]))
            ):
                steps.gradient_touched(writes=True)
        started = perf_counter()
        result = func(*args, **kwargs)
        if not self._graph.module:
            steps.clock.data += perf_counter() - started
        if tags:
            latest = max(reversed(tags), key=lambda tag: (tag[1], is_order(tag[0])))
            for tensor in tensors_in(result):
                draws.set(tensor, latest)
        return result

    def _draw(self, function: Function, func: Any, args: Any, kwargs: Keywords) -> Any:
        steps, graph, draw = self._steps, self._graph, None
        operands = tensors_in(args) + tensors_in(kwargs)
        with self._guard:
            device = torch.device(
                kwargs.get("device") or (operands[0].device if operands else torch.get_default_device())
            )
            draw = steps.generators.draw(function.short, self._here(), kwargs.get("generator"), device)
            self._note_draw_in_block()
            if function.in_place:
                self._note_write(operands[:1], [])
        result = func(*args, **kwargs)
        if draw and not function.short.endswith(("_like", "_")) and any(map(graph.follows, operands)):
            # Sampled from the model's own output, so it differs whenever the weights do.
            graph.add(Node("state", weighted=True), result)
        elif draw:
            graph.draws.set(result, (draw, steps.journal.step))
            graph.sampling = (draw, steps.journal.step) if draw.how == "randint" else graph.sampling
        return result

    def _note_draw_in_block(self) -> None:
        if self._graph.recomputation:
            self._graph.recomputation.draws = True


def _is_part_of_loss(kwargs: Keywords) -> bool:
    """Whether a call of autograd.grad makes a term of the loss, such as a gradient penalty."""
    return bool(kwargs.get("create_graph")) and not transforms_are_active()
