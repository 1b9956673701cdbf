"""The scikit-learn estimators."""

import pickle
import re
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from conftest import ROOT
from mapie.regression import SplitConformalRegressor
from sklearn.base import clone
from sklearn.metrics import get_scorer, log_loss
from sklearn.utils.estimator_checks import check_estimator

import twinrun
from twinrun import TabularClassifier, TabularRegressor, TwinrunError

SMALL = ["model.hidden=[16]", "trainer.max_epochs=30"]
EXPECTED = {"check_sample_weight_equivalence_on_dense_data": "splits and batches are random"}


@pytest.fixture
def shops():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"id": range(300), "price": random.normal(size=300), "shop": random.choice(["a", "b", "c"], 300)})
    X["day"] = pd.date_range("2024-01-01", periods=300)
    X["size"] = pd.Categorical(random.integers(1, 4, 300))
    y = (5 * X.price + 10 * (X.shop == "b") + 6 * (X.day.dt.day_of_week > 4)).rename("sales")
    X.loc[::40, ["shop", "size"]] = None
    X.loc[7, "price"] = None
    return X, y


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", [TabularRegressor, TabularClassifier])
def test_scikit_learns_own_checks(kind):
    results = check_estimator(kind(), expected_failed_checks=EXPECTED, on_skip=None)
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == EXPECTED.keys()


def test_a_frame_is_learnt_quietly_and_the_model_can_be_taken_along(shops, capfd, tmp_path, monkeypatch):
    X, y = shops
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = TabularRegressor(overrides=SMALL, random_state=0).fit(X[:250], y[:250])
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])
    assert model.score(X[250:], y[250:]) > 0.8
    assert model.ignored_ == {"id": "a row counter"}

    expected = model.predict(X)
    model.save("saved")
    for copy in (pickle.loads(pickle.dumps(model)), TabularRegressor.load("saved"), clone(model).fit(X[:250], y[:250])):
        np.testing.assert_array_equal(copy.predict(X), expected)
    np.testing.assert_array_equal(model.predict(X.iloc[:, ::-1].assign(more=1)), expected)
    X.assign(sales=y).to_csv("new.csv", index=False)
    predictions = twinrun.predict("saved", "new.csv")
    np.testing.assert_allclose(predictions.values, expected, atol=1e-5)
    assert predictions.scored_rows == 300
    with pytest.raises(TwinrunError, match="not empty"):
        model.save("saved")
    with pytest.raises(TwinrunError, match=r"TabularRegressor\.load"):
        TabularClassifier.load("saved")
    with pytest.raises(TwinrunError, match="lacks the column 'price'"):
        model.predict(X.drop(columns="price"))


@pytest.mark.parametrize("labels", [["NA", "b", "B "], [10, 9, -1], [True, False], [2.0, 1.0]])
def test_labels_come_back_as_they_were_given(labels):
    X = np.arange(120.0)[:, None].repeat(2, axis=1)  # columns that a file's reader would take for row counters
    y = np.repeat(labels, 120 // len(labels))
    model = TabularClassifier(overrides=SMALL, random_state=0).fit(X, y)
    model.save("saved")
    for own in (model, TabularClassifier.load("saved")):
        assert own.classes_.tolist() == sorted(labels)
        assert own.predict(X[[0, -1]]).tolist() == [labels[0], labels[-1]]


@pytest.mark.exhaustive
def test_a_stored_run_loads_with_sorted_classes():
    shutil.copytree(ROOT / "tests/samples/v1", ".", dirs_exist_ok=True)
    model, table = TabularClassifier.load("run"), pd.read_csv("table.csv")
    assert model.predict_proba(table)[0] == pytest.approx([0.1429446, 0.8570554], rel=1e-5)

    table["kind"] = table.kind.map({"big": "big", "small": "Small"})  # a run sorts its labels in any letter case
    run = twinrun.train("data.target=kind", "trainer.max_epochs=2", data=table)
    model, predictions = TabularClassifier.load(run), twinrun.predict(run, table)
    assert (model.classes_.tolist(), predictions.classes) == (["Small", "big"], ("big", "Small"))
    assert model.predict(table).tolist() == predictions.values
    assert -get_scorer("neg_log_loss")(model, table, table.kind) == pytest.approx(predictions.score["log_loss"])


@pytest.mark.parametrize("search", [{}, pytest.param({"trials": 2, "threads": 1}, marks=pytest.mark.exhaustive)])
def test_rows_count_by_their_weights(search):
    x = np.random.default_rng(0).normal(size=(600, 1))
    y, weights = x[:, 0] + np.tile([0, 4, 1e6], 200), np.tile([1, 3, 0], 200)
    model = TabularRegressor(overrides=SMALL, random_state=0, **search).fit(x, y, sample_weight=weights)
    assert np.mean(model.predict(x) - x[:, 0]) == pytest.approx(3, abs=0.2)


def test_a_table_that_would_grow_too_wide_gets_a_plain_recipe():
    X = np.random.default_rng(0).normal(size=(50, 60))
    models = [TabularRegressor(overrides=SMALL).fit(own, X[:, 0]).model_ for own in (X[:, :3], X)]
    assert [model.encoder.inputs for model in models] == [3 * 19, 60]


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_the_columns_of_other_libraries_go_by_name_and_keep_their_types(shops, library):
    convert = pytest.importorskip("polars").from_pandas if library == "polars" else pa.Table.from_pandas
    X, y = shops[0].drop(columns="size"), shops[1]
    expected = TabularRegressor(overrides=SMALL, random_state=0).fit(X, y).predict(X)
    model = TabularRegressor(overrides=SMALL, random_state=0).fit(convert(X), y)
    np.testing.assert_array_equal(model.predict(convert(X.iloc[:, ::-1])), expected)


def test_what_the_commands_print_is_a_warning(shops):
    X, y = shops
    model = TabularRegressor(overrides=SMALL, random_state=0)
    with warnings.catch_warnings(action="error"):
        model.fit(X, y).predict(X)
    with pytest.warns(UserWarning, match="'shop' has categories that training did not see.*'d'"):
        model.predict(X.assign(shop="d"))
    with pytest.warns(UserWarning, match="'price' is 1000 in row 1, far from"):
        model.predict(X.assign(price=1000))
    with pytest.warns(UserWarning, match="'cents' is the target in disguise"):
        assert "cents" in model.fit(X.assign(cents=100 * y), y).ignored_
    with pytest.warns(UserWarning, match="'1' all but equals the target"):
        model.fit(np.column_stack([X.price, np.exp(y)]), y)
    with pytest.warns(UserWarning, match="'user_id' looks like an id"):
        model.fit(X.assign(user_id=np.arange(300) % 50), y)


def test_rows_whose_target_is_declared_missing_are_left_out(shops):
    X, y = shops
    known = np.arange(300) % 6 > 0
    weights = np.arange(300) % 4
    for kind, target, gap in ((TabularRegressor, y, -200), (TabularClassifier, y.gt(5).astype(str), "unknown")):
        model = kind(overrides=[*SMALL, f"data.missing=[{gap}]"], random_state=0)
        expected = clone(model).fit(X[known], target[known], weights[known]).predict(X)
        np.testing.assert_array_equal(model.fit(X, target.where(known, gap), weights).predict(X), expected)
    assert model.classes_.tolist() == ["False", "True"]
    with pytest.raises(TwinrunError, match=r"data\.missing=\[-200\]"):
        TabularRegressor().fit(X, y.where(known, -200))


def test_threads_count_as_n_jobs_do(shops):
    assert TabularRegressor(overrides=SMALL, trials=1, threads=-1, random_state=0).fit(*shops).score(*shops) > 0.8
    with pytest.raises(ValueError, match="-1 for all cores"):
        TabularRegressor(threads=0).fit(*shops)


def test_equal_weights_change_nothing(shops):
    model = TabularRegressor(overrides=SMALL, random_state=0)
    expected = model.fit(*shops).predict(shops[0])
    np.testing.assert_array_equal(model.fit(*shops, sample_weight=np.full(300, 0.3)).predict(shops[0]), expected)


def test_in_time_order_the_newest_rows_are_learnt(shops):
    X, y = shops
    X.loc[270:, "shop"], y[270:] = "new", y[270:] + 50
    model = TabularRegressor(overrides=[*SMALL, "data.order_by=day"], random_state=0).fit(X, y)
    assert np.abs(model.predict(X[270:]) - y[270:]).mean() < 10


@pytest.mark.exhaustive
def test_a_search_or_a_model_of_ones_own_prints_nothing_and_leaves_no_folder(shops, capfd, own_code):
    X, y = shops[0], shops[1] > 5
    own = ["model=custom", "model._target_=mine.Net", "trainer.max_epochs=5"]
    for options in ({"trials": 2, "threads": 1, "overrides": SMALL}, {"overrides": own}):
        model = TabularClassifier(random_state=0, **options).fit(X, y)
        assert log_loss(y, model.predict_proba(X)) < 0.5
    assert capfd.readouterr() == ("", "")
    assert {path.name for path in Path().iterdir()} <= {"mine.py", "imported", "__pycache__"}
    model.save("saved")
    with pytest.raises(TwinrunError, match="pass trust=True"):
        TabularClassifier.load("saved")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 1, "trials": 1}, "one limit"),
        ({"overrides": ["seed=1"]}, "random_state"),
        ({"overrides": ["optimizer.lr=0.1,0.2"]}, "needs a search"),
        ({"overrides": "model.hiden=[3]"}, "model.hidden"),
    ],
)
def test_bad_arguments(shops, options, message):
    with pytest.raises(TwinrunError, match=message):
        TabularRegressor(**options).fit(*shops)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_mapie_takes_a_model_with_dates_though_it_probes_it_with_zeros(shops):
    X, y = shops
    model = TabularRegressor(overrides=SMALL, random_state=0).fit(X[::3], y[::3])
    _, intervals = SplitConformalRegressor(model).conformalize(X[1::3], y[1::3]).predict_interval(X[2::3])
    low, high = intervals[:, :, 0].T
    assert np.mean((low <= y[2::3]) & (y[2::3] <= high)) == pytest.approx(0.9, abs=0.1)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_the_manuals_examples():
    Path("examples").symlink_to(ROOT / "examples")
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/scikit-learn.md").read_text(), re.DOTALL)), names)
    assert names["scores"].min() > 0.7
    assert (names["importance"].index[-1], names["importance"]["id"]) == ("area_m2", 0)
    rents = names["y_test"][32:]
    assert np.mean((names["low"] <= rents) & (rents <= names["high"])) > 0.75
    assert np.mean(names["high"] - names["low"]) < 2 * rents.std()
