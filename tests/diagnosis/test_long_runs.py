"""Runs that outgrow a tape or the user's patience, and faults that wait for a later step."""

import json
import signal
from pathlib import Path

import pytest
from conftest import finish, start

from twinrun.diagnosis import timing
from twinrun.diagnosis.findings import Timing

TRAINING = """import time, torch
torch.manual_seed(0)
x, model = torch.randn(64, 4), torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
memory = torch.zeros(64, 1)
for step in range(1, 31):
    if step == 10:
        memory[:8] = 1.0
    target = memory + 0 if step >= 20 else x[:, :1]
    output = model(x)
    loss = (output - target).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
GENERATION = """import torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Embedding(20, 8), torch.nn.Tanh(), torch.nn.Linear(8, 20))
ids = torch.tensor([1])
with torch.no_grad():
    for number in range(60):
        scores = model(ids[-4:]).mean(0)
        ids = torch.cat([ids, torch.multinomial((5 * scores).softmax(0), 1)])
print(ids.tolist())
"""
ROW_BY_ROW = """import torch
x = torch.arange(100.0)
for number in range(100):
    value = (x[number] + (number >= 100)).item()
"""


def write(script, changes):
    Path("a.py").write_text(script)
    for old, new in changes.items():
        assert old in script
        script = script.replace(old, new)
    Path("b.py").write_text(script)


@pytest.fixture
def short_tapes(monkeypatch, warm):
    for module in ("taping", "tape_recorder", "results"):
        monkeypatch.setattr(f"twinrun.recording.recorder.{module}.MOST_OPERATIONS", 80)


def test_a_generation_is_taped_where_it_parts(cli, short_tapes):
    write(GENERATION, {"ids[-4:]": "ids[-4:] if number < 40 else ids[-4:] // 2"})
    found = cli("diff", "a.py", "b.py", "--json").json
    assert (found["causes"][0]["where"][0], found["causes"][0]["confirmed"]) == ("b.py:7", True)
    assert not any("operations only" in note for note in found["notes"])


def test_a_result_past_the_limit_counts(cli, short_tapes):
    write(ROW_BY_ROW, {">= 100": ">= 99"})
    assert cli("diff", "a.py", "b.py", "--json").json["causes"][0]["where"][0] == "b.py:4"


def test_state_is_named_with_the_line_that_last_wrote_it(cli, warm):
    write(TRAINING, {"= 1.0": "= 2.0", "import time, torch": "import torch, time"})
    (cause,) = cli("diff", "a.py", "b.py", "--json").json["causes"]
    assert (cause["step"], cause["where"][0]) == (20, "b.py:8")
    assert "Both have memory" in cause["message"]
    assert "B last wrote it at update 10" in cause["message"]


def test_a_fault_that_acts_later_is_a_second_cause(cli, warm):
    write(TRAINING, {"model(x)": "model(x).tanh()", ".mean()": ".mean() * (2 if step >= 25 else 1)"})
    causes = cli("diff", "a.py", "b.py", "--json").json["causes"]
    assert sorted((cause["step"], cause["where"][0]) for cause in causes) == [(1, "b.py:10"), (25, "b.py:11")]


def test_a_rerun_that_is_skipped_for_time_is_mentioned(cli, warm, monkeypatch):
    monkeypatch.setattr("twinrun.diagnosis.reruns._SECONDS_FOR_RERUNS", 0)
    monkeypatch.setattr("twinrun.diagnosis.reruns._SHARE_FOR_RERUNS", 0)
    write(TRAINING, {"model(x)": "model(x).tanh()"})
    found = cli("diff", "a.py", "b.py", "--json").json
    assert found["causes"][0]["confirmed"] is None
    assert any("a rerun was skipped that would test a cause" in note for note in found["notes"])


def test_a_clip_that_never_bit_and_a_reduction_are_put_into_words(cli, warm):
    write(
        TRAINING,
        {"    optimizer.step()": "    torch.nn.utils.clip_grad_norm_(model.parameters(), 500)\n    optimizer.step()"},
    )
    found = cli("diff", "a.py", "b.py", "--json").json
    assert found["verdict"] == "identical"
    assert found["notes"][0].startswith("Only B clips the gradient's norm to 500 (b.py:14)")
    write(
        TRAINING.replace("(output - target).square().mean()", "torch.nn.functional.mse_loss(output, target)"),
        {"target)": "target, reduction='sum')"},
    )
    operation = cli("diff", "a.py", "b.py", "--json").json["causes"][0]["operation"]
    assert (operation["a"], operation["b"]) == ("mse_loss(reduction='mean')", "mse_loss(reduction='sum')")


@pytest.mark.parametrize(("in_reruns", "costs_more"), [((100, 100), False), ((100, 140), True)])
def test_an_update_costs_more_only_if_reruns_agree(cli, warm, monkeypatch, in_reruns, costs_more):
    def timing_of(trace, common):
        side = "ab".index(trace.folder.name[0])
        micros = in_reruns[side] if "timing" in trace.folder.name else (100, 140)[side]
        return Timing(seconds=micros / 10, data=0, compute=micros, rest=0)

    monkeypatch.setattr(timing, "timing_of", timing_of)
    write(TRAINING, {})
    assert ("B takes 1.4 times as long" in cli("diff", "a.py", "b.py").out) == costs_more


@pytest.mark.exhaustive
def test_ctrl_c_gives_the_answer_so_far():
    write(TRAINING, {"0.01": "0.02", "range(1, 31)": "range(1, 10**9)"})
    process = start("diff", "a.py", "b.py", "--out", "out")
    assert any("part from A's at update 1." in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    outcome = finish(process)
    found = json.loads(Path("out/diff.json").read_text())
    assert (outcome.status, found["complete"], found["causes"][-1]["kind"]) == (130, False, "learning_rate")
    assert "Ctrl-C stopped the diff" in outcome.out
