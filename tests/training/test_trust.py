"""A stored run is data: the code that it names is imported only when the user trusts it."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from conftest import ROOT, quick, result_of

from twinrun import TabularModule, TwinrunError
from twinrun.common import trees
from twinrun.training.trust import BUILT_IN

NET = ("model=custom", "model._target_=mine.Net", "+model.noise=0.1")


@pytest.fixture(autouse=True)
def new_row(in_empty_folder, own_code):
    Path("new.csv").write_text("5.1,3.5,1.4,0.2\n")


def forget_the_import():
    sys.modules.pop("mine", None)
    Path("imported").unlink(missing_ok=True)


def edit(file, key, value):
    tree = yaml.safe_load(Path(file).read_text())
    group, name = trees.locate(tree, key)
    group[name] = value
    Path(file).write_text(yaml.safe_dump(tree))


def test_the_built_in_targets_are_those_of_conf():
    trees_ = (yaml.safe_load(file.read_text()) for file in ROOT.glob("conf/*/*.yaml"))
    assert {value for tree in trees_ for key, value in trees.walk(tree) if key.endswith("_target_")} == {
        *BUILT_IN,
        None,
    }


def test_every_command_asks_first_and_works_when_trusted(cli, train):
    train(*NET, "trainer.max_epochs=2", folder="a")
    train(*NET, "trainer.max_epochs=4", folder="b")
    assert cli("compare", "a", "b", "--seeds", "2", "--trust", "--out", "study").status == 0
    forget_the_import()
    cli("predict", "a", "new.csv").refused("model._target_=mine.Net", "trust=true")
    cli("train", "resume=a", "trainer.max_epochs=4").refused("mine.Net", "trust=true")
    for command in ("compare a b", "compare --resume study", f"compare a {ROOT}/examples/by_hand.py", "diff a b"):
        cli(*command.split()).refused("mine.Net", "--trust")
    cli("record", "a", "--out", "trace").refused("mine.Net", "--trust")
    with pytest.raises(TwinrunError, match=r"mine\.Net.*trust=True"):
        TabularModule.load_from_checkpoint("a/best.ckpt")
    assert not Path("imported").exists()

    assert len(cli("predict", "a", "new.csv", "trust=true").out.splitlines()) == 2
    assert type(TabularModule.load_from_checkpoint("a/best.ckpt", trust=True).mlp).__name__ == "Net"
    assert cli("train", "resume=a", "trainer.max_epochs=4", "trust=true").status == 0
    assert result_of("a")["history"] == result_of("b")["history"]  # its noise is from NumPy's and Python's generators
    cli("predict", "a", "new.csv").refused("trust=true")


@pytest.mark.exhaustive
def test_a_trusted_run_is_a_side_of_a_diff(cli, train):
    train(*NET, "trainer.max_epochs=2", "scheduler=cosine", "data.test_size=0.1")
    found = cli("diff", "run", "run", "--trust", "--json").json
    assert (found["verdict"], [note for note in found["notes"] if "replay" in note]) == ("identical", [])


@pytest.mark.parametrize(
    ("key", "value"),
    quick(
        1,
        [
            ("logger.tensorboard._target_", "mine.Diary"),
            ("optimizer", {"_target_": "mine.Diary"}),
            ("scheduler.gamma", [{"_target_": "mine.Diary"}]),
            ("trainer.profiler", {"_target_": "mine.Diary"}),
            ("callbacks.early_stopping.monitor", "${oc.create:{_target_:mine.Diary}}"),
        ],
    ),
)
def test_code_is_found_wherever_it_stands(cli, train, key, value):
    train("trainer.max_epochs=1", "scheduler=step", "callbacks=early_stopping")
    assert cli("predict", "run", "new.csv").status == 0
    edit("run/settings.yaml", f"settings.{key}", value)
    cli("train", "resume=run", "trainer.max_epochs=2").refused("mine.Diary", "trust=true")
    assert not Path("imported").exists()


@pytest.mark.exhaustive
def test_trust_is_never_read_from_what_is_stored(cli):
    assert cli("train", "-m", *NET, "trust=true", "trainer.max_epochs=1", "hydra.sweep.dir=sweep").status == 0
    checkpoint = torch.load("sweep/0/best.ckpt")
    checkpoint["hyper_parameters"]["trust"] = True
    torch.save(checkpoint, "edited.ckpt")
    forget_the_import()
    cli("train", "resume=sweep").refused("mine.Net", "trust=true")
    edit("sweep/0/settings.yaml", "settings.trust", True)
    cli("train", "resume=sweep").refused("settings.yaml is damaged")
    cli("predict", "sweep/0", "new.csv").refused()
    with pytest.raises(TwinrunError):
        TabularModule.load_from_checkpoint("edited.ckpt")
    assert not Path("imported").exists()
    shutil.rmtree("sweep/0")
    assert cli("train", "resume=sweep", "trust=true").status == 0


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "override",
    [
        "+hydra.callbacks.diary._target_=mine.Diary",
        "hydra.searchpath=[pkg://mine]",
        "+hydra.job.env_set.PYTHONSTARTUP=mine",
    ],
)
def test_a_stored_sweep_cannot_run_code_through_hydras_own_keys(cli, monkeypatch, override):
    monkeypatch.syspath_prepend(".")
    assert cli("train", "-m", "trainer.max_epochs=1", "hydra.sweep.dir=sweep").status == 0
    edit("sweep/multirun.yaml", "hydra.overrides.hydra", [override])
    cli("train", "resume=sweep").refused("mine", "trust=true")
    assert not Path("imported").exists()
