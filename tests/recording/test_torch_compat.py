"""Each private torch API still does what the recorder takes it to."""

import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from conftest import ROOT
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint

import twinrun
from twinrun.recording.recorder import torch_compat as compat
from twinrun.recording.storage import load


def test_no_other_file_uses_one():
    private = re.compile(r"\btorch(\.\w+)*\._[a-zA-Z]|\b(?!self\b)\w+\._(modules|parameters|buffers|version)\b")
    files = [path for path in (ROOT / "src/twinrun/recording").rglob("*.py") if path.name != "torch_compat.py"]
    assert [path.name for path in files if private.search(path.read_text())] == []


def test_modes_leave_the_stack():
    ours, theirs = BaseTorchFunctionMode(), BaseTorchFunctionMode()
    compat.push_mode(ours)
    with theirs:
        assert not compat.pop_mode(ours)
        compat.remove_mode(ours)
        assert compat.pop_mode(theirs)
        assert not compat.pop_mode(ours)
        compat.push_mode(theirs)


def test_transformed_tensors_are_unwrapped():
    x, seen = torch.ones(2), []

    def loss(w):
        with compat.outside_transforms():
            seen.extend([compat.transforms_are_active(), (compat.unwrap(w) * 2).numpy().tolist()])
        return w.sum()

    torch.func.grad(loss)(x)
    assert seen[1] == [2, 2]
    assert torch.func.grad(lambda w: w.sum() * compat.transforms_are_active())(x).all()
    assert not compat.transforms_are_active()


def test_tracing_and_fake_tensors_are_told():
    seen = []
    make_fx(lambda x: seen.append(compat.is_being_traced()) or x + 1)(torch.ones(2))
    with FakeTensorMode():
        seen += [compat.is_being_traced(), compat.is_fake(torch.ones(2))]
    assert (seen, compat.is_being_traced(), compat.is_fake(torch.ones(2))) == ([True] * 3, False, False)


def test_flatten_keeps_logical_order():
    assert compat.flatten([torch.tensor([[1.0, 2], [3, 4]]).T, torch.tensor(5.0)]).tolist() == [1, 3, 2, 4, 5]


def test_a_modules_tables_and_its_compiled_forms():
    model = nn.Sequential(norm := nn.BatchNorm1d(2))
    assert compat.children_of(model) == {"0": norm}
    assert (list(compat.parameters_of(norm)), len(compat.buffers_of(norm))) == (["weight", "bias"], 3)
    compiled = torch.compile(model, backend="eager")
    assert [compat.name_in_parent(name) for name in compat.children_of(compiled)] == [""]
    assert compat.is_compiled(compiled) and not compat.is_compiled(model)
    model.compile(backend="eager")
    assert compat.is_compiled(model)


def test_a_loaders_iterator_counts_its_batches():
    batches = iter(torch.utils.data.DataLoader(range(3)))
    compat.loader_iterator().__next__(batches)
    assert compat.batches_yielded(batches) == 1


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("preserves", [False, True])
def test_checkpointed_blocks_are_seen(reentrant, preserves):
    block, x = nn.Sequential(nn.Linear(2, 2), nn.Dropout()), torch.ones(4, 2, requires_grad=True)
    optimizer = torch.optim.SGD(block.parameters())
    with twinrun.record("trace"):
        checkpoint(block, x, use_reentrant=reentrant, preserve_rng_state=preserves).sum().backward()
        optimizer.step()
    (seen,) = load(Path("trace")).program(1).recomputations
    assert (seen.reentrant, seen.preserves_generator, seen.draws) == (reentrant, preserves, True)


def test_compiled_code_can_run_uncompiled_for_a_while():
    runs = []

    def counting(graph, inputs):
        return lambda *arguments: runs.append("compiled") or graph(*arguments)

    double = torch.compile(lambda x: 2 * x, backend=counting)
    for context in (compat.uncompiled, nullcontext, compat.uncompiled, nullcontext):
        with context():
            runs.append(double(torch.ones(())).item())
    assert runs == [2, "compiled", 2] * 2
