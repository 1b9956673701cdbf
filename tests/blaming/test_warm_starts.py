"""A script that starts as a fork does what it does after a cold start."""

import sys
from itertools import count
from pathlib import Path

import pytest
import torch
from blaming.projects import warm_start

from twinrun import TwinrunError
from twinrun.recording import warm
from twinrun.recording.command import Command
from twinrun.recording.launch import cold_start, record
from twinrun.recording.options import Options

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every start is cold")
TRAINING = """
import random, numpy as np, torch
w = torch.randn(3, requires_grad=True)
(w * (random.random() + np.random.rand())).square().sum().backward()
torch.optim.SGD([w], 0.1).step()
print(w.tolist(), torch.get_num_threads(), __name__, __file__, sys.argv, sys.path[0], os.getcwd())
print("forked" if "twinrun.recording.recorder.probes.attach" in LOADED else "cold", file=sys.stderr)
"""
START = "import os, sys\nLOADED = set(sys.modules)\n"
SEEDS = "import random; random.seed(1)\nimport numpy, torch; numpy.random.seed(1); torch.manual_seed(1)\n"
numbers = count()


def run(command, starter, **options):
    trace = record(Command.parse(command), Path(f"trace{next(numbers)}"), Options(**options), starter=starter)
    out, err = ((trace.folder / log).read_text() for log in ("stdout.log", "stderr.log"))
    return out, [step.fingerprint for step in trace.steps], err.strip()


@pytest.mark.parametrize(
    ("command", "prologue", "how"),
    [
        ("t.py 1 2", "", "forked"),
        pytest.param("python -m t", "", "forked", marks=pytest.mark.exhaustive),
        pytest.param(
            "t.py", "print('first'); os.environ['OMP_NUM_THREADS'] = '2'\n", "cold", marks=pytest.mark.exhaustive
        ),
        pytest.param("t.py", "import torch; os.environ['TORCH_LOGS'] = ''\n", "cold", marks=pytest.mark.exhaustive),
        pytest.param("t.py", "import torch; os.environ['MINE'] = '1'\n", "forked", marks=pytest.mark.exhaustive),
    ],
)
def test_results_are_those_of_a_cold_start(command, prologue, how):
    Path("t.py").write_text(START + prologue + SEEDS + TRAINING)
    *results, started = run(command, warm_start, seed_shift=3)
    assert results == [*run(command, cold_start, seed_shift=3)[:2]]
    assert started == how or torch.__version__ < "2.5"  # its Dynamo imports onnxruntime, which may not survive a fork


def test_an_unseeded_script_gets_new_numbers_and_a_crash_is_reported():
    Path("t.py").write_text(START + TRAINING + "print(np.random.rand(), random.random())")
    first, second = (run("t.py", warm_start)[0].replace(",", " ").split() for _ in range(2))
    assert all(first[index] != second[index] for index in (0, -1, -2))
    Path("t.py").write_text("import torch\n1 / 0\n")
    with pytest.raises(TwinrunError, match=r"crashed at t\.py:2: ZeroDivisionError"):
        run("t.py", warm_start)


@pytest.mark.exhaustive
def test_a_module_of_the_users_is_not_hidden_by_a_loaded_one():
    Path("sympy.py").write_text("print('my own sympy')")
    Path("t.py").write_text(
        START + "import sympy\n" + TRAINING.replace("torch.optim.SGD([w], 0.1).step()", "w.data -= w.grad")
    )
    out, _, how = run("t.py", warm_start)
    assert (out.splitlines()[0], how) == ("my own sympy", "cold")


@pytest.mark.exhaustive
def test_a_library_that_cannot_be_forked_does_not_crash_the_script(monkeypatch):
    monkeypatch.setattr(warm, "_LIBRARIES", ("onnxruntime",))
    Path("t.py").write_text(START + "import onnxruntime\n" + SEEDS + TRAINING)
    assert run("t.py", warm_start)[:2] == run("t.py", cold_start)[:2]
