"""Any way of starting a run gives a trace."""

import json
import socket
import sys
from pathlib import Path

import pytest

from twinrun.diagnosis.findings import Timing
from twinrun.diagnosis.sources import source_of
from twinrun.diagnosis.timing import profiled
from twinrun.isolation.runs import Isolation, Protection
from twinrun.recording.command import Command
from twinrun.recording.options import Options
from twinrun.recording.storage import load

slow = pytest.mark.exhaustive
PLAIN = """import sys, torch
torch.manual_seed(0)
x, w = torch.randn(8, 2), torch.ones(2, requires_grad=True)
for step in range(3):
    ((x @ w) ** 2).mean().backward()
    w.data -= 0.01 * w.grad
    w.grad = None
"""


@slow
def test_a_notebook_and_a_shell_script_are_sides(cli):
    Path("train.py").write_text(PLAIN.replace("0.01", "0.02"))
    Path("run.sh").write_text(f"set -e\n{sys.executable} -c 'print(1)'\n{sys.executable} train.py\n")
    cells = [("markdown", "# Title"), ("code", "%matplotlib inline\n!echo hello"), ("code", PLAIN)]
    Path("n.ipynb").write_text(json.dumps({"cells": [{"cell_type": k, "source": [s]} for k, s in cells]}))
    (cause,) = cli("diff", "n.ipynb", "bash run.sh", "--json").json["causes"]
    assert (cause["kind"], cause["where"]) == ("learning_rate", ["train.py:6", "n.ipynb[3]:6"])
    assert cause["lines"][1]["text"] == "w.data -= 0.01 * w.grad"


def test_the_users_own_sitecustomize_still_runs(cli):
    Path("extra").mkdir()
    Path("extra/sitecustomize.py").write_text("print('mine')")
    Path("train.py").write_text(PLAIN + "print(sum('startup' in entry for entry in sys.path))")
    assert cli("record", "PYTHONPATH=extra train.py", "--out", "trace").status == 0
    assert Path("trace/stdout.log").read_text() == "mine\n0\n"


STAGE = """import os, torch
torch.manual_seed(0)
model, x = torch.nn.Linear(2, 1), torch.randn(8, 2)
def train(steps):
    for step in range(steps):
        model(x).square().mean().backward()
        for w in model.parameters():
            w.data -= 0.1 * w.grad
            w.grad = None
"""


@slow
def test_processes_that_follow_each_other_are_one_run(cli):
    Path("whole.py").write_text(STAGE + "train(6)")
    resume = "if os.path.exists('w.pt'): model.load_state_dict(torch.load('w.pt'))\n"
    Path("half.py").write_text(STAGE + resume + "train(3); torch.save(model.state_dict(), 'w.pt')")
    Path("halves.sh").write_text(f"rm -f w.pt; {sys.executable} half.py; {sys.executable} half.py; touch done")
    limited = cli("diff", "whole.py", "halves.sh", "--max-steps", "4", "--json").json
    assert (limited["verdict"], limited["steps"], Path("done").exists()) == ("identical", [4, 4], False)
    found = cli("diff", "whole.py", "halves.sh", "--json").json
    assert (found["verdict"], found["steps"]) == ("identical", [6, 6])


@slow
def test_a_forked_child_records_itself_and_rivals_are_declined(cli):
    fork = "import multiprocessing as mp\njobs = [mp.Process(target=train, args=[{}]) for _ in range({})]\n"
    run = "[job.start() for job in jobs]; [job.join() for job in jobs]"
    Path("one.py").write_text(STAGE + fork.format(5, 1) + run)
    Path("two.py").write_text(STAGE + fork.format(500, 2) + run)
    assert "Recorded 5 updates" in cli("record", "one.py", "--out", "one").out
    cli("record", "two.py", "--out", "two").refused("several processes at once")


DDP = """import os, sys, torch, torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
def parts():
    torch.manual_seed(0)
    return torch.nn.Linear(2, 1), TensorDataset(torch.randn(16, 2), torch.randn(16, 1))
def train(rank=None, ranks=2):
    model, data = parts()
    sampler = None
    if ranks > 1:
        dist.init_process_group("gloo", **({} if rank is None else {"rank": rank, "world_size": ranks}))
        model, sampler = torch.nn.parallel.DistributedDataParallel(model), DistributedSampler(data, shuffle=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in DataLoader(data, 4 // ranks, sampler=sampler):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    if ranks > 1:
        dist.barrier()
        dist.destroy_process_group()
def with_lightning():
    import lightning
    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)
        def train_dataloader(self):
            return DataLoader(data, 2, sampler=DistributedSampler(data, shuffle=False))
    module = Module()
    module.net, data = parts()
    lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True).fit(module)
if __name__ == "__main__":
    {"one": lambda: train(ranks=1), "torchrun": train, "lightning": with_lightning,
     "spawn": lambda: torch.multiprocessing.spawn(train, nprocs=2)}[sys.argv[1]]()
"""


@pytest.fixture
def port(monkeypatch):
    """Let ranks meet on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    for name, value in {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}.items():
        monkeypatch.setenv(name, str(value))
    return port


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} ddp.py torchrun",
        pytest.param("ddp.py spawn", marks=slow),
        pytest.param("ddp.py lightning", marks=slow),
    ],
)
def test_two_ranks_make_one_step(cli, port, command):
    Path("ddp.py").write_text(DDP)
    outcome = cli("record", command.format(port=port), "--out", "ranks")
    assert outcome.status == 0, Path("ranks/stderr.log").read_text()
    trace = load(Path("ranks"))
    assert (trace.ranks, [(step.rows, step.out_of_sync) for step in trace.steps]) == (2, [(4, False)] * 4)
    assert cli("diff", "ddp.py one", "ranks").status == 0


@slow
@pytest.mark.parametrize("max_steps", [None, 3])
def test_each_rank_has_its_own_profile_and_the_lines_of_all_are_listed(port, max_steps):
    pauses = "        if rank == 0: time.sleep(0.1)\n        if rank == 1: time.sleep(0.2)\n"
    Path("ddp.py").write_text("import time\n" + DDP.replace("        optimizer.step()\n", pauses))
    Path("out").mkdir()
    side = source_of(Command.parse("ddp.py spawn"), Isolation(Path("out"), Protection()))
    lines = profiled(Timing(1, 0, 0, 0), side, Path("out/profile"), Options(max_steps)).lines
    assert len(list(Path("out/profile").glob("process-*/profile.json"))) == 2
    assert [[line.what for line in lines].count(pause.strip()) for pause in pauses.splitlines()] == [1, 1]
