"""What a job does inside an allocation, which needs no Slurm to test."""

import os
from pathlib import Path

import pytest
from conftest import finish, result_of, start

from twinrun.common.cluster.slurm import asks_for_gpus, asks_for_memory
from twinrun.common.cluster.task import Task
from twinrun.common.cores import available_cores
from twinrun.errors import TwinrunError


@pytest.mark.exhaustive
def test_a_run_is_no_rank_of_the_job_around_it(train):
    Path("inside").mkdir()
    for stray in ("hpc_ckpt_1.ckpt", "inside/hpc_ckpt_1.ckpt"):
        Path(stray).write_text("another job's")
    slurm = {"SLURM_NTASKS": "2", "SLURM_PROCID": "1", "SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "job"}
    outcome = finish(start("train", "trainer.max_epochs=2", "hydra.run.dir=inside", env=os.environ | slurm))
    assert outcome.status == 0, outcome
    assert result_of("inside")["history"] == train("trainer.max_epochs=2")["history"]
    assert any(Path("inside").rglob("events.out.tfevents.*"))


def test_cores_are_the_allocations(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "8")
    assert available_cores() == 8
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert available_cores() == 3


def test_a_task_is_requeued_until_two_starts_in_a_row_save_nothing(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    saved = []
    task = Task(lambda: None, lambda: len(saved))
    for saves in (True, False, True, False):
        task()
        saved += [None] * saves
        task = task.checkpoint().function
    task()
    with pytest.raises(TwinrunError, match="Raise timeout_min"):
        task.checkpoint()


@pytest.mark.parametrize(
    ("parameters", "gpus", "memory"),
    [
        ({"gpus_per_node": None, "mem_gb": None, "slurm_gres": "tmpfs:1G"}, False, False),
        ({"slurm_gres": "gpu:a100:1", "slurm_mem_per_cpu": "1G"}, True, True),
        ({"slurm_additional_parameters": {"gpus": 2, "mem-per-gpu": "8G"}}, True, True),
    ],
)
def test_the_users_own_requests_replace_ours(parameters, gpus, memory):
    assert (asks_for_gpus(parameters), asks_for_memory(parameters)) == (gpus, memory)
