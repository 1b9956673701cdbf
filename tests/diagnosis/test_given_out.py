"""What scripts write and print is a result, and so is what they compute outside torch."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("warm")
INFERENCE = """import time, numpy as np, torch
torch.manual_seed(0)
names = ["cat", "dog"]
with torch.no_grad():
    logits = torch.nn.Linear(4, 2)(torch.randn(20, 4)).numpy()
labels = logits.argmax(1)
np.savetxt("labels.csv", labels, fmt="%d")
print("first:", names[labels[0]])
"""
TRAINING = """import copy, torch
torch.manual_seed(0)
x, model = torch.randn(16, 4), torch.nn.Linear(4, 1)
untrained, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), 0.1)
for step in range(8):
    optimizer.zero_grad()
    (model(x) - 5).square().mean().backward()
    optimizer.step()
torch.save(model.state_dict(), "model.pt")
"""
RESPELLED = {"(model(x) - 5).square().mean()": "(((model(x) - 5) / 3).square().mean() * 9)"}


def diff(cli, script, changes):
    Path("a.py").write_text(script)
    for old, new in changes.items():
        assert old in script
        script = script.replace(old, new)
    Path("b.py").write_text(script)
    return cli("diff", "a.py", "b.py", "--json").json


def summary(found):
    return [(cause["kind"], cause["where"][0]) for cause in found["causes"]]


def test_other_values_in_a_table_are_named_at_the_line_that_wrote_them(cli):
    found = diff(cli, INFERENCE, {'"labels.csv", labels': '"other.csv", 1 - labels'})
    assert summary(found) == [("evaluation", "b.py:7")]
    assert [(own["paths"], own["verdict"]) for own in found["files"]] == [(["labels.csv", "other.csv"], "different")]


def test_swapped_class_names_are_a_difference(cli):
    assert summary(diff(cli, INFERENCE, {'"cat", "dog"': '"dog", "cat"'})) == [("evaluation", "b.py:8")]


def test_what_changes_from_run_to_run_does_not_count(cli):
    noisy = INFERENCE + "np.save('laps.npy', np.random.default_rng().random(3))\n"
    noisy += "print('run', ''.join(np.random.default_rng().choice(list('abcdef'), 12)))\n"
    found = diff(cli, noisy, {})
    assert found["verdict"] == "identical"
    assert any("laps.npy changes from run to run" in note for note in found["notes"])


def test_an_all_clear_names_what_only_one_side_wrote(cli):
    found = diff(cli, INFERENCE, {"print(": "np.save('logits.npy', logits); print("})
    assert found["verdict"] == "identical"
    assert any(note.startswith("Only B wrote logits.npy") for note in found["notes"])


@pytest.mark.parametrize("respelling", [{}, RESPELLED], ids=["bit for bit", "behind rounding"])
@pytest.mark.since_torch("2.6")
def test_saving_the_untrained_model_is_a_difference(cli, respelling):
    assert summary(diff(cli, TRAINING, {"save(model": "save(untrained"} | respelling)) == [("evaluation", "b.py:9")]


@pytest.mark.since_torch("2.6")
def test_checkpoints_that_rounding_has_parted_are_rounding(cli):
    found = diff(cli, TRAINING, RESPELLED)
    assert (found["verdict"], [own["verdict"] for own in found["files"]]) == ("rounding", ["rounding"])


IN_TORCH = """import numpy as np, torch
x = torch.from_numpy(np.random.default_rng(0).standard_normal((6, 4)))
print(np.round(torch.tanh(x).mean(0).numpy(), 4))
"""
IN_NUMPY = """import numpy as np
x = np.random.default_rng(0).standard_normal((6, 4))
hidden = np.tanh(x)
print(np.round(hidden.mean(0), 4))
"""


@pytest.mark.exhaustive
def test_a_script_without_torch_is_a_side(cli):
    Path("torch_side.py").write_text(IN_TORCH)
    Path("a.py").write_text(IN_NUMPY)
    Path("b.py").write_text(IN_NUMPY.replace("tanh", "sin"))
    assert cli("diff", "python -u torch_side.py", "env python a.py").status == 0
    assert cli("diff", "env python a.py", "env python b.py", "--json").json["causes"][0]["where"][0] == "b.py:3"
