"""Training on the user's table and predicting from the run, through the commands."""

import csv
import io
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from twinrun.settings import DataSettings, Settings
from twinrun.tables.encoder import Encoder
from twinrun.tables.partition import partition_rows
from twinrun.tables.sources import load_table
from twinrun.tables.split import make_split
from twinrun.training.config.compose import read_values
from twinrun.training.config.overrides import quote

FILE = "mes données (2), v1.csv"


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"floor area": random.uniform(20, 200, 300), "côté": random.choice(["north", "south"], 300)})
    frame["prix €"] = 1e6 + 20 * (frame["floor area"] - 110) ** 2 + 30_000 * (frame["côté"] == "south")
    frame["verdict"] = np.where(
        frame["floor area"] > 150, "=HYPERLINK(1)", np.where(frame["côté"] == "north", "-1", "ok")
    )
    frame.to_csv(FILE, index=False)
    return frame


def regression(*more):
    return ("data=table", f"data.path={FILE}", "data.target=PRIX €", "data.ignore=[verdict]", *more)


def predictions(outcome):
    assert outcome.status == 0, outcome
    return list(csv.DictReader(io.StringIO(outcome.out)))


def test_regression_scores_are_in_the_targets_units_and_a_moved_run_predicts(cli, train, frame):
    result = train(*regression("trainer.max_epochs=40"))
    assert result["data"] | {"digest": ""} == {
        **{"rows": 300, "target": "prix €", "features": ["floor area", "côté"]},
        **{"ignored": ["verdict"], "classes": [], "digest": ""},
    }
    assert result["best"]["rmse"] < 0.2 * result["baseline"]["rmse"]

    table = load_table(DataSettings(name="table", path=FILE, target="prix €"))
    held_out = frame.iloc[partition_rows(table, DataSettings(test_size=0.2), 12345).test]
    held_out[["verdict", "côté", "floor area"]].rename(columns=str.upper).to_csv(
        "new.csv", index=False, sep=";", decimal=","
    )
    shutil.move("run", "elsewhere")
    Path(FILE).unlink()
    predicted = [float(row["prediction"]) for row in predictions(cli("predict", "elsewhere", "new.csv"))]
    assert np.sqrt(np.mean((predicted - held_out["prix €"]) ** 2)) == pytest.approx(result["test"]["rmse"], rel=1e-4)


def test_classification_gives_labels_and_probabilities_that_stay_text(cli, train, frame):
    result = train(
        "data=table",
        f"data.path={FILE}",
        "data.target=verdict",
        "data.ignore=prix €",
        "trainer.max_epochs=25",
    )
    assert result["data"]["classes"] == ["-1", "=HYPERLINK(1)", "ok"]
    assert result["best"]["accuracy"] > 0.9 > result["baseline"]["accuracy"]
    assert result["best"]["log_loss"] == min(result["history"]["val/log_loss"])

    Path("new.csv").write_text("floor area,côté\n190,north\n30,north\n30,SOUTH\n,west\n")
    outcome = cli("predict", "run", "new.csv")
    rows = predictions(outcome)
    assert [row.pop("prediction") for row in rows][:3] == ["'=HYPERLINK(1)", "-1", "ok"]
    assert [sum(map(float, row.values())) for row in rows] == pytest.approx([1] * 4)
    assert "'west'" in outcome.err
    assert cli("predict", "run", "new.csv", "--output", "out/p.csv").out == ""
    assert Path("out/p.csv").read_text() == outcome.out


@pytest.mark.exhaustive
def test_predict_takes_short_files_and_names_what_is_wrong(cli, train, frame):
    train(*regression("trainer.max_epochs=1"))

    def predict(content, *more):
        Path("new.csv").write_text(content)
        return cli("predict", "run", "new.csv", *more)

    expected = predictions(predict("floor area,côté\n1234,north\n"))
    assert len(expected) == 1
    assert predictions(predict('côté,floor_area\nnorth,"1,234"\n')) == expected  # training had decimal points
    assert predictions(predict("1234,north,5,ok\n")) == expected
    assert predictions(predict("côté;floor area\nnorth;1.234\n", "data.decimal=comma")) == expected
    assert len(predictions(predict("floor area,côté\nNA,NA\n50,\n"))) == 2
    predict("floor area,other\n50,1\n").refused("lacks the column 'côté'")
    predict("floor area,côté\n50,north\n60,north\nbig,north\n").refused("Line 4", "'big'")
    predict("floor area,côté\n50,north\n1e300,north\n").refused("Row 2", "too large")
    assert "1e+06 in row 2, far from" in " ".join(predict("floor area,côté\n50,north\n1e6,north\n").err.split())
    predict("floor area,côté\n50,north\n", "--output", "new.csv").refused("overwrite")
    predict("floor area,côté\n50,north\n", "--output", "p.xlsx").refused("CSV")
    Path("run/best.ckpt").unlink()
    predict("floor area,côté\n50,north\n").refused("best.ckpt", "missing")


@pytest.mark.exhaustive
@pytest.mark.parametrize("stray", ["<0.5", "it's $5, or so"])
def test_suggested_settings_can_be_pasted_and_gaps_and_overfitting_are_told(cli, stray):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 6)), columns=list("abcdey")).astype(object)
    noise.loc[5, "a"] = stray
    noise.to_csv("t.csv", index=False)
    table = ("data=table", "data.path=t.csv", "data.target=y", "optimizer.lr=0.01", "trainer.max_epochs=40")
    table += ("data.test_size=0",)
    advice = cli("train", *table).err.partition("take it as missing with ")[2].partition(". When")[0]
    out = " ".join(cli("train", *table, *shlex.split(advice)).out.split())
    assert "gaps a (1)" in out
    assert "overfitting" in out
    study = cli("compare", *table, *shlex.split(advice), "data.shuffle=true,false", "--seeds", "16", "--json").json
    assert "--score best" in study["notes"][0]


@pytest.mark.exhaustive
def test_an_iris_run_predicts(cli, train):
    train("trainer.max_epochs=5", "optimizer.lr=0.01")
    Path("new.csv").write_text("5.1,3.5,1.4,0.2\n7.7,2.6,6.9,2.3\n")
    assert [round(float(row["prediction"])) for row in predictions(cli("predict", "run", "new.csv"))] == [
        0,
        2,
    ]


@pytest.mark.exhaustive
def test_resuming_notices_a_changed_table_and_accepts_a_moved_one(cli, train, frame):
    train(*regression("trainer.max_epochs=1"))
    frame.to_csv("copy.tsv", index=False, sep="\t")
    frame.loc[7, "floor area"] += 1
    frame.to_csv(FILE, index=False)
    cli("train", "resume=run", "trainer.max_epochs=2").refused("has changed")
    assert cli("train", "resume=run", "trainer.max_epochs=2", "data.path=copy.tsv").status == 0


def test_bins_say_how_far_a_number_has_come_through_each():
    frame = pd.DataFrame({"x": [0, 1, 2, 6, 10, None, -5, 4], "flag": [0, 1] * 4, "y": np.arange(8) ** 2 / 3})
    frame.to_csv("t.csv", index=False)
    table = load_table(DataSettings(name="table", path="t.csv", target="y", numeric=("x", "flag"), bins=2))
    encoder = Encoder.fit(table, np.arange(6))
    assert (encoder.features[0].edges, encoder.inputs, table.width) == ((0, 2, 10), 4, 4)
    through = [[0, 0], [0.5, 0], [1, 0], [1, 0.5], [1, 1], [1, (3.8 - 2) / 8], [0, 0], [1, 0.25]]
    np.testing.assert_allclose(encoder.encode(table.features)[:, 1:3] + 0.5, through, atol=1e-6)


def test_frequencies_add_waves_to_numbers_but_not_to_flags():
    frame = pd.DataFrame({"x": [0, 1, 2, 6, 10, None, -5, 4], "flag": [0, 1] * 4, "y": np.arange(8) ** 2 / 3})
    frame.to_csv("t.csv", index=False)
    table = load_table(DataSettings(name="table", path="t.csv", target="y", numeric=("x", "flag"), frequencies=2))
    encoder = Encoder.fit(table, slice(None))
    assert encoder.inputs == table.width == 6
    angles = np.outer(((frame.x - frame.x.mean()) / frame.x.std(ddof=0)).fillna(0), [2, 4])
    expected = np.hstack([np.sin(angles), np.cos(angles)]) / 2
    np.testing.assert_allclose(encoder.encode(table.features)[:, 1:5], expected, atol=1e-6)


def test_preprocessing_sees_only_the_training_rows(frame):
    settings = Settings(data=DataSettings(name="table", path=FILE, target="prix €", bins=4))
    before = make_split(load_table(settings.data), settings)
    held_out = before.rows.val
    frame.loc[held_out, ["floor area", "prix €"]] *= 1000
    frame.loc[held_out, "côté"] = "west"
    frame.to_csv(FILE, index=False)
    after = make_split(load_table(settings.data), settings)
    assert after.encoder == before.encoder
    assert np.array_equal(after.train.x, before.train.x)


def test_the_split_is_stratified_even_with_a_lone_class():
    Path("t.csv").write_text(
        "x,y\n0.5,lone\n" + "".join(f"{n}.5,{'rare' if n < 10 else 'usual'}\n" for n in range(100))
    )
    table = load_table(DataSettings(name="table", path="t.csv", target="y"))
    for seed in range(5):
        assert np.bincount(table.target.values[partition_rows(table, DataSettings(), seed).val]).tolist() == [0, 2, 19]


@given(st.text(st.characters(exclude_categories=["C"]), min_size=1))
def test_any_text_survives_hydras_grammar(name):
    assert read_values([f"data.target={quote(name)}"]) == {"data.target": name}
