"""An all-clear needs proof, and an answer leads to the fix."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from conftest import ROOT
from diagnosis.forked import quick_diff
from diagnosis.mutations import twins

from twinrun.diagnosis.output import NUMBER

pytestmark = pytest.mark.usefixtures("warm")
slow = pytest.mark.exhaustive

SCRIPT = """
import os, sys, time, torch, torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
X, Y = torch.randn(64, 4), torch.randn(64, 1)
model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr={lr})
for step in range(1, {steps} + 1):
    x, y = X[step % 8 * 8 :][:8], Y[step % 8 * 8 :][:8]
    loss = {loss}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    {each}
with torch.no_grad():
    predictions = model(X)
{end}
"""
USUAL = {"lr": 0.01, "steps": 20, "loss": "F.mse_loss(model(x), y)", "each": "pass", "end": "pass"}
RESPELLED = "((model(x) - y) / 3).square().mean() * 9"


def script(name, **changes):
    Path(name).write_text(SCRIPT.format(**USUAL | changes))
    return name


def kinds(found):
    return [cause["kind"] for cause in found["causes"]]


# A write through NumPy leaves no operation on the tape. In the others, a respelled backward pass is as suspect.
LINE_IS_MISSED = (13, 21)


@pytest.mark.parametrize("real", [True, False])
@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[slow] * (seed >= 3)) for seed in range(30)])
def test_a_real_change_is_named_by_step_and_line_and_a_respelling_is_cleared(seed, real):
    scripts = twins(seed, real)
    Path("a.py").write_text(scripts.a)
    Path("b.py").write_text(scripts.b)
    known = ["line"] * (real and seed in LINE_IS_MISSED)
    assert scripts.faults(quick_diff(Path("out")).causes) == known, scripts.description


def test_of_two_changes_in_a_layer_the_one_that_moves_the_weights_is_named(cli):
    for name, argument in (("a.py", "0.8"), ("b.py", "momentum=0.8")):
        Path(name).write_text(SCRIPT.format(**USUAL).replace("nn.Tanh()", f"nn.BatchNorm1d(16, {argument})"))
    assert "eps=0.8" in cli("diff", "a.py", "b.py", "--json").json["causes"][0]["message"]


CHAOTIC = {"lr": 0.3, "steps": 500}


def test_drift_is_undone_in_lockstep_also_against_a_trace(cli):
    assert cli("record", script("a.py", **CHAOTIC), "--out", "trace").status == 0
    found = cli("diff", "trace", script("b.py", **CHAOTIC, loss=RESPELLED), "--json").json
    assert found["verdict"] == "rounding"
    assert "kept on the other's weights" in found["notes"][0]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"each": "step == 480 and optimizer.state[model[0].weight]['exp_avg'].zero_()"}, "optimizer_state"),
        pytest.param({"end": "print('mse', F.mse_loss(predictions, Y).item() * 1.01)"}, "evaluation", marks=slow),
    ],
)
def test_drift_hides_no_late_change(cli, change, kind):
    usual = CHAOTIC | {"end": "print('mse', F.mse_loss(predictions, Y).item())"}
    found = cli("diff", script("a.py", **usual), script("b.py", **usual | change, loss=RESPELLED), "--json").json
    assert (kinds(found), found["causes"][0]["step"] > 480) == ([kind], True)


def test_a_tiny_change_out_of_nowhere_is_not_rounding(cli):
    nudge = "step == 10 and optimizer.state[model[0].weight]['exp_avg'].mul_(1.00002)"
    found = cli("diff", script("a.py"), script("b.py", each=nudge), "--json").json
    assert (kinds(found), found["first_divergent_step"]) == (["optimizer_state"], 11)
    assert "b.py:14" in found["causes"][0]["where"][:2]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("print('loss 0.1234 correct 27/30')", "print('loss 0.1234 correct 25/30')"),
        pytest.param("print('n 0.25\\naccuracy', 0.9)", "print('n 0.25\\naccuracy', 0.8)", marks=slow),
        pytest.param("print('score 0.53')", "print('score nan')", marks=slow),
        pytest.param("print('cost 1,234.5')", "print('cost 2,234.5')", marks=slow),
        pytest.param("print('loss 0.1234, accuracy 0.81')", "print('loss=0.1234 | accuracy=0.85')", marks=slow),
        pytest.param("torch.save(predictions, 'p.pt')", "torch.save(predictions * 2, 'p.pt')", marks=slow),
    ],
)
def test_a_number_in_common_clears_no_other(cli, a, b):
    assert kinds(cli("diff", script("a.py", end=a), script("b.py", end=b), "--json").json) == ["evaluation"]


@slow
@pytest.mark.parametrize(
    ("b", "causes"), [("Done. MSE = {mse * 1.3:.4f}", ["evaluation"]), ("RMSE {mse**0.5:.4f}", [])]
)
def test_a_score_in_other_words_is_known_by_its_name(cli, b, causes):
    end = "mse = F.mse_loss(predictions, Y).item(); print(f'{}')".format
    found = cli("diff", script("a.py", end=end("test mse {mse:.6f}")), script("b.py", end=end(b)), "--json").json
    assert kinds(found) == causes


def test_a_timing_hides_no_score_in_its_line(cli):
    line = "print(f'score {{{} * step / 7:.4f}} ({{time.perf_counter():.6f}})')"
    a, b = script("a.py", each=line.format(1)), script("b.py", each=line.format(2))
    assert (cli("diff", a, a).status, kinds(cli("diff", a, b, "--json").json)) == (0, ["evaluation"])


def test_counters_and_times_are_no_scores(cli):
    line = "print(f'epoch {{step - {}}}/20 correct 7/8 time {{time.time() % 1:.4f}} pid {{os.getpid()}}')"
    assert cli("diff", script("a.py", each=line.format(0)), script("b.py", each=line.format(1))).status == 0


@pytest.mark.parametrize(
    ("text", "numbers"), [("1,234.5 and -2e-3", ["1,234.5", "-2e-3"]), ("[1,2,30]", ["1", "2", "30"])]
)
def test_numbers_are_read_whole(text, numbers):
    assert NUMBER.findall(text) == numbers


def test_one_side_alone_is_checked_against_its_rerun(cli):
    found = cli("diff", script("steady.py"), "--json").json
    assert (found["verdict"], found["repeatable"]) == ("identical", [True, True])
    Path("unsteady.py").write_text(Path("steady.py").read_text().replace("torch.manual_seed(0)", ""))
    found = cli("diff", "unsteady.py", "--json").json
    assert (kinds(found), found["repeatable"], found["causes"][0]["where"][0]) == (
        ["unseeded"],
        [False] * 2,
        "unsteady.py:5",
    )


def test_a_nan_is_traced_to_the_line_that_makes_it(cli):
    spoil = "step == 40 and model[2].bias.data.fill_(float('inf'))"
    outcome = cli("diff", script("a.py", steps=50), script("b.py", steps=50, each=spoil), "--json")
    assert outcome.json["non_finite"] == [None, {"step": 41, "where": "b.py:14", "module": "", "operation": "fill"}]
    assert (outcome.json["causes"][0]["modules"], outcome.json["causes"][0]["where"][0]) == (["2.bias"], "b.py:14")


@slow
def test_the_slow_line_is_named(cli):
    found = cli("diff", script("a.py"), script("b.py", each="time.sleep(0.05)"), "--json").json
    first = found["timing"][1]["lines"][0]
    assert (found["verdict"], first["where"], first["what"]) == ("identical", "b.py:14", "time.sleep(0.05)")


def test_flags_and_variables_are_shown_but_no_secret(cli):
    script("a.py", lr="float(os.environ.get('RATE', 0.01))", end="os.environ['API_TOKEN']")
    script("b.py", end="os.environ['API_TOKEN']")
    Path("b.py").write_text("import torch; torch.backends.cudnn.benchmark = True" + Path("b.py").read_text())
    found = cli("diff", "RATE=0.02 API_TOKEN=hunter2 a.py", "API_TOKEN=swordfish b.py", "--out", "out", "--json").json
    assert found["versions"].keys() == {"$RATE", "$API_TOKEN", "cudnn.benchmark"}
    assert found["versions"]["$RATE"] == ["0.02", None]
    written = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert b"hunter2" not in written and b"swordfish" not in written


def test_a_released_trace_is_identical_to_its_script_and_clears_a_respelling(cli):
    shutil.copytree(ROOT / "tests/samples/v1", ".", dirs_exist_ok=True)
    assert cli("diff", "trace", "script.py", "--json").json["verdict"] in ("identical", "rounding")  # on another CPU
    respelled = Path("script.py").read_text().replace("y[rows]).backward()", "y[rows]).div(7).mul(7).backward()")
    Path("b.py").write_text(respelled.replace("model(x[rows])", "model(x[rows]) + 5 - 5"))
    found = cli("diff", "trace", "b.py", "--json").json
    assert (found["verdict"], "format 1" in json.dumps(found["notes"])) == ("rounding", True)


@slow
def test_a_wrapped_optimizers_schedule_and_the_line_that_alters_a_gradient_are_named(cli):
    wrapper = "W = type('W', (torch.optim.Optimizer,), {'__init__': lambda s: vars(s).update(vars(optimizer))})"
    b = Path(script("b.py", each="schedule.step()"))
    text = b.read_text().replace("for step", f"{wrapper}\nschedule = torch.optim.lr_scheduler.StepLR(W(), 5)\nfor step")
    altering = "    size = model[0].weight.grad.norm()\n    nn.utils.clip_grad_norm_(model.parameters(), 0.1)\n"
    b.write_text(text.replace("    optimizer.step()", altering + "    optimizer.step()"))
    rate, clipping = cli("diff", script("a.py"), b, "--json").json["causes"]
    assert ("StepLR" in rate["message"], "clip_grad_norm_" in clipping["lines"][0]["text"]) == (True, True)


@slow
def test_more_draws_by_the_same_line_are_counted(cli):
    loss, probe = "F.mse_loss(model(X[(rows := torch.randint(64, (8,)))]), Y[rows])", "torch.randint(64, (8,))"
    a, b = (script(name, loss=loss, each=f"[{probe} for _ in range({n})]") for name, n in (("a.py", 1), ("b.py", 3)))
    assert "B calls randint 3 times and A 1" in cli("diff", a, b, "--json").json["causes"][0]["message"]


def test_reruns_that_stop_early_leave_the_files_of_the_whole_run(cli):
    log = "print(step, file=log, flush=True); torch.save(step, f'{__file__}.pt')"
    for name, loss in (("a.py", USUAL["loss"]), ("b.py", "F.l1_loss(model(x), y)")):
        script(name, each=log, loss=loss)
        Path(name).write_text(f"log = open('{name}.log', 'w')" + Path(name).read_text())
    assert cli("diff", "a.py", "b.py", "--json", "--out", "out").json["causes"][0]["confirmed"]
    assert Path("out/b/files/b.py.log").read_text().split() == [str(n) for n in range(1, 21)]
    assert torch.load("out/b/files/b.py.pt") == 20


def test_another_model_does_not_hide_another_scale_of_the_start(cli):
    larger = "nn.Linear(16, 1, bias=False)); nn.init.normal_(model[0].weight, std=3)"
    Path("b.py").write_text(Path(script("a.py")).read_text().replace("nn.Linear(16, 1))", larger))
    assert kinds(cli("diff", "a.py", "b.py", "--json").json) == ["architecture", "initial_weights"]


def test_a_keyword_named_value_is_no_operand(cli):
    padding = " + F.pad(y, (0, 1), value=-100).mean() * model(x).mean() / 1000"
    script("a.py", loss=USUAL["loss"] + padding), script("b.py", loss=RESPELLED + padding)
    assert cli("diff", "a.py", "b.py", "--json").json["verdict"] == "rounding"


@pytest.mark.parametrize(
    ("rows", "batch", "causes"), [(13, 16, ["evaluation"]), (13, 4, ["evaluation"]), (12, 4, [])], ids=str
)
def test_more_predictions_are_a_difference_and_other_batches_are_none(cli, rows, batch, causes):
    end = "for part in torch.linspace(0, 1, 4 * {}).view(-1, 4).split({}):\n    kept = model(part).tolist()"
    script("a.py", end=end.format(12, 16)), script("b.py", end=end.format(rows, batch))
    assert kinds(cli("diff", "a.py", "b.py", "--json").json) == causes


def test_the_draw_that_shifts_the_later_ones_is_named_first(cli):
    for name, count in (("a.py", 8), ("b.py", 1)):
        script(name, loss=f"torch.rand({count}, 1) * y\n    loss = F.mse_loss(model(x + torch.randn_like(x)), loss)")
    assert cli("diff", "a.py", "b.py", "--json").json["causes"][0]["where"][0] == "b.py:10"


def test_a_loss_in_bfloat16_is_no_rounding_of_one_in_float32(cli):
    for name, cast in (("a.py", ""), ("b.py", ".bfloat16()")):
        script(name, loss=f"(model(x){cast} - y{cast}).abs().pow(1.5).mean()")
    found = cli("diff", "a.py", "b.py", "--json").json
    assert (kinds(found), found["causes"][0]["where"][0]) == (["dtype"], "b.py:10")
