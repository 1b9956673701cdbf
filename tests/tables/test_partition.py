"""Which rows train, validate and test."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import quick
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

from twinrun import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.partition import partition_rows
from twinrun.tables.sources import load_table
from twinrun.tables.table import Column, Conventions, Table

SEEDS = st.integers(0, 2**32 - 1)
TABLE = ("data=table", "data.path=visits.csv", "data.target=cost", "trainer.max_epochs=3")


@pytest.fixture
def visits():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"patient": random.integers(100, 130, 200), "dose": random.normal(size=200)})
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 50, 200), "D")
    frame["cost"] = 3 * frame.dose + random.normal(size=200)
    frame.to_csv("visits.csv", index=False)
    return frame


@given(seed=SEEDS, train_size=st.floats(0.05, 0.95))
def test_the_plain_split_is_scikit_learns(seed, train_size):
    train, val, test = partition_rows(load_table(DataSettings()), DataSettings(train_size=train_size), seed)
    expected = train_test_split(range(150), train_size=train_size, random_state=seed)
    assert [train.tolist(), val.tolist(), test.tolist()] == [*expected, []]


@given(
    values=st.lists(st.integers(0, 25), min_size=10, max_size=200),
    by=st.sampled_from([(), ("group",), ("order_by",), ("group", "order_by")]),
    test_size=st.sampled_from([0.0, 0.1, 0.3]),
    classes=st.booleans(),
    seed=SEEDS,
)
def test_every_row_has_one_place_and_no_group_or_time_has_two(values, by, test_size, classes, seed):
    values = np.array(values)
    target = Column("y", "categorical", values % 3, ("a", "b", "c")) if classes else Column("y", "numeric", values)
    key = Column("key", "numeric", values)
    times = key if "order_by" in by else None
    groups = (
        Column("shop", "categorical", np.arange(len(values)) % 4) if len(by) == 2 else key if "group" in by else None
    )
    table = Table("t", [], target, Conventions(), groups=groups, times=times)
    settings = DataSettings(name="table", path="t", test_size=test_size, **dict.fromkeys(by, "key"))
    try:
        parts = partition_rows(table, settings, seed)
    except TwinrunError:
        assume(False)
    assert sorted(np.concatenate(parts)) == list(range(len(values)))
    assert [len(part) > 0 for part in parts] == [True, True, test_size > 0]
    keys = [sorted(set(values[part])) for part in parts]
    if by:
        assert sum(map(len, keys)) == len(set(values))
    if times:
        assert [key for own in keys for key in own] == sorted(set(values))


@pytest.mark.parametrize("split", quick(1, ["data.ignore=patient", "data.group=patient", "data.order_by=day"]))
def test_the_test_rows_change_nothing_but_the_test_score(cli, train, visits, split):
    before = train(*TABLE, "data.test_size=0.25", split, folder="a")
    assert sum(before["split"].values()) == 200
    assert before["split"]["test"] == pytest.approx(50, abs=5)
    assert ("patient" in before["data"]["ignored"]) == ("patient" in split)

    key, value = split.removeprefix("data.").split("=")
    value = (value,) if key == "ignore" else value
    settings = DataSettings(name="table", path="visits.csv", target="cost", test_size=0.25, **{key: value})
    rows = partition_rows(load_table(settings), settings, 12345).test
    visits.iloc[rows].to_csv("test.csv", index=False)
    assert f"RMSE {before['test']['rmse']:.2f} on {len(rows)} rows" in cli("predict", "a", "test.csv").err

    visits.loc[rows, ["dose", "cost"]] = np.random.default_rng(0).normal(1000, 1, (len(rows), 2))
    visits.to_csv("visits.csv", index=False)
    after = train(*TABLE, "data.test_size=0.25", split, folder="b")
    assert (after["history"], after["baseline"]) == (before["history"], before["baseline"])
    assert after["test"]["mse"] > 100 * before["test"]["mse"]
    assert Path("a/encoder.json").read_text() == Path("b/encoder.json").read_text()
    assert all(map(torch.equal, *(torch.load(f"{run}/best.ckpt")["state_dict"].values() for run in "ab")))


@pytest.mark.exhaustive
def test_with_groups_and_time_the_split_is_at_a_time_and_groups_are_the_evidence(train, visits):
    visits.assign(ward=np.where(visits.index < 190, 1, 2)).to_csv("visits.csv", index=False)
    in_time = (*TABLE, "trainer.max_epochs=10", "data.order_by=day")
    alone = train(*in_time, folder="a")
    many, two = (train(*in_time, f"data.group={name}", folder=name) for name in ("patient", "ward"))
    assert alone["split"] == many["split"] == two["split"]
    assert "patient" in many["data"]["features"]
    assert [run["beats_baseline"] for run in (alone, many, two)] == [True, True, False]


@pytest.mark.exhaustive
def test_a_column_that_cannot_split_is_named(cli, visits):
    visits.assign(ward="north", gap=visits.patient.where(visits.index != 5)).to_csv("visits.csv", index=False)
    cli("train", *TABLE, "data.group=patint").refused("Did you mean 'patient'")
    cli("train", *TABLE, "data.group=ward").refused("too few different values")
    cli("train", *TABLE, "data.group=gap").refused("Line 7", "'gap'")
    cli("train", *TABLE, "data.order_by=ward").refused("numbers or dates")
    cli("train", *TABLE, "data.order_by=cost").refused("names the target")
    assert not Path("outputs").exists()
