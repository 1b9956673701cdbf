"""A script in the scratch copy sees files behave as ever, and the real ones stay as they are."""

import difflib
import json
import os
import random
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from blaming.projects import contents, write

from twinrun.checkout.leftovers import remove_abandoned, temporary_folder
from twinrun.checkout.scratch import scratch_copy
from twinrun.checkout.variant import Variant
from twinrun.recording import launch
from twinrun.recording.command import Command
from twinrun.recording.options import Options

# Carries out the operations in argv[1], and prints what each gave. A path's "@" stands for the folder in argv[2].
OPERATIONS = """
import glob, json, os, pathlib, shutil, sys, tempfile
def put(path, mode):
    with open(path, mode) as file:
        file.write("new")
def temporary(folder):
    with tempfile.NamedTemporaryFile(dir=folder):
        pass
operations = {
    "write": lambda p, q: put(p, "w"),
    "append": lambda p, q: put(p, "a"),
    "edit": lambda p, q: put(p, "r+"),
    "create": lambda p, q: put(p, "x"),
    "resolved": lambda p, q: pathlib.Path(p).resolve().write_text("resolved"),
    "truncate": lambda p, q: os.truncate(p, 1),
    "chmod": lambda p, q: os.chmod(p, 0o750),
    "remove": lambda p, q: os.remove(p),
    "rmtree": lambda p, q: shutil.rmtree(p),
    "rmdir": lambda p, q: os.rmdir(p),
    "makedirs": lambda p, q: os.makedirs(p, exist_ok=True),
    "replace": lambda p, q: os.replace(p, q),
    "copy": lambda p, q: shutil.copy2(p, q) and None,
    "link": lambda p, q: os.link(p, q) or put(q, "a"),
    "temporary": lambda p, q: temporary(p),
    "read": lambda p, q: open(p).read(),
    "kind": lambda p, q: [os.path.isdir(p), os.path.islink(p), os.path.exists(p)],
    "glob": lambda p, q: sorted(str(path.relative_to(p)) for path in pathlib.Path(p).rglob("*")),
    "walk": lambda p, q: sorted((top[len(p):], name, open(f"{top}/{name}").read())
                                for top, _, names in os.walk(p) for name in names),
}
for name, *paths in json.load(open(sys.argv[1])):
    try:
        result = operations[name](*(path.replace("@", sys.argv[2].replace("|", "/")) for path in paths))
    except OSError:
        result = "refused"
    print(name, paths, result)
"""
FILES = ("best.pt", "deep/old.pt", "deep/deeper/log.txt")
NAMES = (*FILES, "deep", "deep/deeper", "latest", "new", "new/file", "deep/../best.pt")
KINDS = re.findall(r'"(\w+)": lambda', OPERATIONS)[:-1]  # "walk" ends each case


def make_cases(around, count):
    """Each case has a folder beside the project, and two links to it."""
    (around / "project").mkdir(parents=True)
    for case in range(count):
        write({around / f"beside/{case}/{name}": name for name in FILES})
        (around / f"beside/{case}/latest").symlink_to(around / f"beside/{case}/best.pt" if case % 2 else "best.pt")
        (around / f"project/relative{case}").symlink_to(f"../beside/{case}")
        (around / f"project/absolute{case}").symlink_to(around / f"beside/{case}")


def in_sandbox(*arguments, runs=1):
    """Run Python in a scratch copy of the working folder, and return what each run prints."""
    (out := Path("outputs/run")).mkdir(parents=True)
    printed = []
    with scratch_copy([Path.cwd()], out) as scratch:
        for _ in range(runs):
            status = launch.run(Variant(Command("script", list(arguments)), {}).lay_out(scratch), out, Options())
            assert status == 0, (out / "stderr.log").read_text()
            printed.append((out / "stdout.log").read_text().splitlines())
    return printed


@pytest.mark.parametrize(
    ("seed", "cases"), [(0, 15), *(pytest.param(seed, 60, marks=pytest.mark.exhaustive) for seed in range(5))]
)
def test_random_operations_act_as_on_real_files_and_change_none(tmp_path, monkeypatch, seed, cases):
    draw, operations = random.Random(seed), []
    for case in range(cases):
        ways = [
            f"relative{case}",
            f"absolute{case}",
            f"../beside/{case}",
            f"@/beside/{case}",
            f"@/project/relative{case}",
        ]
        for _ in range(6):
            operations.append([draw.choice(KINDS), *(f"{draw.choice(ways)}/{draw.choice(NAMES)}" for _ in "pq")])
        operations += [["walk", way, ""] for way in ways]
    write({"script.py": OPERATIONS, "operations.json": json.dumps(operations)})
    make_cases(real := tmp_path / "real", cases)
    make_cases(guarded := tmp_path / "guarded", cases)

    def arguments(around):  # spelled so that twinrun cannot tell that it is a path
        return [str(tmp_path / "script.py"), str(tmp_path / "operations.json"), str(around).replace("/", "|")]

    expected = subprocess.check_output([sys.executable, *arguments(real)], cwd=real / "project", text=True).splitlines()
    assert 0.2 < sum(line.endswith("refused") for line in expected) / (6 * cases) < 0.8
    monkeypatch.chdir(guarded / "project")
    before, modes = contents(guarded), {path: path.lstat().st_mode for path in guarded.rglob("*")}
    for printed in in_sandbox(*arguments(guarded), runs=2):
        assert printed == expected, "\n".join(difflib.unified_diff(expected, printed, n=2))
    assert (contents(guarded), {path: path.lstat().st_mode for path in modes}) == (before, modes)


@pytest.fixture
def project(monkeypatch):
    write({"around/project/.keep": "", "around/data/best.pt": "precious"})
    monkeypatch.chdir("around/project")


def test_writes_that_bypass_the_file_functions_are_copied_or_refused(project):
    script = f"""
import io, os, pickle, sqlite3
io.FileIO("../data/best.pt", "a").write(b"!")
sqlite3.connect("../data/runs.db").execute("create table runs (loss)")
print(open("../data/best.pt").read(), *sorted(os.listdir("../data")), pickle.loads(pickle.dumps(open)) is open)
try:
    io.FileIO(os.path.join(*{Path("../data/best.pt").resolve().parts}), "w")
except PermissionError as error:
    print(error.strerror)
"""
    before = contents("..")
    ((seen, refusal),) = in_sandbox("-c", script)
    assert (seen, "twinrun" in refusal, contents("..")) == ("precious! best.pt runs.db True", True, before)


def test_processes_that_write_at_once_are_all_held(project):
    child = "import os, sys; os.makedirs('logs', exist_ok=True); open('logs/' + sys.argv[1], 'w')"
    script = f"""
import os, subprocess, sys
for child in [subprocess.Popen([sys.executable, "-c", {child!r}, name], cwd="../data") for name in "abc"]:
    child.wait()
print(*sorted(os.listdir("../data/logs")))
"""
    assert (in_sandbox("-c", script), Path("../data/logs").exists()) == ([["a b c"]], False)


@pytest.mark.exhaustive
def test_torch_is_held_also_when_it_is_imported_after_a_cold_start(project):
    script = "import torch; torch.save(1, '../data/best.pt'); print(torch.load('../data/best.pt'))"
    assert (in_sandbox("-c", script), Path("../data/best.pt").read_text()) == ([["1"]], "precious")


def test_caches_in_the_home_and_temporary_folders_are_real(project, tmp_path, monkeypatch):
    write({tmp_path / "home/.cache/.keep": "", tmp_path / "temporary/.keep": ""})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    paths = ("~/.cache/weights", "$TMPDIR/kernel", "~/best.pt")
    in_sandbox("-c", f"from os.path import *\nfor path in {paths}: open(expandvars(expanduser(path)), 'w')")
    assert [Path(os.path.expandvars(path)).expanduser().exists() for path in paths] == [True, True, False]


def test_only_an_abandoned_copy_of_this_machine_is_removed():
    owners = {"killed": socket.gethostname(), "elsewhere": "another-machine", "starting": ""}
    write({f"outputs/{name}/twinrun-scratch/copy/owner": owner for name, owner in owners.items()} | {"data/x": "x"})
    Path("outputs/killed/twinrun-scratch/copy/link").symlink_to(Path("data").absolute())
    with temporary_folder(Path("outputs/running"), "copy"):
        remove_abandoned(Path("outputs"))
        left = sorted(path.parent.name for path in Path("outputs").glob("*/twinrun-scratch"))
    assert (left, Path("data/x").exists()) == (["elsewhere", "running", "starting"], True)
