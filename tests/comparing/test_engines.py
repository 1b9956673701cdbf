"""Seed s of a study is the run that `twinrun train seed=s` makes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT
from hypothesis import example, given, settings
from hypothesis import strategies as st

from twinrun.comparing.engines import batched, kernel, lightning
from twinrun.comparing.engines.choice import choose_engine
from twinrun.kernel import draws, schedules
from twinrun.kernel.network import DEPTH, STRIP
from twinrun.kernel.problems import stack_problems
from twinrun.kernel.vectors import LANES
from twinrun.settings import ModelSettings, Settings
from twinrun.tables.sources import load_table
from twinrun.tables.split import make_split
from twinrun.training.model import build_mlp

GO = np.zeros(1, bool)
COSINE = {"_target_": schedules.COSINE, "T_max": 2, "eta_min": 0.001}
STEP = {"_target_": schedules.STEP, "step_size": 2, "gamma": 0.3}
PLATEAU = {"_target_": schedules.PLATEAU, "factor": 0.5, "patience": 0}


def draws_masks_with_mkl():
    torch.manual_seed(0)
    mask = torch.empty(64).bernoulli_(0.5).bool()
    torch.manual_seed(0)
    return torch.__version__ < "2.13" and not torch.equal(mask, torch.rand(64, dtype=torch.float64) < 0.5)


@pytest.fixture(scope="module")
def table_file(tmp_path_factory):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.normal(size=61), "b": random.uniform(0, 900, 61)})
    frame["c"] = ["rare", *random.choice(["x", "y"], 60)]  # so that the input's width depends on the seed
    frame["number"] = 40 * frame.a + frame.b / 10 + random.normal(size=61)
    frame["class"] = pd.qcut(frame.a + random.normal(size=61), 3, labels=["low", "mid", "high"])
    frame.loc[3, "a"] = None
    path = tmp_path_factory.mktemp("data") / "table.csv"
    frame.to_csv(path, index=False)
    return str(path)


@settings(max_examples=20)
@given(
    seed=st.integers(0, 2**32 - 1),
    hidden=st.lists(st.integers(1, 40), max_size=3),
    rows=st.integers(1, 900),
    loader=st.booleans(),
)
def test_draws_are_torchs_own(seed, hidden, rows, loader):
    shuffler = draws.new_shuffler(
        np.full(LANES, seed, np.uint32), True, loader, np.indices((rows, LANES), np.uint32)[0]
    )
    torch.manual_seed(seed)
    layers = [layer for layer in build_mlp(3, 2, ModelSettings(hidden)) if isinstance(layer, torch.nn.Linear)]
    expected = torch.cat([torch.vstack([layer.weight.T, layer.bias]).flatten() for layer in layers]).detach()
    weights = np.zeros((len(expected), LANES), np.float32)
    draws.draw_weights(shuffler.main, np.array([3, *hidden, 2]), weights)
    np.testing.assert_array_equal(weights[:, -1], expected)
    for _ in range(3):
        draws.next_order(shuffler)
        order = torch.cat(list(torch.utils.data.DataLoader(range(rows), 64, True))) if loader else torch.randperm(rows)
        np.testing.assert_array_equal(shuffler.order[:, 0], order)


@pytest.mark.exhaustive
@settings(max_examples=60)
@given(
    changes=st.fixed_dictionaries(
        {
            "seed": st.integers(0, 10**6),
            "data.target": st.sampled_from(["number", "class"]),
            "data.batch_size": st.integers(1, 43),
            "data.bins": st.sampled_from([0, 0, 5]),
            "data.frequencies": st.sampled_from([0, 0, 3]),
            "model.scale_inputs": st.booleans(),
            "data.shuffle": st.booleans(),
            "data.test_size": st.sampled_from([0.0, 0.1]),
            "data.drop_last": st.booleans(),
            "data.loader": st.sampled_from(["dataloader", "slices"]),
            "data.passes_per_epoch": st.integers(1, 2),
            "model.hidden": st.lists(st.integers(1, 24), max_size=3),
            "model.activation": st.sampled_from(["leaky_relu", "relu", "tanh"]),
            "model.dropout": st.sampled_from([0.0, 0.0, 0.3]),
            "trainer.gradient_clip_val": st.sampled_from([None, None, 0.4]),
            "scheduler": st.sampled_from([None, COSINE, STEP, PLATEAU]),
            "optimizer.name": st.sampled_from(["adam", "adamw", "sgd"]),
            "optimizer.weight_decay": st.sampled_from([0.0, 0.1]),
            "trainer.max_steps": st.none() | st.integers(1, 20),
        }
    ),
    momentum=st.sampled_from([0.0, 0.9]),
)
@example(changes={"data.name": "iris", "data.path": None, "trainer.max_epochs": 30, "optimizer.lr": 1e-4}, momentum=0.0)
def test_engines_agree_with_lightning(table_file, changes, momentum):
    base = {"data.name": "table", "data.path": table_file, "trainer.max_epochs": 3, "optimizer.lr": 0.003}
    base["optimizer.momentum"] = momentum if changes.get("optimizer.name") == "sgd" else 0.0
    chosen = Settings().changed(base | changes)
    table = load_table(chosen.data)
    expected = lightning.train_seed(table, chosen)
    (problems,) = stack_problems(table, chosen.data, [chosen.seed])
    assert choose_engine("auto", [(chosen, table)], "mse") == "kernel"
    kernel_alone = (
        chosen.mlp.dropout or chosen.mlp.scale_inputs or chosen.trainer.gradient_clip_val or chosen.scheduler == PLATEAU
    )
    for engine in (kernel,) if kernel_alone else (kernel, batched):
        found = engine.train_seeds(problems, chosen, GO)
        assert found.updates == expected.updates
        assert found.test.keys() == (found.val.keys() if chosen.data.test_size else set())
        for actual, reference in ((found.val, expected.val), (found.test, expected.test)):
            for name, scores in actual.items():
                np.testing.assert_allclose(scores, reference[name], rtol=1e-6 if name == "accuracy" else 1e-4)


@pytest.mark.parametrize(
    ("engine", "changes"),
    [
        (kernel, {"model.dropout": 0.2, "model.scale_inputs": True, "scheduler": PLATEAU | {"patience": 1}}),
        (batched, {}),
    ],
)
def test_each_seed_has_its_own_plateaus_and_best_epoch(table_file, engine, changes):
    if "model.dropout" in changes and draws_masks_with_mkl():
        pytest.skip("this torch takes its dropout masks from MKL's generator")
    data = {"data.name": "table", "data.path": table_file, "data.target": "class", "data.ignore": ["c"]}
    chosen = Settings().changed(data | {"optimizer.lr": 0.03, "trainer.max_epochs": 12, "model.hidden": [9]} | changes)
    table = load_table(chosen.data)
    (problems,) = stack_problems(table, chosen.data, range(3))
    found = engine.train_seeds(problems, chosen, GO, keep_weights=True)
    assert len(set(found.losses.argmin(axis=1))) > 1
    for seed in range(3):
        own = chosen.changed({"seed": seed})
        expected = lightning.train_split(make_split(table, own), own, table.task, keep_weights=True)
        np.testing.assert_allclose(found.losses[seed], expected.losses[0], rtol=1e-4)
        weights = {name: torch.from_numpy(array) for name, array in found.weights[seed].items()}
        torch.testing.assert_close(weights, dict(expected.weights[0]), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("batch_size", [4, 43])
def test_layers_wider_than_a_strip_agree_with_lightning(table_file, batch_size):
    data = {"data.name": "table", "data.path": table_file, "data.target": "number", "data.batch_size": batch_size}
    chosen = Settings().changed(data | {"model.hidden": [2 * DEPTH, 2 * STRIP, DEPTH + 3], "trainer.max_epochs": 3})
    table = load_table(chosen.data)
    (problems,) = stack_problems(table, chosen.data, [chosen.seed])
    expected = lightning.train_seed(table, chosen).losses
    np.testing.assert_allclose(kernel.train_seeds(problems, chosen, GO).losses, expected, rtol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("engine", ["kernel", "batched"])
@pytest.mark.parametrize("target", ["number", "class"])
def test_a_score_depends_on_neither_threads_nor_other_seeds(cli, table_file, engine, target):
    def scores(*more):
        study = ("model.activation=tanh,relu", "data=table", f"data.path={table_file}", f"data.target={target}")
        metric = ("--metric", "log_loss" if target == "class" else "mse")
        found = cli(
            "compare",
            *study,
            "model.hidden=[23,7]",
            "trainer.max_epochs=4",
            *metric,
            "--engine",
            engine,
            "--json",
            *more,
        ).json
        return [dict(zip(found["seeds"], arm["scores"], strict=True)) for arm in found["arms"]]

    many, few = scores("seed=0", "--seeds", "70", "--threads", "2"), scores("seed=21", "--seeds", "3", "--threads", "1")
    assert all(part.items() <= whole.items() for part, whole in zip(few, many, strict=True))


@pytest.mark.exhaustive
def test_the_kernel_is_portable_to_other_vector_widths(cli, tmp_path):
    study = ["compare", "model.activation=relu,tanh", "trainer.max_epochs=5", "--seeds", "9", "--json"]
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-m", "twinrun", *study, "--out", "generic"], env=os.environ | generic, check=True)
    elsewhere = pd.read_csv("generic/scores.csv").iloc[:, 1:].T
    np.testing.assert_allclose(elsewhere, [arm["scores"] for arm in cli(*study).json["arms"]], rtol=1e-5)
    assert list(Path("cache").rglob("*.nbc"))


@pytest.mark.exhaustive
def test_it_runs_where_no_cache_can_be_written():
    """Root may write anywhere, so files stand where the caches' folders would be."""
    for source, copy in (("src/twinrun", "twinrun"), ("conf", "twinrun/conf")):
        shutil.copytree(ROOT / source, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("twinrun/kernel/__pycache__", "home"):
        Path(name).touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG", "MPL"))}
    code = "import twinrun; print(twinrun.__file__, twinrun.compare('data.shuffle=false,true', seeds=2).engine)"
    code += "; print(twinrun.tune('optimizer.lr=0.1,0.01', trials=1).engine)"
    environment["HOME"] = str(Path("home").absolute())
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == [str(Path("twinrun/__init__.py").absolute()), "kernel", "kernel"], done.stderr


@pytest.mark.gpu
def test_each_arm_runs_on_its_own_device(cli):
    torch.cuda.reset_peak_memory_stats()
    found = cli("compare", "trainer.accelerator=cpu,gpu", "trainer.max_epochs=5", "--seeds", "20", "--json").json
    assert found["engine"] == "batched"
    assert torch.cuda.max_memory_allocated() > 0
    assert found["arms"][1]["scores"] == pytest.approx(found["arms"][0]["scores"], rel=1e-4)
