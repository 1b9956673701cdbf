"""Two ranks of FSDP2, with gloo on loopback, against one process."""

import socket
from pathlib import Path

import pytest

pytestmark = pytest.mark.exhaustive

SCRIPT = """
import os, sys, torch, torch.distributed as dist, torch.nn.functional as F
from torch import nn
how, ranks, rank = sys.argv[1:], int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
torch.manual_seed(0)
X, Y = torch.randn(64, 5), torch.randn(64, 1)
model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 9), nn.Tanh(), nn.Linear(9, 1))
model[0].bias.requires_grad_(False)
if ranks > 1:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2, 1), mesh_dim_names=("copy", "cut")) if "hybrid" in how else None
    if "own" in how:
        model = torch.distributed.tensor.distribute_module(model, mesh := init_device_mesh("cpu", (2,)))
        X, Y = (torch.distributed.tensor.distribute_tensor(t, mesh) for t in (X, Y))
    for block in () if "own" in how else (model[0], model[2], model):
        fully_shard(block, mesh=mesh)
        if "sum" in how:
            block.set_force_sum_reduction_for_comms(True)
            block.set_gradient_divide_factor(1.0)
optimizer = torch.optim.Adam(model.parameters(), lr=0.3 if "long" in how else 0.01)
for step in range(400 if "long" in how else 8):
    x, y = X[step % 4 * 16 :][:16][rank::ranks], Y[step % 4 * 16 :][:16][rank::ranks]
    optimizer.zero_grad()
    parts = 2 if "accumulate" in how else 1
    for part in range(parts):
        if parts > 1:
            model.set_requires_gradient_sync(part == 1)
        (F.mse_loss(model(x[part::parts]), y[part::parts]) / parts).backward()
    if "clip" in how:
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    if "clip-shard" in how:
        shards = [p.grad.to_local() for p in model.parameters() if p.grad is not None]
        torch._foreach_mul_(shards, min(1, 0.1 / float(nn.utils.get_total_norm(shards))))
    optimizer.step()
if ranks > 1:
    dist.destroy_process_group()
"""


@pytest.fixture
def diff(cli, monkeypatch):
    def run(a, b):
        with socket.create_server(("127.0.0.1", 0)) as server:
            launcher = f"torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {server.getsockname()[1]}"
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
        Path("train.py").write_text(SCRIPT)
        return cli("diff", f"train.py {a}", f"{launcher} train.py {b}", "--json")

    return run


@pytest.mark.parametrize(("a", "b"), [("", ""), ("clip", "clip accumulate"), ("", "hybrid"), ("long", "long")])
def test_two_shards_differ_from_one_process_by_rounding(diff, a, b):
    found = diff(a, b).json
    assert (found["verdict"], found["ranks"]) == ("rounding", [1, 2]), found["causes"]
    assert [note for note in found["notes"] if "drift" not in note] == []
    assert {"initial weights", "rows"} <= set(found["same"])


@pytest.mark.parametrize(("a", "b", "words"), [("", "sum", "2 times A's"), ("clip", "clip-shard", "norm to 0.1")])
def test_a_wrong_reduction_and_a_clip_by_one_shards_norm_are_found(diff, a, b, words):
    (cause,) = diff(a, b).json["causes"]
    assert (cause["kind"], cause["step"], words in cause["message"]) == ("gradient_transform", 1, True)


def test_other_dtensors_are_declined_by_name(diff):
    diff("", "own").refused("tensor parallelism")
