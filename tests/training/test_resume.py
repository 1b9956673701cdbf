import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from conftest import finish, result_of, start, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import twinrun
from twinrun.training.runs import RunListener, resume_run

NOISY = (
    "model.dropout=0.1",
    "optimizer.lr=0.02",
)  # the best epoch is not the last, and the generator matters


def assert_same_run(a, b):
    first, second = result_of(a), result_of(b)
    for key in ("status", "updates", "best_epoch", "best", "final", "test", "history"):
        assert first[key] == second[key]
    for name in ("best.ckpt", "last.ckpt"):
        actual, expected = (torch.load(Path(run, name), weights_only=True)["state_dict"] for run in (a, b))
        assert all(map(torch.equal, actual.values(), expected.values()))
    actual, expected = (EventAccumulator(str(run)).Reload() for run in (a, b))
    for tag in expected.Tags()["scalars"]:
        if not tag.startswith("train/"):  # the history has it only for the epochs that validate
            assert [(e.step, e.value) for e in actual.Scalars(tag)] == [
                (e.step, e.value) for e in expected.Scalars(tag)
            ]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return twinrun.train(*NOISY, "trainer.max_epochs=40", out=tmp_path_factory.mktemp("unbroken")).folder


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("number", "after", "status", "state"),
    [
        (signal.SIGINT, "last.ckpt", 130, "interrupted"),
        (signal.SIGTERM, "last.ckpt", 143, "interrupted"),
        (signal.SIGKILL, "last.ckpt", -9, "running"),
        (signal.SIGTERM, "encoder.json", 143, "interrupted"),
        (signal.SIGKILL, "result.json", -9, "running"),
    ],
)
def test_a_stopped_run_resumes_bit_for_bit(cli, unbroken, number, after, status, state):
    process = start("train", *NOISY, "trainer.max_epochs=40", "hydra.run.dir=stopped")
    wait_until(Path("stopped", after).exists, process)
    process.send_signal(number)
    outcome = finish(process)
    assert (outcome.status, result_of("stopped")["status"]) == (status, state)
    assert "Traceback" not in outcome.err
    assert ("resume=stopped" in outcome.err) == (number != signal.SIGKILL)

    Path("stopped").rename("moved")
    assert cli("train", "resume=moved").status == 0
    assert_same_run("moved", unbroken)


PLATEAU = ("scheduler=plateau", "scheduler.patience=0", "scheduler.factor=0.5", "+scheduler.threshold=0.999")
EARLY = (
    "callbacks=early_stopping",
    "callbacks.early_stopping.patience=2",
    "callbacks.early_stopping.min_delta=1000.0",
    "data.test_size=0.2",
)


@pytest.mark.parametrize(
    "overrides",
    [
        (*PLATEAU, *EARLY, "trainer.max_epochs=30"),
        pytest.param(("trainer.max_epochs=3",), marks=pytest.mark.exhaustive),
        pytest.param(("scheduler=cosine", "trainer.max_epochs=4", "logger=csv"), marks=pytest.mark.exhaustive),
        pytest.param(("trainer.max_steps=5", "trainer.accumulate_grad_batches=2"), marks=pytest.mark.exhaustive),
        pytest.param(("+trainer.val_check_interval=2", "trainer.max_epochs=3"), marks=pytest.mark.exhaustive),
        pytest.param(
            (*PLATEAU, "+trainer.check_val_every_n_epoch=2", "trainer.max_epochs=9"), marks=pytest.mark.exhaustive
        ),
    ],
)
def test_a_crash_before_any_write_loses_nothing(train, monkeypatch, overrides):
    """Copy the folder as it stands before each file is replaced, and resume every copy."""
    replace, copies = Path.replace, []

    def copy_first(draft, target):
        if Path("whole/settings.yaml").exists():
            copies.append(shutil.copytree("whole", f"copy{len(copies)}"))
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_first)
        patch.setattr("twinrun.training.callbacks.SECONDS_BETWEEN_RESULTS", 0)
        history = train(*NOISY, *overrides, "data.batch_size=40", folder="whole")["history"]
    assert len(copies) > 10
    if "callbacks=early_stopping" in overrides:
        assert history["epoch"] == [0, 1, 2]
        assert len(set(history["train/lr"])) > 1
    for copy in copies:
        resume_run(Path(copy), {}, RunListener())  # not through Hydra, which would take longer than the training
        assert_same_run(copy, "whole")


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_finished_run_can_be_extended_in_place_or_in_a_copy(cli, train, device):
    overrides = (*NOISY, f"trainer.accelerator={device}")
    train(*overrides, "trainer.max_epochs=9", folder="whole")
    train(*overrides, "trainer.max_epochs=6", folder="short")
    train("resume=short", "trainer.max_epochs=9", folder="copy")
    assert result_of("short")["updates"] == 144
    assert cli("train", "resume=short", "trainer.max_epochs=9").status == 0
    assert_same_run("copy", "whole")
    assert_same_run("short", "whole")


@pytest.mark.exhaustive
def test_other_settings_cannot_change(cli, train):
    train("trainer.max_epochs=2", "data.shuffle=false")
    cli("train", "resume=run", "data.shuffle=true").refused("data.shuffle=false")
    cli("train", "resume=run", "optimizer=sgd").refused("optimizer.name=adam")
    cli("train", "resume=run", "scheduler=cosine").refused("scheduler=null")
    cli("train", "resume=run", "logger=csv").refused("logger.tensorboard")
    cli("train", "resume=run", "+trainer.limit_train_batches=3").refused("trainer.limit_train_batches")
    cli("train", "resume=run", "trainer=ddp").refused("trainer.devices=1")
    cli("train", "resume=run", "trainer.max_epochs=1").refused("already made 2 epochs")


@pytest.mark.parametrize("name", ["last.ckpt", "best.ckpt", "result.json", "settings.yaml"])
def test_a_damaged_file_is_named(cli, iris_run, name):
    os.truncate(Path("run", name), 5)
    cli("train", "resume=run").refused(name, "damaged")


def test_a_flipped_bit_and_a_missing_checkpoint_are_noticed(cli, iris_run):
    path = Path("run/last.ckpt")
    content = bytearray(path.read_bytes())
    weights = torch.load(path, weights_only=True)["state_dict"]["mlp.0.weight"].numpy().tobytes()
    content[content.index(weights)] ^= 1
    path.write_bytes(content)
    cli("train", "resume=run").refused("last.ckpt", "damaged")
    path.unlink()
    cli("train", "resume=run").refused("last.ckpt", "missing")
