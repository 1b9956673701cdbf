"""Config groups, `_target_`s, the user's own configs, and Hydra's own keys."""

import json
import math
import os
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from conftest import ROOT, finish, result_of, start
from lightning.pytorch import Trainer

from benchmarks.plain_loop import plain_loop
from twinrun import TabularDataModule, TabularModule

FLATS = ("data=table", f"data.path={ROOT}/examples/flats.csv", "data.target=rent")


def write_config(name, text):
    Path("configs", name).parent.mkdir(parents=True, exist_ok=True)
    Path("configs", name).write_text(text)


def write_experiment(name, text):
    write_config(f"experiment/{name}.yaml", f"# @package _global_\n{text}")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("overrides", "rates"),
    [
        ("scheduler=cosine", [(1 + math.cos(math.pi * epoch / 4)) / 2 for epoch in range(4)]),
        ("scheduler=step scheduler.step_size=2", [1, 1, 0.1, 0.1]),
        ("scheduler=step scheduler.step_size=24 +scheduler.interval=step", [1, 0.1, 0.01, 0.001]),
        ("scheduler=plateau scheduler.patience=0 +scheduler.threshold=0.9", [1, 1, 0.1, 0.01]),
    ],
)
def test_schedulers_set_the_rate(train, overrides, rates):
    history = train(*overrides.split(), "trainer.max_epochs=4")["history"]
    assert history["train/lr"] == pytest.approx([1e-4 * rate for rate in rates])


@pytest.mark.exhaustive
def test_trainer_arguments_reach_the_trainer(cli, train):
    cli("train", "+trainer.val_check_interval=100").refused("val_check_interval", "(24)")
    assert train("trainer.max_epochs=2", "+trainer.limit_train_batches=3", folder="limited")["updates"] == 6
    assert train("trainer.max_epochs=1", "trainer.accumulate_grad_batches=5", folder="summed")["updates"] == 5
    assert train("trainer.fast_dev_run=true", "data.test_size=0.1", folder="tried")["updates"] == 1
    sparse = train("trainer.max_epochs=5", "+trainer.check_val_every_n_epoch=2", "+trainer.num_sanity_val_steps=2")
    assert (sparse["history"]["val/mse"], sparse["best_epoch"]) == (plain_loop(epochs=4)[0][1::2], 3)
    for number, setting in enumerate(["trainer.gradient_clip_val=0.01", "trainer.precision=bf16-mixed"]):
        assert train("trainer.max_epochs=1", setting, folder=str(number))["best"]["mse"] != plain_loop(epochs=1)[0][0]


def test_callbacks_and_loggers_combine(train, own_code):
    groups = ("callbacks=[early_stopping,model_checkpoint]", "logger=[csv,tensorboard]")
    stop = ("callbacks.early_stopping.patience=2", "callbacks.early_stopping.min_delta=10.0")
    result = train(*groups, *stop, "+callbacks.diary._target_=mine.Diary")
    assert (result["status"], Path("diary").read_text().split()) == ("completed", ["0", "1", "2"])
    logged = pd.read_csv("run/metrics.csv", float_precision="round_trip").dropna(subset="val/mse")
    assert list(zip(logged.step, logged["val/mse"], strict=True)) == list(enumerate(result["history"]["val/mse"]))
    assert len(list(Path("run").glob("checkpoints/*.ckpt"))) == 3
    assert list(Path("run").glob("events.out.*"))


@pytest.mark.exhaustive
def test_a_logger_by_its_target_or_none(train):
    train("trainer.max_epochs=1", "logger=null", "logger._target_=lightning.pytorch.loggers.CSVLogger")
    assert [file.name for file in Path("run").iterdir() if file.name.startswith(("metrics", "events"))] == [
        "metrics.csv"
    ]


def test_a_custom_model_gets_its_own_keys_alone(cli, train, own_code):
    custom = ("model=custom", "model._target_=mine.Net")
    rule = ("optimizer=custom", "optimizer._target_=torch.optim.RMSprop", "+optimizer.momentum=0.5")
    result = train(*FLATS, *custom, "+model.hidden=3", *rule, "trainer.max_epochs=30")
    assert result["best"]["rmse"] < 0.5 * result["baseline"]["rmse"]
    checkpoint = torch.load("run/last.ckpt", weights_only=True)
    assert len(checkpoint["state_dict"]["mlp.layers.0.bias"]) == 3
    assert {"lr": 0.003, "momentum": 0.5}.items() <= checkpoint["optimizer_states"][0]["param_groups"][0].items()
    cli("train", *custom, "+model.hiden=3").refused("Did you mean 'model.hidden'")
    cli("train", *custom, "model.hidden=3").refused("+model.hidden")
    cli("train", "model=custom", "model._target_=mine.too_wide").refused("(2, 2)", "Make it (2, 1)")
    assert not Path("outputs").exists()


def test_a_users_data_config_inherits_the_tables_model(cli):
    write_config("data/flats.yaml", "# @package _global_\ndefaults: [table]\ndata: {path: flats.csv, target: rent}")
    assert yaml.safe_load(cli("train", "-cd", "configs", "data=flats", "--cfg", "job").out)["model"]["hidden"] == [
        64,
        64,
    ]


@pytest.mark.exhaustive
def test_glob_finds_the_users_experiments_and_the_sweep_names_the_best(cli):
    for name, rate in (("my_slow", 1e-5), ("my_fast", 1e-2)):
        write_experiment(name, f"optimizer: {{lr: {rate:f}}}\ntrainer: {{max_epochs: 2}}")
    outcome = cli("train", "--config-dir", "configs", "-m", "experiment=glob(my_*)", "hydra.sweep.dir=s")
    assert list(pd.read_csv("s/sweep.csv").experiment) == ["my_fast", "my_slow"]
    assert "best    job 0 (experiment=my_fast): validation MSE" in outcome.out


@pytest.mark.exhaustive
def test_a_sweep_declared_in_yaml_runs_every_job_and_continues(cli):
    grid = "{mode: MULTIRUN, sweep: {dir: s}, sweeper: {params: {seed: '0,1', data.shuffle: 'false,true'}}}"
    write_config("grid.yaml", f"defaults: [config, _self_]\ntrainer: {{max_epochs: 1}}\nhydra: {grid}")
    expected = [plain_loop(seed, 1, shuffle=shuffle)[0][0] for seed in (0, 1) for shuffle in (False, True)]
    assert cli("train", "--config-dir", "configs", "--config-name", "grid").status == 0
    assert list(pd.read_csv("s/sweep.csv").best_mse) == expected

    for file in Path("s/3_shuffle=true,seed=1").iterdir():
        file.unlink()
    assert cli("train", "resume=s").status == 0
    assert list(pd.read_csv("s/sweep.csv").best_mse) == expected
    cli("train", "-cd", "configs", "-cn", "grid", "hydra.mode=RUN").refused("hydra.sweeper.params", "-m")


@pytest.mark.exhaustive
def test_a_job_cannot_bring_a_sweep_of_its_own(cli):
    write_experiment("grid", "hydra: {sweeper: {params: {seed: '0,1'}}}")
    cli("train", "-cd", "configs", "-m", "experiment=grid,shuffled").refused("experiment=grid", "whole sweep")


@pytest.mark.exhaustive
def test_hydras_own_keys_take_effect(train):
    Path("flats.csv").symlink_to(ROOT / "examples/flats.csv")
    table = ("data=table", "data.path=flats.csv", "data.target=rent", "trainer.max_epochs=1")
    train(*table, "hydra.output_subdir=.hydra", "hydra.job.chdir=true")
    assert yaml.safe_load(Path("run/.hydra/config.yaml").read_text())["trainer"]["max_epochs"] == 1
    assert train("resume=run", "trainer.max_epochs=2", "hydra.job.chdir=true")["updates"] == 8


SWEEPER = """
import json, pathlib
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

class Twice(Sweeper):
    def __init__(self, params):
        self.params = params

    def setup(self, *, hydra_context, task_function, config):
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments):
        jobs = [[*arguments, f"optimizer.lr={rate}"] for rate in (1e-4, 1e30, -1)]
        scores = [job.return_value for job in self.launcher.launch(jobs, initial_job_idx=0)]
        pathlib.Path("scores.json").write_text(json.dumps(scores))

node = {"_target_": "hydra_plugins.twice.Twice", "params": {"optimizer.lr": "interval(0.001, 0.1)"}}
ConfigStore.instance().store(group="hydra/sweeper", name="twice", node=node)
"""


@pytest.mark.exhaustive
def test_a_sweeper_plugin_gets_each_jobs_score():
    Path("plugins/hydra_plugins").mkdir(parents=True)
    Path("plugins/hydra_plugins/twice.py").write_text(SWEEPER)
    command = ("train", "-m", "hydra/sweeper=twice", "trainer.max_epochs=2", "hydra.sweep.dir=s")
    outcome = finish(start(*command, env=os.environ | {"PYTHONPATH": "plugins"}))
    assert json.loads(Path("scores.json").read_text()) == [min(plain_loop(epochs=2)[0]), math.inf, math.inf], outcome
    assert list(pd.read_csv("s/sweep.csv").status) == ["completed", "failed", "failed"]
    assert "job 0 (optimizer.lr=0.0001)" in outcome.out


@pytest.mark.exhaustive
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_ddp_takes_the_users_code_and_scores_the_test_rows(train, own_code, strategy):
    own = ("model=custom", "model._target_=mine.Net", "callbacks=early_stopping", "data.test_size=0.2")
    train(*FLATS, *own, "trainer=ddp", f"+trainer.strategy={strategy}", "trainer.max_epochs=3")
    assert (result_of("run")["updates"], [*result_of("run")["test"]]) == (6, ["mse", "rmse"])


@pytest.mark.exhaustive
def test_the_best_checkpoint_holds_the_averaged_weights_that_were_scored(train):
    averaging = "+callbacks.average._target_=lightning.pytorch.callbacks.WeightAveraging"
    result = train("trainer.max_epochs=3", averaging)
    model = TabularModule.load_from_checkpoint("run/best.ckpt", trust=True)
    (scores,) = Trainer(logger=False).validate(model, TabularDataModule())
    assert scores["val/mse"] == result["best"]["mse"] != train("trainer.max_epochs=3", folder="plain")["best"]["mse"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("override", ["+trainer.limit_train_batches=0", "+trainer.max_time='00:00:00:00'"])
def test_a_run_without_a_model_has_not_completed(cli, override):
    cli("train", override, "hydra.run.dir=run").refused("no model")
    assert result_of("run")["status"] == "failed"


@pytest.mark.exhaustive
def test_a_lone_row_in_batch_normalisation_gets_advice(cli, own_code):
    cli("train", "model=custom", "model._target_=mine.Net", "data.batch_size=119").refused("data.drop_last=true")
