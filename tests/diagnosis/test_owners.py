"""The tapes say all about values. The rules in `untaped/` speak only where a side has no tape."""

from pathlib import Path

import pytest
from diagnosis.test_verdicts import kinds, script

from twinrun.diagnosis import verdict

pytestmark = pytest.mark.usefixtures("warm")
slow = pytest.mark.exhaustive

AUTOCAST = (
    "    loss = F.mse_loss(model(x), y)",
    "    with torch.autocast('cpu'):\n        loss = F.mse_loss(model(x), y)",
)
CLAMP = ("    optimizer.step()", "    [p.grad.clamp_(-0.01, 0.01) for p in model.parameters()]\n    optimizer.step()")
ZERO_BIAS = ("optimizer = ", "nn.init.zeros_(model[0].bias)\noptimizer = ")
SEED = ("model = ", "torch.manual_seed(1)\nmodel = ")
RATE = ("lr=0.01", "lr=0.02")
BATCH = ("X[step % 8 * 8 :][:8], Y[step % 8 * 8 :][:8]", "X[step % 8 * 8 :][:4], Y[step % 8 * 8 :][:4]")
INPUTS = ("model = ", "X = X * 2\nmodel = ")
TARGETS = ("model = ", "Y = Y + 1\nmodel = ")
WIDER = ("16", "24")
DOUBLE = ("model = ", "X, Y = X.double(), Y.double()\ntorch.set_default_dtype(torch.float64)\nmodel = ")

ONE_CHANGE = [
    pytest.param(ZERO_BIAS, "initial_weights", id="bias"),
    pytest.param(INPUTS, "input_values", id="inputs"),
    pytest.param(TARGETS, "input_values", id="targets", marks=slow),
    pytest.param(WIDER, "architecture", id="wider", marks=slow),
    pytest.param(CLAMP, "gradient_transform", id="clamp", marks=slow),
    pytest.param(AUTOCAST, "dtype", id="autocast", marks=slow),
    pytest.param(DOUBLE, "dtype", id="double", marks=slow),
]


def edited(*edits):
    text = Path(script("a.py")).read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    Path("b.py").write_text(text)
    return "b.py"


@pytest.mark.parametrize(("edit", "kind"), ONE_CHANGE)
def test_with_tapes_no_rule_about_values_is_asked(cli, monkeypatch, edit, kind):
    recorded_differences = verdict._recorded_differences

    def only_with_tapes(pair):
        assert pair.has_tapes
        return recorded_differences(pair)

    monkeypatch.setattr(verdict, "WITHOUT_TAPES", ())
    monkeypatch.setattr(verdict, "_recorded_differences", only_with_tapes)
    assert kinds(cli("diff", "a.py", edited(edit), "--json").json) == [kind]


@pytest.mark.parametrize(("edit", "kind"), ONE_CHANGE)
def test_against_a_saved_trace_the_records_name_the_same_kind(cli, edit, kind):
    b = edited(edit)
    assert cli("record", "a.py", "--out", "trace").status == 0
    found = cli("diff", "trace", b, "--json").json
    assert kinds(found) == [kind]
    assert not found["causes"][0]["confirmed"]


@slow
@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ((ZERO_BIAS, BATCH), {"initial_weights", "batch_size"}),
        ((ZERO_BIAS, INPUTS, CLAMP), {"initial_weights", "input_values", "gradient_transform"}),
        ((SEED, RATE), {"initial_weights", "learning_rate"}),
        ((AUTOCAST, RATE), {"dtype", "learning_rate"}),
        ((AUTOCAST, INPUTS), {"dtype", "input_values"}),
        ((WIDER, RATE), {"architecture", "learning_rate"}),
    ],
)
def test_one_cause_hides_no_other(cli, edits, expected):
    found = cli("diff", "a.py", edited(*edits), "--json").json
    assert set(kinds(found)) - {"dropped_samples"} == expected


@slow
def test_another_scale_shows_in_a_transposed_matrix(cli):
    by_hand = "model = model[1:]\nmodel.W = W = nn.Parameter(torch.randn(4, 16) * 9)\n"
    b = edited(("optimizer = ", f"{by_hand}optimizer = "), ("model(x)", "model(x @ W)"), ("model(X)", "model(X @ W)"))
    assert kinds(cli("diff", "a.py", b, "--json").json) == ["architecture", "initial_weights"]


def test_another_seed_is_named_and_confirmed(cli):
    Path("b.py").write_text(Path(script("a.py")).read_text().replace("manual_seed(0)", "manual_seed(7)"))
    for name in ("a.py", "b.py"):
        data = "X, Y = torch.arange(256.0).sin().view(64, 4), torch.arange(64.0).cos().view(64, 1)\nmodel = "
        Path(name).write_text(Path(name).read_text().replace("model = ", data))
    (cause,) = cli("diff", "a.py", "b.py", "--json").json["causes"]
    assert "B's seed is 7, and A's 0." in cause["message"]
    assert (cause["lines"][0]["text"], cause["confirmed"]) == ("torch.manual_seed(7)", True)


@slow
def test_a_wider_model_is_no_copy_of_the_other(cli):
    assert not cli("diff", "a.py", edited(WIDER), "--json").json["precision"]["is_copy"]


@slow
def test_the_records_speak_if_no_tape_can_be_made(cli):
    refusal = ("torch.manual_seed(0)", "assert sys.gettrace() is None\ntorch.manual_seed(0)")
    found = cli("diff", "a.py", edited(refusal, ZERO_BIAS), "--json").json
    assert kinds(found) == ["initial_weights"]
    assert any("on tape failed" in note for note in found["notes"])
