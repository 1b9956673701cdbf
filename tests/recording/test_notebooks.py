"""IPython's syntax in a notebook. Every installer here is a stand-in that leaves a file, or has nothing to install."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from twinrun.recording.command import Command


@pytest.fixture(params=["with IPython", "without"])
def run(request, monkeypatch, in_empty_folder):
    Path("bin").mkdir()
    for name in ("pip", "pip3", "conda", "uv", "sudo", "apt-get", "python"):
        Path("bin", name).write_text("#!/bin/sh\ntouch installed\n")
        Path("bin", name).chmod(0o755)
    Path("pip.py").write_text("open('installed', 'w')")
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    if request.param == "without":
        Path("IPython.py").write_text("raise ImportError")

    def run(*cells):
        Path("n.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": [s]} for s in cells]}))
        return subprocess.run(Command.parse("n.ipynb").line, capture_output=True, text=True)

    return run


def test_nothing_is_installed_and_the_rest_of_a_command_runs(run):
    lines = [
        "! pip install x",
        "!python -m pip install -q 'x; python_version<\"4\"' 2>&1 | cat",
        "!{sys.executable} -m pip install x",
        '!"{sys.executable}" -m pip uninstall -y x',
        "log = !bin/pip3 -q install \\\n    x",
        "%pip install x",
        "!$tool install x",
        "!uv pip install x;conda env update",
        "!sudo apt-get -y install x",
        "!echo before && pip install x && echo after",
    ]
    done = run("import sys; tool = 'conda'", "\n".join(lines))
    assert (done.returncode, done.stdout, Path("installed").exists()) == (0, "before\nafter\n", False), done.stderr
    assert done.stderr.count("installs no package") == len(lines) - 1
    assert run("!pip list").returncode == 0 and Path("installed").exists()  # so the stand-ins do leave their file


def test_shell_lines_magics_and_help(run):
    done = run(
        "%%capture\nget_ipython, name = None, 'sub'\nlen?\n??len\nif name:\n    !mkdir {name}",
        "%%time\n%matplotlib inline\n%cd $name\n%env WORD=two\nwords = !echo one; echo $WORD ${WORD}",
        "import os\n%time here = os.path.basename(os.getcwd())\ncount = %time len(words)\nprint(words, here, count)",
    )
    assert done.stdout == "['one', 'two two'] sub 2\n", done.stderr


def test_lines_keep_their_numbers(run):
    assert 'n.ipynb[2]", line 6' in run("", "\n\n!echo one \\\n  two\nlen?\n1 / 0").stderr


@pytest.mark.parametrize(("cell", "magic"), [("%run other.py", "%run"), ("%%bash\npip install x", "%%bash")])
def test_other_magics_are_refused_by_name(run, cell, magic):
    assert run(cell).stderr.splitlines()[-1].startswith(f"SyntaxError: {magic} needs a kernel")


@pytest.mark.parametrize("run", ["with IPython"], indirect=True)
def test_ipython_tells_a_string_from_a_shell_line(run):
    assert run("!true\nprint('''\n!kept\n''')").stdout == "\n!kept\n\n"


@pytest.mark.exhaustive
def test_pip_installs_nothing_for_a_script_either(cli):
    pip = [sys.executable, "-m", "pip", "--isolated", "install", "--no-index", "--target", "packages", "./absent"]
    Path("train.py").write_text(f"import subprocess, torch\nsubprocess.check_call({pip})\nprint(torch.ones(2))")
    assert cli("record", "train.py", "--out", "trace").status == 0
    assert "twinrun installs no package" in Path("trace/stderr.log").read_text()
