import csv
import os
import signal
from pathlib import Path

import pytest
import torch
from conftest import finish, result_of, start, wait_until

from benchmarks.plain_loop import plain_loop

SHORT = ("trainer.max_epochs=2", "hydra.sweep.dir=sweep")


def table():
    with Path("sweep/sweep.csv").open() as file:
        return list(csv.DictReader(file))


def history_of(row):
    return result_of(Path("sweep", row["folder"]))["history"]["val/mse"]


def test_a_sweep_ends_with_one_table_and_skips_missing_gpus(cli, iris_run):
    environment = dict(os.environ)  # with the variables that torch set when it first trained, for `iris_run`
    outcome = cli("train", "data.shuffle=true,false", "-m", "trainer.accelerator=cpu,gpu", *SHORT)
    on_gpu = "completed" if torch.cuda.is_available() else "skipped"
    assert outcome.status == 0
    assert [(row["data.shuffle"], row["status"]) for row in table()] == [
        *(("true", "completed"), ("true", on_gpu), ("false", "completed"), ("false", on_gpu))
    ]
    assert table()[2]["folder"] == "2_shuffle=false,accelerator=cpu"
    assert history_of(table()[2]) == plain_loop(epochs=2, shuffle=False)[0]
    assert Path("sweep/sweep.png").exists()
    if on_gpu == "skipped":
        assert "No GPU" in outcome.out
        assert dict(os.environ) == environment
    cli("train", "-m", "seed=1,2", *SHORT).refused("already holds runs")


@pytest.mark.exhaustive
def test_shuffled_jobs_keep_their_numbers(cli):
    assert cli("train", "-m", "seed=shuffle(range(5))", "trainer.max_epochs=1", "hydra.sweep.dir=sweep").status == 0
    assert cli("train", "resume=sweep").status == 0
    assert sorted(row["seed"] for row in table()) == list("01234")
    assert [row["folder"] for row in table()] == [f"{row['job']}_seed={row['seed']}" for row in table()]


@pytest.mark.exhaustive
def test_a_failed_job_costs_no_other_its_result(cli):
    outcome = cli("train", "-m", "optimizer=sgd", "optimizer.lr=1e20,0.01", *SHORT)
    assert outcome.status == 2
    assert [row["status"] for row in table()] == ["failed", "completed"]
    assert "at update 2" in outcome.out


@pytest.mark.exhaustive
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_launchers_give_the_same_bits(launcher):
    outcome = finish(start("train", "-m", f"launcher={launcher}", "seed=0,1", *SHORT))
    assert outcome.status == 0, outcome
    assert [history_of(row) for row in table()] == [plain_loop(seed, 2)[0] for seed in (0, 1)]


def test_the_slurm_preset_composes(cli):
    assert "SlurmLauncher" in cli("train", "launcher=slurm", "--cfg", "hydra").out


@pytest.mark.exhaustive
def test_sigterm_stops_a_sweep_and_says_what_was_left():
    process = start("train", "-m", "seed=0,1", "trainer.max_epochs=5000", "hydra.sweep.dir=sweep")
    wait_until(Path("sweep/0_seed=0/last.ckpt").exists, process)
    process.send_signal(signal.SIGTERM)
    assert finish(process).status == 143
    assert [row["status"] for row in table()] == ["interrupted", "interrupted"]


@pytest.mark.exhaustive
def test_an_interrupted_sweep_continues(cli):
    process = start("train", "-m", "seed=0,1,2", "model.hidden=[10,20,8]", "trainer.max_epochs=25", "hydra.sweep.dir=s")
    wait_until(lambda: any(Path().glob("s/1_*/last.ckpt")), process)
    process.send_signal(signal.SIGINT)
    assert "To continue: twinrun train resume=s" in finish(process).err
    Path("s").rename("sweep")
    finished = Path("sweep/0_seed=0/last.ckpt").stat().st_mtime_ns
    cli("predict", "sweep", "new.csv").refused("holds runs", "0_seed=0")
    cli("train", "resume=sweep", "seed=5").refused("continues as it began")
    assert cli("train", "resume=sweep").status == 0
    assert [history_of(row) for row in table()] == [plain_loop(seed, 25)[0] for seed in range(3)]
    assert Path("sweep/0_seed=0/last.ckpt").stat().st_mtime_ns == finished


@pytest.mark.exhaustive
def test_ddp_honours_shuffle_and_leaves_no_stray_folder(cli):
    assert cli("train", "-m", "data.shuffle=false,true", "trainer.devices=2", *SHORT).status == 0
    fixed, shuffled = map(history_of, table())
    # Two processes with five rows each make the update that one makes with ten.
    assert fixed == pytest.approx(plain_loop(epochs=2, batch_size=10, shuffle=False)[0], rel=1e-6)
    assert shuffled != pytest.approx(fixed, rel=1e-6)
    assert [path.name for path in Path().iterdir()] == ["sweep"]
    assert len([path for path in Path("sweep").iterdir() if path.is_dir()]) == 2


@pytest.mark.exhaustive
def test_a_ddp_run_resumes_bit_for_bit(cli, train):
    overrides = ("trainer.devices=2", "model.dropout=0.1", "trainer.max_epochs=60")
    process = start("train", *overrides, "hydra.run.dir=stopped")
    wait_until(Path("stopped/last.ckpt").exists, process)
    process.send_signal(signal.SIGINT)
    assert (finish(process).status, result_of("stopped")["status"]) == (130, "interrupted")
    assert cli("train", "resume=stopped").status == 0
    assert result_of("stopped")["history"] == train(*overrides)["history"]
