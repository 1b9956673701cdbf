"""What can be shown about memory and the GPU without one."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import quick
from hypothesis import given
from hypothesis import strategies as st
from torch.profiler import ProfilerActivity, profile

from twinrun.comparing import memory
from twinrun.comparing.engines import batched, scripts
from twinrun.comparing.engines.choice import choose_engine
from twinrun.errors import TwinrunError
from twinrun.kernel.problems import stack_problems
from twinrun.settings import Settings
from twinrun.tables.sources import load_table

IRIS = load_table(Settings().data)


def train(changes, seeds):
    settings = Settings().changed({"trainer.max_epochs": 2} | changes)
    (problems,) = stack_problems(IRIS, settings.data, seeds)
    return batched.train_seeds(problems, settings, np.zeros(1, bool), keep_weights=True)


def peak_bytes(work):
    """The most that torch held at once."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("hidden", "batch_size", "train_size", "together"),
    [([2048, 2048], 120, 0.8, 1), ([2000], 120, 0.8, 16), ([2000], 5, 0.1, 16)],
)
def test_the_estimate_holds_the_real_peak_and_a_large_seed_trains_alone(hidden, batch_size, train_size, together):
    rows, changes = int(150 * train_size), {"data.batch_size": batch_size, "data.train_size": train_size}
    each = memory.seed_bytes([4, *hidden, 1], batch_size, rows, 150 - rows)
    assert memory.seeds_at_once(each, None) == together
    assert 0.5 < peak_bytes(lambda: train(changes | {"model.hidden": hidden}, [0])) / (each * together) < 1.1


@given(each=st.integers(1, 10**10), free=st.integers(1, 10**11))
def test_a_block_takes_most_of_the_free_memory_and_never_more(each, free):
    if each > free:
        with pytest.raises(TwinrunError, match=r"GB free\. Lower model\.hidden"):
            memory.seeds_at_once(each, free)
    else:
        assert 0.3 * free < memory.seeds_at_once(each, free) * each <= free


@pytest.mark.exhaustive
@pytest.mark.parametrize("size", [1, 3, 16])
def test_seeds_keep_their_scores_and_weights_however_a_block_is_divided(monkeypatch, size):
    whole = train({}, range(19))
    monkeypatch.setattr(batched, "seeds_at_once", lambda each, free: size)
    divided = train({}, range(19))
    np.testing.assert_allclose(divided.losses, whole.losses, rtol=1e-5)
    torch.testing.assert_close(divided.weights, whole.weights)


def test_a_large_network_with_dropout_does_not_fill_the_kernels_lanes():
    settings = Settings().changed({"model.hidden": [2048, 2048], "model.dropout": 0.1})
    assert choose_engine("auto", [(settings, IRIS)], "mse") == "lightning"


class Overlap:
    def __init__(self):
        self.busy, self.seen = threading.Lock(), []

    def work(self):
        self.seen.append(not (alone := self.busy.acquire(blocking=False)))
        time.sleep(0.1)
        if alone:
            self.busy.release()


def test_one_thread_has_the_gpu_at_a_time_with_exact_arithmetic(monkeypatch, request):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (123, 456))
    matmul = torch.backends.cuda.matmul
    flag, fast, exact = (
        ("fp32_precision", "tf32", "ieee") if torch.__version__ >= "2.9" else ("allow_tf32", True, False)
    )
    request.addfinalizer(partial(setattr, matmul, flag, getattr(matmul, flag)))
    setattr(matmul, flag, fast)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    overlap = Overlap()

    def use(_):
        with batched.sole_use_of_gpu() as free:
            overlap.work()
            return free, getattr(matmul, flag), torch.are_deterministic_algorithms_enabled()

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(use, range(3))) == {(123, exact, True)}
    assert overlap.seen == [False] * 3
    assert "CUBLAS_WORKSPACE_CONFIG" in os.environ
    assert (getattr(matmul, flag), torch.are_deterministic_algorithms_enabled()) == (fast, False)


@pytest.mark.exhaustive
def test_scripts_on_a_gpu_run_one_at_a_time(cli, monkeypatch):
    Path("a.py").write_text(
        "import torch\nw = torch.ones(1, requires_grad=True)\nw.sum().backward()\nw.data -= w.grad\nprint('loss 1')"
    )
    overlap, record = Overlap(), scripts.Isolation.record

    def on_a_gpu(*arguments, **options):
        overlap.work()
        trace = record(*arguments, **options)
        assert trace.ending.environment["device"] == "cpu"
        trace.ending.environment["device"] = "NVIDIA H100"
        return trace

    monkeypatch.setattr(scripts.Isolation, "record", on_a_gpu)
    found = cli("compare", "a.py", "a.py 2", "--metric", "loss", "--seeds", "3", "--threads", "2", "--json").json
    assert overlap.seen == [False] * 6
    assert "on a GPU" in found["notes"][-1]


@pytest.mark.parametrize(
    "command",
    quick(
        1,
        [
            "compare data.shuffle=false,true model.hidden=[1000000,1000000]",
            "compare model.hidden=[8],[1000000,1000000] --engine kernel",
            "compare model.hidden=[8],[1000000,1000000] --engine lightning",
            "tune model.hidden=[1000000,1000000]",
            "tune model.hidden=[8],[1000000,1000000]",
        ],
    ),
)
def test_a_network_beyond_the_memory_is_refused(cli, command):
    cli(*command.split()).refused("model.hidden=[1000000,1000000]", "weights")
    assert not list(Path().iterdir())


@pytest.mark.gpu
def test_the_gpu_repeats_itself_within_the_estimate():
    changes = {"trainer.accelerator": "gpu", "model.hidden": [2048, 2048], "data.batch_size": 120}
    first = train(changes, range(3))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    np.testing.assert_array_equal(train(changes, range(3)).losses, first.losses)
    assert torch.cuda.max_memory_allocated() - before < 1.2 * 3 * memory.seed_bytes([4, 2048, 2048, 1], 120, 120, 30)
