"""What would flatter a score: copies of rows, ids that repeat, the target in disguise, and the choice of the epoch."""

import numpy as np
import pandas as pd
import pytest
from conftest import result_of
from hypothesis import given, settings
from hypothesis import strategies as st

import twinrun
from twinrun import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.building import DISGUISED, read_table
from twinrun.tables.partition import partition_rows

SEEDS = st.integers(0, 2**32 - 1)


def read(frame, **options):
    return read_table(frame, DataSettings(name="table", path="t", target="y", **options))


def split(frame, seed=0, **options):
    data = DataSettings(name="table", path="t", target="y", test_size=0.2, **options)
    parts = partition_rows(read_table(frame, data), data, seed)
    assert sorted(np.concatenate(parts)) == list(range(len(frame)))
    return parts


def on_several_sides(keys, parts):
    """Count the keys that are in more than one part."""
    keys = np.asarray(keys)
    return sum(len(set(keys[rows])) for rows in parts) - len(set(keys))


def coin_flips(random, rows, columns):
    frame = pd.DataFrame(random.normal(size=(rows, columns)).round(4)).add_prefix("x")
    return frame.assign(y=random.choice(["yes", "no"], rows))


@given(seed=SEEDS, columns=st.integers(2, 8), most=st.integers(2, 6))
@settings(max_examples=25)
def test_copies_stay_on_one_side_and_the_split_keeps_its_shares(seed, columns, most):
    random = np.random.default_rng(seed)
    originals = random.permutation(np.arange(150).repeat(random.integers(1, most + 1, 150)))
    frame = coin_flips(random, 150, columns).iloc[originals]
    frame.insert(0, "id", range(len(frame)))
    parts = split(frame, seed)
    plain = split(frame, seed, copies="anywhere")
    assert on_several_sides(originals, parts) == 0 < on_several_sides(originals, plain)
    assert [len(rows) for rows in parts] == pytest.approx([len(rows) for rows in plain], abs=most - 1)
    assert (frame.y.iloc[parts.train] == "yes").mean() == pytest.approx((frame.y == "yes").mean(), abs=0.04)


def test_every_seed_gets_as_many_rows_so_that_they_train_together():
    frame = coin_flips(np.random.default_rng(0), 200, 4)
    frame = pd.concat([frame, frame[:40], frame[:10]])
    assert {tuple(map(len, split(frame, seed))) for seed in range(10)} == {(160, 40, 50)}


@given(seed=SEEDS, levels=st.lists(st.integers(2, 6), min_size=1, max_size=6), rows=st.sampled_from([100, 1000]))
@settings(max_examples=40)
def test_rows_that_repeat_by_chance_are_no_copies(seed, levels, rows):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({f"x{at}": random.integers(count, size=rows) for at, count in enumerate(levels)})
    derived = frame.assign(area=np.sqrt(frame.sum(axis=1) + 0.5), name=frame.x0.map("kind {}".format))
    for features in (frame, derived, pd.get_dummies(frame.astype(str), dtype=int)):
        assert read(features.assign(y=random.choice(["yes", "no"], rows))).clusters is None


def test_copies_tie_groups_together():
    frame = coin_flips(np.random.default_rng(0), 120, 4).assign(shop=np.arange(120) // 4)
    frame = pd.concat([frame, frame[:20].assign(shop=frame.shop + 100)])
    for seed in range(5):
        parts = split(frame, seed, group="shop")
        assert on_several_sides(frame.shop % 100, parts) == 0


@pytest.mark.exhaustive
def test_tune_scores_a_coin_flip_as_one_though_each_row_comes_three_times():
    frame = pd.concat([coin_flips(np.random.default_rng(0), 200, 8)] * 3)
    tuning = twinrun.tune("data.target=y", data=frame, trials=1, threads=1)
    assert tuning.test["accuracy"] < 0.7
    assert tuning.beats_baseline is False


@pytest.fixture
def visits():
    random = np.random.default_rng(0)
    who = random.permutation(np.arange(60).repeat(4))
    return pd.DataFrame(
        {"who": who, "spend": random.normal(size=240), "y": random.normal(size=60)[who] + random.random(240)}
    )


@pytest.mark.parametrize(
    ("name", "spelling"), [("customer_id", "c{}"), ("PatientID", "{}"), ("subject", "{}"), ("Kunde", "K-{:05}")]
)
def test_a_repeated_id_is_asked_about(visits, name, spelling):
    frame = visits.assign(who=visits.who.map(spelling.format)).rename(columns={"who": name})
    with pytest.raises(TwinrunError, match=rf"data\.group={name}.*data\.categorical=\[{name}\]"):
        read(frame)
    assert on_several_sides(visits.who, split(frame, group=name)) == 0
    assert read(frame, categorical=(name,)).features[0].name == name
    assert read(frame.assign(day=np.arange(240) // 8), order_by="day").features[0].name == name
    assert read(frame.assign(site=visits.who % 5), group="site").features[0].name == name
    with pytest.raises(TwinrunError, match="instead"):
        read(frame.assign(site=np.arange(240) % 5), group="site")


def test_so_is_any_label_that_has_one_target_but_not_an_ordinary_category(visits):
    frame = visits.assign(who=visits.who.map("town {}".format))
    assert read(frame.assign(type_id=visits.who % 4)).ignored == {}
    with pytest.raises(TwinrunError, match=r"data\.group=who"):
        read(frame.assign(y=visits.who % 2))


def test_an_id_that_is_no_feature_keeps_its_rows_together(visits):
    frame = visits.assign(who=[f"C{n % 170:05}" for n in range(240)])
    assert list(read(frame).ignored) == ["who"]
    assert on_several_sides(frame.who, split(frame)) == 0


@pytest.fixture
def prices():
    random = np.random.default_rng(0)
    x = random.normal(size=300)
    return pd.DataFrame({"x": x, "y": np.exp(5 + x + random.normal(0, 0.3, 300)).round(2)})


DISGUISES = {
    "copy": lambda y: y,
    "logarithm": lambda y: np.log(y).round(4),
    "thousands": lambda y: (y / 1000).round(2),
    "reciprocal": lambda y: 1 / y,
    "rank": lambda y: y.rank() + 0.5,
    "with gaps": lambda y: np.sqrt(y).where(y.index % 5 > 0),
    "with a slip": lambda y: np.log(y).where(y.index != 7, 0),
    "bands": lambda y: pd.qcut(y, 4, labels=["low", "fair", "high", "top"]).astype(str),
    "flag": lambda y: (y > y.median()).astype(int),
}


@pytest.mark.parametrize("name", DISGUISES)
def test_the_target_in_disguise_is_left_out_unless_it_is_named(prices, name):
    frame = prices.assign(leak=DISGUISES[name](prices.y))
    assert read(frame).ignored == {"leak": DISGUISED}
    assert (
        "'leak' all but equals"
        in read(frame, **{"categorical" if name == "bands" else "numeric": ["leak"]}).warnings[0]
    )


def test_also_for_classes_and_in_a_sorted_table(prices):
    churn = prices.assign(y=np.where(prices.y > 200, "left", "stayed"))
    leaks = {"code": (churn.y == "left") * 1, "last_bill": prices.x.where(churn.y == "left")}
    assert read(churn.assign(**leaks)).ignored == dict.fromkeys(leaks, DISGUISED)
    assert read(prices.assign(leak=np.log(prices.y)).sort_values("y")).ignored == {"leak": DISGUISED}


@given(SEEDS)
@settings(max_examples=25)
def test_a_good_predictor_is_no_disguise(seed):
    random = np.random.default_rng(seed)
    x, noise, z = random.normal(size=(3, 200))
    dose = random.integers(30, size=200)
    growing = random.uniform(1, 9, (2, 200)).cumsum(axis=1)
    pairs = [
        (x, 3 * x + 0.05 * noise),
        (dose, dose + 0.05 * noise),
        (dose % 3, 10 * (dose % 3) + noise),
        (x, x > 0),
        growing,
    ]
    for feature, y in pairs:
        assert read(pd.DataFrame({"x": feature, "z": z, "y": y})).ignored == {}
    assert read(pd.DataFrame({"x": x, "y": 2 * x})).ignored == {}


def test_train_headlines_rows_that_chose_nothing(cli, prices):
    prices.assign(log_y=np.log(prices.y)).to_csv("t.csv", index=False)
    out = cli(
        "train", "data=table", "data.path=t.csv", "data.target=y", "trainer.max_epochs=3", "hydra.run.dir=run"
    ).out
    result = result_of("run")
    assert result["split"] == {"train": 192, "val": 48, "test": 60}
    assert "log_y (the target in disguise)" in out
    headline = next(line for line in out.splitlines() if "RMSE" in line)
    assert headline.startswith("test")
    assert f"RMSE {result['test']['rmse']:.2f}" in headline
