"""Which paths are stored results, and what is said of the others."""

from pathlib import Path

import pytest
import torch
from conftest import ROOT

from twinrun.errors import TwinrunError
from twinrun.stored.sides import stored_pair


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    torch.save(torch.ones(1), "a.pt")
    Path("train.py").write_text("")
    Path("launch").write_text("#!/bin/sh\n")
    Path("metrics.csv").write_text("step,loss\n0,1\n")
    Path("table.csv").write_text("x,y\n0,1\n")
    Path("empty").mkdir()


def test_scripts_commands_runs_and_traces_are_left_to_be_run():
    own = [path.parent for name in ("trace.json", "settings.yaml") for path in (ROOT / "tests/samples").rglob(name)]
    assert len(own) >= 2
    for text in ("train.py", "launch", "train.py --init a.pt", "python -c " + "x" * 5000, *map(str, own)):
        assert stored_pair([text, "train.py"]) is None


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a.pt", "train.py"], "a.pt holds tensors, but the other side is one to run. Diff compares two scripts"),
        (["a.pt", "metrics.csv"], "a.pt holds tensors, but metrics.csv holds logs"),
        (["a.pt"], "Give a second side"),
        (["a.pt", "b.pt"], "There is no file b.pt"),
        (["metrics.csv", "logs/b"], "There is no file or folder logs/b"),
        (["table.csv", "table.csv"], "table.csv is no script, checkpoint or log"),
        (["empty", "a.pt"], "empty is neither a run folder nor a trace, and holds no tensors or logs"),
    ],
)
def test_a_mistake_is_named(texts, message):
    with pytest.raises(TwinrunError, match=message):
        stored_pair(texts)
