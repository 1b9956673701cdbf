"""The two public classes, under a Trainer that twinrun has not set up."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import ROOT
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn import metrics

import twinrun
from benchmarks.plain_loop import plain_loop
from twinrun import TabularDataModule, TabularModule
from twinrun.errors import TwinrunError

FLATS = ROOT / "examples/flats.csv"


def weights_after(model=None, data=None, **options):
    torch.manual_seed(12345)
    model = (model or TabularModule)()
    Trainer(max_epochs=2, logger=False, enable_checkpointing=False, **options).fit(model, data or TabularDataModule())
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def test_the_defaults_are_the_post_bit_for_bit():
    assert torch.equal(weights_after(), torch.cat([weight.flatten() for weight in plain_loop(epochs=2)[1]]))


def test_fit_validate_test_predict_and_load_agree_in_the_targets_units():
    data = TabularDataModule(FLATS, target="rent", batch_size=32, shuffle=False, test_size=0.2)
    data.setup("fit")
    model = TabularModule(inputs=data.inputs, outputs=data.outputs, optimizer={"lr": 0.1})
    best, early = ModelCheckpoint(monitor="val/mse"), EarlyStopping("val/mse", patience=2)
    trainer = Trainer(max_epochs=200, callbacks=[best, early], logger=CSVLogger("logs"))
    trainer.fit(model, data)
    assert 0 < early.stopped_epoch < 199
    assert {"train/mse", "val/mse", "val/rmse"} <= set(pd.read_csv(Path(trainer.log_dir, "metrics.csv")))

    loaded = TabularModule.load_from_checkpoint(best.best_model_path, weights_only=True)
    errors = torch.cat(trainer.predict(loaded, data))[:, 0].numpy() - pd.read_csv(FLATS).rent.to_numpy()
    assert trainer.validate(loaded, data)[0]["val/mse"] == float(best.best_model_score)
    assert float(best.best_model_score) == pytest.approx((errors[data.split.rows.val] ** 2).mean(), rel=1e-4)
    assert trainer.test(loaded, data)[0]["test/mse"] == pytest.approx((errors[data.split.rows.test] ** 2).mean(), 1e-4)
    assert TabularDataModule.load_from_checkpoint(best.best_model_path).settings == data.settings


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", ["balcony", "district"])
def test_class_scores_are_scikit_learns(target):
    frame = pd.read_csv(FLATS)
    data = TabularDataModule(frame, target=target, test_size=0.3, class_weight="balanced")
    model, trainer = TabularModule(data.inputs, data.outputs, optimizer={"lr": 0.01}), Trainer(max_epochs=5)
    trainer.fit(model, data)
    rows = data.split.rows.test
    y, p = frame[target].map(data.classes.index)[rows], torch.cat(trainer.predict(model, data)).numpy()[rows]
    auc = metrics.roc_auc_score(y, p[:, 1] if data.outputs == 2 else p, multi_class="ovr")
    assert trainer.test(model, data)[0] == pytest.approx(
        {
            "test/accuracy": metrics.accuracy_score(y, p.argmax(axis=1)),
            "test/balanced_accuracy": metrics.balanced_accuracy_score(y, p.argmax(axis=1)),
            "test/log_loss": metrics.log_loss(y, p),
            "test/auc": auc,
        },
        rel=1e-5,
    )


@pytest.mark.exhaustive
def test_clipping_accumulation_and_bf16_take_effect():
    def sgd():
        return TabularModule(optimizer={"name": "sgd", "lr": 0.01})

    torch.manual_seed(12345)
    start, plain = torch.cat([weight.flatten() for weight in sgd().parameters()]), weights_after(sgd)
    assert (weights_after(sgd, gradient_clip_val=0.01) - start).norm() <= 48 * 0.01 * 0.01 < (plain - start).norm()
    doubled = weights_after(sgd, TabularDataModule(batch_size=10))
    torch.testing.assert_close(weights_after(sgd, accumulate_grad_batches=2), doubled)
    assert 0 < (weights_after(sgd, precision="bf16-mixed") - plain).abs().max() < 0.01


def test_a_second_parameter_group_has_its_gradients_cleared():
    class TwoGroups(TabularModule):
        def configure_optimizers(self):
            first, *rest = self.parameters()
            return torch.optim.Adam([{"params": [first]}, {"params": rest}], lr=1e-4)

    assert torch.equal(weights_after(TwoGroups), weights_after())


@pytest.mark.exhaustive
def test_a_runs_checkpoint_loads_and_scores_as_the_run_did():
    run = twinrun.train("data=table", f"data.path={FLATS}", "data.target=rent", "trainer.max_epochs=3")
    model = TabularModule.load_from_checkpoint(run.folder / "best.ckpt")
    data = TabularDataModule(FLATS, "rent", test_size=0.2)
    assert Trainer().validate(model, data)[0]["val/mse"] == run.result.best["mse"]


def test_slips_are_named():
    with pytest.raises(twinrun.TwinrunError, match=r"TabularModule\(inputs=\d+, outputs=1\)"):
        Trainer().fit(TabularModule(), TabularDataModule(FLATS, "rent"))
    with pytest.raises(twinrun.TwinrunError, match="test_size"):
        Trainer().test(TabularModule(), TabularDataModule())
    with pytest.raises(twinrun.TwinrunError, match=r"Did you mean 'data\.shuffle'"):
        TabularDataModule(shufle=False)


@pytest.mark.exhaustive
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_two_processes_make_the_updates_of_one_with_twice_the_batch(strategy):
    Path("script.py").write_text(f"""
import torch
from lightning.pytorch import Trainer
from twinrun import TabularDataModule, TabularModule
from twinrun.errors import TwinrunError

if __name__ == "__main__":
    torch.manual_seed(12345)
    trainer = Trainer(max_epochs=2, accelerator="cpu", devices=2, strategy="{strategy}")
    trainer.fit(TabularModule(), TabularDataModule(shuffle=False))
    if trainer.is_global_zero:
        torch.save(trainer.callback_metrics["val/mse"], "score.pt")
""")
    subprocess.run([sys.executable, "script.py"], check=True, timeout=300)
    assert torch.load("score.pt") == pytest.approx(plain_loop(epochs=2, batch_size=10, shuffle=False)[0][-1], rel=1e-6)


@pytest.mark.exhaustive
def test_a_trained_model_refuses_another_scaling(train):
    flats = ROOT / "examples/flats.csv"
    train("data=table", f"data.path={flats}", "data.target=rent", "trainer.max_epochs=1")
    model, trainer = TabularModule.load_from_checkpoint("run/best.ckpt"), Trainer(logger=False)
    (values,) = trainer.predict(model, TabularDataModule(flats, "rent", test_size=0.2))
    assert values.ravel().tolist() == pytest.approx(twinrun.predict("run", flats).values, rel=1e-5)
    with pytest.raises(TwinrunError, match=r"twinrun\.predict"):
        trainer.predict(model, TabularDataModule(flats, "rent", seed=1, test_size=0.2))
