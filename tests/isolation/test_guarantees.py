"""Diff, blame, compare and record, with scripts that write files."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import torch
from blaming.projects import SCRIPT, contents, edited, shared_server, write
from conftest import finish, start, wait_until

from twinrun.isolation.scratch import memory_folder

SAVES = SCRIPT + "torch.save(model.state_dict(), 'best.pt')\n"
SLOWER = {"rate = 0.1": "rate = 0.05"}


def sides(script=SAVES, changes=SLOWER):
    write({"a.py": script, "b.py": edited(changes, script), "best.pt": "precious"})


def notes_of(outcome):
    return " ".join(outcome.json["notes"])


def test_every_writer_is_held_and_the_first_runs_files_are_kept(cli, warm, tmp_path, monkeypatch):
    saving = """
import h5py, sqlite3, subprocess, numpy as np, pyarrow as pa, pyarrow.parquet as pq
from safetensors.torch import save_file
for place in (".", "../beside", os.environ["ELSEWHERE"]):
    save_file(model.state_dict(), f"{place}/best.safetensors")
    pq.write_table(pa.table({"rate": [rate]}), f"{place}/log.parquet")
    with h5py.File(f"{place}/log.h5", "w") as file:
        file["rate"] = rate
    with sqlite3.connect(f"{place}/log.db") as database:
        database.execute("create table runs (rate)")  # which fails if another run has made it
    subprocess.run(f"rm {place}/best.pt; echo {rate} > {place}/rate.txt", shell=True, check=True)
"""
    write({f"{place}/best.pt": "precious" for place in ("project", "beside", "elsewhere")})
    monkeypatch.setenv("ELSEWHERE", str(tmp_path / "elsewhere"))
    monkeypatch.chdir("project")
    sides(SCRIPT + saving)
    before = contents(tmp_path)
    outcome = cli("diff", "a.py", "b.py", "--out", "outputs/diff", "--json")
    assert [cause["kind"] for cause in outcome.json["causes"]] == ["learning_rate"]
    assert contents(tmp_path) == before
    assert Path("outputs/diff/a/files/rate.txt").read_text() == "0.1\n"
    assert Path(f"outputs/diff/b/files/_outside{tmp_path}/beside/rate.txt").read_text() == "0.05\n"
    assert len(list(Path("outputs/diff").rglob("rate.txt"))) == 6
    assert all(f"outputs/diff/{side}/files" in notes_of(outcome) for side in "ab")


def test_b_does_not_read_the_cache_that_a_wrote(cli, warm):
    caching = "if not os.path.exists('x.pt'): torch.save(x * 1, 'x.pt')\nx = torch.load('x.pt')\nrate = 0.1"
    sides(edited({"rate = 0.1": caching}), {"x * 1": "x * 3"})
    assert cli("diff", "a.py", "b.py").status == 1


def test_a_run_does_not_find_twinruns_files(cli, warm):
    sides(SAVES + "import pathlib; assert [*pathlib.Path().rglob('*.pt')] == [pathlib.Path('best.pt')]\n")
    assert cli("diff", "a.py", "b.py").status == 1


def test_b_that_resumes_a_runs_on_top_of_its_files(cli, warm):
    saving = {"# after each update": "if step == 5: torch.save(model.state_dict(), 'half.pt')"}
    loading = {"for step in range(12)": "model.load_state_dict(torch.load('half.pt'))\nfor step in range(6, 12)"}
    write({"a.py": edited(saving), "b.py": edited(loading)})
    outcome = cli("diff", "a.py", "b.py", "--json")
    assert (outcome.json["verdict"], outcome.json["offset"]) == ("identical", 6)
    assert "on top of what A wrote (half.pt)" in notes_of(outcome)
    assert not Path("half.pt").exists()


def test_a_refused_write_is_named_and_the_script_is_not_blamed(cli, warm):
    os.mkfifo("to-a-daemon")
    sides(SCRIPT + "open('to-a-daemon', 'w')\n")
    outcome = cli("diff", "a.py", "b.py")
    outcome.refused("twinrun's sandbox", f"refused a write to {Path('to-a-daemon').absolute()}")
    assert "crashed" not in outcome.err


def test_blame_and_compare_change_nothing(cli):
    sides(edited({"rate = 0.1": "assert open('best.pt').read() == 'precious'\nrate = 0.1"}, SAVES))
    before = contents(".")
    with shared_server():
        assert cli("blame", "a.py", "b.py").status == 1
    assert cli("compare", "a.py", "b.py", "--seeds", "2", "--out", "outputs/study").status == 0
    assert contents(".") == before
    assert not list(Path("outputs/study").rglob("best.pt"))


@pytest.mark.parametrize(("limit", "is_real"), [([], True), (["--max-steps", 50], True), (["--max-steps", 5], False)])
def test_record_writes_as_usual_unless_a_limit_cuts_it_short(cli, warm, limit, is_real):
    prologue = "os.rename('runs', 'earlier'); os.remove('earlier/log'); os.makedirs('runs/new/empty')\nrate = 0.1"
    sides(edited({"rate = 0.1": prologue, "# after each update": "torch.save(step, 'best.pt')"}))
    write({"runs/log": "old", "runs/model": "old"})
    before = contents(".")
    outcome = cli("record", "a.py", "--out", "outputs/trace", *limit)
    if is_real:
        assert torch.load("best.pt") == 11
        made = sorted(str(path) for path in contents(".") if len(path.parts) > 1)
        assert made == ["earlier/model", "runs/new", "runs/new/empty"]
    else:
        assert (contents("."), torch.load("outputs/trace/files/best.pt")) == (before, 3)
        assert "outputs/trace/files" in outcome.out


def test_a_plain_copy_protects_the_project_and_says_that_this_is_all(cli):
    sides(SAVES + "torch.save(rate, sys.argv[1])\n")
    before = contents(".")
    last = Path("last.pt").absolute()
    outcome = cli("diff", f"a.py {last}", f"b.py {last}", "--no-sandbox", "--out", "outputs/diff", "--json")
    assert outcome.json["causes"][0]["where"][0].startswith("b.py:")
    assert (contents("."), torch.load("outputs/diff/b/files/last.pt")) == (before, 0.05)
    assert "What they wrote outside it" in notes_of(outcome)
    assert outcome.json["next_step"].endswith("--no-sandbox")


# Refuses the system calls in argv[1] as a container does, and runs the rest of the command line.
CONTAINER = """
import errno, os, pyseccomp, sys
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
for name in sys.argv[1].split():
    rules.add_rule(pyseccomp.ERRNO(errno.EPERM), name)
rules.add_rule(pyseccomp.ERRNO(errno.EPERM), "clone", pyseccomp.Arg(0, pyseccomp.MASKED_EQ, 0x10000000, 0x10000000))
rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "clone3")
rules.load()
os.execvp(sys.argv[2], sys.argv[2:])
"""
AS_DOCKER = "unshare setns mount chroot pivot_root pidfd_getfd kcmp process_vm_readv process_vm_writev"


def in_container(refused, *line, **options):
    command = [sys.executable, "-c", CONTAINER, refused, *line]
    return finish(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options))


@pytest.mark.parametrize("call", ["ptrace", pytest.param("prctl", marks=pytest.mark.exhaustive)])
def test_without_protection_nothing_is_run(call):
    write({"a.py": "open('ran', 'w')"})
    in_container(call, sys.executable, "-m", "twinrun", "diff", "a.py").refused(call, "Nothing was run", "--no-sandbox")
    assert not Path("ran").exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize("landlock", ["", "landlock_create_ruleset"])
def test_an_ordinary_user_without_namespaces(landlock):
    """Root becomes another user, who may read the interpreter wherever it lies, and has no other privilege."""
    reading = "dac_read_search"
    user = [
        "setpriv",
        "--reuid=4242",
        "--regid=4242",
        "--clear-groups",
        f"--inh-caps=+{reading}",
        f"--ambient-caps=+{reading}",
    ]
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        script = edited({"'best.pt'": "os.path.expanduser('~/beside/best.pt')"}, SAVES)
        script += "os.system('rm -r ../beside')\n"
        script += "list(torch.utils.data.DataLoader(x, batch_size=8, num_workers=2))\n"
        write({home / "project/a.py": script, home / "project/b.py": edited(SLOWER, script)})
        write({home / "beside/best.pt": "precious"})
        if os.getuid() == 0:
            subprocess.run(["chown", "-R", "4242:4242", home], check=True)
        line = [*(user if os.getuid() == 0 else []), sys.executable, "-m", "twinrun", "diff", "a.py", "b.py", "--json"]
        environment = os.environ | {"HOME": name, "USER": "ordinary", "LOGNAME": "ordinary", "TMPDIR": name}
        outcome = in_container(f"{AS_DOCKER} {landlock}", *line, cwd=home / "project", env=environment)
        assert outcome.status == 1, outcome
        assert [cause["kind"] for cause in outcome.json["causes"]] == ["learning_rate"]
        assert (home / "beside/best.pt").read_text() == "precious"


def processes_with(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path] if word.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.exhaustive)])
def test_no_process_stays_and_the_next_command_removes_the_rest(cli, number):
    mark = f"1000.{os.getpid()}"
    write({"run.sh": f"echo half > best.pt; echo x > /dev/shm/x; setsid sleep {mark} & echo started; wait"})
    process = start("diff", "bash run.sh", "--out", "outputs/diff")
    wait_until(lambda: processes_with(mark), process)
    (scratch,) = Path("outputs/diff").glob("twinrun-scratch-*")
    process.send_signal(number)
    finish(process)
    for _ in range(500):
        if not processes_with(mark):
            break
        time.sleep(0.01)
    cli("predict", "no-run", "no.csv")
    assert (processes_with(mark), scratch.exists(), memory_folder(scratch).exists()) == ([], False, False)
    assert not Path("best.pt").exists()
