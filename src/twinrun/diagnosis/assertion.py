"""`twinrun.assert_same`: diff by values for two modules or functions, in this process."""

import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from twinrun.diagnosis.by_value import walk
from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.results import spell_result, widest_gap
from twinrun.diagnosis.by_value.transplant import Transplants
from twinrun.diagnosis.facts import Fact, cause_of
from twinrun.diagnosis.report import describe_causes
from twinrun.errors import TwinrunError
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.passes import autograd_leaves
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.tape_recorder import TapeRecorder
from twinrun.recording.recorder.torch_compat import DYNAMO, uncompiled
from twinrun.recording.recorder.undoing import without_lasting_effect
from twinrun.recording.tape import Tape


def assert_same(
    a: Callable[..., Any], b: Callable[..., Any], /, *args: Any, backward: bool = False, **kwargs: Any
) -> None:
    """Call two modules or functions on the same arguments. If their results differ by more than rounding, raise
    AssertionError with the line at which they part. With `backward`, their gradients count too.

    Each is called a few times, from the same random state. Tensors, modes and generators are left as they were.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    if not (callable(a) and callable(b)):
        raise TwinrunError(
            "assert_same takes two modules or functions, and then their arguments. "
            "To compare two tensors, use torch.testing.assert_close."
        )
    first, second = (_Call(function, args, kwargs, backward) for function in (a, b))
    plain = _compared(first.tape(taped=False), second.tape(taped=False))
    if mismatch := _other_form(plain):
        raise AssertionError(mismatch)
    if plain.are_identical() and not backward:
        return
    taped = _compared(first.tape(), second.tape())
    taped.rerun = lambda transplants, last_serial: second.tape(transplants=transplants)
    causes = taped.causes() or _only_without_tape(plain, taped)
    if backward and not causes:
        taped.of_results, taped.pairs = False, None
        causes = taped.causes()
    if causes:
        sources = {run.name: run.tape.sources for run in (taped.a, taped.b)}
        blocks = describe_causes([cause_of(fact, sources) for fact in causes])
        raise AssertionError("\n\n".join(["A and B differ by more than rounding.", *blocks]))


@dataclass(frozen=True)
class _Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    backward: bool

    def tape(self, taped: bool = True, transplants: Transplants | None = None) -> Tape:
        """Without `taped`, compiled code runs compiled, and the tape holds just its results."""
        patches, args, kwargs = Patches(), map(self._argument, self.args), self.kwargs
        buffers = self.function.buffers() if isinstance(self.function, torch.nn.Module) else ()
        eager = uncompiled() if taped and DYNAMO in sys.modules else nullcontext()
        with tempfile.TemporaryDirectory() as folder, without_lasting_effect(buffers), eager:
            recorder = TapeRecorder(Journal(Path(folder), Path.cwd()), 1 if taped else None, transplants)
            try:
                recorder.start(patches)
                with torch.set_grad_enabled(self.backward or torch.is_grad_enabled()):
                    results = _tensors(self.function(*args, **{key: self._argument(v) for key, v in kwargs.items()}))
                    for result in results:
                        recorder.add_result(result)
                    if self.backward and taped:
                        _backward(results, recorder)
            finally:
                patches.undo_all()
        return recorder.tape

    def _argument(self, value: Any) -> Any:
        if self.backward and type(value) is Tensor and value.is_floating_point():
            return value.detach().requires_grad_().clone()
        return value


def _compared(a: Tape, b: Tape) -> Comparison:
    comparison = Comparison.of(a, b, 0, of_results=True)
    comparison.pairs = list(zip(a.marked("result"), b.marked("result"), strict=False))
    return comparison


def _other_form(plain: Comparison) -> str | None:
    a, b = ([run[position].shape for position in run.tape.marked("result")] for run in (plain.a, plain.b))
    if not a and not b:
        raise TwinrunError("Neither side returns a tensor, an array or a number, so there is nothing to compare.")
    return f"A returns tensors of the shapes {a}, and B of {b}." if a != b else None


def _only_without_tape(plain: Comparison, taped: Comparison) -> list[Fact]:
    """The tape runs plain kernels. A compiled or fused one may differ where those do not."""
    differing = [pair for pair in plain.pairs or () if walk.differ(plain.a, plain.b, pair)]
    if not differing or taped.accounts_for(widest_gap(plain.a, plain.b, differing)):
        return []
    a, b = (spell_result(run[position]) for run, position in zip((plain.a, plain.b), differing[0], strict=True))
    message = f"A result is {b} in B, and {a} in A. Run operation by operation, uncompiled and unfused, they agree."
    return [Fact("unexplained", 0, message, [])]


def _backward(results: list[Tensor], recorder: TapeRecorder) -> None:
    """Weigh each number of the results at random: a plain sum has no gradient after a softmax or a normalisation."""
    loss, random = torch.zeros(()), np.random.default_rng(0)
    for result in results:
        weights = torch.from_numpy(random.standard_normal(result.numel(), np.float32)).to(result.device)
        loss = loss + (result.flatten() * weights).sum().real.cpu() if result.requires_grad else loss
    recorder.mark("loss", [loss])
    if leaves := autograd_leaves([loss]):
        recorder.mark("gradient", torch.autograd.grad(loss, leaves, allow_unused=True))


def _tensors(result: Any) -> list[Tensor]:
    if isinstance(result, Tensor | np.ndarray | np.number | int | float):
        return [result if isinstance(result, Tensor) else torch.tensor(np.asarray(result))]
    if hasattr(result, "__dataclass_fields__") and not isinstance(result, Mapping):
        result = vars(result)
    parts = result.values() if isinstance(result, Mapping) else result if isinstance(result, list | tuple) else ()
    return [tensor for part in parts for tensor in _tensors(part)]
