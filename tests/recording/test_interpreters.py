"""The recorder runs under the user's Python, which need not be twinrun's."""

import shlex
import sys
import venv
from pathlib import Path

import pytest

from twinrun.recording.command import Command, find_python

slow = pytest.mark.exhaustive
PYTHON = ["--python", "project/bin/python"]
SCRIPT = """import torch
from only_in_project import RATE
torch.manual_seed(0)
x, w = torch.randn(8, 2), torch.ones(2, requires_grad=True)
for step in range(3):
    (loss := ((x @ w) ** 2).mean()).backward()
    w.data -= RATE * w.grad
    w.grad = None
print("loss", loss.item())
"""


@pytest.fixture(autouse=True)
def project(in_empty_folder, monkeypatch):
    """Make an environment that sees our libraries, and has one module more."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    venv.create("project", symlinks=True)
    (packages,) = Path("project").glob("lib/*/site-packages")
    libraries = [entry for entry in sys.path if entry.endswith("-packages")]
    (packages / "libraries.pth").write_text("\n".join(libraries))
    (packages / "only_in_project.py").write_text("RATE = 0.01")
    Path("a.py").write_text(SCRIPT)
    Path("b.py").write_text(SCRIPT.replace("RATE *", "2 * RATE *"))
    return Path("project").absolute()


def test_the_flag_stands_for_bare_scripts_and_launchers_but_not_for_a_named_interpreter(project):
    (project / "bin/torchrun").touch(0o755)
    python = find_python("project/bin/python")
    texts = ["a.py", "python -m pkg", f"{sys.executable} a.py", "twinrun train", "torchrun a.py"]
    programs = [*[str(project / "bin/python")] * 2, sys.executable, sys.executable, str(project / "bin/torchrun")]
    assert [Command.parse(text, python).line[0] for text in texts] == programs


def test_a_wrong_use_of_the_flag_is_refused(cli):
    cli("diff", "a.py", "--python", "./project").refused("no interpreter ./project", ".venv/bin/python")
    cli("compare", "optimizer.lr=0.1,0.2", *PYTHON).refused("--python is for scripts")


def test_a_missing_import_names_the_flag(cli):
    Path("a.py").write_text("import only_in_project")
    cli("record", "a.py", "--out", "trace").refused("No module named", sys.executable, "--python")


@slow
def test_record_and_diff(cli, project):
    assert "Recorded 3 updates" in cli("record", "a.py", "--out", "trace", *PYTHON).out
    found = cli("diff", "trace", "b.py", "--json", *PYTHON).json
    assert found["causes"][0]["kind"] == "learning_rate"
    assert shlex.split(found["next_step"])[-2:] == ["--python", str(project / "bin/python")]


@slow
def test_blame(cli):
    assert [culprit["where"] for culprit in cli("blame", "a.py", "b.py", "--json", *PYTHON).json["culprits"]] == [
        "b.py:7"
    ]


@slow
def test_a_study_keeps_its_interpreter(cli):
    started = cli("compare", "a.py", "b.py", "--seeds", 2, "--metric", r"loss (\S+)", "--out", "study", *PYTHON)
    assert started.status == 0, started
    cli("compare", "--resume", "study", "--python", sys.executable).refused("keeps its interpreter")
    assert cli("compare", "--resume", "study", "--seeds", 3).status == 0


@slow
@pytest.mark.parametrize("command", [["diff"], ["blame"], ["compare", "--seeds", 2, "--metric", r"loss (\S+)"]])
def test_the_answer_says_once_that_the_active_environment_did_not_run(cli, warm, project, monkeypatch, command):
    for name in ("a.py", "b.py"):
        Path(name).write_text(SCRIPT.replace("from only_in_project import RATE", "RATE = 0.01"))
    monkeypatch.setenv("VIRTUAL_ENV", str(project))
    (note,) = [note for note in cli(*command, "a.py", "b.py", "--json").json["notes"] if "--python" in note]
    assert sys.executable in note and f"--python {project}/bin/python" in note
    assert Command.parse("a.py", sys.executable).notes == ()
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    assert Command.parse("a.py").notes == ()
