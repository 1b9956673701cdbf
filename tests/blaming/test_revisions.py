"""Blame, diff and compare at git revisions, and what they leave of the user's repository."""

import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from blaming.projects import LATE, READS_IGNORED, commit, contents, edited, git, shared_server, write
from conftest import finish, start, wait_until


@pytest.fixture(autouse=True)
def quick_starts():
    with shared_server():
        yield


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


def test_paths_that_are_written_out_lead_to_the_revision(cli, project):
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
    assert cli("diff", "train.py", "--rev", "HEAD").status == 0
    cli("diff", "train.py", "--rev", "HEAD", "--no-sandbox").refused("node_modules/a.js", "not copied")
    assert Path("node_modules/a.js").read_text() == "precious"


@pytest.mark.parametrize("command", ["diff", "blame", "compare"])
def test_a_slip_that_would_run_one_revision_twice(cli, project, command):
    cli(command, "train.py", "--rev", "").refused("Cannot read --rev")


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
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_behind(project, number):
    commit({"src/recipe/__init__.py": "rate = 0.2\nscale = 2\n"})
    before = state()
    process = start("blame", "train.py", "--rev", project, "--out", "outputs/blame")
    wait_until(Path("outputs/blame/trial").exists, process)
    process.send_signal(number)
    assert finish(process).status == 128 + number
    assert (state(), [path.name for path in Path("outputs/blame").iterdir()]) == (before, [".lock"])


@pytest.mark.exhaustive
def test_the_next_command_removes_the_scratch_files_of_a_killed_one(cli, project):
    process = start("blame", "train.py", "--rev", project, "--out", "outputs/blame")
    wait_until(lambda: Path("outputs/blame/a/stdout.log").exists(), process)
    process.send_signal(signal.SIGSTOP)
    cli("predict", "no-run", "no.csv")
    assert list(Path("outputs/blame").glob("twinrun-scratch*"))  # its process is alive
    process.kill()
    finish(process)
    cli("predict", "no-run", "no.csv")
    assert not list(Path("outputs/blame").glob("twinrun-scratch*"))


@pytest.mark.parametrize("command", ["blame", pytest.param("diff", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("linked", [True, pytest.param(False, marks=pytest.mark.exhaustive)])
def test_the_variables_of_a_hook_lead_nothing_to_the_repository(cli, project, monkeypatch, command, linked):
    commit(
        {
            "train.py": "import os; os.system('git add -A; git commit -qm trial; git push -q origin HEAD:trial')\n"
            + edited({})
        }
    )
    repository = Path(".git").absolute()
    if linked:
        git("worktree", "add", "../linked")
        monkeypatch.chdir("../linked")
    write({"staged.py": "# only in the index\n"})
    git("add", "staged.py")
    Path("staged.py").unlink()
    own = git("rev-parse", "--absolute-git-dir")
    before = contents(repository)
    for name, value in {"GIT_DIR": own, "GIT_INDEX_FILE": f"{own}/index", "GIT_WORK_TREE": Path.cwd()}.items():
        monkeypatch.setenv(name, str(value))
    assert cli(command, "train.py", "--rev", "HEAD").status == 0
    assert contents(repository) == before


def test_the_printed_command_undoes_a_culprit_from_a_subfolder(cli, project, monkeypatch):
    commit({"exp one/train.py": edited({"rate = 0.1": "from recipe import rate"})})
    write({"src/recipe/__init__.py": "rate = 0.2\n\nscale = 1\nscale *= 2\n"})
    monkeypatch.chdir("exp one")
    (command,) = [line for line in cli("blame", "train.py", "--rev", "HEAD").out.splitlines() if "To undo" in line]
    subprocess.run(shlex.split(command.removeprefix("To undo: ")), check=True)
    assert git("status", "--porcelain") == ""


@pytest.mark.parametrize("command", ["blame", pytest.param("diff", marks=pytest.mark.exhaustive)])
def test_checkpoints_outside_the_project_stay_and_no_run_sees_anothers(cli, project, command):
    write({"../checkpoints/best.pt": "precious", "../checkpoints/old.pt": "older", "../big/log.txt": "so far"})
    Path("cache").symlink_to("../big")
    saving = """
assert sorted(os.listdir("cache")) == ["log.txt"] and open("../checkpoints/best.pt").read() == "precious"
import numpy, pathlib
numpy.save("cache/x.npy", x.numpy())
numpy.ones(3).tofile("cache/log.txt")
os.remove("../checkpoints/old.pt")
for path in ("../checkpoints/best.pt", pathlib.Path("cache/x.pt").resolve(), os.path.join(*AROUND, "big/y.pt")):
    torch.save(x, path)
    assert torch.load(path, mmap=True).equal(x)
torch.jit.script(torch.nn.Linear(1, 1)).save(os.path.join(*AROUND, "checkpoints/best.pt"))
torch.jit.load(os.path.join(*AROUND, "checkpoints/best.pt"))
""".replace("AROUND", repr(Path.cwd().parent.parts))
    commit({"train.py": edited({"rate = 0.1": f"{saving}\nrate = 0.1"})})
    write({"train.py": edited({"rate = 0.1": f"{saving}\nrate = 0.2"})})
    before = contents(Path.cwd().parent)
    outcome = cli(command, "train.py", "--rev", "HEAD")
    assert outcome.status == 1, outcome
    assert contents(Path.cwd().parent) == before
