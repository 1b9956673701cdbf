import json
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import pytest
import torch
from conftest import ROOT, finish, quick, result_of, start
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client


def test_the_headline_command_prints_the_posts_scores_and_no_noise(tmp_path):
    command = [sys.executable, "-m", "src.train", "data.shuffle=false", f"hydra.run.dir={tmp_path}/run"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "MSE 0.07, RMSE 0.26" in done.stdout
    assert [line.split()[0] for line in done.stdout.splitlines()] == [
        "best",
        "final",
        "baseline",
        "updates",
        "folder",
    ]
    assert all("/2400" in line for line in done.stderr.splitlines() if line)
    result = result_of("run")
    assert (result["format"], result["status"], result["updates"], result["best_epoch"]) == (
        1,
        "completed",
        2400,
        99,
    )
    assert result["best"]["mse"] == pytest.approx(0.0657776, abs=1e-6)


def test_help_imports_no_torch():
    for command in ([], ["train"], ["predict"], ["diff"], ["record"], ["blame"], ["compare"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "twinrun", *command, "--help"],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0
        assert "torch" not in done.stderr


def test_a_run_folder_holds_everything(train):
    result = train("trainer.max_epochs=3")
    assert all("max_epochs: 3" in Path(f"run/{name}.yaml").read_text() for name in ("settings", "hparams"))
    environment = json.loads(Path("run/environment.json").read_text())
    assert environment["threads"] == torch.get_num_threads()
    assert torch.__version__.startswith(environment["versions"]["torch"])
    assert Path("run/curve.png").read_bytes().startswith(b"\x89PNG")
    for name in ("best", "last"):
        assert torch.load(f"run/{name}.ckpt", weights_only=True)["global_step"] == 72

    events = EventAccumulator("run").Reload()
    assert [(e.step, e.value) for e in events.Scalars("val/mse")] == list(enumerate(result["history"]["val/mse"]))
    assert [event.step for event in events.Scalars("by_update/train/mse")] == [24, 48, 72]
    assert [event.value for event in events.Scalars("best/mse")] == list(accumulate(result["history"]["val/mse"], min))
    assert [event.step for event in events.Scalars("train/mse")] == [0, 1, 2]


@pytest.mark.exhaustive
def test_the_hparams_tab_shows_every_runs_score_in_a_folder_of_mixed_tasks(train):
    flats = ("data=table", f"data.path={ROOT}/examples/flats.csv", "data.target=balcony", "data.test_size=0.2")
    first = train("trainer.max_epochs=2", folder="runs/a")
    second = train(*flats, "trainer.max_epochs=2", "trainer.max_steps=5", "scheduler=step", folder="runs/b")

    events = EventMultiplexer().AddRunsFromDirectory("runs").Reload()
    plugin = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(events, "runs")))
    query = {"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "sliceSize": 10}
    answer = Client(plugin.get_plugin_apps()["/session_groups"]).post("/", json=query).json
    shown = {g["name"]: {m["name"]["tag"]: m["value"] for m in g["metricValues"]} for g in answer["sessionGroups"]}
    assert shown["a"] == pytest.approx({f"best/{name}": score for name, score in first["best"].items()})
    assert shown["b"] == pytest.approx({f"{row}/{n}": s for row in ("best", "test") for n, s in second[row].items()})
    assert [group["hparams"]["trainer.max_steps"] for group in answer["sessionGroups"]] == ["null", "5"]


@pytest.mark.parametrize(
    ("overrides", "words"),
    quick(
        12,
        [
            ("data.shufle=false", ["data.shufle", "Did you mean 'data.shuffle'"]),
            ("+data.colour=red", ["no setting data.colour"]),
            ("data.shuffle=maybe", ["data.shuffle=maybe", "boolean"]),
            ("data.batch_size=0", ["data.batch_size=0", "greater than or equal to 1"]),
            ("data.batch_size=2.5", ["data.batch_size", "integer"]),
            ("data.batch_size=500 data.drop_last=true", ["drops every row"]),
            ("data.train_size=0.001", ["data.train_size", "none to train"]),
            ("data.loader=slices data.num_workers=2", ["no workers"]),
            ("model.hidden=10", ["model.hidden", "a list"]),
            ("model.activation=swish", ["'leaky_relu', 'relu' or 'tanh'"]),
            ("optimizer=adamm", ["Did you mean 'adam"]),
            ("optimizer.lr=nan", ["optimizer.lr", "finite"]),
            ("optimizer.momentum=0.9", ["optimizer=sgd"]),
            ("seed=-1", ["seed=-1"]),
            ("seed=1,2", ["-m"]),
            ("seed", ["KEY=VALUE"]),
            ("seed=(", ["Cannot read"]),
            ("seed=${nothing}", ["nothing"]),
            ("data.path=a.csv", ["data=table"]),
            ("data=table", ["data.path"]),
            ("resume=nowhere", ["nowhere", "does not exist"]),
            ("-m optimizer.lr=0.1,-1", ["optimizer.lr=-1"]),
            ("data.colour=red", ["no setting data.colour. There are data.name"]),
            ("data.group=id", ["data=table"]),
            ("data.test_size=0.999", ["data.test_size", "none to train"]),
            ("trainer.min_epochs=2", ["+trainer.min_epochs"]),
            ("+trainer.limit_train_batchs=2", ["Did you mean 'trainer.limit_train_batches'"]),
            ("-m seed=1,2 +trainer.limit_train_batchs=2", ["Did you mean 'trainer.limit_train_batches'"]),
            ("trainer.precision=17", ["Precision 17 is invalid"]),
            ("+trainer.logger=false", ["logger=none"]),
            ("+trainer.limit_val_batches=0", ["never validate"]),
            ("callbacks.early_stopping.patience=2", ["callbacks=early_stopping"]),
            ("callbacks=early_stopping callbacks.early_stopping.patiense=2", ["'callbacks.early_stopping.patience'"]),
            ("callbacks=early_stopping +callbacks.early_stopping.verbos=true", ["'callbacks.early_stopping.verbose'"]),
            ("callbacks=early_stopping callbacks.early_stopping.monitor=val_loss", ["Did you mean 'val/loss'"]),
            ("+callbacks.mine.patience=2", ["callbacks.mine._target_"]),
            ("+callbacks.mine._target_=nowhere.Callback", ["No module named 'nowhere'"]),
            ("+callbacks.mine._target_=torch.nn.ReLU", ["makes a ReLU", "Callback"]),
            ("scheduler=step scheduler.step_size=ten", ["scheduler.step_size=ten", "a number"]),
            ("+modle.hidden=3", ["Did you mean 'model'"]),
            ("scheduler=cosin", ["Did you mean 'cosine'"]),
            ("scheduler.gamma=0.5", ["scheduler=step"]),
            ("model=custom", ["model._target_"]),
            ("model._target_=pkg.Net", ["model=custom"]),
            ("optimized_metric=accuracy", ["Regression has no accuracy"]),
            ("launcher=slurm", ["Add -m"]),
            ("hydra.sweep.dir=x", ["Add -m"]),
            ("-m seed=1,2 hydra.run.dir=x", ["hydra.sweep.dir"]),
            ("-m seed=1,2 hydra.sweep.subdir=same", ["would share the folder", "hydra.job.num"]),
            ("-m seed=range(1000) data.batch_size=range(1,1001)", ["more than 10,000 jobs"]),
            ("-m experiment=glob(x*)", ["no values"]),
            ("-m optimizer.lr=interval(0,1)", ["sweeper plugin"]),
            ("--config-dir nowhere", ["nowhere is no folder"]),
            ("--config-name mine", ["no config mine", "--config-dir"]),
        ],
    ),
)
def test_bad_settings_are_refused_before_anything_is_written(cli, overrides, words):
    cli("train", *overrides.split()).refused(*words)
    assert not list(Path().iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_run_never_falls_back_to_the_cpu(cli):
    cli("train", "trainer.accelerator=gpu").refused("No GPU", "trainer.accelerator=cpu")


def test_an_unwritable_folder_is_refused(cli):
    Path("file").touch()
    cli("train", "hydra.run.dir=file/run").refused("Cannot write", "file/run")


def test_a_run_is_never_overwritten(cli, iris_run):
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    cli("train", "seed=1", "hydra.run.dir=run").refused("already holds a run", "resume=run")
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


@pytest.mark.exhaustive
def test_runs_started_in_the_same_second_get_their_own_folders(cli):
    Path("now.yaml").write_text("{defaults: [config, _self_], hydra: {run: {dir: outputs/now}}}")
    for seed in (1, 2):
        assert cli("train", "-cd", ".", "-cn", "now", "trainer.max_epochs=1", f"seed={seed}").status == 0
    assert sorted(path.name for path in Path("outputs").iterdir()) == ["now", "now-2"]


@pytest.mark.exhaustive
def test_only_one_of_two_racing_runs_gets_a_chosen_folder():
    racers = [start("train", "trainer.max_epochs=1", "hydra.run.dir=run") for _ in range(2)]
    assert sorted(finish(racer).status for racer in racers) == [0, 2]
    assert result_of("run")["status"] == "completed"


def test_a_step_too_large_for_a_float_fails_the_run(cli):
    cli("train", "optimizer.lr=1e38", "hydra.run.dir=run").refused("update 1")
    assert result_of("run")["status"] == "failed"


def test_a_nan_loss_fails_names_the_update_and_keeps_the_best(cli):
    overrides = (
        "optimizer=sgd",
        "optimizer.lr=1",
        "optimizer.weight_decay=2.1",
        "model.hidden=[]",
        "data.batch_size=60",
    )
    outcome = cli("train", *overrides, "hydra.run.dir=run")
    result = result_of("run")
    assert result["status"] == "failed"
    outcome.refused("at update", "optimizer.lr", "best checkpoint is kept")
    assert result["updates"] < 200
    assert torch.load("run/best.ckpt", weights_only=True)["epoch"] == result["best_epoch"]


def test_cfg_prints_the_settings(cli):
    assert "passes_per_epoch: 24" in cli("train", "experiment=nested_loop", "--cfg", "job").out


@pytest.mark.parametrize("name", ["events.out.tfevents.1.mine", "hparams.yaml", "curve.png", "metrics.csv"])
def test_a_new_run_overwrites_no_other_programs_logs(cli, name):
    Path("logs").mkdir()
    Path("logs", name).write_text("precious")
    cli("train", "hydra.run.dir=logs").refused("overwrite", name)
    assert Path("logs", name).read_text() == "precious"
