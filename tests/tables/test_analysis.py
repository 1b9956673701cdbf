"""What an analyst gets: class counts and weights, a word on the baseline, kept ids, and DataFrames."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import result_of

import twinrun

TABLE = ("data=table", "data.path=claims.csv", "trainer.max_epochs=15")


@pytest.fixture
def claims():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": [f"{n:05}" for n in range(1000)], "size": random.normal(size=1000)})
    frame["fraud"] = (frame["size"] + random.normal(0, 2, 1000) > 3.7).astype(int)
    frame["noise"] = random.normal(size=1000)
    frame.to_csv("claims.csv", index=False)
    return frame


@pytest.mark.exhaustive
def test_a_rare_class_is_counted_and_can_be_weighted(cli, train, claims):
    said = " ".join(cli("train", *TABLE, "data.target=fraud", "hydra.run.dir=plain").out.split())
    assert f"classes 0 ({1000 - claims.fraud.sum()}), 1 ({claims.fraud.sum()})" in said
    assert "balanced accuracy 0.500, AUC 0." in said
    assert "no better than the baseline" in said
    weighted = train(*TABLE, "data.target=fraud", "data.class_weight=balanced")
    assert weighted["best"]["balanced_accuracy"] > 0.6
    assert weighted["history"]["val/loss"] != weighted["history"]["val/log_loss"]
    cli("train", *TABLE, "data.target=size", "data.class_weight=balanced").refused("is for classes")


@pytest.mark.exhaustive
def test_a_model_of_noise_says_that_it_is_no_better_than_the_baseline(cli, claims):
    assert "no better than the baseline" in cli("train", *TABLE, "data.target=noise").out
    claims.assign(noise=claims.noise + claims["size"]).to_csv("claims.csv", index=False)
    assert "no better" not in cli("train", *TABLE, "data.target=noise").out


def test_predict_keeps_ids_as_written_and_scores_what_it_can(cli, train, claims):
    train(*TABLE, "data.target=fraud", "trainer.max_epochs=1")
    claims.head(4).assign(id=["007", "=A1", "", "12345678901234567890"], fraud=[0, None, 0, 7]).to_csv("new.csv")
    outcome = cli("predict", "run", "new.csv", "--keep", "ID")
    found = pd.read_csv(io.StringIO(outcome.out), dtype=str, keep_default_na=False)
    assert (list(found)[:2], list(found.id)) == (["id", "prediction"], ["007", "'=A1", "", "12345678901234567890"])
    assert "score: accuracy 1.000" in outcome.err
    assert "on 2 rows" in outcome.err
    assert "leaves out 1 of the rows" in outcome.err
    assert twinrun.predict("run", "new.csv").to_frame().prediction.tolist() == [0] * 4
    cli("predict", "run", "new.csv", "--keep", "idd").refused("Did you mean 'id'")


def test_an_unreadable_target_costs_only_the_score(cli, train, claims):
    train(*TABLE, "data.target=noise", "trainer.max_epochs=1")
    claims.head(3).assign(noise="to come").to_csv("new.csv", index=False)
    outcome = cli("predict", "run", "new.csv")
    assert (outcome.status, len(outcome.out.splitlines())) == (0, 4)
    assert "there is no score" in outcome.err


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "labels",
    [[3, 10], [False, True], ["1", "2"], [0.5, 1.5], pd.Categorical([7, 20])],
    ids=["int", "bool", "digits", "float", "category"],
)
def test_a_frames_labels_come_back_in_their_own_type(claims, labels):
    frame = claims.assign(fraud=pd.Series(labels).take(claims["size"].gt(0).astype(int)).array).set_index("id")
    run = twinrun.train("data.target=fraud", "data.task=classification", "trainer.max_epochs=3", data=frame)
    new = frame.iloc[::-7]
    predictions = twinrun.predict(run, new, keep="noise")
    found = predictions.to_frame()
    assert found.index.equals(new.index)
    assert found.noise.equals(new.noise)
    assert type(found.prediction.tolist()[0]) is type(new.fraud.tolist()[0])
    assert (found.prediction == new.fraud).mean() == pytest.approx(predictions.score["accuracy"])
    assert predictions.score["accuracy"] > 0.9
    assert {type(value) for value in predictions.values} == {str}


def test_a_frame_is_stored_and_its_run_resumes_elsewhere(cli, claims):
    frame = claims.assign(
        zip=pd.Categorical([10115, 20095] * 500),
        when=pd.date_range("2020-01-01", periods=1000, tz="Europe/Paris"),
        wait=pd.to_timedelta(claims.index % 7, "h"),
        visits=pd.array([1, None, 5, 9] * 250, "Int64"),
        mixed=["a", 1, None, 2.5] * 250,
    ).rename(columns={"size": 0})
    untouched = frame.copy()
    whole = twinrun.train("data.target=noise", "trainer.max_epochs=2", data=frame)
    twinrun.train("data.target=noise", "trainer.max_epochs=1", data=frame, out="short")
    shutil.move("short", "moved")
    assert twinrun.train("resume=moved", "trainer.max_epochs=2").result.history == whole.result.history
    pd.testing.assert_frame_equal(frame, untouched)

    kinds = {c.name: c.kind for c in twinrun.TabularDataModule(frame, "noise").split.encoder.features}
    assert [*kinds] == whole.result.data.features
    assert [kinds[name] for name in ("0", "zip", "when", "wait", "visits")] == [
        *("numeric", "categorical", "date", "numeric", "numeric")
    ]
    assert cli("compare", whole.folder, "moved", "--seeds", "2", "--json").json["attribution"] == []


@pytest.mark.exhaustive
def test_a_sweep_from_python(claims, capsys):
    grid = ("data.target=size", "optimizer.lr=1e-6,0.01", "trainer.max_epochs=2")
    sweep = twinrun.sweep(*grid, data=claims, out="sweep")
    assert [run.result.varied for run in sweep.runs] == [{"optimizer.lr": "1e-06"}, {"optimizer.lr": "0.01"}]
    assert sweep.best == sweep.runs[1]
    assert len(twinrun.predict(sweep.best, claims).values) == 1000
    assert capsys.readouterr() == ("", "")

    shutil.rmtree(sweep.runs[1].folder)
    Path("sweep").rename("moved")
    assert twinrun.sweep("resume=moved").best.result.history == sweep.best.result.history


def test_predictions_go_through_a_link_and_into_a_pipe(cli, iris_run):
    Path("new.csv").write_text("1,2,3,4\n")
    Path("link.csv").symlink_to("real.csv")
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        for output in ("link.csv", "pipe"):
            assert cli("predict", "run", "new.csv", "--output", output).status == 0
        assert pipe.read() == Path("real.csv").read_text() == cli("predict", "run", "new.csv").out
    assert Path("link.csv").is_symlink()
    assert Path("pipe").is_fifo()


def test_long_ids_beside_a_gap_are_kept_exactly(cli, iris_run):
    names = result_of("run")["data"]["features"]
    ids = [2**60 + 1, None, 2**60 + 3]
    pd.DataFrame({"id": pd.array(ids, "Int64")} | dict.fromkeys(names, 1.5)).to_parquet("new.parquet")
    rows = cli("predict", "run", "new.parquet", "--keep", "id").out.splitlines()[1:]
    assert [row.split(",")[0] for row in rows] == [str(own or "") for own in ids]
