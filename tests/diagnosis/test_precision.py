"""Float64 shadows tell rounding from a change, whatever their sizes."""

import copy
import json
import math
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, quick
from diagnosis.forked import quick_diff
from diagnosis.mutations import twins
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import twinrun

pytestmark = pytest.mark.usefixtures("warm")
SCRIPT = """import torch, torch.nn.functional as F
torch.manual_seed(0)
x, y = torch.randn(64, 16), torch.randint(10, (64,))
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Linear(32, 10))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for step in range(1, 13):
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(x).float()
    loss = F.cross_entropy(logits, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
# Stands in for atomic additions: the kernel of `index_add` sums in a new order each time. No script can see that.
UNORDERED = """import random, torch
library = torch.library.Library("aten", "IMPL")
def unordered(target, dim, index, source, alpha=1):
    order = torch.tensor(random.SystemRandom().sample(range(len(index)), len(index)), device=target.device)
    return target.clone().index_add_(dim, index[order], source[order], alpha=alpha)
library.impl("index_add", unordered, "KEY")
"""
GRAPH = """import sys, torch, warnings
warnings.simplefilter("ignore")
sys.path.insert(0, {devices!r})
device = "{device}"
if device == "standin": import standin
import unordered
torch.manual_seed(0)
x, y, edges = torch.randn(50, 8).to(device), torch.randn(50, 1).to(device), torch.randint(50, (2, 800)).to(device)
first, last = torch.nn.Linear(8, 8).to(device), torch.nn.Linear(8, 1).to(device)
optimizer = torch.optim.SGD([*first.parameters(), *last.parameters()], 0.01)
for step in range(1, 21):
    gathered = torch.zeros_like(x).index_add(0, edges[0], first(x)[edges[1]])
    loss = (last(gathered.tanh()) - y).square().mean() * (1.05 if step >= {late} else 1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def diff(cli, old, new):
    Path("a.py").write_text(SCRIPT)
    Path("b.py").write_text(SCRIPT.replace(old, new))
    outcome = cli("diff", "a.py", "b.py", "--out", "out")
    return json.loads(Path("out/diff.json").read_text()), " ".join(outcome.out.split())


def test_a_respelling_in_bfloat16_is_rounding_and_the_answer_gives_its_size(cli):
    found, said = diff(cli, "model(x).float()", "torch.cat([model(half * 3 / 3) for half in x.split(32)]).float()")
    precision = found["precision"]
    assert (found["verdict"], found["blind_spot"]) == ("rounding", None)
    assert precision["exact_gap"] < 1e-12 < 1e-4 < precision["gap"] < 3 * max(precision["errors"]) < 0.1
    assert said.index("apart.") < said.index("from the exact result") < said.index("so that is rounding")


def test_exact_shadows_of_results_leave_no_blind_spot(cli):
    found = cli("diff", *(ROOT / f"examples/attention_{name}.py" for name in ("by_hand", "fused")), "--json").json
    assert (found["verdict"], found["blind_spot"]) == ("rounding", None)
    assert found["precision"]["exact_gap"] < 1e-12 < 1e-3 < found["precision"]["gap"]


def test_a_term_that_is_smaller_than_the_rounding_error_is_a_cause(cli):
    found, said = diff(cli, "(logits, y)", "(logits, y) + 1e-4 * logits.logsumexp(-1).square().mean()")
    assert [(c["kind"], c["where"][0], c["confirmed"]) for c in found["causes"]] == [("loss_function", "b.py:9", True)]
    assert "the effect is smaller than the rounding error" in said


def test_weights_in_bfloat16_are_a_loss_of_precision(cli):
    found, _ = diff(cli, "Linear(32, 10))", "Linear(32, 10)).bfloat16()")
    assert [cause["kind"] for cause in found["causes"]] == ["dtype"]


def test_a_trace_has_no_shadows_and_the_verdict_says_what_could_hide(cli):
    Path("a.py").write_text(SCRIPT)
    cli("record", "a.py", "--out", "trace")
    Path("b.py").write_text(SCRIPT.replace("model(x).float()", "torch.cat([model(h) for h in x.split(32)]).float()"))
    said = " ".join(cli("diff", "trace", "b.py").out.split())
    assert "rounding:" in said
    assert "No float64 shadows could be had, so a change of under 2.2% could hide." in said


LAYERS = {
    "batch norm at rest": nn.BatchNorm2d(4).eval(),
    "batch norm": nn.BatchNorm2d(4),
    "instance norm": nn.InstanceNorm2d(4, affine=True),
    "group norm": nn.GroupNorm(2, 4),
    "rms norm": nn.RMSNorm(8),
    "convolution": nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
    "transposed convolution": nn.ConvTranspose2d(4, 4, 2, 2),
    "pooling": nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(3)),
    "upsampling": nn.Upsample(scale_factor=2, mode="bicubic"),
    "prelu": nn.PReLU(),
    "log sigmoid": nn.LogSigmoid(),
    "gru": nn.Sequential(nn.Flatten(1, 2), nn.GRU(8, 8)),
    "transformer": nn.Sequential(nn.Flatten(1, 2), nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_common_layers_have_exact_shadows(name):
    layer = LAYERS[name]
    x = torch.randn(3, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    found = twinrun.diff(layer, lambda x: layer(x / 3 * 3), args=(x,), backward=True)
    assert (found.verdict, found.blind_spot) == ("rounding", None)


# Of these, 16 upcasts a bias, 40 and 84 score other rows, and 167 edits the optimizer's state.
@pytest.mark.exhaustive
@pytest.mark.parametrize(("seed", "real"), [(16, False), (40, True), (84, True), (167, True)])
def test_in_bfloat16_a_near_value_of_the_step_before_excuses_nothing(seed, real):
    scripts = twins(seed, real, bfloat16=True)
    Path("a.py").write_text(scripts.a)
    Path("b.py").write_text(scripts.b)
    assert scripts.faults(quick_diff(Path("out")).causes) == []


@pytest.mark.parametrize("real", [True, False])
@pytest.mark.parametrize("seed", quick(2, list(range(1000, 1008))))
def test_in_bfloat16_no_change_is_cleared_and_no_respelling_blamed(seed, real):
    scripts = twins(seed, real, bfloat16=True)
    Path("a.py").write_text(scripts.a)
    Path("b.py").write_text(scripts.b)
    assert bool(quick_diff(Path("out")).causes) == real, scripts.description


@pytest.mark.parametrize("device", ["cpu", pytest.param("standin", marks=pytest.mark.exhaustive)])
def test_sums_in_a_random_order_are_rounding_and_hide_no_late_change(cli, device):
    Path("unordered.py").write_text(UNORDERED.replace("KEY", "CPU" if device == "cpu" else "PrivateUse1"))
    devices = str(Path(__file__).parents[1] / "recording/device")
    for name, late in (("a.py", 99), ("b.py", 15)):
        Path(name).write_text(GRAPH.format(devices=devices, device=device, late=late))
    alone = cli("diff", "a.py", "--json").json
    assert alone["verdict"] == "rounding"
    assert [(own["operation"], own["where"]) for own in alone["variations"]] == [("index_add", "a.py:12")]
    assert "use_deterministic_algorithms" in alone["variations"][0]["setting"]
    causes = cli("diff", "a.py", "b.py", "--json").json["causes"]
    assert [(cause["kind"], cause["step"], cause["where"][0]) for cause in causes] == [("loss_function", 15, "b.py:13")]


def attention(q):
    return (q @ q.mT / math.sqrt(q.shape[-1])).softmax(-1) @ q


@given(size=st.floats(1e-4, 1e-1), dtype=st.sampled_from([torch.bfloat16, torch.float16, torch.float32]))
@settings(max_examples=8)
def test_two_functions_give_their_gaps_in_any_type(size, dtype):
    q = torch.randn(2, 2, 8, 16, generator=torch.Generator().manual_seed(0)).to(dtype)
    same = twinrun.diff(attention, lambda q: F.scaled_dot_product_attention(q, q, q), args=(q,))
    assert (same.verdict, same.precision.exact_gap < 1e-12) == ("rounding", True)
    scaled = twinrun.diff(lambda q: attention(q) * 1.5, lambda q: attention(q) * (1.5 + 1.5 * size), args=(q,))
    if scaled.verdict != "identical":  # the type may round the change away
        assert (scaled.verdict, scaled.precision.exact_gap) == ("different", pytest.approx(size / (1 + size), rel=1e-3))


def test_a_rotary_table_in_bfloat16_is_named_though_the_rest_is_in_bfloat16_too():
    def rotated(x, dtype):
        angles = torch.arange(1024).to(dtype)[:, None] * (10_000 ** -torch.linspace(0, 1, 8)).to(dtype)
        return x * angles.cos().to(x.dtype)

    x = torch.randn(1024, 8).bfloat16()
    found = twinrun.diff(lambda x: rotated(x, torch.float32), lambda x: rotated(x, torch.bfloat16), args=(x,))
    assert [(cause.kind, "angles = " in cause.lines[0].text) for cause in found.causes] == [("dtype", True)]


@pytest.mark.parametrize("copied", ["bfloat16", "quantized"])
def test_the_modules_of_a_copy_are_ranked_by_the_error_that_they_add(copied):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32))
    other = copy.deepcopy(model)
    if copied == "bfloat16":
        other[2].bfloat16().register_forward_pre_hook(lambda module, x: x[0].bfloat16())
        other[2].register_forward_hook(lambda module, x, y: y.float())
    else:
        other[2].weight.data = (other[2].weight * 64).round() / 64
    found = twinrun.diff(model, other, args=(torch.randn(64, 32),))
    assert (found.verdict, found.precision.losses[1][0].module) == ("different", "2")


def edited(tensor, place, value):
    tensor = tensor.clone()
    tensor[place] = value
    return tensor


ROWS = torch.randn(512, 64, generator=torch.Generator().manual_seed(0))
UNEQUAL = {
    "swapped keys": (lambda x: {"a": x, "b": -x}, lambda x: {"b": x, "a": -x}),
    "a label": (lambda x: (x, "cat"), lambda x: (x, "dog")),
    "one token": (lambda x: (x * 1e4).long(), lambda x: edited((x * 1e4).long(), (3, 7), int(x[3, 7] * 1e4) + 1)),
    "NaN for infinity": (lambda x: x.relu().log(), torch.log),
    "large negative numbers": (lambda x: x.abs().sum() * -1e4, lambda x: x.abs().sum() * -2e4),
    "a sparse transpose": (lambda x: x[:64].to_sparse(), lambda x: x[:64].T.to_sparse()),
    "a written argument": (lambda x: x.neg_().abs().sum(), lambda x: x.abs().sum()),
    "one row in bfloat16": (lambda x: x.bfloat16(), lambda x: edited(x.bfloat16(), -1, 0)),
}


@pytest.mark.parametrize("name", UNEQUAL)
def test_results_are_compared_exactly(name):
    with pytest.raises(AssertionError):
        twinrun.assert_same(*UNEQUAL[name], ROWS)


def test_a_tracer_goes_on_tracing_the_caller():
    Path("case.py").write_text(
        "import torch, twinrun\ntwinrun.assert_same(torch.sin, lambda x: x.sin() * 3 / 3, torch.randn(99))\nend = 1"
    )
    lines = []

    def tracer(frame, event, argument):
        if frame.f_code.co_filename == "case.py":
            lines.append(frame.f_lineno)
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        runpy.run_path("case.py")
    finally:
        sys.settrace(before)
    assert lines[-1] == 3


def test_assert_same_needs_only_torch_numpy_and_scipy():
    code = """
import importlib.metadata, re, sys, torch, twinrun
needs = {re.match(r"[\\w-]+", own)[0].lower() for own in importlib.metadata.requires("twinrun")}
needs -= {"torch", "numpy", "scipy"}
for module, owners in importlib.metadata.packages_distributions().items():
    if needs.intersection(map(str.lower, owners)) and module not in sys.modules:
        sys.modules[module] = None
try:
    twinrun.assert_same(torch.nn.Linear(8, 8), torch.sin, torch.randn(4, 8), backward=True)
except AssertionError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "differ by more than rounding" in done.stdout, done.stderr
