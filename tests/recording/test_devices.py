"""Record on an accelerator: CUDA or MPS where there is one, and else the stand-in of device/, which must be compiled.

The stand-in has its own random stream and queue, and counts launches and waits. Its arithmetic is the CPU's.
"""

import json
from pathlib import Path

import pytest
import torch

from twinrun.recording.storage import load

slow = pytest.mark.exhaustive
with_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS")
STANDIN, CUDA = pytest.param("standin", marks=slow), pytest.param("cuda", marks=pytest.mark.gpu)
on_each_accelerator = pytest.mark.parametrize("device", [STANDIN, CUDA, pytest.param("mps", marks=with_mps)])
SCRIPT = """
import sys, torch, torch.nn.functional as F
from torch import nn
device = "{device}"
if device == "standin":
    sys.path.insert(0, {folder!r})
    import standin
torch.backends.cudnn.allow_tf32 = False
torch.manual_seed(0)
X, Y = torch.randn(32, *{row}).to(device), torch.randn(32, 1).to(device)
model = nn.Sequential({layers}).to(device)
optimizer = torch.optim.{optimizer}
scaler = torch.amp.GradScaler(device, init_scale={scale}, enabled={scale} > 1)
{start}
for step in range(1, {steps} + 1):
    x, y = X[step % 4 * 8 :][:8], Y[step % 4 * 8 :][:8]
    optimizer.zero_grad()
    with torch.autocast(device, torch.float16, enabled={scale} > 1):
        loss = F.mse_loss(model(x), y)
    scaler.scale(loss).backward()
    {each}
    scaler.step(optimizer)
    scaler.update()
"""
USUAL = {
    "folder": str(Path(__file__).parent / "device"),
    "row": (6,),
    "layers": "nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1)",
    "optimizer": "SGD(model.parameters(), lr=0.01)",
    "scale": 1,
    "start": "",
    "steps": 8,
    "each": "",
}


def script(name, device, **changes):
    Path(name).write_text(SCRIPT.format(**USUAL | changes, device=device))
    return name


def summary(found):
    return [(cause["kind"], cause["step"]) for cause in found["causes"]]


@on_each_accelerator
def test_a_device_measures_the_same_weights_as_a_cpu(cli, device):
    layers = "nn.Linear(6, 500), nn.Linear(500, 300), nn.BatchNorm1d(300), nn.Linear(300, 1)"  # several pieces
    still = {"layers": layers, "optimizer": "SGD(model.parameters(), lr=0)", "steps": 2}
    for name in ("cpu", device):
        assert cli("record", script("a.py", name, **still), "--out", name).status == 0
    on_cpu, on_device = load(Path("cpu")), load(Path(device))
    assert (on_device.unseen, on_device.steps[1].fingerprint) == ([], on_cpu.steps[1].fingerprint)
    assert on_device.steps[1].moments == pytest.approx(on_cpu.steps[1].moments, rel=1e-4, abs=1e-6)


@on_each_accelerator
def test_wide_rows_are_the_same_on_both_devices(cli, device):
    images = {"row": (3, 224, 224), "layers": "nn.AvgPool2d(56), nn.Flatten(), nn.Linear(48, 1)"}
    b = script("b.py", device, **images, optimizer="SGD(model.parameters(), lr=0.02)")
    found = cli("diff", script("a.py", "cpu", **images), b, "--json").json
    assert (summary(found), "rows" in found["same"]) == ([("learning_rate", 1)], True)


@on_each_accelerator
def test_one_seed_draws_other_masks_on_another_device(cli, device):
    layers = "nn.Linear(6, 16), nn.Dropout(0.25), nn.Linear(16, 1)"
    found = cli("diff", script("a.py", "cpu", layers=layers), script("b.py", device, layers=layers), "--json").json
    assert summary(found) == [("rng_stream", 1)]
    assert f"on cpu and B on {device}" in found["causes"][0]["message"]


@on_each_accelerator
def test_a_frozen_tensor_that_changes_late_and_uncounted_is_found(cli, device):
    frozen = {"start": "model.register_buffer('unused', torch.ones(4, device=device))", "steps": 44}
    b = script("b.py", device, **frozen, each="step == 40 and model.unused.data.mul_(2)")
    found = cli("diff", script("a.py", device, **frozen), b, "--json").json
    assert [cause["kind"] for cause in found["causes"]] == ["weight_edit"]


@pytest.mark.parametrize("device", ["cpu", STANDIN, CUDA])
def test_a_fused_optimizers_skipped_updates_are_marked(cli, warm, device):
    fused = {"optimizer": "Adam(model.parameters(), fused=True)", "steps": 12}
    a, b = script("a.py", device, **fused, scale=2**8), script("b.py", device, **fused, scale=2**22)
    found = cli("diff", a, b, "--json", "--out", "out").json
    assert (summary(found), "GradScaler skips update 1" in found["causes"][0]["message"]) == ([("dtype", 1)], True)
    steps = load(Path("out/b")).steps
    assert [step.skipped for step in steps] == [step.change == 0 for step in steps]
    assert (steps[-1].skipped, any(step.restarted for step in steps)) == (False, False)


@pytest.mark.parametrize("fused", [False, True])
def test_the_scale_is_no_part_of_the_gradient(cli, warm, fused):
    optimizer = f"Adam(model.parameters(), fused={fused})"
    for scale in (2**8, 2**9):
        assert cli("record", script("a.py", "cpu", optimizer=optimizer, scale=scale), "--out", scale).status == 0
    first, second = (load(Path(str(scale))).steps[0] for scale in (2**8, 2**9))
    assert (first.loss, *first.moments) == pytest.approx((second.loss, *second.moments), rel=1e-3)


@slow
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"start": "model[0].requires_grad_(False)"},
        {"optimizer": "Adam(model.parameters(), fused=True)", "scale": 256},
        {"start": "optimizer.zero_grad = lambda: model.zero_grad(set_to_none=False)"},
        {"layers": "nn.Linear(6, 9), nn.BatchNorm1d(9), nn.Dropout(), nn.Linear(9, 1)"},
        {"each": "nn.utils.clip_grad_norm_(model.parameters(), 0.1)"},
        {"each": "F.mse_loss(model(-x), y).backward()"},
    ],
    ids=["plain", "frozen", "scaled", "zeros", "layers", "clipped", "accumulated"],
)
def test_the_host_waits_at_most_once_for_an_update(cli, warm, changes):
    each = changes.get("each", "pass") + "; print(standin.counts().waits)"
    assert cli("record", script("a.py", "standin", **changes | {"each": each, "steps": 23}), "--out", "out").status == 0
    waits = torch.tensor([int(line) for line in Path("out/stdout.log").read_text().split()]).diff()
    assert (load(Path("out")).unseen, int(waits[3:].max()) <= 1) == ([], True), waits  # three steps are kept in full


@slow
def test_launches_do_not_grow_with_the_pieces_of_a_model(cli, warm):
    launches = []
    for width in (400, 1000):
        layers = f"nn.Linear(6, {width}), nn.Linear({width}, {width}), nn.Linear({width}, 1)"
        name = script("a.py", "standin", layers=layers, steps=6, each="print(standin.counts().launches)")
        assert cli("record", name, "--out", width).status == 0
        *_, before, after = map(int, Path(f"{width}/stdout.log").read_text().split())
        launches.append(after - before)
    assert launches[0] == launches[1]


@slow
def test_work_that_waits_in_the_devices_queue_counts(cli):
    queue = {"start": "standin.set_launch_seconds(0.002)", "steps": 12}
    a = script("a.py", "standin", **queue, each="loss.item()")
    b = script("b.py", "standin", **queue, each="[x.tanh() for _ in range(100)]")
    for side in (a, b):
        assert cli("record", side, "--out", side[0]).status == 0
    cli("diff", "a", "b", "--out", "out")
    timing = json.loads(Path("out/diff.json").read_text())["timing"][1]
    assert timing["data"] + timing["compute"] >= 100 * 2000  # by the stand-in's own clock, however fast the host is


def test_replicas_that_run_in_threads_as_in_data_parallel_are_followed_from_outside(cli, warm):
    start = """
from concurrent.futures import ThreadPoolExecutor
class Parallel(nn.ModuleList):
    def forward(self, x):
        with ThreadPoolExecutor(2) as threads:
            return torch.cat(list(threads.map(self[0], x.chunk(2))))
model = Parallel([model])
"""
    a, b = script("a.py", "cpu"), script("b.py", "cpu", start=start)
    faster = script("c.py", "cpu", start=start, optimizer="SGD(model.parameters(), lr=0.02)")
    assert cli("diff", a, b, "--json").json["verdict"] in ("identical", "rounding")
    assert summary(cli("diff", a, faster, "--json").json) == [("learning_rate", 1)]
