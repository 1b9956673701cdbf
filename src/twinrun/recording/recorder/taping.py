"""Put the result of each of torch's operations on a tape: of the data, the forward and backward pass, and the update.

This is a TorchDispatchMode, under which torch may pick other kernels. So it is only for reruns, and never for the run
that is judged.
"""

import sys
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from twinrun.recording.recorder import torch_compat as compat
from twinrun.recording.recorder.environment import torch_flags
from twinrun.recording.recorder.fingerprints import is_plain
from twinrun.recording.recorder.graph import tensors_in
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.tensor_log import TensorLog
from twinrun.recording.tape import COPIES, MOST_OPERATIONS, NUMBER, Array, Entry, Shadowing

_UNTOLD = {"device", "layout", "pin_memory", "memory_format", "non_blocking", "generator"}
_MATRIX_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "addbmm"}
_CONVOLUTIONS = {"convolution", "convolution_backward", "_cudnn_rnn", "_cudnn_rnn_backward"}


@dataclass(frozen=True)
class TapeRequest:
    step: int | None = None  # to tape
    shadows_from: int | None = None  # a step
    unfused: bool = False
    # These three go by the results' serial numbers.
    transplants: Mapping[int, Array] = field(default_factory=dict)  # other values for some
    whole: Container[int] = ()  # those to keep with all their numbers, however many
    on_result: Callable[[int], None] = lambda serial: None


class Taping(compat.DispatchMode):
    def __init__(self, log: TensorLog, journal: Journal, request: TapeRequest) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.module_locations: Tags[str] = Tags()
        self.calls = 0  # of the script's, whether or not they went on the tape
        self._log = log
        self._tape = log.tape
        self._journal = journal
        self._guard = Guard(journal, "some values")
        self._request = request
        self._names: Tags[dict[int, str]] = Tags()
        self._forwards: dict[int, int] = {}  # the entry that each of autograd's nodes belongs to
        self._backward_call = ""
        self._serial = 0
        self._limit = 0
        self._trains = False
        self._only_shadows = False

    @contextmanager
    def running(self, unfused: bool = False, only_shadows: bool = False) -> Iterator[None]:
        """`unfused`: compute attention in plain operations, so that the tape shows its scores and weights too."""
        self._log.after_pause()
        self._limit = self._serial + MOST_OPERATIONS
        self._trains = False
        self._only_shadows = only_shadows
        with ExitStack() as stack:
            # This path runs a whole layer as one operation, on nested tensors.
            stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
            if unfused:
                stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            self.__enter__()  # type: ignore[no-untyped-call]
            stack.callback(self.leave)
            yield

    @property
    def is_full(self) -> bool:
        return 0 < self._limit <= self._serial

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        run = partial(func, *args, **kwargs)
        tensors = tensors_in((args, kwargs))
        if self._journal.at_work or compat.is_being_traced() or any(map(compat.is_fake, tensors)):
            return run()
        if compat.is_higher_order(func):
            return self._call_higher_order(func.name(), tensors, run)
        if not all(map(is_plain, tensors)):
            return NotImplemented  # the subclass takes the call apart, and its parts come here
        with compat.without_function_modes():
            if torch.is_inference_mode_enabled():  # there, composite operations such as `linear` arrive whole
                with self:
                    if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                        return result
            schema = compat.schema_of(func)
            arguments = schema.defaults | dict(zip(schema.defaults, args, strict=False)) | kwargs
            return self._call(func, schema, arguments, run)

    def _call(self, func: Any, schema: compat.Schema, arguments: dict[str, Any], run: Callable[[], Any]) -> Any:
        self.calls += 1
        entry = None
        with self._guard:
            entry = self._describe_call(schema, arguments, func.is_view)
        shadowing: Shadowing = ""
        if self._log.shadows and not self.is_full:
            result, shadowing = self._log.shadows.call(func, schema, arguments, run)
        else:
            result = run()
        if entry:
            entry.shadowing = shadowing
            with self._guard:
                written = tensors_in([arguments[name] for name in schema.written])
                is_view = func.is_view and schema.name != "lift_fresh" and entry.inputs
                result = self._add_results(entry, result, written, schema.operands(arguments)[0] if is_view else None)
            self._request.on_result(self._serial)
        return result

    def _call_higher_order(self, name: str, operands: list[Tensor], run: Callable[[], Any]) -> Any:
        result = run()
        if not self._only_shadows and self._has_room(operands):
            with self._guard:
                entry = Entry(name, [self._log.find(tensor) for tensor in operands], [], "", self._journal.here())
                entry.shadowing = "opaque" if self._log.shadows else ""
                self._place(entry)
                result = self._add_results(entry, result, [], viewed=None)
        return result

    def _has_room(self, operands: list[Tensor]) -> bool:
        """A long preparation of the data must not use up the room for the step itself."""
        if not self._trains and torch.is_grad_enabled() and any(tensor.requires_grad for tensor in operands):
            if self.is_full:
                self._log.after_pause()
            self._limit, self._trains = self._serial + MOST_OPERATIONS, True
        self._tape.cut_short |= self.is_full
        return not self.is_full

    def _describe_call(self, schema: compat.Schema, arguments: dict[str, Any], is_view: bool) -> Entry | None:
        name = schema.name
        if self._only_shadows or not self._has_room(tensors_in(arguments)):
            return None
        if "empty" in name or name == "set_":  # these give no values yet
            return None
        operands = schema.operands(arguments)
        entry = Entry(name, [self._log.find(tensor) for tensor in operands], [], "", self._journal.here())
        entry.arguments = {
            key: _plain(value)
            for key, value in arguments.items()
            if key not in _UNTOLD and key not in schema.unread and not tensors_in([value])
        }
        entry.kernel_type = _kernel_type(name, operands)
        entry.random = schema.is_random
        entry.rearranges = (is_view or name in COPIES) and bool(operands)
        entry.needs_grad = torch.is_grad_enabled() and name != "detach" and any(t.requires_grad for t in operands)
        self._place(entry)
        for tensor, position in zip(operands, entry.inputs, strict=True):
            if tensor.grad_fn is not None and not self._tape[position].needs_grad:
                # A custom autograd function runs without gradients, and yet passes one on.
                for inner in self._tape.entries[
                    self._forwards.get(compat.number_of(tensor.grad_fn), position) : position + 1
                ]:
                    inner.needs_grad = True
        return entry

    def _place(self, entry: Entry) -> None:
        """Say which modules are running. In a backward pass, the forward operation's place stands in."""
        if (node := compat.running_backward_node()) is None:
            self._forwards.setdefault(compat.latest_backward_node(), len(self._tape.entries))
            self._backward_call, entry.site = "", self._journal.locations.site()
            if modules := compat.running_modules(sys._getframe()):
                inner, outer = modules[0], modules[-1]
                if (names := self._names.get(outer)) is None:
                    self._names.set(outer, names := {id(module): name for name, module in outer.named_modules()})
                entry.module, entry.training = names.get(id(inner)) or type(inner).__name__, inner.training
                entry.module_location = self.module_locations.get(inner) or ""
                entry.in_model = next(outer.parameters(), None) is not None
            return
        entry.phase, entry.forward = "backward", self._forwards.get(node, -1)
        self._backward_call = self._backward_call or entry.location
        # Any other line than the call of `backward` is in a hook, or in a backward function of the user's.
        if entry.forward >= 0 and entry.location == self._backward_call:
            forward = self._tape[entry.forward]
            entry.location, entry.site = forward.location, forward.site
            entry.module, entry.module_location = forward.module, forward.module_location

    def _add_results(self, entry: Entry, result: Any, written: list[Tensor], viewed: Tensor | None) -> Any:
        if isinstance(result, float):
            self._tape.add(number_entry(result, "item", entry.inputs, entry.location))
        if isinstance(result, Tensor) and (values := self._request.transplants.get(self._serial + 1)) is not None:
            result = self._transplanted(result, values, in_place=bool(written))
        results = tensors_in([result])
        outputs = results + [tensor for tensor in written if not any(tensor is other for other in results)]
        for place, tensor in enumerate(outputs):
            self._serial += 1
            own = replace(entry, serial=self._serial, needs_grad=entry.needs_grad and _can_have_gradient(tensor))
            if entry.operation.startswith("_foreach"):  # each result comes from its own place in the lists
                own.inputs = entry.inputs[place :: len(outputs)]
            own.rearranges = entry.rearranges and _holds_exactly(tensor.dtype, self._tape[entry.inputs[0]].dtype)
            self._log.add(own, tensor, viewed, whole=self._serial in self._request.whole)
        return result

    def _transplanted(self, result: Tensor, values: Array, in_place: bool) -> Tensor:
        """A view gets a tensor of its own, so that what it is a view of stays as it is."""
        given = torch.tensor(values)
        if result.is_complex():
            given = torch.view_as_complex(given.view(-1, 2))
        given = given.reshape(result.shape).to(result.device)
        if not in_place:
            result = torch.empty_like(result)
        if self._log.shadows:
            self._log.shadows.overwrite(result, given)
        else:
            result.copy_(given)
        return result


def number_entry(number: float, operation: str, inputs: list[int], location: str) -> Entry:
    return Entry(operation, inputs, [], NUMBER, location, {"value": number}, "python")


def _kernel_type(name: str, operands: list[Tensor]) -> str:
    if name not in _MATRIX_PRODUCTS | _CONVOLUTIONS or operands[0].dtype is not torch.float32:
        return ""
    flags = torch_flags(operands[0].device)
    if operands[0].is_cpu:
        allowed = flags["mkldnn.matmul.fp32_precision"] if name in _MATRIX_PRODUCTS else ""
    else:
        allowed = flags["cuda.matmul.fp32_precision" if name in _MATRIX_PRODUCTS else "cudnn.conv.fp32_precision"]
    return {"tf32": "tf32", "bf16": "bfloat16"}.get(allowed, "")


def _holds_exactly(dtype: torch.dtype, original: str) -> bool:
    source = getattr(torch, original)
    return dtype == source or (dtype.is_floating_point and dtype.itemsize > source.itemsize)


def _can_have_gradient(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, int | float | str) else str(value).removeprefix("torch.")
