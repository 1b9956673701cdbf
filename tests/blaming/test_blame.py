"""Blame, through the command. Each test's script is SCRIPT with some lines replaced."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT, finish, start, wait_until

import twinrun

SCRIPT = """import os, sys
import torch

torch.manual_seed(0)
x, y = torch.randn(32, 3), torch.randn(32, 1)
model = torch.nn.Linear(3, 1)

rate = 0.1
decay = 0.0
title = "run"

noise = 0.0

noisy = False

optimizer = torch.optim.SGD(model.parameters(), rate, weight_decay=decay)
for step in range(12):
    inputs = x[:16] + noise * noisy
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), y[:16]).backward()
    optimizer.step()
    # after each update

print(title, torch.nn.functional.mse_loss(model(x[16:]), y[16:]).item())
"""
LATE = {"# after each update": 'optimizer.param_groups[0]["lr"] *= 0.5 if step == 7 else 1'}
READS_IGNORED = "assert open('last.pt').read() == 'precious'"
HARMLESS = {"import os, sys": "import math, os, sys", "model = torch": "pi = math.pi\nmodel = torch"}


def edited(changes, text=SCRIPT):
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


def blame(cli, changes, *flags):
    Path("a.py").write_text(SCRIPT)
    Path("b.py").write_text(edited(changes))
    outcome = cli("blame", "a.py", "b.py", "--json", *flags)
    return outcome.status, outcome.json


def git(*arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text(text)
    git("add", *files)
    git("commit", "-m", "change")
    return git("rev-parse", "--short", "HEAD")


def test_a_culprit_behind_another_is_found_and_the_patch_undoes_just_those(cli):
    innocent = HARMLESS | {'"run"': '"second run"'}
    status, found = blame(cli, innocent | {"decay = 0.0": "decay = 0.01"} | LATE)
    assert (status, found["verified"], found["steps_verified"], found["changes"]) == (1, True, 12, 4)
    assert [(c["where"], c["a"], c["b"], c["causes"], c["step"]) for c in found["culprits"]] == [
        ("b.py:10", "decay = 0.0", "decay = 0.01", ["optimizer"], 1),
        ("b.py:23", "    # after each update", f"    {LATE['# after each update']}", ["learning_rate"], 9),
    ]
    git("apply", found["patch"])
    assert Path("b.py").read_text() == edited(innocent)
    assert sorted(path.name for path in Path(found["folder"]).glob("[!.]*")) == [
        *("a", "b", "blame.json", "report.html", "undo.patch")
    ]


def test_changes_that_matter_only_together_are_both_named(cli):
    _, found = blame(cli, HARMLESS | {"noise = 0.0": "noise = 0.5", "noisy = False": "noisy = True"})
    assert [(c["b"], c["role"]) for c in found["culprits"]] == [
        ("noise = 0.5", "together"),
        ("noisy = True", "together"),
    ]
    assert found["verified"]


@pytest.mark.exhaustive
def test_what_a_culprit_needs_to_run_is_not_blamed(cli):
    renamed = {"title = ": "name = ", "print(title": "print(name"}
    _, found = blame(cli, HARMLESS | renamed | {"rate = 0.1": "rate = pi / 10"})
    assert [culprit["b"] for culprit in found["culprits"]] == ["rate = pi / 10"]
    assert found["undecided"] > 0


@pytest.mark.exhaustive
def test_a_harmless_refactoring_passes_also_with_other_rounding(cli):
    status, found = blame(cli, HARMLESS | {"model(inputs)": "model(inputs * 3) / 3 + model.bias * 2 / 3"})
    assert (status, found["verdict"], found["verified"], found["rounding"], found["patch"]) == (
        0,
        "harmless",
        True,
        True,
        None,
    )


@pytest.mark.exhaustive
def test_a_culprit_is_found_beside_a_change_of_rounding(cli):
    _, found = blame(cli, {"model(inputs)": "model(inputs * 3) / 3 + model.bias * 2 / 3"} | LATE)
    assert ([culprit["where"] for culprit in found["culprits"]], found["rounding"]) == (["b.py:22"], True)


@pytest.mark.exhaustive
def test_a_limit_is_stated_and_a_longer_run_is_a_change(cli):
    changes = {"range(12)": "range(13)"}
    assert [culprit["causes"] for culprit in blame(cli, changes)[1]["culprits"]] == [["step_count"]]
    outcome = cli("blame", "a.py", "b.py", "--max-steps", "5")
    assert outcome.status == 0
    assert "the first 5 updates, where a limit" in " ".join(outcome.out.split())


@pytest.mark.exhaustive
def test_a_line_is_found_where_diff_has_no_cause(cli):
    tied = "model = torch.nn.Sequential(*(torch.nn.Linear(3, 3) for _ in 'ab'))\nmodel[1].weight = model[0].weight"
    Path("a.py").write_text(script := edited({"model = torch.nn.Linear(3, 1)": tied, "randn(32, 1)": "randn(32, 3)"}))
    Path("b.py").write_text(script.replace(".weight", ".weight.data"))
    (culprit,) = cli("blame", "a.py", "b.py", "--json").json["culprits"]
    assert culprit["where"] == "b.py:7"


def test_no_line_is_blamed_without_a_seed(cli):
    Path("a.py").write_text(unseeded := edited({"torch.manual_seed(0)": ""}))
    Path("b.py").write_text(edited({"rate = 0.1": "rate = 0.2"}, unseeded))
    outcome = cli("blame", "a.py", "b.py", "--json")
    assert (outcome.status, outcome.json["verdict"], outcome.json["culprits"]) == (2, "unseeded", [])
    assert not outcome.json["verified"]


@pytest.mark.exhaustive
def test_arguments_and_variables_are_changes_and_a_secret_stays_one(cli):
    reading = {"rate = 0.1": "rate = float(sys.argv[2])", "decay = 0.0": "decay = len(os.environ['API_KEY']) / 100"}
    Path("t.py").write_text(edited(reading))
    outcome = cli(
        "blame", "API_KEY=opensesame t.py --lr 0.1 --name a", "API_KEY=abracadabra t.py --lr 0.2 --name b", "--json"
    )
    found = outcome.json
    assert [(c["kind"], c["where"]) for c in found["culprits"]] == [("argument", "--lr"), ("environment", "API_KEY")]
    assert (found["culprits"][0]["a"], found["patch"]) == ("--lr 0.1", None)
    assert "opensesame" not in outcome.out + outcome.err + Path(found["folder"], "report.html").read_text()


@pytest.mark.exhaustive
def test_the_loop_is_the_whole_effect_and_the_shuffle_none():
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    found = twinrun.blame("by_hand.py", "with_loader.py", seeds=6)
    shuffle, loop = found.culprits
    assert (shuffle.causes, shuffle.effect.change) == (["batch_order"], 0)
    assert (loop.causes, loop.effect.verdict) == (["step_count"], "better")


@pytest.fixture
def project(monkeypatch, request):
    """A repository whose package is installed as editable, with ignored data that the script reads and overwrites."""
    Path("project").mkdir()
    path = str(Path("project/src").absolute())
    if getattr(request, "param", None) == "by a .pth file":
        Path("site").mkdir()
        Path("site/editable.pth").write_text(path)
        path = str(Path("site").absolute())
        Path("site/sitecustomize.py").write_text(f"import site; site.addsitedir({path!r})")
    monkeypatch.setenv("PYTHONPATH", path)
    monkeypatch.chdir("project")
    git("init")
    script = edited({"rate = 0.1": "from recipe import rate, scale\nx *= scale * float(open('factor.txt').read())"})
    script += f"{READS_IGNORED}\ntorch.save(model.state_dict(), 'last.pt')\n"
    Path("last.pt").write_text("precious")
    files = {".gitignore": "last.pt\noutputs\n", "train.py": script, "factor.txt": "1"}
    return commit(files | {"src/recipe/__init__.py": "rate = 0.1\n\nscale = 1\nscale *= 2\n"})


def state():
    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.parts[0] != "outputs"}
    return files, git("stash", "list"), git("worktree", "list")


@pytest.mark.parametrize(
    "project", ["by PYTHONPATH", pytest.param("by a .pth file", marks=pytest.mark.exhaustive)], indirect=True
)
def test_revisions_name_the_commits_and_leave_the_checkout_alone(cli, project):
    faster = commit({"src/recipe/__init__.py": "rate = 0.2\n\nscale = 1\nscale *= 2\n"})
    unscaled = commit({"src/recipe/__init__.py": "rate = 0.2\n\nscale = 1\n", "notes.py": "# new\n"})
    commit({"README.md": "words"})
    Path("train.py").write_text(edited(LATE, Path("train.py").read_text()))
    before = state()
    found = cli("blame", "train.py", "--rev", project, "--json").json
    assert [(culprit["where"], culprit["commit"]) for culprit in found["culprits"]] == [
        *(("src/recipe/__init__.py:1", faster), ("src/recipe/__init__.py:3", unscaled), ("train.py:23", None))
    ]
    assert state() == before
    git("apply", found["patch"])
    assert git("diff", "--name-only", project).split() == ["README.md", "notes.py"]


def test_paths_that_are_written_out_lead_to_the_copy(cli, project):
    script = f"import sys; sys.path.insert(0, '{Path.cwd()}/src')\n" + Path("train.py").read_text()
    start = commit({"train.py": script.replace("state_dict(), 'last.pt'", f"state_dict(), '{Path.cwd()}/last.pt'")})
    Path("src/recipe/__init__.py").write_text("rate = 0.2\n\nscale = 1\nscale *= 2\n")
    before = state()
    found = cli("blame", "train.py", "--rev", start, "--json").json
    assert [culprit["where"] for culprit in found["culprits"]] == ["src/recipe/__init__.py:1"]
    assert state() == before


def test_a_revision_is_never_written_through_a_link(cli, project):
    commit({"data/rows.csv": "old"})
    Path("data").rename("../elsewhere")
    Path("data").symlink_to("../elsewhere")
    Path("data/rows.csv").write_text("precious")
    outcome = cli("diff", "train.py", "--rev", "HEAD", "--json")
    assert (outcome.status, Path("data/rows.csv").read_text()) == (0, "precious")
    assert "data/rows.csv" in outcome.json["notes"][0]


def test_nor_into_installed_packages(cli, project):
    commit({"node_modules/a.js": "old"})
    Path("node_modules/a.js").write_text("precious")
    cli("diff", "train.py", "--rev", "HEAD").refused("node_modules/a.js", "not copied")
    assert Path("node_modules/a.js").read_text() == "precious"


@pytest.mark.parametrize("command", ["diff", "blame", "compare"])
def test_slips_that_would_run_one_revision_twice(cli, project, command):
    cli(command, "train.py", "--rev", "").refused("Cannot read --rev")
    for out in (".", ".."):
        cli(command, "train.py", "--rev", "HEAD", "--out", out).refused("--out")


@pytest.mark.exhaustive
def test_changed_data_is_outside_the_changes(cli, project):
    later = commit({"factor.txt": "3", "notes.py": "# new\n"})
    outcome = cli("blame", "train.py", "--rev", f"{project}..{later}")
    assert outcome.status == 2
    assert all(words in " ".join(outcome.out.split()) for words in ("No line is to blame", "factor.txt"))


@pytest.mark.exhaustive
def test_diff_and_compare_take_revisions(cli, project, monkeypatch):
    commit({"src/recipe/__init__.py": "rate = 0.001\nscale = 2\n"})
    before = state()
    assert [c["kind"] for c in cli("diff", "train.py", "--rev", "HEAD~1", "--json").json["causes"]] == ["learning_rate"]
    assert cli("diff", "train.py", "--rev", "HEAD").status == 0
    commit({"train.py": edited({READS_IGNORED: ""}, Path("train.py").read_text())})
    commit({"src/recipe/__init__.py": "rate = 0.1\nscale = 2\n"})
    study = ("compare", "train.py", "--rev", "HEAD~1..HEAD", "--seeds", "2", "--out", "outputs/s", "--json")
    old, new = cli(*study).json["arms"]
    monkeypatch.setenv("OLDPWD", str(Path("src").absolute()))
    assert cli(*study).json["arms"] == [old, new]
    assert len({*old["scores"], *new["scores"]}) == 4
    assert Path("last.pt").read_bytes() == before[0][Path("last.pt")]


@pytest.mark.exhaustive
def test_ctrl_c_leaves_nothing_behind(project):
    commit({"src/recipe/__init__.py": "rate = 0.2\nscale = 2\n"})
    before = state()
    process = start("blame", "train.py", "--rev", project, "--out", "outputs/blame")
    wait_until(Path("outputs/blame/trial").exists, process)
    process.send_signal(signal.SIGINT)
    assert finish(process).status == 130
    assert (state(), [path.name for path in Path("outputs/blame").iterdir()]) == (before, [".lock"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a.py", ["--rev"]),
        ("a.py a.py --rev main", ["or one with --rev"]),
        ("a.py --rev main", ["needs git", "repository"]),
        ("a.py a.py --metric loss", ["--seeds"]),
        ("a.py a.py --seeds 4 --metric (", ["no regular expression"]),
        (". a.py", ["is a folder"]),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, arguments, words):
    Path("a.py").write_text(SCRIPT)
    cli("blame", *arguments.split()).refused(*words)
    assert list(Path().iterdir()) == [Path("a.py")]
