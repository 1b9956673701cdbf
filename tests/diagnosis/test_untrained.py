"""Scripts that never train are compared by what they take out of torch."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("warm")

SCRIPT = """import torch
from torch import nn
torch.manual_seed(0)
x = torch.randn(12, 4)
x = (x - x.mean(0)) / x.std(0)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)).eval()
with torch.no_grad():
    y = model(x)
print(f"mean {y.mean():.4f}")
"""


@pytest.fixture
def diff(cli):
    def run(*replacements, a=SCRIPT):
        b = a
        for old, new in zip(replacements[::2], replacements[1::2], strict=True):
            assert old in b
            b = b.replace(old, new)
        Path("a.py").write_text(a)
        Path("b.py").write_text(b)
        return cli("diff", "a.py", "b.py", "--json").json

    return run


def summary(found):
    return [(cause["kind"], cause["where"][0], cause["confirmed"]) for cause in found["causes"]]


def test_the_answer_opens_by_saying_that_neither_trains(cli, diff):
    found = diff()
    assert (found["verdict"], found["steps"], found["next_step"]) == ("identical", [0, 0], None)
    assert cli("diff", "a.py", "b.py").out.startswith("identical: Neither side trains.")


def test_more_output_and_other_batches_are_no_difference(diff):
    assert diff("print(", "torch.save(model.state_dict(), 'w.pt'); print(")["verdict"] == "identical"
    saving = SCRIPT + "predictions = y.tolist()"
    by_rows = diff("y.tolist()", "[model(row / 3 * 3).tolist() for row in x]", a=saving)
    assert by_rows["verdict"] == "rounding"


@pytest.mark.parametrize(
    ("old", "new", "kind", "line"),
    [
        ("x.std(0)", "x.std(0, correction=0)", "input_values", 5),
        ("nn.ReLU()", "nn.ELU()", "architecture", 8),
        ("with torch", "nn.init.eye_(model[2].weight)\nwith torch", "initial_weights", 7),
    ],
)
def test_a_change_is_named_and_confirmed(diff, old, new, kind, line):
    assert summary(diff(old, new)) == [(kind, f"b.py:{line}", True)]


SAMPLING = """import torch
from torch import nn
torch.manual_seed(0)
embedding, hidden = nn.Embedding(5, 8), nn.Linear(8, 8)
head = nn.Linear(8, 5, bias=False)
nn.init.normal_(head.weight)
tokens = torch.arange(3)
for _ in range(8):
    state = hidden(embedding(tokens[-3:]).sum(0))
    state = state.tanh()
    logits = head(state) / 0.8
    tokens = torch.cat([tokens, torch.multinomial(logits.softmax(0), 1)])
print(tokens.tolist())
"""


@pytest.mark.parametrize(("old", "new", "line"), [("state.tanh()", "state.relu()", 10), ("bias=False", "bias=True", 5)])
def test_a_sampled_token_that_matches_by_chance_does_not_end_the_walk(diff, old, new, line):
    found = diff(old, new, "/ 0.8", "* 1.25", a=SAMPLING)
    assert found["causes"][0]["where"][0] == f"b.py:{line}"


SPIKES = """import torch
torch.manual_seed(0)
x = torch.rand(400, 4) * 0.9
spikes = (x > 0.5).float()
print(spikes.mean(0))
"""


def test_rows_of_a_few_bits_do_not_count_as_shared(diff):
    found = diff("0.9", "0.8", ".float()", ".float() / 3 * 3", a=SPIKES)
    assert found["causes"][0]["where"][0] == "b.py:3"


def test_a_number_is_followed_to_its_own_variable_and_not_to_a_later_one_of_that_value(diff):
    script = "import torch\nscale = 1.5\nunused = 1.5\nprint(torch.arange(5.0) * scale)\n"
    assert diff("1.5", "2.5", a=script)["causes"][0]["where"][:2] == ["b.py:4", "b.py:2"]


def test_two_changes_are_two_causes(diff):
    found = diff("x.std(0)", "x.std(0, correction=0)", "nn.ReLU()", "nn.ELU()")
    assert summary(found) == [("architecture", "b.py:8", True), ("input_values", "b.py:5", True)]
    assert found["causes"][0]["where"][1] == "b.py:6"
    assert found["causes"][1]["operation"]["b"] == "std(correction=0)"


def test_a_transplant_never_reaches_a_saved_file(diff):
    import torch

    found = diff("nn.ReLU()", "nn.Sigmoid()", a=SCRIPT.replace("print(", "torch.save(y, 'y.pt'); print("))
    assert not torch.allclose(*(torch.load(f"{found['folder']}/{side}/files/y.pt") for side in "ab"))


@pytest.mark.parametrize(
    ("old", "new"),
    [("row in y:", "row in y[:-1]:"), ("row in y:", "row in y.flip(0):"), ("max().item()", "max().item() + 1")],
    ids=["one result less", "another order", "in plain Python"],
)
def test_no_other_series_of_results_is_cleared(diff, old, new):
    assert diff(old, new, a=SCRIPT + "for row in y:\n    print('top', row.max().item())")["verdict"] == "different"


def test_an_unseeded_script_is_called_that(diff):
    assert [cause["kind"] for cause in diff("torch.manual_seed(0)", "")["causes"]] == ["unseeded"]


def test_a_script_that_trains_differs_from_one_that_does_not(diff):
    found = diff("with torch", "model(x).sum().backward(); torch.optim.SGD(model.parameters(), 0).step()\nwith torch")
    assert (found["verdict"], found["steps"], summary(found)) == ("different", [0, 1], [("step_count", "b.py:7", None)])


def test_a_nan_is_found_where_it_is_made_and_a_mask_is_none(cli):
    mask = "    y = y.masked_fill(y < y.mean(1, keepdim=True), -torch.inf).softmax(1)\nprint("
    Path("masked.py").write_text(SCRIPT.replace("print(", mask))
    Path("flat.py").write_text(SCRIPT.replace("print(", mask).replace("(12, 4)", "(12, 4); x[:, 1] = 2"))
    assert cli("diff", "masked.py", "--json").json["non_finite"] == [None, None]
    origin = cli("diff", "flat.py", "--json").json["non_finite"][0]
    assert (origin["where"], origin["operation"]) == ("flat.py:5", "div")


def test_a_trace_stands_for_such_a_script(cli, diff):
    diff("nn.ReLU()", "nn.ELU()")
    assert "never trains" in cli("record", "a.py", "--out", "trace").out
    assert (cli("diff", "trace", "a.py").status, cli("diff", "trace", "b.py").status) == (0, 1)


def test_past_the_tapes_limit_the_answer_says_how_far_it_looked(diff, monkeypatch):
    for module in ("recording.recorder.taping", "diagnosis.investigate"):
        monkeypatch.setattr(f"twinrun.{module}.MOST_OPERATIONS", 3)
    found = diff("nn.ReLU()", "nn.ELU()")
    assert [cause["kind"] for cause in found["causes"]] == ["unexplained"]
    assert "first 3 operations" in found["notes"][0]
    assert "twinrun blame a.py b.py" in found["notes"][-1]
