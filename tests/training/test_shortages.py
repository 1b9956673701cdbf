"""Too many jobs, too little memory, a full disk and a closed pipe."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import result_of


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


@pytest.mark.parametrize("command", ["train", "compare data.shuffle=true,false", "tune optimizer.lr=0.1,0.2"])
def test_a_model_that_no_machine_holds(cli, command):
    cli(*command.split(), "model.hidden=[1000000,1000000]").refused("Out of memory", "model.hidden")
    assert [path for path in Path().rglob("*") if path.is_file()] == []


def on_the_gpu(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of")


@pytest.mark.parametrize(
    ("forward", "words"),
    [(lambda *_: torch.empty(2**55), "Out of memory, when asking for"), (on_the_gpu, "GPU, when asking for 2.00 GiB")],
)
def test_torch_runs_out_of_memory(cli, train, monkeypatch, forward, words):
    train("trainer.max_epochs=1")
    Path("new.csv").write_text("1,2,3,4\n")
    monkeypatch.setattr("torch.nn.Linear.forward", forward)
    cli("predict", "run", "new.csv").refused(words)
    cli("train", "hydra.run.dir=failed").refused(words)
    assert words in result_of("failed")["reason"]
    cli("train", "-m", "seed=1,2").refused(words)
    cli("compare", "data.shuffle=true,false", "--engine", "lightning", "--threads", "1", "--seeds", "2").refused(words)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("name", ["settings.yaml", "result.json", "last.ckpt", "curve.png"])
def test_a_full_disk_is_named_and_the_run_resumes(cli, train, name):
    train("trainer.max_epochs=1")
    Path(f"run/.{name}.tmp").symlink_to("/dev/full")
    cli("train", "resume=run", "trainer.max_epochs=2").refused("The disk is full", os.strerror(errno.ENOSPC))
    assert train("resume=run", "trainer.max_epochs=2")["updates"] == 48


@pytest.mark.parametrize(
    "arguments",
    [
        "hydra.run.dir=run",
        pytest.param("hydra.run.dir=run trainer=ddp", marks=pytest.mark.exhaustive),
        pytest.param("-m launcher=joblib hydra.sweep.dir=. hydra.sweep.subdir=run", marks=pytest.mark.exhaustive),
    ],
)
def test_a_closed_pipe_fails_no_run(arguments):
    Path("t.csv").write_text("x,y\n" + "".join(f"{n % 7},{n / 3}\n" for n in range(40)))
    table = ("data=table", "data.path=t.csv", "data.target=y", "trainer.max_epochs=2")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "twinrun", "train", *arguments.split(), *table]
    status = subprocess.call(command, stdout=writer, stderr=writer)
    os.close(writer)
    assert (status, result_of("run")["status"]) == (0, "completed")
