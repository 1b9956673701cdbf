import multiprocessing

import pytest
import torch
from conftest import quick
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.plain_loop import plain_loop

PRESETS = {
    "manual_batches": {"loader": False, "shuffle": False},
    "fixed_order": {"shuffle": False},
    "shuffled": {},
    "nested_loop": {"passes": 24},
}


def weights_in(path):
    return list(torch.load(path, weights_only=True)["state_dict"].values())


@pytest.mark.parametrize(("seed", "batch_size"), quick(1, [(2**32 - 1, 64), (12345, 5), (0, 7)]))
@pytest.mark.parametrize("preset", PRESETS)
def test_presets_match_a_plain_loop_bit_for_bit(train, preset, seed, batch_size):
    epochs = 2 if preset == "nested_loop" else 8
    result = train(
        f"experiment={preset}",
        f"seed={seed}",
        f"data.batch_size={batch_size}",
        f"trainer.max_epochs={epochs}",
    )
    history, weights = plain_loop(seed, epochs, batch_size, **PRESETS[preset])
    assert result["history"]["val/mse"] == history
    assert all(map(torch.equal, weights_in("run/last.ckpt"), weights))


@pytest.mark.exhaustive
@pytest.mark.parametrize("preset", ["fixed_order", "shuffled"])
def test_presets_match_for_all_100_epochs(train, preset):
    """test_docs.py checks the other two, as it has to train them anyway, and `nested_loop` takes minutes."""
    assert train(f"experiment={preset}")["history"]["val/mse"] == plain_loop(**PRESETS[preset])[0]


@pytest.mark.exhaustive
@settings(max_examples=8)
@given(seed=st.integers(0, 2**32 - 1), batch_size=st.integers(3, 130), passes=st.integers(1, 3))
def test_any_seed_and_batch_size_match(train, tmp_path_factory, seed, batch_size, passes):
    overrides = (f"seed={seed}", f"data.batch_size={batch_size}", f"data.passes_per_epoch={passes}")
    result = train(*overrides, "trainer.max_epochs=3", folder=tmp_path_factory.mktemp("run"))
    assert result["history"]["val/mse"] == plain_loop(seed, 3, batch_size, passes=passes)[0]


@pytest.fixture(params=["fork", "forkserver"])
def start_method(request):
    """forkserver is the default from Python 3.14 on."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(request.param, force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("preset", ["fixed_order", "shuffled", "nested_loop"])
def test_workers_start_once_and_keep_the_order_also_when_resumed(train, start_method, monkeypatch, preset):
    started, start = [], multiprocessing.process.BaseProcess.start
    monkeypatch.setattr("multiprocessing.process.BaseProcess.start", lambda own: started.append(start(own)))
    train(f"experiment={preset}", "data.num_workers=1", "data.batch_size=50", "trainer.max_epochs=2")
    assert (len(started), multiprocessing.active_children()) == (1, [])
    result = train("resume=run", "trainer.max_epochs=4")
    history, weights = plain_loop(epochs=4, batch_size=50, **PRESETS[preset])
    assert result["history"]["val/mse"] == history
    assert all(map(torch.equal, weights_in("run/last.ckpt"), weights))


@pytest.mark.exhaustive
@pytest.mark.parametrize("loader", ["dataloader", "slices"])
def test_drop_last_drops_the_short_batch(train, loader):
    overrides = (f"data.loader={loader}", "data.batch_size=50", "trainer.max_epochs=2")
    assert train(*overrides, "data.drop_last=true", folder="a")["updates"] == 4
    assert train(*overrides, folder="b")["updates"] == 6


@pytest.mark.exhaustive
def test_max_steps_stops_within_an_epoch_and_validates_there(train):
    result = train("experiment=nested_loop", "trainer.max_steps=48")
    assert result["updates"] == 48
    assert result["history"]["val/mse"] == plain_loop(epochs=2)[0][-1:]


@pytest.mark.exhaustive
def test_the_best_weights_are_kept_and_restored(train):
    from pathlib import Path

    from twinrun.tables.sources import load_table
    from twinrun.tables.split import make_split
    from twinrun.training.fit import fit
    from twinrun.training.folder import RunFolder

    result = train("optimizer.lr=0.05", "trainer.max_epochs=12")
    assert result["best_epoch"] < 11
    folder = RunFolder(Path("run"))
    stored = folder.read_settings()
    split = make_split(load_table(stored.data), stored)
    model = fit(folder, stored, split, folder.read_result(), show_bar=False)
    mse = torch.nn.functional.mse_loss(model(torch.tensor(split.val.x)), torch.tensor(split.val.y))
    assert mse.item() == result["best"]["mse"] == min(result["history"]["val/mse"])


@pytest.mark.gpu
def test_the_gpu_is_deterministic_and_close_to_the_cpu(train):
    overrides = ("trainer.max_epochs=5", "trainer.accelerator=gpu")
    first, second = train(*overrides, folder="a"), train(*overrides, folder="b")
    assert first["history"] == second["history"]
    assert first["history"]["val/mse"] == pytest.approx(plain_loop(epochs=5)[0], rel=1e-4)
    assert not torch.are_deterministic_algorithms_enabled()
