"""Put the result of each of torch's operations on a tape: of the data, the forward and backward pass, and the update.

This is a TorchDispatchMode, under which torch may pick other kernels. So it is only for reruns, and never for the run
that is judged.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from twinrun.recording.recorder import torch_compat as compat
from twinrun.recording.recorder.fingerprints import as_array, has_values, is_dense, pieces
from twinrun.recording.recorder.graph import is_weight, tensors_in
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.tape import MOST_OPERATIONS, NUMBER, SAMPLE, Array, Entry, Tape, sample_places

_MOST_BYTES = 2**27  # of a step's tensors that are kept whole. Each may take a sixteenth of what is left
_OVERWRITES = {"copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_", "exponential_"}
_COPIES = {"clone", "copy_", "_to_copy", "_unsafe_view", "lift_fresh"}
_UNTOLD = {"device", "layout", "pin_memory", "memory_format", "non_blocking", "generator"}
_DETACHED = "detach"  # its result is the same view as its input, and must not be taken for it
_MOST_WRITES = 1000  # that are remembered for one storage


@dataclass
class _Memory:
    """What the tape knows of one storage, which all views of a tensor share."""

    views: dict[object, int] = field(default_factory=dict)  # the entry for each view that has not been written since
    writes: list[int] = field(default_factory=list)  # the entries that filled it
    is_data: bool = False  # and no weight, even if it has a gradient


class TensorLog:
    """Finds the entry that holds a tensor's present value, and makes new ones."""

    def __init__(self, tape: Tape, journal: Journal) -> None:
        self.tape, self._journal = tape, journal
        self._memories: Tags[_Memory] = Tags()
        self._room = _MOST_BYTES
        self._trusted_from = 0
        self.maker_of: Callable[[Entry], list[int]] = lambda entry: []  # for a tensor that was made outside torch

    def after_pause(self) -> None:
        """Tensors may have changed unseen, so an earlier entry must be checked before it is used again."""
        self._trusted_from, self._room = len(self.tape.entries), _MOST_BYTES

    def find(self, tensor: Tensor) -> int:
        memory, view = self._memory(tensor), _view(tensor)
        view = (_DETACHED, view) if not tensor.requires_grad and (_DETACHED, view) in memory.views else view
        known = memory.views.get(view)
        if known is None or known < self._trusted_from:
            entry = self.describe(Entry("", [], [], "", self._journal.here()), tensor)
            if known is not None and self.tape[known].checksum == entry.checksum:
                entry.inputs, entry.rearranges = [known], True
            elif known is None:
                entry.inputs = memory.writes[:] or self.maker_of(entry)
                entry.rearranges |= [self.tape[write].checksum for write in memory.writes] == [entry.checksum]
            known = memory.views[view] = self.tape.add(entry)
            memory.writes = memory.writes or [known]
        self.tape[known].weight |= is_weight(tensor) and not memory.is_data
        return known

    def take_for_data(self, tensor: Tensor) -> None:
        memory = self._memory(tensor)
        memory.is_data = True
        for position in (*memory.writes, *memory.views.values()):
            self.tape[position].weight = False

    def add(self, entry: Entry, tensor: Tensor, is_view: bool = False) -> None:
        memory, position = self._memory(tensor), self.tape.add(self.describe(entry, tensor))
        if not is_view:
            fills_it = is_dense(tensor) and tensor.nbytes >= tensor.untyped_storage().nbytes()
            memory.views, memory.writes = {}, [*([] if fills_it else memory.writes[-_MOST_WRITES:]), position]
        memory.views[(_DETACHED, _view(tensor)) if entry.operation == _DETACHED else _view(tensor)] = position

    def describe(self, entry: Entry, tensor: Tensor) -> Entry:
        """Fill in an entry's shape, type and numbers."""
        entry.dtype = str(tensor.dtype).removeprefix("torch.")
        entry.shape = [] if tensor.is_nested else [*tensor.shape, *[2] * tensor.is_complex()]
        if not has_values(tensor):
            return entry
        if is_dense(tensor) and (tensor.numel() <= SAMPLE or 16 * tensor.nbytes <= self._room):
            entry.values = _flat(tensor)
            entry.measure([entry.values])
            self._room -= entry.values.nbytes
            return entry
        entry.measure(map(as_array, pieces([tensor])))
        if is_dense(tensor) and not tensor.is_complex():
            entry.values = _flat(tensor.take(torch.from_numpy(sample_places(entry.size)).to(tensor.device)))
        return entry

    def _memory(self, tensor: Tensor) -> _Memory:
        owner = tensor.untyped_storage() if is_dense(tensor) else tensor
        if (memory := self._memories.get(owner)) is None:
            self._memories.set(owner, memory := _Memory())
        return memory


class Taping(compat.DispatchMode):
    """`transplants` are other values for some results, by serial number. `on_result` is told each serial number."""

    def __init__(
        self, log: TensorLog, journal: Journal, transplants: Mapping[int, Array], on_result: Callable[[int], None]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._log, self._tape, self._journal, self._guard = log, log.tape, journal, Guard(journal, "some values")
        self._transplants, self._on_result = transplants, on_result
        self.module_locations: Tags[str] = Tags()
        self._names: Tags[dict[int, str]] = Tags()
        self._forwards: dict[int, int] = {}  # the entry that each of autograd's nodes belongs to
        self._backward_call = ""
        self._serial = self._limit = 0
        self._trains = False

    @contextmanager
    def running(self, unfused: bool) -> Iterator[None]:
        """`unfused`: compute attention in plain operations, so that the tape shows its scores and weights too."""
        self._log.after_pause()
        self._limit, self._trains = self._serial + MOST_OPERATIONS, False
        with ExitStack() as stack:
            for context in _without_fused_attention() if unfused else ():
                stack.enter_context(context)
            self.__enter__()  # type: ignore[no-untyped-call]
            stack.callback(self.leave)
            yield

    @property
    def is_full(self) -> bool:
        return 0 < self._limit <= self._serial

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._journal.at_work or any(kind not in (Tensor, nn.Parameter) for kind in types):
            return func(*args, **kwargs)
        with compat.without_function_modes():
            if torch.is_inference_mode_enabled():  # there, composite operations such as `linear` arrive whole
                with self:
                    if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                        return result
            entry, schema = None, compat.schema_of(func)
            arguments = schema.defaults | dict(zip(schema.defaults, args, strict=False)) | kwargs
            with self._guard:
                entry = self._describe_call(schema, arguments, func.is_view)
            result = func(*args, **kwargs)
            if entry:
                with self._guard:
                    written = tensors_in([arguments[name] for name in schema.written])
                    result = self._add_results(entry, result, written, func.is_view)
                self._on_result(self._serial)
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
        if not self._has_room(tensors_in(arguments)) or "empty" in name or name == "set_":  # these give no values yet
            return None
        takes_only_shape = name in _OVERWRITES or name.endswith("_like") or name.startswith("new_")
        ignored = {"out", "self"} if takes_only_shape else {"out"}
        arguments = {key: value for key, value in arguments.items() if key not in ignored}
        operands = tensors_in(arguments)
        entry = Entry(name, [self._log.find(tensor) for tensor in operands], [], "", self._journal.here())
        entry.arguments = {
            key: _plain(value) for key, value in arguments.items() if key not in _UNTOLD and not tensors_in([value])
        }
        entry.random = schema.is_random
        entry.rearranges = (is_view or name in _COPIES) and bool(operands)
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

    def _add_results(self, entry: Entry, result: Any, written: list[Tensor], is_view: bool) -> Any:
        if isinstance(result, float):
            self._tape.add(number_entry(result, "item", entry.inputs, entry.location))
        if isinstance(result, Tensor) and (values := self._transplants.get(self._serial + 1)) is not None:
            result = _transplanted(result, values, in_place=bool(written))
        results = tensors_in([result])
        outputs = results + [tensor for tensor in written if not any(tensor is other for other in results)]
        for place, tensor in enumerate(outputs):
            self._serial += 1
            own = replace(entry, serial=self._serial, needs_grad=entry.needs_grad and _can_have_gradient(tensor))
            if entry.operation.startswith("_foreach"):  # each result comes from its own place in the lists
                own.inputs = entry.inputs[place :: len(outputs)]
            own.rearranges = entry.rearranges and _holds_exactly(tensor.dtype, self._tape[entry.inputs[0]].dtype)
            self._log.add(own, tensor, is_view and entry.operation != "lift_fresh")
        return result


def number_entry(number: float, operation: str, inputs: list[int], location: str) -> Entry:
    return Entry(operation, inputs, [], NUMBER, location, {"value": number}, "python")


def _without_fused_attention() -> list[AbstractContextManager[Any]]:
    undo = ExitStack()
    undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
    torch.backends.mha.set_fastpath_enabled(False)
    return [undo, sdpa_kernel(SDPBackend.MATH)]


def _transplanted(result: Tensor, values: Array, in_place: bool) -> Tensor:
    """A view gets a tensor of its own, so that what it is a view of stays as it is."""
    given = torch.tensor(values).reshape(result.shape)
    return (result if in_place else torch.empty_like(result)).copy_(given)


def _holds_exactly(dtype: torch.dtype, original: str) -> bool:
    source = getattr(torch, original)
    return dtype == source or (dtype.is_floating_point and dtype.itemsize > source.itemsize)


def _can_have_gradient(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _view(tensor: Tensor) -> object:
    return (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype) if is_dense(tensor) else None


def _flat(tensor: Tensor) -> Array:
    values = as_array(tensor).ravel()
    return values.view(values.real.dtype)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, int | float | str) else str(value).removeprefix("torch.")
