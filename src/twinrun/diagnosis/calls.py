"""Call a module or a function in this process, plainly or on tape, and leave nothing changed."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from twinrun.diagnosis.by_value.transplant import Transplants
from twinrun.diagnosis.named_results import Pairing, Tree, pair_up, tensors_of, tree_of
from twinrun.recording.recorder.functions import describe
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.passes import autograd_leaves
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.tape_recorder import TapeRecorder
from twinrun.recording.recorder.taping import TapeRequest
from twinrun.recording.recorder.torch_compat import DYNAMO, uncompiled
from twinrun.recording.recorder.undoing import Originals, without_lasting_effect
from twinrun.recording.tape import Tape

RESULT = "The result"


@dataclass(frozen=True)
class Outcome:
    """Of a plain call, in which compiled code runs compiled."""

    trees: dict[str, Tree]  # the result, and each argument as the call has left it
    written: set[str]  # the arguments that it has changed
    older: list[Tensor]  # the tensors that it used and did not make


@dataclass
class Call:
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    backward: bool
    paths: list[str] = field(default_factory=list)  # of the tensors that are compared, in their order
    originals: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # its rounded copies, each with what it copies
    gradients: list[object] = field(default_factory=list)  # what each marked gradient belongs to, in the last tape

    def plainly(self) -> Outcome:
        with self._undone() as originals:
            arguments = self._arguments()
            before = _copied(_trees(arguments))
            result = self._call(arguments)
            after = _copied(_trees(arguments))
            trees = {RESULT: _copied(tree_of(result, RESULT))} | after
        written = {name for name in after if not _are_equal(before[name], after[name])}
        return Outcome(trees, written, list(originals.older.values()))

    def results(self, outcome: Outcome) -> Tape:
        """Return a tape that holds just the results of a plain call."""
        with _recorder(TapeRequest()) as recorder:
            for tensor in self._compared(outcome.trees):
                recorder.add_result(tensor, whole=True)
        return recorder.tape

    def tape(self, unfused: bool = False, transplants: Transplants | None = None, whole: Sequence[int] = ()) -> Tape:
        request = TapeRequest(step=1, shadows_from=1, unfused=unfused, transplants=transplants or {}, whole=whole)
        # A tracer such as coverage.py's counts calls and returns. So it must go and come back within one frame.
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return self._taped(request)
        finally:
            sys.settrace(tracer)

    def _taped(self, request: TapeRequest) -> Tape:
        with ExitStack() as stack:
            originals = stack.enter_context(self._undone())
            if DYNAMO in sys.modules:
                stack.enter_context(uncompiled())
            arguments = self._arguments()
            recorder = stack.enter_context(_recorder(request, self.originals))
            with _Reads(recorder):
                result = self._call(arguments)
            results = self._compared({RESULT: tree_of(result, RESULT)} | _trees(arguments))
            for tensor in results:
                recorder.add_result(tensor, whole=True)
            if self.backward:
                self._differentiate(results, arguments, originals, recorder)
        return recorder.tape

    @contextmanager
    def _undone(self) -> Iterator[Originals]:
        owner = getattr(self.function, "__self__", self.function)
        modules = [owner] if isinstance(owner, torch.nn.Module) else []
        with (
            without_lasting_effect(*modules, *self.args, *self.kwargs.values()) as originals,
            torch.set_grad_enabled(self.backward or torch.is_grad_enabled()),
        ):
            yield originals

    def _arguments(self) -> dict[int | str, Any]:
        given: dict[int | str, Any] = dict(enumerate(self.args)) | self.kwargs
        for key, value in given.items():
            if self.backward and type(value) is Tensor and value.is_floating_point():
                given[key] = value.detach().requires_grad_().clone()  # a leaf could not be written to
        return given

    def _call(self, arguments: dict[int | str, Any]) -> Any:
        positional = [arguments[place] for place in range(len(self.args))]
        return self.function(*positional, **{key: arguments[key] for key in self.kwargs})

    def _compared(self, trees: dict[str, Tree]) -> list[Tensor]:
        tensors = {path: tensor for name, tree in trees.items() for path, tensor in tensors_of(tree, name).items()}
        return [tensors[path] for path in self.paths if path in tensors]

    def _differentiate(
        self, results: list[Tensor], arguments: dict[int | str, Any], originals: Originals, recorder: TapeRecorder
    ) -> None:
        """Weigh each number of the results at random, as a plain sum has no gradient after a softmax."""
        random = np.random.default_rng(0)
        loss = torch.zeros(())
        for result in results:
            weights = torch.from_numpy(random.standard_normal(result.numel(), np.float32)).to(result.device)
            if result.requires_grad:
                loss = loss + (result.to_dense().flatten() * weights).sum().real.cpu()
        recorder.mark("loss", [loss])
        if not loss.requires_grad:
            return
        for leaf in autograd_leaves([loss]):
            originals.keep_tensor(leaf)
        for weight in originals.weights:
            weight.grad = None
        loss.backward(retain_graph=True)  # `autograd.grad` does not reach into a reentrant checkpoint
        leaves = [weight for weight in originals.weights if weight.grad is not None]
        recorder.mark("gradient", [leaf.grad for leaf in leaves])
        tensors = {key: value for key, value in arguments.items() if isinstance(value, Tensor)}
        of_arguments = {id(own[0]): key for key, value in tensors.items() if len(own := autograd_leaves([value])) == 1}
        self.gradients = [
            ("argument", of_arguments[id(leaf)]) if id(leaf) in of_arguments else id(leaf) for leaf in leaves
        ]


def rounded_copies(own: list[Tensor], others: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Find the tensors that are casts of the other side's to a narrower type. Each stands for its original."""
    finer: dict[torch.Size, list[Tensor]] = {}
    for tensor in others:
        if tensor.is_floating_point() and tensor.numel():
            finer.setdefault(tensor.shape, []).append(tensor.detach())
    found = []
    for copy in (tensor for tensor in own if tensor.is_floating_point()):
        wider = [tensor for tensor in finer.get(copy.shape, ()) if tensor.itemsize > copy.itemsize]
        if (original := next((tensor for tensor in wider if _is_cast(copy.detach(), tensor)), None)) is not None:
            found.append((copy, original))
    return found


def _is_cast(copy: Tensor, original: Tensor) -> bool:
    corner = (slice(1),) * (copy.ndim - 1)  # a first look at one row
    return all(torch.equal(original[part].to(copy), copy[part]) for part in (corner, ...))


class _Reads(TorchFunctionMode):
    def __init__(self, recorder: TapeRecorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling() and describe(func).short in ("numpy", "tolist", "array"):
            self._recorder.note_read(args[0])
        return func(*args, **(kwargs or {}))


@contextmanager
def _recorder(request: TapeRequest, originals: Sequence[tuple[Tensor, Tensor]] = ()) -> Iterator[TapeRecorder]:
    patches = Patches()
    with tempfile.TemporaryDirectory() as folder:
        recorder = TapeRecorder(Journal(Path(folder), Path.cwd()), request)
        for copy, original in originals:
            recorder.shadows.assign(copy.detach(), original)
        try:
            recorder.start(patches)
            yield recorder
        finally:
            patches.undo_all()


def _trees(arguments: dict[int | str, Any]) -> dict[str, Tree]:
    names = {key: f"Argument {key + 1 if isinstance(key, int) else key}" for key in arguments}
    return {names[key]: tree_of(value, names[key], lenient=True) for key, value in arguments.items()}


def _copied(tree: Tree) -> Tree:
    """What a call has changed is about to be put back, and its result may be a view of that."""
    return tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), tree)


def _are_equal(before: Tree, after: Tree) -> bool:
    pairing = Pairing()
    pair_up(before, after, ("", ""), pairing)
    old, new = tensors_of(before, ""), tensors_of(after, "")
    return not pairing.mismatches and all(_has_same_values(old[x], new[y]) for x, y in pairing.paths)


def _has_same_values(first: Tensor, second: Tensor) -> bool:
    if first.layout is not torch.strided or first.is_nested or first.is_meta or first.is_quantized:
        return True  # such an argument is not looked into
    return first.dtype == second.dtype and bool(((first == second) | (first.isnan() & second.isnan())).all())
