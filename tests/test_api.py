import signal
import threading
from pathlib import Path

import pytest
import torch

import twinrun


def test_the_functions_return_typed_results_and_leave_the_caller_alone(capsys):
    torch.manual_seed(1)
    state, handler = torch.get_rng_state(), signal.getsignal(signal.SIGINT)
    a = twinrun.train("trainer.max_epochs=2", out="a")
    b = twinrun.train("trainer.max_epochs=2", "optimizer.lr=0.01")
    assert isinstance(a, twinrun.Run)
    assert (a.folder, a.result.updates, b.settings.optimizer.lr) == (Path("a"), 48, 0.01)

    Path("new.csv").write_text("5.1,3.5,1.4,0.2\n")
    predictions = twinrun.predict(b, "new.csv")
    assert isinstance(predictions, twinrun.Predictions)
    assert len(predictions.values) == 1

    study = twinrun.compare(a, b, seeds=16)
    assert isinstance(study, twinrun.Study)
    assert [(entry.key, entry.verdict) for entry in study.attribution] == [("optimizer.lr", "better")]
    assert study.arms[0].scores[0] == pytest.approx(a.result.final["mse"], rel=1e-4)

    assert torch.equal(torch.get_rng_state(), state)
    assert signal.getsignal(signal.SIGINT) is handler
    assert capsys.readouterr() == ("", "")


def test_train_works_outside_the_main_thread():
    runs = []
    thread = threading.Thread(target=lambda: runs.append(twinrun.train("trainer.max_epochs=1")))
    thread.start()
    thread.join()
    assert runs[0].result.status == "completed"


@pytest.mark.exhaustive
def test_the_callers_default_precision_changes_nothing():
    expected = twinrun.train("trainer.max_epochs=1").result.history
    torch.set_default_dtype(torch.float64)
    try:
        assert twinrun.train("trainer.max_epochs=1").result.history == expected
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_trouble_is_one_exception():
    with pytest.raises(twinrun.TwinrunError, match="Did you mean"):
        twinrun.train("data.shufle=false")
    with pytest.raises(twinrun.TwinrunError, match=r"Did you mean 'optimizer\.lr'"):
        twinrun.train("lr=0.1")
    with pytest.raises(twinrun.TwinrunError, match="A list is no path or setting"):
        twinrun.train(["seed=1"])
    with pytest.raises(twinrun.TwinrunError, match="no launcher"):
        twinrun.compare("data.shuffle=false,true", launcher="cloud")
    assert all(getattr(twinrun, name) for name in twinrun.__all__)
