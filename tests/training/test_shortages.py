"""Too many jobs, too little memory, a full disk and a closed pipe."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import quick, result_of

SCRIPT = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr={lr})
for _ in range(3):
    optimizer.zero_grad()
    loss = model(torch.randn(4, 2)).square().mean()
    loss.backward()
    optimizer.step()
print("loss", loss.item())
"""


@pytest.mark.parametrize("command", ["train -m", "compare"])
@pytest.mark.parametrize(
    "axes",
    [
        "data.batch_size=range(1,1000000000000)",
        "data.batch_size=shuffle(range(1,1000000000000))",
        "data.batch_size=range(1,1001) trainer.max_epochs=range(1,1001)",
    ],
)
def test_a_million_jobs(cli, command, axes):
    cli(*command.split(), *axes.split()).refused("10,000")
    assert list(Path().iterdir()) == []


def test_a_search_over_a_million_values(cli):
    cli("tune", "data.batch_size=shuffle(range(1,1000000000000))").refused("1 to 100 values")


@pytest.mark.parametrize("command", ["train", "compare data.shuffle=true,false", "tune optimizer.lr=0.1,0.2"])
def test_a_model_that_no_machine_holds(cli, command):
    cli(*command.split(), "model.hidden=[1000000,1000000]").refused("Out of memory", "model.hidden")
    assert [path for path in Path().rglob("*") if path.is_file()] == []


def on_the_gpu(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("forward", "words"),
    [(lambda *_: torch.empty(2**55), "Out of memory, when asking for"), (on_the_gpu, "GPU, when asking for 2.00 GiB")],
)
def test_torch_runs_out_of_memory(cli, iris_run, monkeypatch, forward, words):
    Path("new.csv").write_text("1,2,3,4\n")
    monkeypatch.setattr("torch.nn.Linear.forward", forward)
    cli("predict", "run", "new.csv").refused(words)
    cli("train", "hydra.run.dir=failed").refused(words)
    assert words in result_of("failed")["reason"]
    cli("train", "-m", "seed=1,2").refused(words)
    cli("compare", "data.shuffle=true,false", "--engine", "lightning", "--threads", "1", "--seeds", "2").refused(words)


@pytest.mark.skipif(not Path("/dev/full").is_char_device(), reason="needs /dev/full")
@pytest.mark.parametrize("name", quick(1, ["settings.yaml", "result.json", "last.ckpt", "curve.png"]))
def test_a_full_disk_is_named_and_the_run_resumes(cli, train, iris_run, name):
    Path(f"run/.{name}.tmp").symlink_to("/dev/full")
    cli("train", "resume=run", "trainer.max_epochs=2").refused("The disk is full", os.strerror(errno.ENOSPC))
    assert train("resume=run", "trainer.max_epochs=2")["updates"] == 48


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "arguments",
    [
        "hydra.run.dir=run",
        "hydra.run.dir=run trainer=ddp",
        "-m launcher=joblib hydra.sweep.dir=. hydra.sweep.subdir=run",
    ],
)
def test_a_closed_pipe_fails_no_run(arguments):
    Path("t.csv").write_text("x,y\n" + "".join(f"{n % 7},{n / 3}\n" for n in range(40)))
    table = ("data=table", "data.path=t.csv", "data.target=y", "trainer.max_epochs=2")
    assert (unread("train", *arguments.split(), *table), result_of("run")["status"]) == (0, "completed")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("arguments", "status", "file"),
    [
        ("diff a.py b.py", 1, "report.html"),
        ("blame a.py b.py", 1, "undo.patch"),
        (r"compare a.py b.py --seeds 2 --metric loss.(\S+)", 0, "report.html"),
        ("compare data.shuffle=true,false trainer.max_epochs=2", 0, "report.html"),
        ("tune --trials 2 trainer.max_epochs=2", 0, "report.html"),
    ],
)
def test_a_closed_pipe_fails_no_other_command(arguments, status, file):
    for name, lr in (("a.py", 0.1), ("b.py", 0.2)):
        Path(name).write_text(SCRIPT.format(lr=lr))
    assert unread(*arguments.split(), "--out", "out") == status
    assert Path("out", file).stat().st_size


def unread(*arguments):
    """Run a command whose output has no reader, and return its exit status."""
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        return subprocess.call([sys.executable, "-m", "twinrun", *arguments], stdout=pipe, stderr=pipe)
