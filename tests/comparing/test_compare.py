import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, finish, quick, start, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

SHUFFLE = ("compare", "data.shuffle=false,true")


def test_shuffling_makes_no_difference(cli):
    found = cli(*SHUFFLE, "--seeds", "1000", "--json", "--out", "study").json
    assert (found["format"], found["metric"], found["score"], found["engine"]) == (1, "mse", "final", "kernel")
    assert found["seeds"] == list(range(12345, 13345))
    assert [arm["scores"][0] for arm in found["arms"]] == pytest.approx([0.0657776, 0.0636829], rel=1e-5)
    (comparison,) = found["comparisons"]
    assert comparison["verdict"] == "equivalent"
    assert -0.01 < comparison["interval"][0] < 0 < comparison["interval"][1] < 0.01
    assert json.loads(Path("study/compare.json").read_text()) == found
    assert len(Path("study/scores.csv").read_text().splitlines()) == 1001
    assert Path("study/plot.png").read_bytes().startswith(b"\x89PNG")
    curve = EventAccumulator("study/tensorboard/1_data.shuffle=true").Reload().Scalars("val/mse")
    assert (len(curve), curve[-1].value) == (100, pytest.approx(found["arms"][1]["median"]))


def test_unequal_updates_are_said_first_and_keys_expand(cli):
    outcome = cli("compare", "data.passes_per_epoch=1,3", "model.hidden=[4],[8,8]", "--seeds", "16", "--out", "study")
    assert outcome.out.startswith("The arms differ in their number of updates")
    assert [(arm["name"], arm["updates"]) for arm in json.loads(Path("study/compare.json").read_text())["arms"]] == [
        (f"data.passes_per_epoch={passes} model.hidden={hidden}", 2400 * passes)
        for passes in (1, 3)
        for hidden in ("[4]", "[8,8]")
    ]


@pytest.fixture
def claims():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=300), "fraud": random.random(300) < 0.03})
    frame = frame.assign(cost=frame.x + random.normal(0, 0.1, 300), age=random.normal(size=300))
    frame.assign(patient_id=random.integers(0, 40, 300), day=pd.date_range("2020", periods=300)).to_csv("t.csv")
    table = ("data=table", "data.path=t.csv", "data.numeric=[patient_id]")
    return ("compare", *table, "model.hidden=[]", "trainer.max_epochs=30")


@pytest.mark.exhaustive
def test_arms_that_are_no_better_than_the_baseline_get_a_warning_and_no_advice(cli, claims):
    said = " ".join(cli(*claims, "data.target=fraud", "data.shuffle=false,true").out.split())
    assert said.startswith("warning: data.shuffle=false, data.shuffle=true do no better than the baseline")
    assert "no practical difference" in said
    assert "Use either" not in said
    assert all(words in said for words in ("rows are independent", "data.group=patient_id", "data.order_by=day"))

    found = cli(*claims, "data.target=cost", "data.order_by=day", "optimizer.lr=1e-9,0.01", "--json").json
    assert [arm["beats_baseline"] for arm in found["arms"]] == [False, True]
    assert found["split_hints"] == {}


def test_different_targets_get_no_preference(cli, claims):
    outcome = cli(*claims, "data.target=cost,age", "--seeds", "32", "--out", "study")
    assert "cannot be compared" in " ".join(outcome.out.split())
    assert "Prefer" not in outcome.out
    assert json.loads(Path("study/compare.json").read_text())["comparisons"][0]["verdict"] == "inconclusive"


@pytest.mark.exhaustive
def test_best_scores_and_the_lightning_engine_are_those_of_train(cli, train):
    noisy = ("optimizer.lr=0.05", "trainer.max_epochs=6")
    study = ("compare", "model.dropout=0.0,0.2", *noisy, "seed=3", "--seeds", "2", "--score", "best", "--out", "study")
    found = cli(*study, "--engine", "lightning", "--json").json
    assert cli(*study, "--json").json["arms"] == found["arms"]  # a study keeps its engine
    assert found["arms"][1]["scores"][1] == train(*noisy, "model.dropout=0.2", "seed=4")["best"]["mse"]


@pytest.mark.parametrize(
    ("setting", "engine"),
    quick(
        1,
        [
            ("data.group=rent", "kernel"),
            ("data.order_by=id", "kernel"),
            ("data.class_weight=balanced", "lightning"),
            ("scheduler=cosine", "kernel"),
            ("scheduler=plateau model.dropout=0.1 trainer.gradient_clip_val=0.5", "kernel"),
            ("scheduler=step scheduler.step_size=1 +scheduler.interval=step", "lightning"),
            ("callbacks=early_stopping callbacks.early_stopping.patience=0", "lightning"),
            ("trainer.accumulate_grad_batches=2", "lightning"),
        ],
    ),
)
def test_auto_takes_an_engine_that_honours_a_setting(cli, train, setting, engine):
    table = ("data=table", f"data.path={ROOT}/examples/flats.csv", "data.target=balcony", "data.test_size=0.2")
    shared = (*table, *setting.split(), "trainer.max_epochs=5")
    scoring = ("--score", "test", "--metric", "log_loss", "--seeds", "3", "--json")
    found = cli("compare", *shared, "data.shuffle=false,true", "seed=0", *scoring).json
    assert found["engine"] == engine
    assert found["arms"][1]["scores"][2] == pytest.approx(train(*shared, "seed=2")["test"]["log_loss"], rel=1e-4)


@pytest.mark.exhaustive
def test_attribution_takes_a_component_as_one_change_and_leaves_out_the_logger(cli, train):
    train("trainer.max_epochs=2", "+trainer.limit_val_batches=1", folder="a")
    train("trainer.max_epochs=2", "scheduler=cosine", "logger=csv", folder="b")
    found = cli("compare", "a", "b", "--seeds", "2", "--json").json
    changes = {entry["key"]: entry["change"] for entry in found["attribution"]}
    assert changes == {"trainer.limit_val_batches": 0, "scheduler": found["comparisons"][0]["change"]}


@pytest.mark.exhaustive
def test_lightning_gives_the_same_scores_in_processes(cli, monkeypatch):
    monkeypatch.setattr("twinrun.comparing.parallel._WORTH_PROCESSES", 0)
    arms = ("model.dropout=0.1,0.2", "trainer.max_epochs=3")
    study = ("compare", *arms, "--engine", "lightning", "--seeds", "3", "--json", "--threads")
    assert cli(*study, "2").json["arms"] == cli(*study, "1").json["arms"]


@pytest.mark.parametrize("engine", ["kernel", "batched", "lightning"])
def test_diverged_runs_are_counted(cli, engine):
    study = ("optimizer=sgd", "optimizer.lr=0.001,1e6", "trainer.max_epochs=2", "--seeds", "4")
    found = cli("compare", *study, "--engine", engine, "--json").json
    assert (found["arms"][1]["scores"], found["arms"][1]["failed"]) == ([None] * 4, 4)
    assert found["comparisons"][0]["verdict"] == "worse"
    assert "4 of 4 seeds" in found["warnings"][0]
    assert "diverged or failed on 4 of 4 seeds" in Path(found["folder"], "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    quick(
        6,
        [
            ("", ["Give either settings"]),
            ("data.shuffle=false", ["two values"]),
            ("data.shufle=false,true", ["Did you mean 'data.shuffle'"]),
            ("data.batch_size=5,0", ["data.batch_size=0"]),
            ("seed=1,2", ["--seeds"]),
            ("data.shuffle=false,true --seeds 1", ["--seeds 1"]),
            ("data.shuffle=false,true --margin 5", ["0.05 is 5%"]),
            ("data.shuffle=false,true seed=4294967295", ["Lower seed"]),
            ("data.shuffle=false,true --metric loss", ["mse or rmse"]),
            ("data.shuffle=false,true hydra.run.dir=x", ["--out"]),
            ("model.dropout=0.0,0.1 --engine batched", ["model.dropout", "--engine auto"]),
            ("trainer.devices=1,2 --engine batched", ["trainer.devices=2"]),
            ("scheduler=none,plateau --engine batched", ["scheduler=ReduceLROnPlateau"]),
            ("trainer.gradient_clip_val=null,1 --engine batched", ["trainer.gradient_clip_val=1"]),
            ("+trainer.limit_train_batches=1,2 --engine kernel", ["trainer.limit_train_batches=1"]),
            ("+trainer.limit_train_batchs=1,2", ["Did you mean"]),
            ("data.shuffle=false,true logger=csv", ["no logger"]),
            ("data.shuffle=false,true --score test", ["data.test_size"]),
            ("a.py b.py", ["'a.py' is no file"]),
            ("--resume nowhere", ["holds no study"]),
            *([] if torch.cuda.is_available() else [("trainer.accelerator=cpu,gpu", ["No GPU"])]),
        ],
    ),
)
def test_bad_input_is_refused_before_anything_is_written(cli, arguments, words):
    cli("compare", *arguments.split()).refused(*words)
    assert not list(Path().iterdir())


@pytest.mark.exhaustive
def test_an_interrupted_study_keeps_its_seeds_and_continues(cli):
    process = start(*SHUFFLE, "--seeds", "1000000", "--out", "study")
    wait_until(lambda: list(Path("study/parts").glob("*.npz")), process)
    process.send_signal(signal.SIGINT)
    outcome = finish(process)
    assert outcome.status == 130
    assert "--resume study" in outcome.err
    kept = {path: path.stat().st_mtime_ns for path in Path("study/parts").iterdir()}

    cli("compare", "data.shuffle=true,false", "--out", "study").refused("another study")
    continued = cli("compare", "--resume", "study", "--seeds", "1100", "--json").json
    assert continued["arms"] == cli(*SHUFFLE, "--seeds", "1100", "--json").json["arms"]
    assert kept.items() <= {path: path.stat().st_mtime_ns for path in Path("study/parts").iterdir()}.items()


@pytest.mark.exhaustive
def test_attribution_finds_that_the_passes_explain_the_post(cli, train):
    train("experiment=manual_batches", "trainer.max_epochs=1", folder="a")
    train("experiment=nested_loop", "trainer.max_epochs=1", folder="b")
    for settings in Path().glob("?/settings.yaml"):  # compare needs only the settings, so spare the full runs
        settings.write_text(settings.read_text().replace("max_epochs: 1\n", "max_epochs: 100\n"))
    found = cli("compare", "a", "b", "--json").json
    assert {entry["key"]: entry["verdict"] for entry in found["attribution"]} == {
        "data.passes_per_epoch": "better",
        "data.shuffle": "equivalent",
        "data.loader": "equivalent",
    }
    assert found["comparisons"][0]["change"] == pytest.approx(-0.6, abs=0.1)
    assert (found["arms"][-1]["updates"], found["at_equal_updates"]["verdict"]) == (2400, "equivalent")
    assert found["adds_up"] is True


@pytest.mark.exhaustive
def test_attribution_says_when_changes_act_together(cli, train):
    train("trainer.max_epochs=5", folder="a")
    train("trainer.max_epochs=100", "optimizer.lr=0.002", "data.batch_size=10", "seed=1", folder="b")
    outcome = cli("compare", "a", "b", "--seeds", "48")
    assert "do not add up" in " ".join(outcome.out.split())
    assert "seeds differ" in outcome.out


@pytest.mark.exhaustive
def test_shards_give_the_same_scores_and_a_lost_one_is_resubmitted(cli, monkeypatch):
    popen, lost = subprocess.Popen, []

    def lose_the_first(command, **options):
        process = popen(command, **options)
        if "submitit" in str(command) and not lost:
            lost.append(process.pid)
            os.kill(process.pid, signal.SIGKILL)
        return process

    study = (*SHUFFLE, "--seeds", "40", "--json")
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", lose_the_first)
        sharded = cli(*study, "--launcher", "submitit_local", "--shards", "2")
    assert "A shard was lost" in sharded.err
    assert sharded.json["arms"] == cli(*study).json["arms"]


def test_a_seed_without_an_auc_is_not_called_diverged(cli):
    Path("t.csv").write_text("x,g,y\n" + "".join(f"{n % 7}.5,g{n % 5},{'ab'[n % 10 == 0]}\n" for n in range(60)))
    table = ("data=table", "data.path=t.csv", "data.target=y", "data.group=g")
    cli("compare", "data.shuffle=true,false", *table, "--metric", "auc").refused("no AUC", "log_loss")
