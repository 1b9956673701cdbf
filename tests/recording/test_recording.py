import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT, finish, start, wait_until
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from twinrun.recording.recorder.fingerprints import digest, measure
from twinrun.recording.storage import load

# A hand-written update, because an optimizer would add seconds of imports to each of these tests.
LOOP = """
import torch
torch.manual_seed(0)
x, w = torch.randn(8, 2), torch.ones(2, requires_grad=True)
for step in range({steps}):
    ((x @ w) ** 2).mean().backward()
    with torch.no_grad():
        w -= 0.01 * w.grad
    w.grad = None
    {each}
"""


def script(name, steps=5, each="pass"):
    Path(name).write_text(LOOP.format(steps=steps, each=each))
    return name


def test_recording_changes_nothing(cli):
    Path("project").mkdir()
    Path("project/sibling.py").write_text("WIDTH = 8")
    Path("project/run me.py").write_text("""
import hashlib, os, sys
os.environ["OMP_NUM_THREADS"] = "2"
import matplotlib.pyplot as plt
import torch
from sibling import WIDTH
from torch import nn

if __name__ == "__main__":
    print(sys.argv, __file__, os.getcwd(), sys.path[0], torch.get_num_threads())
    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(24, 5, WIDTH), torch.randn(24, 1))
    model = nn.Sequential(
        nn.TransformerEncoderLayer(WIDTH, 2, 16, batch_first=True), nn.BatchNorm1d(5), nn.Flatten(), nn.Linear(40, 1)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    for x, y in torch.utils.data.DataLoader(data, 8, shuffle=True, num_workers=1):
        with torch.autocast("cpu", torch.bfloat16):
            loss = nn.functional.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    with torch.no_grad():
        print(model.eval()(data.tensors[0]).tolist(), torch.rand(1))
    print(hashlib.sha256(b"".join(t.numpy().tobytes() for t in model.state_dict().values())).hexdigest())
    plt.plot([1])
    plt.show()
""")
    plain = subprocess.run(
        [sys.executable, "project/run me.py", "--name", "a b"],
        env=os.environ | {"MPLBACKEND": "Agg"},
        capture_output=True,
        check=True,
    )
    assert cli("record", "python 'project/run me.py' --name 'a b'", "--out", "trace").status == 0
    assert Path("trace/stdout.log").read_bytes() == plain.stdout
    trace = load(Path("trace"))
    assert [step.rows for step in trace.steps] == [8, 8, 8]
    assert "bfloat16" in trace.programs[0].dtypes


def test_every_style_of_update_is_counted_and_left_alone(cli):
    styles = ROOT / "tests/recording/styles.py"
    plain = subprocess.run([sys.executable, styles], capture_output=True, check=True).stdout
    assert cli("record", styles, "--out", "trace").status == 0
    assert Path("trace/stdout.log").read_bytes() == plain
    assert len(load(Path("trace")).steps) == 3 * len(plain.splitlines()) > 50


LONG = """
import sys, torch
from torch import nn
from twinrun.recording.recorder import snapshots
snapshots.Schedule.looking = property(lambda self: sys.argv[1] == 'look' or self.closely, lambda *_: None)
torch.manual_seed(0)
x, y = torch.randn(42, 3), torch.randn(42, 1)
model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(float(sys.argv[2])), nn.LeakyReLU(), nn.Linear(4, 1))
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(110):
    model[2].negative_slope = float(sys.argv[3]) if epoch > 60 else 0.01
    for rows in torch.randperm(42).split(5):
        loss = nn.functional.mse_loss(model(x[rows]), y[rows])
        if epoch == 40:
            print(loss.item())
        if epoch != 50:
            optimizer.zero_grad()
        loss.backward()
        if epoch == 30:
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    optimizer.param_groups[0]["lr"] *= 0.5 if epoch == 45 else 1
    print(nn.functional.mse_loss(model(x[:5]), y[:5]).item())
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize("dropout", ["0", "0.2"])
def test_the_boundary_tier_records_what_the_operation_tier_does(cli, warm, dropout):
    Path("long.py").write_text(LONG)
    for name, tier in (("quick", "boundary"), ("full", "look")):
        assert cli("record", f"long.py {tier} {dropout} 0.01", "--out", name).status == 0
    quick, full = load(Path("quick")), load(Path("full"))

    def content(trace):
        steps = [(replace(s, micros=None, offset=0, config=0), trace.rows(s).tolist()) for s in trace.steps]
        return steps, [trace.config(k) for k in range(1, 991)], [(r.step, r.value, r.weights) for r in trace.reads]

    assert content(quick) == content(full)
    (cause,) = cli("diff", f"long.py boundary {dropout} 0.01", f"long.py boundary {dropout} 0.5", "--json").json[
        "causes"
    ]
    assert (cause["kind"], cause["step"]) == ("architecture", 550)


@pytest.mark.exhaustive
def test_the_checkouts_own_command_is_a_side_and_the_recorder_is_not_its_source(cli):
    sides = [f"PYTHONPATH={shlex.quote(str(ROOT))} python -m src.train optimizer.lr={lr}" for lr in (0.1, 0.2)]
    (cause,) = cli("diff", *sides, "--max-steps", "3", "--json").json["causes"]
    assert cause["kind"] == "learning_rate"
    assert {Path(site.rpartition(":")[0]).name for site in cause["where"] if "lightning" not in site} == {"train.py"}


def test_a_trace_stands_for_its_script_and_damage_is_noticed(cli):
    Path("package").mkdir()
    assert cli("record", script("a.py"), "--out", "before").status == 0
    cli("record", "a.py", "--out", "before").refused("not empty")
    Path("a.py").rename("package/train.py")
    assert cli("diff", "before", "python -m package.train", "--json").json["verdict"] == "identical"
    limited = cli("diff", "before", "before", "--max-steps", "2")
    assert "the first 2 updates, as far as it looked" in " ".join(limited.out.split())

    events = Path("before/events.jsonl")
    events.write_text(events.read_text().replace('"rows":8', '"rows":7'))
    cli("diff", "before", "before").refused("damaged", "events.jsonl")
    Path("before/trace.json").write_text('{"format": 99}')
    cli("diff", "before", "before").refused("newer twinrun")


@pytest.mark.parametrize("name", ["stdout.log", "stderr.log", "rows.f32", "step-1.npz", "trace.json"])
def test_a_trace_that_is_cut_short_or_added_to_is_refused(cli, warm, name):
    Path("a.py").write_text(LOOP.format(steps=3, each="pass") + "print('mse 0.25')")
    assert cli("record", "a.py", "--out", "trace").status == 0
    whole = Path("trace", name).read_bytes()
    for damaged in {whole[: len(whole) // 2], whole + b"mse 0.5"} - {whole}:
        Path("trace", name).write_bytes(damaged)
        cli("diff", "trace", "a.py").refused("damaged", name)


def test_a_file_without_a_checksum_is_refused_and_an_absent_log_is_noted(cli, warm):
    assert cli("record", script("a.py"), "--out", "trace").status == 0
    Path("trace/stdout.log").unlink()
    assert "lacks stdout.log" in cli("diff", "trace", "trace", "--json").json["notes"][0]
    manifest = Path("trace/trace.json")
    manifest.write_text(re.sub(r'"events.jsonl": \d+,', "", manifest.read_text()))
    cli("diff", "trace", "trace").refused("damaged", "events.jsonl")


@pytest.mark.parametrize(
    ("steps", "more"),
    [(2000, ""), (3, "print('x' * 100_000)"), (3, "x = torch.randn(20_000, 2); (x @ w).sum().backward(); w.data -= 1")],
    ids=["records", "output", "snapshot"],
)
def test_a_full_disk_is_not_blamed_on_the_script(cli, steps, more):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    Path("a.py").write_text(limit + LOOP.format(steps=steps, each="pass") + more)
    outcome = cli("record", "a.py", "--out", "trace")
    outcome.refused("the disk is full", "--out")
    assert "crashed" not in outcome.err


@pytest.mark.exhaustive
def test_limits_bound_endless_scripts(cli):
    script("endless.py", steps=10**9)
    found = cli("diff", "endless.py", script("short.py", steps=3), "--max-steps", "10", "--json").json
    assert (found["steps"], found["complete"], found["first_divergent_step"]) == ([10, 3], False, 4)
    assert "until --timeout 8" in cli("record", "endless.py", "--out", "trace", "--timeout", "8").out


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = 1\n1 / 0", ["crashed at bad.py:2", "ZeroDivisionError", "stderr.log"]),
        ("def (", ["SyntaxError"]),
        ("raise SystemExit(3)", ["exited with 3"]),
        ("input('name?')", ["waits for input at bad.py:1"]),
        ("import os; os.kill(os.getpid(), 9)", ["killed by SIGKILL"]),
        ("print('hello')", ["never trained"]),
        pytest.param(
            "from torch.distributed.fsdp import *; FullyShardedDataParallel(0)",
            ["FSDP"],
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_trouble_is_named_and_never_called_identical(cli, source, words):
    Path("bad.py").write_text(source)
    cli("diff", "bad.py", "bad.py").refused(*words)


def test_a_hung_script_and_bad_sides_are_named(cli):
    Path("hangs.py").write_text("import time; time.sleep(600)")
    cli("diff", "hangs.py", "hangs.py", "--timeout", "0.1").refused("hang", "--timeout")
    cli("diff", "hangs.py", "absent.py").refused("'absent.py' is no file")
    cli("diff", "hangs.py", ".").refused("neither a run folder nor a trace")
    cli("diff", "hangs.py", "deepspeed hangs.py").refused("DeepSpeed")
    cli("diff", "hangs.py", "python hangs.py && ls").refused("bash -c")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_no_child_outlives_a_signal(number, status):
    Path("parent.py").write_text(
        "import os, subprocess, time\n"
        "child = subprocess.Popen(['sleep', '600'])\n"
        "print(os.getpid(), child.pid, sep=',', flush=True)\n"
        "time.sleep(600)"
    )
    process = start("diff", "parent.py", "parent.py", "--out", "out")
    log = Path("out/a/stdout.log")
    wait_until(lambda: log.exists() and log.read_text().endswith("\n"), process)
    pids = log.read_text().strip()
    process.send_signal(number)
    assert finish(process).status == status
    assert Path("out/a").exists() == (number == signal.SIGKILL)  # else the same command can be run again

    def running():
        states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True)
        return [state for state in states.stdout.split() if not state.startswith(b"Z")]

    for _ in range(100):
        if running():
            time.sleep(0.1)
    assert not running()


@pytest.mark.exhaustive
def test_a_run_folder_equals_the_plain_loop_and_a_stale_replay_is_flagged(cli, train):
    train("experiment=shuffled", "trainer.max_epochs=3")
    Path("plain.py").write_text(
        f"import sys; sys.path.append({str(ROOT)!r})\n"
        "from benchmarks.plain_loop import plain_loop\nplain_loop(epochs=3)"
    )
    found = cli("diff", "run", "plain.py", "--json").json
    assert (found["verdict"], found["steps"], found["notes"]) == ("identical", [72, 72], [])

    # As if it had run on a machine that rounds differently.
    checkpoint, result = torch.load("run/last.ckpt"), json.loads(Path("run/result.json").read_text())
    for history in (checkpoint["history"], result["history"]):
        history["val/loss"][0] *= 1.001
    torch.save(checkpoint, "run/last.ckpt")
    Path("run/result.json").write_text(json.dumps(result))
    assert "does not match its stored history" in cli("record", "run", "--out", "trace").out


@pytest.mark.exhaustive
def test_two_run_folders_list_their_settings(cli, train):
    train("trainer.max_epochs=2", folder="a")
    train("trainer.max_epochs=2", "optimizer.lr=0.01", folder="b")
    found = cli("diff", "a", "b", "--json").json
    assert found["settings"] == {"optimizer.lr": [0.0001, 0.01]}
    assert [(cause["kind"], cause["evidence"]) for cause in found["causes"]] == [
        ("learning_rate", {"a": 0.0001, "b": 0.01})
    ]


def test_a_clamp_after_an_update_by_hand_is_named_with_its_line(cli, warm):
    script("b.py", steps=9, each="if step == 5: w.data.clamp_(max=0.1)")
    (cause,) = cli("diff", script("a.py", steps=9), "b.py", "--json").json["causes"]
    assert (cause["kind"], cause["where"][0]) == ("optimizer", "b.py:10")


@pytest.mark.gpu
def test_gpu_tensors_are_recorded(cli):
    for name, lr in (("a.py", "0.01"), ("b.py", "0.02")):
        source = LOOP.format(steps=4, each="pass").replace("0.01", lr)
        Path(name).write_text(
            source.replace("torch.manual_seed", "torch.set_default_device('cuda'); torch.manual_seed")
        )
    assert [cause["kind"] for cause in cli("diff", "a.py", "b.py", "--json").json["causes"]] == ["learning_rate"]


@given(arrays(np.float32, (4, 6), elements=st.floats(-1e6, 1e6, width=32)), st.integers(0, 23))
def test_a_digest_ignores_layout_and_precision_but_no_bit(array, place):
    values = torch.tensor(array)
    assert digest([values]) == digest([values.T.flip(0)]) == digest([values[:1].double(), values[1:]])
    nudged = values.clone()
    nudged.view(-1)[place] = values.view(-1)[place].nextafter(torch.tensor(np.inf))
    assert digest([nudged]) != digest([values])


@given(st.integers(0, 2**18), st.integers(0, 2**18))
def test_a_fingerprint_depends_on_each_values_place(first, second):
    values = torch.arange(2.0**18 + 1)
    swapped = values.clone()
    swapped[first], swapped[second] = values[second], values[first]
    ours, theirs = measure([values])(), measure([swapped])()
    assert ours.digest == theirs.digest
    assert (ours.fingerprint == theirs.fingerprint) == (first == second)
