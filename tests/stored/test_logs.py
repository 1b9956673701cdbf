"""Two logs, as real loggers write them."""

import json
import math
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch.utils.tensorboard import SummaryWriter

from twinrun.errors import TwinrunError
from twinrun.stored import page
from twinrun.stored.logs import Curve
from twinrun.stored.parting import find_parting
from twinrun.stored.report import describe_stored


@pytest.fixture(autouse=True)
def figures(monkeypatch):
    """Keep the figures, and spare the tests their rendering."""
    drawn = []
    monkeypatch.setattr("twinrun.common.plots.png", lambda figure: drawn.append(figure) or b"")
    return drawn


def loss(step):
    return 1 / (step + 1.5)


def write_events(folder, steps, curves=None, **options):
    with SummaryWriter(folder) as writer:
        for step in steps:
            for tag, curve in (curves or {"loss": loss}).items():
                writer.add_scalar(tag, curve(step), step, **options)
    return max(Path(folder).iterdir())


def partings(found):
    return [(own.tag, own.parts_at) for own in found.curves]


class Regression(lightning.LightningModule):
    def __init__(self, milestone, data=Path("/data")):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        error = self.layer(batch).square().mean()
        self.log("loss", error)
        return error

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1)
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [self.hparams.milestone])
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.since_torch("2.6")
def test_lightning_runs_with_another_schedule(diff, figures):
    for name, milestone in (("a", 9), ("b", 5)):
        torch.manual_seed(0)
        trainer = lightning.Trainer(
            max_epochs=1,
            log_every_n_steps=1,
            logger=[TensorBoardLogger(name), CSVLogger(f"{name}_csv")],
            callbacks=LearningRateMonitor("step"),
            enable_progress_bar=False,
            accelerator="cpu",
        )
        trainer.fit(Regression(milestone), torch.utils.data.DataLoader(torch.randn(12, 2)))
    for sides in (("a", "b"), ("a_csv", "b_csv"), ("a_csv", "b")):
        found = diff(*sides)
        assert found.summary[0] == "lr-SGD parts at step 5, and loss at 6."
        assert found.settings == {"milestone": (9, 5)}
        assert describe_stored(found).endswith("twinrun diff A.py B.py --max-steps 6")
        assert not any("rounding" in note for note in found.notes)
    assert [line.get_label() for line in figures[0].axes[0].get_lines()] == ["A", "B", "parts at 5"]

    found = diff(*(next(Path(name).rglob("*.ckpt")) for name in "ab"))
    assert {own.name for own in found.tensors} == {"state_dict.layer.weight", "state_dict.layer.bias"}
    assert (found.settings["hyper_parameters.milestone"], found.non_finite_tensors) == ((9, 5), ([], []))


@settings(max_examples=50)
@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 60))
def test_curves_part_at_the_first_step_that_both_log_after_a_change(every_a, every_b, change):
    steps_a = np.arange(0, 100, every_a)
    steps_b = np.arange(0, 100, every_b)
    found = find_parting(Curve(steps_a, loss(steps_a)), Curve(steps_b, loss(steps_b) + (steps_b >= change)))
    both = math.lcm(every_a, every_b)
    assert found.step == math.ceil(change / both) * both


def test_other_intervals_and_styles_and_times_are_no_difference(diff):
    write_events("a", range(0, 100, 2), {"loss": loss, "epoch_time": lambda step: 1.5})
    write_events("b", range(0, 100, 5), {"loss": loss, "epoch_time": lambda step: 2.5}, new_style=True)
    found = diff("a", "b")
    assert (found.verdict, found.next_step) == ("identical", None)
    assert "Times do not count: epoch_time." in found.notes


def write_state(folder, every, change=math.inf):
    """The Trainer logs the mean loss since its last record, to four decimals."""
    history = []
    for end in range(every, 61, every):
        losses = [2 + loss(step) + (step >= change) for step in range(end - every + 1, end + 1)]
        history.append({"step": end, "loss": round(sum(losses) / every, 4), "train_runtime": every})
        Path(folder, f"checkpoint-{end}").mkdir(parents=True)
        state = {"logging_steps": every, "log_history": history}
        Path(folder, f"checkpoint-{end}/trainer_state.json").write_text(json.dumps(state))


def test_a_trainers_means_over_other_intervals(diff):
    write_state("a", 4)
    write_state("b", 6)
    write_state("c", 6, change=30)
    assert diff("a", "b").verdict == "rounding"
    found = diff("a", "c")
    assert (partings(found), found.settings) == ([("loss", 36)], {"logging_steps": (4, 6)})


def test_a_restart_replaces_the_steps_that_it_repeats(diff):
    write_events("a", range(30))
    write_events("b/version_9", range(20), {"loss": lambda step: loss(step) + (step >= 15)})
    write_events("b/version_10", range(10, 30))
    found = diff("a", "b")
    assert found.verdict == "identical"
    assert any("from 10 to 19" in note for note in found.notes)


def test_steps_that_begin_anew_in_each_epoch_hide_nothing(diff):
    for side, first_epoch in (("a", "0,0.5\n1,0.4\n"), ("b", "0,0.5\n1,0.45\n")):
        Path(f"{side}.csv").write_text(f"step,loss\n{first_epoch}0,0.3\n1,0.2\n")
    assert partings(diff("a.csv", "b.csv")) == [("loss", 1)]


def test_a_folder_of_several_runs_is_refused(diff):
    write_events("a/version_0", range(5))
    write_events("a/version_1", range(5))
    with pytest.raises(TwinrunError, match="two runs"):
        diff("a", "a/version_0")
    write_state("b/version_0", 20)
    write_state("b/version_1", 20)
    with pytest.raises(TwinrunError, match="two runs"):
        diff("b", "b/version_0")


def test_subfolders_keep_their_curves_apart(diff):
    for side, shift in (("a", 0), ("b", 1)):
        write_events(f"{side}/train", range(5))
        write_events(f"{side}/val", range(5), {"loss": lambda step, shift=shift: loss(step) + shift})
    assert partings(diff("a", "b")) == [("val/loss", 0)]


def test_a_last_record_may_be_cut_short_but_no_other_damaged(diff):
    write_events("a", range(30))
    events = write_events("b", range(30))
    whole = events.read_bytes()
    events.write_bytes(whole[:-7])
    found = diff("a", "b")
    assert found.verdict == "identical"
    assert any("cut short" in note for note in found.notes)
    events.write_bytes(whole[:500] + bytes(9) + whole[509:])
    with pytest.raises(TwinrunError, match="fails its checksum"):
        diff("a", "b")


def test_of_a_last_line_only_the_last_cell_may_be_cut_short(diff):
    Path("a.csv").write_text("step,acc,loss\n0,0.5,0.5\n1,0.7,0.25\n")
    Path("b.csv").write_text("step,acc,loss\n0,0.5,0.5\n1,0.7,0.2")
    Path("c.csv").write_text("step,acc,loss\n0,0.5,0.5\n1,0.6,0.2")
    assert diff("a.csv", "b.csv").verdict == "identical"
    assert partings(diff("a.csv", "c.csv")) == [("acc", 1)]


def test_a_run_that_goes_on_or_turns_to_nan_is_different(diff):
    write_events("a", range(10))
    write_events("b", range(20))
    write_events("c", range(10), {"loss": lambda step: loss(step) if step < 7 else math.nan})
    assert diff("a", "b").summary[0].endswith("but B logs loss on past step 9.")
    write_events("crashed", [0])
    assert partings(diff("crashed", "a")) == [("loss", 1)]
    found = diff("a", "c")
    assert partings(found) == [("loss", 7)]
    assert "B first logs NaN or infinity at step 7, in loss." in found.notes


def test_a_slow_drift_is_not_called_a_change(diff):
    write_events("a", range(20))
    write_events("b", range(20), {"loss": lambda step: loss(step) * (1 + 1e-7 * 2**step)})
    assert "may yet do the same mathematics" in diff("a", "b").notes[0]


def test_what_cannot_be_compared_is_no_all_clear(diff):
    write_events("a", range(0, 10, 2))
    write_events("odd", range(1, 10, 2))
    write_events("other", range(0, 10, 2), {"error": math.exp})
    write_events("empty", [])
    with pytest.raises(TwinrunError, match="no step in common for loss"):
        diff("a", "odd")
    with pytest.raises(TwinrunError, match="no curve of results in common"):
        diff("a", "empty")
    assert [own.tags for own in diff("a", "other").curves] == [("loss", None), (None, "error")]


def test_a_side_may_log_more_and_a_loggers_own_curves_do_not_count(diff):
    write_events("a", range(3), {"loss": loss, "hp_metric": lambda step: -1})
    write_events("b", range(3), {"loss": loss, "accuracy": math.tanh})
    found = diff("a", "b")
    assert (found.verdict, found.summary[1:]) == ("identical", ["Only B logs accuracy."])


def test_a_renamed_curve_is_paired_by_its_start(diff):
    write_events("a", range(9))
    write_events("b", range(9), {"error": lambda step: loss(step) + (step >= 4)})
    assert [(own.tags, own.parts_at) for own in diff("a", "b").curves] == [(("loss", "error"), 4)]


def test_hyperparameters_come_from_events_and_configs_whose_code_is_not_run(diff):
    for side, rate in (("a", 0.1), ("b", 0.2)):
        write_events(side, range(3))
        with SummaryWriter(side) as writer:
            writer.add_hparams({"lr": rate}, {"score": 1})
        Path(side, "config.yaml").write_text(f"hook: !!python/object/apply:os.mkdir [ran_{side}]")
        Path(side, "args.json").write_text("{")
    found = diff("a", "b")
    assert found.settings == {"lr": (0.1, 0.2), "hook": (["ran_a"], ["ran_b"])}
    assert "a/args.json cannot be read, so its settings were not compared." in found.notes
    assert not list(Path().glob("ran_*"))


def test_a_tag_stays_text(diff, figures):
    tag = "<b>$\\frac$\x1b[2J"
    write_events("a", range(3), {tag: loss})
    write_events("b", range(3), {tag: math.exp})
    found = diff("a", "b")
    assert "\x1b" not in describe_stored(found)
    assert "<b>" not in Path(found.folder, "report.html").read_text()
    with pytest.raises(ValueError, match="frac"):
        figures[0].text(0, 0, "$\\frac$").get_window_extent()
    assert figures[0].axes[0].yaxis.label.get_window_extent().height > 0


def test_a_long_curve_is_drawn_with_its_spikes():
    values = np.ones(100_000)
    values[54_321] = 9
    curve = Curve(np.arange(100_000), values)
    line = page.curves_figure([page.Overlay(tag="loss", a=curve, b=curve, parts_at=None)]).axes[0].get_lines()[0]
    assert len(line.get_xdata()) <= 2000
    assert max(line.get_ydata()) == 9
