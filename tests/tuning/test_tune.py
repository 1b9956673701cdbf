"""`twinrun tune`, through the command and the API."""

import json
import shlex
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, finish, result_of, start, wait_until
from sklearn.metrics import log_loss

import twinrun
from twinrun import TabularClassifier
from twinrun.training.config.app import App
from twinrun.tuning.jobs import Runner
from twinrun.tuning.space import Space

TABLE = ("data=table", "data.path=table.csv")
SMALL = ("model.hidden=[8]", "trainer.max_epochs=10")
RATES = "optimizer.lr=interval(0.001,0.1)"


@pytest.fixture(autouse=True)
def frame(in_empty_folder):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.normal(size=200), "b": random.uniform(0, 900, 200).round(1)})
    frame["c"] = ["rare", *random.choice(["x", "y"], 199)]
    frame["y"] = 40 * frame.a + frame.b / 10 + random.normal(size=200) * 5
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.fixture
def tune(cli):
    def run(*arguments):
        outcome = cli("tune", *arguments, "--json", *["--threads", "1"] * ("--threads" not in arguments))
        assert outcome.status == 0, outcome
        return outcome.json

    return run


def findings(found):
    return {key: found[key] for key in ("history", "winner", "test", "default_test", "comparison")}


def test_the_score_is_the_saved_models_and_the_command_trains_the_winner(cli, tune, frame):
    found = tune(*TABLE, "data.target=y", *SMALL, RATES, "data.bins=3,6", "--trials", "10", "--out", "out")
    assert (found["format"], found["trials"], found["verdict"], found["members"]) == (1, 10, "better", 32)
    assert found["test"]["mse"] < found["default_test"]["mse"] < found["test_baseline"]["mse"]
    assert found["winner"] == min(found["history"], key=lambda trial: trial["loss"])["values"]
    assert {trial["seeds"] for trial in found["history"]} == {16, 32}  # only the leaders ran again
    assert list(found["importance"]) == ["optimizer.lr", "data.bins"]
    assert list(found["column_importance"]) == ["a", "b", "c"]
    assert json.loads(Path("out/tune.json").read_text()) == found
    assert len(pd.read_csv("out/trials.csv")) == 10
    assert "optimizer.lr" in Path("out/report.html").read_text()

    test = frame.iloc[found["test_rows"]]
    assert len(test) == 40
    assert np.mean((twinrun.predict("out", test).values - test.y) ** 2) == pytest.approx(found["test"]["mse"], rel=1e-4)

    # Shuffling a column that the model has learnt in full adds twice the variance of its term.
    assert found["column_importance"]["a"] == pytest.approx(2 * np.var(40 * test.a), rel=0.3)

    assert cli(*shlex.split(found["command"])[1:], "hydra.run.dir=run").status == 0
    assert f"lr: {found['winner']['optimizer.lr']}" in Path("run/settings.yaml").read_text()
    assert result_of("run")["test_baseline"]["mse"] == pytest.approx(found["test_baseline"]["mse"], rel=0.1)


@pytest.mark.exhaustive
def test_classes_from_a_frame_with_the_default_space(frame):
    frame["y"] = pd.qcut(frame.y, 3, labels=["low", "mid", "high"]).astype(str)
    found = twinrun.tune("data.target=y", "trainer.max_epochs=5", data=frame, trials=3, threads=1)
    assert {"optimizer.lr", "model.hidden", "data.batch_size", "scheduler"} <= found.winner.keys()
    assert "trainer.max_epochs" not in found.winner
    general = (
        TabularClassifier(overrides=["trainer.max_epochs=5"]).fit(frame.drop(columns="y"), frame.y).model_.settings
    )
    assert found.history[0].values == {key: general.flat().get(key) for key in found.winner} | {"scheduler": "cosine"}
    test = frame.iloc[found.test_rows]
    predictions = twinrun.predict(found, test)
    np.testing.assert_allclose(predictions.probabilities.sum(axis=1), 1)
    codes = [predictions.classes.index(label) for label in test.y]
    assert log_loss(codes, predictions.probabilities) == pytest.approx(found.test["log_loss"], rel=1e-4)
    assert np.mean(test.y == predictions.values) == pytest.approx(found.test["accuracy"])
    assert twinrun.tune(resume=found).test == found.test  # the folder has kept the frame


@pytest.mark.exhaustive
def test_the_test_rows_change_neither_the_search_nor_the_model(tune, frame):
    search = (*TABLE, "data.target=y", *SMALL, RATES, "data.bins=3,6", "--trials", "3", "--out")
    first = tune(*search, "first")
    other = frame.copy()
    other.loc[first["test_rows"], ["a", "y"]] *= [3, -1]
    other.loc[first["test_rows"], "c"] = "z"
    other.to_csv("table.csv", index=False)
    second = tune(*search, "second")
    assert (first["history"], first["comparison"]) == (second["history"], second["comparison"])
    assert twinrun.predict("first", frame).values == twinrun.predict("second", frame).values
    assert second["test"]["mse"] > 100 * first["test"]["mse"]


@pytest.mark.exhaustive
def test_noise_is_not_predicted(cli, frame):
    frame.assign(y=np.random.default_rng(1).normal(size=200)).to_csv("table.csv", index=False)
    outcome = cli("tune", *TABLE, "data.target=y", *SMALL, RATES, "--trials", "8", "--threads", "1", "--out", "out")
    found = json.loads(Path("out/tune.json").read_text())
    assert found["test"]["mse"] > 0.95 * found["test_baseline"]["mse"]
    assert found["beats_baseline"] is False
    assert "no better than the baseline" in outcome.out


@pytest.mark.exhaustive
def test_two_lucky_groups_are_no_evidence_however_many_rows_they_have(tune, train, frame):
    frame = frame.assign(key=np.arange(200) % 10)
    frame.assign(a=frame.a + frame.key, y=frame.a + frame.key + frame.b / 900).to_csv("table.csv", index=False)
    shared = (*TABLE, "data.target=y", *SMALL, "data.test_size=0.2")
    for split, beats in (("data.ignore=[key]", True), ("data.group=key", False)):
        found = tune(*shared, split, "optimizer.lr=0.02,0.03", "--trials", "1")
        assert found["test"]["mse"] < 0.8 * found["test_baseline"]["mse"]
        assert found["beats_baseline"] is beats
    assert train(*shared, "data.group=key", "optimizer.lr=0.02")["beats_baseline"] is False


@pytest.mark.exhaustive
def test_a_winner_that_is_worse_is_called_so(cli):
    outcome = cli("tune", *TABLE, "data.target=y", *SMALL, "optimizer.lr=1e-5,1e-6", "--trials", "5", "--threads", "1")
    assert "not better than the starting ones, but worse" in " ".join(outcome.out.split())
    assert "ended after 2 trials" in outcome.out


@pytest.mark.exhaustive
@pytest.mark.parametrize("setting", ["data.group", "data.order_by"])
def test_groups_and_time_hold_in_every_split(tune, frame, monkeypatch, setting):
    frame["key"] = np.random.default_rng(2).integers(0, 25, 200)
    frame.to_csv("table.csv", index=False)
    splits, refits, divide = [], [], Runner._partition

    def watched(runner, job, seed):
        rows = divide(runner, job, seed)
        (refits if job.stage == "refit" else splits).append(
            [set((runner.table.groups or runner.table.times).values[part]) for part in rows[:2]]
        )
        return rows

    monkeypatch.setattr(Runner, "_partition", watched)
    found = tune(*TABLE, "data.target=y", f"{setting}=key", *SMALL, RATES, "--trials", "2")
    is_test = frame.index.isin(found["test_rows"])
    assert not set(frame.key[is_test]) & set(frame.key[~is_test])
    assert len(splits) >= 48
    assert not any(train & val for train, val in splits)
    if setting == "data.order_by":
        assert all(max(train) < min(val) <= max(val) < frame.key[is_test].min() for train, val in splits)
        assert len({max(train) for train, _ in splits}) == 4
        assert [train for train, _ in refits] == [set(frame.key[~is_test])] * 32
        assert "the verdict is from the test rows" in found["notes"][0]


@pytest.mark.exhaustive
@pytest.mark.parametrize("engine", [(), ("+trainer.log_every_n_steps=7",)], ids=["kernel", "lightning"])
def test_in_time_order_the_model_learns_from_the_newest_rows(frame, engine):
    frame = frame.assign(day=np.arange(200) // 2, c=np.where(frame.index < 170, "old", "new"))
    frame["y"] = frame.a + 10 * (frame.c == "new")
    search = ("data.target=y", "data.order_by=day", "data.test_size=0", "optimizer.lr=0.01,0.02", *engine)
    found = twinrun.tune(*search, "trainer.max_epochs=20", data=frame, trials=1, threads=1)
    predictions = twinrun.predict(found, frame[170:]).values
    assert np.abs(predictions - frame.y[170:]).mean() < 1
    next(Path(found.folder).glob("trials/0/*-refit.ckpt")).unlink()
    assert twinrun.predict(twinrun.tune(resume=found, threads=1), frame[170:]).values == predictions


@pytest.mark.exhaustive
def test_compiling_stops_the_clock_and_the_bar_says_so(cli, monkeypatch):
    now, train, delays = time.time, Runner.train, [3600]

    def slow_at_first(*arguments):
        if delays:
            delay = delays.pop()
            monkeypatch.setattr(time, "time", lambda: now() + delay)
        return train(*arguments)

    monkeypatch.setattr(Runner, "train", slow_at_first)
    outcome = cli("tune", *SMALL, "optimizer.lr=0.01,0.02,0.03", "--seconds", "600", "--threads", "1", "--json")
    assert (outcome.json["trials"], outcome.json["members"], outcome.json["warnings"]) == (3, 32, [])
    assert outcome.err.index("compiling") < outcome.err.index("searching") < outcome.err.index("training the model")


@pytest.mark.exhaustive
def test_it_repeats_on_any_threads_and_goes_on_from_any_point(tune):
    search = (*SMALL, RATES, "model.dropout=0.0,0.1", "--trials")
    whole = findings(tune(*search, "18", "--threads", "2", "--out", "whole"))
    tune(*search, "8", "--out", "part")
    assert findings(tune("--resume", "part", "--trials", "18")) == whole
    assert findings(tune(*search, "18", "--out", "part")) == whole


@pytest.mark.exhaustive
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_it_resumes_after_a_signal(cli, tune, number):
    search = ("trainer.max_epochs=300", RATES, "--trials", "10", "--threads", "1", "--out")
    process = start("tune", *search, "stopped")
    wait_until(lambda: list(Path("stopped/trials/1").glob("parts/*.npz")), process)
    process.send_signal(number)
    assert ("tune --resume stopped" in finish(process).err) == (number == signal.SIGINT)
    cli("predict", "stopped", "table.csv").refused("no model yet", "--resume")
    assert findings(tune("--resume", "stopped")) == findings(tune(*search, "whole"))


@pytest.mark.exhaustive
def test_with_no_time_there_is_still_a_model_and_a_warning(tune):
    found = tune(*TABLE, "data.target=y", "data.test_size=0", "--seconds", "0.01", "--out", "out")
    assert (found["trials"], found["test"], found["test_rows"]) == (1, {}, [])
    assert "not 0.01" in found["warnings"][0]
    assert "trainer.max_epochs=1." in found["notes"][0]
    assert len(twinrun.predict("out", "table.csv").values) == 200
    assert findings(tune("--resume", "out")) == findings(found)


@pytest.mark.exhaustive
def test_trials_that_diverge_lose(cli, tune):
    search = ("optimizer=sgd", *SMALL, "--trials", "2")
    found = tune(*search, "optimizer.lr=1e6,0.01")
    assert found["winner"] == {"optimizer.lr": 0.01}
    assert [trial["loss"] for trial in found["history"]].count(None) == 1
    cli("tune", *search, "optimizer.lr=1e6,1e7").refused("Every trial diverged")


@pytest.mark.exhaustive
def test_own_models_go_through_lightning_and_need_trust(cli, tune, own_code):
    own = ("model=custom", "model._target_=mine.Net", "trainer.max_epochs=1", "data.batch_size=200")
    found = tune(*TABLE, "data.target=y", *own, "optimizer.lr=0.01,0.1", "--trials", "2", "--out", "out")
    assert (found["engine"], found["members"]) == ("lightning", 6)
    cli("predict", "out", "table.csv").refused("mine.Net", "trust=true")
    cli("tune", "--resume", "out").refused("mine.Net", "--trust")
    predictions = twinrun.predict("out", pd.read_csv("table.csv").iloc[found["test_rows"]], trust=True)
    assert predictions.score == pytest.approx(found["test"], rel=1e-5)


@pytest.mark.exhaustive
def test_shards_find_the_same(tune):
    search = (*SMALL, RATES, "--trials", "3")
    assert findings(tune(*search, "--launcher", "submitit_local", "--shards", "2")) == findings(tune(*search))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--seconds 5 --trials 5", ["one limit"]),
        ("seed=1,2", ["cannot search seed"]),
        ("data.train_size=0.5,0.8", ["cannot search data.train_size"]),
        ("optimizer.lr=interval(0.1,0.01)", ["lower end first"]),
        ("optimizer.lr=interval(0,0.01)", ["optimizer.lr=0"]),
        ("optimizer.lrr=0.1,0.2", ["optimizer.lr"]),
        ("data.batch_size=range(1,500)", ["interval("]),
        ("hydra.run.dir=x", ["--out"]),
        ("--shards 2", ["--launcher"]),
        ("--resume nowhere", ["holds no search"]),
        ("optimizer.lr=0.1,0.2 --out .", ["not empty"]),
    ],
)
def test_bad_input(cli, arguments, words):
    cli("tune", *arguments.split()).refused(*words)
    assert not Path("outputs").exists()


def test_a_folder_takes_no_other_search_or_table(cli, tune, frame):
    search = (*TABLE, "data.target=y", *SMALL, "--trials", "1", "--out", "out")
    tune(*search, RATES)
    cli("tune", *search, "optimizer.lr=0.1,0.2").refused("another search")
    frame[1:].to_csv("table.csv", index=False)
    cli("tune", "--resume", "out").refused("has changed")


@pytest.mark.parametrize("order", [(), pytest.param(("data.order_by=day",), marks=pytest.mark.exhaustive)])
def test_the_starting_settings_are_saved_if_the_winner_is_worse(cli, order):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    pd.DataFrame({"x": x, "day": np.arange(200) // 4, "y": 3 * x + noise}).to_csv("t.csv", index=False)
    table = ("data=table", "data.path=t.csv", "data.target=y", "trainer.max_epochs=10", *order)
    tuning = twinrun.tune(*table, "optimizer.lr=1e-7,1e-6", trials=2, threads=1, out="search")
    assert (tuning.verdict, tuning.saved) == ("worse", "start")
    assert tuning.test["mse"] < 0.4 * tuning.test_baseline["mse"]
    assert "optimizer.lr" not in tuning.command
    assert twinrun.predict("search", "t.csv").score["mse"] < 0.4 * tuning.test_baseline["mse"]
    assert "runs of the starting settings" in " ".join(cli("tune", "--resume", "search").out.split())


def test_the_stored_sample_predicts_and_goes_on(cli, tune):
    shutil.copytree(ROOT / "tests/samples/v2/search", "search")
    flower = pd.DataFrame(
        [[5.1, 3.5, 1.4, 0.2]], columns=[f"{p} {s} (cm)" for p in ("sepal", "petal") for s in ("length", "width")]
    )
    assert twinrun.predict("search", flower).values == pytest.approx([0.5683045], rel=1e-5)
    found = tune("--resume", "search", "--trials", "3")
    assert [trial["values"]["optimizer.lr"] for trial in found["history"]][:2] == [0.00138, 0.0118]
    assert found["trials"] == 3
    for file, command in (("search.json", "tune --resume search"), ("ensemble.json", "predict search table.csv")):
        path = Path("search", file)
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
        cli(*command.split()).refused("99", "pgrade")


@pytest.mark.exhaustive
def test_a_stored_search_of_version_1_keeps_its_default_space_and_its_single_split(tune):
    shutil.copytree(ROOT / "tests/samples/v2/ordered_search", "search")
    before = json.loads(Path("search/tune.json").read_text())
    again = tune("--resume", "search")
    assert (again["history"], again["test"]) == (before["history"], pytest.approx(before["test"], rel=1e-5))
    assert tune("--resume", "search", "--trials", "2")["winner"].keys() == before["winner"].keys()
    assert not list(Path("search").rglob("*refit*"))


def test_a_stored_search_of_version_2_keeps_its_refitted_model(tune):
    shutil.copytree(ROOT / "tests/samples/v3/search", "search")
    before = json.loads(Path("search/tune.json").read_text())
    again = tune("--resume", "search")
    assert (again["history"], again["test"]) == (before["history"], pytest.approx(before["test"], rel=1e-5))


def test_the_default_space_leaves_out_what_a_users_own_config_lacks():
    Path("configs/model").mkdir(parents=True)
    Path("configs/model/mine.yaml").write_text("hidden: [8]\nactivation: relu\ndropout: 0.0\n")
    space = Space(App(Path("configs")), ["model=mine"])
    assert Space(App(), []).axes.keys() - space.axes.keys() == {"model.scale_inputs"}
    assert {settings.mlp.dropout for settings in space.samples()} == {0, 0.1, 0.25}


@pytest.mark.parametrize(
    ("override", "whole"),
    [
        ("trainer.max_steps=interval(10,100)", True),
        ("data.batch_size=interval(8,64)", True),
        ("+trainer.limit_train_batches=interval(2,9)", True),
        ("+trainer.limit_train_batches=interval(0.5,1)", False),
        ("optimizer.weight_decay=interval(0,1)", False),
    ],
)
def test_an_interval_is_whole_if_its_ends_are_typed_so(override, whole):
    (axis,) = Space(App(), [override]).axes.values()
    assert axis.whole == whole
