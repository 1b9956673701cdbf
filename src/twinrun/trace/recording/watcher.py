"""See every torch function that the script calls, and tell the recorder about those that matter.

A TorchFunctionMode, not a TorchDispatchMode: that is ten times as slow, and under it torch picks other kernels.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from time import perf_counter
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name

from twinrun.trace.operations import PICK, find_dropout, has_dropout, short_name
from twinrun.trace.recording.echo import UNHANDLED
from twinrun.trace.recording.graph import Forward, Node, tensors_in
from twinrun.trace.records import BATCH_NORM, DROPOUT, Draw, Mode

if TYPE_CHECKING:
    from twinrun.trace.recording.recorder import Recorder


class Role(Enum):
    IGNORE = auto()
    COMPUTE = auto()
    DRAW = auto()
    READ = auto()
    BACKWARD = auto()
    GRADIENT = auto()
    HOOK = auto()


_DRAWS = {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "normal", "bernoulli"}
_DRAWS |= {"multinomial", "poisson", "random_", "uniform_", "normal_", "bernoulli_", "exponential_", "kaiming_uniform_"}
_READS = {"item", "tolist", "numpy", "__float__", "__int__", "__format__", "__repr__", "__array__"}
_FACTS = {"size", "dim", "numel", "stride", "__len__", "__hash__", "data_ptr", "element_size", "__bool__", "__index__"}
_COPIES = {"__deepcopy__", "__reduce_ex__", "untyped_storage", "retain_grad"}
_PRODUCTS = {"linear", "matmul", "rmatmul", "mm", "mv", "bmm", "addmm", "einsum", "embedding", "conv1d", "conv2d"}
_IN_PLACE = {"__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__setitem__", "__set__"}


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    short: str
    role: Role
    in_place: bool
    has_mode: bool


def describe(func: Any) -> Function:
    own = getattr(func, "__name__", "")
    name = resolve_name(func) or f"torch.{own}"
    short = short_name(name)
    if own in ("__get__", "__set__"):
        short = getattr(func.__self__, "__name__", short)
        role = Role.GRADIENT if short == "grad" else Role.COMPUTE if short in ("data", "T", "mT") else Role.IGNORE
    elif own in ("backward", "grad"):
        role = Role.BACKWARD
    elif own in ("register_hook", "register_post_accumulate_grad_hook"):
        role = Role.HOOK
    elif own in _DRAWS or own in _READS:
        role = Role.DRAW if own in _DRAWS else Role.READ
    else:
        only_shape = own.endswith("_like") or own.startswith(("new_", "is_", "_set_", "_record_function"))
        role = Role.IGNORE if only_shape or own in _FACTS or own in _COPIES else Role.COMPUTE
    in_place = own in _IN_PLACE or (own.endswith("_") and not own.endswith("__") and own != "requires_grad_")
    return Function(name, short, role, in_place, has_dropout(short) or short in ("batch_norm", "instance_norm"))


class Watcher(TorchFunctionMode):
    def __init__(self, recorder: "Recorder") -> None:
        super().__init__()
        self.recorder, self.graph = recorder, recorder.graph
        self.paused = False
        self.training: bool | None = None  # the mode of the innermost running module of a model
        self._functions: dict[Any, Function] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        function = self._functions.get(func) or self._functions.setdefault(func, describe(func))
        role = function.role
        if role is Role.IGNORE or self.paused:
            return func(*args, **kwargs)
        if (echo := self.recorder.echo).stage:
            if (result := echo.see(func, args, kwargs, role is Role.READ)) is not UNHANDLED:
                return result
            echo.hand_over(self)
        if role is Role.COMPUTE:
            return self._compute(function, func, args, kwargs)
        if role is Role.DRAW:
            return self._draw(function, func, args, kwargs)
        if role is Role.GRADIENT:
            self.recorder.gradient_touched()
        elif role is Role.HOOK:
            self.recorder.hook_site = self.recorder.sites.here()
        elif role is Role.READ:
            self.recorder.evaluations.read(args[0])
        elif func.__name__ == "backward":
            return self.recorder.backward(tensors_in(args[0]), None, lambda: func(*args, **kwargs))
        elif kwargs.get("create_graph") and not torch._C._are_functorch_transforms_active():
            return self._compute(function, func, args, kwargs)  # a gradient that is part of the loss
        else:
            return self.recorder.backward(tensors_in(args[0]), tensors_in(args[1]), lambda: func(*args, **kwargs))
        return func(*args, **kwargs)

    def leave(self) -> bool:
        """Step out of torch's way, at no cost per call. Pass the result to `come_back`."""
        stack = torch._C._len_torch_function_stack()
        on_top = stack > 0 and torch._C._get_function_stack_at(stack - 1) is self
        if on_top:
            torch._C._pop_torch_function_stack()
        return on_top

    def come_back(self, left: bool) -> None:
        if left:
            torch._C._push_on_torch_function_stack(self)

    @contextmanager
    def away(self) -> Iterator[None]:
        left, paused, self.paused = self.leave(), self.paused, True
        try:
            yield
        finally:
            self.paused = paused
            self.come_back(left)

    def _compute(self, function: Function, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        graph, recorder = self.graph, self.recorder
        operands = tensors_in(args) + tensors_in(kwargs) if kwargs else tensors_in(args)
        if not any(map(graph.follows, operands)):
            return self._prepare_data(function, func, args, kwargs, operands)
        if function.in_place:
            recorder.about_to_change(tensors_in(args[0]) if args else operands)
        elif function.short in _PRODUCTS and recorder.may_have_updated:
            recorder.settle(operands)
        node = self.node_for(func, args, kwargs)
        if function.has_mode:
            self._note_mode(function.short, node, args, kwargs)
        result = func(*args, **kwargs)
        self.attach(node, args[0] if function.short == "setitem" else result)
        if function.short in ("add", "sub") and recorder.passes:
            recorder.weights.note_sum(node, result)
        return result

    def node_for(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Node:
        parents: list[Node] = []
        constants: list[Any] = []
        link = self.graph.link
        node = Node("op", None, func, link(args, parents, constants))
        node.kwargs = {key: link(value, parents, constants) for key, value in kwargs.items()}
        node.parents, node.constants = tuple(parents), tuple(constants)
        node.site, node.training, node.with_grad = self.recorder.sites.here(), self.training, torch.is_grad_enabled()
        forward = None
        for parent in parents:
            node.weighted |= parent.weighted
            node.discrete |= parent.discrete
            if parent.forward and (forward is None or parent.forward.started > forward.started):
                forward = parent.forward
        for parent in parents:
            if forward is None and parent.kind == "data" and parent.tensor is not None and parent.tensor.ndim:
                forward = Forward(parent.tensor, node.site, perf_counter())
        if forward:
            forward.weights |= {id(p.tensor): p.tensor for p in parents if p.kind == "weight" and p.tensor is not None}
        node.forward = forward
        return node

    def attach(self, node: Node, result: Any) -> None:
        if isinstance(result, Tensor):
            self.graph.add(node, result)
        elif isinstance(result, tuple | list):
            self.graph.add(node, None)
            for index, item in enumerate(result):
                if isinstance(item, Tensor):
                    pick = replace(node, func=PICK, args=(node, index), kwargs={}, parents=(node,), constants=(index,))
                    pick.mode = pick.draw = None
                    self.graph.add(pick, item)

    def _note_mode(self, layer: str, node: Node, args: Any, kwargs: dict[str, Any]) -> None:
        if has_dropout(layer):
            _, rate, active = find_dropout(layer, args, kwargs)
            if not rate:
                return
            node.mode = Mode(DROPOUT, active, rate, node.site)
            if active:
                node.draw, node.fresh = self.recorder.randomness.draw("dropout", node.site, None, args[0].is_cuda), True
        else:
            statistics = [parent for parent in node.parents[1:] if parent.kind == "data"][:2]
            if not statistics or (len(args) == 1 and kwargs.get("running_mean") is None):
                return
            for parent in statistics:
                parent.kind = "buffer"
            active = kwargs.get("training", kwargs.get("use_input_stats", len(args) > 5 and args[5] is True))
            node.mode = Mode(BATCH_NORM, bool(active), kwargs.get("momentum") or 0.0, node.site)
        if node.mode.active and node.forward:
            self.recorder.evaluations.ran_in_training_mode(node.forward, node.mode)

    def _prepare_data(self, function: Function, func: Any, args: Any, kwargs: Any, operands: list[Tensor]) -> Any:
        draws = self.graph.draws
        tags = [tag for operand in operands if (tag := draws.get(operand))]
        if function.has_mode and has_dropout(function.short) and all(find_dropout(function.short, args, kwargs)[1:]):
            tags.append((self.recorder.randomness.draw("dropout", self.recorder.sites.here()), self.graph.step))
        started = perf_counter()
        result = func(*args, **kwargs)
        if self.training is None:
            self.recorder.clock.data += perf_counter() - started
        if tags:
            latest = max(reversed(tags), key=lambda tag: (tag[1], is_order(tag[0])))
            for tensor in tensors_in(result):
                draws.set(tensor, latest)
        return result

    def _draw(self, function: Function, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operands = tensors_in(args) + tensors_in(kwargs)
        on_gpu = any(operand.is_cuda for operand in operands) or "cuda" in str(kwargs.get("device"))
        draw = self.recorder.randomness.draw(
            function.short, self.recorder.sites.here(), kwargs.get("generator"), on_gpu
        )
        if function.in_place:
            self.recorder.about_to_change(operands[:1])
        result = func(*args, **kwargs)
        if not function.short.endswith(("_like", "_")) and any(map(self.graph.follows, operands)):
            # Sampled from the model's own output, so it differs whenever the weights do.
            self.graph.add(Node("state", weighted=True, draw=draw), result)
        else:
            self.graph.draws.set(result, (draw, self.graph.step))
        return result


def is_order(draw: Draw) -> bool:
    return draw.how in ("randperm", "randint", "multinomial")
