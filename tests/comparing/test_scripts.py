import subprocess
import sys
from pathlib import Path

import pytest

from twinrun.comparing.engines.script_scores import names_a_gain

SCRIPT = """
import random, sys
import numpy as np, torch
SEED = {seed}; import torch._dynamo  # as Lightning and optimizers do, and it wraps torch.manual_seed
torch.manual_seed(SEED); np.random.seed(SEED); random.seed(SEED)
own = torch.Generator().manual_seed(SEED + 5)
offset = np.random.rand() + random.random() + np.random.default_rng(SEED).random() + random.Random(SEED).random()
x = torch.randn(24, 2, generator=own) + offset * np.random.RandomState(seed=SEED).rand()
w = torch.randn(2, requires_grad=True)
for (batch,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x[:16]), 4, shuffle=True):
    ((batch @ w) ** 2).mean().backward()
    w.data -= 0.01 * w.grad
    w.grad = None
loss = ((x[16:] @ w) ** 2).mean().item()
print(f"loss {{loss!r}} quality {{100 / (1 + loss):.3f}}")
"""


@pytest.mark.exhaustive
def test_shifting_seeds_is_editing_them(cli):
    for seed in (3, 4):
        Path(f"seed{seed}.py").write_text(SCRIPT.format(seed=seed))
    found = cli("compare", "seed3.py", "seed4.py", "--seeds", "2", "--json").json
    by_hand = float(subprocess.run([sys.executable, "seed4.py"], capture_output=True, check=True).stdout.split()[1])
    first, second = (arm["scores"] for arm in found["arms"])
    assert first[1] == second[0] == by_hand
    assert len({*first, *second}) == 3
    assert (found["arms"][0]["updates"], found["warnings"]) == (4, [])
    assert "seed3.py:14" in found["notes"][0]


FIXED = """
import pathlib, sys, torch
w = torch.ones(1, requires_grad=True)
(w * torch.ones(3)).sum().backward()
w.data -= w.grad
print("accuracy: 10.0")
print("accuracy:", sys.argv[1])
pathlib.Path("best.pt").write_text("")
"""


@pytest.mark.exhaustive
def test_a_printed_metric_and_a_script_that_ignores_its_seeds(cli):
    Path("fixed.py").write_text(FIXED)
    sides = ("fixed.py 80", "fixed.py 90", "--seeds", "2")
    cli("compare", *sides).refused("no evaluation loss", r"--metric 'accuracy: +(\S+)'")
    cli("compare", *sides, "--metric", "(").refused("no regular expression")
    found = cli("compare", *sides, "--metric", r"accuracy: (\S+)", "--higher-is-better", "--json").json
    assert [arm["scores"] for arm in found["arms"]] == [[80, 80], [90, 90]]
    assert (found["comparisons"][0]["change"], found["comparisons"][0]["verdict"]) == (10, "inconclusive")
    assert "Reseeding changed nothing" in found["warnings"][0]
    assert not Path("best.pt").exists()


@pytest.mark.parametrize(
    ("pattern", "rises"),
    [
        (r"val_acc=(\S+)", True),
        ("Accuracy", True),
        (r"\bF1 (.*)", True),
        (r"loss (\S+) acc", False),
        ("accel", False),
        ("R²", True),
    ],
)
def test_an_accuracy_should_rise_without_being_told(pattern, rises):
    assert names_a_gain(pattern) is rises


SUMMED = """
import sys, torch
torch.manual_seed(0)
x, y, w = torch.randn(30, 2), torch.randn(30, 3), torch.randn(2, 3, requires_grad=True)
((x[:8] @ w - y[:8]) ** 2).mean().backward()
w.data -= 0.1 * w.grad
total = 0
for rows in torch.arange(8, 30).split(int(sys.argv[2])):
    loss = torch.nn.functional.mse_loss(x[rows] @ w, y[rows], reduction=sys.argv[1]).detach().item()
    total += loss * (len(rows) if sys.argv[1] == "mean" else 1)
"""


@pytest.mark.exhaustive
def test_a_summed_loss_scores_as_its_mean_does(cli):
    Path("s.py").write_text(SUMMED)
    summed, mean = cli("compare", "s.py sum 5", "s.py mean 9", "--seeds", "2", "--json").json["arms"]
    assert summed["scores"] == pytest.approx(mean["scores"], rel=1e-6)


SCORED = """
import sys, torch
from torch.nn.functional import l1_loss, mse_loss
torch.manual_seed(0)
x, y, w = torch.randn(30, 2), torch.randn(30), torch.randn(2, requires_grad=True)
mse_loss(x[:8] @ w, y[:8]).backward()
w.data -= 0.1 * w.grad
guess, y = x[8:] @ w, y[8:]
scores = {
    "MSE": lambda: mse_loss(guess, y),
    "MAE": lambda: l1_loss(guess, y),
    "R2": lambda: 1 - mse_loss(guess, y) / y.var(),
    "objective": lambda: mse_loss(guess, y, reduction="sum") + 0.1 * guess.square().sum(),
    "fragile": lambda: mse_loss(guess, y) if torch.initial_seed() != 1 else 1 / 0,
}
for name in sys.argv[1:]:
    print(f"test {name} {scores[name]().item():.4f}")
"""


@pytest.mark.exhaustive
def test_only_a_known_loss_is_taken_for_the_score(cli):
    Path("s.py").write_text(SCORED)
    plain, with_r2 = cli("compare", "s.py MSE", "s.py MSE R2", "--seeds", "2", "--json").json["arms"]
    assert plain["scores"] == with_r2["scores"]
    cli("compare", "s.py R2 objective", "s.py MSE").refused("is sure of", r"'test R2 +(\S+)'", "test objective")
    cli("compare", "s.py MSE MAE", "s.py MSE").refused("several losses", "test MAE")
    cli("compare", "s.py MAE", "s.py MSE").refused("cannot be compared", "l1_loss", "mse_loss")


@pytest.mark.exhaustive
def test_a_crash_is_not_counted_as_a_divergence(cli):
    Path("s.py").write_text(SCORED)
    outcome = cli("compare", "s.py MSE", "s.py fragile", "--seeds", "3")
    outcome.refused("shifted by 1", "s.py fragile", "ZeroDivisionError")
    assert "diverged" not in outcome.out + outcome.err


@pytest.mark.exhaustive
def test_seed_everything_and_run_folders_are_shifted_in_shards(cli, train):
    Path("lit.py").write_text(
        "import lightning\n"
        + SCRIPT.format(seed=3).replace("torch.manual_seed(SEED);", "lightning.seed_everything(3);")
    )
    train("trainer.max_epochs=2")
    found = cli(
        "compare", "lit.py", "run", "--seeds", "3", "--launcher", "submitit_local", "--shards", "2", "--json"
    ).json
    assert len(set(found["arms"][0]["scores"])) == 3
    assert found["arms"][1]["scores"][2] == train("trainer.max_epochs=2", "seed=12347", folder="third")["final"]["mse"]


def test_a_study_does_not_go_on_with_an_edited_module_or_another_direction(cli):
    for name in ("a.py", "b.py"):
        Path(name).write_text(FIXED)
    study = ("compare", "a.py 80", "python -m b 90", "--metric", r": (\S+)")
    assert cli(*study, "--seeds", "2", "--out", "s").status == 0
    cli("compare", "--resume", "s", "--higher-is-better").refused("lower as better")
    Path("b.py").write_text(FIXED.replace("10.0", "20.0"))
    cli("compare", "--resume", "s", "--seeds", "3").refused("python -m b 90 has changed")
    cli(*study, "--seeds", "3", "--out", "s").refused("its input has changed")
