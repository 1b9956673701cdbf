"""The recorder never harms the script."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT
from diagnosis.forked import run_plainly
from recording.odd_scripts import UPDATES, odd_script
from torch import nn

import twinrun
from twinrun.recording.recorder import rows, state
from twinrun.recording.recorder.torch_compat import checkpoint_generator
from twinrun.recording.storage import load

SCRIPTS = ROOT / "tests/recording/scripts"
IN_FORKS = ["big_sparse_adjacency", "dataclass_loader", "meta_backward", "nested_strided", "os_exit", "swap_tensors"]
slow = pytest.mark.exhaustive


def assert_unharmed(cli, script, updates):
    outcome = cli("record", script, "--out", "trace")
    assert outcome.status == 0, (outcome, Path("trace/stderr.log").read_text())
    assert Path("trace/stdout.log").read_text() == Path("plain/stdout.log").read_text()
    trace = load(Path("trace"))
    assert (len(trace.steps), trace.unseen) == (updates, [])


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[slow] * (seed >= 12)) for seed in range(200)])
def test_odd_scripts(cli, warm, seed):
    Path("odd.py").write_text(odd_script(seed))
    if run_plainly("odd.py", Path("plain")) == 0:
        assert_unharmed(cli, "odd.py", UPDATES)
    else:  # the parts do not fit together, and the recorder must leave the script its own error
        assert cli("record", "odd.py", "--out", "trace").status == 2
        errors = [Path(folder, "stderr.log").read_text().splitlines()[-1] for folder in ("plain", "trace")]
        assert errors[0] == errors[1]


@pytest.mark.parametrize("name", IN_FORKS)
def test_scripts_with_unusual_tensors_and_endings(cli, warm, name):
    assert run_plainly(str(SCRIPTS / f"{name}.py"), Path("plain")) == 0
    assert_unharmed(cli, SCRIPTS / f"{name}.py", 8)


@slow
@pytest.mark.parametrize("name", ["mp_spawn_helper", "thread_no_join"])
def test_helpers_and_threads_are_waited_for(cli, name):
    assert "Recorded 8 updates" in cli("record", SCRIPTS / f"{name}.py", "--out", "trace").out


def test_training_in_several_threads_is_declined(cli, warm):
    cli("record", SCRIPTS / "thread_two_models.py", "--out", "trace").refused("several threads")


def fit(model, steps=3):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(torch.ones(4, 2)), torch.zeros(4, 1)).backward()
        optimizer.step()


def everything_patchable():
    owners = [nn.Module, nn.utils, torch, torch.random, torch.utils, torch.utils.checkpoint, random, np.random, os]
    owners += [torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler, type(os.environ)]
    owners += [torch.utils.data.DataLoader, nn.modules.module, sys.modules["torch.optim.optimizer"]]
    names = [
        {k: list(v) if k.endswith("_hooks") and isinstance(v, dict) else id(v) for k, v in vars(o).items()}
        for o in owners
    ]
    return names, dict(os.environ), list(sys.meta_path), sys.stdout, torch.overrides._get_current_function_mode_stack()


def test_a_block_is_recorded_and_torch_is_left_as_it_was():
    fit(nn.Linear(2, 1))
    before = everything_patchable()
    for name in "ab":
        torch.manual_seed(0)
        model = nn.Linear(2, 1)
        with twinrun.record(name):
            fit(model)
    with pytest.raises(ZeroDivisionError), twinrun.record("failed"):
        fit(model)
        raise ZeroDivisionError
    with pytest.raises(twinrun.TwinrunError, match="never trained"), twinrun.record("idle"):
        pass
    assert everything_patchable() == before
    assert [weight.name for weight in load(Path("a")).weights] == ["weight", "bias"]
    found = twinrun.diff("a", "b")
    assert (found.verdict, found.steps) == ("identical", (3, 3))


@pytest.mark.parametrize(
    ("owner", "name", "what", "verdict"),
    [(rows, "sketch", "some batches", "identical"), (state, "joined", "the weights", "different")],
)
def test_a_fault_of_ours_lets_the_script_go_on_and_is_owned_up_to(monkeypatch, owner, name, what, verdict):
    monkeypatch.setattr(owner, name, lambda *_: 1 / 0)
    for folder in "ab":
        torch.manual_seed(0)
        with twinrun.record(folder):
            fit(nn.Linear(2, 1))
    found = twinrun.diff("a", "b")
    assert (found.verdict, found.steps) == (verdict, (3, 3))
    assert what in found.notes[0] and "ZeroDivisionError" in found.notes[0]


@pytest.mark.parametrize(
    ("owner", "name", "what", "verdict"),
    [
        (nn.modules.module, "register_module_buffer_registration_hook", "the calls of models", "identical"),
        (torch, "compile", "compiled code", "identical"),
        (torch.optim.lr_scheduler, "ReduceLROnPlateau", "the weights", "different"),
        (nn.utils, "clip_grad_value_", "the clipping of gradients", "identical"),
        (torch.utils.checkpoint, checkpoint_generator(), "checkpointed blocks", "identical"),
        (torch.amp.GradScaler, "update", "the gradient scaler", "identical"),
        (torch.utils.data.dataloader, "_BaseDataLoaderIter", "DataLoaders", "identical"),
        (torch.backends.cpu, "get_cpu_capability", "torch's flags", "identical"),
    ],
)
def test_a_probe_that_does_not_fit_this_torch_becomes_a_note(monkeypatch, owner, name, what, verdict):
    fit(nn.Linear(2, 1))  # torch's own lazy imports need the names
    monkeypatch.delattr(owner, name)
    before = everything_patchable()
    for folder, steps in {"a": 3, "b": 3, "longer": 4}.items():
        torch.manual_seed(0)
        with twinrun.record(folder):
            fit(nn.Linear(2, 1), steps)
    assert everything_patchable() == before
    found = twinrun.diff("a", "b")
    assert (found.verdict, twinrun.diff("a", "longer").verdict) == (verdict, "different")
    assert f"could not see {what}" in found.notes[0]


def test_a_python_that_the_recorder_cannot_work_in_is_named(cli):
    Path("torch.py").write_text("__version__ = '1.0'\ndef manual_seed(): pass\nimport torch as random")
    Path("train.py").write_text("import torch")
    cli("record", "train.py", "--out", "trace").refused(sys.executable, "torch 1.0", "needs torch 2.4 or newer")


COMPILED = """
import sys, torch
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint
graphs = []
def backend(graph, inputs):
    graphs.append([str(node.op) for node in graph.graph.nodes])
    return graph.forward
class Net(nn.Sequential):
    def forward(self, x):
        return self[2](self[1](checkpoint(self[0], x, use_reentrant=False)))
torch.manual_seed(0)
model, x, y = Net(nn.Linear(3, 4), nn.Dropout(0.1), nn.Linear(4, 1)), torch.randn(8, 3), torch.randn(8, 1)
optimizer = torch.optim.Adam(model.parameters())
def loss_of(x, y):
    return nn.functional.mse_loss(model(x), y)
def step(x, y):
    loss = loss_of(x, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
{}
for _ in range(5):
    print(step(x, y).item())
print(graphs, sorted(counters["graph_break"].values()))
"""


@pytest.mark.parametrize(
    "line",
    [
        "model = torch.compile(model, backend=backend, fullgraph=True)",
        pytest.param("model[0].compile(backend=backend)", marks=slow),
        pytest.param("loss_of = torch.compile(backend=backend, fullgraph=True)(loss_of)", marks=slow),
        pytest.param("step = torch.compile(step, backend=backend)", marks=slow),
        pytest.param("optimizer.step = torch.compile(optimizer.step, backend=backend)", marks=slow),
        pytest.param("model = torch.compile(model)", marks=slow),
    ],
)
def test_compiled_code_gives_the_same_graphs_and_results(cli, line):
    Path("compiled.py").write_text(COMPILED.format(line))
    plain = subprocess.run([sys.executable, "compiled.py"], capture_output=True, check=True, text=True).stdout
    assert cli("record", "compiled.py", "--out", "trace").status == 0
    assert Path("trace/stdout.log").read_text() == plain
    steps = load(Path("trace")).steps
    assert [(step.rows, step.loss) for step in steps] == [(8, json.loads(loss)) for loss in plain.split()[:5]]
    assert all(step.change for step in steps)
