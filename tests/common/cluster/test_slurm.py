"""On a real Slurm with no sacct. `make test-slurm` starts one for them."""

import csv
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import finish, result_of, start, wait_until

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.skipif("TWINRUN_TEST_SLURM" not in os.environ, reason="run make test-slurm"),
]

SWEEP = ("train", "-m", "launcher=slurm", "hydra.sweep.dir=s")
HELD = "+hydra.launcher.additional_parameters.hold=true"
ON_SLURM = ("--launcher", "slurm", "--out", "out")
SCRIPT = """
import os, torch
torch.manual_seed(0)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr={lr})
model(torch.randn(4, 2)).square().mean().backward()
optimizer.step()
print("loss", model.weight.norm().item())
print(os.environ["SLURM_JOB_ID"], file=open("places.txt", "a"), flush=True)
"""


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    slurm("scancel --me")
    while queued():
        time.sleep(0.5)


def slurm(command):
    return subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout


def queued(states="PENDING,RUNNING,COMPLETING"):
    return sorted(slurm(f"squeue --noheader --array --format=%i --states={states}").split())


def until(condition, process):
    wait_until(lambda: time.sleep(0.3) or condition(), process)


def requeued(job, process):
    """Wait for a job to be back in the queue, and spare it Slurm's two minutes there."""
    until(lambda: job in queued("PENDING"), process)
    slurm(f"scontrol update JobId={job} StartTime=now")


def preempt_and_time_out(process):
    """Stop a command's one shard in both ways, each time after it has saved more scores."""
    saved = 0
    for stop in ("scontrol requeue", "scancel --signal=USR2"):
        until(lambda saved=saved: len([*Path("out").rglob("*.npz")]) > saved, process)
        (job,) = queued()
        slurm(f"{stop} {job}")
        requeued(job, process)
        saved = len([*Path("out").rglob("*.npz")])


def table():
    return list(csv.DictReader(Path("s/sweep.csv").read_text(encoding="utf-8-sig").splitlines()))


def advised(outcome):
    return shlex.split(outcome.err.partition("To continue: twinrun ")[2].splitlines()[0])


def test_each_job_asks_for_its_own_gpus(cli):
    outcome = cli(*SWEEP, "trainer.accelerator=cpu,gpu", "trainer.max_epochs=1", "hydra.launcher.mem_per_cpu=1G")
    scripts = sorted(Path("s/.submitit").glob("*/*_submission.sh"), key=lambda path: int(path.parent.name))
    assert ["--gpus-per-node=1" in script.read_text() for script in scripts] == [False, True]
    assert [row["status"] for row in table()] == ["completed", "failed"]  # this cluster's GPU is make-believe
    assert outcome.status == 2
    assert "No GPU is available" in outcome.out


@pytest.mark.parametrize("command", [("compare",), ("tune", "--seconds", "60")])
def test_a_study_looks_for_its_gpu_on_the_node(cli, command):
    outcome = cli(*command, "optimizer.lr=0.1,0.01", "trainer.accelerator=gpu", *ON_SLURM, "--shards", "1")
    outcome.refused("No GPU is available")
    assert "--gpus-per-node=1" in next(Path("out/submitit").glob("*_submission.sh")).read_text()


def test_a_run_goes_on_after_preemption_and_the_time_limit(train):
    run, last, saved = ("seed=0", "trainer.max_epochs=100"), Path("s/job/last.ckpt"), 0
    process = start(*SWEEP, *run, "hydra.launcher.timeout_min=9", "hydra.sweep.subdir=job")
    for stop in ("scontrol requeue", "scancel --signal=USR2"):
        until(lambda saved=saved: last.exists() and last.stat().st_mtime_ns > saved, process)
        (job,) = queued()
        slurm(f"{stop} {job}")
        requeued(job, process)
        assert result_of("s/job")["status"] == "interrupted"
        saved = last.stat().st_mtime_ns
    assert finish(process).status == 0
    assert [row["status"] for row in table()] == ["completed"]
    assert result_of("s/job")["history"] == train(*run)["history"]


def test_a_shard_goes_on_after_preemption_and_the_time_limit(cli):
    study = ("compare", "data.shuffle=false,true", "--seeds", "3000", "--json")
    process = start(*study, *ON_SLURM, "--shards", "1", "--submitit", "timeout_min=9")
    preempt_and_time_out(process)
    outcome = finish(process)
    assert "lost" not in outcome.err
    assert outcome.json["arms"] == cli(*study).json["arms"]


def test_a_search_goes_on_after_preemption_and_the_time_limit(cli):
    search = ("tune", "optimizer.lr=interval(0.001,0.01)", "trainer.max_epochs=3000", "--trials", "8", "--json")
    process = start(*search, *ON_SLURM, "--shards", "1", "--submitit", "timeout_min=9")
    preempt_and_time_out(process)
    outcome, here = finish(process), cli(*search)
    assert "lost" not in outcome.err
    assert [outcome.json[key] for key in ("history", "test")] == [here.json[key] for key in ("history", "test")]


@pytest.mark.parametrize(
    "command",
    [
        (*SWEEP, "seed=0,1", HELD),
        ("compare", "data.shuffle=false,true", *ON_SLURM, "--submitit", "slurm_additional_parameters={hold:true}"),
        ("tune", "--trials", "2", *ON_SLURM, "--submitit", "slurm_additional_parameters={hold:true}"),
    ],
)
def test_ctrl_c_empties_the_queue_and_the_advice_keeps_the_launcher(command):
    for _ in ("the command", "the one that it advises"):
        process = start(*command)
        until(queued, process)
        process.send_signal(signal.SIGINT)
        outcome = finish(process)
        assert (outcome.status, queued()) == (130, [])
        command = advised(outcome)


def test_resuming_waits_for_the_jobs_of_a_killed_command():
    process = start(*SWEEP, "seed=0,1", "trainer.max_epochs=1", HELD)
    until(Path("s/.submitit/jobs.txt").exists, process)
    process.kill()
    jobs, process = queued(), start("train", "resume=s")
    assert "waiting for Slurm job" in process.stderr.readline()
    slurm(f"scontrol release {','.join(jobs)}")
    assert finish(process).status == 0
    assert Path("s/.submitit/jobs.txt").read_text().split() == jobs
    assert [row["status"] for row in table()] == ["completed"] * 2


def test_a_lost_job_costs_no_other_its_result(cli):
    process = start(*SWEEP, "seed=0,1", "trainer.max_epochs=1", HELD)
    until(queued, process)
    first, second = queued()
    slurm(f"scancel {first}")
    slurm(f"scontrol release {second}")
    outcome = finish(process)
    assert (outcome.status, [row["status"] for row in table()]) == (2, ["failed", "completed"])
    assert f"Job {first} left the queue" in outcome.out
    assert cli("train", "resume=s", "launcher=slurm").status == 0


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ((*SWEEP, "seed=0,1", "hydra.launcher.partition=nope"), ["partition", "hydra.launcher"]),
        ((*SWEEP, "seed=range(9)"), ["9 jobs", "array"]),
        ((*SWEEP, "trainer.accelerator=cpu,gpu", "trainer.devices=2"), ["1 job with 2 GPU"]),
        (("compare", "data.shuffle=false,true", *ON_SLURM, "--submitit", "slurm_partition=nope"), ["--submitit"]),
        (("tune", "--trials", "2", *ON_SLURM, "--submitit", "slurm_partition=nope"), ["partition"]),
    ],
)
def test_a_refusal_by_sbatch_is_explained(cli, command, words):
    cli(*command).refused("Slurm refuses", *words)
    assert not queued("PENDING,RUNNING")
    assert not Path("s/multirun.yaml").exists()


def test_a_shard_that_is_lost_twice_shows_its_own_error(cli):
    setup = "slurm_setup=['echo no such module >&2','exit 1']"
    outcome = cli("compare", "data.shuffle=false,true", *ON_SLURM, "--shards", "1", "--submitit", setup)
    outcome.refused("lost twice", "no such module", "--resume out --launcher slurm")


def test_scripts_run_in_jobs_and_are_isolated_there(cli):
    for name, lr in (("a.py", 0.1), ("b.py", 0.2)):
        Path(name).write_text(SCRIPT.format(lr=lr))
    assert cli("compare", "a.py", "b.py", "--seeds", "3", "--metric", r"loss (\S+)", *ON_SLURM).status == 0
    assert not Path("places.txt").exists()
