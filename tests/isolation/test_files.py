"""A program in the sandbox sees files behave as ever, and the real ones stay as they are."""

import difflib
import json
import os
import random
import re
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from blaming.projects import contents, write
from isolation.runs import output_of, python, run, shell

from twinrun.isolation.scratch import memory_folder, remove_abandoned, scratch_folder
from twinrun.sandbox.confinement import landlock_version

# Carries out the operations in argv[1], and prints what each gave. A path's "@" stands for the folder in argv[2].
OPERATIONS = """
import glob, json, os, pathlib, shutil, sys, tempfile
def put(path, mode):
    with open(path, mode) as file:
        file.write("new")
def temporary(folder):
    with tempfile.NamedTemporaryFile(dir=folder):
        pass
def inside(folder):
    before = os.open(".", os.O_RDONLY)
    os.chdir(folder)
    try:
        put("made", "a")
        return os.path.basename(os.getcwd()), sorted(os.listdir()), sorted(os.listdir(".."))[:3]
    finally:
        os.fchdir(before)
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
    "link": lambda p, q: os.link(p, q) or os.path.samefile(p, q) and os.unlink(q),
    "symlink": lambda p, q: os.symlink(os.path.abspath(q), p),
    "mkdir": lambda p, q: os.mkdir(p),
    "move": lambda p, q: os.rename(p, q),
    "inside": lambda p, q: inside(p),
    "temporary": lambda p, q: temporary(p),
    "read": lambda p, q: open(p).read(),
    "kind": lambda p, q: [os.path.isdir(p), os.path.islink(p), os.path.exists(p)],
    "glob": lambda p, q: sorted(str(path.relative_to(p)) for path in pathlib.Path(p).rglob("*")),
    "walk": lambda p, q: sorted((top[len(p):], name, os.path.exists(f"{top}/{name}") and open(f"{top}/{name}").read())
                                for top, _, names in os.walk(p) for name in names),
}
for name, *paths in json.load(open(sys.argv[1])):
    try:
        result = operations[name](*(path.replace("@", sys.argv[2]) for path in paths))
    except (OSError, RuntimeError):  # the latter for a loop of links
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

    def arguments(around):
        return [str(tmp_path / "script.py"), str(tmp_path / "operations.json"), str(around)]

    expected = subprocess.check_output([sys.executable, *arguments(real)], cwd=real / "project", text=True).splitlines()
    assert 0.2 < sum(line.endswith("refused") for line in expected) / (6 * cases) < 0.8
    monkeypatch.chdir(guarded / "project")
    before = stamps(guarded / "beside")
    for _ in range(2):
        printed = output_of(replace(python(""), arguments=arguments(guarded)))
        assert printed == expected, "\n".join(difflib.unified_diff(expected, printed, n=2))
    assert stamps(guarded / "beside") == before


def stamps(folder):
    """Any change to a file, be it only to its mode, moves its ctime."""
    return contents(folder), {path: path.lstat().st_ctime_ns for path in Path(folder).rglob("*")}


@pytest.fixture
def data(monkeypatch):
    """A folder beside the project, which must stay as it is."""
    write({"around/project/.keep": "", "around/data/best.pt": "precious", "around/data/a/b/c/d/e/f/g/deep.txt": "deep"})
    monkeypatch.chdir("around/project")
    before = stamps("../data")
    yield
    assert stamps("../data") == before


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("rm -rf ../data; ls ..; mkdir ../data; ls ../data", ["project"]),
        ("mv ../data/a ../moved; cd ../moved/b; basename $(dirname $(pwd -P)); cat c/d/e/f/g/*", ["moved", "deep"]),
        ("mkdir -p new/run; cd new/run; cat ../../../data/best.pt > x; cp -a x y; cat y", ["precious"]),
        ("printf '#!/bin/sh\\necho made' > made.sh; chmod +x made.sh; ./made.sh", ["made"]),
        ("cp /bin/echo ../data/echo; ../data/echo copied", ["copied"]),
        ("tar cf all.tar -C .. data; rm -r ../data; tar xf all.tar -C ..; cat ../data/best.pt", ["precious"]),
        ("chmod -R a-w ../data; touch -c -d 2001-01-01 ../data/*; date -r ../data/best.pt +%Y", ["2001"]),
        ("sed -i s/cious/ss/ ../data/best.pt; find ../data -name '*.pt' -exec cat {} +", ["press"]),
        ("mkfifo ../data/pipe; echo piped > ../data/pipe & cat ../data/pipe", ["piped"]),
        ("exec 3< ../data/best.pt; echo ! >> /proc/self/fd/3; cat /dev/fd/3 <(echo end)", ["precious!", "end"]),
        ("git init -q ../data; cd ../data; git add .; git ls-files | wc -l", ["2"]),
        ("rm -rf outputs; echo still > /dev/stdout", ["still"]),
        ("yes | head -1; sleep 5 & kill -STOP $!; kill -CONT $!; kill $!; wait $! || echo $?", ["y", "143"]),
    ],
)
def test_other_programs_than_python(data, script, printed):
    assert output_of(shell(script)) == printed


def test_what_is_changed_through_a_descriptor_that_only_reads(data):
    script = """
import os
for path in ("../data/best.pt", "../data"):
    file = os.open(path, os.O_RDONLY)
    os.fchmod(file, 0o700), os.utime(file, (1, 1)), os.fchown(file, os.getuid(), -1), os.setxattr(file, "user.a", b"1")
print("done")
"""
    assert output_of(python(script)) == ["done"]


def test_sockets_shared_memory_and_threads(data):
    script = """
import os, threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import connection, Lock, shared_memory
listener = connection.Listener("../data/socket")
threading.Thread(target=lambda: listener.accept().send("heard")).start()
with Lock():
    print(connection.Client("../data/socket").recv())
open("/dev/shm/NAME", "w").write("kept from others")
with ThreadPoolExecutor(8) as pool:
    list(pool.map(lambda n: open(f"../data/{n}.txt", "w").close(), range(200)))
print(len(os.listdir("../data")), "NAME" in os.listdir("/dev/shm"))
""".replace("NAME", name := f"twinrun-test-{os.getpid()}")
    assert output_of(python(script)) == ["heard", "203 True"]
    assert not Path("/dev/shm", name).exists()


def test_a_long_listing_through_rewinds_and_changes():
    write({f"many/{'long' * 20}{number}": "" for number in range(1500)})
    script = """
import os
seen = []
for entry in os.scandir("many"):  # the kernel begins this one, and the folder then changes
    seen.append(entry.name)
    open("many/new", "w").close()
print(len(seen) == len(set(seen)), os.listdir("many")[:1500] == seen[:1500])
folder = os.open("many", os.O_RDONLY)
for _ in range(2):
    with os.scandir(folder) as entries:
        next(entries)
    print(len(os.listdir(folder)))
"""
    assert output_of(python(script)) == ["True True", "1501", "1501"]


def test_a_module_that_the_run_writes_can_be_imported():
    write({"first.py": ""})
    assert output_of(python("import first; open('made.py', 'w').write('print(2)'); import made")) == ["2"]


def test_a_large_file_is_never_copied_and_a_refusal_names_it():
    Path("data").mkdir()
    with Path("data/tokens.bin").open("wb") as file:
        file.truncate(100 * 10**9)
    script = """
import os
os.rename("data", "moved"), os.link("moved/tokens.bin", "link"), os.chmod("link", 0o600), open("link", "rb").read(1)
print(os.path.getsize("moved/tokens.bin"))
open("moved/tokens.bin", "r+b")
"""
    printed, errors, (note,) = run(python(script))
    assert (printed, "PermissionError" in errors) == (["100000000000"], True)
    assert f"refused a write to {Path('moved/tokens.bin').absolute()}" in note


@pytest.mark.skipif(landlock_version() < 2, reason="no Landlock")
def test_landlock_refuses_what_the_supervisor_lets_through(data, monkeypatch):
    from twinrun.sandbox import seccomp

    monkeypatch.setattr(seccomp, "SIGNATURES", {"getcwd": seccomp.SIGNATURES["getcwd"]})
    monkeypatch.setattr("twinrun.isolation.layered.compile_filter", seccomp.compile_filter.__wrapped__)
    monkeypatch.setattr("twinrun.isolation.layered.call_numbers", seccomp.call_numbers.__wrapped__)
    monkeypatch.setattr(seccomp, "call_numbers", seccomp.call_numbers.__wrapped__)
    monkeypatch.setattr("twinrun.isolation.runs.require_protection", lambda out: None)
    _, errors, _ = run(shell("rm ../data/best.pt || echo new > ../data/best.pt"))
    assert errors.count("Permission denied") == 2


def test_only_the_caches_of_libraries_are_shared(data, tmp_path, monkeypatch):
    home = tmp_path / "home"
    write({home / ".cache/huggingface/hub/.keep": "", home / "site-packages/library.py": ""})
    monkeypatch.setenv("HOME", str(home))
    for name in ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TRANSFORMERS_CACHE", "..")
    script = """
import os, sys
os.chdir(os.environ["HOME"])
for path in sys.argv[1:]:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    open("draft", "w").close()
    os.replace("draft", path)
sys.path.append("site-packages")
import library
"""
    shared = [".cache/huggingface/hub/weights", ".cache/torch/hub/weights", ".triton/cache/kernel"]
    output_of(python(script, *shared, ".cache/mine/features.pt", "./best.pt", "../around/data/new"))
    made = {str(path.relative_to(home)) for path in home.rglob("[!.]*") if path.is_file() and path.suffix != ".py"}
    assert made == {*shared, f"site-packages/__pycache__/library.{sys.implementation.cache_tag}.pyc"}


def test_only_an_abandoned_folder_of_this_machine_is_removed():
    owners = {"killed": socket.gethostname(), "elsewhere": "another-machine", "starting": ""}
    write({f"outputs/{name}/twinrun-scratch-x/owner": owner for name, owner in owners.items()} | {"data/x": "x"})
    Path("outputs/killed/twinrun-scratch-x/link").symlink_to(Path("data").absolute())
    (memory := memory_folder(Path("outputs/killed/twinrun-scratch-x"))).mkdir()
    Path("outputs/running").mkdir()
    with scratch_folder(Path("outputs/running")):
        remove_abandoned(Path("outputs"))
        left = sorted(path.parent.name for path in Path("outputs").glob("*/twinrun-scratch-*"))
    assert (left, Path("data/x").exists(), memory.exists()) == (["elsewhere", "running", "starting"], True, False)
