"""Put the result of each of torch's operations on a tape: of the data, the forward and backward pass, and the update.

This is a TorchDispatchMode, under which torch may pick other kernels. So it is only for reruns, and never for the run
that is judged.
"""

import zlib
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
from twinrun.recording.recorder.kernels import Kernel, run_kernel
from twinrun.recording.recorder.locations import first_line
from twinrun.recording.recorder.placement import Placement
from twinrun.recording.recorder.tensor_log import TensorLog
from twinrun.recording.tape import COPIES, HIDDEN_WRITE, MOST_OPERATIONS, NUMBER, Array, Entry, Shadowing

_UNTOLD = {"device", "layout", "pin_memory", "memory_format", "non_blocking", "generator"}
_MATRIX_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "addbmm"}
_CONVOLUTIONS = {"convolution", "convolution_backward", "_cudnn_rnn", "_cudnn_rnn_backward"}


@dataclass(frozen=True)
class TapeRequest:
    step: int | None = None  # to tape
    shadows_from: int | None = None  # a step
    unfused: bool = False
    watches_writes: bool = False  # in the steps that are not taped
    # For a script that never trains. It may outrun any tape, so a second run tapes only between two of its moments.
    notes_moments: bool = False
    window: tuple[int, int] | None = None
    on_window_end: Callable[[], None] = lambda: None
    # These three go by the results' serial numbers.
    transplants: Mapping[int, Array] = field(default_factory=dict)  # other values for some
    whole: Container[int] = ()  # those to keep with all their numbers, however many
    on_result: Callable[[int], None] = lambda serial: None


class Taping(compat.DispatchMode):
    def __init__(self, log: TensorLog, placement: Placement, journal: Journal, request: TapeRequest) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls = 0  # of the script's, whether or not they went on the tape
        self._log = log
        self._tape = log.tape
        self._placement = placement
        self._journal = journal
        self._guard = Guard(journal, "some values")
        self._request = request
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
        if kernel := Kernel.of_operator(func, args):
            return self.call_kernel(kernel, func, args, kwargs)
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

    def call_kernel(self, kernel: Kernel, call: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Whatever of torch's it calls within stays off the tape."""
        self.calls += 1
        entry = None
        with compat.without_function_modes():
            with self._guard:
                entry = self._describe_kernel(kernel, args, kwargs)
            with self._journal.unwatched():
                outcome = run_kernel(kernel, call, args, kwargs, None if self.is_full else self._log.shadows)
            if entry is None:
                return outcome.result
            entry.shadowing = outcome.shadowing
            return self._record(entry, outcome.result, outcome.written)

    def note_hidden_writes(self, tensors: list[Tensor], location: str) -> None:
        """A statement that names these tensors has ended. Code outside torch may have written to some of them."""
        shadows = self._log.shadows
        with compat.unobserved():
            if shadows and (written := [tensor for tensor in tensors if shadows.is_newly_overwritten(tensor)]):
                operands = [tensor for tensor in tensors if not self._log.is_unset(tensor)]
                entry = Entry(HIDDEN_WRITE, [self._log.find(tensor) for tensor in operands], [], "", location)
                entry.shadowing = "opaque"
                self._placement.place(entry, operands)
                self._record(entry, None, written)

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
        if schema.leaves_result_unset:
            self._log.note_unset(result)
        if entry is None:
            return result
        compat.wait_for_collective(func, result)
        entry.shadowing = shadowing
        is_view = func.is_view and schema.name != "lift_fresh" and entry.inputs
        written = tensors_in([arguments[name] for name in schema.written])
        return self._record(entry, result, written, viewed=schema.operands(arguments)[0] if is_view else None)

    def _record(self, entry: Entry, result: Any, written: list[Tensor], viewed: Tensor | None = None) -> Any:
        with self._guard:
            result = self._add_results(entry, result, written, viewed)
        self._request.on_result(self._serial)
        return result

    def _describe_kernel(self, kernel: Kernel, args: Any, kwargs: dict[str, Any]) -> Entry | None:
        operands = [tensor for tensor in tensors_in((args, kwargs)) if not self._log.is_unset(tensor)]
        if self._only_shadows or not self._has_room(operands):
            return None
        entry = Entry(kernel.name, [self._log.find(tensor) for tensor in operands], [], "", self._journal.here())
        named = {f"argument {place}": value for place, value in enumerate(args, start=1)} | kwargs
        entry.arguments = {name: value for name, value in named.items() if isinstance(value, int | float | str)}
        lines = [(function.__code__.co_filename, first_line(function.__code__)) for function in kernel.functions]
        entry.definition = self._journal.locations.in_stack(lines)
        entry.code = zlib.crc32((kernel.source or "").encode())
        self._placement.place(entry, operands)
        return entry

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
        self._placement.place(entry, operands)
        return entry

    def _add_results(self, entry: Entry, result: Any, written: list[Tensor], viewed: Tensor | None) -> Any:
        transplants = self._request.transplants
        if isinstance(result, float):
            self._tape.add(number_entry(result, "item", entry.inputs, entry.location))
        serials = range(self._serial + 1, self._serial + 1 + len(tensors_in([result])))
        if viewed is not None and any(serial in transplants for serial in serials):
            result = compat.tree_map_only(Tensor, Tensor.clone, result)  # the tensor that they view must stay as it is
            viewed = None
        results = tensors_in([result])
        outputs = results + [tensor for tensor in written if not any(tensor is other for other in results)]
        for place, tensor in enumerate(outputs):
            self._serial += 1
            if self._serial in transplants:
                self._transplant(tensor, transplants[self._serial])
            own = replace(entry, serial=self._serial, needs_grad=entry.needs_grad and _can_have_gradient(tensor))
            if entry.operation.startswith("_foreach"):  # each result comes from its own place in the lists
                own.inputs = entry.inputs[place :: len(outputs)]
            if viewed is not None and len(outputs) > 1:  # the parts of a split
                own.arguments = entry.arguments | {"part": place}
            own.rearranges = entry.rearranges and _holds_exactly(tensor.dtype, self._tape[entry.inputs[0]].dtype)
            self._log.add(own, tensor, viewed, whole=self._serial in self._request.whole)
        return result

    def _transplant(self, tensor: Tensor, values: Array) -> None:
        given = torch.tensor(values)
        if tensor.is_complex():
            given = torch.view_as_complex(given.view(-1, 2))
        given = given.reshape(tensor.shape).to(tensor.device)
        if self._log.shadows:
            self._log.shadows.overwrite(tensor.data, given)
        else:
            tensor.data.copy_(given)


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
